"""Finds flicker, and cancels it without a reference diode.

For that, one bright block is read every few patterns. These *pilots* trace the lighting, which is then divided out.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.errors import CaptureError, Cause, ReadingsError
from spid.core.tuning import TUNING

_LOWEST_HZ = 45
_PROBE_S, _LEAST_PROBE = 0.066, 48  # three periods of the slowest flicker; patterns
_WIDEST_SPACING, _DEGREE = 8, 4
_ROUGHEST = 0.004  # what the fit to the pilots may leave, beyond their noise, as a share of the light
_REMEDY = "use steady lamps, or add a reference diode that sees them (daq.reference)"


@dataclass(frozen=True)
class Flicker:
    """The strongest sine wave in the lighting. `depth` is its amplitude, as a share of the mean."""

    hz: float
    depth: float

    def __str__(self) -> str:
        return f"the light flickers by {self.depth:.1%} at {self.hz:.0f} Hz"

    @property
    def longest_pattern_us(self) -> int:
        """At a slower pace, pilots cannot follow it."""
        return int(1e6 / self.hz / (2 * TUNING.pilots_per_period))

    def refusal(self) -> CaptureError:
        """The error for when it cannot be cancelled."""
        return CaptureError(Cause.LIGHT, f"{self}, which spid cannot cancel; {_REMEDY}")


def probe_length(pattern_s: float) -> int:
    """The readings that `find_flicker` needs."""
    return max(round(_PROBE_S / pattern_s), _LEAST_PROBE)


def _waves(seconds: Floats, hz: float, harmonics: int) -> Floats:
    phases = 2 * np.pi * hz * np.outer(seconds, np.arange(1, harmonics + 1))
    return np.hstack([np.cos(phases), np.sin(phases)])


def find_flicker(light: Floats, pattern_s: float) -> Flicker | None:
    """From readings in a row of one block, above its dark level.

    Flicker is as strong in each third of them, which neither motion nor noise is.
    """
    if (mean := light.mean()) <= 0:
        return None
    places, padded = np.linspace(-1, 1, len(light)), 64 * len(light)
    shares = (light - np.polyval(np.polyfit(places, light, 2), places)) / mean
    spectrum, hz = np.abs(np.fft.rfft(shares * np.hanning(len(light)), padded)), np.fft.rfftfreq(padded, pattern_s)
    peak = float(hz[(spectrum * (hz >= min(_LOWEST_HZ, hz[-1] / 8))).argmax()])
    depths, misfits = [], []
    for third in np.array_split(shares, 3):
        waves = _waves(np.arange(len(third)) * pattern_s, peak, 1)
        weights = np.linalg.lstsq(terms := np.column_stack([waves, np.ones(len(third))]), third, rcond=1e-3)[0]
        depths.append(float(np.sqrt(2) * (waves @ weights[:2]).std()))
        misfits.append(float((third - terms @ weights).std()))
    least = max(TUNING.least_flicker, max(depths) * 2 / 3, max(misfits) * max(0.5, 12 / len(light) ** 0.5))
    return Flicker(peak, float(np.mean(depths))) if min(depths) > least else None


def without_flicker(volts: Floats, kinds: Ints, flicker: Flicker, pattern_s: float) -> Floats:
    """For calibration: readings as in steady light, where those of one kind would be equal."""
    seconds = np.arange(len(volts)) * pattern_s
    waves = _waves(seconds, flicker.hz, 3)
    waves = np.hstack([waves, waves * (seconds - seconds.mean())[:, None]])  # for a frequency that is a little off
    kinds, lighting = np.unique(kinds, return_inverse=True)[1], np.ones(len(volts))
    for _ in range(10):
        steady = (np.bincount(kinds, volts / lighting) / np.bincount(kinds))[kinds]
        lighting = 1 + waves @ np.linalg.lstsq(waves * steady[:, None], volts - steady)[0]
    return np.asarray(volts / lighting)


@cache
def _fit(window: int, spacing: int) -> Floats:
    """`[pattern, pilot]`: a polynomial through so many pilots, at every pattern from the first to the last."""
    terms = np.vander(np.linspace(-1, 1, (window - 1) * spacing + 1), _DEGREE + 1)
    return np.asarray(terms @ np.linalg.pinv(terms[::spacing]))


class Pilots:
    """Where they go among patterns of one pace.

    Attributes:
        period: That of the flicker, in patterns.
        spacing: The patterns from one pilot to the next.
    """

    def __init__(self, flicker: Flicker, pattern_s: float) -> None:
        self._flicker, self.period = flicker, round(1 / flicker.hz / pattern_s)
        self.spacing = min(max(self.period // TUNING.pilots_per_period, 2), _WIDEST_SPACING)
        self._window = self.period // self.spacing // 6 * 2 + 3

    def places(self, patterns: int) -> tuple[Ints, Bools]:
        """For a play that begins with one dark pattern and ends with two: where its patterns go, and the pilots.

        It is padded to a whole period, for only the mean over one gives the pilots' level in steady light.
        """
        groups = max(-(-(patterns - 3) // (self.spacing - 1)), -(-self.period // self.spacing))
        (pilots := np.zeros(groups * self.spacing + 4, bool))[1 : -2 : self.spacing] = True
        free = np.flatnonzero(~pilots)
        return np.r_[free[: patterns - 2], free[-2:]], pilots

    def lighting(self, light: Floats, pilots: Bools, noise: float) -> Floats:
        """`[channel, pattern]`: the factors by which flicker has changed the `light` of a play."""
        readings, spacing = light[:, pilots], self.spacing
        places = np.arange((readings.shape[1] - 1) * spacing + 1)
        firsts = ((places + spacing // 2) // spacing - self._window // 2).clip(0, readings.shape[1] - self._window)
        windows = np.lib.stride_tricks.sliding_window_view(readings, self._window, axis=1)[:, firsts]
        traced = np.einsum("cnw,nw->cn", windows, _fit(self._window, spacing)[places - firsts * spacing])
        misfit = np.median(np.abs(traced[:, ::spacing] - readings))
        if traced.min() <= 0 or misfit > noise + _ROUGHEST * readings.mean():
            raise ReadingsError(Cause.LIGHT, str(self._flicker.refusal()))
        totals = np.pad(traced.cumsum(axis=1), ((0, 0), (1, 0)))
        starts = (places - self.period // 2).clip(0, len(places) - self.period)
        return np.pad(
            traced * self.period / (totals[:, starts + self.period] - totals[:, starts]), ((0, 0), (1, 2)), "edge"
        )
