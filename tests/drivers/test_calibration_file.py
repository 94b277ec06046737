"""Calibration files that cannot be right or that the rig cannot run, and those that must open."""

import json
from dataclasses import replace
from functools import cache, reduce
from operator import getitem

import numpy as np
import pytest
from helpers import COFFEE, assert_refused, coarse_pixels, offline_camera, spid, still

from spid.camera.assembly import make_calibrator
from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.core.errors import CaptureError
from spid.core.rig import Library
from spid.sim.simulator import Simulator
from spid.testing import free_endpoint
from spid_drivers.calibration import CalibrationError
from spid_drivers.calibration_file import load_calibration
from spid_drivers.daq import Daq
from spid_drivers.devices import Devices


def measure(**settings):
    """What `spid calibrate --sim` writes."""
    simulator = Simulator(load_config(**settings), VirtualClock())
    devices = Devices(simulator.vendors, simulator.config, Library())
    devices.connect()
    return make_calibrator(devices, simulator.config).run().model_dump_json()


@cache
def measured(rig, colour=False):
    return measure(rig=rig, colour=colour)


def edited(folder, text, changes):
    """A file in which each dotted key has a new value, or what a function makes of the old one."""
    document = json.loads(text)
    for key, change in changes.items():
        *tables, name = (int(part) if part.isdigit() else part for part in key.split("."))
        table = reduce(getitem, tables, document)
        table[name] = change(table[name]) if callable(change) else change
    (path := folder / "rig.json").write_text(json.dumps(document))
    return {"file": str(path)}


def negated(value):
    return -value


