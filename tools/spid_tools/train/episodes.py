"""Trains an APG on its own roll-outs: each answer decides what its scene shows next."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import cycle
from typing import Protocol

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from spid.bundles.manifests import Signature
from spid.core.arrays import Floats
from spid.core.geometry import CELL, FINEST_LEVEL, PITCHES, Geometry
from spid.privacy.targets import finder_inputs
from spid.sensing.measurements import Coefficients
from spid_tools.train.fitting import DEVICE, Lesson, autocast

_POOL = 256  # scenes, so that consecutive steps do not see the same ones
# A GPU would wait for the scenes, so there the other cores make them.
_WORKERS = (os.process_cpu_count() or 1) - 1 if DEVICE.type == "cuda" else 0
# It has time for more than they make, so each look is learnt from so many times again, within so many steps.
_REPLAYS, _REPLAY_STEPS = 3 * (DEVICE.type == "cuda"), 160
_STORED = torch.float16 if DEVICE.type == "cuda" else torch.float32
_UNPASSED_WEIGHT = 0.3  # for the checker, of a level that a cell has not reached


def labels_for(boxes: Floats, samples: float, geometry: Geometry) -> tuple[Floats, Floats]:
    """What the APG should say, `[level, row, column]`, and how much each cell counts, `[row, column]`.

    A level is unsafe for a cell when it gives a target over that cell more than `samples` samples across.
    A box's fifth number is its target's width, however it is turned.
    """
    labels, weights = np.zeros((FINEST_LEVEL, *geometry.grid), np.float32), np.ones(geometry.grid, np.float32)
    tops, lefts = (np.arange(cells) * CELL for cells in geometry.grid)
    in_view = (boxes[:, 2:4] > 0).all(axis=1) & (boxes[:, :2] < geometry.shape[::-1]).all(axis=1)
    for x1, y1, x2, y2, width in boxes[in_view]:
        across, down = (
            (np.minimum(b, edges + CELL) - np.maximum(a, edges)).clip(0)
            for a, b, edges in ((x1, x2, lefts), (y1, y2, tops))
        )
        covered = np.outer(down, across) / (min(x2 - x1, CELL) * min(y2 - y1, CELL))
        inside = ((covered - 0.3) / 0.4).clip(0, 1)
        # Boxes are not exact, so the label fades in over a tenth of the width either side of the limit.
        unsafe = ((width / np.array(PITCHES[1:]) / samples - 0.9) / 0.2).clip(0, 1)
        labels = np.maximum(labels, unsafe[:, None, None] * inside)
        # A small target has few cells, and would otherwise count for next to nothing.
        weights = np.maximum(weights, (covered > 0) * np.clip(64 / width, 1, 2.5))
    return labels, weights


class Episode(Protocol):
    """One scene.

    Attributes:
        labels, weights: As `labels_for` gives them.
    """

    labels: Floats
    weights: Floats

    @property
    def is_over(self) -> bool:
        """Whether the present look is its last."""

    def look(self) -> tuple[Coefficients, Floats | None]:
        """What has been measured by now, and a tick's context."""

    def advance(self, chances: Floats) -> None:
        """Go on by the APG's answer."""


type MakeEpisode = Callable[[np.random.Generator], Episode]


class _Scenes(IterableDataset[tuple[int, int, dict[str, Tensor]]]):
    """Each worker goes round its own batches of scenes, whose `answers` are in by the time that it comes back."""

    def __init__(
        self, make: MakeEpisode, inputs: Collection[str], geometry: Geometry, batch: int, rng: np.random.Generator
    ) -> None:
        self._make, self._inputs, self._geometry, self._rngs = make, inputs, geometry, rng.spawn(max(_WORKERS, 1))
        rounds = max(_POOL // batch, 4)  # more than a worker runs ahead
        self.answers = torch.zeros(len(self._rngs), rounds, batch, FINEST_LEVEL, *geometry.grid).share_memory_()

    def __iter__(self) -> Iterator[tuple[int, int, dict[str, Tensor]]]:
        if worker := get_worker_info():
            threadpool_limits(1)
        rng, pool = self._rngs[own := worker.id if worker else 0], dict[int, list[Episode]]()
        for number in cycle(range(self.answers.shape[1])):
            going_on = []
            for episode, chances in zip(pool.get(number, []), self.answers[own, number].numpy(), strict=False):
                if not episode.is_over:
                    episode.advance(chances)
                    going_on.append(episode)
            pool[number] = going_on + [self._make(rng) for _ in range(self.answers.shape[2] - len(going_on))]
            views = [
                finder_inputs(self._inputs, *episode.look(), self._geometry, 1.0)
                | {"labels": episode.labels, "weights": episode.weights[None]}
                for episode in pool[number]
            ]
            stacks = {name: np.stack([view[name] for view in views], dtype=np.float32) for name in views[0]}
            yield own, number, {name: torch.from_numpy(stack).to(_STORED) for name, stack in stacks.items()}


class _Replays:
    """The looks of the last steps."""

    def __init__(self) -> None:
        self._kept, self._count = dict[str, Tensor](), 0

    def after(self, fresh: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A batch, followed by earlier looks, most of them mirrored."""
        batch = len(fresh["labels"])
        size = batch * (_REPLAY_STEPS if _REPLAYS else 1)
        self._kept = self._kept or {name: own.new_empty(size, *own.shape[1:]) for name, own in fresh.items()}
        start, self._count = self._count % size, self._count + batch
        mirrored, chosen = torch.randint(min(self._count, size), (_REPLAYS * batch,), device=DEVICE).tensor_split(
            [2 * batch]
        )
        for name, own in fresh.items():
            self._kept[name][start : start + batch] = own
        return {
            name: torch.cat([fresh[name], kept[chosen], kept[mirrored].flip(-1)]) for name, kept in self._kept.items()
        }


def rollout_lesson(
    networks: Mapping[str, nn.Module],
    signatures: Mapping[str, Signature],
    make: MakeEpisode,
    geometry: Geometry,
    batch: int,
    rng: np.random.Generator,
) -> Lesson:
    """The `apg`, and any `checker`, learn from the scenes' present states. The APG's answers advance them."""
    scenes = _Scenes(make, {name for role in networks for name in signatures[role].inputs}, geometry, batch, rng)
    batches = iter(DataLoader(scenes, None, num_workers=_WORKERS, pin_memory=DEVICE.type == "cuda"))
    replays = _Replays()

    def lesson() -> dict[str, Tensor]:
        worker, number, stacks = next(batches)
        stacks = replays.after({name: own.to(DEVICE, non_blocking=True) for name, own in stacks.items()})
        maps = {name: own.to(torch.float32, memory_format=torch.channels_last) for name, own in stacks.items()}
        with autocast():
            logits = {role: networks[role](*(maps[name] for name in signatures[role].inputs)) for role in networks}
        scenes.answers[worker, number] = logits["apg"][:batch].detach().sigmoid()
        weights = {"apg": maps["weights"]}
        if "checker" in networks:
            passed = maps["levels"] > torch.arange(FINEST_LEVEL, device=DEVICE)[:, None, None]
            weights["checker"] = maps["weights"] * torch.where(passed, 1, _UNPASSED_WEIGHT)
        return {
            role: functional.binary_cross_entropy_with_logits(logits[role], maps["labels"], own)
            for role, own in weights.items()
        }

    return lesson
