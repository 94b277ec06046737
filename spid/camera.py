"""A camera from start to shutdown: devices, calibration, the loop, and recovery from faults."""

from collections.abc import Callable
from functools import partial
from typing import Self

import structlog

from spid.calibration import load_calibration
from spid.config import Config
from spid.drivers.calibrator import Calibrator
from spid.drivers.head import Head, Vendors
from spid.drivers.rig import CalibratedRig
from spid.errors import CaptureError, Cause
from spid.imaging.bundle import load_bundle
from spid.imaging.loop import Loop
from spid.imaging.policies import make_policy
from spid.wire import Frame

_RESTS_S = (0, 0.05, 0.2, 0.5, 1, 2)
_MOST_MODEL_FAULTS = 5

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
        self._make_policy = partial(make_policy, self.bundle, config, vendors.soft_optics)
        self._failures: list[Cause] = []
        stored = None
        if config.calibration.file or not vendors.simulated:
            stored = load_calibration(config, vendors.simulated)
        self.head = Head(vendors, config, self._make_policy().shapes(), on_progress)
        try:
            self.head.connect()
            self.calibration = stored or Calibrator(self.head, config).run()
            self.head.set_timing(self.calibration.timing)
        except BaseException:
            self.head.close()
            raise
        self._working = True
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the scene."""
        self._loop = Loop(CalibratedRig(self.head, self.calibration), self._make_policy())

    def change(self, config: Config) -> None:
        """Take up another name, rate or `[privacy]` table from the next frame on."""
        if config.privacy.zones != self.config.privacy.zones:
            self.head.set_zones(config.privacy.zones)
            self._loop.move_to(CalibratedRig(self.head, self.calibration))
            self._working = False
        self.config = config

    def take(self) -> Frame:
        """Take the next frame. A dropped one uses up its number, so that subscribers see the gap.

        Raises:
            CaptureError: If the frame was dropped. The DMD is dark.
        """
        self.seq += 1
        try:
            if not self._working:
                self.head.connect()
                self.head.set_timing(self.calibration.timing)
                self._loop.distrust()
            self._working = False
            self.head.dmd.check_temperatures()
            frame = self._loop.take(self.seq - 1, self.config)
        except CaptureError as error:
            if error.cause == Cause.DMD:
                self.head.forget_dmd()
            self._failures = [*self._failures[-_MOST_MODEL_FAULTS:], error.cause]
            log.warning("frame dropped", seq=self.seq - 1, cause=error.cause.value, reason=str(error))
            raise
        self._working, self._failures = True, []
        return frame

    @property
    def late_targets(self) -> int:
        """The frames so far in which a new target was recognised only after too much of it had been measured."""
        return self._loop.late_targets

    @property
    def retry_after_s(self) -> float:
        """How long to rest before the next `take`. It grows while frames keep failing."""
        return _RESTS_S[min(len(self._failures), len(_RESTS_S) - 1)]

    @property
    def model_is_broken(self) -> bool:
        """Whether a model has failed so often in a row that only a restart can help."""
        return self._failures.count(Cause.MODEL) >= _MOST_MODEL_FAULTS

    def close(self) -> None:
        """Darken the DMD and free the devices. Safe to repeat."""
        self.head.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
