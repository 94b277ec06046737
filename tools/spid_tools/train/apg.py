"""The aperture pattern generator (APG), and its training on its own roll-outs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.core.arrays import Bools, Floats
from spid.core.geometry import CELL, FINEST_LEVEL, PITCHES, Geometry, blocked, cell_list
from spid.policies.spending import markup_for
from spid.privacy.targets import apg_inputs
from spid.sensing.planes import PLANES
from spid_tools.train.episodes import rollout_lesson
from spid_tools.train.fitting import Lesson
from spid_tools.train.imaging import reading_noise
from spid_tools.train.photos import Source, draw_from, log_uniform, relight
from spid_tools.train.resnet import Trunk, normed
from spid_tools.train.twin import Twin

_BATCH = 16
_BLACKOUT_SHARE = 0.17
_SPECTRUM = (1 + np.hypot(*np.divmod(np.arange(PLANES), CELL), dtype=np.float32)) ** -3


class Apg(Trunk):
    """The first three stages of ResNet-18, and a light decoder back to the grid of cells.

    For each cell and each level from 1 to 5 it gives the logit that the level would show a target in too much detail.
    """

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.Conv2d(FINEST_LEVEL, 64, 1)
        self.levels.weight.data *= 0.2
        self.lift3, self.lift2 = nn.ConvTranspose2d(256, 96, 2, 2), nn.ConvTranspose2d(96, 48, 2, 2)
        self.side2, self.side1 = normed(128, 96, 1), normed(64, 48, 1)
        self.merge2, self.merge1 = normed(96, 96, 3), normed(48, 48, 3)
        self.exit = nn.Conv2d(48, FINEST_LEVEL, 3, padding=1)
        self.exit.weight.data *= 0.3

    def forward(self, estimate: Tensor, levels: Tensor) -> Tensor:
        return self.decide(self.stem(estimate), levels)

    def decide(self, features: Tensor, levels: Tensor) -> Tensor:
        """The logits, from features on the grid of cells."""
        reached = (levels > torch.arange(FINEST_LEVEL, device=levels.device)[:, None, None]) + levels.clamp(max=0)
        fine = self.layer1(features + self.levels(reached))
        middle = self.layer2(fine)
        x = functional.relu_(self.merge2(functional.relu_(self.lift3(self.layer3(middle)) + self.side2(middle))))
        x = functional.relu_(self.merge1(functional.relu_(self.lift2(x) + self.side1(fine))))
        logits: Tensor = self.exit(x).float() - 3
        return logits


def labels_for(
    boxes: Floats, samples: float, geometry: Geometry, widths: Floats | None = None
) -> tuple[Floats, Floats]:
    """What the APG should say, `[level, row, column]`, and how much each cell counts, `[row, column]`.

    A level is unsafe for a cell when it gives a target over that cell more than `samples` samples across.
    `widths` are those of targets that are turned, and so are not as wide as their boxes.
    """
    labels, weights = np.zeros((FINEST_LEVEL, *geometry.grid), np.float32), np.ones(geometry.grid, np.float32)
    tops, lefts = (np.arange(cells) * CELL for cells in geometry.grid)
    in_view = (boxes[:, 2:] > 0).all(axis=1) & (boxes[:, :2] < geometry.shape[::-1]).all(axis=1)
    for x1, y1, x2, y2, width in np.c_[boxes, boxes[:, 2] - boxes[:, 0] if widths is None else widths][in_view]:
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


def _random_blackouts(boxes: Floats, geometry: Geometry, rng: np.random.Generator) -> Bools:
    """`[block, cell]`: as a video leaves them, roughly over most targets, and as often where nothing is left."""
    frame = np.array(geometry.shape[::-1])
    corners, sizes = rng.uniform(-20, frame - 20, (2, 2)), rng.uniform(16, 130, (2, 1)) * rng.uniform(0.8, 1.2, (2, 2))
    strays = np.hstack([corners, corners + sizes])[: rng.choice(3, p=[0.3, 0.5, 0.2])]
    covered = boxes[rng.random(len(boxes)) < 0.85]
    spread = 4 + 0.1 * (covered[:, 2:3] - covered[:, :1])
    shifts = np.tile(rng.normal(0, spread, (len(covered), 2)), 2)
    blackouts = np.vstack([strays, covered + shifts + rng.uniform(0, 2 * spread, covered.shape) * [-1, -1, 1, 1]])
    return cell_list(geometry.cells_under(blackouts.clip(0, np.tile(frame, 2)).astype(int)))


class Climb:
    """One picture on its way up the ladder. `boxes` are its targets', and `lesson` is from `labels_for`."""

    def __init__(
        self,
        picture: Floats,
        boxes: Floats,
        lesson: tuple[Floats, Floats],
        noise: float,
        geometry: Geometry,
        rng: np.random.Generator,
    ) -> None:
        (self.labels, self.weights), self._geometry = lesson, geometry
        blacked_out = _random_blackouts(boxes, geometry, rng) & (rng.random() < _BLACKOUT_SHARE)
        self.twin = Twin(picture, noise, rng, ~blacked_out)
        self.threshold = log_uniform(rng, 0.06, 0.5)
        self.budget = round(log_uniform(rng, 0.1, 0.8) * picture[0].size)
        self.round = 0
        # Some scenes skip rounds unguarded. That spends more of the training on the middle levels, where small targets
        # are decided, and teaches the APG to recognise a target that it let through.
        skipped = int(rng.choice(4, p=[0.45, 0.15, 0.3, 0.1]))
        self.last = min(skipped + int(rng.integers(2, 7)), 6)
        for _ in range(skipped):
            self.advance(np.zeros_like(self.labels))

    @property
    def is_over(self) -> bool:
        return self.round >= self.last

    def inputs(self) -> dict[str, Floats]:
        return apg_inputs(self.twin.measured, self._geometry, 1.0)

    def advance(self, chances: Floats) -> None:
        measured = self.twin.measured
        # A rule of thumb stands in for the planner, so that the APG and the imaging networks can train side by side.
        gain: Floats = np.ones_like(measured.precision)
        if self.round >= 2:
            gain = (np.square(measured.luma[..., [1, CELL, CELL + 1]]).sum(axis=-1, keepdims=True) + 0.03) * _SPECTRUM
        self.round += 1
        risk = np.maximum.accumulate(blocked(chances), axis=-1) / self.threshold
        left = self.budget - self.twin.shown
        self.twin.spend(risk, gain, left, markup_for(self.round, 7))


def _climb(sources: Sequence[Source], samples: float, geometry: Geometry, rng: np.random.Generator) -> Climb:
    picture, boxes = draw_from(sources, geometry, rng)
    lesson = labels_for(boxes, samples, geometry)
    return Climb(relight(picture, rng), boxes, lesson, reading_noise(rng), geometry, rng)


def apg_lesson(
    apg: Apg, sources: Sequence[Source], samples: float, geometry: Geometry, rng: np.random.Generator
) -> Lesson:
    """Scenes at staggered rounds."""
    return rollout_lesson(apg, partial(_climb, sources, samples, geometry), geometry, _BATCH, rng)
