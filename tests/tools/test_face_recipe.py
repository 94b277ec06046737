"""The views, the APG and the recipe of `face`, on a tiny data folder."""

import json
import shutil

import numpy as np
import pytest
from echoed import Echoed
from helpers import ASTRONAUT, COFFEE, ROCKET, needs_extras, offline_camera
from PIL import Image, ImageDraw

from spid.bundles.loading import bundle_folder, read_manifest
from spid.bundles.manifests import Signature
from spid.bundles.runtime import open_session
from spid.core.geometry import SQUARE, Geometry
from spid.sim.stage import demo_scene
from spid_tools.datasets import DataFolder

pytestmark = needs_extras
FACE, HEAD, BODY = [178, 65, 97, 115], [155, 20, 145, 160], [60, 30, 320, 480]


@pytest.fixture
def labelled(tmp_path, data):
    """The tiny folder, with a house and the labels that `spid label` would write."""
    from spid_tools.train.people import THINGS

    root = shutil.copytree(data, tmp_path / "data")
    photos = {"houses/a.jpg": ROCKET, "scenes/train/Office/a.jpg": ROCKET, "actions/train/a.jpg": ASTRONAUT}
    photos |= {"labels/rooms/a/1.jpg": ASTRONAUT, "labels/cup.jpg": COFFEE}
    for name, source in photos.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    for name in ("rooms", "actions", *THINGS):
        boxes = {} if name in THINGS else {"face": FACE, "head": HEAD, "body": BODY}
        coco = {
            "images": [{"id": 0, "file_name": "rooms/a/1.jpg" if boxes else "cup.jpg"}],
            "annotations": [{"image_id": 0, "kind": kind, "iscrowd": 0, "bbox": box} for kind, box in boxes.items()],
        }
        (root / f"labels/{name}.json").write_text(json.dumps(coco))
    return DataFolder(root)


@pytest.mark.parametrize("geometry", [SQUARE, Geometry(4, 10)])
@pytest.mark.parametrize("cut_out", [False, True])
def test_a_box_stays_on_its_face_at_any_angle(tmp_path, geometry, cut_out):
    from spid_tools.train.collage import Collage
    from spid_tools.train.subjects import Subject

    ImageDraw.Draw(image := Image.new("RGB", (400, 300))).ellipse(box := (100, 50, 160, 130), "white")
    image.save(path := tmp_path / "face.png")
    subject, rng = (
        Subject(path, np.array([box], np.float32), bodies=np.array([[0, 0, 400, 300]])),
        np.random.default_rng(0),
    )
    in_view = 0
    for _ in range(20):
        (stage := Collage(geometry, rng)).lay(subject, (30, 40), cut_out)
        (*corners, width), white = stage.faces[0], np.asarray(stage.picture)[..., 0] > 100
        x1, y1, x2, y2 = np.rint(corners).clip(0).astype(int)
        assert 30 <= width <= 40
        assert white[y1:y2, x1:x2].sum() >= 0.9 * white.sum()
        in_view += white.any()
    assert in_view > 15


def test_a_room_settles_what_the_detectors_got_wrong(tmp_path):
    from spid_tools.train.subjects import labelled, with_rooms

    (tmp_path / "labels/a").mkdir(parents=True)
    sofa = ("face", 0, [5, 60, 80, 35])  # two detectors agree on it, but no head is around it
    found = [[sofa], [sofa, ("head", 1, [30, 10, 10, 10])], [("head", 1, [80, 10, 10, 10])], [], []]
    for number in range(len(found)):
        (frame := Image.new("RGB", (100, 100), "white")).paste(
            "black", (30 * number, 10, 30 * number + 10, 50 * (number < 3) + 10)
        )
        frame.save(tmp_path / f"labels/a/{number}.png")
    coco = {
        "images": [{"id": n, "file_name": f"a/{n}.png"} for n in range(len(found))],
        "annotations": [
            {"image_id": n, "kind": kind, "iscrowd": unsure, "bbox": box}
            for n, own in enumerate(found)
            for kind, unsure, box in own
        ],
    }
    (tmp_path / "labels/rooms.json").write_text(json.dumps(coco))
    frames = with_rooms(labelled(DataFolder(tmp_path), "rooms"))
    assert not any(len(frame.faces) for frame in frames)
    assert [frame.turned.tolist() for frame in frames] == [[], [[31, 11, 39, 19]], [], [], []]
    assert frames[2].unsure.tolist() == [[59, 9, 71, 61]], "someone whose head was missed is no negative"
    assert not len(frames[3].unsure)


