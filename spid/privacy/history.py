"""What the ladder carries from frame to frame, so that watching for longer shows no more of a target.

Where nothing has changed, a held cell keeps a *ceiling* that no later decision lifts. That is not enough for a target
that moves, since coarse readings at many offsets add up to a fine picture. So it is put under a *blind*: those cells
are not lit at all, and the APG follows the target by its surroundings.
"""

import numpy as np

from spid.bundles.manifests import RUNGS
from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import BLOCK_COLUMNS, BLOCKS, CELLS, any_of, cell_list, cell_map, grown
from spid.core.rig import Readings
from spid.privacy.targets import LARGE, TargetMap
from spid.sensing.measurements import changed_sums

_SAME_SCENE = 0.8  # the least correlation of the block sums from one frame to the next
_QUORUM = 12  # blocks, to judge that by
_STICKINESS = 3  # how much safer than usual a cell must look if the last frame held it
_FOLLOWING = 0.35  # under a blind, a target counts as still there at these odds
_LINGER = 2  # frames for which a blind stays up after that
_CALM = 20  # still frames after which it comes down anyway, for the APG can imagine a target under it for ever


def _beside(blocks: Bools) -> Bools:
    """`[block, cell]`: the cells of these blocks and of their neighbours."""
    return grown(blocks.reshape(-1, BLOCK_COLUMNS), 1).reshape(-1, 1).repeat(CELLS, axis=1)


class TargetHistory:
    """Per-cell arrays are `[block, cell]`.

    Attributes:
        same_scene: Whether this frame's sums look like the last one's.
    """

    def __init__(self) -> None:
        self._sums = np.full(BLOCKS, np.nan)
        self._forget()

    def _forget(self) -> None:
        self.same_scene = False
        cells = BLOCKS, CELLS
        self._ceilings, self._reached = np.full(cells, RUNGS), np.zeros(cells, int)
        self._held = np.zeros((*cells, RUNGS), bool)
        self._late, self._changed, self._around_targets = (np.zeros(cells, bool) for _ in range(3))
        self._frames_left, self._calm, self._progress = np.zeros(cells, int), np.zeros(cells), np.zeros(cells)

    @property
    def blind(self) -> Bools:
        """The cells that may not be lit."""
        return self._frames_left > 0

    def begin(self, sums: Readings, seen: Bools) -> None:
        """Compare the sums of the `seen` blocks with earlier ones, and put blinds over targets that have moved."""
        light = np.where(seen, sums.values.mean(axis=0), np.nan)
        both = np.isfinite(light + self._sums)
        changed, self.same_scene = ~both & seen, True
        if both.any():
            new, old = light[both], self._sums[both]
            changed[both], lighting = changed_sums(new[None], old[None], sums.variance[both])
            new, old = new - new.mean(), old - old.mean()
            if changed[both].sum() >= _QUORUM and new @ old < _SAME_SCENE * np.sqrt((new @ new) * (old @ old)):
                self._forget()
            self._sums *= lighting.item()
        stirred = changed & both
        for _ in range(BLOCK_COLUMNS * (not seen.all())):  # a movement at the edge of a blind counts for all of it
            stirred |= _beside(stirred)[:, 0] & ~seen
        self._calm = np.where(_beside(stirred), 0, self._calm + 1)
        # An unchanged block keeps its old sum, so that a slow movement adds up to a change.
        self._sums = np.where(changed | ~seen, light, self._sums)
        self._changed = _beside(changed)
        self._frames_left[self._around_targets & _beside(changed & both) & ~self.blind] = _LINGER
        self._frames_left[self._calm >= _CALM] = 0
        self._ceilings[self._changed], self._reached[self._changed], self._late[self._changed] = RUNGS, 0, False

    def risk(self, verdict: TargetMap) -> Floats:
        """The verdict's `hold`, raised by what earlier frames held."""
        risk = verdict.hold * np.where(self._held & self._changed[..., None], np.float32(_STICKINESS), 1)
        return np.where(self._ceilings[..., None] > np.arange(RUNGS), risk, np.maximum(risk, 2))

    def end(self, verdict: TargetMap, levels: Ints, progress: float) -> tuple[Bools, bool]:
        """Take in a frame's last verdict. Give the cells to fill, and whether a new target was found too late.

        `progress` is the share of a new scene's rounds that the frame had. Ceilings come once that adds up to 1.
        """
        late, blind, safe = verdict.found_late(levels), self.blind, verdict.safe_levels
        is_new = bool((late & ~cell_list(grown(cell_map(self._late), 1))).any())
        self._late |= late
        self._reached = np.maximum(self._reached, levels)
        self._held = verdict.hold >= 1

        there = verdict.odds > np.where(blind, _FOLLOWING, 1)[..., None]
        self._around_targets = cell_list(grown(cell_map(any_of(there)), 1) | grown(cell_map(there[..., LARGE]), 2))
        # Later frames refine what is still, but never wear away the edge of a target.
        self._progress = np.where(self._changed, 0, self._progress) + progress
        highest = np.where(self._progress >= 1, np.maximum(safe, self._reached), RUNGS)
        highest = np.where(self._around_targets, self._reached, highest)
        self._ceilings = np.where(blind, RUNGS, np.minimum(self._ceilings, np.where(late, safe, highest)))
        followed = self._around_targets & cell_list(grown(cell_map(blind), 4))
        self._frames_left = np.where(followed, _LINGER, (self._frames_left - 1).clip(0))
        return verdict.filled | self._late, is_new
