"""The calibrated rig: turns volts into light, and proves that each reading belongs to its pattern."""

import numpy as np

from spid.arrays import Bools, Floats, Ints
from spid.calibration import Calibration, Reference
from spid.drivers.head import Head
from spid.drivers.layout import DARK
from spid.errors import CaptureError, Cause
from spid.imaging.geometry import LUMA
from spid.imaging.rig import MARKER_EVERY, Readings

_DELIVERY_S = 0.02  # the longest that a sample takes to arrive
_SHIFTS = np.array([-2, -1, 1, 2])
_DARK_SMOOTHING = np.ones(9)
_NOISE_LIMIT = 8
_LAG_TOLERANCE = 0.02
_DIMMEST_LIGHTING = 0.1


def steadied(volts: Floats, offsets_v: Floats, reference: Reference | None) -> Floats:
    """The detectors' volts as they would be in steady light. The reference diode, if any, is the last row."""
    light: Floats = volts[: len(offsets_v)] - offsets_v[:, None]
    if not reference:
        return light
    lighting = (volts[-1] - reference.offset_v) / reference.level_v
    if lighting.min() < _DIMMEST_LIGHTING:
        raise CaptureError(Cause.LIGHT, "the reference diode is dark; switch the lights on, and check its cable")
    light /= lighting
    return light


def unlagged(light: Floats, taps: list[float]) -> Floats:
    """Undo a detector's lag over a play that starts dark."""
    result: Floats = np.convolve(light - light[0], taps)[: len(light)] + light[0]
    return result


class CalibratedRig:
    """The `Rig` that the loop runs on, whether the libraries beneath are real or simulated."""

    def __init__(self, head: Head, calibration: Calibration) -> None:
        self.head = head
        self.clock = head.clock
        self.lit = head.lit
        self.calibration = calibration
        detectors = calibration.detectors
        self.flat = np.stack([detector.flat_field() for detector in detectors])
        self._offsets_v = np.array([detector.offset_v for detector in detectors])
        self._dark_variance = np.array([[detector.dark_variance] for detector in detectors])
        self._variance_per_pixel = np.array([[detector.variance_per_pixel] for detector in detectors])
        self._luma_weights = LUMA**2 if len(detectors) == 3 else np.ones(1)
        # A reading is the difference between a pattern's and a marker's.
        self.dark_noise = float(np.sqrt(2 * self._dark_variance.mean()))
        self._quiet_since = 0.0

    @property
    def shown(self) -> int:
        return self.head.shown

    def set_mask(self, cells: Bools) -> None:
        self.head.dmd.set_mask(cells)

    def play(self, shapes: Ints, blocks: Ints) -> Readings:
        before = np.r_[np.arange(0, len(shapes), MARKER_EVERY), len(shapes), len(shapes)]
        markers = before + np.arange(len(before))
        neighbours = np.r_[blocks, blocks[-1:], 0][before]
        volts = self.head.play(np.insert(shapes, before, DARK), np.insert(blocks, before, neighbours))
        self._quiet_since = self.clock.now()
        steady = steadied(volts, self._offsets_v, self.calibration.reference)
        light = np.stack(
            [unlagged(v / d.pixel_v, d.lag) for v, d in zip(steady, self.calibration.detectors, strict=True)]
        )
        self._check_markers(light.mean(axis=0), markers)
        places = np.delete(np.arange(light.shape[1]), markers)
        values = np.stack([row[places] - np.interp(places, markers, _smoothed(row[markers])) for row in light])
        variance = self._luma_weights @ (self._dark_variance + self._variance_per_pixel * values.clip(0))
        return Readings(values, variance)

    def confirm(self) -> None:
        self.clock.sleep(self._quiet_since + _DELIVERY_S - self.clock.now())
        self.head.daq.check_drained()

    def halt(self) -> None:
        self.head.dmd.halt()

    def _check_markers(self, light: Floats, markers: Ints) -> None:
        """A missed and an extra pulse cancel in the count, but between them the dark markers are out of place."""
        around = light[(markers[:, None] + _SHIFTS).clip(0, len(light) - 1)]
        darkest = around.min(axis=1)
        allowed = _NOISE_LIMIT * self.dark_noise + _LAG_TOLERANCE * (around.max(axis=1) - darkest) + 1e-3
        if (light[markers] - darkest > allowed).any():
            raise CaptureError(Cause.SYNCH, "the samples are out of step with the patterns; check the synch cable")


def _smoothed(values: Floats) -> Floats:
    reach = len(_DARK_SMOOTHING) // 2
    sums, counts = (np.convolve(v, _DARK_SMOOTHING)[reach:-reach] for v in (values, np.ones_like(values)))
    return sums / counts
