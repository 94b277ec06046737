"""What every study works with: the product's own camera, the judges, a store to resume from, and the findings."""

import hashlib
import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spid.bundles.loading import MANIFEST, bundle_folder
from spid.client.wire import Frame
from spid.core.arrays import Bools, Bytes, Floats
from spid.core.clock import VirtualClock
from spid.core.config import Config, model_parts, with_options
from spid.core.files import write_whole
from spid.core.geometry import Geometry, as_image
from spid.privacy.redaction import FILL, SILHOUETTE
from spid.sim.evidence.base import Evidence
from spid.sim.scenes import Still
from spid.testing.offline import DECISION_S, OfflineCamera
from spid_tools.datasets import DataFolder
from spid_tools.eval.judge import Judge
from spid_tools.eval.scores import Figure, auc, roc
from spid_tools.faces import FaceFinder

Arrays = dict[str, NDArray[Any]]
_CAMERA_CODE = "spid", "spid_drivers", "spid_tools.eval"  # the last arranges the scenes
_ROWS = 6  # of pictures in a gallery


def fingerprint(*parts: object) -> str:
    """A short name for arrays and for values that JSON can hold."""
    digest = hashlib.sha256(version("spid").encode())
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, default=str).encode())
    return digest.hexdigest()[:24]


@dataclass
class Findings:
    """One study's results."""

    figures: dict[str, Figure] = field(default_factory=dict)
    curves: dict[str, dict[str, Floats]] = field(default_factory=dict)  # by "y against x", then by name: [point, 2]
    galleries: list[dict[str, Bytes]] = field(default_factory=list)  # rows of captioned pictures

    def add_auc(self, name: str, similarities: Floats, same: Bools) -> None:
        """Add an AUC, and its ROC curve."""
        self.figures[f"auc_{name}"] = auc(similarities, same)
        self.curves.setdefault("true matches against false matches", {})[name] = roc(similarities, same)

    def add_row(self, **pictures: Bytes) -> None:
        """Add a row of pictures, if there is room."""
        if len(self.galleries) < _ROWS:
            self.galleries.append(pictures)


def in_own_light(frame: Frame) -> Bytes:
    """A frame's image without its gain, to set beside the scene. The fills stay as they are."""
    fills = frame.mask[:, :, None] & np.isin(image := np.atleast_3d(frame.image), (FILL, SILHOUETTE))
    undone = np.where(fills, image, np.rint(image / frame.header["gain"]).clip(0, 255))
    return np.asarray(undone.reshape(frame.image.shape), np.uint8)


def slug(text: str) -> str:
    """Text as part of a figure's name."""
    return re.sub(r"\W+", "_", text).strip("_").lower()


