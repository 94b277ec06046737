"""How finely each cell may be measured. Only readings and the APGs decide that: a policy has no say in it."""

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest
from spid.core.arrays import Bools, Floats, Ints
from spid.core.clock import Clock
from spid.core.config import Config
from spid.core.geometry import FINEST_LEVEL, Geometry, any_of
from spid.core.rig import Readings
from spid.privacy.history import TargetHistory
from spid.privacy.reuse import Reuse
from spid.privacy.targets import TargetMap, find_targets, safe_levels
from spid.sensing.coding import CodedOrder
from spid.sensing.measurements import Measurements
from spid.sensing.orders import MEANS, Order
from spid.sensing.planes import NORMS, PLANE_LEVELS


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


class Limits:
    """What the camera knows of one scene, and the limits that follow. Per-cell arrays are `[block, cell]`.

    With no APG in the bundle, the only limit is that the cells' means come first, which the planner goes by.

    Attributes:
        measured: This frame's measurements.
        targets: What the APGs made of those.
        risk: As for `finest_levels`.
        finest: The finest level that may be shown on each cell now.
    """

    measured: Measurements
    risk: Floats
    finest: Ints

    def __init__(self, bundle: Bundle[LadderManifest], geometry: Geometry, flat: Floats, clock: Clock) -> None:
        self.history, self.reuse = TargetHistory(geometry), Reuse(geometry)
        self.targets = TargetMap(geometry, [])
        self._bundle, self._geometry, self._flat, self._clock = bundle, geometry, flat, clock
        self._shown: Ints = np.zeros(self.history.blackout.shape, int)

    def begin(self, usable: Bools, sums: Readings, config: Config, frame_s: float, reuse: bool) -> None:
        """Start a frame of up to `frame_s` from the blocks' sums, and with what is unchanged if it may `reuse` that."""
        self.measured = measured = Measurements(usable, len(self._flat))
        seen = any_of(usable)
        measured.absorb(measured.first_order(), sums.values[:, seen, None] / NORMS[0], sums.variance[seen])
        reuse &= self.history.same_scene
        self.reuse.begin(measured, self._clock.now(), frame_s, config.video.max_age_s, reuse)
        self._shown[self.history.replaced], self.history.replaced[:] = 0, False
        if not self.reuse.kept.all() or self.targets.strictness != config.privacy.strictness:
            self._look(config.privacy.strictness)
        self._set_limits()

    def objection(self, order: Order) -> str | None:
        """What is wrong with showing this order now, if anything is."""
        levels, usable = order.levels[:, None], self.measured.usable
        if (order.cells & ~usable).any():
            return "light on a cell that must stay dark"
        if (order.planes & (np.maximum(levels, MEANS) < PLANE_LEVELS)).any():
            return "planes that are finer than the level that it named"
        # The sum over part of a pool is finer than the pool's own.
        quadrants = any_of(order.cells.reshape(-1, 4, 4)).repeat(4, axis=1)
        pools = np.where(levels == 1, quadrants, any_of(order.cells)[:, None])
        if ((levels < MEANS) & pools & usable & ~order.cells).any():
            return "the sum of part of a quadrant or block, which is finer than that of the whole"
        if (order.cells & (levels > safe_levels(self.risk))).any():
            return "patterns that are finer than a held cell's limit"
        if (order.cells & (levels > self.finest)).any():
            return "a level that the APG has not cleared, or from which a held cell's mean would follow by subtraction"
        return None

    def needs_no_mask(self, order: Order, unzoned: Bools) -> Bools:
        """`[block]`: where the order would be safe with every cell open. Means never are, for subtraction."""
        return np.asarray((order.levels > MEANS) & ((self.finest >= order.levels[:, None]) | ~unzoned).all(axis=1))

    def note_shown(self, order: Order) -> None:
        """Count an order as known to an attacker, whatever becomes of its readings."""
        self._shown = np.maximum(self._shown, np.where(order.cells, order.levels[:, None], 0))

    def absorb(self, coded: CodedOrder, readings: Readings, restarts: Ints) -> None:
        """Take in readings, but for the blocks whose `restarts` have grown since they were ordered."""
        measured, before = self.measured, self.measured.restarts.copy()
        order, values, variance = coded.decode(readings, before == restarts)
        measured.absorb(order, values, variance)
        measured.forget_changed(order, coded.sums(readings))
        self._shown[measured.restarts > before] = 0

    def review(self, always: bool) -> None:
        """Set the limits anew. The APGs look again `always`, or else if any cell's level has changed."""
        if always or not np.array_equal(self._levels_seen, self.measured.levels):
            self._look(self.targets.strictness)
        self._set_limits()

    def _look(self, strictness: float) -> None:
        self.targets = find_targets(self._bundle, self.measured, self._geometry, self._flat, strictness)
        self._clock.charge_decision()
        self._levels_seen = self.measured.levels.copy()

    def _set_limits(self) -> None:
        levels, usable = self.measured.levels, self.measured.usable
        self.risk = self.history.risk(self.targets)
        if self._bundle.apgs:
            self.finest = finest_levels(levels, usable, self.risk, self._shown)
        else:
            self.finest = np.where(levels < MEANS, MEANS, FINEST_LEVEL) * usable
