"""The simulated DMD board: its queue, look-up table and mask, and what its mirrors show as time passes."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bytes, Ints
from spid.core.clock import Clock
from spid.core.config import Fault
from spid.core.geometry import Geometry
from spid.sim.faults import Faults
from spid.sim.tiles import EMPTY, SequenceMemory, Showing, Tiles

_LATEST_LANDING = 1500  # patterns
_OFFLINE = Fault.UNPLUG_DMD, Fault.POWER_CUT


@dataclass
class Play:
    """One start of a sequence, with the settings of that moment."""

    memory: SequenceMemory
    top_row: int
    step_rows: int
    table_offset: int | None
    length: int
    period_s: float
    synch_s: float
    mask_block: tuple[int, int] | None
    uninterrupted: bool
    start_s: float = 0
    done: int = 0
    entries: Ints | None = None  # of the table, kept from when it ended until its patterns are worked out

    @property
    def end_s(self) -> float:
        return self.start_s + self.length * self.period_s


class Board:
    """Patterns are worked out only when someone looks, under the table and mask that were in force at their time.

    Attributes:
        shown: Patterns so far.
        is_dark: Whether every mirror is off now.
        removed: Whether the USB link has been lost since the last opening or reconnection.
        configured: False from a power cut until the board is freed and opened again.
        on_show, on_clear, on_fault: Told of patterns, of the mirrors being cleared, and of each fault's start.
    """

    _bitmap: Bytes
    _mask_width: int | None
    _landing: tuple[int, int, Bytes] | None  # a write that is not in force yet, and the pattern on which it will be
    _mask_tiles: dict[tuple[int, int], Ints]

    def __init__(self, geometry: Geometry, clock: Clock, faults: Faults, rng: np.random.Generator) -> None:
        self.faults = faults
        self.geometry, self.tiles = geometry, Tiles(geometry)
        self.queue: deque[Play] = deque()
        self.table: Ints = np.zeros(2048, int)
        self.shown = 0
        self.is_dark = True
        self.floated = False
        self.on_show: Callable[[Showing], None] = lambda showing: None
        self.on_clear: Callable[[], None] = lambda: None
        self.on_fault: Callable[[Fault], None] = lambda fault: None
        self._clock = clock
        self._rng = rng
        self.initialise()

    def initialise(self) -> None:
        """As after opening or reconnecting."""
        self.removed, self.configured = False, True
        self._fail_open()

    @property
    def is_online(self) -> bool:
        """Whether it is on the USB bus now."""
        return not any(fault in self.faults for fault in _OFFLINE)

    def halt(self) -> None:
        self.queue.clear()
        self.is_dark = True
        self.on_clear()

    def load(self, memory: SequenceMemory, first_frame: int, rows: Bytes) -> None:
        with self._clock.simulating():
            memory.load(first_frame, rows.reshape(-1, self.geometry.dmd[1] // 8), self.tiles)

    def enqueue(self, play: Play) -> None:
        play.start_s = max([self._clock.now(), *(earlier.end_s for earlier in self.queue)])
        self.queue.append(play)

    @property
    def unfinished(self) -> list[Play]:
        """The play in progress, and those that wait."""
        return [play for play in self.queue if play.end_s > self._clock.now()]

    def write_table(self, offset: int, entries: Ints) -> None:
        """Entries may change under a play in progress."""
        unfinished = self.unfinished
        for play in self.queue:
            if play.entries is None and not any(play is other for other in unfinished):
                play.entries = self._entries(play, np.arange(play.length))
        spans = [(play.table_offset, play.length) for play in unfinished if play.table_offset is not None]
        if any(first < offset + len(entries) and offset < first + length for first, length in spans):
            self.catch_up()
        self.table[offset : offset + len(entries)] = entries

    def write_mask(self, width: int, first_byte: int, data: Bytes) -> None:
        """A write during display lands some patterns later."""
        self.meet_faults()
        if self.unfinished or self._landing:
            self.catch_up()
        if Fault.MASK_OPEN in self.faults:
            return
        bitmap = (self._landing[2] if self._landing else self._bitmap).copy()
        bitmap[first_byte : first_byte + len(data)] = data
        late = self.faults.spend(Fault.MASK_LATE) or self.unfinished
        started = self.shown + (0 if self.unfinished else sum(play.length - play.done for play in self.queue))
        self._landing = started + (int(self._rng.integers(1, _LATEST_LANDING)) if late else 0), width, bitmap

    def time_of(self, patterns: int) -> float:
        """When so many more patterns will have started; or when the last will, if fewer are queued; or never."""
        when = math.inf
        for play in self.queue:
            if taken := min(patterns, play.length - play.done):
                when, patterns = play.start_s + (play.done + taken - 1) * play.period_s, patterns - taken
        return when

    def catch_up(self) -> None:
        """Play and fail as due, up to the present."""
        self.meet_faults()
        self._play_until(self._clock.now())

    def meet_faults(self) -> None:
        """Pass the faults that are due. Patterns after them wait, since many at once are cheaper to work out."""
        while (due := self.faults.next_time()) <= self._clock.now():
            self._play_until(due)
            self._mask_tiles = {}
            if fault := self.faults.step():
                self._suffer(fault)

    def _suffer(self, fault: Fault) -> None:
        if fault in (*_OFFLINE, Fault.POWER_DIP):
            self.halt()
            self.floated = True
            self.removed |= fault in _OFFLINE
            self.configured &= fault != Fault.POWER_CUT
        elif fault == Fault.MASK_OPEN:
            self._fail_open()
        self.on_fault(fault)

    def _fail_open(self) -> None:
        self._bitmap = np.full(16_384, 255, np.uint8)
        self._mask_width = None
        self._landing = None
        self._mask_tiles = {}

    def _play_until(self, now: float) -> None:
        while self.queue:
            play = self.queue[0]
            if self._landing and self._landing[0] <= self.shown:
                (_, self._mask_width, self._bitmap), self._landing, self._mask_tiles = self._landing, None, {}
            due = min(math.floor((now - play.start_s) / play.period_s + 1e-6) + 1, play.length) - play.done
            if due > 0:
                with self._clock.simulating():
                    self._show(play, min(due, self._landing[0] - self.shown) if self._landing else due)
            elif now >= play.end_s:
                self.is_dark |= not self.queue.popleft().uninterrupted
            else:
                return

    def _entries(self, play: Play, places: Ints) -> Ints:
        return places if play.table_offset is None else self.table[(play.table_offset + places) % len(self.table)]

    def _show(self, play: Play, count: int) -> None:
        places = np.arange(play.done, play.done + count)
        entries = self._entries(play, places) if play.entries is None else play.entries[places]
        patterns, cells, tiles = play.memory.windows(play.top_row + entries * play.step_rows)
        if play.mask_block:
            tiles = self.tiles.under(tiles, self._mask(play.mask_block)[cells])
        on = tiles != EMPTY
        patterns = patterns[on]
        play.done, self.shown = play.done + count, self.shown + count
        self.is_dark = not (patterns.size and patterns[-1] == count - 1)
        starts_s = play.start_s + places * play.period_s
        self.on_show(Showing(starts_s, play.period_s, play.synch_s, patterns, cells[on], tiles[on]))

    def _mask(self, block: tuple[int, int]) -> Ints:
        """The mask's tile on each cell. A bitmap that was written for another block width masks nothing."""
        if block not in self._mask_tiles:
            (width, height), (rows, columns) = block, self.geometry.dmd
            grid = np.unpackbits(self._bitmap)[: rows // height * (columns // width)].reshape(-1, columns // width)
            grid |= self._mask_width != width
            if Fault.MASK_SHIFTED in self.faults:
                grid = np.roll(grid, 1, axis=0)
            self._mask_tiles[block] = self.tiles.of_mask(grid, width, height).ravel()
        return self._mask_tiles[block]
