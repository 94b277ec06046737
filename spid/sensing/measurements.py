"""What one frame has measured so far, and which of its blocks have changed since."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spid.core.arrays import Bools, Floats, Ints, read_only
from spid.core.geometry import CELL, CELLS, any_of, luma_of
from spid.core.tuning import TUNING
from spid.sensing.orders import Order
from spid.sensing.planes import NORMS, PLANES, SYNTHESIS

_HALF_SIZE = SYNTHESIS.T.reshape(PLANES, CELL // 2, 2, CELL // 2, 2).mean(axis=(2, 4)).reshape(PLANES, -1)


class Coefficients:
    """A picture as far as it is known.

    Attributes:
        usable: `[block, cell]`, false for the cells that get no light.
        levels: `[block, cell]`, the finest level that each cell is known at.
        coefficients: `[channel, block, cell, plane]`. Unmeasured planes are 0, but for plane 0, which holds the mean
            of the smallest pool (quadrant or block) that is known.
        precision: `[block, cell, plane]`, the inverse noise variance of each coefficient; 0 if it is unmeasured.
        block_variance: `[block]`, the noise of plane 0 summed over each block.
    """

    def __init__(self, usable: Bools, channels: int) -> None:
        blocks = len(usable)
        self.usable = usable
        self.levels = np.zeros((blocks, CELLS), np.int8)
        self.coefficients = np.zeros((channels, blocks, CELLS, PLANES), np.float32)
        self.precision = np.zeros((blocks, CELLS, PLANES), np.float32)
        self.block_variance = np.zeros(blocks, np.float32)

    def read_only(self) -> Self:
        """The same measurements, which cannot be changed through the result."""
        return self._with_arrays(read_only)

    def copy(self) -> Self:
        """The measurements as they are now."""
        return self._with_arrays(np.copy)

    def _with_arrays(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        other = copy(self)
        vars(other).update({name: change(own) for name, own in vars(self).items() if isinstance(own, np.ndarray)})
        return other

    @property
    def known(self) -> Bools:
        """`[block, cell, plane]`: measured."""
        return self.precision > 0

    @property
    def fresh_variance(self) -> Floats:
        """`[block, plane]`: about the noise variance of one measurement with all codes, going by the block's sum."""
        return np.outer(self.block_variance * NORMS[0] ** 2 * TUNING.detail_noise / CELLS, NORMS**-2)

    @property
    def luma(self) -> Floats:
        """`[block, cell, plane]`: the coefficients of the grey picture."""
        return luma_of(self.coefficients)

    @property
    def noise(self) -> Floats:
        """`[block, cell, plane]`: the standard deviation of each measured coefficient, and -1 for the others."""
        return np.where(self.known, 1 / np.sqrt(np.maximum(self.precision, 1e-10)), np.float32(-1))

    def estimate(self) -> Floats:
        """The provisional picture at half size, `[channel, block, cell, sample]`."""
        channels, blocks = self.coefficients.shape[:2]
        result: Floats = (self.coefficients.reshape(-1, PLANES) @ _HALF_SIZE).reshape(channels, blocks, CELLS, -1)
        return result

    def grey(self) -> Floats:
        """The provisional grey picture at full size, `[block, cell, pixel]`."""
        return np.asarray((self.luma.reshape(-1, PLANES) @ SYNTHESIS.T).reshape(self.precision.shape))


