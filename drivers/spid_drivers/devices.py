"""Opens, times and closes the DMD and the DAQ together. Nothing here shows a pattern."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from spid.core.arrays import Bools, Floats
from spid.core.clock import Clock
from spid.core.config import Config, with_options
from spid.core.geometry import cell_list
from spid.core.rig import Library
from spid.sensing.sampling import SoftOptics
from spid_drivers.alp import load_library
from spid_drivers.calibration import Calibration, Timing
from spid_drivers.daq import Daq
from spid_drivers.dmd import Dmd, ask_format
from spid_drivers.layout import Layout
from spid_drivers.remote import remote_options
from spid_drivers.response import Exposure, Response


@dataclass(frozen=True)
class Vendors:
    """The libraries beneath the drivers, and the clock that they run on."""

    alp: object
    daq_options: object
    clock: Clock
    simulated: bool
    soft_optics: SoftOptics | None = None
    scene_start_s: Callable[[], float | None] = lambda: None  # when a simulated scene began
    scene_is_still: Callable[[], bool] = lambda: False  # whether it is a photo, which gives finished frames

    @classmethod
    def real(cls, config: Config) -> Vendors:
        """The vendors' own libraries."""
        return cls(load_library(config.dmd.library), remote_options(config.daq.remote), Clock(), False)


def with_dmd_format(config: Config, alp: object) -> Config:
    """The configuration for the DMD that is attached, unless it names a format."""
    return config if config.dmd.format else with_options(config, dmd={"format": ask_format(alp, config.dmd.serial)})


def make_daq(config: Config, options: object) -> Daq:
    """The DAQ that reads the detectors and, after them, the reference diode if there is one."""
    return Daq(config.daq, [*config.detectors, *filter(None, [config.daq.reference])], options)


class Devices:
    """Both devices, with a `library` and the configuration's never-capture zones.

    Attributes:
        on_progress: Called every few tenths of a second while the devices work. It may raise to interrupt them.
        on_sums: Told of the blocks' sums, as for `Rig.meter`.
        flicker_depth: What the pilots last showed.
        shown: Patterns started so far.
        display_s: Seconds of display so far.
    """

    timing: Timing
    response: Response

    def __init__(
        self, vendors: Vendors, config: Config, library: Library, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self.clock, self.simulated, self.on_progress = vendors.clock, vendors.simulated, on_progress
        self.geometry, self.clip_v = config.geometry, config.daq.clip_v
        self._library = library
        self.dmd = Dmd(vendors.alp, config.dmd.serial, self._layout(config), self.clock)
        self.daq = make_daq(config, vendors.daq_options)
        self.on_sums: Callable[[Floats, Bools], None] = lambda sums, seen: None
        self.exposure, self.flicker_depth = Exposure(), 0.0
        self.shown = 0
        self.display_s = 0.0
        self._dmd_ready = False
        self._responses: deque[Response] = deque(maxlen=2)  # for frames and for ticks

    @property
    def unzoned(self) -> Bools:
        """`[block, cell]`: false inside never-capture zones."""
        return self.dmd.layout.unzoned

    def connect(self) -> None:
        """Open the DMD if it is new or has failed, and then the DAQ afresh. `set_timing` must follow."""
        if not self._dmd_ready:
            self.dmd.connect(self.on_progress)
            self._dmd_ready = True
        self.daq.connect(owner=self.dmd.serial)

    def forget_dmd(self) -> None:
        """Make the next `connect` open the DMD afresh."""
        self._dmd_ready = False

    def set_zones(self, config: Config) -> None:
        """Change the never-capture zones. `connect` must follow, and uploads the patterns without them."""
        self.dmd.layout = self._layout(config)
        self.forget_dmd()

    def set_timing(self, timing: Timing) -> None:
        """Set both devices' timing, and arm the DAQ."""
        self.timing = timing
        self.dmd.set_timing(timing)
        self.daq.start(timing)

    def set_calibration(self, calibration: Calibration, exposure: Exposure | None = None) -> None:
        """Take up a calibration's timing, and its way from volts to light. No pattern may be playing or unread.

        Going back to the one before costs no more than `set_timing`.

        Raises:
            CalibrationError: If it is from a file, and these devices cannot keep one of its timings.
        """
        for key, timed in calibration.by_key().items():
            if calibration.file and (problem := self._why_impossible(timed.timing)):
                raise calibration.refusal(f"{key}timing.{problem}")
        if not (response := next((known for known in self._responses if known.calibration == calibration), None)):
            self._responses.append(response := Response(calibration, self.geometry))
        self.response = response
        self.exposure = response.exposure = exposure or Exposure()
        self.set_timing(calibration.timing)

    def close(self) -> None:
        """Darken the DMD and free both devices. Safe to repeat."""
        self.dmd.close()
        self.daq.close()
        self.forget_dmd()

    def _why_impossible(self, timing: Timing) -> str | None:
        daq = self.daq.abilities
        if timing.pattern_us < self.dmd.shortest_pattern_us:
            return f"pattern_us is {timing.pattern_us}, and this DMD needs {self.dmd.shortest_pattern_us} or more"
        if timing.interval_us < self.daq.scan_us * (1 - 1e-9):
            return f"interval_us is {timing.interval_us:g}, and this DAQ needs {self.daq.scan_us:g} or more"
        if timing.samples > 1 and daq.burst == "none":
            return f"samples is {timing.samples}, and this DAQ takes one for each pattern"
        if not any(math.isclose(timing.range_v, volts) for volts in daq.ranges_v):
            return f"range_v is {timing.range_v:g}, and this DAQ has {', '.join(f'{v:g}' for v in daq.ranges_v)}"
        return None

    def _layout(self, config: Config) -> Layout:
        return Layout(self._library, ~cell_list(config.zoned), self.geometry)
