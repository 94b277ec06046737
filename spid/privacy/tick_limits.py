"""The limits of a tick. The APGs decide once, at its end, so limits belong to what moves and not to a place."""

import numpy as np

from spid.core.arrays import Bools, Ints
from spid.core.geometry import FINEST_LEVEL, any_of, cell_list
from spid.core.rig import Readings
from spid.core.tuning import TUNING
from spid.privacy.limits import Limits, Outcome
from spid.privacy.scene import SceneMemory
from spid.privacy.targets import Finder, context_input
from spid.sensing.coding import CodedOrder
from spid.sensing.orders import MEANS, Order
from spid.sensing.picture import BlockChange, RunningPicture


def in_whole_pools(limits: Ints, usable: Bools) -> Ints:
    """Lower limits until no held cell's mean, nor quadrant's, is its pool's sum less those of the other members."""
    shape = len(limits), 4, 4
    lowest = np.where(usable, limits, FINEST_LEVEL).reshape(shape).min(axis=-1)
    lowest[(lowest == 1) & (usable.reshape(shape).sum(axis=-1) == 1)] = 0
    lowest *= lowest.all(axis=1, keepdims=True)
    return np.asarray(np.where(lowest.repeat(4, axis=1) < MEANS, lowest.repeat(4, axis=1), limits) * usable)


