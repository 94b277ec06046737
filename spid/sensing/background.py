"""Remembers the room, so that what a person uncovers is back at once, in full detail and at no cost."""

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.geometry import Geometry, luma_of
from spid.core.tuning import TUNING
from spid.sensing.orders import MEANS
from spid.sensing.picture import RunningPicture, change_between


class Background:
    """For each cell, `[block, cell]`, what has kept still in it for longest.

    Attributes:
        remembered: The cells that it has.
        showing: Those in which the picture is the room.
    """

    def __init__(self, picture: RunningPicture, geometry: Geometry) -> None:
        self._picture, self._geometry = picture, geometry
        self._coefficients, self._precision = np.zeros_like(picture.coefficients), np.zeros_like(picture.precision)
        self._expires_s, self._levels = np.zeros_like(picture.expires_s), np.zeros_like(picture.levels)
        self._still, self._tenure = np.zeros((2, *picture.usable.shape), int)  # ticks
        self.remembered, self.showing = np.zeros((2, *picture.usable.shape), bool)

    @property
    def difference(self) -> Floats:
        """How far each cell's mean is from the room's, as a share of the picture's mean."""
        means = self._picture.coefficients[..., 0]
        light = (means * self._picture.usable).mean() + np.float32(1e-6)
        return np.asarray(np.abs(means - self._coefficients[..., 0]).max(axis=0) / light)

    @property
    def luma(self) -> Floats:
        """`[block, cell, plane]`: the room where it is lit and new enough to publish. Elsewhere plane 0 is negative."""
        fresh = self._expires_s >= self._picture.published_s
        fresh &= (self.remembered & self._picture.usable & fresh[..., 0])[..., None]
        (luma := luma_of(self._coefficients) * fresh)[..., 0] -= ~fresh[..., 0]
        return luma

    def relight(self, factors: Floats) -> None:
        """Follow a change of the lighting."""
        self._coefficients *= factors
        self._precision /= factors.mean() ** 2

    def wipe(self, cells: Bools) -> None:
        """Forget these cells."""
        self._coefficients[:, cells] = self._precision[cells] = self._tenure[cells] = 0
        self.remembered, self.showing = self.remembered & ~cells, self.showing & ~cells

    def restore(self, measured: Bools) -> Bools:
        """Put the room back in those of the `measured` cells that match it again, and give them."""
        picture = self._picture
        self.wipe(self.remembered & (self._expires_s[..., 0] < picture.published_s))
        self.showing &= ~picture.altered & (picture.levels >= MEANS)
        cells = measured & self.remembered & ~self.showing & (picture.levels >= MEANS)
        own, theirs = picture.precision[cells], self._precision[cells]
        compared, variance = (own > 0) & (theirs > 0), 1 / np.maximum(own, 1e-3) + 1 / np.maximum(theirs, 1e-3)
        difference = picture.coefficients[:, cells] - self._coefficients[:, cells]
        (matching := np.zeros_like(cells))[cells] = change_between(difference, variance, compared) < TUNING.room_match
        # A mean alone may agree by chance, but not a whole neighbourhood's.
        doubted = self._geometry.around(picture.usable & ~matching & ~self.showing, 1)
        cells = matching & ((np.minimum(picture.levels, self._levels) > MEANS) | ~doubted)
        picture.coefficients[:, cells], picture.precision[cells] = self._coefficients[:, cells], self._precision[cells]
        picture.expires_s[cells], picture.levels[cells] = self._expires_s[cells], self._levels[cells]
        picture.expire()
        self.showing |= cells
        return np.asarray(cells)

    def store(self, allowed: Bools) -> None:
        """Of the `allowed` cells, keep those that are the room, or have kept still for longer than it had."""
        picture = self._picture
        self._still = np.where((picture.quiet == 0) | ~picture.usable, 0, self._still + 1)
        settled = self.showing | (self._still > np.maximum(self._tenure, TUNING.moving_ticks))
        cells = allowed & settled & (picture.levels >= MEANS)
        self._coefficients[:, cells], self._precision[cells] = picture.coefficients[:, cells], picture.precision[cells]
        self._expires_s[cells], self._levels[cells] = picture.expires_s[cells], picture.levels[cells]
        self._tenure[cells] = np.maximum(self._tenure, self._still.clip(0, TUNING.longest_tenure))[cells]
        self.remembered, self.showing = self.remembered | cells, self.showing | cells
