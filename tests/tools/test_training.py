"""`spid train` on a tiny data folder."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import COFFEE, assert_refused, needs_extras, spid
from PIL import Image

from spid.core.geometry import CELL, SQUARE, Geometry, shrink
from spid_tools.annotations import Photo
from spid_tools.datasets import DataFolder

pytestmark = needs_extras
TEAM = """
import sys, torch
from pathlib import Path
from spid_tools.train import fitting

torch.manual_seed(fitting.RANK)
model = torch.nn.Linear(1, 1, bias=False)
with fitting.teamwork():
    # Alone, one process would go to 1 and the other to 3.
    lesson = lambda: {"loss": (model.weight - 1 - 2 * fitting.RANK).square().sum()}
    for steps in (100, 200):
        fitting.fit(model, lambda rng: lesson, Path(sys.argv[1], f"{fitting.RANK}.pt"), steps=steps, rate=0.1, seed=0)
Path(sys.argv[1], f"{fitting.RANK}.txt").write_text(repr(model.weight.item()))
"""


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--standalone", *arguments]
    result = subprocess.run(
        [*map(str, command[:5]), "--local-addr", "127.0.0.1", *map(str, command[5:])], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.fixture
def offline(mocker):
    mocker.patch("spid_tools.train.resnet.Trunk.load_backbone")
    mocker.patch("spid_tools.train.ladder_recipe._TARGET_BATCH", 2)


def captured_with(bundle, *options):
    result = spid("capture", "--sim", COFFEE, "--model", bundle, "--out", bundle.parent, "--rate", 0.05, *options)
    assert result.returncode == 0, result.stderr
    header = json.loads((bundle.parent / "2-coffee.json").read_text())
    return header["model"], header["targets"]


def test_training_resumes_under_torchrun_and_exports_a_bundle_that_runs(tmp_path, data, offline):
    import torch

    from spid_tools.train import ladder_recipe, recipe, targets

    run = recipe.Run(tmp_path, tmp_path / "mine")
    ladder_recipe.train_target(targets.plates(DataFolder(data)), run, "apg", 1)
    before = torch.load(checkpoint := tmp_path / "finders-plate.pt", "cpu", weights_only=True)["model"]
    options = "--data", data, "--recipe", "plate", "--work", tmp_path, "--out", run.out, "--apg-steps", 2
    torchrun("-m", "spid", "train", *options)
    after = torch.load(checkpoint, "cpu", weights_only=True)
    assert after["step"] == 2
    assert 0 < (after["model"]["apg.exit.weight"] - before["apg.exit.weight"]).abs().max() < 5e-3
    assert b"site-packages" not in (run.out / "apg.onnx").read_bytes()
    assert captured_with(run.out) == ("mine", ["plate"])


def test_two_processes_average_their_gradients_and_only_the_first_keeps_checkpoints(tmp_path):
    (script := tmp_path / "team.py").write_text(TEAM)
    torchrun(script, tmp_path)
    first, second = (float((tmp_path / f"{rank}.txt").read_text()) for rank in (0, 1))
    assert first == second == pytest.approx(2, abs=0.05)
    assert [path.name for path in tmp_path.glob("*.pt")] == ["0.pt"]


def test_a_users_boxes_give_a_bundle_and_a_seed_gives_the_same_one(tmp_path, data, offline):
    from spid.cli.training import train

    for name in ("a", "b"):
        train(tmp_path / name / "sign", boxes=data / "openlpr", work=tmp_path / name, apg_steps=2)
    first, second = ((tmp_path / name / "sign/manifest.json").read_text() for name in ("a", "b"))
    assert first == second
    assert (
        "`spid train --boxes BOXES --samples 7 --apg-steps 2 --seed 0`" in (tmp_path / "a/sign/README.md").read_text()
    )
    train(tmp_path / "b/sign", boxes=data / "openlpr", work=tmp_path / "b", apg_steps=2, samples=12, part="apg")
    assert len(list((tmp_path / "b").glob("*.pt"))) == 2
    assert captured_with(tmp_path / "a/sign") == ("sign", ["sign"])
    assert_refused(spid("train", "--boxes", data / "lfw", "--out", tmp_path / "c"), "holds no boxes")


@pytest.mark.parametrize("kind", ["face", "plate"])
def test_the_papers_recipe_trains_both_networks(tmp_path, data, offline, mocker, kind):
    import torch

    from spid_tools.train import paper_recipe, recipe, targets

    sets, run = DataFolder(data), recipe.Run(tmp_path, tmp_path / "mine")
    target = targets.faces(sets, tmp_path) if kind == "face" else targets.plates(sets)
    preset = paper_recipe.Preset(2, 32, (2, 8, 4, 4), 1, 1, 2, 3, 2, 1, 1e-3)
    write = mocker.spy(recipe.Run, "write") if kind == "face" else mocker.patch.object(paper_recipe, "RANK", 1)
    paper_recipe.train_paper(target, sets, run, replace(preset, warm_up_steps=2 * (kind == "face")))
    joint, alone = (torch.load(tmp_path / name, "cpu")["model"] for name in (f"joint-{kind}.pt", "admm-csnet.pt"))
    assert not torch.equal(joint["reconstructor.priors.0.analysis.weight"], alone["priors.0.analysis.weight"])
    if kind == "face":
        warmed = torch.load(tmp_path / "unet-face.pt", "cpu")["model"]
        assert not torch.equal(joint["apg.net.exit.weight"], warmed["net.exit.weight"])
        assert write.call_count == 1
        assert captured_with(run.out) == ("mine", [kind])


@pytest.mark.parametrize("geometry", [SQUARE, Geometry(4, 10)])
def test_a_training_frames_label_lies_on_its_target(tmp_path, geometry):
    from spid_tools.train.episodes import labels_for
    from spid_tools.train.photos import Source

    (image := Image.new("RGB", (900, 700))).paste("white", box := (400, 300, 520, 420))
    image.save(path := tmp_path / "target.png")
    source, rng = Source([Photo(path, np.array([box], float))], 1, (50, 60), tilt=45), np.random.default_rng(0)
    for _ in range(8):
        picture, boxes = source.draw(geometry, rng)
        white, labelled = shrink(picture[0], CELL) > 0.5, labels_for(boxes, 7, geometry)[0][-1] > 0.5
        assert (white & labelled).sum() > 0.7 * (white | labelled).sum()


def test_the_data_folder_may_be_the_current_one(data, monkeypatch):
    from spid_tools.train.targets import plates

    monkeypatch.chdir(data)
    scenes = plates(DataFolder(Path())).sources()[2].photos
    assert {photo.path.parts[0] for photo in scenes} == {"bsds500", "urban100"}


def test_the_papers_losses_and_full_size():
    import torch

    from spid_tools.train.paper_lessons import face_loss, plate_loss
    from spid_tools.train.paper_networks import PaperApg
    from spid_tools.train.paper_recipe import PRESETS

    origin = torch.zeros(1, 1)
    losses = [face_loss(lambda x: x)(origin, origin + distance).item() for distance in (0.1, 1.1, 2.1)]
    assert losses == pytest.approx([1, 0, -0.01], abs=1e-6)
    assert plate_loss(origin, origin + 0.5) == -0.25
    full = PRESETS["full"]
    assert np.round(sum(p.numel() for p in PaperApg(full.width, full.side).parameters()) / 1e6) == 31
    assert (full.joint_steps / full.halve_every, full.batch, full.rate, full.warm_up_steps) == (8, 4, 1e-4, 0)


@pytest.mark.parametrize(("samples", "targets"), [(7, ["face", "sign"]), (20, ["face beyond 20 samples", "sign"])])
def test_a_users_faces_count_as_hidden_only_at_the_promised_detail(tmp_path, samples, targets):
    from spid_tools.annotations import Photo
    from spid_tools.train.targets import custom

    assert custom([Photo(COFFEE, np.zeros((2, 4)), ["Face", "sign"])], samples, tmp_path).labels == targets
