"""The scene of the multi-frame attack: someone who sits before the camera, and moves along a known path."""

import numpy as np

from spid.core.arrays import Floats, Ints
from spid.sim.scenes import Animation
from spid.sim.stage import eased

_REACH = 14, 20  # pixels down and across: the furthest that it travels from the first place
_FIDGET = 3  # pixels: a move within a cell, which comes before each journey
_MOVE_S, _STOP_S = (0.7, 1.6), (3, 5)
_HEAD, _SHOULDERS, _RIM = 0.8, 0.4, 0.15  # in sizes of the face's box, from its middle


def wandering_path(seconds: float, rng: np.random.Generator) -> Ints:
    """`[moment, (down, across)]` in pixels: a stop, some moves within a cell and some of a few cells, and so on.

    The first stop is long enough for a camera to have found the face before it moves.
    """
    times_s, places = [0.0, _STOP_S[0]], [np.zeros(2), np.zeros(2)]
    while times_s[-1] < seconds:
        for side in rng.permutation([-1, 1]):
            fidget = places[-1] + rng.uniform(-_FIDGET, _FIDGET, 2)
            places += [fidget, np.array([rng.uniform(-1, 1), side * rng.uniform(0.4, 1)]) * _REACH]
            times_s += (times_s[-1] + rng.uniform(*_MOVE_S, 2).cumsum()).tolist()
        times_s.append(times_s[-1] + rng.uniform(*_STOP_S))
        places.append(places[-1])
    routes = [list(zip(times_s, axis, strict=True)) for axis in np.transpose(places)]
    moments = range(round(seconds * Animation.PICTURES_PER_S))
    return np.array([[round(eased(n / Animation.PICTURES_PER_S, route)) for route in routes] for n in moments])


STILL_PATH: Ints = np.zeros((1, 2), int)


class Sitter(Animation[tuple[int, int]]):
    """A portrait's head and shoulders before a plain wall, so that the camera sees a person move, and not its view.

    A rigid shift by whole pixels is the attacker's best case. A camera takes this scene in ticks, whatever the path.

    Args:
        pixels: The portrait, `[channel, y, x]` from 0 to 255.
        box: Its face.
        path: `[moment, (down, across)]` in pixels.
    """

    def __init__(self, pixels: Floats, box: Floats, path: Ints) -> None:
        super().__init__(len(path) / self.PICTURES_PER_S)
        self.box, self._path, self._shape, self._margin = box, path, pixels.shape[1:], int(np.abs(path).max())
        y, x = ((np.arange(n) - box[k::2].mean()) / np.ptp(box[k::2]) for n, k in zip(self._shape, (1, 0), strict=True))
        depth = np.maximum(_HEAD - np.hypot(y[:, None], x), np.minimum(y[:, None] - _SHOULDERS, 1 - np.abs(x)))
        wall = pixels.mean(axis=(1, 2), keepdims=True)
        cut_out = wall + (pixels - wall) * (depth / _RIM + 1).clip(0, 1).astype(np.float32)
        self._padded = np.pad(cut_out, [(0, 0), *[(self._margin, self._margin)] * 2], "edge")

    def offsets(self, seconds: Floats) -> Ints:
        """`[time, (down, across)]`."""
        return self._path[self.moments(seconds) % self.length]

    def pose(self, moment: int) -> tuple[int, int]:
        return int(self._path[moment, 0]), int(self._path[moment, 1])

    def draw(self, pose: tuple[int, int]) -> Floats:
        top, left = self._margin - pose[0], self._margin - pose[1]
        return self._padded[:, top : top + self._shape[0], left : left + self._shape[1]]
