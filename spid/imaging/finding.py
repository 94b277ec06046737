"""Asks the ladder's APGs where the targets are."""

from dataclasses import dataclass

import numpy as np

from spid.arrays import Bools, Floats, Ints
from spid.imaging.bundle import Bundle
from spid.imaging.climb import Climb
from spid.imaging.geometry import CELL, any_of, blocked, cell_list, cell_map, enlarge, grown, join_cells
from spid.imaging.manifests import RUNGS, LadderManifest, Thresholds

_UNSEEN = 0.45
_DETAIL = 3  # the first level that shows more than a cell's mean
_SURE, _RIM_CELLS = 0.7, 3
LARGE = 1
"""The index of the level that is unsafe only for large targets."""


def apg_inputs(climb: Climb, flat: Floats | float) -> dict[str, Floats]:
    """The provisional picture at half size, and the levels. Cells that may not be lit are grey, at level -1."""
    lit = cell_map(climb.lit)
    estimate = np.where(enlarge(lit, CELL // 2), join_cells(climb.estimate()) / flat, np.float32(_UNSEEN))
    levels = np.where(lit, cell_map(climb.levels), -1)
    return {"estimate": np.broadcast_to(estimate, (3, *estimate.shape[1:])), "levels": levels[None]}


@dataclass(frozen=True)
class Verdict:
    """The odds that each level is unsafe, `[block, cell, level - 1]`, as shares of those at each threshold.

    With several APGs, each is the highest of any.
    """

    hold: Floats
    fill: Floats
    late: Floats
    veil: Floats
    odds: Floats  # as they are

    @property
    def safe_levels(self) -> Ints:
        """`[block, cell]`: the finest level that looks safe."""
        levels: Ints = (self.hold < 1).sum(axis=-1)
        return levels

    def doubtful(self, levels: Ints) -> Bools:
        """`[cell row, cell column]`: seen in detail, and may show a target (near a large one, likely does)."""
        small = cell_map(any_of(self.veil > 1)) & ~grown(cell_map(self.odds[..., LARGE] > 1), 2)
        passed = any_of((self.veil > 1) & (self.odds > 1) & (levels[..., None] > np.arange(RUNGS)))
        return np.asarray((small | cell_map(passed)) & cell_map(levels >= _DETAIL))

    def found_late(self, levels: Ints) -> Bools:
        """`[block, cell]`: likely to show a target, and already measured too finely for it."""
        return any_of((self.late > 1) & (levels[..., None] > np.arange(RUNGS)))


def _shares(odds: Floats, thresholds: Thresholds) -> list[Floats]:
    """One APG's part in each field of a `Verdict`."""

    def over(chance: float | tuple[float, ...]) -> Floats:
        return np.asarray(odds * (1 - np.array(chance)) / chance, np.float32)

    # Beside a sure, large target, doubt means only that its edge is uncertain. Its middle needs no further look.
    rim = cell_list(grown(cell_map(over(_SURE)[..., LARGE] > 1), _RIM_CELLS))
    core = over(thresholds.core)[..., LARGE].reshape(-1, 4, 4).min(axis=-1).repeat(4, axis=-1)
    hold = np.maximum(over(thresholds.hold) / np.where(rim, np.float32(thresholds.rim), 1)[..., None], core[..., None])
    others = map(over, (thresholds.fill, thresholds.late, thresholds.veil))
    return [np.maximum.accumulate(hold, axis=-1), *others, odds]


def ask(bundle: Bundle[LadderManifest], climb: Climb, flat: Floats, strictness: float) -> Verdict:
    """Run every APG on what has been measured. `strictness` multiplies their odds."""
    shares = np.zeros((5, *climb.levels.shape, RUNGS), np.float32)
    inputs = apg_inputs(climb, flat[:, ::2, ::2]) if bundle.apgs else {}
    for apg, manifest in bundle.apgs:
        odds = strictness * np.exp(blocked(apg(**inputs)).clip(-30, 30))
        shares = np.maximum(shares, _shares(odds, manifest.thresholds))
    return Verdict(*shares)
