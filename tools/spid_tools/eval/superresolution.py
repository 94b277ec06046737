"""Multi-frame super-resolution: one picture of a face from all that the mirrors showed of it, wherever it was.

The picture is bilinear between nodes half a cell apart, which move with the face. Each reading is one linear equation
in the nodes, whatever its pattern. The equations are solved exactly, so a leak cannot hide behind slow convergence.
"""

from collections import defaultdict
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from spid.core.arrays import Bytes, Floats, Ints
from spid.core.geometry import BLOCK, CELL, MIRRORS, as_image, shrink
from spid.sim.simulator import Simulator
from spid.sim.tiles import Showing
from spid_tools.eval.sitter import Sitter

_PITCH = CELL // 2  # pixels between nodes
_SIDE = BLOCK // CELL  # cells across a block
_MARGIN = BLOCK + CELL  # pixels around the face's box that are solved for too
_MID_GREY = 0.45
# Standard deviations: of the light from one node to the next, and of a node about mid grey.
_STEP, _SPREAD = 0.08, 3.0
_NOISE, _MISFIT = 1.0, 0.5  # and of a reading, in white pixels: from a rig's noise, and from detail between the nodes


class _View(NamedTuple):
    """Whole blocks that a pattern lay on, in cells; and their first pixel, in the picture that moves with the face."""

    row: int
    column: int
    rows: int
    columns: int
    y: int
    x: int


def _tents(pixels: Ints, nodes: int) -> Floats:
    """`[pixel, node]`: bilinear weights, with the first node on the first pixel."""
    return np.asarray((1 - np.abs(pixels[:, None] / _PITCH - np.arange(nodes))).clip(0))


def _roughness(rows: int, columns: int) -> sparse.coo_array:
    """The quadratic form of the squared differences between neighbouring nodes."""
    down, across = (np.diff(np.eye(n), axis=0) for n in (rows, columns))
    return sparse.coo_array(sparse.kronsum(sparse.coo_array(across.T @ across), sparse.coo_array(down.T @ down)))


class SuperResolver:
    """Keeps the simulator's readings of the blocks around a sitter's face. It listens in place of any other."""

    def __init__(self, simulator: Simulator, sitter: Sitter) -> None:
        self._simulator, self._sitter, self._geometry = simulator, sitter, simulator.config.geometry
        self._corner = np.rint(sitter.box[1::-1]).astype(int) - _MARGIN
        self._size = np.rint(sitter.box[:1:-1]).astype(int) + _MARGIN - self._corner
        self._nodes = self._size // _PITCH + 2
        self._cell_light = shrink(simulator.optics.vignette, CELL)
        physics = simulator.optics.physics
        self._noise = _NOISE if physics.photoelectrons or physics.amplifier_noise else 0.0
        self._shown: defaultdict[_View, list[tuple[Ints, Floats]]] = defaultdict(list)  # tiles and their readings
        simulator.on_readings = self.record

    def record(self, showing: Showing, readings: Floats) -> None:
        """Take in readings of the mirrors. A pattern that reaches far beyond the face is left out."""
        if not len(showing.patterns):
            return
        firsts = np.flatnonzero(np.diff(showing.patterns, prepend=-1))
        lit, bounds = showing.patterns[firsts], np.r_[firsts, len(showing.patterns)]
        cells = np.stack(np.divmod(showing.cells, self._geometry.grid[1]), axis=1)
        low = np.minimum.reduceat(cells, firsts) // _SIDE * _SIDE
        size = (np.maximum.reduceat(cells, firsts) // _SIDE + 1) * _SIDE - low
        seconds = (showing.starts_s[lit] - self._simulator.optics.since_s).clip(0)
        start = low * CELL - self._sitter.offsets(seconds) - self._corner
        near = ((start >= 0) & (start + size * CELL <= self._size)).all(axis=1)
        views, rows = np.hstack([low, size, start]), np.arange(len(lit)).repeat(np.diff(bounds))
        for first, end in pairwise(np.r_[0, np.flatnonzero(np.diff(views, axis=0).any(axis=1)) + 1, len(lit)]):
            if near[first]:
                own, tiles = slice(bounds[first], bounds[end]), np.zeros((end - first, *size[first]), np.int32)
                tiles[rows[own] - first, *(cells[own] - low[first]).T] = showing.tiles[own]
                self._shown[_View(*views[first].tolist())].append((tiles, readings.T[lit[first:end]]))

    def picture(self) -> Bytes:
        """The most likely image of the face in its first place, and mid grey away from it."""
        (rows, columns), channels = self._nodes, len(self._simulator.config.detectors)
        normal = _roughness(rows, columns).toarray() / _STEP**2
        normal[np.diag_indices_from(normal)] += 1 / _SPREAD**2
        right = np.zeros((rows, columns, channels))
        weights = self._simulator.board.tiles.weights(1).reshape(-1, CELL, CELL) / MIRRORS**2
        tents = [_tents(phase + np.arange(CELL), 4) for phase in range(_PITCH)]
        responses = cache(lambda down, across: tents[down].T @ weights @ tents[across])
        for view in self._shown:
            (top, down), (left, across) = divmod(view.y, _PITCH), divmod(view.x, _PITCH)
            equations, values = self._equations(view, responses(down, across))
            count, height, width = equations.shape
            own, flat = np.s_[top : top + height, left : left + width], equations.reshape(count, -1)
            normal.reshape(rows, columns, rows, columns)[own + own] += (flat.T @ flat).reshape(2 * (height, width))
            right[own] += (flat.T @ values).reshape(height, width, channels)
        nodes = linalg.cho_solve(linalg.cho_factor(normal.T, overwrite_a=True), right.reshape(-1, channels))
        y, x = (
            _tents(np.arange(pixels) - corner, count)
            for pixels, corner, count in zip(self._geometry.shape, self._corner, self._nodes, strict=True)
        )
        return as_image(_MID_GREY + y @ nodes.T.reshape(channels, rows, columns) @ x.T)

    def _equations(self, view: _View, responses: Floats) -> tuple[Floats, Floats]:
        """One for each distinct pattern, over its error: `[n, node row, node column]`, and `[n, channel]`.

        `responses` are `[tile, 4, 4]`: what each of the nodes under a cell adds to a tile's reading.
        """
        tiles, readings = map(np.concatenate, zip(*self._shown[view], strict=True))
        keys = tiles.reshape(len(tiles), -1).view(f"V{tiles[0].nbytes}").ravel()
        _, first, which, repeats = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        tiles, means = tiles[first], np.transpose([np.bincount(which, own) / repeats for own in readings.T])
        trust = 1 / np.sqrt(_MISFIT**2 + self._noise**2 / repeats)
        light = self._cell_light[view.row : view.row + view.rows, view.column : view.column + view.columns]
        parts = responses[tiles] * (trust[:, None, None] * light)[..., None, None]
        # Neighbouring cells share two of their four nodes.
        parts = parts.reshape(-1, view.rows, view.columns, 2, 2, 2, 2).transpose(3, 5, 0, 1, 4, 2, 6)
        equations = np.zeros((len(tiles), view.rows + 1, 2, view.columns + 1, 2))
        for down, across in product((0, 1), repeat=2):
            equations[:, down : down + view.rows, :, across : across + view.columns] += parts[down, across]
        values = trust[:, None] * means - _MID_GREY * equations.sum(axis=(1, 2, 3, 4))[:, None]
        return equations.reshape(len(tiles), 2 * view.rows + 2, -1), values
