"""The driver for a ViALUX ALP-4.3 board: resident patterns, the hardware mask and the look-up table."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np
import structlog

from spid.core.arrays import Bools, Bytes, Ints
from spid.core.clock import Clock
from spid.core.config import DmdFormat
from spid.core.errors import CaptureError, Cause, InputError
from spid.core.geometry import MASK_STEP
from spid.core.rig import Run
from spid_drivers import alp
from spid_drivers.alp import Alp, AlpError, Dev, DmdMask16K, FlutWrite, Proj, Seq, Status
from spid_drivers.calibration import Timing
from spid_drivers.layout import STRIP, Layout

SEGMENTS_IN_FLIGHT = 2  # one half of the look-up table plays while the other is written
_SEGMENT = 1024
_MASK_SELECT = MASK_STEP << 16 | MASK_STEP
_SENSORS = {
    "ddc_fpga": (Dev.DDC_FPGA_TEMPERATURE, Dev.MAX_DDC_FPGA_TEMPERATURE),
    "apps_fpga": (Dev.APPS_FPGA_TEMPERATURE, Dev.MAX_APPS_FPGA_TEMPERATURE),
    "board": (Dev.PCB_TEMPERATURE, Dev.MAX_PCB_TEMPERATURE),
}
_USUAL_LIMIT_C, _COOLING_C, _BROKEN_SENSOR_C = 80, 5, -128
_IDLE_TIMEOUT_S = 0.1

log = structlog.get_logger()


@contextmanager
def _tolerating(*statuses: Status) -> Iterator[None]:
    """Leave the block, without an error, at a call that returns one of these."""
    try:
        yield
    except AlpError as error:
        if error.status not in statuses:
            raise


def _format_of(library: Alp, device: int) -> DmdFormat:
    kind = library.ask("AlpDevInquire", device, Dev.DEV_DMDTYPE)
    if kind == alp.NO_DMD:
        raise CaptureError(Cause.DMD, "the board finds no DMD; check its flex cable")
    if kind == alp.OLD_CONTROLLER:
        raise InputError("the board's DLPC910 firmware does not support its DMD; ask ViALUX for an update")
    if kind not in alp.DMD_TYPES:
        raise InputError(f"the board reports DMD type {kind}; use an XGA, 1080p or WQXGA one")
    return alp.DMD_TYPES[kind]


def ask_format(library: object, serial: int) -> DmdFormat:
    """Open a board just to see which DMD it has."""
    device = (calls := Alp(library)).ask("AlpDevAlloc", serial, alp.DEFAULT)
    try:
        return _format_of(calls, device)
    finally:
        calls.call("AlpDevHalt", device)
        calls.call("AlpDevFree", device)


class Dmd:
    """One board. After any `Cause.DMD` error, `connect` starts afresh.

    Attributes:
        has_mask: False where the library lacks the hardware mask. Patterns are then masked on the host and uploaded
            as they are needed, which is about six times slower.
        temperatures_c: Of the sensors that gave a reading when last asked.
    """

    def __init__(self, library: object, serial: int, layout: Layout, clock: Clock) -> None:
        self.layout = layout
        self.has_mask = False
        self.temperatures_c: dict[str, float] = {}
        self.serial = serial
        self.shortest_pattern_us = 0
        self._alp = Alp(library)
        self._clock = clock
        self._device: int | None = None
        self._banks: list[int] = []
        self._uploads: list[int] = []
        self._limits_c: dict[str, int] = {}
        self._half = -1  # of the look-up table
        self._hot_c: dict[str, float] = {}  # the sensors that have not been seen to cool
        self._warned_of_sensors = False
        self._timing: Timing | None = None
        self._cells = np.zeros_like(layout.unzoned)

    def connect(self, on_progress: Callable[[], None]) -> None:
        """Open the board, close its mask and upload the patterns."""
        self._release()
        self._device = self._alp.ask("AlpDevAlloc", self.serial, alp.DEFAULT)
        self._call("AlpDevHalt")
        self.serial = self._ask("AlpDevInquire", Dev.DEVICE_NUMBER)
        found, layout = _format_of(self._alp, self._device), self.layout
        mirrors = tuple(self._ask("AlpDevInquire", q) for q in (Dev.DEV_DISPLAY_HEIGHT, Dev.DEV_DISPLAY_WIDTH))
        if mirrors != layout.geometry.dmd:
            raise InputError(f"the board has another DMD than expected, of format {found}; correct dmd.format")
        with _tolerating(Status.PARM_INVALID):  # an old library has no such setting, and this is the default
            self._call("AlpDevControl", Dev.USB_DISCONNECT_BEHAVIOUR, alp.USB_RESET)
        self._call("AlpDevControl", Dev.DEV_DMD_MODE, alp.DMD_RESUME)
        self._call("AlpDevControl", Dev.SYNCH_POLARITY, alp.LEVEL_HIGH)
        self._call("AlpProjControl", Proj.PROJ_INVERSION, alp.DEFAULT)  # it could turn masked mirrors on
        self._call("AlpProjControl", Proj.PROJ_QUEUE_MODE, alp.SEQUENCE_QUEUE)
        if self._ask("AlpProjInquire", Proj.PROJ_QUEUE_MAX_AVAIL) < SEGMENTS_IN_FLIGHT:
            raise CaptureError(Cause.DMD, "the board cannot queue sequences; update its library")
        self._limits_c = {name: self._temperature_limit(limit) for name, (_, limit) in _SENSORS.items()}
        self._probe()
        self._check_memory(layout.frames * self.has_mask)
        for bank in layout.banks if self.has_mask else []:
            self._banks.append(sequence := self._allocate(layout.frames_for(bank.slots)))
            self._upload(sequence, layout.contents(bank), on_progress)
            self._scroll(sequence, STRIP, bank.slots)
            self._call("AlpSeqControl", sequence, Seq.FLUT_MODE, alp.FLUT_18BIT)
            self._call("AlpSeqControl", sequence, Seq.DMD_MASK_SELECT, _MASK_SELECT)

    def _check_memory(self, frames: int) -> None:
        if frames > (free := self._ask("AlpDevInquire", Dev.AVAIL_MEMORY)):
            raise InputError(
                f"the patterns need {frames} frames of the board's memory, which has {free}; "
                "put the zones' edges on multiples of 32 pixels, or use the square view"
            )

    def _probe(self) -> None:
        """Find out the shortest pattern time, and whether the library has the mask."""
        sequence = self._allocate(1)
        self._call("AlpSeqTiming", sequence, *[alp.DEFAULT] * 5)
        self.shortest_pattern_us = self._ask("AlpSeqInquire", sequence, Seq.MIN_PICTURE_TIME)
        try:
            self.has_mask = True
            self.set_mask(np.zeros_like(self.layout.unzoned))
            self._call("AlpSeqControl", sequence, Seq.DMD_MASK_SELECT, _MASK_SELECT)
        except AlpError as error:
            if error.status != Status.PARM_INVALID:
                raise
            self.has_mask = False
            log.warning("this ALP library has no hardware mask, so patterns are masked on the host, which is slower")
        self._call("AlpSeqFree", sequence)

    def set_timing(self, timing: Timing) -> None:
        """Set the pattern time, and end each synch pulse where the samples should begin."""
        self._timing = timing
        for sequence in self._banks:
            self._apply_timing(sequence)

    def set_mask(self, cells: Bools) -> None:
        """Open these cells, `[block, cell]`. A write during display would land late, so the board must be idle."""
        self._cells = cells & self.layout.unzoned
        if self.has_mask:
            grid = self.layout.geometry.on_dmd(self.layout.geometry.cell_map(self._cells))
            bitmap, mask = np.packbits(grid), DmdMask16K(MASK_STEP, 0, len(grid))
            np.frombuffer(mask.Bitmap, np.uint8)[: len(bitmap)] = bitmap
            self._call("AlpProjControlEx", Proj.DMD_MASK_WRITE_16K, ctypes.pointer(mask))

    def segments(self, shapes: Ints, blocks: Ints) -> Iterator[Run]:
        """The patterns in pieces for `start`, of even lengths, since a short one would let the queue run dry."""
        pieces = -(-len(shapes) // _SEGMENT)
        banks = np.flatnonzero(np.diff(self.layout.bank_of[blocks])) + 1
        cuts = sorted({*(n * len(shapes) // pieces for n in range(pieces + 1)), *banks.tolist()})
        return ((shapes[first:end], blocks[first:end]) for first, end in pairwise(cuts))

    def start(self, shapes: Ints, blocks: Ints) -> None:
        """Queue a segment. No more than `SEGMENTS_IN_FLIGHT` may be unfinished, and `finish` follows the last."""
        if self.has_mask:
            sequence, self._half = self._banks[self.layout.bank_of[blocks[0]]], (self._half + 1) % SEGMENTS_IN_FLIGHT
            self._look_up(sequence, self.layout.entries(shapes, blocks), self._half * _SEGMENT)
        else:
            self._uploads.append(sequence := self._allocate(self.layout.frames_for(len(shapes))))
            self._upload(sequence, self.layout.masked_frames(shapes, blocks, self._cells), lambda: None)
            self._scroll(sequence, self.layout.slot_rows, len(shapes))
            self._apply_timing(sequence)
        self._call("AlpProjStart", sequence)

    def finish(self) -> None:
        """Wait for the display to end. `AlpProjWait` has no timeout, so this polls."""
        assert self._timing
        deadline = self._clock.now() + _IDLE_TIMEOUT_S + 4e-6 * self._timing.pattern_us
        while self._ask("AlpProjInquire", Proj.PROJ_STATE) != alp.PROJ_IDLE:
            if self._clock.now() > deadline:
                raise CaptureError(Cause.SYNCH, "the DAQ saw more pulses than patterns; check the synch cable")
            self._clock.sleep(2e-4)
        self._free_uploads()

    def check_link(self) -> None:
        """Raise if the board is unplugged."""
        if self._ask("AlpDevInquire", Dev.USB_CONNECTION):
            raise AlpError("AlpDevInquire", Status.DEVICE_REMOVED)

    def check_temperatures(self) -> None:
        """Raise from the moment that a sensor reaches its limit until all have cooled."""
        read = {name: self._temperature(sensor) for name, (sensor, _) in _SENSORS.items()}
        self.temperatures_c = {name: value for name, value in read.items() if value > _BROKEN_SENSOR_C}
        margin, known = _COOLING_C * bool(self._hot_c), self._hot_c | self.temperatures_c
        self._hot_c = {name: value for name, value in known.items() if value >= self._limits_c[name] - margin}
        if self._hot_c:
            readings = ", ".join(f"{name} at {value:.0f} °C" for name, value in self._hot_c.items())
            raise CaptureError(Cause.OVERHEATING, f"the DMD's board is too hot ({readings}); improve its cooling")

    def halt(self) -> None:
        """The emergency stop: clear the mirrors and the queue. An unplugged board has stopped by itself."""
        if self._device is not None:
            with suppress(AlpError):
                self._call("AlpDevHalt")
                self._free_uploads()

    def close(self) -> None:
        """Darken and free the board. Safe to repeat."""
        with suppress(AlpError):
            self._release()

    def _release(self) -> None:
        """Free the handle. It is kept while the board is unplugged, or the library would never open it again."""
        if self._device is None:
            return
        try:
            self.check_link()
        except AlpError:
            # A board that has lost its configuration cannot be reconnected, only freed.
            with _tolerating(Status.NOT_CONFIGURED, Status.NOT_AVAILABLE):
                self._call("AlpDevControl", Dev.USB_CONNECTION, alp.DEFAULT)
        self.halt()
        with _tolerating(Status.NOT_AVAILABLE):
            self._call("AlpDevFree")
        self._device, self._banks, self._uploads = None, [], []

    def _look_up(self, sequence: int, entries: Ints, offset: int) -> None:
        table = FlutWrite(offset, len(entries))
        np.frombuffer(table.FrameNumbers, np.uint32)[: len(entries)] = entries
        self._call("AlpProjControlEx", Proj.FLUT_WRITE_18BIT, ctypes.pointer(table))
        # These two count 9-bit entries, of which each of ours takes two.
        self._call("AlpSeqControl", sequence, Seq.FLUT_OFFSET9, 2 * offset)
        self._call("AlpSeqControl", sequence, Seq.FLUT_ENTRIES9, 2 * len(entries))
        if self._ask("AlpSeqInquire", sequence, Seq.DMD_MASK_SELECT) != _MASK_SELECT:
            raise CaptureError(Cause.DMD, "the board has switched its mask off; run `spid doctor`")

    def _allocate(self, frames: int) -> int:
        sequence = self._ask("AlpSeqAlloc", 1, frames)
        self._call("AlpSeqControl", sequence, Seq.DATA_FORMAT, alp.DATA_BINARY_TOPDOWN)
        self._call("AlpSeqControl", sequence, Seq.BIN_MODE, alp.BIN_UNINTERRUPTED)
        return sequence

    def _upload(self, sequence: int, pieces: Iterable[Bytes], on_progress: Callable[[], None]) -> None:
        first = 0
        for frames in pieces:
            data = (ctypes.c_uint8 * frames.size).from_buffer(frames.data)
            self._call("AlpSeqPut", sequence, first, len(frames), ctypes.pointer(data))
            first += len(frames)
            on_progress()

    def _scroll(self, sequence: int, step_rows: int, slots: int) -> None:
        self._call("AlpSeqControl", sequence, Seq.LINE_INC, step_rows)
        self._call("AlpSeqControl", sequence, Seq.SCROLL_FROM_ROW, 0)
        self._call("AlpSeqControl", sequence, Seq.SCROLL_TO_ROW, (slots - 1) * self.layout.slot_rows)

    def _apply_timing(self, sequence: int) -> None:
        assert self._timing
        self._call("AlpSeqTiming", sequence, alp.DEFAULT, self._timing.pattern_us, 0, self._timing.delay_us, 0)

    def _free_uploads(self) -> None:
        while self._uploads:
            self._call("AlpSeqFree", self._uploads[-1])
            self._uploads.pop()

    def _temperature(self, sensor: Dev) -> float:
        with _tolerating(Status.ERROR_COMM):
            return self._ask("AlpDevInquire", sensor) / 256
        self.check_link()  # if it holds, the error was on the board's own I2C bus
        if not self._warned_of_sensors:
            self._warned_of_sensors = True
            log.warning("the DMD's board gave no temperature; `spid status` shows when it does", cause="sensor-bus")
        return _BROKEN_SENSOR_C

    def _temperature_limit(self, question: Dev) -> int:
        with _tolerating(Status.NOT_CONFIGURED, Status.PARM_INVALID, Status.ERROR_COMM):
            return self._ask("AlpDevInquire", question)
        return _USUAL_LIMIT_C

    def _call(self, name: str, *arguments: object) -> None:
        self._alp.call(name, self._device, *arguments)

    def _ask(self, name: str, *arguments: object) -> int:
        return self._alp.ask(name, self._device, *arguments)
