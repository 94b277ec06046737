"""Automatic exposure: keeps the readings at their usual size, inside the DAQ's range, and above the noise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.config import CalibrationSettings
from spid.core.errors import CaptureError, Cause, ReadingsError
from spid.core.geometry import BLOCK, MIRRORS
from spid.core.tuning import TUNING
from spid_drivers.calibration import TICK_NOISE, Calibration
from spid_drivers.devices import Devices
from spid_drivers.flicker import find_flicker, probe_length
from spid_drivers.layout import THINNED
from spid_drivers.response import Exposure

Flash = Callable[[Bools, Ints], Floats]
"""As `Rig.flash`, through the gate."""

_MOST_SCALE = 256
_BLACK = 1e-5  # of white; only a rig without noise reads so little
_NARROWING = 4  # with less amplification, the DAQ keeps at least its calibrated range
_BURNT_S = 1  # between looks at the blocks that are burnt out
_TOO_BRIGHT = "there is too much light, and the detector clips; stop the lens down or lower the gain, and calibrate"


class _MisexposedError(ReadingsError):
    """The exposure does not suit the light that has just been read."""


def _differ(first: float, second: float, factor: float) -> bool:
    return not 1 / factor < first / second < factor


class AutoExposure:
    """Sets connected devices up for each frame. It learns the light from the sums that the gate reads anyway.

    Unless it `is_on`, it adjusts only when told to `examine` the light.
    """

    def __init__(
        self, devices: Devices, calibration: Calibration, settings: CalibrationSettings, is_on: bool = True
    ) -> None:
        self._devices, self._settings, self._is_on, self._ticks = devices, settings, is_on, False
        self._paces = [calibration.for_ticks(), calibration]
        daq, pattern_us = devices.daq, calibration.timing.pattern_us
        while pattern_us < settings.longest_pattern_us and daq.abilities.burst != "none":
            pattern_us = min(pattern_us * 3 // 2, settings.longest_pattern_us)
            self._paces.append(calibration.slowed(pattern_us, daq.scan_us))
        self._block_v = np.array([[abs(detector.pixel_v) * BLOCK**2] for detector in calibration.detectors])
        self._applied = Exposure(), False
        devices.set_calibration(calibration)
        if is_on:
            devices.on_sums = self._note
        self.reset()

    def reset(self) -> None:
        """Expect the light of the calibration."""
        self.exposure = Exposure()
        self._light: Floats = np.zeros((len(self._block_v), self._devices.geometry.blocks))  # as shares of white
        self._suited_s, self._caution = np.inf, 1.0
        self._looked_s = self._clipped_s = self._bright_s = -np.inf

    @property
    def brightest(self) -> float:
        """The light of the brightest block, as a share of the calibrated white."""
        return float(self._light.mean(axis=0).max())

    def prepare(self, ticks: bool, flash: Flash, restart: bool = False) -> float:
        """Between frames, follow the light. Give the factor by which that changes the readings."""
        self._ticks, before, now_s = ticks, self.exposure, self._devices.clock.now()
        self._apply(restart)
        if before.burnt_out and now_s > self._looked_s + _BURNT_S:
            self._measure(flash, thinly=True)
            self._adjust()
        elif now_s > self._suited_s + TUNING.exposure_s:
            self._adjust()
        if before.flicker and self._devices.flicker_depth < TUNING.least_flicker / 2:
            self.exposure = replace(self.exposure, flicker=None)
        self._apply()
        return self.exposure.scale / before.scale

    def explains(self, error: ReadingsError, flash: Flash) -> bool:
        """After a fault: whether the light has changed, so that another try is worth while.

        Raises:
            CaptureError: If the light is past following.
        """
        if not self._is_on:
            return False
        if isinstance(error, _MisexposedError):
            self._adjust()
            return True
        before, light, clipped = self.exposure, float(self._light.sum()), error.cause == Cause.CLIPPING
        if clipped:  # if it is again, the light is uneven within a block or in time
            again, self._clipped_s = self._devices.clock.now() < self._clipped_s + _BURNT_S, self._devices.clock.now()
            self._caution = min(self._caution * TUNING.exposure_step, 2) if again else 1
        try:
            self.examine(flash, clipped)
        except CaptureError as other:
            if other.cause in (Cause.CLIPPING, Cause.LIGHT):
                raise
            return False
        after, stepped = self.exposure, light and _differ(float(self._light.sum()) + _BLACK, light, TUNING.headroom)
        return bool(clipped or stepped or after.scale != before.scale or bool(after.flicker) != bool(before.flicker))

    def examine(self, flash: Flash, clipped: bool = False) -> None:
        """Measure the light and its flicker, without relying on either, and adjust to them.

        Raises:
            CaptureError: If the light is past following.
        """
        try:
            self._measure(flash, clipped)
        except ReadingsError:
            self._measure(flash, thinly=True)
        self._adjust()
        pattern_s, block = self._devices.timing.pattern_us * 1e-6, self._light.mean(axis=0).argmax()
        on = np.r_[False, np.ones(probe_length(pattern_s), bool), False, False]
        light = self._devices.response.light(flash(on, np.full(len(on), block))).mean(axis=0)
        flicker = find_flicker(light[1:-2] - light[0], pattern_s)
        if flicker and flicker.longest_pattern_us < self._paces[0].timing.pattern_us:
            raise flicker.refusal()
        self.exposure, self._devices.flicker_depth = replace(self.exposure, flicker=flicker), np.inf
        self._apply()

    def _measure(self, flash: Flash, thinly: bool) -> None:
        """Read every block. `thinly`, that takes the fewest mirrors and the widest range."""
        devices, exposure = self._devices, replace(self.exposure, burnt_out=())
        if thinly:
            exposure = replace(exposure, mirrors=min(THINNED), range_v=devices.daq.abilities.ranges_v[-1])
        devices.set_calibration(self._calibration(exposure), exposure)
        blocks = np.r_[np.arange(devices.geometry.blocks).repeat(2), 0, 0]
        try:
            light = devices.response.light(flash(np.r_[np.arange(len(blocks) - 2) % 2 == 1, False, False], blocks))
        except ReadingsError:
            if thinly:
                raise CaptureError(Cause.CLIPPING, _TOO_BRIGHT) from None
            raise
        steps = (light[:, 1:-2:2] - light[:, :-2:2]) * MIRRORS**2 / exposure.mirrors
        self._light, self._looked_s = self._in_white(steps), devices.clock.now()

    def _in_white(self, sums: Floats) -> Floats:
        return np.asarray(sums.clip(0) * self._devices.response.lighting / self.exposure.scale / BLOCK**2)

    def _note(self, sums: Floats, seen: Bools) -> None:
        seen = seen & ~np.isin(np.arange(len(seen)), self.exposure.burnt_out)
        light = self._in_white(sums[:, seen])
        self._light *= (light.sum() + _BLACK) / (self._light[:, seen].sum() + _BLACK)  # the others go with these
        self._light[:, seen] = light
        now, wanted = self.exposure, self._metered(self.exposure)
        changes, now_s = ((wanted.white, now.white), (wanted.lamps, now.lamps)), self._devices.clock.now()
        is_far = any(_differ(*change, TUNING.exposure_leaps[self._ticks]) for change in changes)
        if is_brighter := wanted.white > now.white:
            self._bright_s = now_s
        if wanted == now:
            self._suited_s = np.inf
        # Light that has just been bright may be so again, and then two exposures would take turns for ever.
        elif (is_far or not self._ticks) if is_brighter else (is_far and now_s > self._bright_s + TUNING.exposure_s):
            raise _MisexposedError(Cause.LIGHT, "the light changes faster than exposure can follow; steady it")
        else:
            self._suited_s = min(self._suited_s, now_s)

    def _metered(self, now: Exposure) -> Exposure:
        """With the scale that the light calls for, unless the present one will do."""
        lighting, (low, high) = self._devices.response.lighting, TUNING.usual_light
        lamps = lighting if _differ(lighting, now.lamps, TUNING.exposure_step) else now.lamps
        lamps = lamps if _differ(lamps, 1, TUNING.headroom) else 1
        blocks = np.sort(np.delete(self._light.mean(axis=0), now.burnt_out)) * lamps / lighting
        top, room, white = blocks[-1], blocks[int(TUNING.room_share * len(blocks))], lamps / now.scale
        wanted = min(top / TUNING.aimed_light, max(room / TUNING.room_light, 1))
        wanted = 1 if low <= top <= high or top < _BLACK else max(float(wanted), 1 / _MOST_SCALE)
        if low <= top / white <= high or not _differ(wanted, white, TUNING.exposure_step):
            return replace(now, lamps=lamps)
        return replace(now, scale=lamps / wanted, lamps=lamps)

    def _adjust(self) -> None:
        """Choose the exposure for the light as it was last read."""
        devices, response = self._devices, self._devices.response
        ranges_v, sums_v = devices.daq.abilities.ranges_v, (self._light * self._block_v).max(axis=0) * self._caution
        room_v = min(ranges_v[-1], devices.clip_v) - TUNING.headroom * response.dark_v
        # Every pattern but a block's sum has half of its mirrors on, so only the sums need thinning.
        burnt_out = sums_v / 2 > room_v
        if burnt_out.mean() > 1 / 2:
            raise CaptureError(Cause.CLIPPING, _TOO_BRIGHT)
        exposure = self._metered(replace(self.exposure, burnt_out=tuple(np.flatnonzero(burnt_out).tolist())))
        peak_v, calibrated_v = float(sums_v[~burnt_out].max()), self._paces[0].timing.range_v
        mirrors = MIRRORS**2 if TUNING.headroom * peak_v < room_v else max(THINNED)
        white_v = max(peak_v, float(self._block_v.max()) * exposure.white)
        needed_v = TUNING.headroom * max(white_v + response.dark_v, response.reference_v)
        needed_v = max(needed_v, calibrated_v * (exposure.white * _NARROWING > 1))
        range_v = next((volts for volts in ranges_v if volts >= needed_v), ranges_v[-1])
        self.exposure = replace(exposure, mirrors=mirrors, range_v=None if range_v == calibrated_v else range_v)
        self._suited_s = np.inf
        self._apply(restart=True)

    def _calibration(self, exposure: Exposure) -> Calibration:
        """At the fastest pace that is quiet enough."""
        paces = self._paces[not self._ticks :]
        aim = max(self._settings.noise * (TICK_NOISE if self._ticks else 1), paces[0].noise())
        if flicker := exposure.flicker:
            paces = [pace for pace in paces if pace.timing.pattern_us <= flicker.longest_pattern_us] or self._paces[:1]
        pace = next((p for p in paces if p.noise(exposure.white) <= TUNING.exposure_noise * aim), paces[-1])
        return pace.in_range(exposure.range_v) if exposure.range_v else pace

    def _apply(self, restart: bool = False) -> None:
        devices = self._devices
        if restart or (self.exposure, self._ticks) != self._applied or devices.exposure != self.exposure:
            devices.set_calibration(self._calibration(self.exposure), self.exposure)
            self._applied = self.exposure, self._ticks
