"""`spid train` and `spid eval` on a tiny data folder. These need the `train` extra."""

import json
import os
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import ASTRONAUT, COFFEE, assert_refused, spid, spid_json
from onnx import TensorProto, helper
from PIL import Image

from spid.sim.scenes import demo_folder
from spid.tools.eval.scores import auc, psnr_outside, samples_across, share

needs_torch = pytest.mark.skipif(
    not os.environ.get("SPID_SKIP_NOTHING") and not find_spec("torch"), reason="needs the train extra"
)
ADMIRAL, ROCKET = demo_folder() / "3-admiral.jpg", demo_folder() / "4-rocket.jpg"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    files = {f"bsds500/{part}/{n}.jpg": ROCKET for part in ("train", "val", "test") for n in (1, 2)}
    files |= {"urban100/a.png": COFFEE, "voc/images/b.jpg": ASTRONAUT, "celeba/images/1_000001.jpg": ADMIRAL}
    files |= {f"wider/{event}--Event/c.jpg": ASTRONAUT for event in (1, 50)}
    files |= {
        f"lfw/images/{n}/{n}_000{k}.jpg": photo for n, photo in (("A", ASTRONAUT), ("B", ADMIRAL)) for k in (1, 2)
    }
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    for part, event in (("train", 1), ("val", 50)):
        images = [{"id": n, "file_name": f"{event}--Event/c.jpg"} for n in range(3)]
        boxes = [{"image_id": n, "bbox": [178, 65, 97, 115]} for n in range(3)]
        (root / f"wider/{part}.json").write_text(json.dumps({"images": images, "annotations": boxes}))
    (root / "lfw/pairs.txt").write_text("\n" * 4801 + "A 1 2\nB 1 2\nA 1 B 1\nB 2 A 2\n")
    pool = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[8, 8], strides=[8, 8])
    values = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("x", [1, 3, 112, 96]), ("y", None))
    ]
    model = helper.make_model(
        helper.make_graph([pool], "judge", *values), opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    )
    (root / "judge.onnx").write_bytes(model.SerializeToString())
    return root


@needs_torch
def test_training_resumes_and_exports_a_bundle_that_runs(tmp_path, data, mocker):
    import torch

    from spid.tools.datasets import DataFolder
    from spid.tools.train import recipe

    mocker.patch("spid.tools.train.apg.Apg.load_backbone")  # the tests need no network
    mocker.patch("spid.tools.train.apg._BATCH", 2)
    recipe.train_apg(DataFolder(data), tmp_path, 2, 0)
    before = recipe.train_imaging(DataFolder(data), tmp_path, 1, 0).state_dict()
    steps = ("--apg-steps", 2, "--imaging-steps", 2)
    result = spid("train", "--data", data, "--work", tmp_path, "--out", tmp_path / "mine", *steps)
    assert result.returncode == 0, result.stderr
    after = torch.load(tmp_path / "imaging.pt", "cpu", weights_only=True)
    assert after["step"] == 2
    assert 0 < max((after["model"][name] - value.cpu()).abs().max() for name, value in before.items()) < 1e-3
    assert b"site-packages" not in (tmp_path / "mine/apg.onnx").read_bytes()
    assert spid("capture", "--sim", COFFEE, "--model", tmp_path / "mine", "--colour", "--out", tmp_path).returncode == 0
    assert json.loads((tmp_path / "2-coffee.json").read_text())["model"] == "mine"
    assert Image.open(tmp_path / "2-coffee.png").mode == "RGB"


@needs_torch
def test_eval_tells_a_private_camera_from_a_plain_one(data):
    command = ("eval", "--data", data, "--judge", data / "judge.onnx", "--limit", 4, "--study", "exposure")
    private, plain = spid_json(*command, "--study", "lfw", "--study", "quality"), spid_json(*command, "--model", "none")
    assert private["auc_clear"]["value"] == 1
    assert private["quality_figure"]["value"] > 27
    assert (private["exposed_over_10_width_48"]["value"], plain["exposed_over_10_width_48"]["value"]) == (0, 1)
    assert_refused(spid("eval", "--data", data, "--study", "set11"), "holds no set11")


def test_auc_counts_ties_as_half_and_mirrors():
    same = np.array([True, True, False, False])
    cases = {(4, 3, 2, 1): 1, (1, 2, 3, 4): 1, (1, 1, 1, 1): 0.5, (4, 2, 3, 1): 0.75}
    assert {scores: auc(np.array(scores), same)["value"] for scores in cases} == cases


def test_psnr_leaves_out_the_boxes():
    truth = np.zeros((256, 256), np.uint8)
    (picture := truth + 5)[10:20, :40] = 255
    assert psnr_outside(picture, truth, np.array([[-3, 10, 40, 20]])) == pytest.approx(20 * np.log10(255 / 5))


def test_exposure_looks_at_the_features_not_the_rim():
    (pitches := np.ones((32, 32), int))[3:8, 2:7] = 8
    assert samples_across(np.array([8.0, 8, 64, 72]), pitches) == 7
    assert share(np.arange(100) < 10) == pytest.approx({"value": 0.1, "low": 0.0552, "high": 0.1744, "faces": 100})
