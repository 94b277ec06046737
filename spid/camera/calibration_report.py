"""Draws the calibration report."""

from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from spid.core.arrays import Bytes
from spid_drivers.calibration import Calibration
from spid_drivers.calibrator import Findings


def summarise(calibration: Calibration, findings: Findings) -> dict[str, object]:
    """The figures that a person wants to see."""
    first = calibration.detectors[0]
    flat, ticks = first.flat_field(), calibration.for_ticks().timing
    noise = findings.noise[-1][1]
    return calibration.timing.model_dump() | {
        "polarity": "positive" if first.pixel_v > 0 else "negative",
        "noise_white_pixels": round(noise, 3),
        "flicker": round(findings.flicker, 3),
        "flicker_remedy": "reference diode"
        if calibration.reference
        else "whole periods"
        if findings.flicker
        else "none",
        "vignetting": round(float(1 - flat.min() / flat.max()), 3),
        "tick_pattern_us": ticks.pattern_us,
        "tick_delay_us": ticks.delay_us,
        "tick_samples": ticks.samples,
        "tick_noise_white_pixels": round(findings.tick_noise.get(ticks.pattern_us, noise), 3),
    }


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


def draw_report(calibration: Calibration, findings: Findings) -> Bytes:
    """The settling curve, the noise against the pattern time, and the flat field."""
    figure = Figure((12, 4.4), dpi=100, layout="constrained")
    settling, noise, field = figure.subplots(1, 3)
    _plot(settling, findings.settling, calibration.timing.delay_us)
    settling.set(title="Share of a step reached", xlabel="delay (µs)")
    if calibration.ticks:
        _plot_ticks(noise, findings.tick_noise, calibration.ticks.timing.pattern_us)
    _plot(noise, findings.noise, calibration.timing.pattern_us)
    noise.set(title="Noise in white pixels", xlabel="pattern time (µs)")
    flat = np.dstack([detector.flat_field() for detector in calibration.detectors]).squeeze()
    field.imshow(flat.clip(0, 1), "gray", vmin=0, vmax=1)
    field.set(title="Flat field", xticks=[], yticks=[])
    facts = (f"{name.replace('_', ' ')}: {value}" for name, value in summarise(calibration, findings).items())
    lines = ("      ".join(line) for line in batched(facts, 5, strict=False))
    figure.supxlabel("\n".join(lines), fontsize="medium", parse_math=False)
    pixels, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., :3]
