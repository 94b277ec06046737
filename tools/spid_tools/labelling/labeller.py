"""Runs the detectors over whole sets, keeps what they found, and writes the labels in COCO format."""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path

import structlog
from filelock import FileLock, Timeout
from pydantic import BaseModel, RootModel

from spid.core.errors import InputError
from spid.core.files import make_folder, read_document, write_whole
from spid.core.progress import progress
from spid_tools.annotations import open_photo
from spid_tools.datasets import DataFolder
from spid_tools.labelling.consensus import consensus
from spid_tools.labelling.detectors import Detection, Detector, Kind, detect
from spid_tools.labelling.sets import SETS

_CATEGORIES = (Kind.FACE, Kind.HEAD, Kind.BODY, "ignore")
_PICTURES_PER_FILE, _LARGEST_FILE_BYTES = 100, 64 << 20
_log = structlog.get_logger()


class _Picture(BaseModel):
    width: int
    height: int
    detections: list[Detection]


class _Batch(RootModel[dict[str, _Picture]]):
    """Pictures by their path from the output folder."""


def _detections(paths: Sequence[Path], detectors: Mapping[str, Detector], out: Path, name: str) -> dict[str, _Picture]:
    """Each picture's raw boxes. They are kept in whole files of a few pictures, so a killed run loses few."""
    make_folder(folder := out / "detections" / name)
    files, known = sorted(folder.glob("*.json")), dict[str, _Picture]()
    for file in files:
        known |= read_document(_Batch, file, json.loads, _LARGEST_FILE_BYTES).root
    named = {Path(os.path.relpath(path, out)).as_posix(): path for path in paths}
    batches = list(batched((key for key in named if key not in known), _PICTURES_PER_FILE, strict=False))
    for number, keys in enumerate(progress(batches, f"Labelling {name}"), int(files[-1].stem) + 1 if files else 0):
        batch = {}
        for key in keys:
            try:
                image = open_photo(named[key])
            except InputError as error:
                _log.warning("picture left out", reason=str(error))
                continue
            batch[key] = _Picture(width=image.width, height=image.height, detections=detect(detectors, image))
        write_whole(folder / f"{number:06}.json", _Batch(batch).model_dump_json().encode())
        known |= batch
    return {key: known[key] for key in named if key in known}


def _write_coco(path: Path, pictures: Mapping[str, _Picture]) -> dict[str, int]:
    """Write the labels, and count them."""
    images, annotations = [], list[dict[str, object]]()
    counts = {"pictures": len(pictures)} | dict.fromkeys(map(str, _CATEGORIES), 0)
    for number, (key, picture) in enumerate(pictures.items()):
        images.append({"id": number, "file_name": key, "width": picture.width, "height": picture.height})
        for label in consensus(picture.detections):
            category = label.kind if label.agreed else "ignore"
            counts[category] += 1
            size = label.box[2:] - label.box[:2]
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": number,
                    "category_id": _CATEGORIES.index(category) + 1,
                    "bbox": [*label.box[:2].tolist(), *size.round(1).tolist()],
                    "area": round(float(size.prod())),
                    "iscrowd": int(not label.agreed),
                    "kind": label.kind,
                    "turn": label.turn,
                    "score": label.score,
                }
            )
    coco = {
        "info": {"description": "Model-labelled by `spid label`"},
        "categories": [{"id": number, "name": name} for number, name in enumerate(_CATEGORIES, 1)],
        "images": images,
        "annotations": annotations,
    }
    write_whole(path, json.dumps(coco).encode())
    return counts


def _some(paths: list[Path], limit: int | None) -> list[Path]:
    """A choice that grows with the limit, so that a longer run goes on from a shorter one."""
    return sorted(sorted(paths, key=lambda path: zlib.crc32(path.name.encode()))[:limit])


def label_sets(
    data: DataFolder, names: Sequence[str], detectors: Mapping[str, Detector], out: Path, limit: int | None = None
) -> dict[str, dict[str, int]]:
    """Label the named sets, or all that the folder holds, and write `NAME.json` for each. A second run resumes."""
    if unknown := [name for name in names if name not in SETS]:
        raise InputError(f"no set called {unknown[0]!r} is labelled; choose from {', '.join(SETS)}")
    if not (names := names or [name for name in SETS if (data.root / name).is_dir()]):
        raise InputError(f"{data.root} holds none of {', '.join(SETS)}; check --data")
    make_folder(out)
    try:
        with FileLock(out / ".lock", blocking=False):
            chosen = ((name, _some(SETS[name](data, out), limit)) for name in names)
            return {
                name: _write_coco(out / f"{name}.json", _detections(paths, detectors, out, name))
                for name, paths in chosen
            }
    except Timeout:
        raise InputError(f"another `spid label` is writing to {out}; wait for it, or change --out") from None
