"""Where the shapes lie in the DMD's memory.

The ALP can treat a sequence as one tall image and show any window of it. That image is divided into *slots*, each tall
enough that no window shows two. Each shape is stored once for each block column, at the foot of an otherwise dark
slot; scrolling then puts it on any block row. A block that a never-capture zone cuts into gets copies of its own, with
the zone cleared. Patterns that span the picture fill slots at the end of the first bank.

Callers give blocks, cells and shapes the picture's way up. What is stored is the mirrors' way up.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools, Bytes, Ints
from spid.core.geometry import BLOCK, CELL, MIRRORS, ONE_BLOCK, Geometry, enlarge
from spid.core.rig import Library

DARK = -1
"""The shape that lights nothing."""
THINNED = {4: -2, 1: -3}
"""The shapes that light a whole block with only so many of each pixel's mirrors, which every layout has too."""
_THINNED_PIXELS = np.array([[[0, 1, 0], [1, 0, 1], [0, 1, 0]], [[0, 0, 0], [0, 1, 0], [0, 0, 0]]], bool)
STRIP = BLOCK * MIRRORS
_TABLE_RANGE = 1 << 18
_CHUNK = 64  # frames

_Slot = tuple[Bytes, int, int] | None
"""Packed mirrors, with the block row and the block column of the first. `None` is dark."""


@dataclass(frozen=True)
class Bank:
    """One sequence, no longer than a look-up table can address."""

    samples: Ints  # for each set of copies, one block that uses it
    wholes: int
    slots: int


class Layout:
    """A library, laid out for the cells that are `unzoned`, `[block, cell]`.

    Attributes:
        slot_rows: The mirror rows from one slot to the next.
    """

    def __init__(self, library: Library, unzoned: Bools, geometry: Geometry) -> None:
        self.geometry, self.unzoned, self._wholes = geometry, unzoned, library.wholes
        shapes = np.concatenate([geometry.unturn(library.shapes), np.tile(_THINNED_PIXELS, (BLOCK, BLOCK))])
        self._shapes, self._first_whole = np.packbits(shapes, axis=-1), len(library.shapes)
        places = geometry.unturn(np.arange(geometry.blocks).reshape(geometry.rows, -1))
        self._row_of, self._column_of = np.divmod(places.ravel().argsort(), places.shape[1])
        top, self._last_row = geometry.corner[0], len(places) - 1
        self._strips = -(-max(top + len(places) * STRIP, geometry.dmd[0] - top) // STRIP)
        self.slot_rows = self._strips * STRIP

        # Whole blocks come first, so that only those which zones cut into can need another bank.
        lit = np.flatnonzero(unzoned.any(axis=1))
        kinds = (
            np.packbits(~unzoned[lit], axis=1).view(np.uint16)[:, 0] * np.int64(len(places.T)) + self._column_of[lit]
        )
        _, samples, sets = np.unique(kinds, return_index=True, return_inverse=True)
        most_sets = (_TABLE_RANGE // self._strips - 2 - len(self._wholes)) // len(self._shapes)
        self.bank_of, self._first_slot = np.zeros((2, geometry.blocks), int)
        self.bank_of[lit], self._first_slot[lit] = sets // most_sets, 1 + sets % most_sets * len(self._shapes)
        self.banks = []
        for first in range(0, len(samples), most_sets):
            own, wholes = lit[samples[first : first + most_sets]], 0 if first else len(self._wholes)
            self.banks.append(Bank(own, wholes, len(own) * len(self._shapes) + 2 + wholes))  # shapes have dark ends

    @property
    def frames(self) -> int:
        """Those of the DMD that all the banks take."""
        return sum(self.frames_for(bank.slots) for bank in self.banks)

    def frames_for(self, slots: int) -> int:
        """The DMD's frames that hold so many slots."""
        return -(-(self.geometry.corner[0] + slots * self.slot_rows) // self.geometry.dmd[0])

    def contents(self, bank: Bank) -> Iterator[Bytes]:
        """A bank's frames, in pieces, `[frame, row, byte]`. Each piece is overwritten by the next."""
        keep = self._packed(self.unzoned)

        def slot(number: int) -> _Slot:
            own, shape = divmod(number - 1, len(self._shapes))
            if 0 <= own < len(bank.samples):
                block = bank.samples[own]
                return self._shapes[shape] & keep[block], self._last_row, self._column_of[block]
            whole = number - (bank.slots - bank.wholes)
            return self._whole(whole, self.unzoned) if whole >= 0 else None

        return self._frames(bank.slots, slot)

    def entries(self, shapes: Ints, blocks: Ints) -> Ints:
        """The look-up table entries, in strips from the top of their bank, that show each shape on its block."""
        strips = (self._first_slot[blocks] + self._stored(shapes)) * self._strips
        strips += self._last_row - self._row_of[blocks]
        strips = np.where((shapes == DARK) | (self._first_slot[blocks] == 0), 0, strips)
        whole = shapes - self._first_whole
        return np.where(whole < 0, strips, (self.banks[0].slots - len(self._wholes) + whole) * self._strips)

    def masked_frames(self, shapes: Ints, blocks: Ints, cells: Bools) -> Iterator[Bytes]:
        """As `contents`, for a board that has no mask: one slot for each pattern, with only `cells` open."""
        keep, stored = self._packed(cells & self.unzoned), self._stored(shapes)

        def slot(number: int) -> _Slot:
            shape, block = shapes[number], blocks[number]
            if (whole := shape - self._first_whole) >= 0:
                return self._whole(whole, cells & self.unzoned)
            place = self._row_of[block], self._column_of[block]
            return None if shape == DARK else (self._shapes[stored[number]] & keep[block], *place)

        return self._frames(len(shapes), slot)

    def _stored(self, shapes: Ints) -> Ints:
        """Each shape's place in a set of copies."""
        return np.where(shapes < DARK, self._first_whole + DARK - 1 - shapes, shapes)

    def _packed(self, cells: Bools) -> Bytes:
        """`[block, cell]` as each block's mirrors, `[block, row, byte]`."""
        return np.packbits(enlarge(self.geometry.unturn(ONE_BLOCK.cell_map(cells[:, None])), CELL * MIRRORS), axis=-1)

    def _whole(self, number: int, cells: Bools) -> _Slot:
        mirrors = np.unpackbits(self._wholes[number], axis=-1) & enlarge(self.geometry.cell_map(cells), CELL * MIRRORS)
        return np.packbits(self.geometry.unturn(mirrors), axis=-1), 0, 0

    def _frames(self, slots: int, slot: Callable[[int], _Slot]) -> Iterator[Bytes]:
        (height, width), (top, left), frames = self.geometry.dmd, self.geometry.corner, self.frames_for(slots)
        rows = np.zeros((min(frames, _CHUNK) * height, width // 8), np.uint8)
        for start in range(-top, frames * height - top, len(rows)):  # counted from the first slot
            painted, end = [], min(start + len(rows), frames * height - top)
            for number in range(max(start // self.slot_rows, 0), min(-(-end // self.slot_rows), slots)):
                if content := slot(number):
                    mirrors, row, column = content
                    y, x = number * self.slot_rows + row * STRIP - start, (left + column * STRIP) // 8
                    inside = mirrors[max(-y, 0) : max(len(rows) - y, 0)]
                    painted.append(place := rows[max(y, 0) :, x:][: len(inside), : inside.shape[1]])
                    place[:] = inside
            yield rows[: end - start].reshape(-1, height, width // 8)
            for place in painted:
                place[:] = 0
