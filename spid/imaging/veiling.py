"""Smooths over the places that may show a small target.

Most of them show none, and flat grey would cost more of the picture.
"""

from functools import cache

import numpy as np

from spid.arrays import Bools, Floats
from spid.imaging.geometry import CELL, GRID, SIZE, enlarge, shrink

_NEAR, _FAR = 0.6, 4.0  # cells: the reach of the surroundings, and their reach into a wide veil


@cache
def _weights(places: int, reach: float) -> Floats:
    """`[place, cell]`: a Gaussian of the distance, for so many places across the frame."""
    distances = np.subtract.outer((np.arange(places) + 0.5) * GRID / places, np.arange(GRID) + 0.5)
    weights = np.exp(-0.5 * np.square(distances / reach))
    result: Floats = np.where(weights > 1e-12, weights, 0).astype(np.float32)
    return result


def veiled(picture: Floats, cells: Bools) -> Floats:
    """A picture, `[channel, y, x]`, in which these cells show only the means of the other cells around them."""
    if not cells.any():
        return picture
    known = np.concatenate([shrink(picture, CELL), np.ones((1, GRID, GRID), np.float32)]) * ~cells
    near, far = _weights(SIZE, _NEAR), _weights(SIZE, _FAR)
    spread = near @ known @ near.T + 1e-5 * (far @ known @ far.T)
    return np.where(enlarge(cells, CELL), (spread[:-1] + 0.5e-12) / (spread[-1] + 1e-12), picture)
