"""The ladder's shapes; which of them an order needs; and what their readings say."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import BLOCK, CELL, CELLS, MIRRORS, ONE_BLOCK
from spid.core.rig import ALL_ON, Readings
from spid.core.tuning import TUNING
from spid.sensing.orders import Order
from spid.sensing.planes import CODES, MIRROR_COUNTS, NORMS, PLANES

# Mirrors come on in opposite pairs, so that a slope of light across a pixel cancels.
_PAIRS = np.array([[2, 0, 3], [1, -1, 1], [3, 0, 2]])


def ladder_shapes() -> Bools:
    """`[plane * 16 + code, y, x]` in mirrors: the plane in cells where the code is +1, its complement elsewhere."""
    counts = MIRROR_COUNTS.reshape(PLANES, CELL, 1, CELL, 1)
    pairs = _PAIRS[:, None]
    tiles = np.where(pairs < 0, counts % 2 == 1, pairs < counts // 2).reshape(PLANES, 1, 1, -1)
    cells = tiles == (CODES > 0)[..., None]
    return ONE_BLOCK.join_cells(cells).reshape(-1, BLOCK * MIRRORS, BLOCK * MIRRORS)


class CodedOrder:
    """An order as patterns, block by block.

    Mirrors give 0 and 1, so a reading `r` of a ±1 function stands for `2 r` less the all-on reading under the same
    mask. Those references are set among the patterns, and interpolated. In a `tick` every block ends with one,
    which tells whether it kept still.
    """

    def __init__(self, order: Order, tick: bool = False) -> None:
        self.order = order
        self._blocks, self._planes = np.nonzero(order.planes)
        self._codes = order.codes[self._blocks]
        rank = (order.planes.cumsum(axis=1) - 1)[self._blocks, self._planes]
        last = rank == order.planes.sum(axis=1)[self._blocks] - 1
        last &= tick | ((rank + 1) * self._codes.sum(axis=1) > TUNING.brief_block)
        # Each plane is a row of a reference, its codes, and a reference. Plane 0's first code is one itself.
        before = (rank % TUNING.reference_planes == 0) & (self._planes > 0)
        self._used = np.column_stack([before, self._codes, last])
        rows, slots = np.nonzero(self._used)
        self.shapes: Ints = np.where((slots == 0) | (slots > CELLS), ALL_ON, self._planes[rows] * CELLS + slots - 1)
        self.blocks: Ints = self._blocks[rows]

    def decode(self, readings: Readings, wanted: Bools) -> tuple[Order, Floats, Floats]:
        """The arguments for `Measurements.absorb`, for the `wanted` blocks.

        Planes that motion has spoilt are left out, as if never shown.
        """
        light, places = readings.values, np.arange(len(self.shapes))
        references = np.flatnonzero(self.shapes == ALL_ON)
        previous = np.searchsorted(references, places, side="right") - 1
        before, after = references[previous], references[np.minimum(previous + 1, len(references) - 1)]
        after = np.where(self.blocks[after] == self.blocks, after, before)
        share = (places - before) / np.maximum(after - before, 1)
        signed = self._table(2 * light - light[:, before] * (1 - share) - light[:, after] * share)
        anchors = self._table(before[None])[0].max(axis=1).astype(int)
        signed -= self._reference_errors(signed, anchors, readings.variance)[..., None] * self._codes
        scale = 1 / (self._codes.sum(axis=1, dtype=np.float32) * NORMS[self._planes])
        values, variance = (
            signed @ CODES * scale[:, None],
            self._table(4 * readings.variance[None])[0].sum(1) * scale**2,
        )

        change = np.square((light[:, after[anchors]] - light[:, anchors]).mean(axis=0))
        steady = change < TUNING.reference_change**2 + TUNING.reference_sigmas**2 * 2 * readings.variance[anchors]
        steady &= wanted[self._blocks]
        planes = np.zeros_like(self.order.planes)
        planes[self._blocks, self._planes] = steady
        return Order(self.order.cells & wanted[:, None], planes, self.order.levels), values[:, steady], variance[steady]

    def sums(self, readings: Readings) -> Floats:
        """The argument for `Measurements.forget_changed`: each block's last reference."""
        sums = np.zeros((len(readings.values), len(self.order.planes)), np.float32)
        references = np.flatnonzero(self.shapes == ALL_ON)
        last = references[np.diff(self.blocks[references], append=-1) != 0]
        sums[:, self.blocks[last]] = readings.values[:, last] / NORMS[0]
        return sums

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
        prior = TUNING.reference_noise * variance[anchors]
        totals, sums = (
            np.stack([np.bincount(anchors, row)[anchors] for row in rows])
            for rows in (weights, weights * signed.mean(axis=-1))
        )
        errors: Floats = prior * sums / (prior * totals + 1)
        return errors
