"""The calibrated rig: turns volts into light, and proves that each reading belongs to its pattern."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import LUMA
from spid.core.rig import MARKER_EVERY, Pending, Readings, Run
from spid_drivers.calibration import Calibration, Reference
from spid_drivers.devices import Devices
from spid_drivers.layout import DARK

_DELIVERY_S = 0.02  # the longest that a sample takes to arrive
_SHIFTS = np.array([-2, -1, 1, 2])
_DARK_SMOOTHING = np.ones(9)
_NOISE_LIMIT = 8
_LAG_TOLERANCE = 0.02
_DIMMEST_LIGHTING = 0.1
_CONTROL = -3  # its place in a play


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


class _Play:
    """A run among its dark markers. It ends with a marker, the control, and two more markers."""

    def __init__(self, run: Run, control: tuple[int, int] | None) -> None:
        shapes, blocks = run
        numbers = np.arange(len(shapes))
        self.places = numbers + numbers // MARKER_EVERY + 1
        length = len(shapes) + -(-len(shapes) // MARKER_EVERY) + 4
        # A marker belongs to its neighbour's block, so that it lies in the same bank.
        self.shapes, self.blocks = np.full(length, DARK), np.full(length, blocks[-1] if len(blocks) else 0)
        self.blocks[self.places[::MARKER_EVERY] - 1] = blocks[::MARKER_EVERY]
        self.shapes[self.places], self.blocks[self.places] = shapes, blocks
        if control:
            self.shapes[_CONTROL], self.blocks[_CONTROL:] = control
        self.markers = np.append(self.places[::MARKER_EVERY] - 1, length + np.array([-4, -2, -1]))
        self.readings: Readings | None = None


class CalibratedRig:
    """The `Rig` that the loop runs on, whether the libraries beneath are real or simulated."""

    def __init__(self, devices: Devices, calibration: Calibration) -> None:
        self.devices = devices
        self.clock = devices.clock
        self.unzoned = devices.unzoned
        self.calibration = calibration
        detectors = calibration.detectors
        self.flat = np.stack([detector.flat_field() for detector in detectors])
        self._offsets_v = np.array([detector.offset_v for detector in detectors])
        self._dark_variance = np.array([[detector.dark_variance] for detector in detectors])
        self._variance_per_pixel = np.array([[detector.variance_per_pixel] for detector in detectors])
        self._luma_weights = LUMA**2 if len(detectors) == 3 else np.ones(1)
        # A reading is the difference between a pattern's and a marker's.
        self.dark_noise = float(np.sqrt(2 * self._dark_variance.mean()))
        self.pattern_s = calibration.timing.pattern_us * 1e-6
        self._plays: deque[_Play] = deque()
        self._quiet_since, self._aligned = 0.0, False

    @property
    def shown(self) -> int:
        return self.devices.shown

    def set_mask(self, cells: Bools) -> None:
        self.devices.set_mask(cells)

    def start(self, runs: Sequence[Run], control: tuple[int, int] | None = None) -> list[Pending]:
        plays = [_Play(run, control) for run in runs]
        if shown := [play for play in plays if play.places.size]:
            self.devices.start(np.concatenate([p.shapes for p in shown]), np.concatenate([p.blocks for p in shown]))
            self._plays += shown
        return [partial(self._wait_for, play) for play in plays]

    def confirm(self) -> None:
        assert not self._plays
        if not self._aligned:
            self.clock.sleep(self._quiet_since + _DELIVERY_S - self.clock.now())
        self.devices.daq.check_drained()

    def halt(self) -> None:
        self.devices.halt()
        self._plays.clear()

    def _wait_for(self, wanted: _Play) -> Readings:
        while wanted in self._plays:
            play = self._plays.popleft()
            play.readings = self._read(play)
        return wanted.readings or Readings(np.zeros((len(self.flat), 0)), np.zeros(0))

    def _read(self, play: _Play) -> Readings:
        volts = self.devices.collect(len(play.shapes))
        self._quiet_since = self.clock.now()
        steady = steadied(volts, self._offsets_v, self.calibration.reference)
        light = np.stack(
            [unlagged(v / d.pixel_v, d.lag) for v, d in zip(steady, self.calibration.detectors, strict=True)]
        )
        mean, markers, places = light.mean(axis=0), play.markers, play.places
        self._check_markers(mean, markers)
        # A bright control in its own place proves the count, so that `confirm` need not wait for stray samples.
        self._aligned = mean[_CONTROL] - mean[-1] > 4 * _NOISE_LIMIT * self.dark_noise + 1
        values = np.stack([row[places] - np.interp(places, markers, _smoothed(row[markers])) for row in light])
        variance = self._luma_weights @ (self._dark_variance + self._variance_per_pixel * values.clip(0))
        return Readings(values, variance)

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
