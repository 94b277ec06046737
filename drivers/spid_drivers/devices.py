"""The DMD and the DAQ as one instrument that shows patterns and returns volts."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.clock import Clock
from spid.core.config import Config
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import cell_list
from spid.core.rig import Library, SoftOptics
from spid_drivers.alp import load_library
from spid_drivers.calibration import Timing
from spid_drivers.daq import Daq
from spid_drivers.dmd import SEGMENTS_IN_FLIGHT, Dmd
from spid_drivers.layout import DARK, Layout
from spid_drivers.remote import remote_options

_READ_S = 0.1  # the longest wait between signs of life
_READ_MARGIN_S = 0.25
_FULL_SCALE = 0.998


@dataclass(frozen=True)
class Vendors:
    """The libraries beneath the drivers, and the clock that they run on."""

    alp: object
    daq_options: object
    clock: Clock
    simulated: bool
    soft_optics: SoftOptics | None = None

    @classmethod
    def real(cls, config: Config) -> Vendors:
        """The vendors' own libraries."""
        return cls(load_library(config.dmd.library), remote_options(config.daq.remote), Clock(), False)


def make_daq(config: Config, options: object) -> Daq:
    """The DAQ that reads the detectors and, after them, the reference diode if there is one."""
    return Daq(config.daq, [*config.detectors, *filter(None, [config.daq.reference])], options)


class Devices:
    """Both devices, with a `library` and the configuration's never-capture zones.

    `on_progress` is called every few tenths of a second while the head works, and may raise to interrupt it.

    Attributes:
        shown: Patterns started so far.
        lit_s: Seconds of display so far.
    """

    timing: Timing

    def __init__(
        self, vendors: Vendors, config: Config, library: Library, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self.clock = vendors.clock
        self.simulated = vendors.simulated
        self._library = library
        self.dmd = Dmd(vendors.alp, config.dmd.serial, Layout(library, ~cell_list(config.zoned)), self.clock)
        self.daq = make_daq(config, vendors.daq_options)
        self._on_progress = on_progress
        self.shown = 0
        self.display_s = 0.0
        self._clip_v = config.daq.clip_v
        self._dmd_ready = False
        self._unread: deque[int] = deque()  # the patterns of each segment whose samples are still to come
        self._volts: list[Floats] = []  # read, but not collected
        self._ends_s: float | None = None  # when the display ends, unless it is known to have

    @property
    def unzoned(self) -> Bools:
        """`[block, cell]`: false inside never-capture zones."""
        return self.dmd.layout.unzoned

    def connect(self) -> None:
        """Open the DAQ afresh, and the DMD if it is new or has failed. `set_timing` must follow."""
        self.daq.connect()
        if not self._dmd_ready:
            self.dmd.connect(self._on_progress)
            self._dmd_ready = True

    def forget_dmd(self) -> None:
        """Make the next `connect` open the DMD afresh."""
        self._dmd_ready = False

    def set_zones(self, config: Config) -> None:
        """Change the never-capture zones. `connect` must follow, and uploads the patterns without them."""
        self.dmd.layout = Layout(self._library, ~cell_list(config.zoned))
        self.forget_dmd()

    def set_timing(self, timing: Timing) -> None:
        """Set both devices' timing, and arm the DAQ."""
        self.timing = timing
        self.dmd.set_timing(timing)
        self.daq.start(timing)

    def set_mask(self, cells: Bools) -> None:
        """Wait for the display to end, though not for its samples, and then write the mask."""
        with self._halting():
            self._finish()
            self.dmd.set_mask(cells)

    def start(self, shapes: Ints, blocks: Ints) -> None:
        """Queue each shape on its block, and return while the last segments play."""
        assert shapes[-1] == DARK, "the last pattern stays on the mirrors"
        with self._halting():
            for segment in self.dmd.segments(shapes, blocks):
                if len(self._unread) == SEGMENTS_IN_FLIGHT:
                    self._read(self._unread[0])
                self.dmd.start(*segment)
                self._unread.append(length := len(segment[0]))
                seconds = length * self.timing.pattern_us * 1e-6
                self._ends_s = max(self._ends_s or 0, self.clock.now()) + seconds
                self.shown, self.display_s = self.shown + length, self.display_s + seconds

    def collect(self, count: int) -> Floats:
        """The means of the next patterns' samples, `[input, pattern]`."""
        with self._halting():
            self._read(count - sum(piece.shape[1] for piece in self._volts))
            if not self._unread:
                self._finish()
                self.daq.check_drained()
        volts = np.hstack(self._volts)
        self._volts = [volts[:, count:]]
        return volts[:, :count]

    def play(self, shapes: Ints, blocks: Ints) -> Floats:
        """`start` and `collect`."""
        self.start(shapes, blocks)
        return self.collect(len(shapes))

    def halt(self) -> None:
        """Darken the DMD at once. The DAQ may be left with samples, which `set_timing` discards."""
        self.dmd.halt()
        self._unread, self._volts, self._ends_s = deque(), [], None

    def close(self) -> None:
        """Darken the DMD and free both devices. Safe to repeat."""
        self.dmd.close()
        self.daq.close()
        self.forget_dmd()

    @contextmanager
    def _halting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.halt()
            if isinstance(error, CaptureError) and error.cause == Cause.SYNCH:
                self.dmd.check_link()  # pulses also stop when the DMD is unplugged
            raise

    def _finish(self) -> None:
        if self._ends_s is not None:
            self.clock.sleep(self._ends_s - self.clock.now())
            self.dmd.finish()
            self._ends_s = None

    def _read(self, patterns: int) -> None:
        period_s = self.timing.pattern_us * 1e-6
        while patterns > 0:
            count = min(max(int(_READ_S / period_s), 1), patterns, self._unread[0])
            volts = self.daq.read(count, count * period_s + _READ_MARGIN_S)
            if max(volts.max(), -volts.min()) >= _FULL_SCALE * min(self.timing.range_v, self._clip_v):
                raise CaptureError(
                    Cause.CLIPPING, "the detector's signal clips; dim the light, or run `spid calibrate`"
                )
            self._volts.append(volts @ np.full(volts.shape[2], 1 / volts.shape[2]))
            patterns, self._unread[0] = patterns - count, self._unread[0] - count
            if not self._unread[0]:
                self._unread.popleft()
            self._on_progress()
