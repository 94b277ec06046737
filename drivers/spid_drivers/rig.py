"""The rig: shows runs among dark markers, which prove that each reading belongs to its pattern."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import numpy as np

from spid.core.arrays import Bools, Floats, Ints
from spid.core.errors import CaptureError, Cause
from spid.core.rig import ALL_ON, MARKER_EVERY, Pending, Readings, Run, played_length
from spid.core.tuning import TUNING
from spid_drivers.devices import Devices
from spid_drivers.layout import DARK
from spid_drivers.player import Player

_DELIVERY_S = 0.02  # the longest that a sample takes to arrive
_SHIFTS = np.array([-2, -1, 1, 2])
_CONTROL = -3  # its place in a play


class _Play:
    """A run among its dark markers. It ends with a marker, the control, and two more markers."""

    def __init__(self, run: Run, control: tuple[int, int] | None) -> None:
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
    def shown(self) -> int:
        return self._devices.shown

    def set_mask(self, cells: Bools) -> None:
        self._player.set_mask(cells)

    def flash(self, on: Bools, blocks: Ints) -> Floats:
        return self._player.play(np.r_[np.where(on, ALL_ON, DARK), DARK], np.r_[blocks, blocks[-1]])[:, :-1]

    def start(self, runs: Sequence[Run], control: tuple[int, int] | None = None) -> list[Pending]:
        plays = [_Play(run, control) for run in runs]
        if shown := [play for play in plays if play.places.size]:
            self._player.start(np.concatenate([p.shapes for p in shown]), np.concatenate([p.blocks for p in shown]))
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

    def _read(self, play: _Play) -> Readings:
        volts = self._player.collect(len(play.shapes))
        self._quiet_since = self.clock.now()
        light = self._devices.response.light(volts)
        mean, markers, places = light.mean(axis=0), play.markers, play.places
        self._check_markers(mean, markers)
        # A bright control in its own place proves the count, so that `confirm` need not wait for stray samples.
        self._aligned = mean[_CONTROL] - mean[-1] > 4 * TUNING.marker_sigmas * self.dark_noise + 1
        values = np.stack([row[places] - np.interp(places, markers, _smoothed(row[markers])) for row in light])
        return Readings(values, self._devices.response.variance(values))

    def _check_markers(self, light: Floats, markers: Ints) -> None:
        """A missed and an extra pulse cancel in the count, but between them the dark markers are out of place."""
        around = light[(markers[:, None] + _SHIFTS).clip(0, len(light) - 1)]
        darkest = around.min(axis=1)
        allowed = TUNING.marker_sigmas * self.dark_noise + TUNING.marker_lag * (around.max(axis=1) - darkest) + 1e-3
        if (light[markers] - darkest > allowed).any():
            raise CaptureError(Cause.SYNCH, "the samples are out of step with the patterns; check the synch cable")


def _smoothed(values: Floats) -> Floats:
    reach = TUNING.dark_markers // 2
    sums, counts = (np.convolve(v, np.ones(TUNING.dark_markers))[reach:-reach] for v in (values, np.ones_like(values)))
    return sums / counts