class TickLimits(Limits):
    """One look, any bursts that the policy orders, and one decision. Per-cell arrays are `[block, cell]`."""

    measured: RunningPicture

    def __init__(self, scene: SceneMemory, finder: Finder) -> None:
        self.measured, self._scene, self._geometry, self._finder = scene.picture, scene, scene.geometry, finder
        self._read = np.full(scene.earned.shape, -1)  # the level of each cell's readings in this tick
        self._moving = self.measured.quiet <= TUNING.moving_ticks
        self._near = self._geometry.around(self._moving, TUNING.moving_reach)
        self._set_limits(scene.sudden, np.full(self._geometry.blocks, FINEST_LEVEL))
        self.finest *= any_of(self._near)[:, None]  # until the look, anything may have come onto the other blocks

    @property
    def needed(self) -> Bools:
        """`[block]`: those that the look must not leave out."""
        return np.asarray(self._scene.unseen | any_of(self._near))

    def begin(self, change: BlockChange, sums: Readings, seen: Bools) -> None:
        """Set the limits by what the blocks' sums say."""
        geometry, picture = self._geometry, self.measured
        new = change.upheaval & ~any_of(self._near)
        # Only a face that needs pitch 32 changes most of three blocks by three at once.
        wide = geometry.beside(geometry.count_beside(new) >= TUNING.wide_blocks) & change.changed
        if not change.same_scene or new.mean() > 1 / 2:
            wide = np.ones_like(wide)
            self._scene.tracks.look_again()
            self._scene.age = 0
        self._scene.sudden = sudden = change.upheaval | (change.changed & ~any_of(self._near))
        self._set_limits(sudden, np.select([wide, new, change.stirred], [0, 1, MEANS + 1], FINEST_LEVEL))
        pooled = picture.usable & (self.finest == 0) & ((change.stirred | wide) & seen)[:, None]
        picture.replace(pooled & (picture.levels > 0), sums)
        picture.coarsen(picture.usable & (wide & ~seen)[:, None])
        self._scene.earned[wide] = 0
        self._scene.release(wide[:, None] & (change.changed[:, None] | (not change.same_scene)) & picture.usable)
        self._read[seen[:, None] & (picture.levels == 0)] = 0

    def _set_limits(self, sudden: Bools, arrivals: Ints) -> None:
        """`arrivals`, `[block]`, is the level for whatever may have come onto each block from nowhere."""
        scene, geometry, usable = self._scene, self._geometry, self.measured.usable
        self._expected = changing = self._near | (arrivals[:, None] < FINEST_LEVEL)
        if not self._finder.hides:
            self.risk, self.finest = scene.targets.hold, FINEST_LEVEL * usable
            return
        safe, moving = scene.targets.safe_levels, self._moving
        carried = geometry.highest(scene.earned * (moving & usable), TUNING.moving_reach + 1)
        follows = changing & (carried > 0) & (arrivals[:, None] > 0)
        earned: Ints = scene.earned.clip(0, arrivals[:, None])
        earned[follows] = carried[follows].clip(0, TUNING.moving_level)
        held = (FINEST_LEVEL - safe) * (moving & usable)
        unread = geometry.highest(held * (self.measured.quiet > 1), TUNING.moving_reach)  # it may have gone on unseen
        doubts = FINEST_LEVEL - np.maximum(geometry.highest(held, TUNING.guard_cells), unread)
        safe = np.min([safe, doubts, scene.ceilings(self._finder.ticks, sudden[:, None])], axis=0)
        self.risk = (safe[..., None] <= np.arange(FINEST_LEVEL)).astype(np.float32)
        self.finest = in_whole_pools(np.minimum(earned, safe), usable)

    def wanted(self, order: Order) -> Bools:
        """Not those whose limits the look has lowered since they were ordered."""
        return ~any_of(order.cells & (self.finest < order.levels[:, None]))

    def absorb(self, coded: CodedOrder, readings: Readings) -> None:
        order, values, variance = coded.decode(readings, self.wanted(coded.order))
        self.measured.absorb(order, values, variance)
        read: Ints = np.where(order.only(order.levels[:, None] > 0).cells, order.reached[:, None], -1)
        # What came from nowhere since the look has not earned the detail that was meant for the room.
        intruding = (self.measured.quiet == 0) & ~self._expected & (read >= 0)
        intruding &= self._finder.ticks and self._finder.hides
        self._scene.start_over(intruding)
        self._read = np.where(intruding, MEANS - 1, self._read.clip(read))

    def finish(self) -> Outcome:
        scene, picture, geometry = self._scene, self.measured, self._geometry
        background, usable, moved = scene.background, picture.usable, picture.quiet == 0
        current = (self._read >= MEANS) | (picture.stale < TUNING.room_match)
        restored = background.restore(current)
        scene.release(picture.replaced | (restored & moved))
        difference, remembered = map(geometry.cell_map, (background.difference, background.remembered & usable))
        context = context_input(difference, remembered, scene.tracks.dark)
        scene.age += 1
        targets = self._finder.checked(
            self._finder(picture, context, scene.age <= TUNING.first_ticks), picture, context
        )

        # The networks take what is next to a dark track for a body, even if the head has jumped there.
        if (landed := scene.landings(self._near) & self._finder.ticks).any():
            targets = targets.weighted(np.where(landed, np.float32(TUNING.landing_odds), 1))

        new = scene.follow(targets, moved, self._finder.ticks)
        # What moves has earned only the rung above the one that the APGs have just seen of it.
        earned: Ints = (scene.earned * ~(moved & (self._read >= 0))).clip(self._read + 1)
        earned = earned.clip((picture.levels + 1) * (picture.quiet > TUNING.moving_ticks))
        scene.earned = np.where(usable, earned, MEANS).clip(0, FINEST_LEVEL)
        held = scene.hold(1)
        # What has just come up to a large target, and was measured in detail before its track got there, may be a chin.
        beside = cell_list(scene.tracks.rims) & (picture.levels > MEANS) & (picture.quiet <= TUNING.calm_frames)
        doubtful = targets.doubtful(picture.levels) | (beside & ~background.showing)
        blurred = scene.blurred | (doubtful & self._finder.ticks)
        filled = targets.filled | scene.filled | scene.late | ~usable
        if self._finder.ticks:
            filled |= cell_list(scene.tracks.boxes) | (cell_list(scene.tracks.covered) & ~background.showing)
        else:
            filled |= cell_list(scene.tracks.spent)
        background.store(~held & ~blurred & ~geometry.around(filled, TUNING.guard_cells))
        picture.settle()
        late = bool((new & targets.found_late(picture.levels)).any())
        return Outcome(filled, filled | blurred, blurred, late, still=not moved.any())
