"""Finds values in a calibration that no rig gives. The bounds are well outside all that the calibrator measures."""

from collections.abc import Iterator

import numpy as np

from spid.core.config import Config
from spid.core.geometry import BLOCK, CELL, enlarge, shrink
from spid_drivers.calibration import DIMMEST_FLAT, Calibration, Detector, Reference, Timing

_LONGEST_PATTERN_US, _LONGEST_DELAY_US = 20_000, 500
_FAINTEST = 1e-4  # of the input range: three steps of a 16-bit converter
_LOUDEST_NOISE = BLOCK**2 / 4  # white pixels
_LAG_SUMS, _LAG_GAIN = (0.5, 2), 20
_FLATS = 0.8 * DIMMEST_FLAT, 2  # over 1 only where it is extrapolated into a zone that has been removed


def implausibility(calibration: Calibration, config: Config) -> str | None:
    """The first value that cannot be right, with its key."""
    parts = [(f"detectors.{n}", _of_gain(d, calibration, config)) for n, d in enumerate(calibration.detectors)]
    for key, timed in calibration.by_key().items():
        parts.append((f"{key}timing", _of_timing(timed.timing)))
        parts += [(f"{key}detectors.{n}", _of_lag_and_noise(d, timed)) for n, d in enumerate(timed.detectors)]
    if calibration.reference:
        parts.append(("reference", _of_reference(calibration.reference, calibration.timing.range_v)))
    with np.errstate(all="ignore"):  # what overflows fails its comparison
        return next((f"{key}.{problem}" for key, problems in parts for problem in problems), None)


def _of_timing(timing: Timing) -> Iterator[str]:
    sampled_us = timing.samples * timing.interval_us
    if timing.pattern_us > _LONGEST_PATTERN_US:
        yield f"pattern_us is {timing.pattern_us}, over the limit of {_LONGEST_PATTERN_US}"
    if timing.delay_us > _LONGEST_DELAY_US:
        yield f"delay_us is {timing.delay_us}, over the limit of {_LONGEST_DELAY_US}"
    if timing.delay_us + sampled_us < timing.pattern_us / 2:
        yield f"pattern_us is {timing.pattern_us}, of which only {sampled_us:g} are sampled"


def _of_gain(detector: Detector, calibration: Calibration, config: Config) -> Iterator[str]:
    range_v = calibration.timing.range_v
    field, seen = detector.polynomial(config.geometry), enlarge(~config.zoned, CELL)
    lowest, highest = field[seen].min(), field[seen].max()
    if not (_FLATS[0] <= lowest <= highest <= _FLATS[1] and field.max() > 0.99):
        yield f"flat gives {lowest:.3g} to {highest:.3g}, where a rig has {DIMMEST_FLAT} to 1 and reaches 1"
    block_v = abs(detector.pixel_v) * BLOCK**2
    if block_v < _FAINTEST * range_v or block_v * shrink(field * seen, BLOCK).max() > 2 * range_v:
        yield f"pixel_v gives {block_v:.3g} V for a white block, which a range of {range_v:g} V cannot measure"
    if abs(detector.offset_v) >= range_v:
        yield f"offset_v lies outside the range of {range_v:g} V"


def _of_lag_and_noise(detector: Detector, calibration: Calibration) -> Iterator[str]:
    lag = np.array(detector.lag)
    if not (_LAG_SUMS[0] <= lag.sum() <= _LAG_SUMS[1] and lag[0] >= _LAG_SUMS[0] and np.abs(lag).sum() <= _LAG_GAIN):
        yield "lag does not pass the light on: its first value and its sum should be near 1"
    if not (detector.dark_variance or calibration.simulated):
        yield "dark_variance is 0, and no real detector is free of noise"
    if detector.dark_variance > _LOUDEST_NOISE**2:
        yield "dark_variance states noise that would drown a white block"
    if detector.variance_per_pixel * BLOCK**2 > _LOUDEST_NOISE**2:
        yield "variance_per_pixel states noise that would drown a white block"


def _of_reference(reference: Reference, range_v: float) -> Iterator[str]:
    if abs(reference.offset_v) >= range_v:
        yield f"offset_v lies outside the range of {range_v:g} V"
    if abs(reference.level_v) < _FAINTEST * range_v or abs(reference.level_v + reference.offset_v) > range_v:
        yield f"level_v is {reference.level_v:.3g} V, which a range of {range_v:g} V cannot measure"
