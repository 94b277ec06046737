"""The evidence of any patterns that each lie within a block, such as the paper's."""

import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Floats, Ints
from spid.core.geometry import BLOCK, CELL, CELLS, MIRRORS, ONE_BLOCK, shrink
from spid.sensing.sampling import Bases, Segment, from_blocks, to_blocks
from spid.sim.evidence.base import Evidence
from spid.sim.simulator import Simulator
from spid.sim.tiles import Showing

_EXACT, _NOISY = 1e-4, 2.0  # the variance of a reading, over that of a pixel
_MID_GREY = 0.45


@dataclass
class _Rows:
    """Patterns, `[row, pixel]`, and for each block that was read with just these, `[block, channel, row]`."""

    rows: Floats
    blocks: list[int]
    readings: Floats


class BlockEvidence(Evidence):
    """Keeps each distinct pattern once, with the mean of its readings."""

    _ITERATIONS = 8

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        physics = simulator.optics.physics
        self._ridge = _NOISY if physics.photoelectrons or physics.amplifier_noise else _EXACT
        self._prior = Bases(np.zeros((0, BLOCK**2), np.float32))
        self._shown: list[tuple[Ints, Floats, Ints]] = []  # block and tiles; the sum of their readings; how many
        self._weighed: dict[tuple[int, int], tuple[Floats, Segment]] = {}
        self._solved: dict[bool, list[tuple[_Rows, Floats]]] = {}
        self._groups: list[_Rows] = []

    def record(self, showing: Showing, readings: Floats) -> None:
        cells, keys = self._blocked[showing.cells], np.zeros((len(showing.starts_s), 1 + CELLS), np.int32)
        keys[showing.patterns, 0], keys[showing.patterns, 1 + cells % CELLS] = cells // CELLS, showing.tiles
        bright = keys[:, 1:].any(axis=1)
        self._shown.append((keys[bright], readings.T[bright], np.ones(bright.sum(), int)))
        self._solved, self._groups = {}, []
        if len(self._shown) > 256:
            self._merge()

    def record_weighing(self, bases: Bases, segment: Segment) -> None:
        rows = bases.rows[segment.first : segment.end]
        self._weighed[zlib.crc32(rows), zlib.crc32(segment.mask)] = rows, segment
        self._prior, self._solved, self._groups = bases, {}, []

    def _merge(self) -> None:
        keys, sums, counts = map(np.concatenate, zip(*self._shown, strict=True))
        _, first, which = np.unique(keys.view(f"V{keys.strides[0]}").ravel(), return_index=True, return_inverse=True)
        totals = np.stack([np.bincount(which, column) for column in sums.T], axis=1)
        self._shown = [(keys[first], totals.astype(float), np.bincount(which, counts).astype(int))]

    def _group(self) -> list[_Rows]:
        """Blocks with the same patterns share one system."""
        alike = defaultdict(list)
        if self._weighed:
            parts = self._weighed.values()
            masks = np.stack([segment.mask[0] for _, segment in parts], axis=1)
            readings = np.concatenate([segment.readings for _, segment in parts], axis=-1).swapaxes(0, 1)
            for block, mask in enumerate(masks):
                alike[mask.tobytes()].append(block)
            stacked = (
                np.vstack([rows * m for (rows, _), m in zip(parts, masks[b[0]], strict=True)]) for b in alike.values()
            )
            return [_Rows(rows, blocks, readings[blocks]) for rows, blocks in zip(stacked, alike.values(), strict=True)]
        if not self._shown:
            return []
        self._merge()
        ((keys, sums, counts),), weights = self._shown, self._simulator.board.tiles.weights(1) / MIRRORS**2
        own = {block: keys[:, 0] == block for block in np.unique(keys[:, 0]).tolist()}
        for block, chosen in own.items():
            alike[keys[chosen, 1:].tobytes()].append(block)
        return [
            _Rows(
                ONE_BLOCK.join_cells(weights[keys[own[blocks[0]], 1:]]).reshape(-1, BLOCK**2),
                blocks,
                np.stack([(sums[own[block]] / counts[own[block], None]).T for block in blocks]),
            )
            for blocks in alike.values()
        ]

    def _systems(self, smooth: bool) -> list[tuple[_Rows, Floats]]:
        """Each group, with the matrix that turns its misfits into a change of its pixels."""
        if not self._groups:
            self._groups = [_without_surplus(group) for group in self._group()]
        if smooth not in self._solved:
            self._solved[smooth] = []
            for group in self._groups:
                spread = (self._prior.smooth(group.rows) if smooth else group.rows).astype(float)
                gram = spread @ group.rows.T + self._ridge * np.eye(len(spread))
                self._solved[smooth].append((group, np.linalg.solve(gram, spread).astype(np.float32)))
        return self._solved[smooth]

    def _correct(self, picture: Floats, smooth: bool, share: float) -> Floats:
        """Make `picture` give this share of the readings."""
        blocks = to_blocks(picture, self._prior.block).swapaxes(0, 1).copy()
        for group, gain in self._systems(smooth):
            own = blocks[group.blocks].reshape(-1, blocks.shape[-1])
            misfit = share * group.readings.reshape(len(own), -1).astype(np.float32) - own @ group.rows.T
            blocks[group.blocks] += (misfit @ gain).reshape(len(group.blocks), self.channels, -1)
        result: Floats = from_blocks(blocks.swapaxes(0, 1))
        return result

    def agree(self, picture: Floats) -> Floats:
        return self._correct(picture, False, 1)

    def _start(self) -> Floats:
        return self._correct(np.full((self.channels, *self._geometry.shape), _MID_GREY, np.float32), True, 1)

    def _free(self, change: Floats) -> Floats:
        return self._correct(from_blocks(self._prior.smooth(to_blocks(change, self._prior.block))), True, 0)

    def pitches(self) -> Ints:
        """A random pattern changes from pixel to pixel, so one is enough to give a pitch of 1."""
        block = self._prior.block
        finest = np.zeros((self._geometry.blocks * BLOCK**2 // block**2, block**2))
        for group in self._groups or self._group():
            finest[group.blocks] = group.rows[np.ptp(group.rows, axis=1) > 0].any(axis=0)
        return self._turn(shrink(from_blocks(finest), CELL) > 0).astype(int)


def _without_surplus(group: _Rows) -> _Rows:
    """The same least-squares problem, with no empty rows and no more rows than pixels."""
    used = group.rows.any(axis=1)
    rows, readings = group.rows[used], group.readings[..., used]
    if len(rows) > rows.shape[1]:
        turn, rows = np.linalg.qr(rows)
        readings = readings @ turn
    return _Rows(rows, group.blocks, readings)
