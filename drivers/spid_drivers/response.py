"""Turns volts into light."""

import numpy as np

from spid.core.arrays import Floats
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import LUMA, Geometry
from spid.core.tuning import TUNING
from spid_drivers.calibration import Calibration, Reference


def steadied(volts: Floats, offsets_v: Floats, reference: Reference | None) -> Floats:
    """The detectors' volts as they would be in steady light. The reference diode, if any, is the last row."""
    light: Floats = volts[: len(offsets_v)] - offsets_v[:, None]
    if not reference:
        return light
    lighting = (volts[-1] - reference.offset_v) / reference.level_v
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
        dark_noise: The standard deviation of a dark reading.
    """

    def __init__(self, calibration: Calibration, geometry: Geometry) -> None:
        self._detectors = detectors = calibration.detectors
        self._reference = calibration.reference
        self.flat = np.stack([detector.flat_field(geometry) for detector in detectors])
        self._offsets_v = np.array([detector.offset_v for detector in detectors])
        self._dark_variance = np.array([[detector.dark_variance] for detector in detectors])
        self._variance_per_pixel = np.array([[detector.variance_per_pixel] for detector in detectors])
        self._luma_weights = LUMA**2 if len(detectors) == 3 else np.ones(1)
        # A reading is the difference between a pattern's and a marker's.
        self.dark_noise = float(np.sqrt(2 * self._dark_variance.mean()))

    def light(self, volts: Floats) -> Floats:
        """`[channel, pattern]`, from the volts, `[input, pattern]`, of a play that starts dark."""
        steady = steadied(volts, self._offsets_v, self._reference)
        return np.stack([unlagged(v / d.pixel_v, d.lag) for v, d in zip(steady, self._detectors, strict=True)])

    def variance(self, readings: Floats) -> Floats:
        """`[pattern]`: that of the noise in the luma of these readings, `[channel, pattern]`."""
        return np.asarray(self._luma_weights @ (self._dark_variance + self._variance_per_pixel * readings.clip(0)))
