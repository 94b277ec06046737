"""The DMD and the DAQ as one instrument that shows patterns and returns volts."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spid.arrays import Bools, Floats, Ints
from spid.calibration import Timing
from spid.clock import Clock
from spid.config import Config, Zone
from spid.drivers.alp import load_library
from spid.drivers.daq import Daq
from spid.drivers.dmd import SEGMENTS_IN_FLIGHT, Dmd
from spid.drivers.layout import DARK, Layout
from spid.drivers.remote import remote_options
from spid.errors import CaptureError, Cause
from spid.imaging.geometry import cell_list, cells_under
from spid.imaging.rig import SoftOptics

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
    def real(cls, config: Config) -> "Vendors":
        """The vendors' own libraries."""
        remote = config.daq.remote
        return cls(load_library(config.dmd.library), remote and remote_options(remote), Clock(), False)


def make_daq(config: Config, options: object) -> Daq:
    """The DAQ that reads the detectors and, after them, the reference diode if there is one."""
    return Daq(config.daq, [*config.detectors, *filter(None, [config.daq.reference])], options)


def _outside(zones: Sequence[Zone]) -> Bools:
    return ~cell_list(cells_under(zone.box for zone in zones))


class Head:
    """Both devices, with a library of `shapes` and the configuration's never-capture zones.

    `on_progress` is called every few tenths of a second while the head works, and may raise to interrupt it.

    Attributes:
        shown: Patterns started so far.
        lit_s: Seconds of display so far.
    """

    timing: Timing

    def __init__(
        self, vendors: Vendors, config: Config, shapes: Bools, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self.clock = vendors.clock
        self.simulated = vendors.simulated
        self._shapes = shapes
        self.dmd = Dmd(vendors.alp, config.dmd.serial, Layout(shapes, _outside(config.privacy.zones)), self.clock)
        self.daq = make_daq(config, vendors.daq_options)
        self._on_progress = on_progress
        self.shown = 0
        self.lit_s = 0.0
        self._clip_v = config.daq.clip_v
        self._dmd_ready = False

    @property
    def lit(self) -> Bools:
        """`[block, cell]`: false inside never-capture zones."""
        return self.dmd.layout.lit

    def connect(self) -> None:
        """Open the DAQ afresh, and the DMD if it is new or has failed. `set_timing` must follow."""
        self.daq.connect()
        if not self._dmd_ready:
            self.dmd.connect(self._on_progress)
            self._dmd_ready = True

    def forget_dmd(self) -> None:
        """Make the next `connect` open the DMD afresh."""
        self._dmd_ready = False

    def set_zones(self, zones: Sequence[Zone]) -> None:
        """Change the never-capture zones. `connect` must follow, and uploads the patterns without them."""
        self.dmd.layout = Layout(self._shapes, _outside(zones))
        self.forget_dmd()

    def set_timing(self, timing: Timing) -> None:
        """Set both devices' timing, and arm the DAQ."""
        self.timing = timing
        self.dmd.set_timing(timing)
        self.daq.start(timing)

    def play(self, shapes: Ints, blocks: Ints) -> Floats:
        """Show each shape on its block, and give the mean of its samples, `[input, pattern]`."""
        assert shapes[-1] == DARK, "the last pattern stays on the mirrors"
        pieces: list[Floats] = []
        queued: deque[int] = deque()
        try:
            for length in self.dmd.start(shapes, blocks):
                self.shown += length
                self.lit_s += length * self.timing.pattern_us * 1e-6
                queued.append(length)
                if len(queued) == SEGMENTS_IN_FLIGHT:
                    pieces += self._read(queued.popleft())
            pieces += self._read(sum(queued))
            self.dmd.finish()
            self.daq.check_drained()
        except BaseException as error:
            self.dmd.halt()
            if isinstance(error, CaptureError) and error.cause == Cause.SYNCH:
                self.dmd.check_link()  # pulses also stop when the DMD is unplugged
            raise
        return np.hstack(pieces)

    def close(self) -> None:
        """Darken the DMD and free both devices. Safe to repeat."""
        self.dmd.close()
        self.daq.close()
        self.forget_dmd()

    def _read(self, patterns: int) -> list[Floats]:
        period_s = self.timing.pattern_us * 1e-6
        most, pieces = max(int(_READ_S / period_s), 1), []
        for first in range(0, patterns, most):
            count = min(most, patterns - first)
            volts = self.daq.read(count, count * period_s + _READ_MARGIN_S)
            if max(volts.max(), -volts.min()) >= _FULL_SCALE * min(self.timing.range_v, self._clip_v):
                raise CaptureError(
                    Cause.CLIPPING, "the detector's signal clips; dim the light, or run `spid calibrate`"
                )
            pieces.append(volts @ np.full(volts.shape[2], 1 / volts.shape[2]))
            self._on_progress()
        return pieces
