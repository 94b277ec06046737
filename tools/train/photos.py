"""Random training crops, with the boxes of their targets."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from spid.arrays import Floats
from spid.files import write_whole
from spid.imaging.geometry import LUMA, SIZE
from spid.progress import progress
from spid.tools.datasets import Photo
from spid.tools.faces import FaceFinder

_LABELLING_SIDE = 640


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


def _planar(image: Image.Image) -> Floats:
    result: Floats = np.asarray(image).transpose(2, 0, 1) / np.float32(255)
    return result


def texture_crop(path: Path, side: int, rng: np.random.Generator) -> Floats:
    """A crop for the imaging networks, `[3, side, side]`, at about the scale at which a whole photo fills a frame."""
    with Image.open(path) as image:
        zoom = SIZE / min(image.size) * log_uniform(rng, 0.7, 1.5)
        half = side / 2 / zoom
        picture = _planar(_warp(image, rng.uniform(half, np.array(image.size) - half), zoom, 0, side))
    picture = picture[:, :, :: rng.choice([-1, 1])]
    return picture.transpose(0, 2, 1) if rng.random() < 0.25 else picture


def target_crop(photo: Photo, widths: tuple[float, float] | None, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A whole frame for the APG, in colour or grey, and its boxes.

    With `widths`, one of the photo's targets is in view at a width in that range, if the photo has the detail.
    """
    with Image.open(photo.path) as image:
        size = np.array(image.size, float)
        whole = SIZE / size.min()
        if widths and len(photo.boxes):
            spans = photo.boxes[:, 2] - photo.boxes[:, 0]
            width = log_uniform(rng, *widths)
            sharpness = np.minimum(spans / width, 1).astype(float) ** 3
            chosen = rng.choice(len(spans), p=sharpness / sharpness.sum())
            zoom = float(np.clip(width / spans[chosen], 0.6 * whole, 2.5))
            spread = SIZE * rng.choice([0.12, 0.35, 0.5]) / zoom
            centre = photo.boxes[chosen].reshape(2, 2).mean(axis=0) + rng.uniform(-spread, spread, 2)
        else:
            zoom = whole * log_uniform(rng, 1, 3)
            centre = rng.uniform(0, size)
        if rng.random() < 0.85:
            half = np.minimum(SIZE / 2 / zoom, size / 2)
            centre = centre.clip(half, size - half)
        angle = float(rng.normal(0, 0.25)) if rng.random() < 0.4 else 0.0
        crop = _warp(image, centre, zoom, angle, SIZE)
    if rng.random() < 0.1:
        crop = crop.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2)))
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    corners = photo.boxes.reshape(-1, 2, 2)
    centres = (corners.mean(axis=1) - centre) @ turn * zoom + SIZE / 2
    halves = (corners[:, 1] - corners[:, 0]) * zoom / 2
    picture = _planar(crop)
    if rng.random() < 0.5:
        picture, centres[:, 0] = picture[:, :, ::-1], SIZE - centres[:, 0]
    return _relight(picture, rng), np.hstack([centres - halves, centres + halves])


def _relight(picture: Floats, rng: np.random.Generator) -> Floats:
    """Vary saturation, tint, exposure and gamma (a detector is linear; photos are not), and turn half grey."""
    luma = np.tensordot(LUMA, picture, 1)[None]
    if rng.random() < 0.5:
        picture = luma
    else:
        picture = luma + np.float32(rng.uniform(0.5, 1.3)) * (picture - luma)
        picture *= rng.normal(1, 0.05, (3, 1, 1)).astype(np.float32)
    gamma = log_uniform(rng, 0.7, 2.2) if rng.random() < 0.4 else 1
    exposure = log_uniform(rng, 0.35, 1.4) if rng.random() < 0.4 else 1
    result: Floats = np.minimum(picture.clip(0, 1) ** gamma * exposure, 1)
    return result
