"""Random training crops, with the boxes of their targets."""

import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from spid.core.arrays import Floats
from spid.core.files import make_folder, write_whole
from spid.core.geometry import SQUARE, Geometry
from spid.core.progress import progress
from spid_tools.annotations import Photo, open_photo
from spid_tools.faces import FaceFinder

_LABELLING_SIDE, _WORKING_SIDE = 640, 1024


def label_faces(paths: Sequence[Path], cache: Path) -> list[Photo]:
    """Box the faces in photos that come without boxes. The result is model-labelled, and kept in `cache`."""
    boxes = json.loads(cache.read_bytes()) if cache.exists() else {}
    if missing := [path for path in paths if path.name not in boxes]:
        find = FaceFinder()
        for path in progress(missing, "Labelling faces"):
            with Image.open(path) as image:
                width = image.width
                image.thumbnail((_LABELLING_SIDE, _LABELLING_SIDE))
                found = find(np.asarray(image.convert("RGB")), threshold=0.45).boxes
                boxes[path.name] = (found * width / image.width).round(1).tolist()
        write_whole(cache, json.dumps(boxes).encode())
    return [Photo(path, np.array(boxes[path.name], np.float32).reshape(-1, 4)) for path in paths]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A random value whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _warp(image: Image.Image, centre: Floats, zoom: float, angle: float, side: int) -> Image.Image:
    """The square of `side` pixels about `centre`, zoomed and turned; black beyond the photo."""
    reach = math.ceil(side / 2 * (abs(math.cos(angle)) + abs(math.sin(angle)))) + 2 * (angle != 0)
    left, top, right, bottom = (*(centre - reach / zoom), *(centre + reach / zoom))
    x, y = math.floor(left), math.floor(top)
    region = image.crop((x, y, math.ceil(right), math.ceil(bottom))).convert("RGB")
    region = region.resize((2 * reach,) * 2, Image.Resampling.BICUBIC, (left - x, top - y, right - x, bottom - y), 2.0)
    margin = reach - side // 2
    turned = region.rotate(math.degrees(angle), Image.Resampling.BICUBIC)
    return turned.crop((margin, margin, margin + side, margin + side))


def planar(image: Image.Image) -> Floats:
    """An RGB image as `[channel, y, x]`, from 0 to 1."""
    result: Floats = np.asarray(image).transpose(2, 0, 1) / np.float32(255)
    return result


def texture_crop(path: Path, side: int, rng: np.random.Generator) -> Floats:
    """A crop for the imaging networks, `[3, side, side]`, at about the scale at which a whole photo fills a view."""
    with Image.open(path) as image:
        zoom = min(SQUARE.shape) / min(image.size) * log_uniform(rng, 0.7, 1.5)
        half = side / 2 / zoom
        picture = planar(_warp(image, rng.uniform(half, np.array(image.size) - half), zoom, 0, side))
    picture = picture[:, :, :: rng.choice([-1, 1])]
    return picture.transpose(0, 2, 1) if rng.random() < 0.25 else picture


def turn_by(angle: float) -> Floats:
    """The matrix that turns row vectors by so many radians."""
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def turned_boxes(boxes: Floats, centre: Floats, turn: Floats, zoom: float, frame: Floats) -> tuple[Floats, Floats]:
    """The boxes around the ellipses in these, in a `frame` about the `centre` of their photo; and their own sizes."""
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 - centre) @ turn * zoom + frame / 2
    sizes = (boxes[:, 2:] - boxes[:, :2]) * zoom
    halves = np.sqrt(np.square(sizes) @ np.square(turn)) / 2
    return np.hstack([centres - halves, centres + halves]), sizes


