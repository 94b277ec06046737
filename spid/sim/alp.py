"""A stand-in for the ViALUX ALP-4.3 library. Where the manual is silent, it does the worst that the board might."""

import ctypes
import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from spid.core.config import Fault
from spid.sim.board import Board, Play
from spid.sim.tiles import SequenceMemory
from spid_drivers import alp
from spid_drivers.alp import Dev, Proj, Seq, Status

SERIAL = 7001
_CALL_S, _MASK_WRITE_S, _TABLE_WRITE_S = 0.25e-3, 2e-3, 1e-3
_QUEUE_DEPTH = 4
_TABLE_ENTRIES9 = 4096
_DEFAULT_PICTURE_US, _LONGEST_PICTURE_US = 33_334, 10_000_000
_BIN_NORMAL, _LEVEL_LOW, _USB_IGNORE, _DMD_FLOAT = 2105, 2007, 1, 1
_MASK_BLOCKS = {y << 16 | x: (x, y) for x, y in ((4, 4), (8, 8), (16, 8), (16, 16))}


@dataclass(frozen=True)
class Module:
    """A ViALUX V-module with 8 GB."""

    dmd_type: int
    shortest_us: int
    memory_frames: int
    uploads_per_s: int


MODULES = {
    "v-7001": Module(4, 44, 87_381, 4000),
    "v-9501": Module(3, 56, 31_068, 1750),
    "v-6501": Module(10, 97, 31_068, 1750),
    "v-9001": Module(8, 90, 16_777, 1050),
}


class _RefusalError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


def _require(condition: object, status: Status = Status.PARM_INVALID) -> None:
    if not condition:
        raise _RefusalError(status)


