"""The twin of the measurement that training uses in place of the simulated rig. A test holds the two equal."""

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.geometry import CELLS, split_cells
from spid.policies.spending import choose
from spid.privacy.frame_limits import finest_levels
from spid.sensing.measurements import Measurements
from spid.sensing.orders import Order, sums_of
from spid.sensing.planes import ANALYSIS, NORMS


class Twin:
    """Measures a known picture as the ladder does, without patterns or drivers.

    The picture is `[channel, y, x]`, from 0 to 1.
    `noise` is the standard deviation of one reading, in white pixels: one value, or one a block.
    """

    def __init__(
        self, picture: Floats, noise: Floats | float, rng: np.random.Generator, usable: Bools | bool = True
    ) -> None:
        self.truth: Floats = split_cells(picture) @ ANALYSIS.T
        blocks = self.truth.shape[1]
        self.measured = Measurements(np.ones((blocks, CELLS), bool) & usable, len(picture))
        self.shown = 0
        self._noise = np.broadcast_to(noise, blocks)
        self._rng = rng
        self.measure(sums_of(self.measured.usable))

    def spend(self, risk: Floats, gain: Floats, budget: int, markup: float) -> None:
        """Choose a step by the `gain` of the unmeasured coefficients, and carry it out."""
        self.measure(
            choose(
                self.measured,
                finest_levels(self.measured.levels, self.measured.usable, risk),
                risk,
                gain * ~self.measured.known,
                budget,
                markup,
            )
        )

    def measure(self, order: Order) -> None:
        """Carry out an order."""
        blocks, planes = np.nonzero(order.planes)
        values = self.truth.transpose(0, 1, 3, 2)[:, blocks, planes] * order.cells[blocks]
        levels = order.levels[blocks]
        values[:, levels == 0] = values[:, levels == 0].sum(axis=-1, keepdims=True)
        values[:, levels == 1] = values[:, levels == 1].reshape(len(values), -1, 4, 4).sum(axis=-1).repeat(4, axis=-1)
        codes = order.codes.sum(axis=1)[blocks]
        deviation = 2 * self._noise[blocks] / NORMS[planes] / np.sqrt(codes)
        values += deviation[:, None] * self._rng.standard_normal(values.shape, np.float32)
        self.measured.absorb(order, values, deviation**2)
        self.shown += int(codes.sum())
