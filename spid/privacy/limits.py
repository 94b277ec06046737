"""How finely each cell may be measured. Only readings and the APGs decide that: a policy has no say in it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.geometry import any_of
from spid.core.rig import Readings
from spid.privacy.scene import SceneMemory
from spid.privacy.targets import safe_levels
from spid.sensing.coding import CodedOrder
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import MEANS, Order
from spid.sensing.planes import PLANE_LEVELS


@dataclass(frozen=True)
class Outcome:
    """What a frame's measuring leaves for redaction to do. Cells are `[block, cell]`."""

    filled: Bools
    masked: Bools  # for the header
    blurred: Bools
    late: bool = False  # a new target was recognised only after too much of it had been measured
    still: bool = False  # nothing has moved since the last frame
    silhouettes: Bools | None = None  # in a video, the filled cells that are a target's and not a zone's
    soft_patterns: int = 0  # those that did not go through the rig


class Limits(ABC):
    """Those of one frame. Per-cell arrays are `[block, cell]`.

    Attributes:
        measured: The picture so far.
        risk: `[block, cell, level - 1]`, 1 or more for the levels that a target is likely to rule out.
        finest: The finest level that may be shown now.
    """

    measured: Coefficients
    risk: Floats
    finest: Ints
    _scene: SceneMemory

    def objection(self, order: Order) -> str | None:
        """What is wrong with showing this order now, if anything is."""
        levels, usable = order.levels[:, None], self.measured.usable
        if (order.cells & ~usable).any():
            return "light on a cell that must stay dark"
        if (order.planes & (np.maximum(levels, MEANS) < PLANE_LEVELS)).any():
            return "planes that are finer than the level that it named"
        # The sum over part of a pool is finer than the pool's own.
        quadrants = any_of(order.cells.reshape(-1, 4, 4)).repeat(4, axis=1)
        pools = np.where(levels == 1, quadrants, any_of(order.cells)[:, None])
        if ((levels < MEANS) & pools & usable & ~order.cells).any():
            return "the sum of part of a quadrant or block, which is finer than that of the whole"
        if (order.cells & (levels > safe_levels(self.risk))).any():
            return "patterns that are finer than a held cell's limit"
        if (order.cells & (levels > self.finest)).any():
            return "a level that the APG has not cleared, or from which a held cell's mean would follow by subtraction"
        return None

    def needs_no_mask(self, order: Order, unzoned: Bools) -> Bools:
        """`[block]`: where the order would be safe with every cell open. Means never are, for subtraction."""
        return np.asarray((order.levels > MEANS) & ((self.finest >= order.levels[:, None]) | ~unzoned).all(axis=1))

    def note_shown(self, order: Order, parts: tuple[CodedOrder, ...]) -> None:
        """Count an order, which plays in these parts, as known to an attacker whatever becomes of its readings."""
        self._scene.shown = self._scene.shown.clip(order.cells * order.levels[:, None])

    def wanted(self, order: Order) -> Bools:
        """`[block]`: those of an order that is playing whose readings will be taken in."""
        return any_of(order.cells)

    @abstractmethod
    def absorb(self, coded: CodedOrder, readings: Readings) -> None:
        """Take in the readings of a part."""

    def review(self, always: bool) -> None:  # noqa: B027
        """After a round, set the limits anew. The APGs look again `always`, or else if any cell's level has changed."""

    def abandon(self) -> None:  # noqa: B027
        """Keep what a frame has found, although it is lost."""

    @abstractmethod
    def finish(self) -> Outcome:
        """End the frame."""
