"""The gate's look for change, with which every frame of a ladder bundle begins."""

from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools
from spid.core.geometry import any_of
from spid.core.rig import ALL_ON, Pending, Readings
from spid.privacy.mask import MaskGuard
from spid.sensing.coding import CodedOrder
from spid.sensing.orders import Order


@dataclass(frozen=True)
class Look:
    """The `sums` of the `seen` blocks' open cells, and what is `playing` on behind them."""

    sums: Readings
    seen: Bools
    playing: list[tuple[CodedOrder, Pending]]


def look(
    mask: MaskGuard, usable: Bools, needed: Bools, order: Order | None = None, harmless: Bools | bool = True
) -> Look:
    """Read the blocks' sums, and under the same mask start any `order` for all the `usable` cells of some blocks.

    To save a mask, one block that is not `needed` may go unseen, as the mask's witness. `harmless` is as for
    `MaskGuard.start`; a block's sum always is.
    """
    seen = any_of(usable)
    if not (order and mask.can_mask()) and np.array_equal(usable, mask.rig.unzoned & ~mask.avoided[:, None]):
        return Look(mask.survey(), seen, [])
    seen &= ~mask.sitting_out(usable, seen + (order.patterns if order else 0), needed)
    blocks = np.flatnonzero(seen)
    after = [coded] if order and len((coded := CodedOrder(order.only(seen[:, None]), tick=True)).shapes) else []
    shapes = np.concatenate([np.full_like(blocks, ALL_ON), *(coded.shapes for coded in after)])
    places = np.concatenate([blocks, *(coded.blocks for coded in after)])
    first, rest = mask.start(usable & seen[:, None], shapes, places, len(blocks), harmless)
    sums = Readings(np.zeros((len(mask.rig.flat), len(seen))), np.zeros(len(seen)))
    sums.values[:, seen], sums.variance[seen] = (readings := first()).values, readings.variance
    mask.note_light(sums, seen)
    return Look(sums, seen, [(coded, rest) for coded in after])
