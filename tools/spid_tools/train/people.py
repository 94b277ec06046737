"""Random views of people in rooms, for the tracker: photos and cut-outs at any angle, and the room without them."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from spid.core.arrays import Floats
from spid.core.geometry import Geometry
from spid_tools.datasets import CELEBA_BOX, DataFolder
from spid_tools.train.photos import log_uniform, planar, relight

HELD_OUT = ("home2", "cavignal")
"""The clips of `rooms/tune` that are kept for tuning."""
THINGS = ("imagenet", "voc", "bsds500", "coco")
"""The sets that show mostly what is no face."""
_FACE_IN_HEAD = 0.8  # of its width and height
_FOREGROUND = 18  # grey levels from the room
_LARGE_FACE = 45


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
        turned, unsure = (own[~_centred_in(faces, own).any(axis=0)] for own in (heads, unsure_heads))
        margins: Floats = (turned[:, 2:] - turned[:, :2]) * ((1 - _FACE_IN_HEAD) / 2)
        turned += np.hstack([margins, -margins])
        unsure = np.vstack([unsure_faces, unsure])
        unsure = unsure[~_centred_in(np.vstack([faces, turned]), unsure).any(axis=0)]
        return Subject(path.parent / file, faces, unsure, np.vstack([bodies, unsure_bodies, heads]), turned)

    return [subject(image["id"], image["file_name"]) for image in coco["images"]]


def _with_rooms(frames: Sequence[Subject]) -> list[Subject]:
    """Each clip's frames, with the median of what is outside the bodies as their room."""
    subjects = []
    for folder, group in groupby(frames, lambda frame: frame.path.parent):
        if not folder.name.startswith(HELD_OUT):
            clip = list(group)
            some = clip[:: len(clip) // 16 + 1]
            pictures = np.stack([np.asarray(Image.open(frame.path).convert("RGB")) for frame in some])
            hidden = np.zeros(pictures.shape, bool)
            for own, frame in zip(hidden, some, strict=True):
                for x1, y1, x2, y2 in frame.bodies.astype(int):
                    own[y1:y2, x1:x2] = True
            median = np.ma.median(np.ma.array(pictures, mask=hidden), axis=0).filled(128)
            room = Image.fromarray(median.astype(np.uint8))
            subjects += [replace(frame, room=room) for frame in clip]
    return subjects


def _outline(subject: Subject, image: Image.Image) -> Image.Image:
    """Roughly where the people are."""
    outline = Image.new("L", image.size)
    for x1, y1, x2, y2 in (*subject.bodies.tolist(), *subject.faces.tolist()):
        ImageDraw.Draw(outline).rounded_rectangle((x1 - 2, y1 - 2, x2 + 2, y2 + 2), min(x2 - x1, y2 - y1) * 0.4, 255)
    if subject.room:
        change = ImageChops.difference(image, subject.room).convert("L").filter(ImageFilter.BoxBlur(2))
        outline = ImageChops.multiply(outline, change.point(lambda grey: 255 * (grey > _FOREGROUND)))
        for box in subject.faces.tolist():
            ImageDraw.Draw(outline).ellipse(box, 255)
    return outline.filter(ImageFilter.BoxBlur(1))


@dataclass(frozen=True)
class View:
    """Pictures are `[channel, y, x]` from 0 to 1. A box's fifth number is its target's width, however it is turned."""

    picture: Floats
    room: Floats
    room_is_empty: bool
    faces: Floats
    unsure: Floats
    noise: float  # as a share of the usual, for a dim scene is watched for longer


class _Stage:
    """Lays photos over one another."""

    def __init__(self, geometry: Geometry, rng: np.random.Generator) -> None:
        self._rng, self._size = rng, (geometry.shape[1], geometry.shape[0])
        self.picture = self.room = Image.new("RGB", self._size, "grey")
        self.faces = self.unsure = np.zeros((0, 5))

    def lay(self, subject: Subject, widths: tuple[float, float] | None, cut_out: bool = False) -> None:
        """Put a photo on top, with one of its faces at a width in this range; or else so that it fills the view."""
        rng, frame = self._rng, np.array(self._size)
        with Image.open(subject.path) as file:
            size = np.array(file.size, float)
            zoom = (frame / size).max() * log_uniform(rng, 1, 1.7)
            centre = rng.uniform(frame / 2 / zoom - 1e-6, size - frame / 2 / zoom + 1e-6)
            if widths and len(subject.faces):
                width, spans = log_uniform(rng, *widths), (subject.faces[:, 2:] - subject.faces[:, :2]).min(axis=1)
                sharpness = np.minimum(spans / width, 1).astype(float) ** 3 + 1e-9
                chosen = rng.choice(len(spans), p=sharpness / sharpness.sum())
                zoom = min(width / max(spans[chosen], 1), 2.5)
                centre = subject.faces[chosen].reshape(2, 2).mean(axis=0) + rng.uniform(-0.5, 0.5, 2) * frame / zoom
                if not cut_out:
                    half = np.minimum(frame / 2 / zoom, size / 2)
                    centre = centre.clip(half, size - half)
            file.draft("RGB", (math.ceil(size[0] * zoom), math.ceil(size[1] * zoom)) if not cut_out else None)
            image = file.convert("RGB")
        any_way = widths and rng.random() < (0.4 if cut_out else 0.3)
        angle = rng.uniform(0, 2 * math.pi) if any_way else rng.normal(0, 0.12) * bool(widths)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        turn[:, 0] *= rng.choice([-1, 1])

        def warped(layer: Image.Image) -> Image.Image:
            if (shrinking := int(layer.width / size[0] / zoom + 0.3)) > 1:
                layer = layer.reduce(shrinking)
            matrix = np.column_stack([turn / zoom, centre - turn @ frame / 2 / zoom]) * (layer.size / size)[:, None]
            return layer.transform(self._size, Image.Transform.AFFINE, matrix.ravel(), Image.Resampling.BILINEAR)

        def moved(boxes: Floats) -> Floats:
            centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 - centre) @ turn * zoom + frame / 2
            sizes = (boxes[:, 2:] - boxes[:, :2]) * zoom
            halves = np.sqrt(np.square(sizes) @ np.square(turn)) / 2
            return np.column_stack([centres - halves, centres + halves, sizes.min(axis=1)])

        cover, top = warped(_outline(subject, image) if cut_out else Image.new("L", image.size, 255)), warped(image)
        if cut_out:
            top = top.point((np.arange(256) * log_uniform(rng, 0.45, 1.25)).clip(0, 255).astype(int).tolist() * 3)
        else:
            self.room = Image.composite(warped(subject.room) if subject.room else top, self.room, cover)
        self.picture = Image.composite(top, self.picture, cover)
        columns, rows = ((self.faces[:, :2] + self.faces[:, 2:4]) / 2).clip(0, frame - 1).astype(int).T
        hidden = np.asarray(cover)[rows, columns] > 128
        self.unsure = np.vstack([self.unsure, self.faces[hidden], moved(subject.unsure)])
        self.faces = np.vstack([self.faces[~hidden], moved(subject.faces)])


