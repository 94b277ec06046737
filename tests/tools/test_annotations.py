"""Boxes as labelling tools export them."""

import json

import numpy as np
import pytest
from PIL import Image

from spid.core.errors import InputError
from spid_tools.annotations import read_boxes

COCO = {
    "images": [{"id": 7, "file_name": "C:\\exports\\a.jpg", "width": 200, "height": 100}],
    "annotations": [
        {"image_id": 7, "category_id": n, "bbox": box} for n, box in ((1, [20, 10, 40, 50]), (2, [0, 0, 9, 9]))
    ],
    "categories": [{"id": 1, "name": "café sign"}, {"id": 2, "name": "dog"}],
}
VOC = """<?xml version="1.0"?><annotation><size><width>200</width><height>100</height></size>
<object><name>café sign</name><bndbox><xmin>20</xmin><ymin>10.0</ymin><xmax>60</xmax><ymax>60</ymax></bndbox>
<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part></object></annotation>"""
YOLO = "1 0.2 0.35 0.2 0.5\n\n0 0.5 0.5 0.1 0.1\n"


def folder_with(root, files):
    (root / "images").mkdir()
    exif = Image.Exif()
    exif[0x112] = 6  # as a phone stores it: on its side
    Image.new("RGB", (100, 200)).save(root / "images/a.jpg", exif=exif)
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"annotations/instances_default.json": json.dumps(COCO), "notes.json": "[]"},
        {"Annotations/a.xml": VOC, "Annotations/._a.xml": "\0"},
        {"labels/a.txt": YOLO, "classes.txt": "dog\ncafé sign\n", "README.txt": "Hello"},
        {"images/a.txt": "1 0.1 0.1 0.3 0.2 0.2 0.6", "data.yaml": "names:\n  0: dog\n  1: café sign\n"},
    ],
    ids=["coco", "voc", "yolo", "yolo outline"],
)
def test_every_format_gives_the_same_box(tmp_path, files, windows):
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") if windows else text for name, text in files.items()}
    (photo,) = read_boxes(folder_with(tmp_path, saved), ["café sign"])
    assert photo.path == tmp_path / "images/a.jpg"
    assert photo.boxes == pytest.approx(np.array([[20, 10, 60, 60]]))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("labels/a.txt", "0 40 35 40 50", "line 1: YOLO's values are shares"),
        ("labels/a.txt", "\n0 0,2 0,3 0,2 0,5", "line 2: '0,2' is not a number"),
        ("labels/a.txt", "0 0.2 0.3", "3 values"),
        ("labels/b.txt", YOLO, "no photo named b"),
        ("a.xml", VOC[:-9], "correct the XML"),
        ("a.xml", VOC.replace("<xmax>60", "<xmax>5"), "is empty or lies outside"),
        ("a.xml", VOC.replace("<xmax>60", "<xmax>nan"), "is not a number"),
        ("a.xml", VOC.replace(">200<", ">400<"), "400x100 pixels"),
        ("a.json", json.dumps(COCO).replace('"id": 7', '"id": 8'), "image 7, which is not listed"),
        ("a.json", json.dumps(COCO).replace(", 50]", "]"), "annotations.0.bbox"),
    ],
)
def test_a_bad_annotation_is_named_with_its_cause(tmp_path, name, text, words):
    with pytest.raises(InputError) as refusal:
        read_boxes(folder_with(tmp_path, {name: text}))
    assert str(tmp_path / name) in str(refusal.value)
    assert words in str(refusal.value)


def test_an_unknown_label_lists_the_known_ones(tmp_path):
    with pytest.raises(InputError, match="choose from café sign, dog"):
        read_boxes(folder_with(tmp_path, {"a.json": json.dumps(COCO)}), ["cat"])
