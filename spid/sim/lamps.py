"""The simulated lighting, which may change during a run."""

import numpy as np

from spid.core.arrays import Floats
from spid.core.config import Physics, PlannedLight


class Lamps:
    """Its level, as a share of the rig's own, and its flicker. Times are on the rig's clock."""

    def __init__(self, physics: Physics) -> None:
        # Each is replaced whole, so that another thread may plan a change.
        self._levels = np.array([[0.0, 1.0]])  # times and levels, between which it changes evenly
        self._flickers = [(-np.inf, physics.flicker, physics.flicker_hz)]

    def plan(self, change: PlannedLight, now_s: float) -> None:
        """Add a change, which replaces those that were to come after it."""
        start_s = now_s + change.after_s
        if change.level is not None:
            ramp = [start_s, float(self.levels(np.array(start_s)))], [start_s + change.over_s + 1e-9, change.level]
            self._levels = np.vstack([self._levels[self._levels[:, 0] < start_s], ramp])
        depth, hz = self.flicker(start_s)
        new = start_s, depth if change.flicker is None else change.flicker, change.flicker_hz or hz
        self._flickers = [*(own for own in self._flickers if own[0] < start_s), new]

    def levels(self, seconds: Floats) -> Floats:
        return np.asarray(np.interp(seconds, *self._levels.T))

    def flicker(self, second: float) -> tuple[float, float]:
        """The depth and the frequency."""
        return next(own[1:] for own in reversed(self._flickers) if own[0] <= second)
