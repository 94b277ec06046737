"""Photos with boxes, as labelling tools export them: COCO, PASCAL VOC or YOLO."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image
from pydantic import BaseModel, FiniteFloat, RootModel

from spid.core.arrays import Floats
from spid.core.errors import InputError
from spid.core.files import read_document
from spid.core.progress import progress
from spid.sim.stills import IMAGE_SUFFIXES, read_image

_MAX_COCO_BYTES = 256 << 20
_OVERHANG = 0.25  # of the photo's side, by which a box may stick out before it counts as a mistake
_NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")


@dataclass(frozen=True)
class Photo:
    """A file and the targets in it."""

    path: Path
    boxes: Floats  # [target, (x1, y1, x2, y2)], in pixels of the upright photo
    labels: Sequence[str] = ()
    size: tuple[float, float] | None = None  # width and height, where the annotation states them
    source: Path | None = None  # the annotation's file


def open_photo(path: Path) -> Image.Image:
    """A photo, upright and in RGB."""
    if image := read_image(path):
        return image
    raise InputError(f"{path}: not an image that can be read; check the file")


def _boxes(rows: Iterable[Sequence[float]]) -> Floats:
    return np.array(list(rows), np.float32).reshape(-1, 4)


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat = 0
    height: FiniteFloat = 0


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str = ""
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Category(BaseModel):
    id: int | str
    name: str


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


class _Anything(RootModel[Any]):
    pass


def read_coco(path: Path) -> list[Photo]:
    """The photos of a COCO file, with boxes of every category."""
    coco = read_document(_Coco, path, json.loads, _MAX_COCO_BYTES)
    names, items = {str(category.id): category.name for category in coco.categories}, defaultdict(list)
    for item in coco.annotations:
        items[str(item.image_id)].append(item)
    if unknown := items.keys() - {str(image.id) for image in coco.images}:
        raise InputError(f"{path}: a box belongs to image {min(unknown)}, which is not listed; export it again")
    return [
        Photo(
            path.parent / image.file_name.replace("\\", "/"),
            _boxes((x, y, x + width, y + height) for x, y, width, height in (i.bbox for i in items[str(image.id)])),
            [names.get(str(item.category_id), str(item.category_id)) for item in items[str(image.id)]],
            (image.width, image.height) if image.width else None,
            path,
        )
        for image in coco.images
    ]


def _number(text: str | None, place: str) -> float:
    try:
        if math.isfinite(value := float(text or "")):
            return value
    except ValueError:
        pass
    raise InputError(f"{place}: {text!r} is not a number with a decimal point; correct it")


def _read_voc(path: Path) -> Iterator[Photo]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: {error}; correct the XML there") from None
    if root.tag != "annotation":
        return
    objects, corners = root.findall("object"), ("xmin", "ymin", "xmax", "ymax")
    boxes = ([_number(item.findtext(f"bndbox/{c}"), f"{path}, {c}") for c in corners] for item in objects)
    width, height = (_number(root.findtext(f"size/{side}") or "0", f"{path}, {side}") for side in ("width", "height"))
    labels = [item.findtext("name", "").strip() for item in objects]
    yield Photo(path, _boxes(boxes), labels, (width, height) if width else None, path)


def _lines(path: Path) -> list[str]:
    lines: list[str] = read_document(_Anything, path, str.splitlines).root
    return lines


def _class_names(files: Sequence[Path]) -> dict[str, str]:
    for path in files:
        names: Any = None
        if path.name in _NAME_LISTS:
            names = [line.strip() for line in _lines(path)]
        elif path.suffix in (".yaml", ".yml"):
            try:
                settings = read_document(_Anything, path, yaml.safe_load).root
            except yaml.YAMLError as error:
                raise InputError(f"{path}: {' '.join(str(error).split())}; correct the YAML there") from None
            names = settings.get("names") if isinstance(settings, dict) else None
        if isinstance(names, list | dict):
            return {
                str(key): str(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))
            }
    return {}


def _read_yolo(path: Path, names: dict[str, str]) -> Photo:
    """Each line has a class, and then a box's centre and size or an outline's points, as shares of the photo."""
    boxes, labels = [], []
    for number, line in enumerate(_lines(path), 1):
        if not (words := line.split()):
            continue
        place = f"{path}, line {number}"
        kind, *values = (_number(word, place) for word in words)
        if len(values) in (4, 5):  # the fifth is a detector's confidence
            centre, size = np.reshape(values[:4], (2, 2))
            points = np.array([centre - size / 2, centre + size / 2])
        elif len(values) > 5 and len(values) % 2 == 0:
            points = np.sort(np.reshape(values, (-1, 2)), axis=0)[[0, -1]]
        else:
            raise InputError(f"{place}: {len(words)} values, where a class, x, y, width and height are expected")
        if np.abs(points - 0.5).max() > 0.5 + _OVERHANG:
            raise InputError(f"{place}: YOLO's values are shares of the photo from 0 to 1, not pixels; export it again")
        boxes.append(points.ravel().tolist())
        labels.append(names.get(f"{kind:g}", f"{kind:g}"))
    return Photo(path, _boxes(boxes), labels, (1, 1), path)


def _is_coco(path: Path) -> bool:
    content = read_document(_Anything, path, json.loads, _MAX_COCO_BYTES).root
    return isinstance(content, dict) and "images" in content


def _find_photo(photo: Photo, by_stem: dict[str, list[Path]]) -> Path:
    """The image that an annotation is for: of those with its name, the one whose folders are most like its own."""
    if photo.path.suffix.lower() in IMAGE_SUFFIXES and photo.path.is_file():
        return photo.path
    stem = PureWindowsPath(photo.path.name).stem
    likeness = {path: len(set(path.parts) & set(photo.path.parts)) for path in by_stem.get(stem.casefold(), [])}
    best = [path for path in likeness if likeness[path] == max(likeness.values())]
    if len(best) != 1:
        problem = (
            f"both {best[0]} and {best[1]} could be its photo" if best else f"the folder has no photo named {stem}"
        )
        raise InputError(f"{photo.source}: {problem}; put one photo of that name beside it")
    return best[0]


def _checked(photo: Photo) -> Photo:
    """With its boxes in pixels, and inside the photo."""
    size, boxes = open_photo(photo.path).size, photo.boxes
    if photo.size == (1, 1):
        boxes = boxes * np.tile(size, 2)
    elif photo.size and photo.size != size:
        raise InputError(
            f"{photo.source}: its boxes are for {photo.size[0]:g}x{photo.size[1]:g} pixels, but {photo.path} is "
            f"{size[0]}x{size[1]} when upright; export the photos and the boxes together"
        )
    for box in boxes:
        shares = box / np.tile(size, 2)
        if np.abs(shares - 0.5).max() > 0.5 + _OVERHANG or (shares.clip(0, 1)[2:] <= shares.clip(0, 1)[:2]).any():
            corners = ", ".join(f"{value:.0f}" for value in box)
            raise InputError(
                f"{photo.source}: the box ({corners}) is empty or lies outside {photo.path.name}; correct it"
            )
    return replace(photo, boxes=boxes.clip(0, np.tile(size, 2)).astype(np.float32))


def read_boxes(place: Path, labels: Sequence[str] = ()) -> list[Photo]:
    """Every annotated photo in a folder, or in one COCO file, with its boxes of these labels or of all."""
    folder = place.parent if place.is_file() else place
    if not folder.is_dir():
        raise InputError(f"{place}: no such file or folder; check the path")
    hidden = (".", "__MACOSX")
    files = sorted(p for p in folder.rglob("*") if not any(n.startswith(hidden) for n in p.relative_to(folder).parts))
    by_stem = defaultdict(list)
    for path in files:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            by_stem[path.stem.casefold()].append(path)

    def having(suffix: str) -> list[Path]:
        return [path for path in files if path.suffix.lower() == suffix]

    photos = [
        p for path in ([place] if place.is_file() else filter(_is_coco, having(".json"))) for p in read_coco(path)
    ]
    photos = photos or [photo for path in having(".xml") for photo in _read_voc(path)]
    if is_yolo := not photos:
        names = _class_names(files)
        texts = [path for path in having(".txt") if path.stem.casefold() in by_stem or "labels" in path.parts[-3:-1]]
        photos = [_read_yolo(path, names) for path in texts if path.name not in _NAME_LISTS]
    photos = [replace(photo, path=_find_photo(photo, by_stem)) for photo in photos]
    if is_yolo:  # a photo without targets needs no file
        bare = {path for paths in by_stem.values() for path in paths} - {photo.path for photo in photos}
        photos += [Photo(path, _boxes([])) for path in sorted(bare)]

    known = sorted({label for photo in photos for label in photo.labels})
    if not known:
        raise InputError(f"{place} holds no boxes in COCO, PASCAL VOC or YOLO format; export them with their photos")
    if unknown := [label for label in labels if label not in known]:
        raise InputError(f"{place} has no box labelled {unknown[0]!r}; choose from {', '.join(known[:40])}")
    wanted = set(labels or known)
    chosen = (
        replace(
            photo,
            boxes=photo.boxes[[label in wanted for label in photo.labels]],
            labels=[label for label in photo.labels if label in wanted],
        )
        for photo in photos
    )
    return [_checked(photo) for photo in progress(chosen, "Checking boxes", len(photos))]
