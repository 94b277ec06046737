"""The calibration file: how to time the samples, and how to turn volts into light."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from platformdirs import user_state_path
from pydantic import Field, model_validator

from spid.core.arrays import Floats
from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.files import Strict, read_document
from spid.core.geometry import SQUARE, Geometry

MOST_SAMPLES = 256
DIMMEST_FLAT = 0.05
_HEADROOM = 1.25
_POWERS = [(y, degree - y) for degree in range(5) for y in range(degree + 1)]


def flat_terms(geometry: Geometry) -> Floats:
    """`[term, y, x]`: the polynomials, up to degree 4, of which a flat field is a sum."""
    down, across = geometry.axes()
    return np.stack([np.outer(down**y, across**x) for y, x in _POWERS])


class Timing(Strict):
    """Each pattern is read by `samples` scans of all inputs, `interval_us` apart, from `delay_us` on."""

    pattern_us: Annotated[int, Field(ge=20, le=100_000)]
    delay_us: Annotated[int, Field(ge=1)]
    samples: Annotated[int, Field(ge=1, le=MOST_SAMPLES)]
    interval_us: Annotated[float, Field(gt=0)]
    range_v: Annotated[float, Field(gt=0)]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.delay_us + self.samples * self.interval_us >= self.pattern_us:
            raise ValueError("the samples do not fit into the pattern time")
        return self


class Detector(Strict):
    """One input that sees the scene. Light is counted in white pixels."""

    input: str
    pixel_v: float  # negative for an inverting amplifier
    offset_v: float
    lag: Annotated[list[float], Field(min_length=1, max_length=8)]  # the filter that undoes it
    dark_variance: Annotated[float, Field(ge=0)]
    variance_per_pixel: Annotated[float, Field(ge=0)]
    flat: Annotated[list[float], Field(min_length=len(_POWERS), max_length=len(_POWERS))]

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.pixel_v == 0:
            raise ValueError("pixel_v must not be zero")
        return self

    def flat_field(self, geometry: Geometry = SQUARE) -> Floats:
        """`[y, x]`: the reading that each pixel of a white target gives."""
        return np.tensordot(np.array(self.flat, np.float32), flat_terms(geometry), 1).clip(DIMMEST_FLAT, 1)


class Reference(Strict):
    """A diode that watches the lighting."""

    input: str
    level_v: float
    offset_v: float


class Calibration(Strict):
    """The whole file."""

    version: Literal[1] = 1
    simulated: bool
    timing: Timing
    detectors: Annotated[list[Detector], Field(min_length=1, max_length=3)]
    reference: Reference | None

    def widened(self, brightest: float, ranges_v: Sequence[float], clip_v: float) -> Calibration:
        """With the input range for a pattern that lights `brightest` pixels, where calibration lit only a block."""
        needed_v = max(_HEADROOM * brightest * abs(d.pixel_v) + abs(d.offset_v) for d in self.detectors)
        if needed_v > (limit_v := min(ranges_v[-1], clip_v)):
            raise InputError(
                f"this bundle's patterns span the view, and would give {needed_v:.3g} V where {limit_v:g} V clips; "
                f"lower the detector's gain {needed_v / limit_v:.2g} times or more, and run `spid calibrate`"
            )
        range_v = max(min(r for r in ranges_v if r >= needed_v), self.timing.range_v)
        louder = (range_v / self.timing.range_v) ** 2  # a DAQ's own noise grows with its range
        detectors = [d.model_copy(update={"dark_variance": d.dark_variance * louder}) for d in self.detectors]
        timing = self.timing.model_copy(update={"range_v": range_v})
        return self.model_copy(update={"timing": timing, "detectors": detectors})


def calibration_path(config: Config, simulated: bool) -> Path:
    """The file that the configuration names, or the default for its mode."""
    name = f"{config.rig if simulated else 'calibration'}-{'colour' if config.colour else 'grey'}.json"
    return config.calibration.file or user_state_path("spid", appauthor=False) / name


def load_calibration(config: Config, simulated: bool) -> Calibration:
    """Read the calibration, and check that it is for this rig."""
    path = calibration_path(config, simulated)
    if not path.exists():
        raise InputError(f"{path} does not exist; run `spid calibrate` with the same configuration first")
    calibration = read_document(Calibration, path, json.loads)
    if calibration.simulated != simulated:
        kind = "the simulated" if calibration.simulated else "a real"
        raise InputError(f"{path} was measured on {kind} rig; name another calibration.file, or run `spid calibrate`")
    reference = calibration.reference and calibration.reference.input
    if (tuple(d.input for d in calibration.detectors), reference) != (config.detectors, config.daq.reference):
        raise InputError(f"{path} was measured with other inputs or another colour mode; run `spid calibrate` again")
    return calibration


def refuse_to_replace_real(path: Path) -> None:
    """A simulated calibration may replace only another one."""
    if path.exists() and not read_document(Calibration, path, json.loads).simulated:
        raise InputError(f"{path} is a real rig's calibration; name another file with --out")