def target_crop(
    photo: Photo,
    widths: tuple[float, float] | None,
    geometry: Geometry,
    rng: np.random.Generator,
    backdrop: Path | None,
    tilt: float,
) -> tuple[Floats, Floats]:
    """A whole frame for the APG, in colour, and its boxes. A box's fifth number is its target's width.

    With `widths`, one of the photo's targets is in view at a width in that range, if the photo has the detail. With a
    `backdrop`, the photo may shrink to any size, and that scene lies behind it. A third of the frames are turned by up
    to `tilt` degrees.
    """
    frame, side = np.array(geometry.shape[::-1]), max(geometry.shape)
    with Image.open(photo.path) as image:
        size = np.array(image.size, float)
        whole = (frame / size).max()
        if widths and len(photo.boxes):
            spans = photo.boxes[:, 2] - photo.boxes[:, 0]
            width = log_uniform(rng, *widths)
            sharpness = np.minimum(spans / width, 1).astype(float) ** 3
            chosen = rng.choice(len(spans), p=sharpness / sharpness.sum())
            zoom = float(np.clip(width / spans[chosen], 0 if backdrop else 0.6 * whole, 2.5))
            spread = frame * rng.choice([0.12, 0.35, 0.5]) / zoom
            centre = photo.boxes[chosen].reshape(2, 2).mean(axis=0) + rng.uniform(-spread, spread, 2)
        else:
            zoom = whole * log_uniform(rng, 1, 3)
            centre = rng.uniform(0, size)
        if rng.random() < 0.85 and not (backdrop and zoom < 0.7 * whole):
            half = np.minimum(frame / 2 / zoom, size / 2)
            centre = centre.clip(half, size - half)
        angle = float(rng.normal(0, 0.25)) if rng.random() < 0.4 else 0.0
        if tilt and rng.random() < 1 / 3:
            angle = math.radians(rng.uniform(-tilt, tilt))
        crop = _warp(image, centre, zoom, angle, side)
    if backdrop:
        cover = _warp(Image.new("L", image.size, 255), centre, zoom, angle, side).convert("L")
        with Image.open(backdrop) as scene:
            crop = Image.composite(crop, ImageOps.fit(scene.convert("RGB"), crop.size), cover)
    if rng.random() < 0.1:
        crop = crop.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2)))
    boxes, sizes = turned_boxes(photo.boxes, centre, turn_by(angle), zoom, frame)
    (left, top), (right, bottom) = (side - frame) // 2, (side + frame) // 2
    picture = planar(crop)[:, top:bottom, left:right]
    if rng.random() < 0.5:
        picture, boxes[:, ::2] = picture[:, :, ::-1], frame[0] - boxes[:, 2::-2]
    return picture, np.column_stack([boxes, sizes[:, 0]])


@dataclass(frozen=True)
class Source:
    """Photos, their share of the batches, and the range of widths at which to show one of their targets."""

    photos: Sequence[Photo]
    share: float
    widths: tuple[float, float] | None = None
    backdrops: Sequence[Path] = ()  # for photos that are cropped tightly
    tilt: float = 0  # the most degrees

    def draw(self, geometry: Geometry, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A random frame, in colour, and its boxes."""
        backdrop = self.backdrops[int(rng.integers(len(self.backdrops)))] if self.backdrops else None
        photo = self.photos[int(rng.integers(len(self.photos)))]
        return target_crop(photo, self.widths, geometry, rng, backdrop, self.tilt)


def draw_from(sources: Sequence[Source], geometry: Geometry, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A random frame and its boxes, from a source that is chosen by its share."""
    shares = np.array([source.share for source in sources])
    frame: tuple[Floats, Floats] = sources[rng.choice(len(sources), p=shares / shares.sum())].draw(geometry, rng)
    return frame


def working_copies(photos: Sequence[Photo], folder: Path) -> list[Photo]:
    """A user's photos as upright JPEG files that are quick to decode."""
    make_folder(folder)
    copies = []
    for number, photo in enumerate(progress(photos, "Preparing photos")):
        width = (image := open_photo(photo.path)).width
        image.thumbnail((_WORKING_SIDE, _WORKING_SIDE))
        image.save(encoded := io.BytesIO(), "JPEG", quality=95)
        write_whole(path := folder / f"{number}.jpg", encoded.getvalue())
        copies.append(Photo(path, photo.boxes * np.float32(image.width / width)))
    return copies
