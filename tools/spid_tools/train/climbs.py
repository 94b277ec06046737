"""Photos on their way up the ladder, for training an APG."""

from collections.abc import Sequence

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.geometry import CELL, FINEST_LEVEL, Geometry, blocked, cell_list
from spid.policies.spending import markup_for
from spid.sensing.measurements import Coefficients
from spid.sensing.planes import PLANES
from spid_tools.train.episodes import labels_for
from spid_tools.train.imaging import reading_noise
from spid_tools.train.lighting import Light, relight
from spid_tools.train.photos import Source, draw_from, log_uniform
from spid_tools.train.twin import Twin

_BLACKOUT_SHARE, _FALSE_HOLD_SHARE = 0.08, 0.25
_SPECTRUM = (1 + np.hypot(*np.divmod(np.arange(PLANES), CELL), dtype=np.float32)) ** -3


def _random_blackouts(boxes: Floats, geometry: Geometry, rng: np.random.Generator) -> Bools:
    """`[block, cell]`: as a video leaves them, roughly over most targets, and as often where nothing is left."""
    frame = np.array(geometry.shape[::-1])
    middles, sizes = rng.uniform(20, frame - 20, (2, 2)), 16 * 15 ** rng.random((2, 1)) * rng.uniform(0.8, 1.2, (2, 2))
    strays = np.hstack([middles - sizes / 2, middles + sizes / 2])[: rng.choice(3, p=[0.3, 0.5, 0.2])]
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
        self.threshold = log_uniform(rng, 0.025, 0.3)
        # Holds on nothing, or a hold would pass for proof of a target.
        stray = _random_blackouts(boxes[:0], geometry, rng) & (rng.random() < _FALSE_HOLD_SHARE)
        self._false_holds = stray[..., None] & (np.arange(FINEST_LEVEL) >= rng.choice(4, p=[0.3, 0.35, 0.25, 0.1]))
        self.budget = round(log_uniform(rng, 0.1, 0.8) * picture[0].size)
        self.round = 0
        # Some scenes skip rounds unguarded. That spends more of the training on the middle levels, where small targets
        # are decided, and teaches the APG to recognise a target that it let through.
        skipped = int(rng.choice(6, p=[0.4, 0.13, 0.27, 0.11, 0.04, 0.05]))
        self.last = min(skipped + int(rng.integers(2, 7)), 7)
        for _ in range(skipped):
            self.advance(np.zeros_like(self.labels))

    @property
    def is_over(self) -> bool:
        return self.round >= self.last

    def look(self) -> tuple[Coefficients, Floats | None]:
        return self.twin.measured, None

    def advance(self, chances: Floats) -> None:
        measured = self.twin.measured
        # A rule of thumb stands in for the planner, so that the APG and the imaging networks can train side by side.
        gain: Floats = np.ones_like(measured.precision)
        if self.round >= 2:
            gain = (np.square(measured.luma[..., [1, CELL, CELL + 1]]).sum(axis=-1, keepdims=True) + 0.03) * _SPECTRUM
        self.round += 1
        risk = np.maximum.accumulate(blocked(chances), axis=-1) / self.threshold + self._false_holds
        left = self.budget - self.twin.shown
        self.twin.spend(risk, gain, left, markup_for(self.round, 8))


def target_climb(sources: Sequence[Source], samples: float, geometry: Geometry, rng: np.random.Generator) -> Climb:
    """A random frame of these sources, in any light."""
    (picture, boxes), light = draw_from(sources, geometry, rng), Light(rng)
    lesson = labels_for(boxes, samples, geometry)
    picture = light.on(relight(picture, rng), boxes)
    return Climb(picture, boxes[:, :4], lesson, reading_noise(rng) * light.noise, geometry, rng)
