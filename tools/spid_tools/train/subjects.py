"""Model-labelled photos of people, and the rooms without them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from spid.core.arrays import Bools, Floats
from spid_tools.datasets import DataFolder

HELD_OUT = ("home2", "cavignal")
"""The clips of `rooms/tune` that are kept for tuning."""
_FACE_IN_HEAD = 0.8  # of its width and height
_FOREGROUND = 18  # grey levels from the room
_LARGEST_HEAD = 0.2  # of a room's height


def _no_boxes() -> Floats:
    return np.zeros((0, 4), np.float32)


@dataclass(frozen=True)
class Subject:
    """A photo and its boxes, `[box, (x1, y1, x2, y2)]`. `turned` has those of faces on heads that have turned away."""

    path: Path
    faces: Floats = field(default_factory=_no_boxes)
    unsure: Floats = field(default_factory=_no_boxes)
    bodies: Floats = field(default_factory=_no_boxes)
    turned: Floats = field(default_factory=_no_boxes)
    doubtful: Floats = field(default_factory=_no_boxes)  # as `turned`, for heads that only one look has found
    room: Image.Image | None = None  # the same view with nobody in it

    def counting_turned(self, as_faces: bool) -> Subject:
        """With the turned heads among the faces, or else among the unsure boxes."""
        if as_faces:
            return replace(self, faces=np.vstack([self.faces, self.turned]))
        return replace(self, unsure=np.vstack([self.unsure, self.turned]))


def _centred_in(boxes: Floats, others: Floats) -> Floats:
    """`[box, other]`."""
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    return np.asarray(((centres > others[:, :2]) & (centres < others[:, 2:])).all(axis=-1))


def _faces_in(heads: Floats) -> Floats:
    margins: Floats = (heads[:, 2:] - heads[:, :2]) * ((1 - _FACE_IN_HEAD) / 2)
    return heads + np.hstack([margins, -margins])


def foreground(image: Image.Image, room: Image.Image) -> Image.Image:
    """White where a frame differs from its room."""
    change = ImageChops.difference(image, room).convert("L").filter(ImageFilter.BoxBlur(2))
    return change.point([255 * (grey > _FOREGROUND) for grey in range(256)])


def labelled(data: DataFolder, name: str) -> list[Subject]:
    """A set that `spid label` has labelled."""
    coco = json.loads((path := data.files(f"labels/{name}.json")[0]).read_bytes())
    boxes = defaultdict(list)
    for item in coco["annotations"]:
        x, y, width, height = item["bbox"]
        boxes[item["image_id"], item["kind"], not item["iscrowd"]].append((x, y, x + width, y + height))

    def subject(number: int, file: str) -> Subject:
        faces, unsure_faces, heads, unsure_heads, bodies, unsure_bodies = (
            np.array(boxes[number, kind, agreed], np.float32).reshape(-1, 4)
            for kind in ("face", "head", "body")
            for agreed in (True, False)
        )
        # A face with no head around it is as often furniture, and a body with no head in it has had its head missed.
        headless, bodies = ~_centred_in(faces, heads).any(axis=1), np.vstack([bodies, unsure_bodies])
        in_heads = _centred_in(unsure_faces, np.vstack([heads, unsure_heads])).any(axis=1)  # the rest are mostly hands
        faces, unsure = faces[~headless], np.vstack([unsure_faces[in_heads | (not len(heads))], faces[headless]])
        turned, doubtful = (_faces_in(own[~_centred_in(faces, own).any(axis=0)]) for own in (heads, unsure_heads))
        found = np.vstack([faces, turned])
        if len(found) == len(bodies) == 1:  # nobody has two heads, so the other is a knee, a shoe or a bag
            doubtful = doubtful[:0]
        unsure = np.vstack([unsure, doubtful, bodies[~_centred_in(np.vstack([found, doubtful]), bodies).any(axis=0)]])
        unsure = unsure[~_centred_in(found, unsure).any(axis=0)]
        return Subject(path.parent / file, faces, unsure, np.vstack([bodies, heads]), turned, doubtful)

    return [subject(image["id"], image["file_name"]) for image in coco["images"]]


def _room(clip: Sequence[Subject]) -> Image.Image:
    """The median of what is outside the smallest body around each face."""
    some = clip[:: len(clip) // 16 + 1]
    pictures = np.stack([np.asarray(Image.open(frame.path).convert("RGB")) for frame in some])
    hidden = np.zeros(pictures.shape, bool)
    for own, frame in zip(hidden, some, strict=True):
        areas = (frame.bodies[:, 2:] - frame.bodies[:, :2]).prod(axis=1)
        for face, around in zip(frame.faces, _centred_in(frame.faces, frame.bodies), strict=True):
            if (larger := around & (areas > 4 * (face[2:] - face[:2]).prod())).any():
                x1, y1, x2, y2 = frame.bodies[larger][areas[larger].argmin()].astype(int)
                own[y1:y2, x1:x2] = True
    return Image.fromarray(np.ma.median(np.ma.array(pictures, mask=hidden), axis=0).filled(128).astype(np.uint8))


def _in_room(frame: Subject, room: Image.Image) -> Subject:
    """The room settles the doubts: a doubtful head that differs from it is one, and what does not is nobody."""
    with Image.open(frame.path) as image:
        moving = foreground(image.convert("RGB"), room)

    def moves(boxes: Floats) -> Bools:
        return np.array([np.mean(np.asarray(moving.crop(box))) > 255 / 3 for box in boxes.tolist()], bool)

    small = (frame.doubtful[:, 2:] - frame.doubtful[:, :2]).max(axis=1) < _LARGEST_HEAD * room.height
    turned = np.vstack([frame.turned, frame.doubtful[small & moves(frame.doubtful)]])
    unsure = frame.unsure[moves(frame.unsure)]
    if not len(frame.faces) + len(turned) and (someone := moving.filter(ImageFilter.MinFilter(3)).getbbox()):
        unsure = np.array([someone], np.float32)
    return replace(frame, unsure=unsure, turned=turned, room=room)


def with_rooms(frames: Sequence[Subject]) -> list[Subject]:
    """The frames of the clips that may be trained on, each with its room."""
    clips = (
        list(group)
        for folder, group in groupby(frames, lambda f: f.path.parent)
        if not folder.name.startswith(HELD_OUT)
    )
    return [_in_room(frame, room) for clip in clips for room in [_room(clip)] for frame in clip]