@dataclass(frozen=True)
class Evaluation:
    """With `tuning`, parts of the training sets stand in for the test sets."""

    config: Config
    data: DataFolder
    work: Path
    stack: ExitStack
    limit: int | None = None
    tuning: bool = False
    judge_file: Path | None = None
    attack_steps: int = 300
    wants_evidence: bool = True
    with_baselines: bool = True
    boxes: tuple[Path, Sequence[str]] | None = None

    def with_settings(self, **changes: object) -> Evaluation:
        """The same, with another camera. A table's settings join those that it has."""
        return replace(self, config=with_options(self.config, **changes))

    @property
    def geometry(self) -> Geometry:
        return self.config.geometry

    @cached_property
    def offline(self) -> OfflineCamera:
        return self.stack.enter_context(OfflineCamera(self.config))

    @cached_property
    def ticking(self) -> OfflineCamera:
        """A camera whose ticks are about as long as under `spid run`."""
        return self.stack.enter_context(OfflineCamera(self.config, VirtualClock(DECISION_S)))

    @cached_property
    def find_faces(self) -> FaceFinder:
        return FaceFinder(self.config.runtime.threads)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.judge_file or self.data.files("arcface/068.npz")[0])

    @cached_property
    def camera(self) -> str:
        """Changes with whatever could change a frame."""
        manifests = [(bundle_folder(part) / MANIFEST).read_text("utf-8") for part in model_parts(self.config.model)]
        folders = [Path(str(files(package))) for package in _CAMERA_CODE]
        sources = [path.read_text("utf-8") for folder in folders for path in sorted(folder.rglob("*.py"))]
        settings = self.config.model_dump(exclude={"runtime", "model"})
        file = self.config.calibration.file
        calibration = file.read_text("utf-8") if file and file.is_file() else None
        return fingerprint(manifests, self.config.model == "none", settings, sources, calibration)

    def some[Item](self, items: Sequence[Item], parts: int = 1) -> list[Item]:
        """Evenly spaced items, no more than a part of the limit."""
        count = min(len(items), max((self.limit or parts * len(items)) // parts, 1))
        return [items[n * len(items) // count] for n in range(count)]

    def remember(self, key: Sequence[object], work_out: Callable[[], Arrays]) -> Arrays:
        """The stored result for `key`, or else a new one, which is stored."""
        path = self.work / f"{fingerprint(*key)}.npz"
        if path.exists():
            with np.load(path) as stored:
                return dict(stored)
        arrays = work_out()
        np.savez(encoded := io.BytesIO(), allow_pickle=False, **arrays)
        write_whole(path, encoded.getvalue())
        return arrays

    def clear(self, image: Image.Image) -> Bytes:
        """What an ordinary colour camera would give."""
        return as_image(Still(image, True, self.geometry).pixels / 255)

    def truth(self, image: Image.Image) -> Bytes:
        """What an ordinary camera would give, in this one's grey or colour."""
        return as_image(Still(image, self.config.colour, self.geometry).pixels / 255)

    def show(self, image: Image.Image) -> None:
        """Put up a separate scene."""
        self.offline.show_scene(Still(image, self.config.colour, self.geometry))

    def shoot(self, image: Image.Image) -> tuple[Frame, Evidence]:
        """One frame of a separate scene, and its evidence."""
        self.show(image)
        evidence = self.offline.gather_evidence()
        return self.offline.take(), evidence

    def capture(self, image: Image.Image, *extras: str) -> Arrays:
        """The `published` picture, its `mask`, the frames `refused` before it; any `evidence` and `pitches` named."""
        shot = cache(partial(self.shoot, image))

        def unrecorded() -> Frame:
            self.show(image)
            return self.offline.take()

        def part(name: str) -> Arrays:
            if name == "published":
                frame = shot()[0] if extras else unrecorded()
                return {name: in_own_light(frame), "mask": frame.mask, "refused": np.array(frame.header["seq"])}
            return {name: shot()[1].picture() if name == "evidence" else shot()[1].pitches()}

        scene, arrays = fingerprint(self.camera, np.asarray(image), image.size), Arrays()
        for name in ("published", *extras):
            arrays |= self.remember((scene, name), partial(part, name))
        return arrays

    def embed(self, picture: Bytes, landmarks: Floats) -> Floats:
        """The judge's unit vector of a face."""
        key = "judge", self.judge.checksum, picture, landmarks
        return self.remember(key, lambda: {"vector": self.judge([picture], landmarks)[0]})["vector"]

    def faces(self, picture: Bytes) -> Arrays:
        """The `boxes` of the faces in a clear RGB picture, and the `box` and `landmarks` of the most central."""

        def find() -> Arrays:
            faces = self.find_faces(picture)
            located = faces if len(faces.boxes) else self.find_faces(picture, threshold=0)
            central = np.linalg.norm(
                located.landmarks.mean(axis=1) - np.divide(picture.shape[1::-1], 2), axis=1
            ).argmin()
            return {"boxes": faces.boxes, "box": located.boxes[central], "landmarks": located.landmarks[central]}

        return self.remember(("faces", picture), find)
