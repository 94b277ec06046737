"""Lays photos and cut-outs over one another, and keeps track of the faces."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from spid.core.arrays import Floats
from spid.core.geometry import Geometry
from spid_tools.train.photos import log_uniform, turn_by, turned_boxes
from spid_tools.train.subjects import Subject, foreground

_ANY_WAY_SHARE = 0.4


def _outline(subject: Subject, image: Image.Image) -> Image.Image:
    """Roughly where the people are."""
    outline = Image.new("L", image.size)
    for x1, y1, x2, y2 in (*subject.bodies.tolist(), *subject.faces.tolist()):
        ImageDraw.Draw(outline).rounded_rectangle((x1 - 2, y1 - 2, x2 + 2, y2 + 2), min(x2 - x1, y2 - y1) * 0.4, 255)
    if subject.room:
        outline = ImageChops.multiply(outline, foreground(image, subject.room))
        for box in subject.faces.tolist():
            ImageDraw.Draw(outline).ellipse(box, 255)
    return outline.filter(ImageFilter.BoxBlur(1))


class Collage:
    """Lays photos over one another."""

    def __init__(self, geometry: Geometry, rng: np.random.Generator, grey: int = 0) -> None:
        self._rng, self._size = rng, (geometry.shape[1], geometry.shape[0])
        self.picture = self.room = Image.new("RGB", self._size, (grey,) * 3)
        self.faces = self.unsure = np.zeros((0, 5))

    def lay(self, subject: Subject, widths: tuple[float, float] | None, cut_out: bool = False) -> None:
        """Put a photo on top, with one of its faces at a width in this range; or else so that it fills the view."""
        rng, frame = self._rng, np.array(self._size)
        with Image.open(subject.path) as file:
            size = np.array(file.size, float)
            zoom = (frame / size).max() * 2.6 ** rng.random() ** 2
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
            elif widths:  # or else a photo's turned edges would tell of a face
                zoom *= rng.uniform(0.5, 1)
            file.draft("RGB", (math.ceil(size[0] * zoom), math.ceil(size[1] * zoom)) if not cut_out else None)
            image = file.convert("RGB")
        any_way = widths and rng.random() < _ANY_WAY_SHARE
        angle = rng.uniform(0, 2 * math.pi) if any_way else rng.normal(0, 0.12) * bool(widths)
        turn = turn_by(angle) * [rng.choice([-1, 1]), 1]

        def warped(layer: Image.Image) -> Image.Image:
            if (shrinking := int(layer.width / size[0] / zoom + 0.3)) > 1:
                layer = layer.reduce(shrinking)
            matrix = np.column_stack([turn / zoom, centre - turn @ frame / 2 / zoom]) * (layer.size / size)[:, None]
            return layer.transform(self._size, Image.Transform.AFFINE, matrix.ravel(), Image.Resampling.BILINEAR)

        def moved(boxes: Floats) -> Floats:
            boxes, sizes = turned_boxes(boxes, centre, turn, zoom, frame)
            return np.column_stack([boxes, sizes.min(axis=1)])

        cover, top = warped(_outline(subject, image) if cut_out else Image.new("L", image.size, 255)), warped(image)
        if cut_out:
            top = top.point((np.arange(256) * log_uniform(rng, 0.45, 1.25)).clip(0, 255).astype(int).tolist() * 3)
        else:
            self.room = Image.composite(warped(subject.room) if subject.room else top, self.room, cover)
        self._cover(top, cover)
        self.unsure = np.vstack([self.unsure, moved(subject.unsure)])
        self.faces = np.vstack([self.faces, moved(subject.faces)])

    def litter(self, texture: Path) -> None:
        """Put a few things on top that are no people: shapes that are cut from a photo, or are plain."""
        rng, cover = self._rng, Image.new("L", self._size)
        for corner in rng.uniform(-20, self._size, (rng.integers(1, 5), 2)):
            size = log_uniform(rng, 16, 80) * rng.uniform(0.7, 1.4, 2)
            radius = size.min() * max(rng.uniform(-0.5, 0.5), 0)
            ImageDraw.Draw(cover).rounded_rectangle((*corner, *(corner + size)), radius, 255)
        with Image.open(texture) as photo:
            top = photo.convert("RGB").resize((2, 2) if rng.random() < 0.5 else self._size).resize(self._size)
        self._cover(top, cover)

    def prints(self, texture: Path) -> None:
        """Put a print, about as large as a head, where the chest of each upright person may be."""
        rng, top, cover = self._rng, self.picture.copy(), Image.new("L", self._size)
        with Image.open(texture) as file:
            photo = ImageOps.autocontrast(file.convert("RGB").resize((64, 64)), 10, preserve_tone=True)
        for x1, _, x2, y2, width in self.faces[(self.faces[:, 4] > 6) & (self.faces[:, 4] < 60)][:4]:
            size = np.rint(width * rng.uniform(0.6, 1.4, 2)).astype(int)
            corner = np.rint([(x1 + x2 - size[0]) / 2 + rng.normal(0, 0.2 * width), y2 + width * rng.uniform(0.4, 1.5)])
            x, y = corner.astype(int).tolist()
            top.paste(photo.resize(tuple(size)), (x, y))
            ImageDraw.Draw(cover).rounded_rectangle(
                (x, y, *(corner + size - 1)), size.min() * rng.uniform(0.1, 0.5), 255
            )
        self._cover(top, cover)

    def _cover(self, top: Image.Image, cover: Image.Image) -> None:
        self.picture, frame = Image.composite(top, self.picture, cover), np.array(self._size)
        columns, rows = ((self.faces[:, :2] + self.faces[:, 2:4]) / 2).clip(0, frame - 1).astype(int).T
        hidden = np.asarray(cover)[rows, columns] > 128
        self.unsure, self.faces = np.vstack([self.unsure, self.faces[hidden]]), self.faces[~hidden]
