"""The picture that ticks keep up to date, and the one detector of change.

Each coefficient is a running estimate. A reading that agrees with it refines it. One that does not tells how much its
cell has changed, and the cell's other planes lose as much of their weight. Per-cell arrays are `[block, cell]`.
"""

from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELL, CELLS, Geometry, any_of, luma_of
from spid.core.rig import Readings
from spid.core.tuning import TUNING
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import MEANS, Order
from spid.sensing.planes import NORMS, PLANES

CHANGE_SPECTRUM: Floats = 1 / (1 + 2 * np.square(np.divmod(np.arange(PLANES), CELL)).sum(axis=0, dtype=np.float32))
"""How much of a cell's change, which is counted as a variance of its plane 0, falls on each plane."""
_NEVER = 1 << 20  # ticks ago


def change_between(difference: Floats, variance: Floats, compared: Bools) -> Floats:
    """How much each cell has changed, or 0 if noise explains the differences, `[channel, ..., plane]`.

    Hues count too, for a coat can be as bright as the wall.
    """
    hues = np.square(difference - (luma := luma_of(difference))).max(axis=0) * np.float32(TUNING.hue_weight)
    squares, variance = np.maximum(np.square(luma), hues) * compared, variance + np.float32(TUNING.least_change)
    surprise, count = squares / variance, compared.sum(axis=-1)
    limit = TUNING.cell_sigmas**2
    significant = (surprise[..., 0] > limit) | (surprise.sum(axis=-1) > count + np.sqrt(limit * 2 * count) + limit / 2)
    spectrum = compared @ CHANGE_SPECTRUM[: compared.shape[-1]]
    excess: Floats = (squares - variance * compared).sum(axis=-1) / spectrum.clip(1)
    return np.asarray(excess.clip(TUNING.least_change) * significant)


@dataclass(frozen=True)
class BlockChange:
    """How the blocks' sums differ from the picture's, once the lighting is allowed for. Arrays are `[block]`."""

    stirred: Bools  # worth a look, though it may be noise
    changed: Bools  # beyond doubt
    upheaval: Bools  # by so much that something else may be there
    same_scene: bool
    lighting: Floats  # [channel, 1, 1, 1], the factors by which the light has changed


