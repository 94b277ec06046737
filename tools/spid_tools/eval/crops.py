"""Frames cut out of annotated photos."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from spid.core.arrays import Floats
from spid.core.geometry import Geometry
from spid_tools.annotations import Photo, open_photo

WIDTHS = (12, 24, 48, 96, math.inf)  # the limits of the ranges by which targets are counted, in pixels
_WIDEST, _PORTRAIT_WIDTH = 160, 96


def _filling_scale(image: Image.Image, geometry: Geometry) -> float:
    """The scale of the largest crop that the photo holds."""
    return min(image.height / geometry.shape[0], image.width / geometry.shape[1])


@dataclass(frozen=True)
class Crop:
    """A frame cut out of a photo, and the photo's boxes in pixels of the frame."""

    photo: Photo
    original: Image.Image
    geometry: Geometry
    corner: Floats
    scale: float  # pixels of the photo to one of the frame

    @classmethod
    def _centred(cls, photo: Photo, image: Image.Image, geometry: Geometry, centre: Floats, scale: float) -> Crop:
        extent = scale * np.array(geometry.shape[::-1])
        return cls(photo, image, geometry, np.minimum(centre - extent / 2, image.size - extent).clip(0), scale)

    @classmethod
    def central(cls, photo: Photo, geometry: Geometry) -> Crop:
        """The part that `spid capture` would take."""
        image = open_photo(photo.path)
        return cls._centred(photo, image, geometry, np.array(image.size) / 2, _filling_scale(image, geometry))

    @classmethod
    def around(cls, photo: Photo, geometry: Geometry, box: Floats, width: float, rng: np.random.Generator) -> Crop:
        """A random part in which `box` has this width, as far as the photo allows without being enlarged."""
        image, box = open_photo(photo.path), box.astype(float)
        scale = min(max((box[2] - box[0]) / width, 1), _filling_scale(image, geometry))
        room = scale * np.array(geometry.shape[::-1]) - (box[2:] - box[:2])
        return cls._centred(photo, image, geometry, (box[:2] + box[2:]) / 2 + (rng.random(2) - 0.5) * room, scale)

    @classmethod
    def portrait(cls, photo: Photo, geometry: Geometry) -> Crop:
        """The widest face, framed about as LFW's are."""
        image, box = open_photo(photo.path), photo.boxes[(photo.boxes[:, 2] - photo.boxes[:, 0]).argmax()].astype(float)
        scale = min((box[2] - box[0]) / _PORTRAIT_WIDTH, _filling_scale(image, geometry))
        return cls._centred(photo, image, geometry, (box[:2] + box[2:]) / 2, scale)

    @property
    def image(self) -> Image.Image:
        size = self.geometry.shape[::-1]
        edges = (*self.corner, *np.minimum(self.corner + self.scale * np.array(size), self.original.size))
        return self.original.resize(size, Image.Resampling.BICUBIC, edges)

    @property
    def boxes(self) -> Floats:
        return self.in_frame(self.photo.boxes.reshape(-1, 2)).reshape(-1, 4)

    @property
    def clipped_boxes(self) -> Floats:
        """The part of each box that is in the frame."""
        clipped: Floats = self.boxes.clip(0, np.tile(self.geometry.shape[::-1], 2))
        return clipped

    def in_frame(self, points: Floats) -> Floats:
        """From pixels of the photo to those of the frame."""
        moved: Floats = (points - self.corner) / self.scale
        return moved


def crops_by_width(photos: Sequence[Photo], count: int, geometry: Geometry) -> Iterator[Crop]:
    """Seeded crops, each with a target of the next range of widths in turn."""
    rng = np.random.default_rng(0)
    wide_enough = [[p for p in photos if (p.boxes[:, 2] - p.boxes[:, 0] >= low).any()] for low in WIDTHS[:-1]]
    for number in range(count):
        low, high = WIDTHS[number % 4], min(WIDTHS[number % 4 + 1], _WIDEST)
        photo = wide_enough[number % 4][rng.choice(len(wide_enough[number % 4]))]
        box = rng.choice(photo.boxes[photo.boxes[:, 2] - photo.boxes[:, 0] >= low])
        yield Crop.around(photo, geometry, box, rng.uniform(low, high), rng)
