"""`spid label`, with stand-ins for the detectors."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from filelock import FileLock
from helpers import assert_refused, graph, needs_extras, spid
from onnx import helper
from PIL import Image

from spid.core.errors import InputError
from spid_tools.annotations import read_coco
from spid_tools.clips import write_moving_clip
from spid_tools.datasets import DataFolder

pytestmark = needs_extras
if find_spec("ai_edge_litert"):
    from spid_tools.labelling import detectors
    from spid_tools.labelling.consensus import consensus
    from spid_tools.labelling.detectors import Detection, Kind, detect
    from spid_tools.labelling.labeller import label_sets

FACE, HEAD, BODY = (20, 20, 40, 44), (16, 10, 44, 46), (0, 8, 70, 200)


def white_patch(picture):
    """Takes what is white for a face, and is sure of it only in the top left quarter."""
    rows, columns = np.nonzero(picture[..., 0] > 127)
    if len(rows):
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        yield Kind.FACE, 0.9 if (box[2:] < np.array(picture.shape[1::-1]) / 2).all() else 0.3, box


def patched():
    (image := Image.new("RGB", (640, 400))).paste("white", (500, 40, 600, 120))
    return image


def found(detector, kind, box, turns=(0,), score=0.9):
    return [Detection(detector, kind, turn, score, box) for turn in turns]


def agreed(detections):
    return {label.kind: label.agreed for label in consensus(detections)}


def test_a_box_found_at_any_turn_is_stored_where_it_is_in_the_picture():
    detections = detect({"yunet": white_patch, "centerface": white_patch}, patched())
    assert {(d.turn, d.box) for d in detections} == {(turn, (500, 40, 600, 120)) for turn in (0, 90, 180, 270)}
    (label,) = consensus(detections)
    assert (label.kind, label.turn, label.agreed) == ("face", 90, True)


def test_centerface_only_ever_seconds_a_face():
    judge = found("centerface", "face", (21, 21, 41, 45), (0, 90, 180, 270), 1.0)
    yunet, head = found("yunet", "face", FACE), found("yolox", "head", HEAD)
    assert agreed(judge) == agreed(yunet) == {"face": False}
    assert agreed(judge + head) == {"face": False, "head": False}
    assert agreed(yunet + head) == {"face": True, "head": True}
    (label,) = consensus(judge + yunet)
    assert (label.agreed, tuple(label.box)) == (True, FACE)
    assert agreed(found("yunet", "face", FACE, score=0.3)) == {}


def test_a_head_from_behind_needs_a_body_and_vouches_for_only_one():
    head, body = found("yolox", "head", HEAD, (0, 90)), found("yolox", "body", BODY)
    assert agreed(head) == {"head": False}
    assert agreed(head[:1] + body) == {"head": False, "body": False}
    labels = consensus(head + body + found("yolox", "body", (0, 0, 200, 50), score=0.6))
    assert [tuple(label.box) for label in labels if label.agreed] == [HEAD, BODY]


def test_yunets_cells_are_decoded_into_one_box(tmp_path):
    import onnx

    arrays = {
        f"{name}_{stride}": np.zeros((1, 64 * 96 // stride**2, width), np.float32)
        for stride in (8, 16, 32)
        for name, width in (("cls", 1), ("obj", 1), ("bbox", 4))
    }
    arrays["cls_16"][0, [8, 9], 0], arrays["obj_16"][0, [8, 9], 0] = (0.64, 0.5), 1  # row 1, columns 2 and 3
    arrays["bbox_16"][0, [8, 9]] = (0.5, 0.5, 0, np.log(2)), (-0.5, 0.5, 0, np.log(2))
    nodes = [helper.make_node("Identity", [f"given_{name}"], [name]) for name in arrays]
    model = onnx.load_from_string(graph({"input": (3, 64, 96)}, nodes, **{f"given_{n}": a for n, a in arrays.items()}))
    del model.graph.output[:]
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in arrays)
    onnx.save(model, path := tmp_path / "yunet.onnx")
    ((_, score, box),) = detectors.YuNet(path, 1)(np.zeros((60, 90, 3), np.uint8))
    assert [score, *box] == pytest.approx([0.8, 32, 8, 48, 40])


def test_labelling_resumes_and_leaves_out_every_evaluation_split(tmp_path, mocker):
    mocker.patch("spid_tools.labelling.labeller._PICTURES_PER_FILE", 1)
    names = ["bsds500/train/a.jpg", "bsds500/val/b.jpg", "bsds500/test/c.jpg", "voc/images/d.jpg", "voc/images/e.jpg"]
    for name in [*names, "rooms/tune/f.mkv", "rooms/test/g.mkv"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        patched().save(tmp_path / name) if name in names else write_moving_clip(tmp_path / name, seconds=1)
    (tmp_path / "bsds500/train/broken.jpg").write_text("no picture")
    data, out, voices = DataFolder(tmp_path), tmp_path / "labels", {"yunet": white_patch, "centerface": white_patch}
    spy = mocker.patch("spid_tools.labelling.labeller.detect", side_effect=[[], [], KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        label_sets(data, [], voices, out)
    spy.side_effect = detect
    counts = label_sets(data, [], voices, out)
    assert {name: own["pictures"] for name, own in counts.items()} == {"rooms": 4, "voc": 1, "bsds500": 2}
    assert spy.call_count == 7 + 1
    photos = [photo for name in counts for photo in read_coco(out / f"{name}.json")]
    assert [photo.path.resolve(strict=True).stem for photo in photos[4:]] == ["d", "a", "b"]
    assert {photo.path.parent.name for photo in photos[:4]} == {"f"}
    (face,) = json.loads((out / "voc.json").read_text())["annotations"]
    assert (face["bbox"], face["turn"], photos[4].labels) == ([500, 40, 100, 80], 90, ["face"])

    with FileLock(out / ".lock"), pytest.raises(InputError, match="another `spid label`"):
        label_sets(data, [], voices, out)
    with pytest.raises(InputError, match="choose from rooms"):
        label_sets(data, ["lfw"], voices, out)
    assert_refused(spid("label", "--data", tmp_path), "holds no detectors/yunet")


def test_a_larger_limit_goes_on_from_a_smaller_one(tmp_path, mocker):
    (tmp_path / "coco").mkdir()
    for number in range(6):
        patched().save(tmp_path / f"coco/{number}.jpg")
    spy, chosen = mocker.patch("spid_tools.labelling.labeller.detect", return_value=[]), []
    for limit in (2, 5):
        label_sets(DataFolder(tmp_path), ["coco"], {}, tmp_path / "labels", limit)
        chosen.append({photo.path.name for photo in read_coco(tmp_path / "labels/coco.json")})
    assert chosen[0] < chosen[1]
    assert (len(chosen[0]), len(chosen[1]), spy.call_count) == (2, 5, 5)
