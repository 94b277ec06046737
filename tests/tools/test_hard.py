"""The studies of the hard conditions."""

import numpy as np
import pytest
from helpers import ADMIRAL, ASTRONAUT, needs_extras, psnr
from scipy.io import savemat

from spid.core.geometry import SQUARE
from spid_tools.annotations import Photo, open_photo
from spid_tools.datasets import DataFolder
from spid_tools.eval.crops import Crop

pytestmark = needs_extras
FACE = np.array([[178, 65, 275, 180]], np.float32)


@pytest.mark.parametrize("name", ["turned", "dark", "backlit"])
def test_the_attacker_undoes_each_hardship(name):
    from spid_tools.eval.hard import CONDITIONS

    crop, face = Crop.central(Photo(ASTRONAUT, FACE), SQUARE), np.s_[40:85, 95:130]
    hardship, clear = CONDITIONS[name](crop, np.random.default_rng(0)), np.asarray(crop.image)
    scene = np.asarray(hardship.on(crop.image))
    assert psnr(scene[face], clear[face]) < 12 < 30 < psnr(hardship.undone(scene)[face], clear[face])
    assert np.array_equal(scene[230:], clear[230:]) == (name == "backlit")


def test_the_attacker_takes_each_cell_from_the_tick_that_shows_most():
    from spid_tools.eval.hard import most_detailed

    sharp = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    images = np.full((3, 8, 16), 128, np.uint8)
    images[1, :, :8], images[2, :, 8:] = sharp, 60
    assert np.array_equal(most_detailed(images, images == 128), np.hstack([sharp, np.full((8, 8), 60)]))


def test_only_the_marked_faces_are_atypical(tmp_path):
    def nested(*values):
        (files := np.empty((len(values), 1), object))[:, 0] = values
        (events := np.empty((1, 1), object))[0, 0] = files
        return events

    (tmp_path / "wider").mkdir()
    marks = {
        "pose_label_list": nested([[1], [0], [1], [0], [0]], [[0]]),
        "occlusion_label_list": nested([[0], [0], [0], [1], [2]], [[1]]),
        "face_bbx_list": nested([[9, 9, 0, 1], *[[9, 9, 5, 5]] * 4], [[9, 9, 5, 5]]),
    }
    savemat(tmp_path / "wider/wider_face_val.mat", marks | {"file_list": nested("a", "b")})
    (photo,) = DataFolder(tmp_path).atypical([Photo(tmp_path / "a.jpg", np.arange(16).reshape(4, 4))])
    assert photo.boxes[:, 0].tolist() == [4, 8]


@pytest.mark.parametrize("ticks", [False, True])
def test_a_plain_camera_gives_faces_away_in_every_condition(evaluation, mocker, ticks):
    from spid_tools.eval import exposure, hard

    boxes = {path: evaluation.faces(np.asarray(open_photo(path)))["box"][None] for path in (ASTRONAUT, ADMIRAL)}
    mocker.patch.object(
        exposure, "crops_by_width", return_value=[Crop.central(Photo(*own), SQUARE) for own in boxes.items()]
    )
    mocker.patch.object(hard, "_TICKS_S", 0.6)
    mocker.patch.object(DataFolder, "atypical")
    figures = hard.hard(evaluation.with_settings(model="none"), ticks).figures
    values = {name.removesuffix("_in_ticks" * ticks): figure["value"] for name, figure in figures.items()}
    assert values["exposed_turned"] == values["exposed_atypical"] == values["left_visible_turned"] == 1
    assert min(values["left_visible_dark"], values["left_visible_backlit"]) > 0 == values["refused_in_hard_conditions"]
