"""Frames cut out of annotated photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from spid.core.arrays import Floats
from spid.core.geometry import SIZE
from spid_tools.annotations import Photo, open_photo

WIDTHS = (12, 24, 48, 96, SIZE)
_PORTRAIT_WIDTH = 96


@dataclass(frozen=True)
class Crop:
    """A square of a photo, and the photo's boxes in pixels of the frame."""

    photo: Photo
    original: Image.Image
    corner: Floats
    side: float

    @classmethod
    def central(cls, photo: Photo) -> Crop:
        """The square that `spid capture` would take."""
        image = open_photo(photo.path)
        return cls(photo, image, (np.array(image.size) - min(image.size)) / 2, min(image.size))

    @classmethod
    def around(cls, photo: Photo, box: Floats, width: float, rng: np.random.Generator) -> Crop:
        """A random square in which `box` has this width, as far as the photo allows without being enlarged."""
        image, box = open_photo(photo.path), box.astype(float)
        side = min(max(SIZE * (box[2] - box[0]) / width, SIZE), *image.size)
        corner = (box[2:] - side + rng.random(2) * (side - box[2:] + box[:2])).clip(0, np.array(image.size) - side)
        return cls(photo, image, corner, side)

    @classmethod
    def portrait(cls, photo: Photo) -> Crop:
        """The widest face, framed about as LFW's are."""
        image, box = open_photo(photo.path), photo.boxes[(photo.boxes[:, 2] - photo.boxes[:, 0]).argmax()].astype(float)
        side = min(SIZE * (box[2] - box[0]) / _PORTRAIT_WIDTH, *image.size)
        return cls(photo, image, ((box[:2] + box[2:] - side) / 2).clip(0, np.array(image.size) - side), side)

    @property
    def image(self) -> Image.Image:
        edges = (*self.corner, *np.minimum(self.corner + self.side, self.original.size))
        return self.original.resize((SIZE, SIZE), Image.Resampling.BICUBIC, edges)

    @property
    def boxes(self) -> Floats:
        return self.in_frame(self.photo.boxes.reshape(-1, 2)).reshape(-1, 4)

    def in_frame(self, points: Floats) -> Floats:
        """From pixels of the photo to those of the frame."""
        moved: Floats = (points - self.corner) * SIZE / self.side
        return moved


def crops_by_width(photos: Sequence[Photo], count: int) -> Iterator[Crop]:
    """Seeded crops, each with a target of the next range of widths in turn."""
    rng = np.random.default_rng(0)
    wide_enough = [[p for p in photos if (p.boxes[:, 2] - p.boxes[:, 0] >= low).any()] for low in WIDTHS[:-1]]
    for number in range(count):
        low, high = WIDTHS[number % 4], min(WIDTHS[number % 4 + 1], 160)
        photo = wide_enough[number % 4][rng.choice(len(wide_enough[number % 4]))]
        box = rng.choice(photo.boxes[photo.boxes[:, 2] - photo.boxes[:, 0] >= low])
        yield Crop.around(photo, box, rng.uniform(low, high), rng)
