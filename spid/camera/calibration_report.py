"""Draws the calibration report."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from spid.core.arrays import Bytes
from spid_drivers.calibration import Calibration
from spid_drivers.calibrator import Findings

_SIDE, _MARGIN = 256, 56
_LINE, _CHOICE = (30, 100, 190), (200, 40, 40)


def summarise(calibration: Calibration, findings: Findings) -> dict[str, object]:
    """The figures that a person wants to see."""
    first = calibration.detectors[0]
    flat = first.flat_field()
    return calibration.timing.model_dump() | {
        "polarity": "positive" if first.pixel_v > 0 else "negative",
        "noise_white_pixels": round(findings.noise[-1][1], 3),
        "flicker": round(findings.flicker, 3),
        "flicker_remedy": "reference diode"
        if calibration.reference
        else "whole periods"
        if findings.flicker
        else "none",
        "vignetting": round(float(1 - flat.min() / flat.max()), 3),
    }


def _plot(pen: ImageDraw.ImageDraw, left: int, points: Sequence[tuple[float, float]], chosen: float) -> None:
    """A curve over a logarithmic axis, with a line at the chosen value."""
    xs, ys = np.array(points).T
    low, high, top = np.log(xs.min() / 1.3), np.log(xs.max() * 1.3), max(ys.max() * 1.1, 0.01)
    *across, at = left + (np.log([*xs, chosen]) - low) / (high - low) * _SIDE
    spots = list(zip(across, _MARGIN + _SIDE * (1 - ys / top), strict=True))
    pen.rectangle((left, _MARGIN, left + _SIDE, _MARGIN + _SIDE), outline="grey")
    pen.line((at, _MARGIN, at, _MARGIN + _SIDE), _CHOICE)
    pen.text((at - 4, _MARGIN + 4), f"{chosen:g} us", _CHOICE, anchor="ra")
    pen.line(spots, _LINE, 2)
    for spot in spots:
        pen.circle(spot, 3, _LINE)
    for place in {0, -1}:
        pen.text((across[place], _MARGIN + _SIDE + 4), f"{xs[place]:g}", "black", anchor="ma")
    for value in (0, ys.max()):
        pen.text((left - 4, _MARGIN + _SIDE * (1 - value / top)), f"{value:.2f}", "black", anchor="rm")


def draw_report(calibration: Calibration, findings: Findings) -> Bytes:
    """The settling curve, the noise against the pattern time, and the flat field."""
    page = Image.new("RGB", (3 * _SIDE + 4 * _MARGIN, _SIDE + 3 * _MARGIN), "white")
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(13)
    lefts = [_MARGIN + n * (_SIDE + _MARGIN) for n in range(3)]
    titles = "Share of a step reached, by delay (us)", "Noise in white pixels, by pattern time (us)", "Flat field"
    for left, title in zip(lefts, titles, strict=True):
        pen.text((left, _MARGIN - 24), title, "black")
    _plot(pen, lefts[0], findings.settling, calibration.timing.delay_us)
    _plot(pen, lefts[1], findings.noise, calibration.timing.pattern_us)
    flat = np.dstack([detector.flat_field() for detector in calibration.detectors]).squeeze()
    page.paste(Image.fromarray((flat.clip(0, 1) * 255).astype(np.uint8)), (lefts[2], _MARGIN))
    pen.rectangle((lefts[2], _MARGIN, lefts[2] + _SIDE, _MARGIN + _SIDE), outline="grey")
    facts = [f"{name.replace('_', ' ')}: {value}" for name, value in summarise(calibration, findings).items()]
    for n, fact in enumerate(facts):
        pen.text((lefts[n // 4], _SIDE + _MARGIN + 32 + n % 4 * 17), fact, "black")
    return np.asarray(page)
