"""Spends a frame's patterns where they buy the most picture."""

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import CELLS, FINEST_LEVEL
from spid.core.tuning import TUNING
from spid.privacy.targets import safe_levels
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import Order
from spid.sensing.planes import PLANE_LEVELS, PLANES, codes_for

# A block has one mask a step, so it takes one of these options: the next coarse level; or planes up to a level for
# every cell whose limit allows it; or the same for just the cells that were released late and lack the others' planes;
# or for just the half or the quarter of the cells that gain most, which need fewer codes.
_OPTION_LEVELS = np.array([1, 2, 3, 4, 5, 3, 4, 5, 4, 5, 4, 5])
_FULL, _HALVES, _QUARTERS = slice(3, 5), slice(8, 10), slice(10, 12)
_WITHIN = (np.array([0, 2, *range(2, FINEST_LEVEL + 1)])[:, None] >= PLANE_LEVELS).astype(np.float32)  # [level, plane]
_PARTNERS = np.arange(1, CELLS)[:, None] ^ np.arange(CELLS)
_COARSE = _OPTION_LEVELS <= 2
_CATCH_UP = np.isin(np.arange(len(_OPTION_LEVELS)), (5, 6, 7))
_OPTION_PLANES = np.maximum(_OPTION_LEVELS, 2)[:, None] >= PLANE_LEVELS
_OPTION_BITS = np.packbits(_OPTION_PLANES & (PLANE_LEVELS > 2), axis=-1).view(np.uint64)
_TIE_BREAK = np.arange(CELLS) * 1e-12
_LEAST_GAIN, _LEAST_NOISE = 1e-9, 1e-7


def going_price(gain: Floats, levels: Ints, budget: int) -> float:
    """The gain per pattern at which the budget would just cover every plane up to each cell's level."""
    outlook = np.einsum("bcp,bcp->bp", gain, _WITHIN.take(levels, axis=0)).ravel() / CELLS
    affordable = budget // CELLS
    return float(-np.partition(-outlook, affordable)[affordable]) if affordable < len(outlook) else 0.0


def _better_of_pairs(worth: Floats) -> tuple[Bools, Floats]:
    """Pair the cells, `[..., cell]`, by the XOR that keeps the most worth. Half of the codes separate the winners.

    Gives the winners, and each cell's winner's worth, which can be paired again.
    """
    partners = worth[..., _PARTNERS]
    totals = np.maximum(partners, worth[..., None, :]).sum(axis=-1)
    rivals = np.take_along_axis(partners, totals.argmax(axis=-1)[..., None, None], -2)[..., 0, :]
    return worth > rivals, np.maximum(worth, rivals)


def worth_in_noise(measured: Coefficients, error: Floats) -> Floats:
    """The `gain` for `choose`, given the squared `error` of each unmeasured coefficient."""
    fresh = measured.fresh_variance[:, None]
    gain: Floats = error**2 / (error + fresh + _LEAST_GAIN) + _LEAST_GAIN
    if fresh.max() <= _LEAST_NOISE:
        return gain * ~measured.known
    held = 1 / np.maximum(measured.precision, 1e-10)
    signal = np.maximum(np.square(measured.luma) - held, 0)
    doubt = signal * held / (signal + held)
    return np.where(measured.known, doubt**2 / (doubt + fresh + _LEAST_GAIN), gain)


def choose(
    measured: Coefficients,
    limits: Ints,
    risk: Floats,
    gain: Floats,
    budget: int,
    markup: float,
    skip: Bools | bool = False,
) -> Order:
    """Choose the next step, of about `budget` patterns at most.

    Args:
        measured: What has been measured.
        limits: `[block, cell]`, the finest level that may be ordered for each cell.
        risk: As for `finest_levels`; it tells which planes are worth saving for.
        gain: `[block, cell, plane]`, the squared error that measuring would remove.
        budget: The patterns left in the frame.
        markup: How many times the going price a plane must be worth. Above 1 keeps patterns for later steps, which
            know more; 0 spends all that is left.
        skip: As `gain`: the coefficients that are not wanted, or are on their way.
    """
    known, gain = measured.known | skip, gain * np.logical_not(skip)
    price = markup * going_price(gain, safe_levels(risk), budget)

    level = _OPTION_LEVELS[:, None]
    permitted = limits[:, None] >= level
    bits = np.packbits(known, axis=-1).view(np.uint64)[..., 0]
    lagging = (np.bitwise_or.reduce(bits, axis=1)[:, None] & ~bits)[:, None] & _OPTION_BITS != 0
    cells = permitted & np.select(
        [_COARSE[:, None], _CATCH_UP[:, None]], [measured.levels[:, None] < level, lagging], True
    )
    worth = np.maximum(gain - price, 0) @ _OPTION_PLANES[_FULL].T.astype(np.float32)
    worth = worth.swapaxes(1, 2) * cells[:, _FULL] + _TIE_BREAK
    half, worth = _better_of_pairs(worth)
    cells[:, _HALVES] &= half
    cells[:, _QUARTERS] &= half & _better_of_pairs(worth)[0]
    costs = codes_for(cells).sum(axis=-1)
    costs[:, 0] = 4
    gains = (cells.astype(np.float32) @ gain) * _OPTION_PLANES
    gains[:, _COARSE] *= TUNING.coarse_worth
    profits = np.maximum(gains - price * (costs * ~_COARSE)[..., None], 0)

    blocks = np.arange(len(limits))
    best = (profits.sum(axis=-1) - price * TUNING.block_patterns * ~_COARSE).argmax(axis=1)
    planes = best_within(gains[blocks, best], costs[blocks, best], profits[blocks, best] > 0, budget)
    return Order(cells[blocks, best] & planes.any(axis=1)[:, None], planes, _OPTION_LEVELS[best])


def best_within(gains: Floats, cost: Ints, wanted: Bools, budget: int) -> Bools:
    """`[block, plane]`: the `wanted` planes that gain the most for their block's `cost` in patterns, up to a budget."""
    candidates = np.flatnonzero(wanted)
    ranked = candidates[np.argsort(-(gains / cost[:, None]).ravel()[candidates], kind="stable")]
    opens_block = np.zeros(len(ranked), int)
    opens_block[np.unique(ranked // PLANES, return_index=True)[1]] = TUNING.block_patterns
    planes = np.zeros_like(wanted)
    planes.flat[ranked[np.cumsum(cost[ranked // PLANES] + opens_block) <= budget]] = True
    return planes


def least_needed(order: Order, gain: Floats, patterns: int) -> Bools:
    """`[block, plane]`: the order's detail that gains least, in about so many patterns and at most half of all.

    It leaves each block a plane of its finest level, so that the APG sees every level before the next.
    """
    finest = (order.planes * PLANE_LEVELS).argmax(axis=1)[:, None] == np.arange(PLANES)
    blocks, planes = np.nonzero(order.planes & ~finest)
    costs = order.codes.sum(axis=1)[blocks]
    ranked = np.argsort((gain[blocks, :, planes] * order.cells[blocks]).sum(axis=1) / costs, kind="stable")
    ranked = ranked[costs[ranked].cumsum() <= min(patterns, order.patterns.sum() // 2)]
    chosen = np.zeros_like(order.planes)
    chosen[blocks[ranked], planes[ranked]] = True
    return chosen


def markup_for(round_number: int, rounds: int) -> float:
    """The `markup` of a round, counted from 1: high while the picture is vague, and 0 in the last."""
    left = rounds - round_number
    return 0.0 if left == 0 else TUNING.early_markup ** min(left - 1, 2)
