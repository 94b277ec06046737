"""The judge of motion, on footage whose right figures are known."""

import json

import numpy as np
import pytest
from helpers import graph, needs_extras
from onnx import helper

from spid.core.config import load_config
from spid.sim.cutouts import ASTRONAUT
from spid_tools.clips import write_visit
from spid_tools.eval.motion.footage import Shot, Truth, watch_ordinary
from spid_tools.eval.motion.people import PeopleFinder
from spid_tools.eval.motion.scoring import Moment, exposed_faces, moments_of, score, time_to_clear

NOBODY = np.zeros((0, 4))


def picture_at(seconds):
    """A white bar that moves 50 pixels a second, with a face on top."""
    (picture := np.zeros((256, 256), np.uint8))[40:200, round(50 * (seconds - 3)) + 100 :][:, :30] = 255 * (seconds > 1)
    return picture


def bars(picture, bottom=200):
    columns = np.flatnonzero(picture[bottom - 1] == 255)
    return np.array([[columns[0], 40, columns[-1] + 1, bottom]], float) if columns.size else NOBODY


def heads(picture):
    return bars(picture, 70)


TIMES = np.arange(0, 5, 0.02)
TRUTH = Truth(TIMES, list(map(picture_at, TIMES)), 5)
MOMENTS = moments_of(TRUTH, bars, heads)


def shots_every(period_s, lag_s):
    return [Shot(s, s + lag_s, TRUTH.at(s), np.zeros((256, 256), bool)) for s in np.arange(0, 6, period_s)]


def means(shots):
    return {name: np.mean(values) for name, values in score(TRUTH, MOMENTS, shots, bars, heads).items()}


def test_lag_and_long_waits_count_against_a_camera():
    assert [moment.seconds for moment in MOMENTS] == pytest.approx(np.arange(3, 4.9, 0.2))
    quick, late, slow = (means(shots_every(*timing)) for timing in ((0.1, 0.1), (0.1, 0.6), (1, 0.1)))
    assert quick == pytest.approx(
        {"people_kept": 1, "db_on_people": 60, "frames_a_second": 10, "gap_s": 0.1, "grey": 0, "faces_found": 1}
    )
    assert (late["people_kept"], late["frames_a_second"], late["faces_found"]) == pytest.approx((0, 10, 1))
    assert late["db_on_people"] < 3
    assert (slow["people_kept"], slow["frames_a_second"]) == pytest.approx((0.2, 1))


def test_an_ordinary_camera_keeps_the_people_and_greys_the_faces():
    found = means(watch_ordinary(TRUTH, heads))
    assert (found["people_kept"], found["faces_found"]) == (1, 0)
    assert found["grey"] == pytest.approx(39**2 / 256**2, rel=0.06)


@pytest.mark.parametrize(("fine_frame", "expected"), [(0, [0, 0]), (1, [1, 1]), (2, [0, 1]), (3, [0, 0])])
def test_a_face_is_exposed_by_what_was_shown_since_it_came_onto_its_cells(fine_frame, expected):
    face = np.array([[64, 64, 112, 112.0]])
    moments = [Moment(3, NOBODY, NOBODY), Moment(3.2, NOBODY, face), Moment(3.4, NOBODY, face)]
    (pitches := np.zeros((4, 32, 32), np.uint8))[fine_frame] = 4
    pitches[:, :8] = 1
    assert exposed_faces(moments, np.array([0, 3.1, 3.3, 3.5]), pitches) == expected


def test_a_room_is_clear_once_neither_grey_nor_a_ghost_is_left():
    room, crossed = np.full((256, 256), 100, np.uint8), np.ones((256, 256), bool)
    truth = Truth(np.zeros(1), [room], 20)
    shots = [
        Shot(s - 1, s, room + error, crossed & grey)
        for s, error, grey in ((2, 3, False), (6, 0, False), (8, 0, True), (9, 5, False), (10, 4, False))
    ]
    assert time_to_clear(truth, shots, 7, crossed) == 3
    assert time_to_clear(truth, shots[:-1], 7, crossed) == 13


