"""The functions that are measured: 64 planes inside a cell, and 16 Hadamard codes across a block's cells."""

from functools import cache
from itertools import combinations

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELL, CELLS, MIRRORS

PLANES = CELL * CELL
# Clipping cosines at this gain passes a fifth more light than pure ones do, and compresses as well.
_GAIN = 1.5


def _signs(a: Ints, b: Ints) -> Floats:
    return np.where(np.bitwise_count(a & b) % 2, np.float32(-1), np.float32(1))


def _mirror_counts() -> Ints:
    n = np.arange(CELL)
    cosines = np.cos(np.pi * n[:, None] * (n + 0.5) / CELL)
    cosines /= np.abs(cosines).max(axis=1, keepdims=True)
    # Mixed signs keep an error that all planes share, such as a reference's, from piling up on one pixel.
    planes = np.kron(cosines, cosines) * _signs(n[:, None], n).reshape(-1, 1)
    counts: Ints = np.rint((np.clip(_GAIN * planes, -1, 1) + 1) * MIRRORS**2 / 2).astype(np.int8)
    return counts


MIRROR_COUNTS = _mirror_counts()
"""`[plane, pixel]`: how many of a pixel's nine mirrors are on. Plane 0 is flat; the rest have zero mean."""

_weights = MIRROR_COUNTS * (2 / MIRRORS**2) - 1
NORMS: Floats = np.linalg.norm(_weights, axis=1).astype(np.float32)
ANALYSIS: Floats = (_weights / NORMS[:, None]).astype(np.float32)
"""`coefficients = pixels @ ANALYSIS.T`. Rows have unit length and are nearly orthogonal."""
SYNTHESIS: Floats = np.linalg.inv(ANALYSIS.astype(np.float64)).astype(np.float32)
"""`pixels = coefficients @ SYNTHESIS.T`."""

FREQUENCIES: Ints = np.maximum(*np.divmod(np.arange(PLANES), CELL))
"""A plane needs more samples across its cell than this."""
PLANE_LEVELS: Ints = 2 + np.searchsorted([1, 2, 4], FREQUENCIES, side="right")
"""The ladder level at which each plane first appears."""

_index = np.arange(CELLS)
CODES: Floats = _signs(_index[:, None], _index) * _signs(_index >> 2, _index)[:, None]
"""`[code, cell]`: a Hadamard matrix. Code 0 is all +1; the row signs spread a reference's error over all cells."""
QUADRANT_CODES: Bools = _index % 4 == 0
"""The codes that are constant over each quadrant."""


@cache
def _code_groups() -> tuple[Bools, Ints]:
    """The subgroups of the codes, smallest first, and for each set of cells the first that separates them."""
    groups = set()
    for generators in (c for rank in range(5) for c in combinations(range(1, CELLS), rank)):
        members = {0}
        for generator in generators:
            members |= {member ^ generator for member in members}
        groups.add(tuple(sorted(members)))
    table = np.array([np.isin(_index, group) for group in sorted(groups, key=lambda g: (len(g), g))])
    # Two cells are told apart unless every code of the group agrees on them, which depends only on their XOR.
    confused = (table @ _signs(_index[:, None], _index) == table.sum(1, keepdims=True)) @ (1 << _index) & ~1
    differences = np.zeros(1, np.uint16)
    for cell in range(CELLS):
        against = np.zeros(1, np.uint16)
        for other in range(cell):
            against = np.concatenate([against, against | np.uint16(1 << (cell ^ other))])
        differences = np.concatenate([differences, differences | against])
    return table, (differences[:, None] & confused.astype(np.uint16) == 0).argmax(axis=1)


def codes_for(cells: Bools) -> Bools:
    """The fewest codes, `[..., code]`, that are orthogonal over the open `cells`, `[..., cell]`: 1, 2, 4, 8 or 16."""
    table, first = _code_groups()
    codes: Bools = table[first[cells @ (1 << _index)]]
    return codes
