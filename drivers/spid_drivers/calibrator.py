"""Measures a rig against a blank white target. It lights nothing finer than a block, so it cannot image a scene."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.config import Config
from spid.core.errors import CaptureError, Cause, InputError
from spid.core.geometry import BLOCK, split_cells
from spid.core.tuning import TUNING
from spid_drivers.calibration import (
    DIMMEST_FLAT,
    MARGIN_US,
    MOST_SAMPLES,
    TICK_NOISE,
    TYPICAL_PIXELS,
    Calibration,
    Detector,
    Pace,
    PacedDetector,
    Reference,
    Ticks,
    Timing,
    flat_terms,
    interval_for,
)
from spid_drivers.devices import Devices
from spid_drivers.flicker import Flicker, find_flicker, probe_length, without_flicker
from spid_drivers.plausibility import implausibility
from spid_drivers.response import steadied, unlagged

_SLOW_US, _SETTLED_US = 500, 450  # slow enough for any usable detector
_MAINS_CYCLES = 100  # slow patterns that last a whole number of flicker periods, at 100 and at 120 Hz
_DELAYS_US = (2, 6, 10, 14, 18, 22, 26, 30, 35, 40, 50, 65, 85, 110, 150, 200, 300, _SETTLED_US)
_UNSETTLED = 0.08  # the share of a step that may be left for the lag filter to undo
_TICK_UNSETTLED = 0.5  # the same in ticks, where the pattern time leaves no choice
_TICK_LEFT_OVER = 0.002  # the share of a step that may outlast the lag filter
_TICK_GROWTH = 1.06  # from one pattern time that may be chosen to the next
_TAPS = 4
_STRONG_FLICKER = 0.02  # from which it shows the inputs' offsets
_BLANK, _WORST_CONDITION = 0.03, 300
_NEEDS_TARGET = "calibration needs a blank, evenly lit white target that fills the view"


@dataclass
class Findings:
    """What calibration saw on its way, for the report."""

    flicker: Flicker | None = None
    settling: list[tuple[float, float]] = field(default_factory=list)  # delay in µs, share of a step reached
    noise: list[tuple[float, float]] = field(default_factory=list)  # pattern time in µs, noise in white pixels
    tick_noise: dict[int, float] = field(default_factory=dict)  # the same, for each pattern time tried for ticks
    unevenness: float = 0


class _Variances(NamedTuple):
    """For each detector, those of dark and of lit readings in volts squared, and the step between the two."""

    dark: Floats
    lit: Floats
    step_v: Floats


def _in_pixels(lags: list[list[float]], variances: _Variances, pixels_v: Floats) -> list[PacedDetector]:
    dark, lit, step_v = variances
    slopes = (lit - dark).clip(0) / np.abs(step_v * pixels_v)
    return [
        PacedDetector(lag=lag, dark_variance=dark[n] / pixels_v[n] ** 2, variance_per_pixel=slopes[n])
        for n, lag in enumerate(lags)
    ]


class Calibrator:
    """One calibration of connected devices. They are lit only through `flash`, which is the gate's."""

    def __init__(self, devices: Devices, flash: Callable[[Bools, Ints], Floats], config: Config) -> None:
        self.findings = Findings()
        self._devices, self._flash = devices, flash
        self._config = config
        self._offsets_v: Floats = np.zeros(len(config.detectors))
        self._reference: Reference | None = None
        self._range_v = devices.daq.abilities.ranges_v[-1]
        self._block = 0

    def run(self) -> Calibration:
        """Measure everything, each step resting on those before it."""
        self._find_light()
        self._measure_lighting()
        self._measure_settling()
        timing = self._choose_timing()
        self._devices.set_timing(timing)
        lags, _ = self._measure_lag()
        pixels_v, flats = self._measure_flat(lags)
        paced = _in_pixels(lags, self._measure_variances(lags), pixels_v)
        detectors = [
            Detector(
                input=name, pixel_v=pixels_v[n], offset_v=self._offsets_v[n], flat=flats[n].tolist(), **dict(paced[n])
            )
            for n, name in enumerate(self._config.detectors)
        ]
        calibration = Calibration(
            simulated=self._devices.simulated,
            timing=timing,
            detectors=detectors,
            reference=self._reference,
            pixels=self._devices.geometry.unturned.shape,
        )
        if problem := implausibility(calibration, self._config):  # its file would be refused
            raise InputError(f"the calibration came out implausible ({problem}); check the light and the gains")
        with_ticks = calibration.model_copy(update={"ticks": self._choose_ticks(timing.pattern_us, pixels_v)})
        return calibration if implausibility(with_ticks, self._config) else with_ticks

    @property
    def _flicker(self) -> Flicker | None:
        """That which no diode divides out."""
        return None if self._config.daq.reference else self.findings.flicker

    @property
    def _most_samples(self) -> int:
        return 1 if self._devices.daq.abilities.burst == "none" else MOST_SAMPLES

    def _find_light(self) -> None:
        """Choose the block to work with: the brightest of those that zones cut into least."""
        self._slow_down(_SETTLED_US)
        blocks = np.arange(self._devices.geometry.blocks).repeat(2)
        volts = self._steady(np.arange(len(blocks)) % 2 == 1, blocks)
        share = self._devices.unzoned.mean(axis=1)
        self._block = int((np.abs(volts[:, 1::2] - volts[:, ::2]).sum(axis=0) * (share == share.max())).argmax())

    def _measure_lighting(self) -> None:
        """Find the range, the flicker, and the offsets that dividing by a reference diode must not include."""
        count = 4 * _MAINS_CYCLES
        on, off = (self._volts(np.full(count, state)) for state in (True, False))
        detectors = len(self._config.detectors)
        step = (on - off)[:detectors].mean(axis=1)
        if (np.abs(step) <= 5 * np.diff(off[:detectors]).std(axis=1) + 1e-9).any():
            raise CaptureError(Cause.LIGHT, f"a detector sees no light from the DMD; check its cable; {_NEEDS_TARGET}")
        needed = TUNING.headroom * np.abs(on).max()
        self._range_v = min((r for r in self._devices.daq.abilities.ranges_v if r >= needed), default=self._range_v)

        self.findings.flicker = flicker = self._find_flicker(float(off[0].mean()), float(np.sign(step[0])))
        if flicker:  # less that of the light from the mirrors that are off
            wave = np.exp(2j * np.pi * flicker.hz * _SLOW_US * 1e-6 * np.arange(count)) * 2 / count
            wave -= wave.mean()
            self.findings.flicker = Flicker(flicker.hz, flicker.depth - float(abs(off[0] @ wave / step[0])))
        if name := self._config.daq.reference:
            offset_v = 0.0
            if flicker and flicker.depth > _STRONG_FLICKER:
                # Against the diode, lit and dark readings lie on two lines, which meet where there is no light at all.
                slope_on, slope_off = (((v[:-1] @ wave) / (v[-1] @ wave)).real for v in (on, off))
                base_on, base_off = (
                    on[:-1].mean(1) - slope_on * on[-1].mean(),
                    off[:-1].mean(1) - slope_off * off[-1].mean(),
                )
                offset_v = float(np.mean((base_off - base_on) / (slope_on - slope_off)))
                self._offsets_v = base_off + slope_off * offset_v
            level_v = float(on[-1].mean()) - offset_v
            if abs(level_v) <= 10 * np.diff(on[-1], 2).std():
                raise CaptureError(Cause.LIGHT, "the reference diode sees too little light; check its cable and gain")
            self._reference = Reference(input=name, level_v=level_v, offset_v=offset_v)

    def _find_flicker(self, dark_v: float, sign: float) -> Flicker | None:
        """At the fastest pace, so that no flicker passes for a slower one."""
        timing = self._timing(1, self._devices.daq.scan_us, 1)
        self._devices.set_timing(timing)
        volts = self._volts(np.ones(_TAPS + 3 * probe_length(pattern_s := timing.pattern_us * 1e-6), bool))[0, _TAPS:]
        return find_flicker(sign * (volts - dark_v), pattern_s)

    def _measure_settling(self) -> None:
        """Follow a change of pattern to the detector's output."""
        swings = []
        for delay_us in _DELAYS_US:
            self._slow_down(delay_us)
            volts = self._steady(np.arange(_MAINS_CYCLES + 2) % 2 == 1)[0, 2:]
            swings.append(volts[1::2].mean() - volts[::2].mean())
        reached = (1 + np.array(swings) / swings[-1]) / 2
        self.findings.settling = list(zip(_DELAYS_US, reached.tolist(), strict=True))

    def _delay_us(self, unsettled: float) -> int:
        """The earliest moment at which only this share of a step has yet to arrive."""
        delays_us, reached = np.transpose(self.findings.settling)
        return math.ceil(np.interp(1 - unsettled, np.maximum.accumulate(reached), delays_us))

    def _shortest_us(self, delay_us: int) -> int:
        """The shortest pattern time with room for one sample after this delay."""
        return max(self._devices.dmd.shortest_pattern_us, math.ceil(delay_us + self._devices.daq.scan_us + MARGIN_US))

    def _fitting(self, window_us: float) -> int:
        """The most samples that a window has room for."""
        return max(min(int(window_us // self._devices.daq.scan_us), self._most_samples), 1)

    def _timing(self, delay_us: int, window_us: float, samples: int) -> Timing:
        """The samples, spread evenly over a window that follows the delay."""
        return Timing(
            pattern_us=max(self._shortest_us(delay_us), math.ceil(delay_us + window_us + MARGIN_US)),
            delay_us=delay_us,
            samples=samples,
            interval_us=interval_for(window_us, samples, self._devices.daq.scan_us),
            range_v=self._range_v,
        )

    def _choose_timing(self) -> Timing:
        """The shortest pattern time at which readings are as quiet as the configuration asks."""
        settings, scan_us = self._config.calibration, self._devices.daq.scan_us
        delay_us, most, longest_us = self._delay_us(_UNSETTLED), self._most_samples, settings.longest_pattern_us
        if self._flicker:
            longest_us = min(longest_us, self._flicker.longest_pattern_us)
            if self._flicker.longest_pattern_us < self._shortest_us(delay_us):
                raise self._flicker.refusal()
        window_us, samples = float(self._shortest_us(delay_us) - delay_us - MARGIN_US), 1
        while True:
            self._devices.set_timing(timing := self._timing(delay_us, window_us, samples))
            noise = self._typical_noise(self._measure_variances([[1.0]] * len(self._offsets_v)))
            self.findings.noise.append((timing.pattern_us, noise))
            room_us = longest_us - delay_us - MARGIN_US
            if noise <= settings.noise or window_us >= room_us or most == 1:
                return timing
            if samples >= window_us // scan_us or samples == most:
                window_us = min(window_us * 1.3 + scan_us, room_us)
            samples = self._fitting(window_us)

    def _choose_ticks(self, frame_us: int, pixels_v: Floats) -> Ticks | None:
        """The shortest pattern time that will do for video, if it is shorter than a frame's."""
        shortest_us = self._shortest_us(self._delay_us(_TICK_UNSETTLED))
        if shortest_us >= frame_us:
            return None
        steps = math.ceil(math.log(frame_us / shortest_us, _TICK_GROWTH))
        times_us = [int(shortest_us * _TICK_GROWTH**step) for step in range(steps)]
        attempt = cache(partial(self._try_ticks, pixels_v=pixels_v))
        if ticks := attempt(shortest_us):
            return ticks
        first = bisect_left(times_us, True, lo=1, key=lambda pattern_us: attempt(pattern_us) is not None)
        return attempt(times_us[first]) if first < len(times_us) else None

    def _try_ticks(self, pattern_us: int, pixels_v: Floats) -> Ticks | None:
        """What holds at this pattern time, unless its readings are too noisy or its lag cannot be undone."""
        delay_us = min(self._delay_us(_UNSETTLED), int(pattern_us - self._devices.daq.scan_us - MARGIN_US))
        window_us = pattern_us - delay_us - MARGIN_US
        self._devices.set_timing(timing := self._timing(delay_us, window_us, self._fitting(window_us)))
        lags, left_over = self._measure_lag()
        variances = self._measure_variances(lags)
        self.findings.tick_noise[timing.pattern_us] = noise = self._typical_noise(variances)
        if noise > TICK_NOISE * self._config.calibration.noise or left_over > _TICK_LEFT_OVER:
            return None
        pace = Pace(**timing.model_dump(exclude={"range_v"}))
        return Ticks(timing=pace, detectors=_in_pixels(lags, variances, pixels_v))

    def _typical_noise(self, variances: _Variances) -> float:
        """In white pixels."""
        dark, lit, step_v = variances
        pixels = BLOCK**2 * self._devices.unzoned[self._block].mean()
        return math.sqrt(np.mean((dark + (lit - dark).clip(0) * TYPICAL_PIXELS / pixels) * (pixels / step_v) ** 2))

    def _measure_lag(self) -> tuple[list[list[float]], float]:
        """Each detector's filter that undoes what is left of earlier patterns, and the share of a step that escapes."""
        on = np.random.default_rng(0).random(self._patterns_in(1, 512)) < 0.5
        history = np.lib.stride_tricks.sliding_window_view(on, _TAPS)[:, ::-1]
        terms = np.column_stack([history, np.ones(len(history))])
        responses = np.linalg.lstsq(terms, self._steady(on)[:, _TAPS - 1 :].T)[0][:_TAPS].T
        filters, left_over = [], 0.0
        for response in responses:
            shares = response / response.sum()
            lagging = sum(np.eye(_TAPS, k=-n) * share for n, share in enumerate(shares))
            filters.append(taps := np.linalg.inv(lagging)[:, 0].round(7).tolist())
            # Each play is filtered alone, so the last share of its control reaches the next play as it is.
            left_over = max(left_over, np.abs(np.convolve(shares, taps)[1:]).sum() + abs(shares[-1]))
        return filters, left_over

    def _measure_flat(self, lags: list[list[float]]) -> tuple[Floats, Floats]:
        """The volts that the brightest white pixel gives, and the smooth field by which the others fall short."""
        # There and back again, so that drift cancels.
        there, rng = np.arange(self._devices.geometry.blocks), np.random.default_rng(0)
        passes = np.tile(there, (self._patterns_in(1, 1024) // (4 * len(there)) + 1, 1))
        if self._flicker:  # or each block would meet the same phases of it in every pass
            passes = rng.permuted(passes.repeat(2, axis=0), axis=1)
        blocks = np.hstack([passes, passes[:, ::-1]]).repeat(2)
        volts = self._steady(np.arange(len(blocks)) % 2 == 1, blocks)
        steps = [np.diff(unlagged(row, taps))[::2] for row, taps in zip(volts, lags, strict=True)]
        seen = self._devices.unzoned.any(axis=1)
        sums = np.stack([np.bincount(blocks[::2], row) / np.bincount(blocks[::2]) for row in steps])[:, seen]
        terms = flat_terms(self._devices.geometry)
        design = (split_cells(terms).sum(axis=-1, dtype=float) * self._devices.unzoned).sum(axis=-1)[:, seen]
        # Where zones hide part of the view, leave out the terms that the rest cannot settle.
        kept = [0]
        for term in range(1, len(terms)):
            if len(kept) < seen.sum() and np.linalg.cond(design[[*kept, term]]) < _WORST_CONDITION:
                kept.append(term)
        weights = np.zeros((len(sums), len(terms)))
        weights[:, kept] = np.linalg.lstsq(design[kept].T, sums.T)[0].T
        fields = split_cells(np.tensordot(weights, terms, 1))[:, self._devices.unzoned].reshape(len(sums), -1)
        pixels_v = np.sign(sums.sum(axis=1)) * np.abs(fields).max(axis=1)
        self.findings.unevenness = float(((weights @ design - sums).std(axis=1) / np.abs(sums).mean(axis=1)).max())
        if self.findings.unevenness > _BLANK or (fields / pixels_v[:, None]).min() < DIMMEST_FLAT:
            raise InputError(f"the view is not blank (it varies by {self.findings.unevenness:.0%}); {_NEEDS_TARGET}")
        return pixels_v, (weights / pixels_v[:, None]).round(7)

    def _measure_variances(self, lags: list[list[float]]) -> _Variances:
        count = self._patterns_in(1, 600)
        volts = self._steady(np.arange(2 * count) >= count)
        halves = np.stack([unlagged(row, taps) for row, taps in zip(volts, lags, strict=True)]).reshape(-1, 2, count)
        halves = halves[..., 2 * _TAPS :]
        trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, halves.shape[-1]), 2)
        variances = (halves - halves @ np.linalg.pinv(trend).T @ trend.T).var(axis=-1)
        means = halves.mean(axis=-1)
        return _Variances(variances[:, 0], variances[:, 1], means[:, 1] - means[:, 0])

    def _patterns_in(self, seconds: float, most: int) -> int:
        return min(most, max(int(seconds * 1e6 / self._devices.timing.pattern_us), 100))

    def _slow_down(self, delay_us: int) -> None:
        interval_us = self._devices.daq.scan_us
        delay_us = min(delay_us, int(_SLOW_US - interval_us - MARGIN_US))
        self._devices.set_timing(
            Timing(pattern_us=_SLOW_US, delay_us=delay_us, samples=1, interval_us=interval_us, range_v=self._range_v)
        )

    def _volts(self, on: Bools, blocks: Ints | None = None) -> Floats:
        return self._flash(on, np.full(len(on), self._block) if blocks is None else blocks)

    def _steady(self, on: Bools, blocks: Ints | None = None) -> Floats:
        volts = steadied(self._volts(on, blocks), self._offsets_v, self._reference)
        if not self._flicker:
            return volts
        lit = on * (1 + (0 if blocks is None else blocks))
        kinds = lit + (lit.max() + 1) * np.convolve(on, [0, 1, 2])[: len(on)]  # by the patterns before, too
        return np.stack(
            [without_flicker(v, kinds, self._flicker, self._devices.timing.pattern_us * 1e-6) for v in volts]
        )
