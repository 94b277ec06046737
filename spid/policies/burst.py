"""Chooses a tick's burst: all that a block needs, one plane after another, so that they see the same moment."""

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELLS, ONE_BLOCK
from spid.core.tuning import TUNING
from spid.policies.spending import best_within, worth_in_noise
from spid.sensing.orders import MEANS, Order
from spid.sensing.picture import CHANGE_SPECTRUM, RunningPicture
from spid.sensing.planes import PLANE_LEVELS, PLANES, codes_for


def _parts() -> Bools:
    """`[part, cell]`: a block, and its strips and squares that half or a quarter of the codes can separate."""
    rows, columns = np.divmod(np.argsort(ONE_BLOCK.cell_map(np.arange(CELLS)[None]).ravel()), 4)
    down, across = ([(places >= first) & (places < first + 2) for first in range(3)] for places in (rows, columns))
    lines = [places == place for places in (rows, columns) for place in (0, 3)]
    return np.array([rows >= 0, *down, *across, *lines, *(a & b for a in down[::2] for b in across[::2])])


_PARTS = _parts()
_LEVELS = np.array([1, MEANS, 5, *[3] * len(_PARTS), *[4] * len(_PARTS)])
_CELLS = np.vstack([_PARTS[[0, 0, 0]], _PARTS, _PARTS])
_PLANES = np.maximum(_LEVELS, MEANS)[:, None] >= PLANE_LEVELS
_IS_MEAN = np.arange(PLANES) == 0


def burst_gain(picture: RunningPicture, error: Floats) -> Floats:
    """`[block, cell, plane]`: what measuring would be worth, given the `error` of each unmeasured coefficient."""
    change = picture.stale[..., None] * CHANGE_SPECTRUM
    lost = np.where(picture.due & picture.known, np.square(picture.luma) + _IS_MEAN, 0).clip(0, TUNING.most_stale)
    moving = (change + lost) ** 2 / (change + lost + picture.fresh_variance[:, None] + 1e-9)
    return np.asarray(moving + TUNING.refining_worth * worth_in_noise(picture, error), np.float32)


def plan_burst(picture: RunningPicture, limits: Ints, gain: Floats, spare: int, budget: int) -> tuple[Order, Bools]:
    """The order that gains the most, and its tail. A crowd gets coarser planes, and not more time.

    About `budget` patterns at most go anywhere. The tail has `spare` more, which only refine what is still.
    """
    cells = (limits[:, None] >= _LEVELS[:, None]) & _CELLS
    cells[:, 0] &= limits == 1
    costs = codes_for(cells).sum(axis=-1)
    costs[:, 0] = 4
    gains = (cells.astype(np.float32) @ gain) * _PLANES
    outlook = (gain * (np.maximum(limits, MEANS * (limits > 0))[..., None] >= PLANE_LEVELS)).sum(axis=1).ravel() / CELLS
    affordable = min(int(budget * TUNING.burst_outlook) // CELLS, len(outlook) - 1)
    price = -np.partition(-outlook, affordable)[affordable]
    profits = np.maximum(gains - price * costs[..., None], 0)
    blocks, best = np.arange(len(limits)), profits.sum(axis=-1).argmax(axis=1)
    cells, cost, gains = cells[blocks, best], costs[blocks, best], gains[blocks, best]
    # The means come first in a cell that has none, or may have moved, for they tell whether its other planes hold.
    unsure = (cells & ((picture.levels < MEANS) | (picture.stale > TUNING.least_change))).any(axis=1)
    gains[unsure, 0] = gains[unsure].max(axis=1)
    lead = best_within(gains, cost, gains > 0, budget)
    still = ~unsure & (picture.quiet.min(axis=1) > TUNING.moving_ticks)
    tail = best_within(gains, cost, (gains > 0) & ~lead & still[:, None], spare)
    return Order(cells, lead | tail, _LEVELS[best]).only(True), tail
