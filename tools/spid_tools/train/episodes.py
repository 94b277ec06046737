"""Trains an APG on its own roll-outs: each answer decides what its scene shows next."""

import os
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Protocol

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from spid.core.arrays import Floats
from spid.core.geometry import FINEST_LEVEL, Geometry
from spid_tools.train.fitting import DEVICE, Lesson, autocast

_POOL = 256  # scenes, so that consecutive steps do not see the same ones
# A GPU would wait for the scenes, so there the other cores make them.
_WORKERS = (os.process_cpu_count() or 1) - 1 if DEVICE.type == "cuda" else 0


class Episode(Protocol):
    """One scene.

    Attributes:
        labels, weights: As `labels_for` gives them.
    """

    labels: Floats
    weights: Floats

    @property
    def is_over(self) -> bool:
        """Whether the present inputs are its last."""

    def inputs(self) -> dict[str, Floats]:
        """What the APG sees now."""

    def advance(self, chances: Floats) -> None:
        """Go on by the APG's answer."""


type MakeEpisode = Callable[[np.random.Generator], Episode]


class _Scenes(IterableDataset[tuple[int, int, dict[str, Tensor]]]):
    """Each worker goes round its own batches of scenes, whose `answers` are in by the time that it comes back."""

    def __init__(self, make: MakeEpisode, geometry: Geometry, batch: int, rng: np.random.Generator) -> None:
        self._make, self._rngs = make, rng.spawn(max(_WORKERS, 1))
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
            views = [e.inputs() | {"labels": e.labels, "weights": e.weights[None]} for e in pool[number]]
            stacks = {name: np.stack([view[name] for view in views], dtype=np.float32) for name in views[0]}
            yield own, number, {name: torch.from_numpy(stack) for name, stack in stacks.items()}


def rollout_lesson(
    apg: nn.Module, make: MakeEpisode, geometry: Geometry, batch: int, rng: np.random.Generator
) -> Lesson:
    """Learn from the scenes' present states, and advance them by the same outputs."""
    scenes = _Scenes(make, geometry, batch, rng)
    batches = iter(DataLoader(scenes, None, num_workers=_WORKERS))

    def lesson() -> dict[str, Tensor]:
        worker, number, stacks = next(batches)
        inputs = {name: stack.to(DEVICE).to(memory_format=torch.channels_last) for name, stack in stacks.items()}
        labels, weights = inputs.pop("labels"), inputs.pop("weights")
        with autocast():
            logits = apg(**inputs)
        scenes.answers[worker, number] = logits.detach().sigmoid()
        return {"apg": functional.binary_cross_entropy_with_logits(logits, labels, weights)}

    return lesson
