"""A camera from start to shutdown: devices, calibration, the loop, and recovery from faults."""

from collections.abc import Callable
from types import TracebackType
from typing import Self

import structlog

from spid.calibration import load_calibration
from spid.config import Config
from spid.drivers.calibrator import Calibrator
from spid.drivers.head import Head, Vendors
from spid.drivers.rig import CalibratedRig
from spid.errors import CaptureError, Cause, InputError
from spid.imaging.bundle import Bundle, load_bundle
from spid.imaging.coding import ladder_shapes
from spid.imaging.ladder import Ladder
from spid.imaging.loop import Loop
from spid.wire import Frame

log = structlog.get_logger()


class Camera:
    """Takes frames. After a fault, the next `take` restores the devices first.

    A simulated rig must show its white target while this is built: it is calibrated then, unless the configuration
    names a calibration file.
    """

    def __init__(self, config: Config, vendors: Vendors, on_progress: Callable[[], None] = lambda: None) -> None:
        self.config = config
        self.bundle = load_bundle(config.model, config.runtime)
        self.seq = 0
        stored = None
        if config.calibration.file or not vendors.simulated:
            stored = load_calibration(config, vendors.simulated)
        self.head = Head(vendors, config, ladder_shapes())
        self.head.on_progress = on_progress
        self._working = False
        try:
            if not self.head.lit.any():
                raise InputError("the never-capture zones cover the whole frame; make them smaller")
            self.head.connect()
            self.rig = CalibratedRig(self.head, stored or Calibrator(self.head, config).run())
        except BaseException:
            self.head.close()
            raise
        self.start_afresh()

    def start_afresh(self, config: Config | None = None, bundle: Bundle | None = None) -> None:
        """Forget the scene, and take up settings that do not concern the devices."""
        self.config, self.bundle = config or self.config, bundle or self.bundle
        self._loop = Loop(self.rig, Ladder(self.bundle), self.config)

    def take(self) -> Frame:
        """Take the next frame. A dropped one uses up its number, so that subscribers see the gap.

        Raises:
            CaptureError: If the frame was dropped. The DMD is dark.
        """
        self.seq += 1
        try:
            if not self._working:
                self.head.connect()
                self.head.set_timing(self.rig.calibration.timing)
                self._loop.distrust()
            self._working = False
            self.head.dmd.check_temperatures()
            frame = self._loop.take(self.seq - 1)
        except CaptureError as error:
            if error.cause == Cause.DMD:
                self.head.forget_dmd()
            log.warning("frame dropped", seq=self.seq - 1, cause=error.cause.value, reason=str(error))
            raise
        self._working = True
        return frame

    def close(self) -> None:
        """Darken the DMD and free the devices. Safe to repeat."""
        self.head.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()
