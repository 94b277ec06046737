"""The policy of the adaptive single-pixel imaging paper, and bundles of a user's own networks."""

import json

import numpy as np
import pytest
from helpers import (
    ADMIRAL,
    ASTRONAUT,
    COFFEE,
    HELD,
    assert_held_detail_changes_no_reading,
    assert_refused,
    graph,
    offline_camera,
    psnr,
    random_pixels,
    spid,
    still,
)
from onnx.helper import make_node

from spid.bundles.loading import load_bundle
from spid.bundles.manifests import AdmmStage
from spid.core.config import Runtime, load_config
from spid.core.errors import InputError
from spid.core.geometry import CELL, enlarge
from spid.policies.registry import make_policy
from spid.sensing.sampling import feedback_rows, from_blocks
from spid.sim.scenes import open_scene
from spid.testing import SimulatedCamera
from spid_tools.bundling import make_bundle

RGB, MAP = (3, 256, 256), (1, 256, 256)
UNCHANGED = graph({"picture": RGB, "coverage": MAP}, [make_node("Identity", ["picture"], ["out"])])
FIXED_APG = graph(
    {"picture": RGB}, [make_node("Identity", ["w"], ["out"])], w=np.float32(~enlarge(HELD, CELL))[None, None]
)
# Its weights follow the provisional picture, so that any slip in the feedback changes every later pattern.
RED_APG = graph(
    {"picture": RGB},
    [make_node("Gather", ["picture", "red"], ["x"], axis=1), make_node("Clip", ["x", "low", "high"], ["out"])],
    red=[0],
    low=np.float32(0),
    high=np.float32(1),
)


def paper_bundle(folder, apg=FIXED_APG, stages=3):
    for name, data in (("a.onnx", apg), ("r.onnx", UNCHANGED)):
        (folder / name).write_bytes(data)
    make_bundle(folder / "own", folder / "a.onnx", [folder / "r.onnx"] * stages, AdmmStage(penalty=1e-4, step=0))
    return str(folder / "own")


def back_project(y, phi):
    """A stand-in for Recon, from `y[row, channel, y, x]` with each reading repeated over its block, and dense rows."""
    return 0.5 + 0.2 * np.tanh((y * phi[:, None]).mean(axis=0) / 10)


def algorithm_1(x, normals, k, block):
    """Lines 1 to 14 and 25, read straight from the paper. `normals[i]` is n for acquisition i + 1, over the frame."""
    across, w, phi, y, feedbacks = 256 // block, np.ones((256, 256)), [normals[0]], [], 0
    for i in range(1, len(normals) + 1):
        sums = (phi[-1] * x).reshape(3, across, block, across, block).sum(axis=(2, 4))
        y.append(np.kron(sums, np.ones((block, block))))
        if i == len(normals):
            break
        if i in {int(k**n) for n in range(60)}:
            w, feedbacks = back_project(np.array(y), np.array(phi))[0].clip(0, 1), feedbacks + 1
        phi.append(w * normals[i])
    return back_project(np.array(y), np.array(phi)), np.array(phi), feedbacks


