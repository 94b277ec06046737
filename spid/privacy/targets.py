"""Asks the ladder's APGs where the targets are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import RUNGS, LadderManifest, Thresholds
from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import BLOCKS, CELL, CELLS, any_of, blocked, cell_list, cell_map, enlarge, grown, join_cells
from spid.sensing.measurements import Measurements, safe_levels

_UNSEEN = 0.45
_DETAIL = 3  # the first level that shows more than a cell's mean
_SURE, _RIM_CELLS = 0.7, 3
LARGE = 1
"""The index of the level that is unsafe only for large targets."""


def apg_inputs(measured: Measurements, flat: Floats | float) -> dict[str, Floats]:
    """The provisional picture at half size, and the levels. Cells that may not be lit are grey, at level -1."""
    unzoned = cell_map(measured.unzoned)
    estimate = np.where(enlarge(unzoned, CELL // 2), join_cells(measured.estimate()) / flat, np.float32(_UNSEEN))
    levels = np.where(unzoned, cell_map(measured.levels), -1)
    return {"estimate": np.broadcast_to(estimate, (3, *estimate.shape[1:])), "levels": levels[None]}


def _over(odds: Floats, chance: float | tuple[float, ...]) -> Floats:
    """Odds as shares of those at a threshold."""
    return odds * np.asarray((1 - np.array(chance)) / chance, np.float32)


def _passed(levels: Ints) -> Bools:
    return levels[..., None] > np.arange(RUNGS)


def _hold(odds: Floats, thresholds: Thresholds) -> Floats:
    # Beside a sure, large target, doubt means only that its edge is uncertain. Its middle needs no further look.
    rim = cell_list(grown(cell_map(_over(odds[..., LARGE], _SURE) > 1), _RIM_CELLS))
    core = _over(odds[..., LARGE], thresholds.core).reshape(-1, 4, 4).min(axis=-1).repeat(4, axis=-1)
    hold = _over(odds, thresholds.hold) / np.where(rim, np.float32(thresholds.rim), 1)[..., None]
    return np.maximum.accumulate(np.maximum(hold, core[..., None]), axis=-1)


@dataclass(frozen=True)
class TargetMap:
    """Each APG's odds that each level is unsafe, `[block, cell, level - 1]`, times `strictness`; and its thresholds."""

    answers: Sequence[tuple[Floats, Thresholds]]
    strictness: float = 1

    def _highest(self, share: Callable[[Floats, Thresholds], Floats]) -> Floats:
        highest = np.zeros((BLOCKS, CELLS, RUNGS), np.float32)
        for answer in self.answers:
            highest = np.maximum(highest, share(*answer))
        return highest

    @cached_property
    def odds(self) -> Floats:
        return self._highest(lambda odds, _: odds)

    @cached_property
    def hold(self) -> Floats:
        """1 or more where a level may not be shown."""
        return self._highest(_hold)

    @property
    def safe_levels(self) -> Ints:
        """`[block, cell]`: the finest level that looks safe."""
        return safe_levels(self.hold)

    @property
    def filled(self) -> Bools:
        """`[block, cell]`: sure to show a target."""
        return any_of(self._highest(lambda odds, limits: _over(odds, limits.fill)) > 1)

    def doubtful(self, levels: Ints) -> Bools:
        """`[cell row, cell column]`: seen in detail, and may show a target (near a large one, likely does)."""
        veil = self._highest(lambda odds, limits: _over(odds, limits.veil)) > 1
        small = cell_map(any_of(veil)) & ~grown(cell_map(self.odds[..., LARGE] > 1), 2)
        passed = any_of(veil & (self.odds > 1) & _passed(levels))
        return np.asarray((small | cell_map(passed)) & cell_map(levels >= _DETAIL))

    def found_late(self, levels: Ints) -> Bools:
        """`[block, cell]`: likely to show a target, and already measured too finely for it."""
        late = self._highest(lambda odds, limits: _over(odds, limits.late)) > 1
        return any_of(late & _passed(levels))


def ask(bundle: Bundle[LadderManifest], measured: Measurements, flat: Floats, strictness: float) -> TargetMap:
    """Run every APG on what has been measured."""
    inputs = apg_inputs(measured, flat[:, ::2, ::2]) if bundle.apgs else {}
    answers = [(strictness * np.exp(blocked(apg(**inputs)).clip(-30, 30)), m.thresholds) for apg, m in bundle.apgs]
    return TargetMap(answers, strictness)
