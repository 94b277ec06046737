"""The rig: shows runs among dark markers, which prove that each reading belongs to its pattern."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.errors import Cause, ReadingsError
from spid.core.geometry import MIRRORS
from spid.core.rig import ALL_ON, MARKER_EVERY, Pending, Readings, Run, played_length, room_for
from spid.core.tuning import TUNING
from spid_drivers.devices import Devices
from spid_drivers.flicker import Pilots, find_flicker, probe_length
from spid_drivers.layout import DARK, THINNED
from spid_drivers.player import Player

_DELIVERY_S = 0.02  # the longest that a sample takes to arrive
_SHIFTS = np.array([-2, -1, 1, 2])
_CONTROL = -3  # its place in a play
_SHORTEST_PROBE, _LONGEST_PROBE = 6, 32
_PLAYS_A_MASK = 5  # at most


class _Play:
    """A run among its dark markers. It ends with a marker, the control, and two more markers.

    With `pilots`, the control is also read all the way through.
    """

    def __init__(self, run: Run, control: tuple[int, int] | None, pilots: Pilots | None) -> None:
        shapes, blocks = run
        numbers = np.arange(len(shapes))
        self.places = numbers + numbers // MARKER_EVERY + 1
        length = played_length(len(shapes))
        # A marker belongs to its neighbour's block, so that it lies in the same bank.
        self.shapes, self.blocks = np.full(length, DARK), np.full(length, blocks[-1] if len(blocks) else 0)
        self.blocks[self.places[::MARKER_EVERY] - 1] = blocks[::MARKER_EVERY]
        self.shapes[self.places], self.blocks[self.places] = shapes, blocks
        if control:
            self.shapes[_CONTROL], self.blocks[_CONTROL:] = control
        self.markers = np.append(self.places[::MARKER_EVERY] - 1, length + np.array([-4, -2, -1]))
        self.readings: Readings | None = None
        self.shown, self.pilots = (self.shapes, self.blocks), control and pilots
        if control and pilots:
            self.own, self.is_pilot = pilots.places(length)
            self.shown = np.where(self.is_pilot, control[0], DARK), np.full(len(self.is_pilot), control[1])
            self.shown[0][self.own], self.shown[1][self.own] = self.shapes, self.blocks


class DeviceRig:
    """The `Rig` that the gate holds, whether the libraries beneath are real or simulated."""

    def __init__(self, devices: Devices) -> None:
        self.clock, self.geometry = devices.clock, devices.geometry
        self._devices, self._player = devices, Player(devices)
        self._plays: deque[_Play] = deque()
        self._quiet_since, self._aligned = 0.0, False

    @property
    def unzoned(self) -> Bools:
        return self._devices.unzoned

    @property
    def flat(self) -> Floats:
        return self._devices.response.flat

    @property
    def dark_noise(self) -> float:
        return self._devices.response.dark_noise

    @property
    def pattern_s(self) -> float:
        return self._devices.timing.pattern_us * 1e-6

    @property
    def white(self) -> float:
        return self._devices.exposure.white

    @property
    def burnt_out(self) -> Bools:
        (blocks := np.zeros(self.geometry.blocks, bool))[list(self._devices.exposure.burnt_out)] = True
        return blocks

    @property
    def probe_patterns(self) -> int:
        return min(max(round(TUNING.flicker_probe_s / self.pattern_s), _SHORTEST_PROBE), _LONGEST_PROBE)

    @property
    def shown(self) -> int:
        return self._devices.shown

    @property
    def _pilots(self) -> Pilots | None:
        flicker = self._devices.exposure.flicker
        return Pilots(flicker, self.pattern_s) if flicker else None

    def room(self, budget: int, masks: int) -> int:
        if pilots := self._pilots:
            budget -= (pilots.period + pilots.spacing) * _PLAYS_A_MASK * masks + budget // pilots.spacing
        return room_for(budget - self.probe_patterns, masks)

    def meter(self, sums: Readings, seen: Bools) -> None:
        self._devices.on_sums(sums.values, seen)

    def check_flicker(self, readings: Readings, block: int) -> None:
        light = readings.values.mean(axis=0)
        allowed = TUNING.least_flicker * light.mean() + TUNING.mask_sigmas * np.sqrt(readings.variance.mean())
        if np.ptp(light) > allowed + TUNING.least_noise:  # which motion may explain too, so look for longer
            count = probe_length(self.pattern_s)
            volts = self.flash(np.r_[False, np.ones(count, bool), False, False], np.full(count + 3, block))
            longer = self._devices.response.light(volts).mean(axis=0)
            if flicker := find_flicker(longer[1:-2] - longer[0], self.pattern_s):
                raise ReadingsError(Cause.LIGHT, str(flicker.refusal()))

    def set_mask(self, cells: Bools) -> None:
        self._player.set_mask(cells)

    def flash(self, on: Bools, blocks: Ints) -> Floats:
        shapes, blocks = np.r_[np.where(on, ALL_ON, DARK), DARK], np.r_[blocks, blocks[-1]]
        return self._player.play(self._exposed(shapes, blocks), blocks)[:, :-1]

    def start(self, runs: Sequence[Run], control: tuple[int, int] | None = None) -> list[Pending]:
        plays = [_Play(run, control, self._pilots) for run in runs]
        if shown := [play for play in plays if play.places.size]:
            shapes, blocks = np.hstack([play.shown for play in shown])
            self._player.start(self._exposed(shapes, blocks), blocks)
            self._plays += shown
        return [partial(self._wait_for, play) for play in plays]

    def confirm(self) -> None:
        assert not self._plays
        if not self._aligned:
            self.clock.sleep(self._quiet_since + _DELIVERY_S - self.clock.now())
        self._devices.daq.check_drained()

    def halt(self) -> None:
        self._player.halt()
        self._plays.clear()

    def _wait_for(self, wanted: _Play) -> Readings:
        while wanted in self._plays:
            play = self._plays.popleft()
            play.readings = self._read(play)
        return wanted.readings or Readings(np.zeros((len(self.flat), 0)), np.zeros(0))

    def _exposed(self, shapes: Ints, blocks: Ints) -> Ints:
        """The shapes as the exposure has them shown."""
        thinned = np.where(shapes == ALL_ON, THINNED.get(self._devices.exposure.mirrors, ALL_ON), shapes)
        return np.where(self.burnt_out[blocks], DARK, thinned)

    def _read(self, play: _Play) -> Readings:
        volts, response = self._player.collect(len(play.shown[0])), self._devices.response
        self._quiet_since = self.clock.now()
        light = response.light(volts)
        if play.pilots:
            noise = float(np.sqrt(response.variance(light[:, play.is_pilot]).mean()))
            lighting = play.pilots.lighting(light, play.is_pilot, noise)
            light, self._devices.flicker_depth = (light / lighting)[:, play.own], float(np.sqrt(2) * lighting.std())
        mean, markers, places = light.mean(axis=0), play.markers, play.places
        self._check_markers(mean, markers, bool(response.exposure.flicker and not play.pilots))
        # A bright control in its own place proves the count, so that `confirm` need not wait for stray samples.
        self._aligned = mean[_CONTROL] - mean[-1] > 4 * TUNING.marker_sigmas * self.dark_noise + 1
        values = np.stack([row[places] - np.interp(places, markers, _smoothed(row[markers])) for row in light])
        factors = np.where(play.shapes[places] == ALL_ON, MIRRORS**2 / response.exposure.mirrors, 1)
        return Readings(values := values * factors, response.variance(values, factors))

    def _check_markers(self, light: Floats, markers: Ints, flickers: bool) -> None:
        """A missed and an extra pulse cancel in the count, but between them the dark markers are out of place."""
        around = light[(markers[:, None] + _SHIFTS).clip(0, len(light) - 1)]
        darkest = around.min(axis=1)
        allowed = TUNING.marker_sigmas * self.dark_noise + TUNING.marker_lag * (around.max(axis=1) - darkest) + 1e-3
        if (light[markers] - darkest > allowed + flickers * np.abs(darkest) / 2).any():
            raise ReadingsError(Cause.SYNCH, "the samples are out of step with the patterns; check the synch cable")


def _smoothed(values: Floats) -> Floats:
    reach = TUNING.dark_markers // 2
    sums, counts = (np.convolve(v, np.ones(TUNING.dark_markers))[reach:-reach] for v in (values, np.ones_like(values)))
    return sums / counts