FAST = {"timing.pattern_us": 20, "timing.delay_us": 9, "timing.samples": 1}
MISTAKES = {
    "zero flat": {"detectors.0.flat": [0] * 15},
    "flat in percent": {"detectors.0.flat": lambda flat: [100 * value for value in flat]},
    "halved flat": {"detectors.0.flat": lambda flat: [value / 2 for value in flat]},
    "overflowing flat": {"detectors.0.flat": [1e300, -1e300] + [0] * 13},
    "zero lag": {"detectors.0.lag": [0] * 4},
    "delaying lag": {"detectors.0.lag": [0, 1]},
    "ringing lag": {"detectors.0.lag": [100, -99]},
    "zero gain": {"detectors.0.pixel_v": 0},
    "tiny gain": {"detectors.0.pixel_v": 1e-12},
    "gain in millivolts": {"detectors.0.pixel_v": lambda volts: 1000 * volts},
    "inverted gain": {"detectors.0.pixel_v": negated},
    "offset": {"detectors.0.offset_v": 12},
    "dark noise": {"detectors.0.dark_variance": 1e9},
    "shot noise": {"detectors.0.variance_per_pixel": 1e6},
    "zero reference": {"reference.level_v": 0},
    "high reference": {"reference.level_v": 180},
    "inverted reference": {"reference.level_v": negated},
    "reference offset": {"reference.offset_v": -3},
    "slow": {"timing.pattern_us": 100_000, "timing.interval_us": 700},
    "idle": {"timing.pattern_us": 10_000},
    "late": {"timing.delay_us": 1000, "timing.samples": 1},
    "fast": FAST,
    "short interval": {"timing.interval_us": 5},
    "odd range": {"timing.range_v": 2},
    "high range": {"timing.range_v": 20},
    "zero lag in ticks": {"ticks.detectors.0.lag": [0] * 4},
    "dark noise in ticks": {"ticks.detectors.0.dark_variance": 1e9},
    "idle ticks": {"ticks.timing.pattern_us": 10_000},
    "fast ticks": {f"ticks.{key}": value for key, value in FAST.items()},
    "short interval in ticks": {"ticks.timing.interval_us": 5},
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_value_is_named_with_its_file(tmp_path, stand_in, mistake):
    calibration, key = edited(tmp_path, measured("dim"), MISTAKES[mistake]), next(iter(MISTAKES[mistake]))
    with (
        pytest.raises(CalibrationError, match=rf"rig\.json: .*{key}.*spid calibrate"),
        offline_camera(stand_in, "dim", rate=0.03, calibration=calibration) as rig,
    ):
        rig.camera.take()


def test_a_file_that_states_no_noise_is_refused_on_a_rig_that_has_some(tmp_path):
    calibration = edited(tmp_path, measured("ideal"), {})
    with offline_camera(rig="lab", calibration=calibration) as rig, pytest.raises(CalibrationError, match="no noise"):
        rig.take()
    calibration = edited(tmp_path, measured("lab"), {"simulated": False, "detectors.0.dark_variance": 0})
    with pytest.raises(CalibrationError, match="free of noise"):
        load_calibration(load_config(calibration=calibration), simulated=False)


def test_a_file_without_ticks_keeps_its_one_timing(tmp_path):
    document = json.loads(measured("lab"))
    del document["ticks"]
    config = load_config(calibration=edited(tmp_path, json.dumps(document), {}))
    calibration = load_calibration(config, simulated=True)
    assert calibration.for_ticks() is calibration


def test_ticks_must_cover_every_detector(tmp_path):
    calibration = edited(tmp_path, measured("lab"), {"ticks.detectors": []})
    with pytest.raises(CalibrationError, match=r"rig\.json: .*ticks\.detectors"):
        load_calibration(load_config(calibration=calibration), simulated=True)


def test_bursts_are_refused_on_a_daq_that_has_none(tmp_path, stand_in, mocker):
    calibration, ask = edited(tmp_path, measured("lab"), {}), Daq._ask
    mocker.patch.object(Daq, "_ask", lambda daq, device: replace(ask(daq, device), burst="none"))
    with pytest.raises(CalibrationError, match=r"timing\.samples"):
        offline_camera(stand_in, "lab", calibration=calibration)


def test_one_inverted_detector_is_found_when_light_first_comes(tmp_path):
    calibration = edited(tmp_path, measured("lab", colour=True), {"detectors.2.pixel_v": negated})
    with offline_camera("none", "lab", colour=True, rate=0.03, calibration=calibration) as rig:
        rig.show_scene(still(np.zeros((256, 256), np.uint8), colour=True))
        with pytest.raises(CaptureError, match="too little light"):
            rig.camera.take()
        rig.show_scene(still(coarse_pixels() // 20, colour=True))
        with pytest.raises(CalibrationError, match=r"detectors\.2\.pixel_v"):
            rig.take()
        assert rig.simulator.board.is_dark


def test_an_inverted_gain_is_found_from_a_task_bundles_own_patterns(tmp_path):
    text = measure(rig="lab", model="smile")
    calibration = edited(tmp_path, text, {"detectors.0.pixel_v": negated})
    with offline_camera("smile", "lab", calibration=calibration) as rig, pytest.raises(CalibrationError, match="sign"):
        rig.camera.take()


@pytest.mark.parametrize("command", ["capture", "run", "doctor"])
@pytest.mark.parametrize("changes", [MISTAKES["inverted gain"], MISTAKES["zero flat"]], ids=["by light", "by reading"])
def test_each_command_refuses_with_one_message(tmp_path, stand_in, command, changes):
    edited(tmp_path, measured("lab"), changes)
    (config := tmp_path / "spid.toml").write_text('calibration.file = "rig.json"')
    more = {"capture": ("--out", tmp_path), "run": ("--endpoint", free_endpoint()), "doctor": ()}[command]
    result = spid(command, "--sim", COFFEE, "--config", config, "--model", stand_in, *more)
    assert_refused(result, "rig.json: ")
    assert "synch cable" not in result.stderr + result.stdout


RIGS = {
    "exact": {"rig": "ideal"},
    "inverting": {"rig": "dim", "simulation": {"white_v": -0.2, "offset_v": 0.05}},
    "pilots": {"rig": "dim", "simulation": {"reference_diode": False}},
    "slow detector": {"rig": "lab", "simulation": {"bandwidth_hz": 500}},
    "slow and noiseless": {"rig": "ideal", "simulation": {"bandwidth_hz": 500}},
    "faint": {"rig": "dim", "simulation": {"white_v": 0.005, "photoelectrons": 5e3, "vignetting": 0.9}},
    "longest": {"rig": "lab", "calibration": {"noise": 1e-6, "longest_pattern_us": 20_000}},
    "mostly zoned": {"rig": "dim", "privacy": {"zones": [{"box": (0, 0, 256, 230)}]}},
}


@pytest.mark.parametrize("name", RIGS)
def test_what_calibration_writes_opens_and_gives_frames(tmp_path, name):
    settings = RIGS[name] | {"calibration": edited(tmp_path, measure(**RIGS[name]), {})}
    with offline_camera(rate=0.02, **settings) as rig:
        frame = rig.take()
    assert np.median(frame.image[~frame.mask]) > 220


def test_under_flicker_patterns_stay_short_enough_for_pilots_however_noisy():
    wishes = {"noise": 1e-6, "longest_pattern_us": 15_000}
    assert 200 < json.loads(measure(**RIGS["pilots"], calibration=wishes))["timing"]["pattern_us"] <= 250


@pytest.mark.parametrize("later_s", [0.001, 0.004, 0.01])
@pytest.mark.parametrize("faults", [("missed-pulse", "extra-pulse"), ("extra-pulse", "missed-pulse")])
def test_samples_out_of_step_are_not_blamed_on_the_file(tmp_path, stand_in, faults, later_s):
    with offline_camera(stand_in, rate=0.03, calibration=edited(tmp_path, measured("ideal"), {})) as rig:
        rig.simulator.inject(faults[0])
        rig.simulator.inject(faults[1], after_s=0.004 + later_s)
        frame = rig.take()
    assert np.median(frame.image[~frame.mask]) > 220
