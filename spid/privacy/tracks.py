"""Follows each target as a box, and keeps it in the dark.

Coarse readings of a face at many offsets add up to a fine picture. So a track has a few looks, and then its cells get
no light at all; the APG follows it by its surroundings. Lengths are in cells, and pairs are `(down, across)`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import BLOCK, CELL, FINEST_LEVEL, grown, patch_at
from spid.core.tuning import TUNING
from spid.sensing.orders import MEANS

_BLOCK_CELLS = BLOCK // CELL


def _span(centre: float, half: float, pool: int) -> slice:
    """Along one axis, the squares of `pool` cells whose middles are within `half` of the centre."""
    first, last = math.ceil((centre - half) / pool - 0.5), math.floor((centre + half) / pool - 0.5)
    return slice(max(first * pool, 0), max((last + 1) * pool, 0))


def _safe_level(unsafe: Floats) -> int:
    return next((level for level, chance in enumerate(unsafe.tolist()) if chance >= 0.5), FINEST_LEVEL - 1)


@dataclass(frozen=True)
class Sighting:
    """A patch of cells that the APG takes for one target."""

    centre: Floats
    size: Floats
    chance: float  # of its likeliest cell
    unsafe: Floats  # [level - 1]: the chance that each level is unsafe, given that the target is there
    weights: Floats  # [row, column]: each cell's chance, and 0 outside the patch

    @property
    def is_sure(self) -> bool:
        """Whether it is likely enough for a track."""
        return self.chance > TUNING.new_chances[_safe_level(self.unsafe)]


def sightings(chances: Floats) -> Iterator[Sighting]:
    """From `[level - 1, row, column]`, the chances that each level is unsafe. The likeliest come first."""
    left, places = chances.max(axis=0), np.indices(chances.shape[1:]) + 0.5
    while (chance := float(left.max())) > TUNING.following_chance:
        patch = patch_at(int(left.argmax()), left > TUNING.patch_share * chance)
        weights = left * patch
        centre = (places * weights).sum(axis=(1, 2)) / (total := weights.sum())
        spread = (np.square(places - centre[:, None, None]) * weights).sum(axis=(1, 2)) / total
        yield Sighting(centre, np.sqrt(12 * spread + 1), chance, (chances * patch).sum(axis=(1, 2)) / total, weights)
        left = left * ~grown(patch, 1)


@dataclass
class Track:
    """One target.

    Attributes:
        velocity: In cells a frame.
        looks: What is left of the light that it gets before it goes dark.
        checks: What is left of the single looks that it gets after that, when the APG is in doubt.
        upsets: How many more changes of the whole scene each give it two looks.
        dark_frames: How long it has been in the dark. It is not, if that is 0.
        misses: The frames in a row in which the APG has not found it.
        calm: The frames since anything moved near it.
        doubted: Whether the APG was last less than sure that it is there.
        restless: Whether, in a video, something has just moved near it.
    """

    centre: Floats
    size: Floats
    unsafe: Floats
    velocity: Floats = field(default_factory=lambda: np.zeros(2))
    looks: int = TUNING.track_looks
    checks: int = TUNING.track_checks
    upsets: int = TUNING.track_upsets
    dark_frames: int = 0
    misses: int = 0
    calm: int = 0
    doubted: bool = False
    restless: bool = True

    @property
    def level(self) -> int:
        """The finest that is safe for it."""
        return _safe_level(self.unsafe)

    @property
    def is_large(self) -> bool:
        """Whether anything finer than the cells' means would show too much of it."""
        return self.level <= MEANS

    @property
    def is_lost(self) -> bool:
        """A lost track is neither dark nor filled. It limits its cells for a while, in case it is found again."""
        return self.misses > TUNING.missed_frames

    def cells(self, grid: tuple[int, int], margin: Floats | float = 0, ahead: float = 0, pool: int = 1) -> Bools:
        """The map of its box, so many frames `ahead`, in whole squares of `pool` cells."""
        halves = (self.size * (0.5 + TUNING.box_growth[self.level]) + margin).tolist()
        spans = (
            _span(centre, max(half, pool * 0.75, TUNING.least_box / 2), pool)
            for centre, half in zip((self.centre + ahead * self.velocity).tolist(), halves, strict=True)
        )
        (cells := np.zeros(grid, bool))[*spans] = True
        return cells

    def cover(self, grid: tuple[int, int]) -> Bools:
        """The cells that it may have been on in the last frame. A sighting lags, and a miss leaves more doubt.

        One for which the cells' means are safe needs no margin: its wide rim shows no more than those.
        """
        if self.level == MEANS:
            return self.cells(grid)
        return self.cells(grid, TUNING.lag * np.abs(self.velocity) + TUNING.guard_cells * (self.misses > 0), TUNING.lag)

    def rim(self, grid: tuple[int, int]) -> Bools:
        """Its box in the next frame, and the cells around that a part of it may be on."""
        margin = TUNING.guard_cells + np.abs(self.velocity)
        return self.cells(grid, margin + TUNING.dark_error * self.size * (self.is_large and self.restless), 1)

    def reach(self, grid: tuple[int, int]) -> Bools:
        """The cells that it may get to in a fall."""
        return self.cells(grid, TUNING.jump * self.size)

    def darkness(self, grid: tuple[int, int]) -> Bools:
        """The cells that it takes in the next frame.

        The largest targets' are whole quadrants, for the difference of two sums gives what a box has uncovered. A box
        that fills the view leaves its border lit, or nothing would ever tell that the target had gone.
        """
        dark = self.cells(grid, TUNING.speed_margin * np.abs(self.velocity), 1, 1 + (self.level < MEANS))
        if dark.mean() > TUNING.blinding:
            dark &= np.pad(np.ones(np.subtract(grid, 2 * _BLOCK_CELLS), bool), _BLOCK_CELLS)
        return dark

    def claim(self, unclaimed: list[Sighting]) -> Sighting | None:
        """Take the sighting that is nearest to where it was expected, if any is near enough."""

        def distance(place: int) -> float:
            reach = TUNING.track_reach + np.maximum(self.size, unclaimed[place].size) / 2
            return float((np.abs(unclaimed[place].centre - self.centre - self.velocity) / reach).max())

        nearest = min(range(len(unclaimed)), key=distance, default=None)
        return None if nearest is None or distance(nearest) > 1 else unclaimed.pop(nearest)

    def miss(self, counts: bool, in_the_light: bool) -> None:
        """Go on without a sighting. One miss in the light nearly loses a track."""
        extra = in_the_light * (not self.is_lost) * (TUNING.missed_frames - 1)
        self.misses += counts * (1 + extra)
        self.velocity = self.velocity * TUNING.coasting
        self.centre = self.centre + self.velocity

    def choose_light(self, may_check: bool) -> None:
        """Decide whether the next frame is dark. The largest targets get no checks, for even a few would add up."""
        may_check &= self.level >= MEANS
        is_check = may_check and self.doubted and self.checks > 0 and self.dark_frames >= TUNING.check_frames
        self.checks -= is_check
        self.dark_frames = 0 if self.looks > 0 or is_check else self.dark_frames + 1

    def follow(self, sighting: Sighting, lit: Bools) -> None:
        """Move to a sighting. The box's size goes by what was seen in the light, and not by its own darkness."""
        step, seen = sighting.centre - self.centre, float((sighting.weights * lit).sum())
        self.velocity = (self.velocity + TUNING.velocity_gain * (step - self.velocity)) * (self.calm == 0)
        size = sighting.size * min(float((self.size.prod() + seen) / sighting.size.prod()) ** 0.5, 1)
        shrinking = max(seen / float(sighting.weights.sum()), TUNING.dark_shrinking)
        self.size, self.unsafe = (
            old + TUNING.size_gain * (new - old) * np.where(new < old, shrinking, 1)
            for old, new in ((self.size, size), (self.unsafe, sighting.unsafe))
        )
        self.centre = sighting.centre


