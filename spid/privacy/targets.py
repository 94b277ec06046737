"""Asks the ladder's APGs where the targets are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest, Thresholds
from spid.core.arrays import Bools, Floats, Ints
from spid.core.clock import Clock
from spid.core.geometry import (
    CELL,
    CELLS,
    FINEST_LEVEL,
    Geometry,
    any_of,
    blocked,
    enlarge,
)
from spid.core.tuning import TUNING
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import MEANS

LARGE = 1
"""The index of the level that is unsafe only for large targets."""


def safe_levels(risk: Floats) -> Ints:
    """The finest level of each cell whose `risk`, as for `finest_levels`, is under the threshold."""
    levels: Ints = (risk < 1).view(np.int8) @ np.ones(risk.shape[-1], np.int8)
    return levels


def apg_inputs(measured: Coefficients, geometry: Geometry, flat: Floats | float) -> dict[str, Floats]:
    """The provisional picture at half size, and the levels. Cells that get no light are grey, at level -1."""
    usable = geometry.cell_map(measured.usable)
    estimate = np.where(
        enlarge(usable, CELL // 2), geometry.join_cells(measured.estimate()) / flat, np.float32(TUNING.unseen_grey)
    )
    levels = np.where(usable, geometry.cell_map(measured.levels), -1)
    return {"estimate": np.broadcast_to(estimate, (3, *estimate.shape[1:])), "levels": levels[None]}


def context_input(difference: Floats, remembered: Bools, dark: Bools) -> Floats:
    """For a tracker, from maps: how far each cell's mean is from any remembered room's, and the dark tracks.

    The last map, all ones, tells it that this is a tick, in which a head that has turned away counts as a face.
    """
    foreground = np.tanh(difference / TUNING.foreground_scale) * remembered
    return np.stack([foreground, remembered, dark, np.ones_like(dark)], dtype=np.float32)


def _over(odds: Floats, chance: float | tuple[float, ...]) -> Floats:
    """Odds as shares of those at a threshold."""
    return np.asarray(odds * np.asarray((1 - np.array(chance)) / chance, np.float32))


def _passed(levels: Ints) -> Bools:
    return levels[..., None] > np.arange(FINEST_LEVEL)


def _hold(geometry: Geometry, odds: Floats, thresholds: Thresholds) -> Floats:
    # Beside a sure, large target, doubt means only that its edge is uncertain. Its middle needs no further look.
    rim = geometry.around(_over(odds[..., LARGE], TUNING.sure_target) > 1, TUNING.rim_cells)
    core = _over(odds[..., LARGE], thresholds.core).reshape(-1, 4, 4).min(axis=-1).repeat(4, axis=-1)
    hold = _over(odds, thresholds.hold) / np.where(rim, np.float32(thresholds.rim), 1)[..., None]
    highest: Floats = np.maximum(hold, core[..., None])
    return np.maximum.accumulate(highest, axis=-1)


@dataclass(frozen=True)
class TargetMap:
    """Each APG's odds that each level is unsafe, `[block, cell, level - 1]`, times the strictness; its thresholds."""

    geometry: Geometry
    answers: Sequence[tuple[Floats, Thresholds]]

    def _highest(self, share: Callable[[Floats, Thresholds], Floats]) -> Floats:
        highest = np.zeros((self.geometry.blocks, CELLS, FINEST_LEVEL), np.float32)
        for answer in self.answers:
            highest = np.maximum(highest, share(*answer))
        return highest

    @cached_property
    def odds(self) -> Floats:
        return self._highest(lambda odds, _: odds)

    @cached_property
    def hold(self) -> Floats:
        """1 or more where a level may not be shown."""
        return self._highest(partial(_hold, self.geometry))

    @property
    def safe_levels(self) -> Ints:
        """`[block, cell]`: the finest level that looks safe."""
        return safe_levels(self.hold)

    @property
    def filled(self) -> Bools:
        """`[block, cell]`: sure to show a target."""
        return any_of(self._highest(lambda odds, limits: _over(odds, limits.fill)) > 1)

    def doubtful(self, levels: Ints) -> Bools:
        """`[block, cell]`: seen in detail, and may show a target (near a large one, likely does)."""
        blur = self._highest(lambda odds, limits: _over(odds, limits.blur)) > 1
        small = any_of(blur) & ~self.geometry.around(self.odds[..., LARGE] > 1, TUNING.large_margin)
        passed = any_of(blur & (self.odds > 1) & _passed(levels))
        return np.asarray((small | passed) & (levels > MEANS))

    def found_late(self, levels: Ints) -> Bools:
        """`[block, cell]`: likely to show a target, and already measured too finely for it."""
        late = self._highest(lambda odds, limits: _over(odds, limits.late)) > 1
        return any_of(late & _passed(levels))


@dataclass(frozen=True)
class Finder:
    """Runs a bundle's APGs; for `ticks`, the tracker in place of any APG that has one."""

    bundle: Bundle[LadderManifest]
    geometry: Geometry
    flat: Floats
    clock: Clock
    strictness: float
    ticks: bool

    @property
    def hides(self) -> bool:
        """Whether there is any APG."""
        return bool(self.bundle.apgs)

    def __call__(self, measured: Coefficients, context: Floats | None = None) -> TargetMap:
        """Look at what has been measured. A tick gives the trackers their `context` too."""
        inputs, answers = apg_inputs(measured, self.geometry, self.flat[:, ::2, ::2]) if self.hides else {}, []
        for number, (apg, manifest) in enumerate(self.bundle.apgs):
            if self.ticks and manifest.tracker and context is not None:
                logits, thresholds = self.bundle.trackers[number](**inputs, context=context), manifest.tracker
            else:
                logits, thresholds = apg(**inputs), manifest.thresholds
            answers.append((self.strictness * np.exp(blocked(logits).clip(-30, 30)), thresholds))
        self.clock.charge_decision()
        return TargetMap(self.geometry, answers)