def write_people_finder(path):
    """It always sees one person twice, a doubtful one, and something that is no person."""
    rows = np.zeros((1, 3549, 85), np.float32)
    rows[0, 2704 + 26 * 10 + 13, :6] = 0, 3, np.log(4), np.log(13), 0.9, 0.9
    rows[0, 2704 + 26 * 11 + 13, :6] = 0, 2.2, np.log(4), np.log(13), 0.8, 0.9
    rows[0, 0, :6] = 2, 2, 0, 0, 0.8, 0.5
    rows[0, 99, 4], rows[0, 99, 6] = 1, 1
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(graph({"images": (3, 416, 416)}, [helper.make_node("Identity", ["rows"], ["out"])], rows=rows))


def test_the_finder_gives_each_person_once_in_the_pictures_pixels(tmp_path):
    write_people_finder(path := tmp_path / "yolox.onnx")
    find, picture = PeopleFinder(path, 1), np.zeros((208, 104), np.uint8)
    assert find(picture, 0.5) == pytest.approx(np.array([[44, 52, 60, 156]]), abs=0.01)
    assert len(find(picture, 0.3)) == 2


@needs_extras
def test_the_study_watches_a_real_daemon(tmp_path, mocker, stand_in):
    from spid.cli.studies import Study, evaluate
    from spid_tools.eval.motion import study

    write_people_finder(tmp_path / "detectors/yolox_nano.onnx")
    (tmp_path / "rooms/test").mkdir(parents=True)
    write_visit(clip := tmp_path / "rooms/test/a.mkv", "4-rocket.jpg", ASTRONAUT, 3, 1, 0)
    assert Truth.read(clip, load_config()).length_s == pytest.approx(4, abs=0.01)
    mocker.patch.multiple(study, _VISITS=study._VISITS[:1], _VISIT_S=0.4, _EMPTY_S=0.5)
    evaluate(tmp_path, [Study.MOTION], tmp_path / "out", model=stand_in, rate=0.03)
    figures = json.loads((tmp_path / "out/figures.json").read_text())
    assert figures["rig"] == "lab (modelled)"
    assert (figures["people_kept"]["people"], figures["ordinary_frames_a_second"]["value"]) == (5, 10)
    assert figures["grey_most"]["value"] >= 64 * 80 / 256**2 - 1e-4  # the stand-in's target, which never leaves
    assert figures["time_to_clear_s"]["value"] > 0.4 > figures["ordinary_time_to_clear_s"]["value"]
    assert figures["faces_exposed"]["faces"] == figures["faces_found"]["faces"] > 0


@needs_extras
def test_the_studies_of_stillness_tell_a_private_camera_from_a_plain_one(evaluation, mocker, tmp_path):
    from dataclasses import replace

    from spid_tools.datasets import DataFolder
    from spid_tools.eval.motion import stillness

    mocker.patch.multiple(stillness, _SITTING_S=2, _SETTLING_S=(0.3, 1.5))
    private, plain = (stillness.sitting(evaluation.with_settings(model=own)).figures for own in ("face", "none"))
    assert (private["sitting_face_masked_least"]["value"], plain["sitting_face_masked_least"]["value"]) == (1, 0)
    assert private["sitting_face_masked_least_in_the_first_second"]["value"] == 1
    assert (
        private["lying_face_masked_least_in_the_first_second"]["value"] > 0 == plain["lying_face_masked_least"]["value"]
    )
    assert private["lying_face_masked_least"]["value"] > 0.95
    assert private["lying_samples_across_face"]["value"] <= 10 < plain["lying_samples_across_face"]["value"]
    assert private["lying_db_on_body_mean"]["value"] > 20
    (tmp_path / "rooms/test").mkdir(parents=True)
    write_visit(tmp_path / "rooms/test/a.mkv", "4-rocket.jpg", ASTRONAUT, 0.1, 0.1, 0)
    figures = stillness.settling(replace(evaluation.with_settings(model="none"), data=DataFolder(tmp_path))).figures
    assert figures["settling_gain_after_0.3_s"]["value"] < -3 < figures["settling_gain_after_1.5_s"]["value"]
