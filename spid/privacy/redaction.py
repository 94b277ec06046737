"""Blurs the places that may show a small target.

Most of them show none, and flat grey would cost far more of the picture.
"""

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.geometry import CELL, GRID, SIZE, enlarge, shrink

_REACH = 0.45  # cells
_distances = np.subtract.outer((np.arange(SIZE) + 0.5) / CELL, np.arange(GRID) + 0.5)
_WEIGHTS = (np.exp(-0.5 * np.square(_distances / _REACH)) * (np.abs(_distances) < 2)).astype(np.float32)


def veiled(picture: Floats, cells: Bools, filled: Bools) -> Floats:
    """A picture, `[channel, y, x]`, in which `cells` show only a blend of cells' means. `filled` ones add nothing."""
    if not cells.any():
        return picture
    means = np.concatenate([shrink(picture, CELL), np.ones((1, GRID, GRID), np.float32)]) * ~filled
    spread = _WEIGHTS @ means @ _WEIGHTS.T
    return np.where(enlarge(cells, CELL), spread[:-1] / (spread[-1] + 1e-12), picture)
