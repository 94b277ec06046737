"""The physics, the calibration that undoes it, and the doctor."""

import json
from types import SimpleNamespace

import av
import numpy as np
import pytest
import usb.util
from helpers import ASTRONAUT, COFFEE, assert_refused, offline_camera, psnr, spid, spid_json
from PIL import Image

from spid.camera.assembly import open_gate
from spid.camera.camera import Camera
from spid.camera.doctor import Doctor
from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.core.errors import InputError, SpidError
from spid.sim.evidence.cells import CellEvidence
from spid.sim.scenes import open_scene
from spid.sim.simulator import Simulator
from spid_drivers.calibration_file import load_calibration


def score(rig_name, colour=False, **settings):
    with offline_camera(rig=rig_name, colour=colour, **settings) as rig:
        rig.show_scene(scene := open_scene(ASTRONAUT, colour))
        return psnr(rig.take().image, scene.pixels.transpose(1, 2, 0).squeeze())


@pytest.mark.parametrize("colour", [False, True])
def test_realistic_rigs_come_close_to_the_ideal_one(colour):
    ideal = score("ideal", colour)
    assert ideal - 2 < score("lab", colour) < ideal
    assert ideal - 6 < score("dim", colour) < ideal - 1


@pytest.mark.parametrize("flicker_hz", [100, 120])
def test_flicker_without_a_reference_diode_is_cancelled_by_pilots(flicker_hz):
    ideal = score("ideal", rate=0.1)
    assert score("lab", rate=0.1, simulation={"flicker": 0.2, "flicker_hz": flicker_hz}) > ideal - 4
    assert score("dim", rate=0.1, simulation={"reference_diode": False, "flicker_hz": flicker_hz}) > ideal - 6


def test_a_slow_detector_and_large_offsets_are_corrected():
    assert score("lab", simulation={"bandwidth_hz": 4000}) > score("ideal") - 3
    assert score("dim", simulation={"offset_v": 0.05}) > score("ideal") - 6


def test_the_lab_rig_has_the_stated_noise_lag_and_leakage():
    with offline_camera(rig="lab", simulation={"drift_per_s": 0, "vignetting": 0}) as rig:
        devices = rig.camera.devices

        def volts(delay_us, on):
            timing = devices.timing.model_copy(update={"pattern_us": 200, "delay_us": delay_us, "samples": 1})
            devices.set_timing(timing)
            return open_gate(devices).flash(on, np.zeros(len(on), int))[0, 2:]

        dark, lit = (volts(150, np.full(4000, state)) for state in (False, True))
        early = volts(30, np.arange(1000) % 2 == 1)[1::2]
    counted = 2e6 * 2 / (2 * np.pi * 20e3) / 44e-6
    assert dark.mean() == pytest.approx(0.001 + 4 * 64 * 0.001, rel=0.01)
    assert lit.std() / 4 == pytest.approx(np.sqrt(1.063 / counted + 2e-4**2), rel=0.05)
    assert (lit.mean() - early.mean()) / 4 == pytest.approx(0.058, abs=0.002)


def test_the_scene_moves_during_a_frame(tmp_path):
    with av.open(tmp_path / "fade.mp4", "w") as movie:
        stream = movie.add_stream("libx264", 25, width=64, height=64)
        for level in range(50, 250, 4):
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 64), level, np.uint8), "gray")))
        movie.mux(stream.encode())
    with offline_camera() as rig:
        rig.show_scene(open_scene(tmp_path / "fade.mp4", False))
        levels = open_gate(rig.camera.devices).flash(np.ones(50_000, bool), np.zeros(50_000, int))[0] / 4 * 255
    assert levels[[100, 23_000, 46_000]] == pytest.approx([50, 150, 50], abs=3)  # at 0 s, 1 s, and looped at 2 s
    video = open_scene(tmp_path / "fade.mp4", False)
    assert video.picture(video.moments(np.array([1e6 + 1]))[0]).mean() == pytest.approx(150, abs=6)
    video.close()