class Measurements(Coefficients):
    """A still scene on its way up the ladder.

    Attributes:
        block_sums: `[channel, block]`, plane 0 summed over each block.
        restarts: `[block]`, how often each has been sent back to level 0.
    """

    def __init__(self, usable: Bools, channels: int) -> None:
        super().__init__(usable, channels)
        self.block_sums = np.zeros((channels, len(usable)), np.float32)
        self.restarts = np.zeros(len(usable), int)
        self._quadrant_sums = np.zeros((channels, len(usable), 4), np.float32)

    def absorb(self, order: Order, values: Floats, variance: Floats) -> None:
        """Take in the result of an order.

        Args:
            order: What was measured.
            values: `[channel, n, cell]` for the `n` true entries of `order.planes`, row by row. At levels 0 and 1
                each cell holds the sum over its pool.
            variance: `[n]`, the noise variance of those values.
        """
        blocks, planes = np.nonzero(order.planes)
        cells, levels = order.cells[blocks], order.levels[blocks]
        self.block_sums[:, blocks[levels == 0]] = values[:, levels == 0, 0]
        self.block_variance[blocks[levels == 0]] = variance[levels == 0]
        rows, quadrants = np.nonzero(
            any_of((cells & (self.levels[blocks] == 0)).reshape(-1, 4, 4)) & (levels == 1)[:, None]
        )
        self._quadrant_sums[:, blocks[rows], quadrants] = values[:, rows, 4 * quadrants]

        # A coefficient that is measured again becomes the weighted mean of its readings.
        added = (cells & (levels > 1)[:, None]) / np.maximum(variance, 1e-10, dtype=np.float32)[:, None]
        total = self.precision[blocks, :, planes] + added
        self.precision[blocks, :, planes] = total
        share = added / np.maximum(total, 1e-20)
        for stored, new in zip(self.coefficients, values, strict=True):
            old = stored[blocks, :, planes]
            stored[blocks, :, planes] = old + share * (new - old)

        reached: Ints = order.cells * order.reached[:, None]
        self.levels = np.maximum(self.levels, reached).astype(np.int8)
        self._share_out_pools()

    def _restart(self, blocks: Ints) -> None:
        self.levels[blocks] = self.precision[blocks] = 0
        self.coefficients[:, blocks] = self._quadrant_sums[:, blocks] = 0
        self.restarts[blocks] += 1

    def forget_changed(self, order: Order, sums: Floats) -> None:
        """Send each block whose content has changed back to level 0.

        Its cells were released for what was there before, so their detail may now be a face's.

        Args:
            order: The latest order.
            sums: `[channel, block]`, plane 0 summed over the order's open cells as it ended.
        """
        checked = order.cells.any(axis=1) & (order.levels > 2)
        expected = (self.coefficients[..., 0] * order.cells).sum(axis=-1)
        bright = checked & (expected.mean(axis=0) > CELL / 2)
        lighting = (
            np.median(sums[:, bright].sum(0) / expected[:, bright].sum(0))
            if bright.sum() >= TUNING.drift_quorum
            else 1.0
        )
        surplus = sums - np.clip(lighting, *TUNING.drift_range) * expected
        limit = TUNING.restart_change * CELL * order.cells.sum(axis=1) + TUNING.restart_sigmas * np.sqrt(
            self.block_variance
        )
        changed = checked & (np.abs(surplus).max(axis=0) > limit)
        if changed.any():
            self._restart(np.flatnonzero(changed))
            self.block_sums[:, changed] += surplus[:, changed]
            self._share_out_pools()

    def _share_out_pools(self) -> None:
        """Give each cell whose own mean is unknown an equal share of what is left of its pool."""
        channels, blocks = self.block_sums.shape
        levels, usable = self.levels.reshape(blocks, 4, 4), self.usable.reshape(blocks, 4, 4)
        own = self.coefficients[..., 0].reshape(channels, blocks, 4, 4) * (levels > 1)
        in_quadrant, in_block = levels == 1, usable & (levels == 0)
        quadrant_rest = (self._quadrant_sums - own.sum(axis=-1)) / np.maximum(in_quadrant.sum(axis=-1), 1)
        block_rest = (self.block_sums - self._quadrant_sums.sum(axis=-1)) / np.maximum(in_block.sum(axis=(1, 2)), 1)
        shares = in_quadrant * quadrant_rest[..., None] + in_block * block_rest[..., None, None]
        # Motion between a pool's reading and its members' can leave a remainder that no scene could give.
        self.coefficients[..., 0] = (own + shares.clip(0, CELL)).reshape(channels, blocks, CELLS)
