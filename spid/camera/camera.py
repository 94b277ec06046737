"""A camera from start to shutdown: devices, calibration, the one loop that takes frames, and recovery from faults."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import count, islice
from typing import Any, Self

import structlog

from spid.bundles.loading import load_bundle
from spid.bundles.manifests import LadderManifest, TaskManifest
from spid.camera.assembly import make_calibrator, open_gate
from spid.client.wire import Frame
from spid.core.config import Config
from spid.core.errors import CaptureError, Cause, ReadingsError
from spid.core.tuning import TUNING
from spid.policies.base import Develop, Policy
from spid.policies.registry import is_real_valued, make_policy
from spid.privacy.gate import OnReadings, library_for
from spid.privacy.redaction import FrameRecord, redact
from spid_drivers.calibration_file import load_calibration
from spid_drivers.devices import Devices, Vendors, with_dmd_format
from spid_drivers.exposure import AutoExposure

_RESTS_S = (0, 0.05, 0.2, 0.5, 1, 2)
_LIGHT_REST_S = 1  # so that frames are soon back when the lights come on
_MOST_MODEL_FAULTS = 5
_ATTEMPTS, _EXPOSURES = 10, 5
_TEMPERATURE_S = 0.5  # between readings in ticks

log = structlog.get_logger()


class Camera:
    """Takes frames. After a fault, the next `take` restores the devices first.

    A simulated rig must show its white target while this is built: it is calibrated then, unless the configuration
    names a calibration file. A `policy` is built from the bundle, in place of the one that its manifest names.

    Attributes:
        late_targets: The frames in which a new target was recognised only after too much of it had been measured.
    """

    def __init__(
        self,
        config: Config,
        vendors: Vendors,
        on_progress: Callable[[], None] = lambda: None,
        policy: Callable[[Any], Policy[Any]] | None = None,
    ) -> None:
        self.config = config = with_dmd_format(config, vendors.alp)
        self.bundle = load_bundle(config.model, config.runtime, config.geometry)
        self.seq = self.late_targets = 0
        self._policy = policy(self.bundle) if policy else make_policy(self.bundle, config, vendors.simulated)
        self._soft = vendors.soft_optics if is_real_valued(config, vendors.simulated) else None
        self.check(config)
        self._began_s = self._cool_until_s = 0.0
        self._scene_start_s, self._is_photo = vendors.scene_start_s, vendors.scene_is_still
        self._failures: list[Cause] = []
        stored = None
        if config.calibration.file or not vendors.simulated:
            stored = load_calibration(config, vendors.simulated)
        library = library_for(self.bundle, self._policy.library())
        self.devices = Devices(vendors, config, library, on_progress)
        try:
            with vendors.clock.hurrying() if vendors.simulated else nullcontext():
                self.devices.connect()
                self.calibration = stored or make_calibrator(self.devices, config).run()
            if brightest := library.brightest_whole:
                self.calibration = self.calibration.widened(
                    brightest, self.devices.daq.abilities.ranges_v, config.daq.clip_v
                )
            # A task bundle reads no block's sum, and real-valued patterns bypass the detectors.
            is_automatic = not (isinstance(self.bundle.manifest, TaskManifest) or self._soft)
            self._exposure = AutoExposure(self.devices, self.calibration, config.calibration, is_automatic)
        except BaseException:
            self.devices.close()
            raise
        self._working = True
        self.start_afresh()

    def start_afresh(self, on_readings: OnReadings | None = None) -> None:
        """Forget the scene. `on_readings` is as for `Gate`."""
        self._gate, self._still, self._gain = open_gate(self.devices, on_readings), False, 1.0
        self._exposure.reset()

    def check(self, config: Config) -> None:
        """Make sure that this camera could take frames after a `change` to these settings. Any thread may call this.

        Raises:
            InputError: If it could not.
        """
        self._policy.check(config)

    def change(self, config: Config) -> None:
        """Take up another name, rate or `[privacy]` table from the next frame on."""
        if config.privacy.zones != self.config.privacy.zones:
            self.devices.set_zones(config)
            self._working = False
        self.config = config

    def take(self) -> Frame:
        """Take the next frame. A dropped one uses up its number, so that subscribers see the gap.

        Raises:
            CaptureError: If the frame was dropped. The DMD is dark.
        """
        develop = self.expose()
        try:
            return develop()
        except CaptureError:
            self.halt()
            raise

    def take_patiently(self) -> Frame:
        """As `take`, but outlasting a fault of the hardware for about ten seconds."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return self.take()
            except CaptureError as error:
                if error.cause == Cause.MODEL:
                    raise
                self.devices.clock.sleep(self.rest_s)
        return self.take()

    def watch(self, frames: int | None = None, seconds: float | None = None) -> Iterator[Frame]:
        """Take frames patiently, until there are so many or so much time has passed on the rig's clock."""
        clock = self.devices.clock
        end_s = clock.now() + (seconds or math.inf)
        for _ in islice(count(), frames):
            yield self.take_patiently()
            if clock.now() >= end_s:
                return

    def expose(self) -> Callable[[], Frame]:
        """As `take`, but the result makes the picture, which another thread may do during the next exposure."""
        seq, self.seq = self.seq, self.seq + 1
        tick = isinstance(self.bundle.manifest, LadderManifest) and not self._is_photo()
        self._began_s = self.devices.clock.now()
        try:
            if restart := not self._working:
                self.devices.connect()
                self.halt()
            self._working = False
            if not (tick and self._began_s < self._cool_until_s):
                self.devices.dmd.check_temperatures()
                self._cool_until_s = self._began_s + _TEMPERATURE_S
            develop, record = self._expose_in_any_light(tick, restart)
        except CaptureError as error:
            if error.cause == Cause.DMD:
                self.devices.forget_dmd()
            self._count(seq, error)
            raise
        self._working, self._still = True, record.outcome.still
        self.late_targets += record.outcome.late
        return partial(self._develop, seq, develop, record, self._scene_start_s())

    def _expose_in_any_light(self, tick: bool, restart: bool) -> tuple[Develop, FrameRecord]:
        """A fault that a change of the light explains costs the frame only its start."""
        expose = partial(self._policy.expose, config=self.config)
        attempts = 0
        while True:
            try:
                if (factor := self._exposure.prepare(tick, self._gate.flash, restart)) != 1:
                    self._gate.relight(factor)
                return self._gate.expose(self.bundle, self.config, expose, self._soft, tick)
            except ReadingsError as error:
                self.halt()
                if (attempts := attempts + 1) == _EXPOSURES or not self._exposure.explains(error, self._gate.flash):
                    raise

    def halt(self) -> None:
        """Darken the DMD. The next frame proves the mask, and measures everything afresh."""
        self._gate.halt()
        self._still = False

    def _develop(self, seq: int, develop: Develop, record: FrameRecord, scene_start_s: float | None) -> Frame:
        try:
            frame = redact(develop(), record, seq, self.devices.clock.now(), scene_start_s, self._gain)
        except CaptureError as error:
            self._count(seq, error)
            raise
        self._failures, self._gain = [], frame.header.get("gain", 1)
        return frame

    def _count(self, seq: int, error: CaptureError) -> None:
        self._failures = [*self._failures[-_MOST_MODEL_FAULTS:], error.cause]
        log.warning("frame dropped", seq=seq, cause=error.cause.value, reason=str(error))

    @property
    def rest_s(self) -> float:
        """How long to rest before the next frame. It grows while frames keep failing, and a still scene has some."""
        if not self._working:
            rest_s = _RESTS_S[min(len(self._failures), len(_RESTS_S) - 1)]
            return min(rest_s, _LIGHT_REST_S) if self._failures[-1:] == [Cause.LIGHT] else rest_s
        return max(self._began_s + TUNING.still_period_s - self.devices.clock.now(), 0) if self._still else 0

    @property
    def model_is_broken(self) -> bool:
        """Whether a model has failed so often in a row that only a restart can help."""
        return self._failures.count(Cause.MODEL) >= _MOST_MODEL_FAULTS

    def close(self) -> None:
        """Darken the DMD and free the devices. Safe to repeat."""
        self.devices.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
