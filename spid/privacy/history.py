"""What the ladder carries from frame to frame, so that watching for longer shows no more of a target.

Where nothing has changed, a held cell keeps a *ceiling* that no later decision lifts. That is not enough for a target
that moves, since coarse readings at many offsets add up to a fine picture. So it is put under a *blackout*: those cells
get no light at all, and the APG follows the target by its surroundings.
"""

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELLS, FINEST_LEVEL, Geometry, any_of, grown
from spid.core.rig import Readings
from spid.core.tuning import TUNING
from spid.privacy.targets import LARGE, TargetMap
from spid.sensing.measurements import changed_sums


class TargetHistory:
    """Per-cell arrays are `[block, cell]`.

    Attributes:
        same_scene: Whether this frame's sums look like the last one's.
        replaced: `[block]`, those whose content may have changed since this was last cleared.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self.replaced = np.ones(geometry.blocks, bool)
        self._sums = np.full(self._geometry.blocks, np.nan)
        self._forget()

    def _forget(self) -> None:
        self.same_scene = False
        cells = self._geometry.blocks, CELLS
        self._ceilings, self._reached = np.full(cells, FINEST_LEVEL), np.zeros(cells, int)
        self._held = np.zeros((*cells, FINEST_LEVEL), bool)
        self._late, self._changed, self._around_targets = (np.zeros(cells, bool) for _ in range(3))
        self._frames_left, self._calm, self._progress = np.zeros(cells, int), np.zeros(cells), np.zeros(cells)

    def _beside(self, blocks: Bools) -> Bools:
        """`[block, cell]`: the cells of these blocks and of their neighbours."""
        return grown(blocks.reshape(-1, self._geometry.columns), 1).reshape(-1, 1).repeat(CELLS, axis=1)

    @property
    def blackout(self) -> Bools:
        """The cells that may get no light."""
        return self._frames_left > 0

    def begin(self, sums: Readings, seen: Bools) -> None:
        """Compare the sums of the `seen` blocks with earlier ones, and put blackouts over targets that have moved."""
        light = np.where(seen, sums.values.mean(axis=0), np.nan)
        both = np.isfinite(light + self._sums)
        changed, self.same_scene = ~both & seen, True
        if both.any():
            new, old = light[both], self._sums[both]
            changed[both], lighting = changed_sums(new[None], old[None], sums.variance[both])
            new, old = new - new.mean(), old - old.mean()
            if changed[both].sum() >= TUNING.scene_quorum and new @ old < TUNING.same_scene * np.sqrt(
                (new @ new) * (old @ old)
            ):
                self._forget()
            self._sums *= lighting.item()
        stirred = changed & both
        for _ in range(
            max(self._geometry.rows, self._geometry.columns) * (not seen.all())
        ):  # a movement at the edge of a blackout counts for all of it
            stirred |= self._beside(stirred)[:, 0] & ~seen
        self._calm = np.where(self._beside(stirred), 0, self._calm + 1)
        # An unchanged block keeps its old sum, so that a slow movement adds up to a change.
        self._sums = np.where(changed | ~seen, light, self._sums)
        self._changed = self._beside(changed)
        self.replaced |= changed | ~seen | (not self.same_scene)
        self._frames_left[self._around_targets & self._beside(changed & both) & ~self.blackout] = TUNING.linger_frames
        self._frames_left[self._calm >= TUNING.calm_frames] = 0
        self._ceilings[self._changed], self._reached[self._changed], self._late[self._changed] = FINEST_LEVEL, 0, False

    def risk(self, targets: TargetMap) -> Floats:
        """The `hold` of `targets`, raised by what earlier frames held."""
        risk = targets.hold * np.where(self._held & self._changed[..., None], np.float32(TUNING.stickiness), 1)
        return np.asarray(np.where(self._ceilings[..., None] > np.arange(FINEST_LEVEL), risk, np.maximum(risk, 2)))

    def end(self, targets: TargetMap, levels: Ints, progress: float) -> tuple[Bools, bool]:
        """Take in a frame's last look for targets. Give the cells to fill, and whether a new target was found too late.

        `progress` is the share of a new scene's rounds that the frame had. Ceilings come once that adds up to 1.
        """
        late, blackout, safe = targets.found_late(levels), self.blackout, targets.safe_levels
        around = self._geometry.around
        is_new = bool((late & ~around(self._late, 1)).any())
        self._late |= late
        self._reached = np.maximum(self._reached, levels)
        self._held = targets.hold >= 1

        there = targets.odds > np.where(blackout, TUNING.following_odds, 1)[..., None]
        self._around_targets = around(any_of(there), 1) | around(there[..., LARGE], TUNING.large_margin)
        # Later frames refine what is still, but never wear away the edge of a target.
        self._progress = np.where(self._changed, 0, self._progress) + progress
        highest = np.where(self._progress >= 1, np.maximum(safe, self._reached), FINEST_LEVEL)
        highest = np.where(self._around_targets, self._reached, highest)
        self._ceilings = np.where(blackout, FINEST_LEVEL, np.minimum(self._ceilings, np.where(late, safe, highest)))
        followed = self._around_targets & around(blackout, TUNING.following_cells)
        self._frames_left = np.where(followed, TUNING.linger_frames, (self._frames_left - 1).clip(0))
        return targets.filled | self._late, is_new
