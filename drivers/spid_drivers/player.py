"""Plays patterns on the DMD, and collects their volts from the DAQ."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.errors import CaptureError, Cause, ReadingsError
from spid_drivers.devices import Devices
from spid_drivers.dmd import SEGMENTS_IN_FLIGHT
from spid_drivers.layout import DARK

_READ_S = 0.1  # the longest wait between signs of life
_READ_MARGIN_S = 0.25
_FULL_SCALE = 0.998


class Player:
    """Keeps the DMD's queue fed, and the samples in step with the patterns. Any error darkens the DMD."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._unread: deque[int] = deque()  # the patterns of each segment whose samples are still to come
        self._volts: list[Floats] = []  # read, but not collected
        self._ends_s: float | None = None  # when the display ends, unless it is known to have

    def set_mask(self, cells: Bools) -> None:
        """Wait for the display to end, though not for its samples, and then write the mask."""
        with self._halting():
            self._finish()
            self._devices.dmd.set_mask(cells)

    def start(self, shapes: Ints, blocks: Ints) -> None:
        """Queue each shape on its block, and return while the last segments play."""
        assert shapes[-1] == DARK, "the last pattern stays on the mirrors"
        with self._halting():
            for segment in self._devices.dmd.segments(shapes, blocks):
                if len(self._unread) == SEGMENTS_IN_FLIGHT:
                    self._read(self._unread[0])
                self._devices.dmd.start(*segment)
                self._unread.append(length := len(segment[0]))
                seconds = length * self._devices.timing.pattern_us * 1e-6
                self._ends_s = max(self._ends_s or 0, self._devices.clock.now()) + seconds
                self._devices.shown += length
                self._devices.display_s += seconds

    def collect(self, count: int) -> Floats:
        """The means of the next patterns' samples, `[input, pattern]`."""
        with self._halting():
            self._read(count - sum(piece.shape[1] for piece in self._volts))
            if not self._unread:
                self._finish()
                self._devices.daq.check_drained()
        volts = np.hstack(self._volts)
        self._volts = [volts[:, count:]]
        return volts[:, :count]

    def play(self, shapes: Ints, blocks: Ints) -> Floats:
        """`start` and `collect`."""
        self.start(shapes, blocks)
        return self.collect(len(shapes))

    def halt(self) -> None:
        """Darken the DMD at once. The DAQ may be left with samples, which `set_timing` discards."""
        self._devices.dmd.halt()
        self._unread, self._volts, self._ends_s = deque(), [], None

    @contextmanager
    def _halting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.halt()
            if isinstance(error, CaptureError) and error.cause == Cause.SYNCH:
                self._devices.dmd.check_link()  # pulses also stop when the DMD is unplugged
            raise

    def _finish(self) -> None:
        if self._ends_s is not None:
            self._devices.clock.sleep(self._ends_s - self._devices.clock.now())
            self._devices.dmd.finish()
            self._ends_s = None

    def _read(self, patterns: int) -> None:
        period_s = self._devices.timing.pattern_us * 1e-6
        while patterns > 0:
            count = min(max(int(_READ_S / period_s), 1), patterns, self._unread[0])
            volts = self._devices.daq.read(count, count * period_s + _READ_MARGIN_S)
            if max(volts.max(), -volts.min()) >= _FULL_SCALE * min(self._devices.timing.range_v, self._devices.clip_v):
                raise ReadingsError(Cause.CLIPPING, "the detector's signal clips; dim the light, or lower its gain")
            self._volts.append(volts @ np.full(volts.shape[2], 1 / volts.shape[2]))
            patterns, self._unread[0] = patterns - count, self._unread[0] - count
            if not self._unread[0]:
                self._unread.popleft()
            self._devices.on_progress()
