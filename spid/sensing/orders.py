"""What a ladder policy asks to have measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spid.core.arrays import Bools, Ints
from spid.sensing.planes import PLANE_LEVELS, PLANES, QUADRANT_CODES, codes_for

MEANS = 2
"""The level of the cells' own means. Those below it pool cells, and those above show detail inside one."""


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
    def reached(self) -> Ints:
        """`[block]`: the finest level among its planes."""
        return np.asarray(np.minimum(self.levels, (self.planes * PLANE_LEVELS).max(axis=1)))

    @property
    def measured(self) -> Bools:
        """`[block, cell, plane]`."""
        return self.cells[..., None] & self.planes[:, None]

    def only(self, planes: Bools | bool) -> Order:
        """The part of it that is among these planes, `[block, plane]`."""
        planes = self.planes & planes
        return Order(self.cells & planes.any(axis=1, keepdims=True), planes, self.levels)


def sums_of(usable: Bools) -> Order:
    """Each block's sum over its `usable` cells."""
    return Order(usable, usable.any(axis=1, keepdims=True) & (np.arange(PLANES) == 0), np.zeros(len(usable), int))
