"""The ladder's shapes; which of them an order needs; and what their readings say."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spid.arrays import Bools, Floats, Ints
from spid.imaging.climb import Order
from spid.imaging.geometry import BLOCK, CELL, CELLS, MIRRORS, join_cells
from spid.imaging.planes import CODES, MIRROR_COUNTS, NORMS, PLANES
from spid.imaging.rig import ALL_ON, Readings

# Mirrors come on in opposite pairs, so that a slope of light across a pixel cancels.
_PAIRS = np.array([[2, 0, 3], [1, -1, 1], [3, 0, 2]])
_REFERENCE_EVERY = 8  # planes; a moving scene changes the all-on reading
_INTERPOLATED = 0.6  # of a reference's noise variance
_SHORT_RUN = 2  # planes that need no second reference after them


def ladder_shapes() -> Bools:
    """`[plane * 16 + code, y, x]` in mirrors: the plane in cells where the code is +1, its complement elsewhere."""
    counts = MIRROR_COUNTS.reshape(PLANES, CELL, 1, CELL, 1)
    pairs = _PAIRS[:, None]
    tiles = np.where(pairs < 0, counts % 2 == 1, pairs < counts // 2).reshape(PLANES, 1, 1, -1)
    cells = tiles == (CODES > 0)[..., None]
    return join_cells(cells, columns=1).reshape(-1, BLOCK * MIRRORS, BLOCK * MIRRORS)


def block_shapes() -> Bools:
    """A library of the all-on shape alone. A DMD that holds only this cannot image anything finer than a block."""
    return np.ones((1, BLOCK * MIRRORS, BLOCK * MIRRORS), bool)


class Coded:
    """An order as patterns, block by block.

    Mirrors give 0 and 1, so a reading `r` of a ±1 function stands for `2 r` less the all-on reading under the same
    mask. Those references are set among the patterns, and interpolated.
    """

    def __init__(self, order: Order) -> None:
        self.order = order
        self._blocks, self._planes = np.nonzero(order.planes)
        self._codes = order.codes[self._blocks]
        rank = (order.planes.cumsum(axis=1) - 1)[self._blocks, self._planes]
        last = rank == order.planes.sum(axis=1)[self._blocks] - 1
        # Each plane is a row of a reference, its codes, and a reference. Plane 0's first code is one itself.
        before, after = (rank % _REFERENCE_EVERY == 0) & (self._planes > 0), last & (rank >= _SHORT_RUN)
        self._used = np.column_stack([before, self._codes, after])
        rows, slots = np.nonzero(self._used)
        self.shapes: Ints = np.where((slots == 0) | (slots > CELLS), ALL_ON, self._planes[rows] * CELLS + slots - 1)
        self.blocks: Ints = self._blocks[rows]

    def decode(self, readings: Readings) -> tuple[Floats, Floats]:
        """The values and variances for `Climb.absorb`."""
        places = np.arange(len(self.shapes))
        references = np.flatnonzero(self.shapes == ALL_ON)
        previous = np.searchsorted(references, places, side="right") - 1
        before, after = references[previous], references[np.minimum(previous + 1, len(references) - 1)]
        share = (
            (places - before) / np.maximum(after - before, 1) * (self.blocks[after] == self.blocks) * (after > before)
        )
        light = readings.values
        signed = self._table(2 * light - light[:, before] * (1 - share) - light[:, after] * share)
        counts = self._codes.sum(axis=1, dtype=np.float32)
        anchors = self._table(before[None])[0].max(axis=1).astype(int)
        signed -= self._reference_errors(signed, anchors, readings.variance)[..., None] * self._codes
        scale = 1 / (counts * NORMS[self._planes])
        return signed @ CODES * scale[:, None], self._table(4 * readings.variance[None])[0].sum(axis=1) * scale**2

    def _table(self, values: NDArray[Any]) -> Floats:
        """`[n, pattern]` as `[n, row, code]`, with 0 for the codes not shown."""
        table = np.zeros((len(values), *self._used.shape), np.float32)
        table[:, self._used] = values
        return table[..., 1:-1]

    def _reference_errors(self, signed: Floats, anchors: Ints, variance: Floats) -> Floats:
        """`[channel, row]`: the noise of each row's reference.

        It shifts all readings that share the reference alike, whereas a plane's own readings scatter around zero.
        """
        full = self._codes.all(axis=1) & (self._planes > 0)
        weights = full * CELLS / np.maximum(signed.var(axis=-1, ddof=1), 1e-12)
        prior = _INTERPOLATED * variance[anchors]
        totals, sums = (
            np.stack([np.bincount(anchors, row)[anchors] for row in rows])
            for rows in (weights, weights * signed.mean(axis=-1))
        )
        errors: Floats = prior * sums / (prior * totals + 1)
        return errors
