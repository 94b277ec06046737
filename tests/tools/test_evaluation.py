"""`spid eval` on a tiny data folder, and its statistics."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ADMIRAL, ASTRONAUT, assert_refused, needs_extras, psnr, spid, spid_json
from PIL import Image

from spid.core.errors import InputError
from spid.core.geometry import SQUARE, Geometry
from spid.sim.evidence.base import Evidence
from spid.testing.offline import OfflineCamera
from spid_tools.annotations import Photo, open_photo
from spid_tools.eval.crops import Crop
from spid_tools.eval.scores import auc, auc_difference, mean_of_means, psnr_outside, samples_across, share


def studies(*names):
    return [word for name in names for word in ("--study", name)]


@needs_extras
def test_eval_tells_a_private_camera_from_a_plain_one_and_writes_its_report(tmp_path, data):
    command = ("eval", "--data", data, "--judge", data / "judge.onnx", "--limit", 4, "--study", "exposure")
    private = spid_json(*command, *studies("lfw", "quality", "baselines", "fairness", "second-judge"), cwd=tmp_path)
    plain = spid_json(*command, *studies("plates", "set11"), "--model", "none", "--out", tmp_path / "plain")
    assert private["auc_clear"]["value"] == private["auc_dlib_clear"]["value"] == 1
    assert private["quality_figure"]["value"] > 27 > private["psnr_defocus_portraits"]["value"]
    assert private["exposed_age_3_9"]["faces"] == 1
    assert (private["exposed_over_10_width_48"]["value"], plain["exposed_over_10_width_48"]["value"]) == (0, 1)
    assert plain["plates_read_published"]["value"] == plain["characters_read_evidence"]["value"] == 1
    assert json.loads((tmp_path / "evaluation/figures.json").read_text()) == private
    page = (tmp_path / "evaluation/report.html").read_text("utf-8")
    assert all(part in page for part in (">false matches</text>", "data:image/png", "auc_evidence_against_clear"))
    assert_refused(spid("eval", "--data", data, "--study", "detection", cwd=tmp_path), "holds no voc/objects.json")
    assert_refused(spid("eval", "--data", tmp_path / "nothing", cwd=tmp_path), "no such folder")


@needs_extras
def test_eval_runs_on_a_users_own_folder(tmp_path, data):
    figures = spid_json("eval", "--boxes", data / "openlpr/val.json", "--model", "none", "--out", tmp_path)
    assert (figures["own_exposed_over_10_width_96"]["value"], figures["own_masked_share"]["value"]) == (1, 0)
    assert figures["own_psnr"]["value"] > 35


@needs_extras
def test_a_second_run_captures_only_what_has_changed(evaluation, mocker):
    from spid_tools.eval.portraits import lfw

    first, take = lfw(evaluation).figures, mocker.spy(OfflineCamera, "take")
    assert (lfw(evaluation.with_settings()).figures, take.call_count) == (first, 0)
    lfw(evaluation.with_settings(privacy={"strictness": 2}))
    assert take.call_count == 2


@needs_extras
@pytest.mark.parametrize("changed", ["spid/privacy/gate.py", "spid/sim/evidence/base.py", "spid_drivers/alp/dmd.py"])
def test_source_at_any_depth_is_part_of_the_stores_key(evaluation, tmp_path, mocker, changed):
    mocker.patch("spid_tools.eval.evaluation.files", tmp_path.joinpath)
    (path := tmp_path / changed).parent.mkdir(parents=True)
    keys = []
    for source in ("limit = 8", "limit = 8", "limit = 4"):
        path.write_text(source)
        keys.append(evaluation.with_settings().camera)
    assert keys[0] == keys[1] != keys[2]


@needs_extras
def test_evidence_is_gathered_only_when_it_is_asked_for(evaluation, mocker):
    gather, take = (mocker.spy(OfflineCamera, name) for name in ("gather_evidence", "take"))
    evaluation.capture(open_photo(ASTRONAUT))
    assert (gather.call_count, take.call_count) == (0, 1)
    evaluation.capture(open_photo(ASTRONAUT), "evidence", "pitches")
    assert (gather.call_count, take.call_count) == (1, 2)


@needs_extras
def test_the_judge_takes_its_weights_from_npz_and_refuses_a_checkpoint(tmp_path):
    import torch

    from spid_tools.eval.judge import Judge, mobile_face_net

    network, crops = mobile_face_net(), np.random.default_rng(0).integers(256, size=(2, 112, 96, 3), dtype=np.uint8)
    np.savez(path := tmp_path / "judge.npz", **{name: value.numpy() for name, value in network.state_dict().items()})
    expected = network((torch.from_numpy(crops).permute(0, 3, 1, 2) - 127.5) / 128).flatten(1).numpy()
    assert Judge(path).embed(crops) == pytest.approx(expected / np.linalg.norm(expected, axis=1)[:, None], abs=1e-4)

    with pytest.raises(InputError, match=r"loads no PyTorch checkpoint.*\.npz"):
        Judge(path.rename(tmp_path / "068.ckpt"))
    np.savez(path, other=np.zeros(1))
    for content in (path.read_bytes(), path.read_bytes()[:40], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not MobileFaceNet's weights"):
            Judge(path)


@needs_extras
def test_a_plain_camera_leaves_faces_visible(evaluation, mocker):
    from spid_tools.eval.exposure import visible

    boxes = {path: evaluation.faces(np.asarray(open_photo(path)))["box"][None] for path in (ASTRONAUT, ADMIRAL)}
    crops = [Crop.central(Photo(path, box), SQUARE) for path, box in boxes.items()]
    mocker.patch("spid_tools.eval.exposure.crowds", return_value=crops)
    figure = visible(evaluation.with_settings(model="none")).figures["left_visible"]
    assert (figure["value"], figure["faces"]) == (1, 2)


@needs_extras
def test_the_leaky_model_looks_filled_but_its_evidence_is_the_face(evaluation):
    from spid_tools.eval.baselines import checks

    row = checks(evaluation).galleries[0]
    face = np.s_[48:80, 100:128]
    assert (row["published"][face] == 128).all()
    assert psnr(row["evidence"][face], row["clear"][face]) > 22


@needs_extras
def test_each_solver_gives_a_picture_of_its_own_that_agrees_with_every_reading(evaluation, mocker):
    from spid_tools.eval import solvers

    image = mocker.spy(Evidence, "image")
    row = solvers.solvers(evaluation).galleries[0]
    for (evidence, picture), _ in image.call_args_list:  # before it is clipped and rounded
        assert np.abs(evidence.agree(picture) - picture).max() < 0.1 / 255
    assert image.call_count == 2 * 4
    assert len({row[name].tobytes() for name in ("smoothest", "admm_tv", "plug_and_play", "not_jointly_trained")}) == 4


@needs_extras
def test_every_learner_runs(evaluation):
    from spid_tools.eval.learners import learners

    assert {"excess_restoration_evidence_both", "auc_recogniser_flat_mask_against_clear"} < set(
        learners(evaluation).figures
    )


@needs_extras
def test_map_counts_each_object_once():
    from spid_tools.eval.detection import Matches, mean_average_precision

    objects = np.array([[0, 0, 10, 10], [20, 20, 30, 30.0]])
    found = {"boxes": objects[[0, 0, 1, 1]], "scores": np.array([4, 3, 2, 1]), "labels": np.array(list("aaab"))}
    assert mean_average_precision([Matches.of(found, objects, ["a", "a"])]) == pytest.approx((1 + 2 / 3) / 2)


@needs_extras
def test_a_bundles_name_stays_text_in_the_report():
    from spid_tools.eval.page import draw_page, plot

    assert "<script" not in draw_page({"model": "<script>"}, [])
    names = ["<script>", r"$\nonsense$", "_first"]
    svg = ElementTree.fromstring(plot("$y$ against <x>", dict.fromkeys(names, np.eye(2))))
    assert {*names, "$y$", "<x>"} < {text.text for text in svg.findall(".//{*}text")}


def test_a_paired_interval_is_narrow_where_the_scores_move_together():
    rng, same = np.random.default_rng(0), np.arange(200) < 100
    scores = rng.normal(same * 0.5)
    alone, paired = auc(scores, same), auc_difference(scores + 0.1 * same, scores, same)
    assert 0 < paired["low"] < paired["high"] < (alone["high"] - alone["low"]) / 3


def test_intervals_are_as_wide_as_theory_says():
    rng, same = np.random.default_rng(0), np.arange(800) < 400
    chance = auc(rng.random(800), same)
    assert chance["high"] - chance["low"] == pytest.approx(2 * 1.96 * np.sqrt(801 / 12 / 400**2), rel=0.1)
    # Standard errors of 3 and 4, and of none for a lone value.
    assert mean_of_means([7, 13], [16, 24]) == pytest.approx({"value": 15, "low": 10.1, "high": 19.9}, abs=1e-3)
    assert mean_of_means([5]) == {"value": 5, "low": 5, "high": 5}
    assert auc(np.array([2, 1]), np.array([True, False])) == {"value": 1, "low": 1, "high": 1}


def test_auc_counts_ties_as_half_and_mirrors():
    same = np.array([True, True, False, False])
    cases = {(4, 3, 2, 1): 1, (1, 2, 3, 4): 1, (1, 1, 1, 1): 0.5, (4, 2, 3, 1): 0.75}
    assert {scores: auc(np.array(scores), same)["value"] for scores in cases} == cases


@pytest.mark.parametrize("geometry", [SQUARE, Geometry(4, 10), Geometry(8, 4)])
def test_a_crops_box_stays_on_its_target_whatever_the_frames_shape(tmp_path, geometry):
    (image := Image.new("RGB", (900, 700))).paste("white", box := (400, 300, 520, 390))
    image.save(path := tmp_path / "target.png")
    photo, rng = Photo(path, np.array([box], float)), np.random.default_rng(0)
    for crop in (
        Crop.central(photo, geometry),
        Crop.portrait(photo, geometry),
        Crop.around(photo, geometry, photo.boxes[0], 60, rng),
    ):
        assert crop.image.size[::-1] == geometry.shape
        assert crop.boxes[0] == pytest.approx(crop.image.point(lambda value: value > 127).getbbox(), abs=1)


def test_psnr_leaves_out_the_boxes():
    truth = np.zeros((256, 256), np.uint8)
    (picture := truth + 5)[10:20, :40] = 255
    assert psnr_outside(picture, truth, np.array([[-3, 10, 40, 20]])) == pytest.approx(20 * np.log10(255 / 5))


def test_exposure_looks_at_the_features_not_the_rim():
    (pitches := np.ones((32, 32), int))[3:8, 2:7] = 8
    assert samples_across(np.array([8.0, 8, 64, 72]), pitches) == 7
    assert share(np.arange(100) < 10) == pytest.approx({"value": 0.1, "low": 0.0552, "high": 0.1744, "faces": 100})