class Tracks:
    """The targets of one scene. Per-cell arrays are maps, `[row, column]`."""

    def __init__(self, grid: tuple[int, int]) -> None:
        self._grid, self._tracks = grid, list[Track]()
        self._fresh = np.zeros(grid, int)  # the frames for which each cell still counts as just out of the dark
        self._kept = np.zeros(grid, bool)  # what a box has left as it wandered on a target at rest

    def _union(self, maps: Iterator[Bools]) -> Bools:
        return reduce(np.logical_or, maps, np.zeros(self._grid, bool))

    @property
    def dark(self) -> Bools:
        """The cells that the next frame may not light."""
        return self._union(t.darkness(self._grid) for t in self._tracks if t.dark_frames and not t.is_lost)

    @property
    def covered(self) -> Bools:
        """Where the targets were in the last frame."""
        return self._kept | self._union(track.cover(self._grid) for track in self._tracks if not track.is_lost)

    @property
    def boxes(self) -> Bools:
        """The same, without the margins for where else they may have been."""
        return self._union(track.cells(self._grid) for track in self._tracks if not track.is_lost)

    @property
    def rims(self) -> Bools:
        """Where a part of a large target may be."""
        return self._union(t.rim(self._grid) for t in self._tracks if t.is_large and not t.is_lost)

    @property
    def spent(self) -> Bools:
        """Where those were that have had their looks."""
        return self._union(t.cells(self._grid) for t in self._tracks if t.looks <= 0 and not t.is_lost)

    def landings(self, upset: Bools) -> Bools:
        """Where those large targets may have jumped to around which cells are `upset`, but no more than a head's."""

        def has_gone(track: Track) -> bool:
            box = track.cells(self._grid)
            ring = track.cells(self._grid, TUNING.guard_cells + 1) & ~box
            alone = upset[track.reach(self._grid)].sum() <= TUNING.lone_head * box.sum()
            return bool(alone and upset[ring].sum() > TUNING.upset_ring * ring.sum())

        gone = (track for track in self._tracks if track.is_large and has_gone(track))
        return self._union(track.reach(self._grid) & ~track.cells(self._grid) for track in gone)

    def limits(self, sudden: Bools) -> Ints:
        """The finest level for each cell in the next frame. A target may have jumped onto the `sudden` ones."""
        limits = np.full(self._grid, FINEST_LEVEL)
        for track in self._tracks:
            rim = track.rim(self._grid)
            limits[rim] = limits[rim].clip(0, track.level + (track.level < MEANS))  # a mere strip of the largest
            near = track.cells(self._grid, ahead=1) | (sudden & track.reach(self._grid))
            limits[near] = limits[near].clip(0, track.level)
        return limits

    def look_again(self) -> None:
        """The whole scene is another, so each track gets two looks in which to be found, but only so many times."""
        for track in self._tracks:
            if track.upsets and track.looks <= 0:
                track.looks, track.upsets = TUNING.moving_look + 1, track.upsets - 1

    def update(self, chances: Floats, lit: Bools, moved: Bools, levels: Ints, empty: Bools, live: bool) -> Bools:
        """Take in a frame, and give the cells of the targets that are new.

        Args:
            chances: As for `sightings`.
            lit: The cells that got light.
            moved: Those that changed.
            levels: How finely each is known. The APG needs some detail around a target to say that it has gone.
            empty: Those that show the remembered room, or last did before they went dark.
            live: False for photos, in which a target cannot creep unnoticed, and one look is a long one.
        """
        unclaimed, resting = list(sightings(chances)), list[Track]()
        # What a box uncovers is new to the picture. If that counted, a box would keep itself moving on a still face.
        moved, self._fresh = moved & (self._fresh <= 0), np.where(lit, self._fresh - 1, TUNING.fresh_frames)
        for track in self._tracks:
            around = track.cells(self._grid, TUNING.guard_cells + 1)
            track.calm = 0 if (stirring := (moved & around).sum()) else track.calm + 1
            if stirring <= TUNING.stray_cells and track.level <= MEANS + 1:  # so that a cell may hold its mouth
                resting.append(track)
            track.restless = live and track.calm < TUNING.moving_ticks
            was_lit = not track.dark_frames or track.is_lost
            if was_lit:
                still, moving = (1, TUNING.moving_look) if live else (0, TUNING.track_looks)
                track.looks -= still if track.calm else moving
            sighting = track.claim(unclaimed)
            deserted = not was_lit and bool(empty[around].sum() >= TUNING.deserted * around.sum())
            may_have_left = was_lit or track.calm < TUNING.calm_frames  # it cannot while all around it keeps still
            beside = levels[around & lit & ~track.cells(self._grid)]
            telling = bool((beside >= min(track.level + 1, MEANS)).sum() >= beside.size / 2)
            if sighting and not deserted and (sighting.is_sure or not track.is_lost):
                if may_have_left:
                    track.follow(sighting, lit)
                track.misses = 0
            else:
                track.miss(track.is_lost or (may_have_left and (deserted or telling)), was_lit and live)
            track.doubted = not (sighting and sighting.chance > TUNING.sure_in_the_dark)
            track.choose_light(live and may_have_left and telling)
        self._tracks = [track for track in self._tracks if track.misses <= TUNING.forgotten_frames]
        boxes = self._union(track.cells(self._grid) for track in resting if not track.is_lost)
        self._kept = boxes | (self._kept & grown(boxes, TUNING.guard_cells))
        covered = self.covered
        new = [
            Track(s.centre, s.size, s.unsafe, restless=live)
            for s in unclaimed
            if s.is_sure and (s.weights * ~covered).sum() > s.weights.sum() / 2
        ]
        self._tracks += new
        return self._union(track.cells(self._grid) for track in new)