@pytest.mark.parametrize(("k", "rate", "block"), [(4, 0.02, 32), (1.5, 0.1, 16), (2.7, 0.5, 8), (16, 0.01, 64)])
def test_the_policy_agrees_with_a_plain_reading_of_algorithm_1(tmp_path, mocker, k, rate, block):
    seen = []

    def recon(bases, segments, stages):
        phi = from_blocks(np.concatenate([s.mask * bases.rows[s.first : s.end, None] for s in segments]))
        y = np.concatenate([s.readings for s in segments], -1).transpose(2, 0, 1)
        seen.append((bases, phi))
        return back_project(from_blocks(y[..., None].repeat(block**2, -1)), phi)

    mocker.patch("spid.policies.paper.reconstruct", recon)
    scene, rows = open_scene(ASTRONAUT, colour=True), int(rate * block**2)
    with offline_camera(paper_bundle(tmp_path, RED_APG), colour=True, rate=rate, paper={"k": k, "block": block}) as rig:
        rig.show_scene(scene)
        frame = rig.take()
    normals = np.tile(seen[0][0].rows[:rows].reshape(rows, block, block), (1, 256 // block, 256 // block))
    picture, phi, feedbacks = algorithm_1(scene.pixels / 255, normals, k, block)
    assert (abs(normals.mean()), normals.std()) == pytest.approx((0, 1), abs=0.05)
    assert len(seen) == feedbacks + 1
    assert np.abs(seen[-1][1] - phi).max() < 1e-3
    assert np.abs(frame.image - 255 * picture.transpose(1, 2, 0)).max() < 0.6
    assert (frame.header["patterns"], frame.header["anonymized"]) == (rows * (256 // block) ** 2, False)


def test_the_feedback_counts_are_those_of_table_5(tmp_path, mocker):
    mocker.patch("spid.policies.paper.reconstruct", return_value=np.zeros(RGB))
    model, counts = paper_bundle(tmp_path), []
    for k in (1.5, 2, 4, 8, 16):
        with offline_camera(model, colour=True, rate=0.5, paper={"k": k}) as rig:
            apg, manifest = rig.camera.bundle.apgs[0]
            rig.camera.bundle.apgs[0] = (runs := mocker.Mock(wraps=apg)), manifest
            rig.take()
        counts.append(runs.call_count)
        assert feedback_rows(k, 512) == [i for i in range(1, 512) if i in {int(k**n) for n in range(20)}]
    assert counts == [15, 9, 5, 3, 3]


@pytest.mark.parametrize(("block", "rig_name"), [(32, "ideal"), (16, "lab"), (8, "ideal")])
def test_the_binary_variant_images_through_the_drivers_within_its_rate(tmp_path, block, rig_name):
    scene, outside = open_scene(COFFEE, colour=False), ~enlarge(HELD, CELL)
    with offline_camera(paper_bundle(tmp_path), rig_name, rate=0.3, paper={"block": block}) as rig:
        rig.take()
        rig.show_scene(scene)
        evidence, frame = rig.gather_evidence(), rig.take()
        assert psnr(evidence.picture()[outside], scene.pixels[0][outside]) > 22
    assert psnr(frame.image[outside], scene.pixels[0][outside]) > 22
    assert 0.27 * 256**2 < frame.header["patterns"] <= 0.3 * 256**2
    assert not frame.header["anonymized"]
    assert np.array_equal(frame.mask, ~outside)


def test_the_binary_mask_is_optical_after_the_first_feedback(tmp_path, mocker):
    with offline_camera(paper_bundle(tmp_path), rate=0.05) as rig:
        first = np.tile(rig.camera._policy.bases.rows[0].reshape(32, 32), (8, 8)) > 0
        pixels = np.where(first, 128, random_pixels()).astype(np.uint8)

        def shuffled(scene, _):
            changed = scene.copy()
            spot = changed[96:128, 64:96]  # one whole block, whose sum and first reading stay the same
            spot[~first[:32, :32]] = spot[~first[:32, :32]][::-1]
            return changed

        mocker.patch("helpers.shuffled_inside", shuffled)
        assert (shuffled(pixels, HELD) != pixels).any()
        assert_held_detail_changes_no_reading(rig, pixels, HELD, mocker)


@pytest.mark.parametrize("colour", [False, True])
def test_repeated_patterns_add_nothing_but_fresh_ones_do(tmp_path, colour):
    model, inside, gains = paper_bundle(tmp_path, stages=1), enlarge(HELD, CELL), []
    for fresh in (False, True):
        with offline_camera(model, rate=0.02, colour=colour, paper={"fresh": fresh}) as rig:
            rig.show_scene(scene := open_scene(ASTRONAUT, colour))
            evidence, scores = rig.gather_evidence(), []
            for frames in (1, 7):
                for _ in range(frames):
                    rig.take()
                scores.append(psnr(evidence.picture()[inside], scene.pixels.transpose(1, 2, 0).squeeze()[inside]))
        gains.append(scores[1] - scores[0])
    assert abs(gains[0]) < 0.05 < 0.5 < gains[1]


def test_the_daemon_and_real_hardware_get_only_repeated_binary_patterns(tmp_path):
    model = paper_bundle(tmp_path)
    with pytest.raises(InputError, match=r"unset paper\.fresh"):
        SimulatedCamera(model=model, paper={"fresh": True})
    bundle, config = load_bundle(model, Runtime()), load_config(model=model, colour=True, rig="ideal")
    assert set(np.unique(make_policy(bundle, config, simulated=False).bases.rows)) == {0, 1}
    with pytest.raises(InputError, match=r"unset paper\.fresh"):
        make_policy(bundle, load_config(model=model, paper={"fresh": True}), simulated=False)


@pytest.mark.parametrize("colour", [False, True])
def test_zones_stay_dark_in_both_variants(tmp_path, colour):
    with offline_camera(
        paper_bundle(tmp_path), rate=0.03, colour=colour, privacy={"zones": [{"box": [0, 0, 40, 40]}]}
    ) as rig:
        images = []
        for value in (0, 255):
            (pixels := random_pixels())[:40, :40] = value
            rig.show_scene(still(pixels, colour))
            images.append(rig.take().image)
    assert np.array_equal(*images)


def test_the_shipped_bundle_hides_a_face_and_shows_the_rest(tmp_path):
    options = ("--model", "paper-face", "--rate", 0.5, "--colour", "--rig", "ideal")
    assert spid("capture", "--sim", ADMIRAL, "--out", tmp_path, *options).returncode == 0
    assert json.loads((tmp_path / "3-admiral.json").read_text())["model"] == "paper-face"
    with offline_camera("paper-face", rate=0.5, colour=True) as rig:
        rig.show_scene(scene := open_scene(ADMIRAL, colour=True))
        frame, truth = rig.take(), scene.pixels.transpose(1, 2, 0)
    assert frame.mask[100, 128]
    assert (
        psnr(frame.image[frame.mask], truth[frame.mask]) < 23 < 27 < psnr(frame.image[~frame.mask], truth[~frame.mask])
    )


@pytest.mark.parametrize(
    ("apg", "words"),
    [
        (graph({"x": RGB}, [make_node("Identity", ["x"], ["out"])]), "takes ['x'] where ['picture'] are expected"),
        (graph({"picture": MAP}, [make_node("Identity", ["picture"], ["out"])]), "[1, 1, 256, 256] where"),
        (graph({"picture": RGB}, [make_node("Identity", ["picture"], ["out"])]), "but float32 [1, 3, 256, 256]"),
        (graph({"picture": RGB}, [make_node("Identity", ["w"], ["out"])], w=np.full((1, *MAP), 2, "f")), "clip them"),
        (b"weights", "is not a model"),
    ],
    ids=["name", "input", "output", "range", "format"],
)
def test_a_users_networks_are_checked(tmp_path, apg, words):
    (tmp_path / "a.onnx").write_bytes(apg)
    (tmp_path / "r.onnx").write_bytes(UNCHANGED)
    assert_refused(spid("bundle", "--apg", "a.onnx", "--reconstructor", "r.onnx", "--out", "b", cwd=tmp_path), words)
    assert not (tmp_path / "b").exists()
