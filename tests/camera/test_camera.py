"""The whole camera, with real ONNX models, when a policy misbehaves or a setting changes."""

import numpy as np
import pytest
from helpers import (
    ASTRONAUT,
    COFFEE,
    HELD,
    coarse_pixels,
    constant_model,
    make_bundle,
    offline_camera,
    psnr,
    random_pixels,
    still,
)
from PIL import Image
from structlog.testing import capture_logs

from spid import Subscriber
from spid.core.config import Fault, with_options
from spid.core.errors import CaptureError, InputError
from spid.policies import ladder
from spid.sim.scenes import open_scene
from spid.testing import SimulatedCamera


def test_a_ladder_that_ignores_the_holds_gets_its_frames_dropped(stand_in, mocker):
    choose = ladder.choose

    def careless(measured, limits, risk, *rest):
        return choose(measured, measured.levels + 1, 0 * risk, *rest)

    with offline_camera(stand_in) as rig, capture_logs() as logs:
        rig.show_scene(still(random_pixels()))
        evidence, patch = rig.gather_evidence(), mocker.patch.object(ladder, "choose", careless)
        with pytest.raises(CaptureError, match="held cell's limit"):
            rig.take()
        assert rig.simulator.board.is_dark
        assert evidence.pitches()[HELD].min() == 16
        mocker.stop(patch)
        assert rig.take().header["seq"] == len(logs)
    assert {(entry["event"], entry["cause"]) for entry in logs} == {("frame dropped", "policy")}


@pytest.mark.parametrize("rig_name", ["ideal", "lab"])
@pytest.mark.parametrize("model", ["face", "none", "paper-face"])
def test_a_mask_that_slips_between_frames_is_found_before_the_next_is_published(model, rig_name):
    with offline_camera(model, rig_name, rate=0.03) as rig:
        rig.show_scene(open_scene(ASTRONAUT, colour=False))
        rig.take()
        rig.simulator.inject(Fault.MASK_SHIFTED)
        with pytest.raises(CaptureError, match="mask"):
            rig.camera.take()


def test_what_was_measured_under_a_lower_strictness_is_not_published_again(tmp_path):
    logits = np.where(HELD & (np.arange(5) >= 2)[:, None, None], -0.9, -20)
    model = make_bundle(tmp_path, apg=constant_model("apg", logits))
    manifest = tmp_path / "manifest.json"
    manifest.write_text(
        manifest.read_text().replace('"fill": 0.5', '"fill": 0.9').replace('"late": 0.5', '"late": 0.9')
    )
    with offline_camera(model, rate=0.2) as rig:
        rig.show_scene(still(coarse_pixels()))
        images = [rig.take().image]
        rig.camera.change(with_options(rig.camera.config, privacy={"strictness": 4}))
        images.append(rig.take().image)
    before, after = (np.ptp(image.reshape(32, 8, 32, 8), axis=(1, 3))[HELD].mean() for image in images)
    assert after == 0 < 20 < before


def test_the_check_of_a_new_rate_agrees_with_what_the_camera_can_do():
    with offline_camera("paper-face", paper={"block": 8}) as rig:
        accepted = []
        for rate in (0.015, 0.018, 0.02, 0.04):
            try:
                rig.camera.check(config := with_options(rig.camera.config, rate=rate))
            except InputError:
                continue
            rig.camera.change(config)
            assert rig.take().header["patterns"] <= config.budget
            accepted.append(rate)
    assert accepted == [0.018, 0.02, 0.04]


@pytest.mark.parametrize(
    ("model", "targets", "anonymized"),
    [
        ("face", ["face"], True),
        ("plate", ["plate"], False),
        ("face+plate", ["face", "plate"], True),
        ("paper-face", ["face"], False),
        ("none", [], False),
        ("smile", [], True),
    ],
)
def test_the_header_says_what_each_bundle_hides(model, targets, anonymized):
    with offline_camera(model, rate=0.02) as rig:
        header = rig.take().header
    assert (header["targets"], header["anonymized"]) == (targets, anonymized)


@pytest.mark.parametrize(("size", "colour"), [(64, False), (128, True), (160, False)])
def test_a_smaller_frame_takes_fewer_patterns_and_still_hides_the_face(size, colour):
    with offline_camera("face", size=size, colour=colour, rate=0.5) as rig:
        rig.show_scene(open_scene(ASTRONAUT, colour))
        evidence, frame = rig.gather_evidence(), rig.take()
    truth = np.asarray(Image.open(ASTRONAUT).convert("RGB" if colour else "L").resize((size, size)))
    assert frame.image.shape == truth.shape
    assert frame.header["patterns"] <= size**2 / 2
    assert frame.mask[size // 4, size * 7 // 16]
    assert (frame.image[size * 52 // 256 : size * 72 // 256, size * 104 // 256 : size * 122 // 256] == 128).all()
    assert evidence.pitches()[6:9, 13:15].min() >= 8
    assert psnr(frame.image[size // 2 :], truth[size // 2 :]) > 20


def test_zones_are_in_the_pixels_of_the_frame(stand_in):
    with (
        SimulatedCamera(
            COFFEE, model=stand_in, rig="ideal", size=64, privacy={"zones": [{"box": [48, 0, 64, 7]}]}
        ) as camera,
        Subscriber(camera.endpoint) as frames,
    ):
        mask = frames.receive(60).mask
    (expected := HELD.repeat(2, 0).repeat(2, 1))[:8, 48:] = True
    assert np.array_equal(mask, expected)
