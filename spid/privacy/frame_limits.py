"""The limits of a finished frame, in which a still scene climbs the ladder and the APGs decide after every round."""

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELLS, FINEST_LEVEL, any_of, cell_list
from spid.core.rig import Readings
from spid.core.tuning import TUNING
from spid.privacy.limits import Limits, Outcome
from spid.privacy.scene import SceneMemory
from spid.privacy.targets import Finder, safe_levels
from spid.sensing.coding import CodedOrder
from spid.sensing.measurements import Measurements
from spid.sensing.orders import MEANS, Order, sums_of
from spid.sensing.planes import NORMS


def _never_all_but_one(release: Bools, unknown: Bools, risk: Floats) -> Bools:
    """Keep back a second of four members where subtraction from their known sum would reveal the only one left."""
    lone = ((unknown & ~release).sum(axis=-1) == 1)[..., None]
    riskiest = np.where(release & unknown, risk, -1).argmax(axis=-1)[..., None] == np.arange(4)
    return np.asarray(release & ~(lone & riskiest & unknown))


def finest_levels(levels: Ints, usable: Bools, risk: Floats, shown: Ints | None = None) -> Ints:
    """The finest level that may be shown on each cell now: at most one above its own, and only where that is safe.

    Args:
        levels: `[block, cell]`, those that the APG has seen.
        usable: `[block, cell]`, false for cells that may get no light.
        risk: `[block, cell, level - 1]`, as a share of the hold threshold and not falling with level.
        shown: `[block, cell]`, the finest levels that the cells' present content has had, in any frame.
    """
    shape = len(levels), 4, 4
    shown = (levels if shown is None else np.maximum(levels, shown)).reshape(shape)
    levels, usable, risk = levels.reshape(shape), usable.reshape(shape), risk.reshape(*shape, -1)
    safe = safe_levels(risk)

    alone = usable.sum(axis=-1, keepdims=True) == 1  # so that its quadrant's sum is its own mean
    quadrant_risk = (np.where(alone, risk[..., 1], risk[..., 0]) * usable).max(axis=-1)
    quadrants = any_of(usable & (levels == 0)) & (quadrant_risk < 1)
    cells = usable & (levels == 1) & (safe >= MEANS)
    for known in (levels, shown):
        quadrants = _never_all_but_one(quadrants, any_of(usable & (known == 0)), quadrant_risk)
        cells = _never_all_but_one(cells, usable & (known < MEANS), risk[..., 1])
    rising = np.select([levels == 0, levels == 1], [quadrants[..., None], cells], True)
    return np.asarray(np.minimum(levels + rising, safe) * usable).reshape(len(levels), -1)


class FrameLimits(Limits):
    """Starts from the blocks' `sums`, of which some have `changed` since the last frame.

    With no APG in the bundle, the only limit is that the cells' means come first, which the planner goes by.
    """

    measured: Measurements

    def __init__(self, scene: SceneMemory, finder: Finder, sums: Readings, changed: Bools) -> None:
        self._scene, self._finder, self._sums, self._kept = scene, finder, sums, False
        self._changed = scene.geometry.beside(changed)[:, None].repeat(CELLS, axis=1)
        self._sticky = np.where((scene.targets.hold >= 1) & self._changed[..., None], np.float32(TUNING.stickiness), 1)
        scene.release(self._changed)
        self._allowed = scene.ceilings(self._changed)[..., None] > np.arange(FINEST_LEVEL)
        self._restarts: dict[CodedOrder, Ints] = {}
        self.measured = measured = Measurements(scene.picture.usable, len(finder.flat))
        seen = any_of(measured.usable)
        measured.absorb(sums_of(measured.usable), sums.values[:, seen, None] / NORMS[0], sums.variance[seen])
        self.review(always=True)

    def note_shown(self, order: Order, parts: tuple[CodedOrder, ...]) -> None:
        super().note_shown(order, parts)
        self._restarts |= dict.fromkeys(parts, self.measured.restarts.copy())

    def absorb(self, coded: CodedOrder, readings: Readings) -> None:
        """A block that has started again since it was ordered is left out."""
        measured, before = self.measured, self.measured.restarts.copy()
        order, values, variance = coded.decode(readings, before == self._restarts.pop(coded))
        measured.absorb(order, values, variance)
        measured.forget_changed(order, coded.sums(readings))
        self._scene.shown[measured.restarts > before] = 0

    def review(self, always: bool) -> None:
        levels, usable = self.measured.levels, self.measured.usable
        if always or not np.array_equal(self._levels_seen, levels):
            self._targets = self._finder(self.measured)
            self._levels_seen: Ints = levels.copy()
        risk = self._targets.hold * self._sticky
        self.risk = np.where(self._allowed, risk, np.maximum(risk, 2))
        if self._finder.hides:
            self.finest = finest_levels(levels, usable, self.risk, self._scene.shown)
        else:
            self.finest = np.where(levels < MEANS, MEANS, FINEST_LEVEL) * usable

    def abandon(self) -> None:
        """Only the look's sums are kept of the readings, for a fault's would pass for a change in the next frame."""
        self._keep()
        self._scene.wipe()
        self._scene.compare(self._sums, any_of(self.measured.usable))

    def _keep(self) -> None:
        if not self._kept:
            self._kept = True
            self._scene.adopt(self.measured)
            self._scene.follow(self._targets, self._changed, live=False)

    def finish(self) -> Outcome:
        self.review(always=False)
        self._targets = self._finder.checked(self._targets, self.measured)
        self._keep()
        scene, targets, levels = self._scene, self._targets, self.measured.levels
        late = targets.found_late(levels)
        is_new = bool((late & ~scene.geometry.around(scene.late, 1)).any())
        scene.late, scene.filled, scene.blurred = scene.late | late, targets.filled, targets.doubtful(levels)
        scene.hold(TUNING.ceiling_frames)
        filled = scene.filled | scene.late | cell_list(scene.tracks.spent) | ~self.measured.usable
        return Outcome(filled, filled | scene.blurred, scene.blurred.copy(), is_new)
