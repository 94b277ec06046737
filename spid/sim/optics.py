"""The light that the mirrors send to the detectors, and the volts that the detectors make of it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from spid.core.arrays import Floats, Ints
from spid.core.config import Config, Physics, RigName
from spid.core.geometry import BLOCK, CELL, MIRRORS, Geometry, enlarge, shrink
from spid.sim.lamps import Lamps
from spid.sim.scenes import Scene
from spid.sim.tiles import FULL, Showing, Tiles

_DETECTOR = {"bandwidth_hz": 20_000, "settling_us": 13, "offset_v": 0.001, "adc_bits": 16}
_RIGS = {
    RigName.IDEAL: {},
    RigName.LAB: _DETECTOR
    | {"photoelectrons": 2e6, "amplifier_noise": 2e-4, "leakage": 1e-3, "drift_per_s": 1e-3, "vignetting": 0.2},
    RigName.DIM: _DETECTOR
    | {"photoelectrons": 1e5, "amplifier_noise": 3e-3, "leakage": 3e-3, "drift_per_s": 5e-3, "vignetting": 0.4}
    | {"flicker": 0.2, "white_v": 0.2, "reference_diode": True},
}
_COUNTING_S = 44e-6  # the time over which `photoelectrons` is stated
_WHITE = 255 * MIRRORS**2  # the response of one white pixel
_DRIFT_PERIOD_S = 60
_AMPLIFIER_LIMIT_V = 10
_STOCK = 8192
_MEMORY = 3  # earlier patterns that still show in a sample
_DIODE_LEVEL, _DIODE_BLOCKS = 0.9, 16  # the reference diode's output and its light, in white blocks


def physics_of(config: Config) -> Physics:
    """The chosen rig, with the configuration's changes."""
    changes = config.simulation.model_dump(exclude_unset=True, include=set(Physics.model_fields))
    return Physics.model_validate(_RIGS[config.rig] | changes)


