"""The evidence of the ladder's patterns: each lights one block, with one tile or its complement in each open cell."""

import numpy as np

from spid.core.arrays import Floats, Ints
from spid.core.geometry import CELL, CELLS, MIRRORS, split_cells
from spid.sensing.sampling import cosines
from spid.sim.evidence.base import Evidence
from spid.sim.simulator import Simulator
from spid.sim.tiles import FULL, Showing

_FUNCTIONS = CELL * CELL


class CellEvidence(Evidence):
    """Gathers the normal equations of the readings that `record` is given, in constant memory."""

    _ITERATIONS = 80

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._solved: tuple[Floats, Floats] | None = None
        self._normal = np.zeros((self._geometry.blocks * _FUNCTIONS, CELLS, CELLS), np.float32)
        self._right = np.zeros((self._geometry.blocks * _FUNCTIONS, CELLS, self.channels))
        self._all_on: dict[int, Floats] = {}
        self._learn_tiles()

    def _learn_tiles(self) -> None:
        """Sort the tiles into ±1 functions of a cell's pixels. Function 0 is flat."""
        weights = 2 * self._simulator.board.tiles.weights(1).astype(int) - MIRRORS**2
        # A flat tile with only some of each pixel's mirrors on reads a share of what a full one does.
        is_flat = (np.ptp(weights, axis=1) == 0) & (weights[:, 0] > -(MIRRORS**2))
        self._shares = np.where(is_flat, (weights[:, 0] / MIRRORS**2 + 1) / 2, 1)
        weights[is_flat] = MIRRORS**2
        self._signs = np.sign(weights[:, 0])
        numbers = {weights[FULL].tobytes(): 0}
        self._function_of = np.array(
            [numbers.setdefault(row.tobytes(), len(numbers)) for row in weights * self._signs[:, None]]
        )
        functions = np.frombuffer(b"".join(numbers), weights.dtype).reshape(-1, _FUNCTIONS)[:_FUNCTIONS] / MIRRORS**2
        functions = np.vstack([functions, np.linalg.svd(functions)[2][len(functions) :]])
        self._norms = np.linalg.norm(functions, axis=1)
        self._analysis = (functions / self._norms[:, None]).astype(np.float32)
        self._synthesis = np.linalg.inv(self._analysis)
        self._known_tiles = len(weights)

    def record(self, showing: Showing, readings: Floats) -> None:
        self._solved = None
        if self._known_tiles != len(self._simulator.board.tiles):
            self._learn_tiles()
        count, cells = len(showing.starts_s), self._blocked[showing.cells]
        rows, blocks, functions = np.zeros((count, CELLS), np.float32), np.zeros(count, int), np.zeros(count, int)
        (shares := np.ones(count))[showing.patterns] = self._shares[showing.tiles]
        readings = readings / shares
        rows[showing.patterns, cells % CELLS] = self._signs[showing.tiles]
        blocks[showing.patterns] = cells // CELLS
        detailed = np.flatnonzero(own := self._function_of[showing.tiles])
        functions[showing.patterns[detailed]] = own[detailed]
        # A pattern of 0 and 1 is half of a ±1 function plus half of the all-on pattern over the same cells.
        open_cells, values = blocks << CELLS | (rows != 0) @ (1 << np.arange(CELLS)), readings.T
        keys, which = np.unique(open_cells, return_inverse=True)
        flats = np.bincount(which, flat := functions == 0)
        means = np.stack([np.bincount(which, flat * channel) for channel in readings], 1) / flats.clip(1)[:, None]
        self._all_on |= dict(zip(keys[flats > 0].tolist(), means[flats > 0], strict=True))
        unknown = np.full(self.channels, np.nan)
        all_on = np.array([self._all_on.get(key, unknown) for key in keys.tolist()])[which]
        values = np.where(flat[:, None], values, 2 * values - all_on)

        systems = blocks * _FUNCTIONS + functions
        usable = np.flatnonzero(rows.any(axis=1) & (functions < _FUNCTIONS) & np.isfinite(values[:, 0]))
        usable = usable[np.argsort(systems[usable], kind="stable")]
        numbers, starts, lengths = np.unique(systems[usable], return_index=True, return_counts=True)
        for length in np.unique(lengths):  # systems with as many rows as each other make one product
            alike, chosen = numbers[lengths == length], usable[starts[lengths == length, None] + np.arange(length)]
            self._normal[alike] += rows[chosen].swapaxes(1, 2) @ rows[chosen]
            self._right[alike] += rows[chosen].swapaxes(1, 2) @ values[chosen]

    def _solve(self) -> tuple[Floats, Floats]:
        """For each block and function: its least-norm values, and the projector onto what is not measured."""
        if self._solved:
            return self._solved
        diagonal = np.einsum("sii->si", self._normal)
        inverse = np.eye(CELLS) * ((diagonal > 0) / np.maximum(diagonal, 1))[:, None]
        mixed = np.count_nonzero(self._normal, axis=(1, 2)) > np.count_nonzero(diagonal, axis=1)
        inverse[mixed] = np.linalg.pinv(self._normal[mixed].astype(float), 1e-9, hermitian=True)
        solution = inverse @ self._right / np.tile(self._norms, self._geometry.blocks)[:, None, None]
        self._solved = solution.astype(np.float32), (np.eye(CELLS) - inverse @ self._normal).astype(np.float32)
        return self._solved

    def pitches(self) -> Ints:
        """A cell whose mean follows from other readings by subtraction counts as measured by itself."""
        measured = 1 - np.einsum("sii->si", self._solve()[1]).reshape(self._geometry.blocks, _FUNCTIONS, CELLS)
        spectra = np.abs(self._analysis @ np.kron(cosines(CELL), cosines(CELL)).T)
        frequency = np.maximum(*np.divmod(spectra.argmax(axis=1), CELL))
        own = np.array([8, 4, 2, 2, 1, 1, 1, 1])[frequency][1:, None]
        means = np.select([measured[:, 0] > 0.99, measured[:, 0] > 0.24, measured[:, 0] > 1e-3], [8, 16, 32], 0)
        finest = np.minimum(np.where(measured[:, 1:] > 1e-3, own, 32).min(axis=1), means)
        return self._turn(self._geometry.cell_map(finest))

    def _coefficients(self, picture: Floats, matrix: Floats) -> Floats:
        """`[block * function, cell, channel]`."""
        return np.asarray(split_cells(picture) @ matrix).transpose(1, 3, 2, 0).reshape(-1, CELLS, self.channels)

    def _picture(self, values: Floats) -> Floats:
        return self._geometry.join_cells(
            values.reshape(self._geometry.blocks, _FUNCTIONS, CELLS, -1).transpose(3, 0, 2, 1) @ self._synthesis.T
        )

    def agree(self, picture: Floats) -> Floats:
        solution, free = self._solve()
        return self._picture(solution + free @ self._coefficients(picture, self._analysis.T))

    def _free(self, change: Floats) -> Floats:
        return self._picture(self._solve()[1] @ self._coefficients(change, self._synthesis))
