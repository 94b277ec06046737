"""Keeps the simulated DMD's memory small: a frame is a grid of cell-sized tiles, and each distinct tile is stored once.

Mirrors outside the picture see no light, and are not kept.
"""

from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bytes, Floats, Ints
from spid.core.geometry import CELL, MIRRORS, Geometry, shrink

SIDE = CELL * MIRRORS
EMPTY, FULL = 0, 1
_BYTES = SIDE // 8


class Tiles:
    """Numbers the distinct tiles."""

    def __init__(self, geometry: Geometry) -> None:
        self._columns, (self._top, self._left) = geometry.grid[1], geometry.corner
        self._rows, self._row_bytes = geometry.grid[0], geometry.dmd[1] // 8
        self._numbers = {bytes(SIDE * _BYTES): EMPTY, b"\xff" * (SIDE * _BYTES): FULL}
        self._weights: dict[int, Floats] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def _packed(self) -> Bytes:
        return np.frombuffer(b"".join(self._numbers), np.uint8).reshape(len(self), -1)

    def weights(self, factor: int) -> Floats:
        """`[tile, sample]`: how many mirrors are on in each sample, with `factor` samples across a pixel."""
        if len(self._weights.get(factor, ())) != len(self):
            bits, mirrors = np.unpackbits(self._packed()).reshape(-1, SIDE, SIDE), MIRRORS // factor
            self._weights[factor] = (
                np.rint(shrink(bits, mirrors) * mirrors**2).reshape(len(self), -1).astype(np.float32)
            )
        return self._weights[factor]

    def _number(self, packed: Bytes) -> Ints:
        keys = np.ascontiguousarray(packed).view(f"V{SIDE * _BYTES}").ravel().tolist()
        return np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys], np.int32)

    def split(self, rows: Bytes) -> Ints:
        """Packed mirror rows, `[row, byte]`, as tile numbers, `[tile row, tile column]`."""
        bands = rows.reshape(-1, SIDE, self._row_bytes)
        numbers = np.zeros((len(bands), self._columns), np.int32)
        used = np.flatnonzero(np.bitwise_or.reduce(bands.reshape(len(bands), -1).view(np.uint64), axis=1))
        inside = bands[used, :, self._left // 8 :][..., : self._columns * _BYTES]
        band, column = np.nonzero(np.bitwise_or.reduce(inside, axis=1).reshape(-1, self._columns, _BYTES).any(axis=2))
        packed = inside.reshape(-1, SIDE, self._columns, _BYTES)[band, :, column]
        numbers[used[band], column] = self._number(packed.reshape(-1, SIDE * _BYTES))
        return numbers

    def of_mask(self, grid: Bytes, width: int, height: int) -> Ints:
        """A mask of 0 and 1, for blocks of mirrors `width` by `height`, as tile numbers."""
        if SIDE % width == SIDE % height == self._top % height == 0:
            inside = grid[self._top // height :, self._left // width :]
            inside = inside[: self._rows * SIDE // height, : self._columns * SIDE // width]
            corners = inside[:: SIDE // height, :: SIDE // width]
            if np.array_equal(corners.repeat(SIDE // height, 0).repeat(SIDE // width, 1), inside):
                return corners.astype(np.int32) * FULL
        rows = np.packbits(grid.repeat(width, axis=1), axis=1).repeat(height, axis=0)
        return self.split(rows[self._top :][: self._rows * SIDE])

    def under(self, tiles: Ints, masks: Ints) -> Ints:
        """Each tile ANDed with its mask's tile."""
        result: Ints = tiles * (masks == FULL)
        if (partial := np.flatnonzero(masks > FULL)).size:
            packed = self._packed()
            result[partial] = self._number(packed[tiles[partial]] & packed[masks[partial]])
        return result


@dataclass(frozen=True)
class Showing:
    """Consecutive patterns as the mirrors showed them: each tile that had a mirror on, with its pattern and cell."""

    starts_s: Floats
    period_s: float
    synch_s: float
    patterns: Ints
    cells: Ints  # row * columns + column
    tiles: Ints


class SequenceMemory:
    """One sequence as a tall image. Rows that were never loaded, or lie past its end, have every mirror on."""

    def __init__(self, frames: int, geometry: Geometry) -> None:
        (self._rows, self._columns), self._height, self._top = geometry.grid, geometry.dmd[0], geometry.corner[0]
        self._grid = np.full(((frames + 1) * self._height // SIDE, self._columns), FULL, np.int32)
        self._index: tuple[Ints, Ints] | None = None
        self._rest, self._next_frame = np.zeros(0, np.uint8), -1  # rows that are short of a row of tiles

    def load(self, first_frame: int, rows: Bytes, tiles: Tiles) -> None:
        """Take in whole frames, `[row, byte]`. Tiles begin at the picture's first row, and may span two loads."""
        first, frames = first_frame * self._height - self._top, len(rows) // self._height
        if first_frame == self._next_frame and len(self._rest):
            rows, first = np.vstack([self._rest, rows]), first - len(self._rest)
        skipped = max(-first, -first % SIDE)
        end = len(rows) - (len(rows) - skipped) % SIDE
        numbers = tiles.split(rows[skipped:end])
        self._grid[(first + skipped) // SIDE :][: len(numbers)] = numbers
        self._rest, self._next_frame, self._index = rows[end:].copy(), first_frame + frames, None

    def windows(self, top_rows: Ints) -> tuple[Ints, Ints, Ints]:
        """The patterns, cells and tiles of the windows that start at these mirror rows."""
        if (top_rows % SIDE).any():
            raise NotImplementedError(f"the simulator scrolls only by multiples of {SIDE} rows")
        if self._index is None:
            self._index = np.flatnonzero(self._grid), np.r_[0, np.count_nonzero(self._grid, axis=1).cumsum()]
        places, row_starts = self._index
        tops = np.minimum(top_rows // SIDE, len(self._grid) - self._rows)
        counts = row_starts[tops + self._rows] - row_starts[tops]
        patterns = np.arange(len(tops)).repeat(counts)
        found = places[np.arange(len(patterns)) + (row_starts[tops + self._rows] - counts.cumsum()).repeat(counts)]
        return patterns, found - tops.repeat(counts) * self._columns, self._grid.ravel()[found]
