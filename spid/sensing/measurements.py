"""What one frame has measured so far, and how far each cell may go next."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELL, CELLS, LUMA, any_of
from spid.sensing.planes import NORMS, PLANE_LEVELS, PLANES, QUADRANT_CODES, SYNTHESIS, codes_for

_DETAIL_NOISE = 2.6  # the variance of a doubled, half-lit reading, over that of a fully lit one
_CHANGE, _NOISE_LIMIT = 0.02, 8  # in the mean of a block's open cells: a share of white, and standard deviations
_QUORUM, _LIGHTING_RANGE = 8, (0.85, 1.15)  # so many blocks that change alike, and no further, show the light's drift
_BLOCK_CHANGE, _QUADRANT_CHANGE, _SUM_NOISE_LIMIT = 4, 3, 6  # white pixels in a sum, and standard deviations
_HALF_SIZE = SYNTHESIS.T.reshape(PLANES, CELL // 2, 2, CELL // 2, 2).mean(axis=(2, 4)).reshape(PLANES, -1)


@dataclass(frozen=True)
class Order:
    """What to measure under one mask. A block with no open cell is left out."""

    cells: Bools  # [block, cell]: open under the mask
    planes: Bools  # [block, plane]
    levels: Ints  # [block]: 0 reads plane 0 summed over the block, 1 over each quadrant, more for each cell

    @cached_property
    def codes(self) -> Bools:
        """`[block, code]`: the codes with which each plane is shown."""
        levels = self.levels[:, None]
        return np.where(levels == 1, QUADRANT_CODES, codes_for(self.cells & (levels > 1)))

    @property
    def patterns(self) -> Ints:
        """`[block]`: how many it takes, without references."""
        counts: Ints = self.planes.sum(axis=1) * self.codes.sum(axis=1)
        return counts

    @property
    def measured(self) -> Bools:
        """`[block, cell, plane]`."""
        return self.cells[..., None] & self.planes[:, None]

    def only(self, planes: Bools) -> Order:
        """The part of it that is among these planes, `[block, plane]`."""
        planes = self.planes & planes
        return Order(self.cells & planes.any(axis=1, keepdims=True), planes, self.levels)

    def with_blocks_of(self, other: Order) -> Order:
        """Joined with an order for other blocks."""
        levels = np.where(other.planes.any(axis=1), other.levels, self.levels)
        return Order(self.cells | other.cells, self.planes | other.planes, levels)


def safe_levels(risk: Floats) -> Ints:
    """The finest level of each cell whose `risk`, as for `Measurements.permits`, is under the threshold."""
    levels: Ints = (risk < 1).view(np.int8) @ np.ones(risk.shape[-1], np.int8)
    return levels


def changed_sums(
    new: Floats, old: Floats, variance: Floats, lighting_range: tuple[float, float] = (0, np.inf)
) -> tuple[Bools, Floats]:
    """Which blocks' sums, `[channel, block]`, differ by more than noise and the lighting explain; and its factors."""
    if not new.size:
        return np.zeros(0, bool), np.ones((len(new), 1), np.float32)
    lighting = np.median(new.clip(1) / old.clip(1), axis=1, keepdims=True).clip(*lighting_range)
    return np.abs(new - lighting * old).max(axis=0) > _BLOCK_CHANGE + _SUM_NOISE_LIMIT * np.sqrt(2 * variance), lighting


def _never_all_but_one(release: Bools, pooled: Bools, risk: Floats) -> Bools:
    """Keep back a second member where subtraction from a pool's known sum would reveal the only one left."""
    lone = ((pooled & ~release).sum(axis=-1) == 1)[..., None]
    riskiest = np.where(release, risk, -1).argmax(axis=-1)[..., None] == np.arange(4)
    allowed: Bools = release & ~(lone & riskiest)
    return allowed


