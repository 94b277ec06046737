"""Light that changes or flickers, focusing, and raw readings."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ASTRONAUT, COFFEE, HELD, assert_refused, coarse_pixels, offline_camera, psnr, spid, still
from PIL import Image, ImageFilter

from spid.camera.camera import Camera
from spid.camera.doctor import Doctor
from spid.camera.focus import MAX_AGE_S, Focus
from spid.cli.capture import Span, capture_scenes
from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.core.errors import CaptureError, InputError
from spid.sensing.gain import gain_for
from spid.sim.scenes import Still, open_scene
from spid.sim.simulator import Simulator
from spid.testing.offline import OfflineCamera
from spid_drivers.flicker import find_flicker

PIXELS = (coarse_pixels() * 1.15).clip(0, 255).astype(np.uint8)


def watching(model, pixels=PIXELS, rig="lab", **settings):
    offline = OfflineCamera(load_config(model=model, rig=rig, runtime={"threads": 1}, **settings), VirtualClock(0.02))
    offline.show_scene(still(pixels), ticks=True)
    return offline


def frames_for(rig, seconds):
    """Any dropped frame raises."""
    end_s, frames = rig.simulator.clock.now() + seconds, []
    while rig.simulator.clock.now() < end_s:
        frames.append(rig.camera.take())
    return frames


def likeness(frame, pixels=PIXELS):
    """The PSNR of what is shown, whatever its brightness."""
    shown, truth = frame.image[~frame.mask].astype(float), pixels[~frame.mask]
    return psnr(shown * truth.mean() / shown.mean(), truth)


@pytest.mark.parametrize("diode", [False, True])
def test_steps_of_light_are_followed_with_no_frame_lost_and_no_held_cell_measured_finely(stand_in, diode):
    with watching(stand_in, simulation={"reference_diode": diode}) as rig:
        evidence = rig.gather_evidence()
        for level in (2.2 if diode else 4, 0.05, 1):  # nothing can thin what a diode sees
            rig.simulator.change_light(level=level, after_s=0.03)
            frame = frames_for(rig, 1.5)[-1]
            assert frame.header["gain"] == pytest.approx(1 / level, rel=0.3 * (level != 1))
            assert likeness(frame) > 20
        assert evidence.pitches()[HELD].min() >= 16


def test_a_slow_dusk_is_followed_without_starting_again(stand_in, mocker):
    with watching(stand_in, simulation={"lights": [{"after_s": 1, "over_s": 2, "level": 0.3}]}) as rig:
        frames_for(rig, 0.9)
        halt = mocker.spy(Camera, "halt")
        assert likeness(frames_for(rig, 3)[-1]) > 25
        assert (halt.call_count, rig.camera.devices.exposure.scale > 1.8) == (0, True)


def test_a_sunlit_window_burns_out_and_the_rest_stays(stand_in):
    (pixels := PIXELS // 12)[:32, 192:] = 255
    with watching(stand_in, pixels) as rig:
        rig.simulator.change_light(level=12)
        frame = frames_for(rig, 1)[-1]
        assert (frame.image[:32, 192:] == 255).all()
        assert psnr(frame.image[176:], 12 * pixels[176:]) > 22
        rig.simulator.change_light(level=2)
        frames_for(rig, 1.3)
        assert not rig.camera.devices.exposure.burnt_out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"level": 30}, "too much light"),
        ({"level": 1e-4}, "too little light"),
        ({"flicker": 0.2, "flicker_hz": 1000}, r"flickers by .* at 1000 Hz"),
        ({"flicker": 0.2, "flicker_hz": 9000}, r"flickers by .* at 9000 Hz"),
    ],
)
def test_light_that_cannot_be_followed_is_named_by_the_camera_and_the_doctor_until_it_is_back(stand_in, change, words):
    with watching(stand_in) as rig:
        frames_for(rig, 0.2)
        rig.simulator.change_light(**change)
        for _ in range(2):
            with pytest.raises(CaptureError, match=words):
                rig.camera.take()
        assert rig.simulator.board.is_dark
        rig.simulator.change_light(level=1, flicker=0)
        assert frames_for(rig, 0.4)[-1].header["gain"] == 1
    simulator = Simulator(load_config(model=stand_in), VirtualClock())
    checks = Doctor(simulator.config, simulator.vendors, lambda: simulator.change_light(**change)).checks()
    (failed,) = (check for check in checks if check.verdict == "failed")
    assert (failed.name, words.split()[0] in failed.detail) == ("light", True)


def test_mains_flicker_is_cancelled_at_over_half_the_rate_for_as_long_as_it_lasts(stand_in):
    with watching(stand_in) as rig:
        steady = frames_for(rig, 1.5)
        rig.simulator.change_light(flicker=0.2, after_s=0.03)
        frames_for(rig, 0.4)
        flickering = frames_for(rig, 1.5)
        assert len(flickering) > len(steady) / 2
        assert likeness(flickering[-1]) > likeness(steady[-1]) - 2
        rig.simulator.change_light(flicker=0)
        frames_for(rig, 0.4)
        assert rig.camera.devices.exposure.flicker is None


@pytest.mark.parametrize("seed", range(3))
def test_flicker_is_told_from_noise_and_motion(seed):
    rng, seconds = np.random.default_rng(seed), np.arange(1500) * 44e-6
    noisy = 500 + rng.normal(0, 1, 1500)
    for hz in np.geomspace(50, 22_000, 12):
        found = find_flicker(noisy * (1 + 0.02 * np.sin(2 * np.pi * hz * seconds + seed)), 44e-6)
        assert (found.hz, found.depth) == pytest.approx((min(hz, 1 / 44e-6 - hz), 0.02), rel=0.1)
    for light in (noisy, noisy + rng.normal(0, 30, 1500), noisy + 3000 * seconds, noisy + 99 * (seconds > 0.02 * seed)):
        assert find_flicker(light, 44e-6) is None


@pytest.mark.parametrize("last", [0.3, 1, 8])
def test_the_gain_is_one_from_a_quarter_of_white_to_all_of_it(last):
    ramp, shown = np.tile(np.linspace(0, 1, 8, dtype=np.float32).repeat(32), (1, 256, 1)), np.ones((32, 32), bool)
    assert [gain_for(ramp * brightest, shown, last) for brightest in (0.25, 0.6, 1)] == [1, 1, 1]
    assert all(0.8 < gain_for(ramp * brightest, shown, last) * brightest < 1.08 for brightest in (0.01, 0.2, 2))


def test_the_sharpness_follows_the_lens_within_a_second():
    config = load_config(model="face", video={"max_age_s": MAX_AGE_S}, runtime={"threads": 1})
    photo, policies = Image.open(COFFEE).resize((256, 256)), []
    with OfflineCamera(config, VirtualClock(0.02), lambda bundle: policies.append(Focus(bundle)) or policies[0]) as rig:
        rig.show_scene(Still(photo, False), ticks=True)
        scores = []
        for blur, seconds in ((2, 1.5), (1, 0.7), (0, 0.7), (1, 0.7)):
            rig.simulator.show_scene(Still(photo.filter(ImageFilter.GaussianBlur(blur)), False))
            readings = [policies[0].score(frame) for frame in rig.camera.watch(seconds=seconds)]
            assert len(readings) >= 5 * seconds
            scores.append(readings[-1].sharpness)
    assert scores[0] < 0.9 * scores[1] < 0.9**2 * scores[2]
    assert scores[3] == pytest.approx(scores[1], rel=0.25)
    assert 0.7 < readings[-1].light <= 1.02


def test_focus_prints_its_meters(stand_in):
    result = spid("focus", "--sim", COFFEE, "--model", stand_in, "--rig", "ideal", "--frames", 2, "--port", 0)
    assert (result.returncode, result.stdout.count("of the calibrated white")) == (0, 2)


def test_the_example_reconstructs_raw_readings_which_no_other_model_gives(tmp_path, stand_in):
    capture_scenes(load_config(model="none", rig="ideal", view={"rotate": 90}), [ASTRONAUT], tmp_path, Span(), 0, 0, 1)
    example = Path(__file__).parents[2] / "docs/examples/reconstruct.py"
    subprocess.run([sys.executable, example, tmp_path / "1-astronaut.readings.npz", tmp_path / "p.npy"], check=True)
    assert psnr(255 * np.load(tmp_path / "p.npy")[0], np.rot90(open_scene(ASTRONAUT, False).pixels[0], -1)) > 29
    assert_refused(spid("capture", "--sim", ASTRONAUT, "--readings", "--out", tmp_path), "--model none")
    with offline_camera(stand_in) as rig:
        rig.camera.start_afresh(lambda *_: pytest.fail("readings left the gate"))
        with pytest.raises(InputError, match="only --model none"):
            rig.take()
