"""A calibration: how to time the samples, and how to turn volts into light."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from spid.core.arrays import Floats
from spid.core.errors import InputError
from spid.core.files import Strict
from spid.core.geometry import BLOCK, SQUARE, Geometry

MOST_SAMPLES = 256
DIMMEST_FLAT = 0.05
TICK_NOISE = 4  # times `calibration.noise`
TYPICAL_PIXELS = BLOCK**2 / 4  # a mid-grey block under a pattern that is half on
MARGIN_US = 2  # after a pattern's last sample
_HEADROOM = 1.25
_POWERS = [(y, degree - y) for degree in range(5) for y in range(degree + 1)]

_Lag = Annotated[list[float], Field(min_length=1, max_length=8)]
_Variance = Annotated[float, Field(ge=0)]


class CalibrationError(InputError):
    """A calibration file that cannot be right, or that this rig cannot run."""


def flat_terms(geometry: Geometry) -> Floats:
    """`[term, y, x]`: the polynomials, up to degree 4, of which a flat field is a sum.

    They belong to the mirrors, so a calibration holds however the picture is turned.
    """
    down, across = geometry.unturned.axes()
    return geometry.turn(np.stack([np.outer(down**y, across**x) for y, x in _POWERS]))


class Pace(Strict):
    """Each pattern is read by `samples` scans of all inputs, `interval_us` apart, from `delay_us` on."""

    pattern_us: Annotated[int, Field(ge=20, le=100_000)]
    delay_us: Annotated[int, Field(ge=1)]
    samples: Annotated[int, Field(ge=1, le=MOST_SAMPLES)]
    interval_us: Annotated[float, Field(gt=0)]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.delay_us + self.samples * self.interval_us >= self.pattern_us:
            raise ValueError("the samples do not fit into the pattern time")
        return self


def interval_for(window_us: float, samples: int, scan_us: float) -> float:
    """The time between samples that spreads them over a window, in periods of a 20 MHz timebase."""
    return max(math.floor(window_us / samples * 20) / 20, scan_us)


class Timing(Pace):
    """A pace, and the DAQ's input range."""

    range_v: Annotated[float, Field(gt=0)]


class Detector(Strict):
    """One input that sees the scene. Light is counted in white pixels."""

    input: str
    pixel_v: float  # negative for an inverting amplifier
    offset_v: float
    lag: _Lag  # the filter that undoes it
    dark_variance: _Variance
    variance_per_pixel: _Variance
    flat: Annotated[list[float], Field(min_length=len(_POWERS), max_length=len(_POWERS))]

    def polynomial(self, geometry: Geometry) -> Floats:
        """`[y, x]`: the flat field as it was fitted."""
        return np.tensordot(np.array(self.flat, np.float32), flat_terms(geometry), 1)

    def flat_field(self, geometry: Geometry = SQUARE) -> Floats:
        """`[y, x]`: the reading that each pixel of a white target gives."""
        return self.polynomial(geometry).clip(DIMMEST_FLAT, 1)


class Reference(Strict):
    """A diode that watches the lighting."""

    input: str
    level_v: float
    offset_v: float


class PacedDetector(Strict):
    """The values of a `Detector` that depend on the pace."""

    lag: _Lag
    dark_variance: _Variance
    variance_per_pixel: _Variance


class Ticks(Strict):
    """What differs in video, which takes noisier readings to have them sooner."""

    timing: Pace
    detectors: list[PacedDetector]