class Measurements:
    """The state of the ladder within one frame.

    Attributes:
        lit: `[block, cell]`, false inside never-capture zones.
        levels: `[block, cell]`, the finest level shown on each cell.
        coefficients: `[channel, block, cell, plane]`. Unmeasured planes are 0, but for plane 0, which holds the mean
            of the smallest pool (quadrant or block) that is known.
        precision: `[block, cell, plane]`, the inverse noise variance of each coefficient; 0 if it is unmeasured.
        block_sums, block_variance: Plane 0 summed over each block, `[channel, block]`, and its noise.
        restarts: `[block]`, how often each has been sent back to the foot.
    """

    def __init__(self, unzoned: Bools, channels: int) -> None:
        blocks = len(unzoned)
        self.unzoned = unzoned
        self.levels = np.zeros((blocks, CELLS), np.int8)
        self.coefficients = np.zeros((channels, blocks, CELLS, PLANES), np.float32)
        self.precision = np.zeros((blocks, CELLS, PLANES), np.float32)
        self.block_variance = np.zeros(blocks, np.float32)
        self.block_sums = np.zeros((channels, blocks), np.float32)
        self.restarts = np.zeros(blocks, int)
        self._quadrant_sums = np.zeros((channels, blocks, 4), np.float32)

    def take_over(self, other: Measurements, blocks: Bools, lighting: Floats) -> None:
        """Adopt what an earlier climb knew of these blocks, in a light that has changed by factors, `[channel, 1]`."""
        self.levels[blocks], self.precision[blocks] = other.levels[blocks], other.precision[blocks]
        # The old sums stay, so that a slow movement adds up to a change.
        self.block_sums[:, blocks] = other.block_sums[:, blocks] * lighting
        self._quadrant_sums[:, blocks] = other._quadrant_sums[:, blocks] * lighting[..., None]
        self.coefficients[:, blocks] = other.coefficients[:, blocks] * lighting[..., None, None]

    def first_order(self) -> Order:
        """The block means, which are taken before anything is known."""
        blocks = len(self.unzoned)
        return Order(
            self.unzoned, self.unzoned.any(axis=1, keepdims=True) & (np.arange(PLANES) == 0), np.zeros(blocks, np.int8)
        )

    def permits(self, risk: Floats) -> Ints:
        """The finest level that may be shown on each cell now: one rung up at most, and only where it is safe.

        Args:
            risk: `[block, cell, level - 1]`, as a share of the hold threshold and not falling with level.
        """
        blocks = len(self.unzoned)
        permits = np.minimum(self.levels + 1, safe_levels(risk)) * self.unzoned
        levels, unzoned = self.levels.reshape(blocks, 4, 4), self.unzoned.reshape(blocks, 4, 4)
        risk, permits = risk.reshape(blocks, 4, 4, -1), permits.reshape(blocks, 4, 4)

        quadrant_risk = np.where(unzoned, risk[..., 0], 0).max(axis=-1)
        pooled = (unzoned & (levels == 0)).any(axis=-1)
        quadrants = _never_all_but_one(pooled & (quadrant_risk < 1), pooled, quadrant_risk)
        pooled = unzoned & (levels == 1)
        cells = _never_all_but_one(pooled & (permits == 2), pooled, risk[..., 1])
        permits = np.select([levels == 0, levels == 1], [quadrants[..., None] & unzoned, 2 * cells], permits)
        return permits.reshape(blocks, CELLS)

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
        if (coarse := levels == 1).any():
            self._absorb_quadrants(blocks[coarse], cells[coarse], values[:, coarse, ::4], variance[coarse])

        # A coefficient that is measured again becomes the weighted mean of its readings.
        added = (cells & (levels > 1)[:, None]) / np.maximum(variance, 1e-10, dtype=np.float32)[:, None]
        total = self.precision[blocks, :, planes] + added
        self.precision[blocks, :, planes] = total
        share = added / np.maximum(total, 1e-20)
        for stored, new in zip(self.coefficients, values, strict=True):
            old = stored[blocks, :, planes]
            stored[blocks, :, planes] = old + share * (new - old)

        reached = np.minimum(order.levels, (order.planes * PLANE_LEVELS).max(axis=1))
        self.levels = np.maximum(self.levels, order.cells * reached[:, None]).astype(np.int8)
        self._share_out_pools()

    def _absorb_quadrants(self, blocks: Ints, cells: Bools, sums: Floats, variance: Floats) -> None:
        """A quadrant that is read again must agree with what is known of it, or else its block starts again."""

        def of_quadrants(flags: Bools) -> Bools:
            return any_of(flags.reshape(-1, 4, 4))

        limit = _QUADRANT_CHANGE / NORMS[0] + _SUM_NOISE_LIMIT * np.sqrt(2 * variance)
        differs = np.abs(sums - self._quadrant_sums[:, blocks]).max(axis=0) > limit[:, None]
        self._restart(blocks[any_of(differs & of_quadrants(cells & (self.levels[blocks] > 0)))])
        rows, quadrants = np.nonzero(of_quadrants(cells & (self.levels[blocks] == 0)))
        self._quadrant_sums[:, blocks[rows], quadrants] = sums[:, rows, quadrants]

    def _restart(self, blocks: Ints) -> None:
        self.levels[blocks] = self.precision[blocks] = 0
        self.coefficients[:, blocks] = self._quadrant_sums[:, blocks] = 0
        self.restarts[blocks] += 1

    def forget_changed(self, order: Order, sums: Floats) -> None:
        """Send each block whose content has changed back to the foot of the ladder.

        Its cells were released for what was there before, so their detail may now be a face's.

        Args:
            order: The latest order.
            sums: `[channel, block]`, plane 0 summed over the order's open cells as it ended.
        """
        checked = order.cells.any(axis=1) & (order.levels > 2)
        expected = (self.coefficients[..., 0] * order.cells).sum(axis=-1)
        bright = checked & (expected.mean(axis=0) > CELL / 2)
        lighting = np.median(sums[:, bright].sum(0) / expected[:, bright].sum(0)) if bright.sum() >= _QUORUM else 1.0
        surplus = sums - np.clip(lighting, *_LIGHTING_RANGE) * expected
        limit = _CHANGE * CELL * order.cells.sum(axis=1) + _NOISE_LIMIT * np.sqrt(self.block_variance)
        changed = checked & (np.abs(surplus).max(axis=0) > limit)
        if changed.any():
            self._restart(np.flatnonzero(changed))
            self.block_sums[:, changed] += surplus[:, changed]
            self._share_out_pools()

    def _share_out_pools(self) -> None:
        """Give each cell whose own mean is unknown an equal share of what is left of its pool."""
        channels, blocks = self.block_sums.shape
        levels, unzoned = self.levels.reshape(blocks, 4, 4), self.unzoned.reshape(blocks, 4, 4)
        own = self.coefficients[..., 0].reshape(channels, blocks, 4, 4) * (levels > 1)
        in_quadrant, in_block = levels == 1, unzoned & (levels == 0)
        quadrant_rest = (self._quadrant_sums - own.sum(axis=-1)) / np.maximum(in_quadrant.sum(axis=-1), 1)
        block_rest = (self.block_sums - self._quadrant_sums.sum(axis=-1)) / np.maximum(in_block.sum(axis=(1, 2)), 1)
        shares = in_quadrant * quadrant_rest[..., None] + in_block * block_rest[..., None, None]
        # Motion between a pool's reading and its members' can leave a remainder that no scene could give.
        self.coefficients[..., 0] = (own + shares.clip(0, CELL)).reshape(channels, blocks, CELLS)

    @property
    def known(self) -> Bools:
        """`[block, cell, plane]`: measured."""
        return self.precision > 0

    @property
    def fresh_variance(self) -> Floats:
        """`[block, plane]`: about the noise variance of one measurement with all codes, going by the block's sum."""
        return np.outer(self.block_variance * NORMS[0] ** 2 * _DETAIL_NOISE / CELLS, NORMS**-2)

    @property
    def luma(self) -> Floats:
        """`[block, cell, plane]`: the coefficients of the grey picture."""
        return self.coefficients[0] if len(self.coefficients) == 1 else np.tensordot(LUMA, self.coefficients, 1)

    @property
    def noise(self) -> Floats:
        """`[block, cell, plane]`: the standard deviation of each measured coefficient, and -1 for the others."""
        return np.where(self.known, 1 / np.sqrt(np.maximum(self.precision, 1e-10)), np.float32(-1))

    def estimate(self) -> Floats:
        """The provisional picture at half size, `[channel, block, cell, sample]`."""
        channels, blocks = self.block_sums.shape
        result: Floats = (self.coefficients.reshape(-1, PLANES) @ _HALF_SIZE).reshape(channels, blocks, CELLS, -1)
        return result
