"""The calibration's report: its verdict, its figures and its picture."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from spid.core.arrays import Bytes, Floats
from spid.core.config import CalibrationSettings
from spid.core.geometry import BLOCK, Geometry
from spid_drivers.calibration import Calibration
from spid_drivers.calibrator import Findings

_FAINT_V, _DARK_CORNERS = 0.5, 0.5


def _remarks(calibration: Calibration, findings: Findings, settings: CalibrationSettings) -> Iterator[str]:
    """What falls short, each with what to do."""
    noise, timing = findings.noise[-1][1], calibration.timing
    pilots = findings.flicker and not calibration.reference
    if noise > settings.noise:
        remedy = "use a DAQ that can average" if timing.samples == 1 else "raise calibration.longest_pattern_us"
        yield (
            f"Readings are {noise / settings.noise:.1f} times as noisy as the aim, even at {timing.pattern_us} µs a "
            f"pattern, so pictures will be grainy. Add light, open the lens, or "
            f"{'remove the flicker' if pilots else remedy}."
        )
    if pilots:
        yield (
            f"Since {findings.flicker}, video will lose a third of its rate or more. "
            "Use steady lamps, or add a reference diode (daq.reference)."
        )
    if (white_v := _white_v(calibration)) < _FAINT_V:
        yield f"A white block gives only {white_v:.2g} V. Raise the detector's gain until it gives a few volts."
    if (lost := _vignetting(calibration)) > _DARK_CORNERS:
        yield f"The darkest corner loses {lost:.0%} of the light. Light the target evenly, and centre the optics."


def _white_v(calibration: Calibration) -> float:
    return min(abs(detector.pixel_v) for detector in calibration.detectors) * BLOCK**2


def _flats(calibration: Calibration) -> list[Floats]:
    view = Geometry(calibration.pixels[0] // BLOCK, calibration.pixels[1] // BLOCK)
    return [detector.flat_field(view) for detector in calibration.detectors]


def _vignetting(calibration: Calibration) -> float:
    return max(float(1 - flat.min() / flat.max()) for flat in _flats(calibration))


def summarise(calibration: Calibration, findings: Findings, settings: CalibrationSettings) -> dict[str, Any]:
    """The verdict and the figures, for programs."""
    ticks, noise, remarks = (
        calibration.for_ticks().timing,
        findings.noise[-1][1],
        [*_remarks(calibration, findings, settings)],
    )
    remedy = "reference diode" if calibration.reference else "pilot patterns" if findings.flicker else "none"
    return {
        "verdict": "usable" if remarks else "good",
        "advice": remarks,
        **calibration.timing.model_dump(),
        "polarity": "positive" if calibration.detectors[0].pixel_v > 0 else "negative",
        "white_v": round(_white_v(calibration), 3),
        "noise_white_pixels": round(noise, 3),
        "noise_aim": settings.noise,
        "flicker": round(findings.flicker.depth, 3) if findings.flicker else 0,
        "flicker_hz": findings.flicker and round(findings.flicker.hz),
        "flicker_remedy": remedy,
        "vignetting": round(_vignetting(calibration), 3),
        "tick_pattern_us": ticks.pattern_us,
        "tick_delay_us": ticks.delay_us,
        "tick_samples": ticks.samples,
        "tick_noise_white_pixels": round(findings.tick_noise.get(ticks.pattern_us, noise), 3),
    }


def in_words(summary: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """A summary's lines for people: the verdict with what to do, and the figures."""
    verdict = "The calibration is usable, but could be better:" if summary["advice"] else "The calibration is good."
    flicker = "Flicker: {flicker:.1%} at {flicker_hz} Hz; cancelled by: {flicker_remedy}"
    figures = (
        "Signal: {white_v:g} V for a white block, {polarity}, in a range of {range_v:g} V",
        "Photos: {pattern_us} µs a pattern, with {samples} samples from {delay_us} µs on",
        "Video: {tick_pattern_us} µs a pattern, with {tick_samples} samples from {tick_delay_us} µs on",
        "Noise of a reading, in white pixels: {noise_white_pixels:.2f} for photos, where the aim is {noise_aim:g}; "
        "{tick_noise_white_pixels:.2f} for video",
        flicker if summary["flicker"] else "Flicker: none",
        "Light lost in the darkest corner: {vignetting:.0%}",
    )
    return [verdict, *(f"- {remark}" for remark in summary["advice"])], [line.format_map(summary) for line in figures]


def _plot(axes: Axes, points: Sequence[tuple[float, float]], chosen_us: float) -> None:
    """A curve over a logarithmic axis of time, with a line at the chosen time."""
    axes.semilogx(*np.transpose(points), marker="o", markersize=4)
    axes.axvline(chosen_us, color="tab:red", label=f"chosen: {chosen_us:g} µs")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.set_ylim(0, max(1.1 * axes.dataLim.ymax, 0.01))
    axes.legend()


def _plot_ticks(axes: Axes, noises: Mapping[int, float], chosen_us: int) -> None:
    """The pattern times that were tried for ticks, with a line at the chosen one."""
    axes.plot(list(noises), list(noises.values()), "x", color="tab:green")
    axes.axvline(chosen_us, color="tab:green", linestyle="--", label=f"for ticks: {chosen_us} µs")


def draw_report(calibration: Calibration, findings: Findings, summary: Mapping[str, Any]) -> Bytes:
    """The verdict; the settling curve, the noise against the pattern time and the flat field; and the figures."""
    figure = Figure((12, 6.5), dpi=100, layout="constrained")
    settling, noise, field = figure.subplots(1, 3)
    _plot(settling, findings.settling, calibration.timing.delay_us)
    settling.set(title="Share of a step reached", xlabel="delay (µs)")
    if calibration.ticks:
        _plot_ticks(noise, findings.tick_noise, calibration.ticks.timing.pattern_us)
    _plot(noise, findings.noise, calibration.timing.pattern_us)
    noise.axhline(summary["noise_aim"], color="grey", linestyle=":", label="aim for photos")
    noise.legend()
    noise.set(title="Noise in white pixels", xlabel="pattern time (µs)")
    flat = np.dstack(_flats(calibration)).squeeze()
    field.imshow(flat.clip(0, 1), "gray", vmin=0, vmax=1)
    field.set(title="Flat field", xticks=[], yticks=[])
    verdict, figures = ("\n".join(fill(line, 125) for line in lines) for lines in in_words(summary))
    figure.suptitle(verdict, x=0.01, ha="left", fontsize="large", parse_math=False)
    figure.supxlabel(figures, x=0.01, ha="left", fontsize="medium", parse_math=False)
    pixels, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., :3]
