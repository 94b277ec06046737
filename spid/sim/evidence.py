"""What someone would learn who obtained every pattern and reading.

It is solved from the simulator's record of its own mirrors, and knows nothing of the loop's orders. It does rely on
each pattern lighting one block, with one tile or its complement in each open cell.
"""

import numpy as np

from spid.arrays import Bytes, Floats, Ints
from spid.imaging.geometry import BLOCKS, CELL, CELLS, MIRRORS, cell_map, join_cells, split_cells
from spid.sim.simulator import Simulator
from spid.sim.tiles import FULL, Showing

_FUNCTIONS = CELL * CELL
_BLOCKED = cell_map(np.arange(BLOCKS * CELLS).reshape(BLOCKS, CELLS)).ravel()  # from the grid's order


class Evidence:
    """Gathers the normal equations of the readings that `record` is given, in constant memory."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._normal = np.zeros((BLOCKS * _FUNCTIONS, CELLS, CELLS), np.float32)
        self._right = np.zeros((BLOCKS * _FUNCTIONS, CELLS, len(simulator.config.detectors)))
        self._all_on: dict[int, Floats] = {}
        self._known_tiles = 0

    def _learn_tiles(self) -> None:
        """Sort the tiles into ±1 functions of a cell's pixels. Function 0 is flat."""
        bits = self._simulator.board.tiles.bits()
        counts = bits.reshape(-1, CELL, MIRRORS, CELL, MIRRORS).sum(axis=(2, 4)).reshape(len(bits), -1)
        weights = 2 * counts - MIRRORS**2
        self._signs = np.sign(weights[:, 0])
        numbers = {weights[FULL].tobytes(): 0}
        self._function_of = np.array(
            [numbers.setdefault(row.tobytes(), len(numbers)) for row in weights * self._signs[:, None]]
        )
        functions = np.frombuffer(b"".join(numbers), weights.dtype).reshape(-1, _FUNCTIONS)[:_FUNCTIONS] / MIRRORS**2
        self._functions = np.vstack([functions, np.linalg.svd(functions)[2][len(functions) :]])
        self._known_tiles = len(bits)

    def record(self, showing: Showing, readings: Floats) -> None:
        """Take in readings. This suits `Simulator.on_readings`."""
        if self._known_tiles != len(self._simulator.board.tiles):
            self._learn_tiles()
        count, cells = len(showing.starts_s), _BLOCKED[showing.cells]
        rows, blocks, functions = np.zeros((count, CELLS), np.float32), np.zeros(count, int), np.zeros(count, int)
        rows[showing.patterns, cells % CELLS] = self._signs[showing.tiles]
        blocks[showing.patterns] = cells // CELLS
        np.maximum.at(functions, showing.patterns, self._function_of[showing.tiles])
        # A pattern of 0 and 1 is half of a ±1 function plus half of the all-on pattern over the same cells.
        lit_cells, values = blocks << CELLS | (rows != 0) @ (1 << np.arange(CELLS)), readings.T.copy()
        usable = rows.any(axis=1) & (functions < _FUNCTIONS)
        for key in np.unique(lit_cells[usable]).tolist():
            flat, detailed = (lit_cells == key) & (functions == 0), (lit_cells == key) & (functions > 0)
            if flat.any():
                self._all_on[key] = values[flat].mean(axis=0)
            if key in self._all_on:
                values[detailed] = 2 * values[detailed] - self._all_on[key]
            else:
                usable &= ~detailed
        systems = blocks * _FUNCTIONS + functions
        for system in np.unique(systems[usable]):
            chosen = usable & (systems == system)
            self._normal[system] += rows[chosen].T @ rows[chosen]
            self._right[system] += rows[chosen].T @ values[chosen]

    def _solve(self) -> tuple[Floats, Floats]:
        """For each block and function: its least-norm values, and the projector onto what is measured."""
        diagonal = np.einsum("sii->si", self._normal)
        inverse = np.eye(CELLS) * ((diagonal > 0) / np.maximum(diagonal, 1))[:, None]
        mixed = np.count_nonzero(self._normal, axis=(1, 2)) > np.count_nonzero(diagonal, axis=1)
        inverse[mixed] = np.linalg.pinv(self._normal[mixed].astype(float), 1e-9, hermitian=True)
        return inverse @ self._right, inverse @ self._normal

    def pitches(self) -> Ints:
        """`[cell row, cell column]`: the pitch in pixels of the finest function shown on each cell, or 0.

        A cell whose mean follows from other readings by subtraction counts as measured by itself.
        """
        measured = np.einsum("sii->si", self._solve()[1]).reshape(BLOCKS, _FUNCTIONS, CELLS)
        cosines = np.cos(np.pi * np.outer(np.arange(CELL), np.arange(CELL) + 0.5) / CELL)
        spectra = np.abs(self._functions @ np.kron(cosines, cosines).T)
        frequency = np.maximum(*np.divmod(spectra.argmax(axis=1), CELL))
        own = np.array([8, 4, 2, 2, 1, 1, 1, 1])[frequency][1:, None]
        means = np.select([measured[:, 0] > 0.99, measured[:, 0] > 0.24, measured[:, 0] > 1e-3], [8, 16, 32], 0)
        return cell_map(np.minimum(np.where(measured[:, 1:] > 1e-3, own, 32).min(axis=1), means))

    def picture(self, iterations: int = 80) -> Bytes:
        """The smoothest picture that agrees with the readings: `[y, x]` or `[y, x, channel]`. Iterations smooth it."""
        solution, measured = self._solve()
        norms = np.linalg.norm(self._functions, axis=1)
        synthesis = np.linalg.inv(self._functions / norms[:, None]).astype(np.float32)
        free = (np.eye(CELLS) - measured).astype(np.float32)
        channels = solution.shape[-1]

        def to_picture(values: Floats) -> Floats:
            return join_cells(values.reshape(BLOCKS, _FUNCTIONS, CELLS, -1).transpose(3, 0, 2, 1) @ synthesis.T)

        def slope(values: Floats) -> Floats:
            """The gradient of the picture's roughness, along what no reading fixes."""
            padded = np.pad(picture := to_picture(values), ((0, 0), (1, 1), (1, 1)), "edge")
            bend = 4 * picture - padded[:, :-2, 1:-1] - padded[:, 2:, 1:-1] - padded[:, 1:-1, :-2] - padded[:, 1:-1, 2:]
            along: Floats = free @ (split_cells(bend) @ synthesis).transpose(1, 3, 2, 0).reshape(-1, CELLS, channels)
            return along

        values = (solution / np.tile(norms, BLOCKS)[:, None, None]).astype(np.float32)
        direction = residual = -slope(values)
        size = np.vdot(residual, residual)
        for _ in range(iterations):  # conjugate gradients
            if size < 1e-9:
                break
            curved = slope(direction)
            step = size / np.vdot(direction, curved)
            values, residual = values + step * direction, residual - step * curved
            size, previous = np.vdot(residual, residual), size
            direction = residual + size / previous * direction
        picture = np.rint((to_picture(values) / self._simulator.optics.vignette).clip(0, 1) * 255).astype(np.uint8)
        result: Bytes = picture[0] if channels == 1 else picture.transpose(1, 2, 0)
        return result