class Calibration(Strict):
    """The whole file."""

    version: Literal[1] = 1
    simulated: bool
    timing: Timing
    detectors: Annotated[list[Detector], Field(min_length=1, max_length=3)]
    reference: Reference | None
    ticks: Ticks | None = None
    pixels: tuple[int, int] = SQUARE.shape  # down and across the mirrors that the flat fields span
    _file: Path | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _ticks_match(self) -> Self:
        if self.ticks and len(self.ticks.detectors) != len(self.detectors):
            raise ValueError("ticks.detectors must have one entry for each of the detectors")
        return self

    def for_ticks(self) -> Calibration:
        """The calibration for video: the same, at its faster timing if it has one."""
        if not self.ticks:
            return self
        pairs = zip(self.detectors, self.ticks.detectors, strict=True)
        detectors = [detector.model_copy(update=dict(paced)) for detector, paced in pairs]
        timing = self.timing.model_copy(update=dict(self.ticks.timing))
        return self.model_copy(update={"timing": timing, "detectors": detectors, "ticks": None})

    def slowed(self, pattern_us: int, scan_us: float) -> Calibration:
        """At a longer pattern time, which adds samples that have settled. So noise and lag fall in proportion."""
        old, window_us = self.timing, pattern_us - self.timing.delay_us - MARGIN_US
        samples = min(int(window_us // scan_us), MOST_SAMPLES)
        timing = {
            "pattern_us": pattern_us,
            "samples": samples,
            "interval_us": interval_for(window_us, samples, scan_us),
        }
        share, fewer = old.samples * old.interval_us / window_us, old.samples / samples
        detectors = [
            detector.model_copy(
                update={
                    "lag": [(n == 0) + (tap - (n == 0)) * share for n, tap in enumerate(detector.lag)],
                    "dark_variance": detector.dark_variance * max(share, fewer),
                    "variance_per_pixel": detector.variance_per_pixel * share,
                }
            )
            for detector in self.detectors
        ]
        return self.model_copy(update={"timing": old.model_copy(update=timing), "detectors": detectors, "ticks": None})

    def noise(self, white: float = 1) -> float:
        """That of a typical reading, in white pixels, when this share of the calibrated light counts as white."""
        variances = [d.dark_variance / white**2 + d.variance_per_pixel * TYPICAL_PIXELS / white for d in self.detectors]
        return math.sqrt(sum(variances) / len(variances))

    def by_key(self) -> dict[str, Calibration]:
        """The calibration at each of its timings, by what the file's keys for that timing begin with."""
        return {"": self} | ({"ticks.": self.for_ticks()} if self.ticks else {})

    @property
    def file(self) -> Path | None:
        """Where it was read from, unless it has just been measured."""
        return self._file

    def read_from(self, path: Path) -> Calibration:
        """The same, with its `file`."""
        stored = self.model_copy()
        stored._file = path
        return stored

    def refusal(self, problem: str) -> CalibrationError:
        """The error for a problem with its file."""
        return CalibrationError(f"{self._file}: {problem}; run `spid calibrate` again")

    def widened(self, brightest: float, ranges_v: Sequence[float], clip_v: float) -> Calibration:
        """With the input range for a pattern that lights `brightest` pixels, where calibration lit only a block."""
        needed_v = max(_HEADROOM * brightest * abs(d.pixel_v) + abs(d.offset_v) for d in self.detectors)
        if needed_v > (limit_v := min(ranges_v[-1], clip_v)):
            raise InputError(
                f"this bundle's patterns span the view, and would give {needed_v:.3g} V where {limit_v:g} V clips; "
                f"lower the detector's gain {needed_v / limit_v:.2g} times or more, and run `spid calibrate`"
            )
        return self.in_range(max(min(r for r in ranges_v if r >= needed_v), self.timing.range_v))

    def in_range(self, range_v: float) -> Calibration:
        """With another input range."""
        louder = max(range_v / self.timing.range_v, 1) ** 2  # a DAQ's own noise grows with its range
        timing = self.timing.model_copy(update={"range_v": range_v})
        ticks = self.ticks and self.ticks.model_copy(update={"detectors": _noisier(self.ticks.detectors, louder)})
        return self.model_copy(update={"timing": timing, "detectors": _noisier(self.detectors, louder), "ticks": ticks})


def _noisier[D: (Detector, PacedDetector)](detectors: list[D], factor: float) -> list[D]:
    return [d.model_copy(update={"dark_variance": d.dark_variance * factor}) for d in detectors]
