"""The gate's look for change, with which every frame of a ladder bundle begins."""

from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools
from spid.core.geometry import any_of
from spid.core.rig import ALL_ON, Readings
from spid.privacy.mask import MaskGuard
from spid.sensing.coding import CodedOrder
from spid.sensing.orders import Order


@dataclass(frozen=True)
class Look:
    """The `sums` of the `seen` blocks' open cells, and the readings of any order that went with them."""

    sums: Readings
    seen: Bools
    detail: tuple[CodedOrder, Readings] | None = None


def look(mask: MaskGuard, order: Order, needed: Bools, harmless: Bools | bool = True) -> Look:
    """Play an order of means. To save a mask, one block that is not `needed` may go unseen, as the mask's witness.

    `harmless` is as for `MaskGuard.show`. A block's sum always is.
    """
    seen = any_of(order.cells)
    if not order.levels[seen].any() and np.array_equal(order.cells, mask.rig.unzoned & ~mask.avoided[:, None]):
        return Look(mask.survey(), seen)
    resting = mask.sitting_out(order.cells, order.patterns, needed)
    coded, seen = CodedOrder(order.only(~resting[:, None])), seen & ~resting
    readings = mask.show(coded.order.cells, coded.shapes, coded.blocks, harmless)
    sums = Readings(np.zeros((len(readings.values), len(seen))), np.zeros(len(seen)))
    sums.values[:, seen], sums.variance[seen] = (whole := readings[coded.shapes == ALL_ON]).values, whole.variance
    mask.note_light(sums, seen)
    return Look(sums, seen, (coded, readings))
