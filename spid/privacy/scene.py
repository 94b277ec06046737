"""What the gate carries from frame to frame, so that watching for longer shows no more of a target.

A target that the APG is sure of becomes a track. Where it has only a doubt, and nothing changes, the cell keeps a
*ceiling* that no later decision lifts. Per-cell arrays are `[block, cell]`.
"""

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELLS, FINEST_LEVEL, Geometry, any_of, cell_list
from spid.core.rig import Readings
from spid.core.tuning import TUNING
from spid.privacy.targets import TargetMap
from spid.privacy.tracks import Tracks
from spid.sensing.background import Background
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import MEANS
from spid.sensing.picture import BlockChange, RunningPicture


class SceneMemory:
    """One scene.

    Attributes:
        targets: The APGs' last answer.
        age: The ticks since the whole view last changed.
        earned: The finest level that the APGs have cleared for what each cell showed when it was last measured.
        shown: The finest level that has been shown on what each cell shows, in any frame.
        unseen, sudden: The blocks, `[block]`, that the last look for change left out, and those that it found upset.
        late, filled, blurred: What a finished frame has hidden. It stays so until the cell shows something else.
    """

    def __init__(self, geometry: Geometry, channels: int) -> None:
        self.geometry, cells = geometry, (geometry.blocks, CELLS)
        self.picture = RunningPicture(geometry, channels)
        self.background = Background(self.picture, geometry)
        self.earned: Ints = np.zeros(cells, int)
        self.unseen, self._climbed = np.ones(geometry.blocks, bool), False
        self.sudden, self.age = ~self.unseen, 0
        self._startled, self._upset = np.zeros((2, *cells), int)  # ticks to go
        self.forget_targets()

    def forget_targets(self) -> None:
        """For another scene."""
        self.tracks, self.targets = Tracks(self.geometry.grid), TargetMap(self.geometry, [])
        self.late, self.filled, self.blurred = np.zeros((3, *self.earned.shape), bool)
        self.shown, self._reached, self._held_frames = np.zeros((3, *self.earned.shape), int)
        self._ceilings = np.full(self.earned.shape, FINEST_LEVEL)

    @property
    def is_finished(self) -> bool:
        """Whether most of what is not held has been measured in some detail, and has not been forgotten since."""
        free = self.picture.usable & (self.targets.safe_levels > MEANS)
        return bool(self._climbed and (self.picture.levels[free] < MEANS).sum() <= free.sum() / 2)

    def compare(self, sums: Readings, seen: Bools) -> BlockChange:
        """Take in the sums of the `seen` blocks."""
        change, self.unseen = self.picture.compare(sums, seen), ~seen
        self.background.relight(change.lighting)
        return change

    def adopt(self, measured: Coefficients) -> None:
        """Take over a picture that has climbed the ladder."""
        self.picture.adopt(measured)
        self.background.wipe(np.ones_like(self.late))
        self.earned = np.where(measured.usable, measured.levels + 1, MEANS).clip(0, FINEST_LEVEL)
        self._climbed = True

    @property
    def dark(self) -> Bools:
        """The cells that may get no light."""
        return cell_list(self.tracks.dark)

    def wipe(self) -> None:
        """Forget the picture and the room, but for the blocks' sums. What is known of targets stays."""
        everything = np.ones_like(self.late)
        self.picture.coarsen(everything)
        self.background.wipe(everything)
        self.earned[:], self._climbed = 0, False

    def release(self, cells: Bools) -> None:
        """These cells show something else, so the APGs judge them afresh."""
        self._ceilings[cells] = FINEST_LEVEL
        self.shown[cells] = self._reached[cells] = self._held_frames[cells] = 0
        self.late[cells] = self.filled[cells] = self.blurred[cells] = False

    def start_over(self, cells: Bools) -> None:
        """Something else may have come onto these cells. It gets no more than their means until it has earned more."""
        self.picture.keep_means(cells)
        for levels in (self.earned, self._reached):
            levels[cells] = levels[cells].clip(0, MEANS)

    def ceilings(self, moving: Bools | bool, sudden: Bools | bool = False) -> Ints:
        """The finest levels that earlier frames allow.

        A track may come onto any of the `moving` cells near it, and jump onto any whose change is `sudden`.
        """
        tracked = cell_list(self.tracks.limits(self.geometry.cell_map(np.broadcast_to(sudden, self.late.shape))))
        return np.where(moving & (tracked < self._ceilings), tracked, self._ceilings)

    def landings(self, expected: Bools) -> Bools:
        """End a tick in which movement was `expected` in these cells. Give those that a head may have jumped onto."""
        geometry, replaced = self.geometry, self.picture.replaced
        from_nowhere = geometry.beside(any_of(replaced & ~expected))[:, None]
        self._startled = np.where(from_nowhere, TUNING.landing_ticks, self._startled - 1)
        self._upset = np.where(replaced, TUNING.landing_ticks, self._upset - 1)
        reached = cell_list(self.tracks.landings(geometry.cell_map(self._upset > 0)))
        return np.asarray(reached & (self._startled > 0) & ~self.background.showing)

    def follow(self, targets: TargetMap, moved: Bools, live: bool) -> Bools:
        """Take in the APGs' answer on the picture. Give the cells of the targets that are new."""
        background, self.targets, lit = self.background, targets, self.picture.usable
        empty = np.where(lit, background.showing, background.remembered)
        chances: Floats = self.geometry.gridded(targets.odds / (1 + targets.odds))
        lit, moved, levels, empty = map(self.geometry.cell_map, (lit, moved, self.picture.levels, empty))
        new = cell_list(self.tracks.update(chances, lit, moved, levels, empty, live))
        background.wipe(new & background.showing)  # the room is not to have a target in it
        return new

    def hold(self, frames: int) -> Bools:
        """Count so many frames of the last answer towards the ceilings, and give the cells that are held."""
        safe, self._reached = self.targets.safe_levels, np.maximum(self._reached, self.picture.levels)
        held = (safe < FINEST_LEVEL) & self.picture.usable
        self._held_frames += frames * (held & (safe <= self._reached))
        highest = np.where(self._held_frames >= TUNING.ceiling_frames, np.maximum(safe, self._reached), FINEST_LEVEL)
        self._ceilings = np.minimum(self._ceilings, np.where(self.late, safe, highest))
        return np.asarray(held | (self._ceilings < FINEST_LEVEL))