def test_the_answer_does_not_depend_on_the_light():
    import torch

    from spid_tools.train.apg import Apg

    torch.manual_seed(0)
    apg, picture, levels = Apg(has_context=True).eval(), torch.rand(1, 3, 64, 160), torch.full((1, 1, 16, 40), 4.0)
    levels[..., :4, :4] = -1

    def answer(estimate):
        estimate[..., :16, :16] = 0.45  # as for cells that get no light
        return apg(estimate, levels, torch.zeros(1, 4, 16, 40))

    same, other = ((answer(estimate) - answer(picture)).abs().max() for estimate in (picture / 20, picture.flip(3)))
    assert same < other / 20


def test_scenes_go_on_by_their_own_answers_in_other_processes_too(mocker):
    import torch

    from spid_tools.train import episodes

    mocker.patch.object(episodes, "_POOL", 8)
    mocker.patch.object(episodes, "_WORKERS", 1)
    seen = []

    def echo(levels, context):
        seen.append(torch.stack([context[:, 0, 0, 0], context[:, 1, 0, 0]]).numpy().T)
        return torch.logit(context[:, :1]).expand(-1, 5, 32, 32)

    signature = Signature(inputs={"levels": (1, 32, 32), "context": (4, 32, 32)}, output=(5, 32, 32))
    lesson = episodes.rollout_lesson({"apg": echo}, {"apg": signature}, Echoed, SQUARE, 2, np.random.default_rng(0))
    for _ in range(12):
        lesson()
    first, second, third = np.reshape(seen, (3, 8, 2))
    assert second == pytest.approx(first[:, [0, 0]])
    assert not third[:, 1].any()
    assert len({*first[:, 0], *third[:, 0]}) == 16


def test_replays_are_recent_looks_with_their_own_labels_and_most_are_mirrored(mocker):
    import torch

    from spid_tools.train import episodes

    mocker.patch.multiple(episodes, _REPLAYS=3, _REPLAY_STEPS=4)
    replays, ramp = episodes._Replays(), torch.tensor([0, 0.5])
    for step in range(1, 10):
        fresh = (step + ramp).expand(2, 1, 1, 2)
        batch = replays.after({"labels": fresh, "levels": -fresh})
        assert torch.equal(batch["labels"], -batch["levels"])
        assert torch.equal(batch["labels"][:2], fresh)
        assert set(batch["labels"].floor().unique().tolist()) <= set(range(max(step - 3, 1), step + 1))
        assert (batch["labels"].diff().flatten() < 0).tolist() == [False] * 4 + [True] * 4


def test_the_recipe_gives_the_shipped_bundles_networks_and_thresholds(tmp_path, labelled, mocker):
    from spid.cli.training import train
    from spid.sim.scenes import open_scene

    mocker.patch("spid_tools.train.ladder_recipe._FACE_BATCH", 4)
    mocker.patch("spid_tools.train.episodes._POOL", 8)
    for network in ("resnet.Trunk", "apg.Checker"):
        mocker.patch(f"spid_tools.train.{network}.load_backbone")
    train(tmp_path / "mine", labelled.root, work=tmp_path, apg_steps=6, imaging_steps=2)
    assert "--recipe face --apg-steps 6" in (tmp_path / "mine/README.md").read_text()
    mine, shipped = (read_manifest(own) for own in (tmp_path / "mine", bundle_folder("face")))
    assert mine.model_copy(update={"name": "face", "networks": shipped.networks}) == shipped
    assert not {entry.sha256 for entry in mine.networks.values()} & {own.sha256 for own in shipped.networks.values()}
    with offline_camera(str(tmp_path / "mine"), rate=0.1, colour=True) as offline:
        bundle = offline.camera.bundle
        offline.show_scene(open_scene(ASTRONAUT, colour=True))
        assert offline.take().image.shape == (256, 256, 3)
        assert bundle.checkers[0].busy_s > 0
        assert not bundle.networks["tick-reconstructor"].busy_s
        offline.show_scene(demo_scene(colour=True))
        assert offline.take().header["anonymized"]
        assert bundle.networks["tick-reconstructor"].busy_s
    session = open_session((tmp_path / "mine/apg.onnx").read_bytes(), "cpu", 1)
    shapes = {"estimate": (1, 3, 176, 320), "levels": (1, 1, 44, 80), "context": (1, 4, 44, 80)}
    assert session.run(None, {name: np.ones(s, np.float32) for name, s in shapes.items()})[0].shape == (1, 5, 44, 80)