@lru_cache(4)
def _bursts(samples: int, shared: float, seed: int) -> Floats:
    """A stock of unit Gaussian noise, `[burst, sample]`, in which neighbours correlate by `shared`.

    Drawing whole bursts from it is several times cheaper than making each sample.
    """
    steps = np.abs(np.subtract.outer(np.arange(samples), np.arange(samples)))
    mixing = np.linalg.cholesky(shared**steps).T.astype(np.float32)
    half = np.random.default_rng(seed).standard_normal((_STOCK // 2, samples), np.float32) @ mixing
    return np.vstack([half, -half])


@dataclass(frozen=True)
class Light:
    """For each pattern of a showing, `[channel, pattern]`, in white pixels under steady lighting."""

    on: Floats  # from the mirrors that are on
    levels: Floats  # with the leakage, and with the `_MEMORY` levels before in front


class Optics:
    """Everything between the scene and the DAQ's inputs."""

    def __init__(self, physics: Physics, geometry: Geometry, tiles: Tiles, scene: Scene) -> None:
        self.physics, self.lamps = physics, Lamps(physics)
        self._tiles, self._grid = tiles, geometry.grid
        self._worked_out = np.zeros(0, bool)
        down, across = geometry.axes()
        self.vignette: Floats = 1 - np.float32(physics.vignetting / 2) * np.add.outer(down**2, across**2)
        self._lag_s = 1 / (2 * math.pi * physics.bandwidth_hz) if physics.bandwidth_hz else 0.0
        self.show_scene(scene, 0, np.random.default_rng(0))

    def show_scene(self, scene: Scene, now_s: float, rng: np.random.Generator) -> None:
        """Show a scene from its start."""
        self.scene, self.since_s, self.rng = scene, now_s, rng
        self._picture: Floats | None = None
        self._history: Floats | None = None
        self._ended_s = -np.inf

    def scene_at(self, now_s: float) -> Floats:
        """The light of each pixel, `[channel, y, x]`, from 0 to 1."""
        picture = self.scene.picture(int(self.scene.moments(np.array([now_s - self.since_s]))[0]))
        return np.asarray(shrink(picture, picture.shape[1] // len(self.vignette)) * self.vignette / 255)

    def light(self, showing: Showing) -> Light:
        """What a showing sends to the detectors. The scene moves on while it lasts."""
        count = len(showing.starts_s)
        moments = self.scene.moments((showing.starts_s - self.since_s).clip(0))
        cuts = np.r_[0, np.flatnonzero(np.diff(moments)) + 1, count]
        on, whole = [], []
        for first, end in pairwise(cuts):
            part = slice(*np.searchsorted(showing.patterns, [first, end]))
            table = self._responses(self.scene.picture(int(moments[first])), showing.tiles[part])
            places = showing.tiles[part] * table.shape[-1] + showing.cells[part]
            patterns = showing.patterns[part] - first
            on.append([np.bincount(patterns, channel.ravel()[places], end - first) for channel in table])
            whole.append(table[:, FULL].sum(axis=1, dtype=float)[:, None].repeat(end - first, axis=1))
        direct, leaked = np.hstack(on) / _WHITE, np.hstack(whole) / _WHITE * self.physics.leakage
        levels = direct * (1 - self.physics.leakage) + leaked
        if self._history is None:
            self._history = leaked[:, :1].repeat(_MEMORY, axis=1)
        elif showing.starts_s[0] > self._ended_s + 1e-6:  # the last pattern stayed on the mirrors
            self._history = self._history[:, -1:].repeat(_MEMORY, axis=1)
        levels = np.hstack([self._history, levels])
        self._history, self._ended_s = levels[:, -_MEMORY:], showing.starts_s[-1] + showing.period_s
        return Light(direct, levels)

    def darken(self) -> None:
        """The mirrors have been cleared."""
        self._history = None

    def resting_volts(self, channel: int | None) -> float:
        """A detector's mean output while no pattern plays. `channel` is as for `sample`."""
        physics, level = self.physics, _DIODE_LEVEL
        if channel is not None:
            leaked = (
                physics.leakage * self._responses(self.scene.picture(0), np.array([FULL]))[channel, FULL].sum() / _WHITE
            )
            level = (leaked if self._history is None else self._history[channel, -1]) / BLOCK**2
        return float(level * physics.white_v + physics.offset_v)

    def sample(self, showing: Showing, light: Light, channel: int | None, offsets_s: Floats) -> tuple[Floats, Floats]:
        """One detector's volts, `[pattern, sample]`, and the mean of their noise in white pixels, `[pattern]`.

        `channel` is `None` for the reference diode. `offsets_s` count from the start of each pattern.
        """
        physics, seconds = self.physics, showing.starts_s - self.since_s
        if channel is None:
            levels, weights = np.full((len(seconds), 1), _DIODE_LEVEL), np.ones((1, len(offsets_s)))
        else:
            levels = np.lib.stride_tricks.sliding_window_view(light.levels[channel] / BLOCK**2, _MEMORY + 1)
            left = self._unsettled(np.add.outer(np.arange(_MEMORY)[::-1] * showing.period_s, offsets_s))
            weights = np.diff(left, axis=0, prepend=0, append=1)
        turn = 2 * np.pi / _DRIFT_PERIOD_S
        lamps, (flicker, flicker_hz) = self.lamps.levels(showing.starts_s), self.lamps.flicker(showing.starts_s[0])
        levels = levels * (lamps * (1 + physics.drift_per_s / turn * np.sin(turn * seconds)))[:, None]
        if flicker:  # sin(a + b) splits into terms of the pattern and of the sample
            phases, later = (np.exp(2j * np.pi * flicker_hz * s) for s in (seconds[:, None], offsets_s))
            levels = np.hstack([levels, flicker * levels * phases.imag, flicker * levels * phases.real])
            weights = np.vstack([weights, weights * later.real, weights * later.imag])
        mean_noise: Floats = np.zeros(len(seconds))
        if physics.photoelectrons or physics.amplifier_noise:
            volts = levels.astype(np.float32) @ weights.astype(np.float32)
            noise = self._noise(volts, offsets_s, _DIODE_BLOCKS if channel is None else 1)
            volts += noise
            mean_noise = noise @ np.full(len(offsets_s), BLOCK**2 / len(offsets_s), np.float32) / lamps.clip(1e-3)
        else:
            volts = levels @ weights
        volts *= physics.white_v
        volts += physics.offset_v
        return volts.clip(-_AMPLIFIER_LIMIT_V, _AMPLIFIER_LIMIT_V, volts), mean_noise

    def _noise(self, signal: Floats, offsets_s: Floats, blocks: int) -> Floats:
        """Shot and amplifier noise for a signal, `[pattern, sample]`, that stands for the light of so many blocks."""
        # Behind one pole, a sample counts the photons of twice its time constant, and shares some with the next.
        physics, lag_s = self.physics, max(self._lag_s, 1e-6)
        shared = float(np.exp((offsets_s[0] - offsets_s[1]) / lag_s).round(6)) if len(offsets_s) > 1 else 0.0
        shot, amplifier = (_bursts(len(offsets_s), share, seed) for seed, share in enumerate((shared, 0.0)))
        noise: Floats = amplifier[self.rng.integers(len(amplifier), size=len(signal))]
        noise *= physics.amplifier_noise
        if physics.photoelectrons:
            deviation = np.sqrt(np.abs(signal) / (physics.photoelectrons * blocks * 2 * lag_s / _COUNTING_S))
            noise += deviation * shot[self.rng.integers(len(shot), size=len(signal))]
        return noise

    def _unsettled(self, seconds: Floats) -> Floats:
        """The share of a step that has not reached the output yet: the mirrors' ramp, through the detector's pole."""
        ramp_s, lag_s = max(self.physics.settling_us * 1e-6, 1e-12), max(self._lag_s, 1e-15)
        during = np.minimum(seconds, ramp_s)
        at_ramp_end = 1 - during / ramp_s - lag_s / ramp_s * np.expm1(-during / lag_s)
        left: Floats = at_ramp_end * np.exp((during - seconds) / lag_s)
        return left

    def _responses(self, picture: Floats, wanted: Ints) -> Floats:
        """`[channel, tile, cell]`: the light of each tile on every cell. Only the `wanted` tiles are worked out."""
        factor, count = picture.shape[1] // len(self.vignette), len(self._tiles)
        if picture is not self._picture or len(self._worked_out) != count:
            side, (rows, columns) = CELL * factor, self._grid
            light = (picture * enlarge(self.vignette, factor)).reshape(-1, rows, side, columns, side)
            self._cells = light.transpose(0, 2, 4, 1, 3).reshape(-1, side**2, rows * columns)
            self._picture, self._worked_out = picture, np.zeros(count, bool)
            self._table: Floats = np.empty((len(picture), count, rows * columns), np.float32)
        missing = np.zeros(count, bool)
        missing[wanted] = missing[FULL] = True
        if (new := np.flatnonzero(missing & ~self._worked_out)).size:
            self._table[:, new] = self._tiles.weights(factor)[new] @ self._cells
            self._worked_out[new] = True
        return self._table