class RunningPicture(Coefficients):
    """What is known of a scene now.

    Attributes:
        expires_s: `[block, cell, plane]`, when each coefficient's oldest reading will be too old to publish.
        published_s: The latest that this tick will be published.
        stale: How much each cell is expected to have changed since it was measured.
        quiet: The ticks since each cell was seen to move.
        altered, replaced: The cells that have changed at all in this tick, and those that now show something else.
    """

    def __init__(self, geometry: Geometry, channels: int) -> None:
        super().__init__(np.ones((geometry.blocks, CELLS), bool), channels)
        self._geometry = geometry
        self.expires_s: Floats = np.zeros(self.precision.shape)
        self.stale, self._activity = np.ones((2, *self.usable.shape), np.float32)
        self.quiet: Ints = np.full(self.usable.shape, _NEVER)
        self.altered, self.replaced, self._uncovered = np.zeros((3, *self.usable.shape), bool)
        self._activity[:] = self._now_s = self.published_s = self._max_age_s = 0.0
        # Planes expire at different times, so that the picture's quality stays even.
        self._lives = np.random.default_rng(0).uniform(TUNING.shortest_life, 1, (geometry.blocks, 1, PLANES))

    def adopt(self, other: Coefficients) -> None:
        """Take over a picture that was measured since `begin`."""
        self.usable, self.levels = other.usable.copy(), other.levels.copy()
        self.coefficients, self.precision = other.coefficients.copy(), other.precision.copy()
        self.expires_s[:] = self._now_s + self._max_age_s * self._lives
        self.stale[:] = self._activity[:] = 0
        self.quiet[:] = _NEVER

    def begin(self, usable: Bools, now_s: float, max_age_s: float) -> None:
        """Start a tick in which only the `usable` cells get light. What has just moved is expected to move on."""
        self._now_s, self._max_age_s = now_s, max_age_s
        self.published_s = now_s + min(TUNING.computing_s, max_age_s / 2)
        self._uncovered, covered, self.usable = usable & ~self.usable, self.usable & ~usable, usable
        self._forget(covered)
        self.coefficients[:, covered, 0] = TUNING.unseen_grey * CELL
        self.expire()
        near = (share * self._geometry.highest(self._activity, reach) for reach, share in enumerate(TUNING.spreading))
        self.stale = np.minimum(self.stale + np.max(list(near), axis=0) + TUNING.ageing, TUNING.most_stale) * usable

    def expire(self) -> None:
        """Drop what would be too old by the end of this tick."""
        old = (self.expires_s < self.published_s) & self.known
        if old.any():
            self.precision[old] = 0
            self.coefficients[..., 1:] *= ~old[..., 1:]
            self.coarsen(old[..., 0])

    @property
    def due(self) -> Bools:
        """`[block, cell, plane]`: the coefficients that will soon expire. A new reading takes their place."""
        return self.expires_s < self.published_s + TUNING.renewal_share * self._max_age_s

    def coarsen(self, cells: Bools) -> None:
        """Keep no more of these cells than their sum in each block."""
        self._forget(cells)
        self._share((self.coefficients[..., 0] * self.usable).sum(axis=-1), CELLS, cells & self.usable)

    def keep_means(self, cells: Bools) -> None:
        """Keep no more of these cells than their own means."""
        self.levels[cells] = self.levels[cells].clip(0, MEANS)
        self.precision[cells, 1:] = self.coefficients[:, cells, 1:] = 0

    def _forget(self, cells: Bools) -> None:
        self.levels[cells] = self.precision[cells] = self.coefficients[:, cells, 1:] = 0
        self.stale[cells] = TUNING.most_stale

    def _share(self, sums: Floats, pool: int, cells: Bools) -> None:
        """Give these cells equal shares of what the others leave of the `sums`, `[channel, n]`, of `pool` cells."""
        means = self.coefficients[..., 0]
        rest = sums - (means * (self.usable & ~cells)).reshape(len(sums), -1, pool).sum(axis=-1)
        shares = (rest / cells.reshape(-1, pool).sum(axis=-1).clip(1)).clip(0).repeat(pool, axis=-1)
        means[:, cells] = shares.reshape(means.shape)[:, cells]

    def compare(self, sums: Readings, seen: Bools) -> BlockChange:
        """Take in the sums of the `seen` blocks."""
        new, old = sums.values / NORMS[0], (self.coefficients[..., 0] * self.usable).sum(axis=-1)
        self.block_variance[seen] = sums.variance[seen] / NORMS[0] ** 2
        compared = seen & ~any_of(self._uncovered)
        lighting = self._lighting(new, old, compared & (self.quiet.min(axis=1) > 1))
        self.relight(factors := lighting[..., None, None])
        step = np.abs(new - lighting * old).max(axis=0) * compared
        noise = np.sqrt(2 * self.block_variance)
        stirred = step > TUNING.block_stir / NORMS[0] + TUNING.stir_sigmas * noise
        changed = step > TUNING.block_change / NORMS[0] + TUNING.change_sigmas * noise
        unexplained = np.square(step) > TUNING.explained * self.stale.sum(axis=1)
        self.stale += (stirred * unexplained * np.square(step) / TUNING.stirred_cells)[:, None] * self.usable
        pooled = (self.levels == 0) & self.usable & seen[:, None]
        self._share(new, CELLS, pooled)
        self.quiet[pooled & changed[:, None]] = 0
        both = new.mean(axis=0)[compared], old.mean(axis=0)[compared]
        a, b = (own - own.sum() / max(len(own), 1) for own in both)
        few = changed.sum() < max(TUNING.scene_quorum, TUNING.scene_share * compared.sum())
        same = few or a @ b > TUNING.same_scene * np.sqrt((a @ a) * (b @ b))
        upheaval = changed & (step > TUNING.upheaval * CELL * self.usable.sum(axis=1))
        return BlockChange(stirred, changed, upheaval, bool(same), factors)

    def relight(self, factors: Floats) -> None:
        """Follow a change of the lighting by these factors, `[channel, 1, 1, 1]`."""
        self.coefficients *= factors
        self.precision /= factors.mean() ** 2

    def _lighting(self, new: Floats, old: Floats, blocks: Bools) -> Floats:
        """`[channel, 1]`: the factors by which these blocks have changed, if most of them agree."""
        blocks = blocks & (old.min(axis=0) > CELL / 4)
        if blocks.sum() >= TUNING.drift_quorum:
            ratios = new[:, blocks] / old[:, blocks]
            lighting = np.median(ratios, axis=1, keepdims=True).clip(*TUNING.relight_range)
            if np.median(np.abs(ratios / lighting - 1)) < TUNING.relight_scatter:
                return np.asarray(lighting, np.float32)
        return np.ones((len(new), 1), np.float32)

    def replace(self, cells: Bools, sums: Readings) -> None:
        """These cells show something else, of which only their blocks' `sums` are known."""
        self._forget(cells)
        self._share(sums.values / NORMS[0], CELLS, cells)
        self._note(cells, np.float32(TUNING.most_stale))

    def absorb(self, order: Order, values: Floats, variance: Floats) -> None:
        """As `Measurements.absorb`. Blocks at level 0 are left to `compare`."""
        blocks, planes = np.nonzero(order.planes)
        levels = order.levels[blocks]
        if (pooled := levels == 1).any():
            self._absorb_quadrants(order, blocks[pooled], values[:, pooled, ::4], variance[pooled])
        if (fine := levels >= MEANS).any():
            own, rows = np.unique(blocks[fine], return_inverse=True)
            new, added = np.zeros_like(self.coefficients[:, own]), np.zeros((len(own), CELLS, PLANES), np.float32)
            new[:, rows, :, planes[fine]] = values[:, fine].swapaxes(0, 1)
            added[rows, :, planes[fine]] = order.cells[blocks[fine]] / np.maximum(variance[fine], 1e-10)[:, None]
            self._absorb_cells(own, new, added, order.reached[own])

    def _absorb_quadrants(self, order: Order, blocks: Ints, values: Floats, variance: Floats) -> None:
        cells = order.cells & np.isin(np.arange(len(order.cells)), blocks)[:, None]
        old = (self.coefficients[..., 0] * cells).reshape(len(values), -1, 4, 4).sum(axis=-1)
        (sums := old.copy())[:, blocks] = values
        change = np.zeros(old.shape[1:], np.float32)
        step = (sums - old)[:, blocks, :, None]
        change[blocks] = change_between(step / 2, variance[:, None, None] / 2, np.ones_like(step[0], bool))
        change = change.repeat(4, axis=1) * (self.levels > 0) / 4
        self._forget(cells & (change > 0))
        pooled = cells & (self.levels < MEANS)
        self._share(sums.reshape(len(sums), -1), 4, pooled)
        self.levels[pooled], self.expires_s[pooled, 0] = 1, self._now_s + self._max_age_s * TUNING.shortest_life
        self._note(cells, change[cells])
        self.stale[cells] = change[cells]

    def _absorb_cells(self, blocks: Ints, new: Floats, added: Floats, reached: Ints) -> None:
        old, precision, shown = self.coefficients[:, blocks], self.precision[blocks], added > 0
        known, variance = precision > 0, 1 / np.maximum(precision, np.float32(1e-10))
        compared = shown & known
        noise = np.where(compared, variance + 1 / np.maximum(added, np.float32(1e-10)), np.float32(1))
        change = change_between(new - old, noise, compared)
        ageing = CHANGE_SPECTRUM + np.square(luma_of(old)) * (np.arange(PLANES) > 0) / np.float32(TUNING.replacement)
        variance += change[..., None] * ageing
        kept = known & (change < TUNING.replacement)[..., None] & ~(shown & self.due[blocks])
        kept &= (variance < TUNING.faintest_memory) | (change == 0)[..., None]
        kept[..., 0] |= known[..., 0] & ~shown[..., 0]
        total = kept / variance + added
        unmeasured = ~shown & ~kept
        unmeasured[..., 0] = False
        self.coefficients[:, blocks] = (old + added / np.maximum(total, np.float32(1e-20)) * (new - old)) * ~unmeasured
        self.precision[blocks] = total
        expires_s = self._now_s + self._max_age_s * self._lives[blocks]
        self.expires_s[blocks] = np.where(shown & ~kept, expires_s, self.expires_s[blocks])

        (cells := np.zeros_like(self.usable))[blocks] = own = any_of(shown) & (total[..., 0] > 0)
        levels, reached = self.levels[blocks] * (change < TUNING.replacement), reached[:, None]
        self.levels[blocks] = np.where(own, np.maximum(levels, reached), self.levels[blocks])
        first = own & ~known[..., 0] & (self.quiet[blocks] <= TUNING.moving_ticks)  # it moved while it was pooled
        self._note(cells, np.where(first, TUNING.replacement / 2, change)[own])
        checked = shown[..., 0] | (change > 0)
        self.stale[blocks] = np.where(checked, change * (reached <= MEANS), self.stale[blocks])

    def _note(self, cells: Bools, change: Floats | np.float32) -> None:
        """These cells have been measured, and have changed by so much."""
        self._activity[cells] = np.maximum(TUNING.persistence * self._activity[cells], change).clip(
            0, TUNING.most_stale
        )
        self.altered[cells] |= change > 0
        self.replaced[cells] |= change >= TUNING.replacement
        self.quiet[cells] *= change < TUNING.movement

    def settle(self) -> None:
        """End a tick. What has not moved in it is less likely to."""
        self._activity *= np.where(self.quiet > 0, np.float32(TUNING.fading), 1)
        self.altered, self.replaced, self.quiet = self.altered & False, self.replaced & False, self.quiet + 1
