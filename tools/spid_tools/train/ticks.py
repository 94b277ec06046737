"""Views as ticks leave them, for training the APG."""

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.geometry import CELL, FINEST_LEVEL, PITCHES, Geometry, cell_list, enlarge, grown, shrink, split_cells
from spid.privacy.targets import context_input
from spid.privacy.tick_limits import in_whole_pools
from spid.privacy.tracks import Track, sightings
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import MEANS
from spid.sensing.planes import ANALYSIS, PLANE_LEVELS, PLANES
from spid_tools.train.people import View
from spid_tools.train.photos import log_uniform

PLANE_ORDER = np.hypot(*np.divmod(np.arange(PLANES), CELL))
_NOISE = np.random.default_rng(0).standard_normal(1 << 20, np.float32)  # drawing it afresh would take most of a look


class Ticks:
    """One view, first under tracks that are made up, and then under those that the APG's own answers give."""

    def __init__(self, view: View, lesson: tuple[Floats, Floats], geometry: Geometry, rng: np.random.Generator) -> None:
        (self.labels, self.weights), self._geometry, self._rng = lesson, geometry, rng
        self.looks, self._own_tracks, self._noise = int(rng.integers(2, 5)), False, view.noise
        self._room = shrink(view.room, CELL) * rng.normal(1, 0.01) + rng.normal(0, 0.005 * view.noise, geometry.grid)
        self._room += self._blob(0.2) * self._room.mean() * rng.normal(0, 0.25)  # a shadow, or a thing that was moved
        self._moving = np.abs(shrink(view.picture, CELL) - self._room).max(axis=0) > 0.1 * self._room.mean()
        self._moving |= grown(self.labels[-1] > 0, 3) & (rng.random() < 0.6)
        # Some blocks show an earlier moment.
        lagging = self._moving & enlarge(rng.random((geometry.rows, geometry.columns)) < rng.uniform(-0.3, 0.5), 4)
        earlier = np.roll(view.picture, [round(rng.normal(0, 2.5)) for _ in range(2)], (1, 2))
        self._truth: Floats = split_cells(np.where(enlarge(lagging, CELL), earlier, view.picture)) @ ANALYSIS.T
        self._remembered = np.full(geometry.grid, rng.random() < (0.8 if view.room_is_empty else 0.15))
        self._remembered &= ~self._blob(0.3) & ~(np.roll(self._moving, rng.integers(-3, 4), 1) & (rng.random() < 0.25))
        # A scene or a person that is new climbs from a coarse level, as far as the APG's own answers let it.
        self._new = (enlarge(shrink(self._moving, 4) > 0, 4) | (rng.random() < 0.7)) & (rng.random() < 0.25)
        self._climb, self._safe = np.full(geometry.grid, rng.choice(3)), np.full(geometry.grid, FINEST_LEVEL)
        self.looks += 3 * bool(self._new.any())
        self._remembered &= not self._new.all()

        self.tracks = [] if self._new.any() else self._made_up_tracks(view.faces, 0.55, 0.3)
        if self._new.all() and rng.random() < 0.6:  # holds on nothing, or a hold would pass for proof of a face
            self._climb += 3
            for track in self._made_up_tracks(view.faces, 0.9, 0.8):
                held = track.cells(geometry.grid, rng.uniform(0, 1.5), pool=4 >> min(track.level, MEANS))
                self._climb[held] = self._climb[held].clip(0, max(track.level - int(rng.random() < 0.3), 0))
            self.looks -= 2

    def _made_up_tracks(self, faces: Floats, followed: float, large: float) -> list[Track]:
        """Tracks on a share of the faces, and up to two on nothing, of which a share are `large`."""
        rng, grid = self._rng, self._geometry.grid
        boxes = [
            ((f[1::-1] + f[3:1:-1]) / 2 / CELL, (f[3:1:-1] - f[1::-1]) / CELL, f[4])
            for f in faces[(rng.random(len(faces)) < followed) & (faces[:, 4] > 9)]
        ]
        places = np.argwhere(self._moving | (rng.random(grid) < 0.05))
        for place in places[rng.integers(len(places), size=rng.choice(3, p=[0.8 - large, large, 0.2]))]:
            width = (
                log_uniform(rng, 60, 230 if self._new.all() else 150)
                if rng.random() < large
                else log_uniform(rng, 12, 60)
            )
            boxes.append((place + 0.5, rng.uniform([1, 0.8], [1.4, 1.2]) * width / CELL, width))
        return [Track(centre, size, width / np.array(PITCHES[1:]) / 14) for centre, size, width in boxes]

    @property
    def is_over(self) -> bool:
        return self.looks <= 1

    def _blob(self, chance: float) -> Bools:
        rng, grid = self._rng, self._geometry.grid
        return Track(rng.uniform(0, grid), rng.uniform(3, 16, 2), np.zeros(0)).cells(grid) & (rng.random() < chance)

    def _levels(self) -> Floats:
        """For each cell, its level; the fraction is how many of the next level's planes it has."""
        rng, geometry = self._rng, self._geometry
        blocks = geometry.rows, geometry.columns
        moving = grown(self._moving, int(rng.integers(2))) | self._blob(0.3) | (rng.random() < 0.1)
        burst = enlarge((rng.uniform(2.7, 3.8) + rng.normal(0, 0.35, blocks)).clip(2, 4), 4)
        levels = np.where(moving, burst, enlarge(rng.uniform(rng.uniform(3, 5.5), 6, blocks).clip(0, 5), 4))
        levels = np.where(moving, levels.clip(0, self._safe), levels)
        return np.where(self._new, self._climb, levels)

    def look(self) -> tuple[Coefficients, Floats]:
        """As a tick would give them. A track lags behind its target, and now and then loses it."""
        rng, geometry, levels = self._rng, self._geometry, self._levels()
        dark = np.zeros(geometry.grid, bool)
        for track in self.tracks:
            lag = rng.choice([0.3, 0.7, 1.5, 3, track.size.mean()], p=[0.35, 0.29, 0.17, 0.07, 0.12])
            track.centre = track.centre + rng.normal(0, lag, 2)
            track.size = track.size * rng.lognormal(0.05, 0.17) * rng.lognormal(0, 0.08, 2)
            if rng.random() < 0.8:
                dark |= track.darkness(geometry.grid)
            elif self._own_tracks:  # a hold that the labels placed would give the answer away
                levels[track.cells(geometry.grid) & (levels > track.level)] = track.level
            if track.level == MEANS and dark.any() and rng.random() < 0.7:
                levels[grown(dark & track.cells(geometry.grid, 1), 1) & (levels > MEANS)] = MEANS
        levels = cell_list(levels)
        measured = Coefficients(~cell_list(dark), len(self._truth))
        measured.levels = np.ceil(levels).astype(np.int8)
        reach = np.interp(levels, [MEANS, 3, 4, FINEST_LEVEL], [0.5, 1.5, 4.3, 6])[..., None]
        known = (reach >= PLANE_ORDER) & (np.maximum(measured.levels, MEANS)[..., None] >= PLANE_LEVELS)
        noise = _NOISE[rng.integers(len(_NOISE) // 2) :]
        noise = np.resize(noise[: self._truth.size], self._truth.shape)
        deviation = np.float32(self._noise * log_uniform(rng, 0.015, 0.08))
        measured.coefficients[:] = (self._truth + deviation * noise) * known
        means = measured.coefficients[..., 0]
        for level, pool in ((0, 16), (1, 4)):
            own = ((measured.levels == level) & measured.usable).reshape(-1, pool)
            pooled = (means.reshape(len(means), -1, pool) * own).sum(axis=-1) / own.sum(axis=-1).clip(1)
            means[...] = np.where(measured.levels == level, pooled.repeat(pool, axis=-1).reshape(means.shape), means)
        difference = np.abs(geometry.cell_map(means) / CELL - self._room).max(axis=0) / (self._room.mean() + 1e-6)
        return measured, context_input(difference, self._remembered & ~dark, dark)

    def advance(self, chances: Floats) -> None:
        self.looks, self._own_tracks = self.looks - 1, True
        seen = (s for s in sightings(chances) if s.is_sure or (s.chance > 0.3 and not self._new.any()))
        self.tracks = [Track(s.centre, s.size, s.unsafe) for s in seen if self._rng.random() < 1 - self._new.mean() / 2]
        safe = (np.maximum.accumulate(chances) < log_uniform(self._rng, 0.1, 0.4)).sum(axis=0)
        self._safe = self._geometry.cell_map(in_whole_pools(cell_list(safe), cell_list(safe >= 0)))
        self._climb = self._climb + (self._safe > self._climb)
