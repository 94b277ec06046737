"""Where the shapes lie in the DMD's memory.

The ALP can treat a sequence as one tall image and show any window of it. Each shape is stored once for each block
column, at the foot of an otherwise dark frame; scrolling then puts it on any block row. A block that a never-capture
zone cuts into gets copies of its own, with the zone cleared. Patterns that span the picture are whole
frames at the end of the first bank.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools, Bytes, Ints
from spid.core.geometry import BLOCK, CELL, MIRRORS, ONE_BLOCK, Geometry, enlarge
from spid.core.rig import Library

DARK = -1
"""The shape that lights nothing."""
STRIP = BLOCK * MIRRORS
_STRIP_BYTES = STRIP // 8
_TABLE_RANGE = 1 << 18
_CHUNK = 64


def _packed(cells: Bools) -> Bytes:
    """`[block, cell]` as each block's mirrors, `[block, row, byte]`."""
    return np.packbits(enlarge(ONE_BLOCK.cell_map(cells[:, None]), CELL * MIRRORS), axis=-1)


@dataclass(frozen=True)
class Bank:
    """One sequence, no longer than a look-up table can address."""

    samples: Ints  # for each set of copies, one block that uses it
    wholes: int
    frames: int


class Layout:
    """A library, laid out for the cells that are `unzoned`, `[block, cell]`, of a picture as tall as the DMD."""

    def __init__(self, library: Library, unzoned: Bools, geometry: Geometry) -> None:
        assert geometry.corner[0] == 0
        self.geometry = geometry
        self._frame = geometry.dmd[0], geometry.dmd[1] // 8  # rows, and bytes in each
        self._left_byte = geometry.corner[1] // 8
        self.unzoned, shapes = unzoned, library.shapes
        self._wholes = library.wholes
        self._shapes = np.packbits(shapes, axis=-1)
        blocks, columns = np.arange(geometry.blocks), geometry.columns
        kinds = np.packbits(unzoned, axis=1).view(np.uint16)[:, 0].astype(int) * columns + blocks % columns
        most_sets = (_TABLE_RANGE // geometry.rows - 2) // len(shapes)
        per_bank = len(blocks) if len(set(kinds[unzoned.any(axis=1)])) <= most_sets else most_sets
        self.bank_of: Ints = blocks // per_bank
        self.banks = []
        self._first_frame = np.zeros(len(blocks), int)
        for bank in range(self.bank_of[-1] + 1):
            members = blocks[(self.bank_of == bank) & unzoned.any(axis=1)]
            _, samples, sets = np.unique(kinds[members], return_index=True, return_inverse=True)
            self._first_frame[members] = 1 + sets * len(shapes)
            wholes = 0 if bank else len(self._wholes)
            # The shapes have a dark frame at each end.
            self.banks.append(Bank(members[samples], wholes, len(samples) * len(shapes) + 2 + wholes))

    def contents(self, bank: Bank) -> Iterator[Bytes]:
        """A bank's frames, in pieces, `[frame, row, byte]`. Each piece is overwritten by the next."""
        frames = np.zeros((_CHUNK, *self._frame), np.uint8)
        yield frames[:1]
        for start, keep in zip(self._first_byte(bank.samples), _packed(self.unzoned)[bank.samples], strict=True):
            for first in range(0, len(self._shapes), _CHUNK):
                shapes = self._shapes[first : first + _CHUNK]
                frames[: len(shapes), -STRIP:, start : start + _STRIP_BYTES] = shapes & keep
                yield frames[: len(shapes)]
            frames[:, -STRIP:] = 0
        yield frames[:1]
        for first in range(0, bank.wholes, _CHUNK):
            yield self._whole_frames(self._wholes[first : first + _CHUNK], self.unzoned)

    def _first_byte(self, blocks: Ints) -> Ints:
        return self._left_byte + blocks % self.geometry.columns * _STRIP_BYTES

    def _whole_frames(self, wholes: Bytes, cells: Bools) -> Bytes:
        keep = np.packbits(enlarge(self.geometry.cell_map(cells), CELL * MIRRORS), axis=-1)
        return np.pad(wholes & keep, ((0, 0), (0, 0), (self._left_byte, self._left_byte)))

    def entries(self, shapes: Ints, blocks: Ints) -> Ints:
        """The look-up table entries, in strips from the top of their bank, that show each shape on its block."""
        rows = self.geometry.rows
        strips = (self._first_frame[blocks] + shapes + 1) * rows - 1 - blocks // self.geometry.columns
        strips = np.where((shapes == DARK) | (self._first_frame[blocks] == 0), 0, strips)
        whole = shapes - len(self._shapes)
        return np.where(whole < 0, strips, (self.banks[0].frames - len(self._wholes) + whole) * rows)

    def masked_frames(self, shapes: Ints, blocks: Ints, cells: Bools) -> Iterator[Bytes]:
        """The same patterns as whole frames with only `cells` open, for a board that has no mask."""
        keep = _packed(cells & self.unzoned)
        for first in range(0, len(shapes), _CHUNK):
            some, places = shapes[first : first + _CHUNK], blocks[first : first + _CHUNK]
            frames = np.zeros((len(some), self.geometry.rows, STRIP, self._frame[1]), np.uint8)
            for frame, shape, block, start in zip(frames, some, places, self._first_byte(places), strict=True):
                if (whole := shape - len(self._shapes)) >= 0:
                    frame[:] = self._whole_frames(self._wholes[whole, None], cells & self.unzoned).reshape(frame.shape)
                elif shape != DARK:
                    row = block // self.geometry.columns
                    frame[row, :, start : start + _STRIP_BYTES] = self._shapes[shape] & keep[block]
            yield frames.reshape(-1, *self._frame)
