"""What someone would learn who obtained every pattern and reading.

It is solved from the simulator's record of its own mirrors, and knows nothing of the loop's orders.
"""

from abc import ABC, abstractmethod

import numpy as np

from spid.core.arrays import Bytes, Floats, Ints
from spid.core.geometry import CELLS, as_image
from spid.sensing.sampling import Bases, Segment
from spid.sim.simulator import Simulator
from spid.sim.tiles import Showing


def roughness_slope(picture: Floats) -> Floats:
    """The gradient of the sum of squared differences between neighbours, for `[channel, y, x]`."""
    padded = np.pad(picture, ((0, 0), (1, 1), (1, 1)), "edge")
    return 4 * picture - padded[:, :-2, 1:-1] - padded[:, 2:, 1:-1] - padded[:, 1:-1, :-2] - padded[:, 1:-1, 2:]


class Evidence(ABC):
    """The readings so far, as constraints on a picture. Pictures are light, `[channel, y, x]`, from 0 to 1."""

    _ITERATIONS: int

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.channels, self._geometry = len(simulator.config.detectors), simulator.board.geometry
        self._turn = simulator.config.geometry.turn
        # For each cell in the grid's order, `block * 16 + cell`.
        self._blocked = self._geometry.cell_map(np.arange(self._geometry.blocks * CELLS).reshape(-1, CELLS)).ravel()

    def listen(self) -> None:
        """Record whatever the simulator reads from now on, in place of any other listener."""
        self._simulator.on_readings, self._simulator.on_weighing = self.record, self.record_weighing

    @abstractmethod
    def record(self, showing: Showing, readings: Floats) -> None:
        """Take in readings of the mirrors."""

    def record_weighing(self, bases: Bases, segment: Segment) -> None:
        """Take in readings of real-valued patterns."""
        raise NotImplementedError

    @abstractmethod
    def pitches(self) -> Ints:
        """`[cell row, cell column]`: the pitch in pixels of the finest function shown on each cell, or 0."""

    @abstractmethod
    def agree(self, picture: Floats) -> Floats:
        """The picture near this one that agrees with every reading."""

    @abstractmethod
    def _free(self, change: Floats) -> Floats:
        """A symmetric map onto the changes that no reading would notice."""

    def _start(self) -> Floats:
        return self.agree(np.zeros((self.channels, *self._geometry.shape), np.float32))

    def smoothest(self, iterations: int | None = None) -> Floats:
        """The smoothest picture that agrees with the readings, by conjugate gradients."""
        picture = self._start()
        residual, direction, size = -roughness_slope(picture), np.zeros_like(picture), np.inf
        for _ in range(self._ITERATIONS if iterations is None else iterations):
            free = self._free(residual)
            size, previous = float(np.vdot(residual, free)), size
            if size < 1e-6:
                break
            direction = free + size / previous * direction
            curved = roughness_slope(direction)
            step = size / np.vdot(direction, curved)
            picture, residual = picture + step * direction, residual - step * curved
        return picture

    def image(self, picture: Floats) -> Bytes:
        """A picture turned as frames are, with the rig's vignetting undone: `[y, x]` or `[y, x, channel]`."""
        return as_image(self._turn(picture / self._simulator.optics.vignette))

    def picture(self, iterations: int | None = None) -> Bytes:
        """The image of `smoothest`."""
        return self.image(self.smoothest(iterations))