def _shadows(faces: Floats, size: tuple[int, int], rng: np.random.Generator) -> Floats:
    """`[y, x]`: the share of the light that is left, as against a window. As many shadows fall on no face."""
    shade = Image.new("L", size)
    corners, widths = rng.uniform(-20, size, (2, 2)), np.exp(rng.uniform(np.log(16), np.log(120), (2, 1)))
    decoys = np.hstack([corners, corners + widths * [1, 1.25]])[: rng.integers(3)]
    for box in np.vstack([faces[rng.random(len(faces)) < 0.8, :4], decoys]):
        sizes, draw = np.tile(box[2:] - box[:2], 2), ImageDraw.Draw(shade)
        head = box + sizes * rng.uniform(0.05, 0.7, 4) * [-1, -1, 1, 1]
        shoulders = box + sizes * rng.uniform([-1.1, 0.8, 0.3, 0.5], [-0.3, 1.1, 1.1, 3])
        for part in (head, shoulders):
            draw.rounded_rectangle(part.tolist(), sizes.min() * rng.uniform(0, 0.6), 255)
    share = np.asarray(shade.filter(ImageFilter.BoxBlur(int(rng.choice([0, 1, 4])))), np.float32) / 255
    return np.asarray(1 - share * (1 - log_uniform(rng, 0.04, 0.4)), np.float32)


