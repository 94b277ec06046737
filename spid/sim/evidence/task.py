"""The evidence of a task bundle: its patterns as the mirrors showed them, and their readings."""

import numpy as np

from spid.bundles.manifests import VIEW, VIEW_PIXEL
from spid.core.arrays import Floats
from spid.core.geometry import CELL, MIRRORS, shrink
from spid.sim.simulator import Simulator
from spid.sim.tiles import Showing


class TaskEvidence:
    """Each distinct pattern that was not dark, in the order of first showing, with the mean of its readings."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._grid = simulator, simulator.config.geometry.grid
        self._cell_keys = np.random.default_rng(0).integers(1 << 20, size=self._grid).ravel()
        self._readings: dict[float, list[Floats]] = {}
        self._showings: list[tuple[Showing, list[int]]] = []

    def listen(self) -> None:
        """Record whatever the simulator reads from now on, in place of any other listener."""
        self._simulator.on_readings = self.record

    def record(self, showing: Showing, readings: Floats) -> None:
        """Take in readings of the mirrors."""
        keys = np.bincount(showing.patterns, showing.tiles * self._cell_keys[showing.cells], len(showing.starts_s))
        new = []
        for number in np.flatnonzero(keys).tolist():
            new += [number] * (keys[number] not in self._readings)
            self._readings.setdefault(keys[number], []).append(readings[:, number])
        if new:
            self._showings.append((showing, new))

    def readings(self) -> Floats:
        """`[pattern]`, or `[channel, pattern]` in colour, in white pixels of the 64x64 view."""
        means = np.transpose([sum(own) / len(own) for own in self._readings.values()]) / VIEW_PIXEL**2
        return np.asarray(means[0] if len(means) == 1 else means, np.float32)

    def patterns(self) -> Floats:
        """`[pattern, y, x]`: the share of each pixel of the view that reached the detector."""
        tiles = shrink(self._simulator.board.tiles.weights(1).reshape(-1, CELL, CELL), VIEW_PIXEL) / MIRRORS**2
        found = []
        for showing, new in self._showings:
            cells = np.zeros((len(showing.starts_s), len(self._cell_keys), *tiles.shape[1:]), np.float32)
            cells[showing.patterns, showing.cells] = tiles[showing.tiles]
            found.append(cells[new].reshape(len(new), *self._grid, *tiles.shape[1:]).swapaxes(2, 3))
        patterns: Floats = np.concatenate(found).reshape(-1, VIEW, VIEW) * shrink(
            self._simulator.optics.vignette, VIEW_PIXEL
        )
        return patterns
