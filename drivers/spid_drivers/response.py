"""Turns volts into light."""

import math
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Floats
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import LUMA, MIRRORS, Geometry
from spid.core.tuning import TUNING
from spid_drivers.calibration import Calibration, Reference
from spid_drivers.flicker import Flicker

_PLAIN = 10  # times the scatter of the dark readings, for light that leaves no doubt
_NOISELESS = 1e-3  # white pixels


@dataclass(frozen=True)
class Exposure:
    """How the rig meets a light that is not the calibration's. By default it is.

    Attributes:
        scale: The factor on the readings.
        lamps: What a reference diode reads, as a share of its calibrated level. It is divided out too.
        mirrors: How many of each pixel's are on for a block's sum.
        range_v: The DAQ's, unless it is the calibrated one.
        burnt_out: The blocks that would clip the detector even so.
        flicker: That which pilots cancel.
    """

    scale: float = 1
    lamps: float = 1
    mirrors: int = MIRRORS**2
    range_v: float | None = None
    burnt_out: tuple[int, ...] = ()
    flicker: Flicker | None = None

    @property
    def white(self) -> float:
        """The share of the calibrated white that readings give as white."""
        return self.lamps / self.scale


def _lighting(volts: Floats, reference: Reference) -> Floats:
    return np.asarray((volts[-1] - reference.offset_v) / reference.level_v)


def steadied(volts: Floats, offsets_v: Floats, reference: Reference | None) -> Floats:
    """The detectors' volts as they would be in steady light. The reference diode, if any, is the last row."""
    light: Floats = volts[: len(offsets_v)] - offsets_v[:, None]
    if not reference:
        return light
    lighting = _lighting(volts, reference)
    if lighting.min() < TUNING.dimmest_reference:
        raise CaptureError(Cause.LIGHT, "the reference diode is dark; switch the lights on, and check its cable")
    light /= lighting
    return light


def unlagged(light: Floats, taps: list[float]) -> Floats:
    """Undo a detector's lag over a play that starts dark."""
    result: Floats = np.convolve(light - light[0], taps)[: len(light)] + light[0]
    return result


class Response:
    """What a calibration says of the detectors. Light is counted in white pixels.

    Attributes:
        flat: `[channel, y, x]`, the reading that each pixel of a white scene gives.
        exposure: That in force.
        lighting: What any reference diode read in the last play, as a share of its calibrated level.
        dark_v, reference_v: The last play's highest volts: of a detector with no mirror on, and of any diode.
    """

    def __init__(self, calibration: Calibration, geometry: Geometry) -> None:
        self._detectors = detectors = calibration.detectors
        self.calibration, self._reference = calibration, calibration.reference
        # The detectors that have yet to bear a file out. A scene may be dark at first, so that can take any time.
        self._unproven = set(range(len(detectors))) if calibration.file else set()
        self._reference_unproven = bool(calibration.file)
        self.flat = np.stack([detector.flat_field(geometry) for detector in detectors])
        self._offsets_v = np.array([detector.offset_v for detector in detectors])
        self._dark_variance = np.array([[detector.dark_variance] for detector in detectors])
        self._variance_per_pixel = np.array([[detector.variance_per_pixel] for detector in detectors])
        self._luma_weights = LUMA**2 if len(detectors) == 3 else np.ones(1)
        self.exposure, self.lighting, self.dark_v, self.reference_v = Exposure(), 1.0, 0.0, 0.0

    @property
    def dark_noise(self) -> float:
        """The standard deviation of a dark reading, which is the difference between a pattern's and a marker's."""
        return math.sqrt(2 * self._dark_variance.mean()) / self.exposure.white

    def light(self, volts: Floats) -> Floats:
        """`[channel, pattern]`, from the volts, `[input, pattern]`, of a play that starts dark and ends twice so.

        Raises:
            CalibrationError: If the first light that an input sees contradicts the calibration's file.
        """
        if self._reference and self._reference_unproven:
            self._check_reference(_lighting(volts, self._reference))
        steady = steadied(volts, self._offsets_v, self._reference)
        self.dark_v = float(np.abs(volts[: len(steady), 0]).max())
        if self._reference:
            lighting = _lighting(volts, self._reference)
            self.lighting, self.reference_v = float(lighting.mean()), float(np.abs(volts[-1]).max())
        light = np.stack([unlagged(v / d.pixel_v, d.lag) for v, d in zip(steady, self._detectors, strict=True)])
        for number in sorted(self._unproven):
            self._check_detector(number, light[number])
        return np.asarray(light * self.exposure.scale)

    def variance(self, readings: Floats, factors: Floats | float = 1) -> Floats:
        """`[pattern]`: that of the noise in the luma of readings, `[channel, pattern]`, with `factors` in them."""
        gain = factors / self.exposure.white
        variances = self._dark_variance * gain**2 + self._variance_per_pixel * gain * readings.clip(0)
        return np.asarray(self._luma_weights @ variances)

    def _check_reference(self, lighting: Floats) -> None:
        if lighting.max() < -TUNING.dimmest_reference:
            raise self.calibration.refusal("the reference diode reads with the opposite sign to reference.level_v")
        self._reference_unproven = bool(lighting.min() < TUNING.dimmest_reference)

    def _check_detector(self, number: int, light: Floats) -> None:
        """A play tells only if its dark ends agree, as they do not when out of step, and all else lies to one side."""
        detector, ends = self._detectors[number], light[[0, -2, -1]]
        noise = math.sqrt(detector.dark_variance)
        above, below = float(light.max() - ends.mean()), float(ends.mean() - light.min())
        if max(above, below) < _PLAIN * max(min(above, below), float(np.ptp(ends)), noise, TUNING.least_noise):
            return
        if below > above:
            raise self.calibration.refusal(f"light reads with the opposite sign to detectors.{number}.pixel_v")
        is_exact = noise < _NOISELESS and not any(detector.lag[1:])  # as the file of the `ideal` rig is
        if is_exact and abs(ends[-1] - ends[-2]) > 5 * _NOISELESS:
            raise self.calibration.refusal(f"detectors.{number}.dark_variance states no noise, but dark readings vary")
        self._unproven.remove(number)