class People:
    """The training sets, once `spid label` has been run on `rooms`, `actions` and the `THINGS`."""

    def __init__(self, data: DataFolder) -> None:
        rooms, actions = _with_rooms(labelled(data, "rooms")), labelled(data, "actions")
        # Where the detectors agree on nobody, what one of them took for a face is most often an animal or a thing.
        things = [
            subject if len(subject.faces) + len(subject.turned) else Subject(subject.path)
            for name in THINGS
            for subject in labelled(data, name)
        ]
        self._houses = [Subject(path) for path in data.files("houses/*.jpg")]
        crowds = [Subject(photo.path, photo.boxes) for photo in data.wider()[0]]
        near = [crowd for crowd in crowds if (crowd.faces[:, 2] - crowd.faces[:, 0] > _LARGE_FACE).any()]
        portraits = [Subject(path, CELEBA_BOX[None]) for path in data.celeba()[0]]
        close_ups = [Subject(photo.path, photo.boxes) for photo in data.fairface()] or portraits
        self._walkers, self._actors, onlookers = (
            [subject for subject in own if len(subject.faces) + len(subject.turned) and len(subject.bodies)]
            for own in (rooms, actions, things)
        )
        # Each kind of view: its shares of stills and of ticks, its photos, the widths of a face, and the most cut-outs.
        self._kinds: list[tuple[float, float, Sequence[Subject], tuple[float, float] | None, int]] = [
            (0.12, 0.33, self._houses, None, 3),
            (0.02, 0.11, rooms, None, 1),
            (0.01, 0.05, self._walkers, (12, 45), 1),
            (0.11, 0.20, self._actors, (13, 70), 1),
            (0.02, 0.02, actions, None, 0),
            (0.04, 0.05, onlookers or self._actors, (12, 50), 0),
            (0.20, 0.07, things, None, 1),
            (0.20, 0.10, crowds, (12, 48), 0),
            (0.17, 0.04, near, (_LARGE_FACE, 160), 0),
            (0.07, 0.025, portraits, (60, 180), 0),
            (0.04, 0.005, close_ups, (110, 250), 0),
        ]

    def view(self, geometry: Geometry, rng: np.random.Generator, live: bool) -> View:
        """A random view, for ticks if it is `live`."""

        def one(subjects: Sequence[Subject]) -> Subject:
            return subjects[int(rng.integers(len(subjects)))].counting_turned(as_faces=live)

        shares = [in_ticks if live else in_stills for in_stills, in_ticks, *_ in self._kinds]
        *_, subjects, widths, most = self._kinds[rng.choice(len(shares), p=shares)]
        stage, subject = _Stage(geometry, rng), one(subjects)
        if widths and rng.random() < (0.8 if widths[0] < _LARGE_FACE else 0.2):  # no large head floats in a room
            stage.lay(one(self._houses), None)
        stage.lay(subject, widths)
        is_empty = bool(subject.room) or not len(subject.faces)
        for _ in range(rng.integers(most // 2, most + 1) if live else most // 2):
            stage.lay(one(self._walkers if rng.random() < 0.25 else self._actors), (11, 48), cut_out=True)
        both = relight(np.hstack([planar(stage.picture), planar(stage.room)][: 1 + live]), rng)
        light = log_uniform(rng, 0.02, 0.4) if rng.random() < 0.12 else 1
        picture, room = (
            own * np.float32(light) for own in (both[:, : geometry.shape[0]], both[:, -geometry.shape[0] :])
        )
        if rng.random() < 0.13:
            picture *= _shadows(stage.faces, stage.picture.size, rng)
        if light < 1 and rng.random() < 0.5:
            picture = (picture * 255).round() / np.float32(255)
        return View(picture, room, is_empty, stage.faces, stage.unsure, light ** rng.uniform(0.5, 1))