def test_calibrate_stores_what_it_measured_and_capture_uses_it(tmp_path):
    (config := tmp_path / "spid.toml").write_text('rig = "dim"\n[calibration]\nfile = "rig.json"\n')
    capture = ("capture", "--sim", COFFEE, "--out", tmp_path, "--config", config, "--model", "none", "--rate", 0.05)
    assert_refused(spid(*capture), "spid calibrate")
    found = spid_json("calibrate", "--sim", "--config", config)
    assert (found["verdict"], "noisy as the aim" in found["advice"][0]) == ("usable", True)
    assert (found["flicker"], found["vignetting"]) == pytest.approx((0.2, 0.4), abs=0.02)
    assert 20 < found["delay_us"] < 40
    assert found["tick_pattern_us"] < found["pattern_us"] / 3
    assert found["noise_white_pixels"] < found["tick_noise_white_pixels"] <= 1.2
    assert json.loads((tmp_path / "rig.json").read_text())["version"] == 1
    assert Image.open(found["report"]).width > 500
    assert spid(*capture).returncode == 0
    header = json.loads((tmp_path / "2-coffee.json").read_text())
    assert header["duration_s"] > header["patterns"] * found["pattern_us"] * 1e-6
    assert_refused(spid(*capture, "--colour"), "another colour mode")
    with pytest.raises(InputError, match="simulated rig"):
        load_calibration(load_config(config), simulated=False)


def test_calibration_asks_for_a_blank_target_and_images_nothing():
    assert_refused(spid("calibrate", "--sim", ASTRONAUT), "blank")
    simulator = Simulator(load_config(), VirtualClock())
    simulator.show_scene(open_scene(ASTRONAUT, False))
    simulator.on_readings = (evidence := CellEvidence(simulator)).record
    with pytest.raises(InputError, match="not blank"):
        Camera(simulator.config, simulator.vendors)
    assert evidence.pitches().min() == 32
    assert (simulator.alp.device, simulator.daqmx.tasks) == (None, {})


def test_a_simulated_calibration_never_replaces_a_real_one(tmp_path):
    spid_json("calibrate", "--sim", "--out", path := tmp_path / "rig.json")
    path.write_text(real := path.read_text().replace('"simulated": true', '"simulated": false'))
    assert_refused(spid("calibrate", "--sim", "--out", path), "real rig")
    assert path.read_text() == real


def test_doctor_passes_the_simulated_rig():
    result = spid_json("doctor", "--sim")
    assert result["ok"]
    assert {check["verdict"] for check in result["checks"]} == {"ok"}


@pytest.mark.parametrize(
    ("fault", "name", "remedy"),
    [
        ("synch-cable", "synch", "check the synch cable"),
        ("unplug-daq", "daq", "plug it in"),
        ("unplug-dmd", "dmd", "USB cable"),
        ("overheating", "dmd", "cooling"),
        ("mask-open", "mask", "does not switch"),
        ("mask-shifted", "mask", "wrong place"),
    ],
)
def test_doctor_names_the_one_part_that_fails(stand_in, fault, name, remedy):
    simulator = Simulator(load_config(model=stand_in), VirtualClock())
    simulator.inject(fault, for_s=1000)
    (failed,) = (check for check in Doctor(simulator.config, simulator.vendors).checks() if check.verdict == "failed")
    assert failed.name == name
    assert remedy in failed.detail
    assert "spid doctor" not in failed.detail


@pytest.mark.parametrize(
    ("speeds", "allowed", "verdict", "words"),
    [
        ([], True, "failed", "no ViALUX board"),
        ([usb.util.SPEED_HIGH], True, "warning", "USB 3"),
        ([usb.util.SPEED_SUPER], False, "failed", "group"),
        ([usb.util.SPEED_SUPER], True, "ok", "bus 2"),
    ],
)
def test_doctor_on_the_usb_bus(stand_in, mocker, speeds, allowed, verdict, words):
    mocker.patch("usb.core.find", return_value=[SimpleNamespace(bus=2, address=5, speed=speed) for speed in speeds])
    mocker.patch("spid_drivers.usb.os.access", return_value=allowed)
    mocker.patch("spid.camera.doctor.load_library", side_effect=SpidError("absent"))
    mocker.patch("spid.camera.doctor.make_daq", side_effect=SpidError("absent"))
    checks = {check.name: check for check in Doctor(load_config(model=stand_in), None).checks()}
    assert checks["usb"].verdict == verdict
    assert words in checks["usb"].detail
    assert checks["mask"].verdict == "skipped"


@pytest.mark.parametrize("zone", [(0, 0, 200, 256), (20, 20, 236, 236), (0, 0, 256, 230)])
def test_the_flat_field_is_right_beside_a_large_zone(zone):
    with offline_camera(rig="dim", rate=0.03, privacy={"zones": [{"box": zone}]}) as rig:
        frame = rig.take()
    assert np.median(frame.image[~frame.mask]) > 245
