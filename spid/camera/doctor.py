"""Checks a rig part by part. It lights nothing finer than a block, and never a zone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spid.bundles.loading import load_bundle
from spid.camera.assembly import make_calibrator, open_gate
from spid.core.clock import Clock
from spid.core.config import Config
from spid.core.errors import SpidError
from spid.core.rig import Library
from spid_drivers.alp import load_library
from spid_drivers.calibration import Calibration, CalibrationError, Timing
from spid_drivers.calibration_file import load_calibration
from spid_drivers.daq import Daq
from spid_drivers.devices import Devices, Vendors, make_daq, with_dmd_format
from spid_drivers.exposure import AutoExposure
from spid_drivers.remote import remote_options
from spid_drivers.usb import find_boards

_SYNCH_PATTERNS = 5000

Grade = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    """One finding. The detail of a warning or failure ends with its remedy."""

    name: str
    verdict: Grade
    detail: str


class _CaveatError(SpidError):
    """A finding that does not stop the camera."""


class Doctor:
    """Examines the real rig, or a simulated one if its `vendors` are given.

    `before_proof` runs once the calibration is at hand, so that a simulator can swap its white target for a scene.
    """

    def __init__(
        self, config: Config, vendors: Vendors | None, before_proof: Callable[[], None] = lambda: None
    ) -> None:
        self._config = config
        self._vendors = vendors
        self._before_proof = before_proof
        self._devices: Devices | None = None
        self._options: object = None

    def checks(self) -> Iterator[Check]:
        """Run every check whose prerequisites have passed."""
        plan = (
            ("model", self._model, ()),
            ("usb", self._usb, ()),
            ("alp library", self._library, ()),
            ("daq", self._daq, ()),
            ("streaming", self._streaming, ("daq",)),
            ("dmd", self._dmd, ("alp library",)),
            ("synch", self._synch, ("daq", "dmd")),
            ("calibration", self._calibration, ("synch",) if self._vendors else ()),
            ("light", self._light, ("synch", "calibration")),
            ("mask", self._mask, ("light",)),
        )
        passed: set[str] = set()
        try:
            for name, check, needs in plan:
                if missing := [need for need in needs if need not in passed]:
                    yield Check(name, "skipped", f"needs {' and '.join(missing)} first")
                    continue
                try:
                    result = Check(name, "ok", check())
                except CalibrationError:
                    raise  # bad input, like a bad configuration
                except SpidError as error:
                    result = Check(name, "warning" if isinstance(error, _CaveatError) else "failed", str(error))
                if result.verdict != "failed":
                    passed.add(name)
                yield result
        finally:
            if self._devices:
                self._devices.close()

    def _model(self) -> str:
        bundle = load_bundle(self._config.model, self._config.runtime, self._config.geometry)
        return f"{bundle.name} runs on {bundle.provider}"

    def _usb(self) -> str:
        if self._vendors:
            return "the simulated rig has no USB bus"
        try:
            boards = find_boards()
        except SpidError as error:
            raise _CaveatError(str(error)) from None
        if not boards:
            raise SpidError("no ViALUX board is on the USB bus; check its power and cable")
        for board in boards:
            if not board.is_accessible:
                remedy = "run this as root, or join the group spid-daemon or vialux_alp"
                raise SpidError(f"no permission for the board on {board.place}; {remedy}")
            if board.is_slow:
                raise _CaveatError(f"the board on {board.place} runs below USB 3; use a USB 3 port and cable")
        return f"ViALUX board on {'; '.join(board.place for board in boards)}"

    def _library(self) -> str:
        self._alp = self._vendors.alp if self._vendors else load_library(self._config.dmd.library)
        return "simulated" if self._vendors else "loaded"

    def _daq(self) -> str:
        self._options = self._vendors.daq_options if self._vendors else remote_options(self._config.daq.remote)
        self._device: Daq = make_daq(self._config, self._options)
        self._device.connect()
        found = self._device.abilities
        text = f"{found.name}, {found.product}, {1000 / found.conversion_us:.0f} kS/s"
        if found.burst == "none":
            raise _CaveatError(f"{text}, but one sample a pattern; a device with two counters could average")
        return f"{text}, bursts by {found.burst}"

    def _streaming(self) -> str:
        try:
            self._device.stream(0.5)
        finally:
            self._device.close()
        return "half a second at full rate"

    def _dmd(self) -> str:
        vendors = self._vendors or Vendors(self._alp, self._options, Clock(), simulated=False)
        self._config = with_dmd_format(self._config, vendors.alp)
        self._devices = Devices(vendors, self._config, Library())
        dmd = self._devices.dmd
        dmd.connect(lambda: None)
        dmd.check_temperatures()
        text = f"serial {dmd.serial}, {self._config.dmd.format}, {dmd.shortest_pattern_us} µs a pattern"
        if not dmd.has_mask:
            raise _CaveatError(f"{text}, but no hardware mask, so frames are six times slower; update the ALP library")
        return f"{text}, hardware mask"

    def _synch(self) -> str:
        devices = self._devices
        assert devices
        devices.daq.connect()
        scan_us, range_v = devices.daq.scan_us, devices.daq.abilities.ranges_v[-1]
        pattern_us = max(devices.dmd.shortest_pattern_us, math.ceil(scan_us) + 12)
        devices.set_timing(Timing(pattern_us=pattern_us, delay_us=10, samples=1, interval_us=scan_us, range_v=range_v))
        open_gate(devices).flash(np.zeros(_SYNCH_PATTERNS, bool), np.zeros(_SYNCH_PATTERNS, int))
        devices.clock.sleep(0.05)
        devices.daq.check_drained()
        return f"{_SYNCH_PATTERNS} pulses for as many patterns"

    def _calibration(self) -> str:
        if self._devices and self._vendors and not self._config.calibration.file:
            self._found: Calibration = make_calibrator(self._devices, self._config).run()
        else:
            self._found = load_calibration(self._config, simulated=bool(self._vendors))
        timing, ticks = self._found.timing, self._found.for_ticks().timing
        return f"{timing.pattern_us} µs a pattern, {timing.samples} samples; {ticks.pattern_us} µs in ticks"

    def _light(self) -> str:
        assert self._devices
        self._before_proof()
        exposure = AutoExposure(self._devices, self._found, self._config.calibration, is_on=False)
        gate = open_gate(self._devices)
        exposure.examine(gate.flash)
        gate.check_light()
        found, pattern_us = exposure.exposure, self._devices.timing.pattern_us
        text = f"the brightest block has {exposure.brightest:.1%} of the calibrated white"
        if found.flicker:
            raise _CaveatError(f"{found.flicker}, and cancelling that slows frames; add a reference diode")
        if found.burnt_out:
            raise _CaveatError(f"{len(found.burnt_out)} blocks are burnt out; shade them, or stop the lens down")
        if pattern_us > self._found.timing.pattern_us:
            raise _CaveatError(f"{text}, so a pattern takes {pattern_us} µs; add light")
        return f"{text}, and is steady"

    def _mask(self) -> str:
        assert self._devices
        if not open_gate(self._devices).prove_mask():
            raise SpidError("too little light to prove the mask; uncover the lens, and light the scene")
        return "dark when masked, lit when not, and in the right place"
