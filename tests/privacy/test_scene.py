"""What the gate carries from one finished frame to the next, and bundles in combination."""

import numpy as np
import pytest
from helpers import ASTRONAUT, COFFEE, HELD, constant_model, make_bundle, offline_camera, random_pixels, still
from PIL import Image

from spid.core.config import load_config, model_parts
from spid.core.errors import InputError
from spid.core.geometry import CELL, SQUARE, enlarge
from spid.privacy.targets import Finder, TargetMap
from spid.sim.scenes import Still, open_scene
from spid.testing import SimulatedCamera

ELSEWHERE = SQUARE.cells_under([(160, 32, 224, 96)])


def holding(cells, logit=20):
    return constant_model("apg", np.where(cells & (np.arange(5) >= 1)[:, None, None], logit, -20))


def pitches(rig, scene=None):
    if scene:
        rig.simulator.show_scene(scene)  # the camera is not told
    evidence, frame = rig.gather_evidence(), rig.take()
    return evidence.pitches(), frame


def test_a_cell_is_held_if_any_bundle_holds_it(tmp_path, stand_in):
    other = make_bundle(tmp_path / "c++", apg=holding(ELSEWHERE))
    assert model_parts(f"{other}+face") == [other, "face"]
    with offline_camera(f"{stand_in}+{other}") as rig:
        found, frame = pitches(rig, still(random_pixels()))
    assert np.array_equal(found >= 16, HELD | ELSEWHERE)
    assert np.array_equal(frame.mask, enlarge(HELD | ELSEWHERE, CELL))
    with pytest.raises(InputError, match="one policy"):
        offline_camera("face+paper-face")


def test_a_doubtful_small_target_is_blurred(tmp_path):
    spot = SQUARE.cells_under([(64, 64, 88, 88)])
    model = make_bundle(
        tmp_path, blur=0.05, apg=constant_model("apg", np.where(spot & (np.arange(5) > 2)[:, None, None], -2, -20))
    )
    with offline_camera(model, rate=1) as rig:
        rig.show_scene(still(random_pixels()))
        frame = rig.take()
    assert frame.image[enlarge(spot, CELL)].std() < 10 < 35 < frame.image[~enlarge(spot, CELL)].std()
    assert np.array_equal(frame.mask, enlarge(spot, CELL))


def test_strictness_decides_a_doubtful_cell(tmp_path):
    model, held = make_bundle(tmp_path, apg=holding(ELSEWHERE, -0.3)), []
    for strictness in (1, 2):
        with offline_camera(model, privacy={"strictness": strictness}) as rig:
            held.append((pitches(rig, still(random_pixels()))[0] >= 16).sum())
    assert held == [0, ELSEWHERE.sum()]


def test_a_reload_cannot_lower_the_strictness(tmp_path, quick):
    (config := tmp_path / "spid.toml").write_text("privacy.strictness = 2")
    with SimulatedCamera(COFFEE, config=config, **quick) as camera:
        config.write_text("privacy.strictness = 1")
        with pytest.raises(InputError, match="strictness"):
            camera.command("reload")
    assert load_config(config).privacy.strictness == 1


def test_a_still_target_stays_held_when_the_apg_loses_it(stand_in, mocker):
    with offline_camera(stand_in, "lab") as rig:
        pitches(rig, still(random_pixels()))
        mocker.patch.object(Finder, "__call__", return_value=TargetMap(SQUARE, []))
        assert all((pitches(rig)[0][HELD] >= 16).all() for _ in range(3))
        rig.simulator.show_scene(open_scene(COFFEE, colour=False))
        assert (pitches(rig)[0][HELD] < 16).all()


def test_a_target_that_is_found_late_is_filled_counted_and_held_from_then_on(stand_in, mocker):
    with offline_camera(stand_in) as rig:
        apg, manifest = rig.camera.bundle.apgs[0]
        # It sees the target only where the finest level but one has been shown.
        rig.camera.bundle.apgs[0] = lambda **given: apg(**given) - 99 * (given["levels"][0, HELD].max() < 4), manifest
        first, frame = pitches(rig, still(random_pixels()))
        assert first[HELD].min() <= 2
        second, later = pitches(rig)
        assert (second[first <= 8][HELD[first <= 8]] >= 16).all()
        assert frame.mask[enlarge(HELD, CELL)].all()
        assert later.mask[enlarge(HELD, CELL)].all()
        assert rig.camera.late_targets == 1


@pytest.mark.parametrize("colour", [False, True])
def test_a_moving_face_is_not_lit_again_and_leaves_no_ghost(colour):
    photo, face = np.asarray(Image.open(ASTRONAUT).resize((256, 256))), SQUARE.cells_under([(100, 48, 128, 80)])
    with offline_camera("face", colour=colour) as rig:
        shifted = [Still(Image.fromarray(np.roll(photo, shift, 1)), colour) for shift in (0, 3, 5, 2, -1, 2, -1, -1)]
        looks = [pitches(rig, scene) for scene in shifted]
        assert all((found[face] == 0).all() for found, _ in looks[2:])
        assert all(frame.mask[enlarge(face, CELL)].all() for _, frame in looks[1:])
        assert looks[-1][1].mask.mean() < 0.25
        (empty := photo.copy())[:150, 40:190] = photo[10, 200]
        rig.simulator.show_scene(Still(Image.fromarray(empty), colour))
        assert not [rig.take() for _ in range(6)][-1].mask[enlarge(face, CELL)].any()


def test_another_scene_starts_afresh():
    with offline_camera("face") as rig:
        rig.show_scene(open_scene(COFFEE, colour=False))
        alone = rig.take().image
        rig.show_scene(open_scene(ASTRONAUT, colour=False))
        rig.take()
        assert np.abs(pitches(rig, open_scene(COFFEE, colour=False))[1].image - alone.astype(int)).mean() < 1


def test_a_face_that_has_stopped_gets_no_more_light():
    photo, face = np.asarray(Image.open(ASTRONAUT).resize((256, 256))), SQUARE.cells_under([(104, 48, 128, 80)])
    with offline_camera("face") as rig:
        for shift in (0, 3, 5, 2, 0):
            pitches(rig, still(np.roll(photo, shift, 1)))
        evidence = rig.gather_evidence()
        assert all(rig.take().mask[enlarge(face, CELL)].all() for _ in range(30))
    assert not evidence.pitches()[face].any()