def _exported[**Arguments](function: Callable[Arguments, None]) -> Callable[Arguments, int]:
    """Make a method return a status, as the library's functions do."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> int:
        try:
            function(*arguments, **named)
        except _RefusalError as refusal:
            return refusal.status
        return Status.OK

    return call


def _memory(pointer: Any, size: int, exact: bool = True) -> memoryview:
    """The caller's memory, which must have the size that the vendor's header gives it."""
    actual = ctypes.sizeof(pointer.contents)
    _require(actual == size or (actual > size and not exact), Status.ADDR_INVALID)
    return memoryview(pointer.contents).cast("B")[:size]


def _answer(out: Any, answers: dict[int, int], question: int) -> None:
    _require(question in answers)
    _memory(out, 4)
    out[0] = answers[question]


@dataclass
class _Sequence:
    first: int  # in the board's memory
    frames: int
    memory: SequenceMemory
    settings: dict[int, int]
    uninterrupted: bool = False  # as of the last AlpSeqTiming
    timing: dict[int, int] = field(
        default_factory=lambda: {Seq.PICTURE_TIME: _DEFAULT_PICTURE_US, Seq.SYNCH_PULSEWIDTH: _DEFAULT_PICTURE_US // 2}
    )


class SimulatedAlp:
    """The library's functions, over a `Board`.

    Without `has_mask` it is the library of header version 14, which also lacks `USB_DISCONNECT_BEHAVIOUR` and the
    temperature limits.

    Attributes:
        upload_s: The modelled time of the uploads before the first pattern. The simulator does not wait for those.
    """

    def __init__(self, board: Board, module: Module, has_mask: bool, spend: Callable[[float], None]) -> None:
        self.device: int | None = None
        self.sequences: dict[int, _Sequence] = {}
        self.upload_s = 0.0
        self._board, self.module = board, module
        self._height, self._width = board.geometry.dmd
        self._has_mask = has_mask
        self._spend = spend
        self._ids = count(1)
        self._queueing = False
        self._has_played = False

    def _enter(self, device: int, seconds: float = _CALL_S, linked: bool = True) -> None:
        self._spend(seconds)
        _require(device == self.device and device is not None, Status.NOT_AVAILABLE)
        _require(not (linked and self._board.removed), Status.DEVICE_REMOVED)

    def _sequence(self, device: int, sequence: int, seconds: float = _CALL_S) -> _Sequence:
        self._enter(device, seconds)
        _require(sequence in self.sequences)
        return self.sequences[sequence]

    def _require_unused(self, sequence: _Sequence) -> None:
        self._board.catch_up()
        _require(all(play.memory is not sequence.memory for play in self._board.queue), Status.SEQ_IN_USE)

    def _gaps(self) -> list[tuple[int, int]]:
        """The start and length of each free stretch of memory."""
        used = sorted((s.first, s.first + s.frames) for s in self.sequences.values())
        starts, ends = [0, *(end for _, end in used)], [*(first for first, _ in used), self.module.memory_frames]
        return [(start, end - start) for start, end in zip(starts, ends, strict=True)]

    @_exported
    def AlpDevAlloc(self, serial: int, flag: int, out: Any) -> None:
        self._spend(_CALL_S)
        _require(serial in (0, SERIAL) and self._board.is_online, Status.NOT_ONLINE)
        _require(self.device is None, Status.NOT_READY)
        _require(flag == 0)
        _memory(out, 4)
        self.device = out[0] = next(self._ids)
        self._queueing = self._has_played = False
        self._board.initialise()

    @_exported
    def AlpDevHalt(self, device: int) -> None:
        self._board.catch_up()
        self._board.halt()
        self._enter(device)

    @_exported
    def AlpDevFree(self, device: int) -> None:
        self._enter(device, linked=self._board.configured or not self._board.is_online)
        _require(not self._board.unfinished, Status.NOT_IDLE)
        self.device, self.sequences = None, {}

    @_exported
    def AlpDevControl(self, device: int, kind: int, value: int) -> None:
        board = self._board
        self._enter(device, linked=kind != Dev.USB_CONNECTION)
        if kind == Dev.USB_CONNECTION:
            _require(board.is_online, Status.NOT_ONLINE)
            _require(board.configured, Status.NOT_CONFIGURED)
            board.initialise()
        elif kind == Dev.DEV_DMD_MODE:
            _require(value in (alp.DMD_RESUME, _DMD_FLOAT))
            _require(Fault.POWER_DIP not in board.faults, Status.ERROR_POWER_DOWN)
            board.floated = value == _DMD_FLOAT
        elif kind == Dev.USB_DISCONNECT_BEHAVIOUR and not self._has_mask:
            raise _RefusalError(Status.PARM_INVALID)
        elif (kind, value) in ((Dev.SYNCH_POLARITY, _LEVEL_LOW), (Dev.USB_DISCONNECT_BEHAVIOUR, _USB_IGNORE)):
            raise NotImplementedError("the simulator does not model this setting")
        else:
            _require(
                (kind, value) in ((Dev.SYNCH_POLARITY, alp.LEVEL_HIGH), (Dev.USB_DISCONNECT_BEHAVIOUR, alp.USB_RESET))
            )

    @_exported
    def AlpDevInquire(self, device: int, kind: int, out: Any) -> None:
        self._enter(device, linked=kind != Dev.USB_CONNECTION)
        answers: dict[int, int] = {
            Dev.DEVICE_NUMBER: SERIAL,
            Dev.AVAIL_MEMORY: max(length for _, length in self._gaps()),
            Dev.USB_CONNECTION: Status.DEVICE_REMOVED if self._board.removed else 0,
            Dev.DEV_DMDTYPE: self.module.dmd_type,
            Dev.DEV_DISPLAY_WIDTH: self._width,
            Dev.DEV_DISPLAY_HEIGHT: self._height,
        }
        sensors: dict[int, int] = {
            Dev.DDC_FPGA_TEMPERATURE: 45 * 256,
            Dev.APPS_FPGA_TEMPERATURE: (88 if Fault.OVERHEATING in self._board.faults else 52) * 256,
            Dev.PCB_TEMPERATURE: 38 * 256,
        }
        if self._has_mask:
            limits = Dev.MAX_DDC_FPGA_TEMPERATURE, Dev.MAX_APPS_FPGA_TEMPERATURE, Dev.MAX_PCB_TEMPERATURE
            sensors |= dict.fromkeys(limits, 80)
        _require(not (kind in sensors and Fault.SENSOR_BUS in self._board.faults), Status.ERROR_COMM)
        _answer(out, answers | sensors, kind)

    @_exported
    def AlpSeqAlloc(self, device: int, bit_planes: int, frames: int, out: Any) -> None:
        self._enter(device)
        _require(bit_planes == 1 and frames > 0)
        fitting = [start for start, length in self._gaps() if length >= frames]
        _require(fitting, Status.MEMORY_FULL)
        _memory(out, 4)
        settings: dict[int, int] = dict.fromkeys((Seq.DATA_FORMAT, Seq.LINE_INC, Seq.SCROLL_FROM_ROW), 0)
        settings |= {Seq.FLUT_MODE: 0, Seq.FLUT_ENTRIES9: 1, Seq.FLUT_OFFSET9: 0, Seq.BIN_MODE: _BIN_NORMAL}
        settings |= {Seq.SCROLL_TO_ROW: (frames - 1) * self._height} | (
            {Seq.DMD_MASK_SELECT: 0} if self._has_mask else {}
        )
        out[0] = next(self._ids)
        self.sequences[out[0]] = _Sequence(fitting[0], frames, SequenceMemory(frames, self._board.geometry), settings)

    @_exported
    def AlpSeqFree(self, device: int, sequence: int) -> None:
        self._require_unused(self._sequence(device, sequence))
        del self.sequences[sequence]

    @_exported
    def AlpSeqControl(self, device: int, sequence: int, kind: int, value: int) -> None:
        target = self._sequence(device, sequence)
        settings, last_row = target.settings, (target.frames - 1) * self._height
        if kind in (Seq.FIRSTFRAME, Seq.LASTFRAME):
            kind, value = Seq.SCROLL_FROM_ROW if kind == Seq.FIRSTFRAME else Seq.SCROLL_TO_ROW, value * self._height
        allowed: dict[int, Any] = {
            Seq.DATA_FORMAT: (0, alp.DATA_BINARY_TOPDOWN),
            Seq.BIN_MODE: (_BIN_NORMAL, alp.BIN_UNINTERRUPTED),
            Seq.LINE_INC: range(last_row + self._height + 1),
            Seq.SCROLL_FROM_ROW: range(settings[Seq.SCROLL_TO_ROW] + 1),
            Seq.SCROLL_TO_ROW: range(settings[Seq.SCROLL_FROM_ROW], last_row + 1),
            Seq.FLUT_MODE: (0, alp.FLUT_18BIT),
            Seq.FLUT_ENTRIES9: range(1, _TABLE_ENTRIES9 + 1),
            Seq.FLUT_OFFSET9: range(0, _TABLE_ENTRIES9, 256),
            Seq.DMD_MASK_SELECT: (0, *_MASK_BLOCKS),
        }
        _require(kind in settings and int(value) in allowed[kind])
        settings[kind] = value

    @_exported
    def AlpSeqInquire(self, device: int, sequence: int, kind: int, out: Any) -> None:
        target = self._sequence(device, sequence)
        shortest: dict[int, int] = {Seq.MIN_PICTURE_TIME: self.module.shortest_us * (2 - target.uninterrupted)}
        _answer(out, target.settings | target.timing | shortest, kind)

    @_exported
    def AlpSeqTiming(
        self, device: int, sequence: int, _: int, picture: int, delay: int, width: int, trigger: int
    ) -> None:
        target = self._sequence(device, sequence)
        uninterrupted, picture = target.settings[Seq.BIN_MODE] == alp.BIN_UNINTERRUPTED, picture or _DEFAULT_PICTURE_US
        _require(self.module.shortest_us * (2 - uninterrupted) <= picture <= _LONGEST_PICTURE_US)
        _require(0 <= width <= picture - trigger - 1)
        if delay:
            raise NotImplementedError("the simulator does not model a synch delay")
        target.uninterrupted = uninterrupted
        target.timing = {Seq.PICTURE_TIME: picture, Seq.SYNCH_PULSEWIDTH: width or picture // 2}

    @_exported
    def AlpSeqPut(self, device: int, sequence: int, first: int, frames: int, data: Any) -> None:
        target = self._sequence(device, sequence)
        frames = frames or target.frames
        _require(first >= 0 and 0 < frames <= target.frames - first)
        self._require_unused(target)
        if target.settings[Seq.DATA_FORMAT] == alp.DATA_BINARY_TOPDOWN:
            rows = np.frombuffer(_memory(data, frames * self._height * self._width // 8, exact=False), np.uint8)
        else:
            rows = np.packbits(
                np.frombuffer(_memory(data, frames * self._height * self._width, exact=False), np.uint8) >> 7
            )
        self._board.load(target.memory, first, rows)
        if self._has_played:
            self._enter(device, frames / self.module.uploads_per_s)
        else:
            self.upload_s += frames / self.module.uploads_per_s

    @_exported
    def AlpProjStart(self, device: int, sequence: int) -> None:
        target, board = self._sequence(device, sequence), self._board
        settings = target.settings
        _require(not board.floated, Status.ERROR_POWER_DOWN)
        if self._queueing:
            _require(len(board.unfinished) <= _QUEUE_DEPTH, Status.MEMORY_FULL)
        elif len(board.unfinished) > 1:
            board.queue.pop()
        step, top = settings[Seq.LINE_INC] or self._height, settings[Seq.SCROLL_FROM_ROW]
        offset, length = None, (settings[Seq.SCROLL_TO_ROW] - top) // step + 1
        if settings[Seq.FLUT_MODE]:
            _require(settings[Seq.FLUT_ENTRIES9] % 2 == 0)
            offset, length = settings[Seq.FLUT_OFFSET9] // 2, settings[Seq.FLUT_ENTRIES9] // 2
        period_s, synch_s = (target.timing[kind] * 1e-6 for kind in (Seq.PICTURE_TIME, Seq.SYNCH_PULSEWIDTH))
        mask_block = _MASK_BLOCKS.get(settings.get(Seq.DMD_MASK_SELECT, 0))
        board.enqueue(
            Play(target.memory, top, step, offset, length, period_s, synch_s, mask_block, target.uninterrupted)
        )
        self._has_played = True

    @_exported
    def AlpProjControl(self, device: int, kind: int, value: int) -> None:
        self._enter(device)
        if kind == Proj.PROJ_QUEUE_MODE:
            _require(value in (0, alp.SEQUENCE_QUEUE))
            _require(not self._board.unfinished, Status.NOT_IDLE)
            self._queueing = value == alp.SEQUENCE_QUEUE
        else:
            _require(kind == Proj.PROJ_INVERSION)
            if value:
                raise NotImplementedError("inversion could turn masked mirrors on, and is not modelled")

    @_exported
    def AlpProjControlEx(self, device: int, kind: int, pointer: Any) -> None:
        if kind == Proj.FLUT_WRITE_18BIT:
            self._enter(device, _TABLE_WRITE_S)
            data = _memory(pointer, 16_392)
            offset, size = struct.unpack_from("<ii", data)
            _require(offset >= 0 and 0 < size <= _TABLE_ENTRIES9 // 2 - offset)
            self._board.write_table(offset, np.frombuffer(data, "<u4", size, 8) % (1 << 18))
            return
        self._enter(device, _MASK_WRITE_S)
        _require(kind == Proj.DMD_MASK_WRITE_16K and self._has_mask)
        data = _memory(pointer, 16_396)
        width, first_row, rows = struct.unpack_from("<iii", data)
        _require(width in (4, 8, 16))
        row_bytes = self._width // 8 // width
        rows = rows or 16_384 // row_bytes - first_row
        _require(first_row >= 0 and 0 < rows <= 16_384 // row_bytes - first_row)
        self._board.write_mask(width, first_row * row_bytes, np.frombuffer(data, np.uint8, rows * row_bytes, 12))

    @_exported
    def AlpProjInquire(self, device: int, kind: int, out: Any) -> None:
        self._enter(device)
        answers: dict[int, int] = {
            Proj.PROJ_STATE: alp.PROJ_ACTIVE if self._board.unfinished else alp.PROJ_IDLE,
            Proj.PROJ_QUEUE_MAX_AVAIL: _QUEUE_DEPTH if self._queueing else 1,
            Proj.FLUT_MAX_ENTRIES9: _TABLE_ENTRIES9,
        }
        _answer(out, answers, kind)
