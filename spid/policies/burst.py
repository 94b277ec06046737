"""Chooses a tick's burst: all that a block needs, one plane after another, so that they see the same moment."""

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELLS, FINEST_LEVEL, ONE_BLOCK, any_of
from spid.core.tuning import TUNING
from spid.policies.spending import best_within, going_price, worth_in_noise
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
_WHOLE = FINEST_LEVEL  # the first options take a whole block, at each level from 1
_LEVELS = np.array([*range(1, _WHOLE + 1), *[3] * len(_PARTS[1:]), *[4] * len(_PARTS[1:])])
_CELLS = np.vstack([_PARTS[[0] * _WHOLE], _PARTS[1:], _PARTS[1:]])
_PLANES = np.maximum(_LEVELS, MEANS)[:, None] >= PLANE_LEVELS
_IS_MEAN = np.arange(PLANES) == 0


def refining_gain(picture: RunningPicture, error: Floats) -> Floats:
    """`[block, cell, plane]`: what measuring is worth if nothing moves, given each unmeasured coefficient's `error`."""
    gain = TUNING.refining_worth * worth_in_noise(picture, error)
    due = picture.due & picture.known
    gain[due] += (np.square(picture.luma[due]) + np.broadcast_to(_IS_MEAN, due.shape)[due]).clip(0, TUNING.most_stale)
    return np.asarray(gain, np.float32)


def moving_gain(picture: RunningPicture) -> Floats:
    """What it is worth for the change that is expected."""
    change = picture.stale[..., None] * CHANGE_SPECTRUM
    return np.asarray(change**2 / (change + picture.fresh_variance[:, None] + np.float32(1e-9)), np.float32)


def _choose(picture: RunningPicture, cells: Bools, limits: Ints, gain: Floats, budget: int) -> tuple[Order, Floats]:
    """Each block's best option among these `cells`, `[block, option, cell]`, with every plane; and their gains."""
    costs = codes_for(cells) @ np.ones(CELLS, np.float32)
    costs[:, 0] = 4
    gains = (cells.astype(np.float32) @ gain) * _PLANES[: cells.shape[1]]
    price = going_price(gain, limits, int(budget * TUNING.burst_outlook))
    # If no option pays, the fullest is for the tail.
    profits = (np.maximum(gains - price * costs[..., None], 0) + 1e-3 * gains) @ np.ones(PLANES, np.float32)
    blocks, best = np.arange(len(limits)), profits.argmax(axis=1)
    cells, gains = cells[blocks, best], gains[blocks, best]
    # The means come first in a cell that has none, or may have moved, for they tell whether its other planes hold.
    unsure = any_of(cells & ((picture.levels < MEANS) | (picture.stale > TUNING.least_change)))
    gains[unsure, 0] = gains[unsure].max(axis=1)
    return Order(cells, gains > 0, _LEVELS[best]), gains


def _options(limits: Ints, count: int | None = None) -> Bools:
    cells: Bools = (limits[:, None] >= _LEVELS[:count, None]) & _CELLS[:count]
    cells[:, 0] &= limits == 1
    return cells


def plan_opening(picture: RunningPicture, limits: Ints, gain: Floats, budget: int, tick: int) -> Order:
    """Whole blocks, to play while the look is worked out: about `budget` of the patterns that a `tick` would give them.

    A burst has one level in each block. So first come those with coarse and fine limits, at the coarse; then those
    that move all over.
    """
    usable = picture.usable
    lowest: Ints = np.where(usable, limits, FINEST_LEVEL).min(axis=1, keepdims=True) * usable
    order, gains = _choose(picture, _options(lowest, _WHOLE), lowest, gain, tick)
    cost = order.codes.sum(axis=1)
    planes = best_within(gains, cost, order.planes, tick)
    mixed = (order.levels <= MEANS) & (limits.max(axis=1) > order.levels)
    waiting = (picture.stale * (limits == lowest)).max(axis=1) > TUNING.least_change
    evenness = picture.stale.sum(axis=1) / (CELLS * picture.stale.max(axis=1) + TUNING.movement)
    ranked = np.argsort(-np.where(mixed, 2 * waiting - 1, evenness * usable.all(axis=1)), kind="stable")
    patterns = (planes.sum(axis=1) * cost + TUNING.block_patterns) * any_of(planes)
    planes[ranked[patterns[ranked].cumsum() > budget]] = False
    return order.only(planes)


def plan_burst(picture: RunningPicture, limits: Ints, gain: Floats, spare: int, budget: int) -> tuple[Order, Bools]:
    """The order that gains the most, and its tail. A crowd gets coarser planes, and not more time.

    About `budget` patterns at most go anywhere. The tail has `spare` more, for what is still or has been left out.
    """
    order, gains = _choose(picture, _options(limits), limits, gain, budget)
    cost = order.codes.sum(axis=1)
    lead = best_within(gains, cost, order.planes, budget)
    idle = ~any_of(lead) | (picture.stale.max(axis=1) < TUNING.movement)
    tail = best_within(gains, cost, order.planes & ~lead & idle[:, None], spare)
    return order.only(lead | tail), tail
