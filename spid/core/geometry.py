"""How the frame divides into blocks, quadrants, cells, pixels and mirrors.

A block is built alike on every DMD, and the constants here describe it. How many blocks there are, and where on the
DMD, is a `Geometry`, which is passed to whatever needs it.

Per-cell arrays are *blocked*, `[..., block, cell, n]`, with a block's 16 cells in Z order so that `cell // 4` is the
quadrant; or *gridded*, `[..., n, cell row, cell column]`, as the networks take them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spid.core.arrays import Bools, Bytes, Floats, Ints

CELL = 8  # pixels across a cell
BLOCK = 32  # pixels across a block
MIRRORS = 3  # mirrors across a pixel
CELLS = 16  # cells in a block
PITCHES = (32, 16, 8, 4, 2, 1)  # pixels between samples at each level
FINEST_LEVEL = len(PITCHES) - 1
MASK_STEP = 8  # mirrors across one bit of the DMD's mask
DMD_FORMATS = {"xga": (768, 1024), "1080p": (1080, 1920), "wqxga": (1600, 2560)}  # mirrors down and across
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601


def cell_box(box: Sequence[int], cell: int) -> tuple[int, int, int, int]:
    """A pixel box `(x1, y1, x2, y2)` as the box of the cells that it touches, with cells of so many pixels."""
    x1, y1, x2, y2 = box
    return x1 // cell, y1 // cell, -(-x2 // cell), -(-y2 // cell)


@cache
def _cell_numbers(height: int, width: int) -> tuple[Ints, Ints]:
    """For a map of so many cells: each blocked cell's place in it, and each place's blocked cell."""
    places = split_cells(np.arange(height * width).reshape(height, width), 1).ravel()
    return places, places.argsort()


@dataclass(frozen=True)
class Geometry:
    """Which of a DMD's mirrors make the picture, and which way up: so many whole blocks, in the middle.

    Only the drivers and the simulator see the mirrors' own way up. Everything else works on the turned picture.

    Attributes:
        rows, columns: Blocks down and across.
        dmd: The DMD's mirrors, down and across.
        flip, rotate: The picture is that on the mirrors, mirrored left to right and then turned clockwise, in degrees.
    """

    rows: int = 8
    columns: int = 8
    dmd: tuple[int, int] = DMD_FORMATS["xga"]
    flip: bool = False
    rotate: int = 0

    @property
    def blocks(self) -> int:
        return self.rows * self.columns

    @property
    def grid(self) -> tuple[int, int]:
        """Cells down and across."""
        return self.rows * BLOCK // CELL, self.columns * BLOCK // CELL

    @property
    def shape(self) -> tuple[int, int]:
        """Pixels down and across."""
        return self.rows * BLOCK, self.columns * BLOCK

    @property
    def unturned(self) -> Geometry:
        """The same mirrors, their own way up."""
        rows, columns = (self.columns, self.rows) if self.rotate % 180 else (self.rows, self.columns)
        return Geometry(rows, columns, self.dmd)

    @property
    def corner(self) -> tuple[int, int]:
        """The DMD's first row and column that the picture uses."""
        margins = ((whole - used * MIRRORS) // 2 for whole, used in zip(self.dmd, self.unturned.shape, strict=True))
        top, left = (margin - margin % MASK_STEP for margin in margins)
        return top, left

    def turn(self, maps: NDArray[Any]) -> NDArray[Any]:
        """Maps, `[..., y, x]`, from the mirrors' way up to the picture's."""
        return np.rot90(maps[..., ::-1] if self.flip else maps, -self.rotate // 90, (-2, -1))

    def unturn(self, maps: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `turn`."""
        maps = np.rot90(maps, self.rotate // 90, (-2, -1))
        return maps[..., ::-1] if self.flip else maps

    def on_dmd(self, cells: Bools) -> Bools:
        """A map of cells as one of the whole DMD, in steps of its mask. It is false around the picture."""
        inside = enlarge(self.unturn(cells), CELL * MIRRORS // MASK_STEP)
        top, left = (margin // MASK_STEP for margin in self.corner)
        whole = np.zeros([mirrors // MASK_STEP for mirrors in self.dmd], bool)
        whole[top:, left:][: len(inside), : inside.shape[1]] = inside
        return whole

    def moved(self, cells: Bools, other: Geometry) -> Bools:
        """A map of `other`'s cells as that of our own which share a mirror with them."""
        (top, left), (rows, columns) = (margin // MASK_STEP for margin in self.corner), self.unturned.grid
        steps = CELL * MIRRORS // MASK_STEP
        inside = other.on_dmd(cells)[top:, left:][: rows * steps, : columns * steps]
        return self.turn(inside.reshape(rows, steps, columns, steps).any(axis=(1, 3)))

    def axes(self) -> tuple[Floats, Floats]:
        """The pixels' centres down and across, from -1 at one edge of the picture to 1 at the other."""
        down, across = ((np.arange(n, dtype=np.float32) + 0.5) * 2 / n - 1 for n in self.shape)
        return down, across

    def gridded(self, blocked: NDArray[Any]) -> NDArray[Any]:
        """`[..., block, cell, n]` to `[..., n, cell row, cell column]`."""
        *lead, _, _, n = blocked.shape
        rows = blocked.reshape(*lead, -1, n).take(_cell_numbers(*self.grid)[1], axis=-2)
        return np.asarray(rows.swapaxes(-1, -2).reshape(*lead, n, *self.grid))

    def cell_map(self, values: NDArray[Any]) -> NDArray[Any]:
        """One value a cell, `[..., block, cell]`, as `[..., cell row, cell column]`."""
        return self.gridded(values[..., None])[..., 0, :, :]

    def join_cells(self, cells: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `split_cells`."""
        *lead, _, _, samples = cells.shape
        side = round(samples**0.5)
        split = cells.reshape(-1, self.rows, self.columns, 2, 2, 2, 2, side, side)
        return split.transpose(0, 1, 3, 5, 7, 2, 4, 6, 8).reshape(*lead, -1, self.grid[1] * side)

    def around(self, cells: Bools, reach: int) -> Bools:
        """These cells, `[block, cell]`, and those within `reach` of them."""
        return cell_list(grown(self.cell_map(cells), reach))

    def highest(self, values: NDArray[Any], reach: int) -> NDArray[Any]:
        """For each cell, `[block, cell]`, the highest of the values within `reach` of it."""
        return cell_list(highest_near(self.cell_map(values), reach))

    def count_beside(self, blocks: Bools) -> Ints:
        """For each block, how many of these there are among it and its eight neighbours."""
        down, across = (np.abs(np.subtract.outer(np.arange(n), np.arange(n))) <= 1 for n in (self.rows, self.columns))
        return np.asarray(down @ blocks.reshape(self.rows, -1).astype(int) @ across).ravel()

    def beside(self, blocks: Bools) -> Bools:
        """These blocks and their neighbours."""
        return self.count_beside(blocks) > 0

    def cells_under(self, boxes: Iterable[Sequence[int]], cell: int = CELL) -> Bools:
        """The map of cells that any of the pixel boxes `(x1, y1, x2, y2)` touches, with cells of so many pixels."""
        touched = np.zeros(self.grid, bool)
        for x1, y1, x2, y2 in (cell_box(box, cell) for box in boxes):
            touched[y1:y2, x1:x2] = True
        return touched


SQUARE = Geometry()
"""The usual view: 256x256 pixels on an XGA DMD."""
ONE_BLOCK = Geometry(1, 1)


def blocked(grid: NDArray[Any]) -> NDArray[Any]:
    """`[..., n, cell row, cell column]` to `[..., block, cell, n]`."""
    *lead, n, height, width = grid.shape
    rows = grid.reshape(*lead, n, -1).swapaxes(-1, -2).take(_cell_numbers(height, width)[0], axis=-2)
    return np.asarray(rows.reshape(*lead, -1, CELLS, n))


def cell_list(values: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `Geometry.cell_map`."""
    return blocked(values[..., None, :, :])[..., 0]


def split_cells(picture: NDArray[Any], side: int = CELL) -> NDArray[Any]:
    """`[..., y, x]` to `[..., block, cell, sample]`, for cells `side` samples across."""
    *lead, height, width = picture.shape
    split = picture.reshape(-1, height // side // 4, 2, 2, side, width // side // 4, 2, 2, side)
    return split.transpose(0, 1, 5, 2, 6, 3, 7, 4, 8).reshape(*lead, -1, CELLS, side * side)


def enlarge(picture: NDArray[Any], factor: int) -> NDArray[Any]:
    """Repeat each value over a square."""
    return picture.repeat(factor, -1).repeat(factor, -2)


def shrink(picture: NDArray[Any], factor: int) -> NDArray[Any]:
    """The mean over each square."""
    rows: Any = sum(picture[..., n::factor, :] for n in range(factor))
    return np.asarray(sum(rows[..., n::factor] for n in range(factor)) / factor**2)


def any_of(flags: Bools) -> Bools:
    """True where any along the last axis is."""
    return np.asarray(flags.any(axis=-1))


def without_loners(cells: Bools) -> Bools:
    """These cells, `[block, cell]`, but for any that is the only one in its block, whose sum would be its mean."""
    return np.asarray(cells & (cells.sum(axis=1, keepdims=True) > 1))


def highest_near(values: NDArray[Any], reach: int) -> NDArray[Any]:
    """A map, with each place raised to the highest within `reach` of it."""
    for _ in range(2):
        source, values = values.T, values.T.copy()
        for step in range(1, reach + 1):
            for here, there in permutations((slice(step, None), slice(-step))):
                own: Any = values[here]
                np.maximum(own, source[there], out=own)
    return values


def grown(places: Bools, reach: int) -> Bools:
    """A map, with every place that is within `reach` of a true one made true."""
    return highest_near(places, reach)


def patch_at(place: int, places: Bools) -> Bools:
    """Of a map, the true places that are joined to one, by sides or corners. That is counted row by row."""
    (patch := np.zeros_like(places)).flat[place] = True
    while not np.array_equal(patch, wider := grown(patch, 1) & places):
        patch = wider
    return patch


def luma_of(channels: Floats) -> Floats:
    """The grey of one channel or of three, which are the first axis."""
    return channels[0] if len(channels) == 1 else np.tensordot(LUMA, channels, 1)


def as_image(picture: NDArray[Any]) -> Bytes:
    """`[channel, y, x]` from 0 to 1, as bytes: `[y, x]` or `[y, x, channel]`."""
    image = np.rint(picture.clip(0, 1) * 255).astype(np.uint8)
    return image[0] if len(image) == 1 else np.ascontiguousarray(image.transpose(1, 2, 0))
