"""The detectors that label, and how each is run on a picture at four turns."""

from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from spid.bundles.runtime import open_session
from spid.core.arrays import Bytes, Floats
from spid.core.errors import InputError
from spid_tools.boxes import overlapping_groups
from spid_tools.datasets import DataFolder
from spid_tools.faces import FaceFinder

TURNS = (0, 90, 180, 270)  # degrees anticlockwise
YUNET, CENTERFACE, YOLOX = "yunet", "centerface", "yolox"
_LOWEST_SCORE = 0.25
_LONGER_SIDE = 320


class Kind(StrEnum):
    FACE = "face"
    HEAD = "head"
    BODY = "body"
    HAND = "hand"


class Detection(NamedTuple):
    """One detector's box, in pixels of the picture as it is stored, and the turn at which it was found."""

    detector: str
    kind: Kind
    turn: int
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2


# From an RGB picture, `[y, x, channel]`, to the kind, score and corners of each box.
type Detector = Callable[[Bytes], Iterator[tuple[Kind, float, Floats]]]


class YuNet:
    """The face detector of Wu et al. 2023, in ONNX with free height and width."""

    _STRIDES = (8, 16, 32)

    def __init__(self, path: Path, threads: int) -> None:
        try:
            self._session = open_session(path.read_bytes(), "cpu", threads)
        except Exception:  # ONNX Runtime's errors share no base
            raise InputError(f"{path}: not an ONNX model that can be loaded; unpack it again") from None

    def __call__(self, picture: Bytes) -> Iterator[tuple[Kind, float, Floats]]:
        height, width, _ = picture.shape
        padded = np.pad(picture[..., ::-1], ((0, -height % 32), (0, -width % 32), (0, 0))).transpose(2, 0, 1)
        names = [f"{output}_{stride}" for stride in self._STRIDES for output in ("cls", "obj", "bbox")]
        outputs = iter(self._session.run(names, {"input": padded[None].astype(np.float32)}))
        found = []
        for stride in self._STRIDES:
            (classes,), (objects,), (shapes,) = next(outputs), next(outputs), next(outputs)
            scores = np.sqrt(classes.clip(0, 1) * objects.clip(0, 1)).ravel()
            kept = np.flatnonzero(scores >= _LOWEST_SCORE)
            rows, columns = np.divmod(kept, padded.shape[2] // stride)
            centre = (np.column_stack([columns, rows]) + shapes[kept, :2]) * stride
            size = np.exp(shapes[kept, 2:]) * stride
            found.append(np.column_stack([scores[kept], centre - size / 2, centre + size / 2]))
        every = np.vstack(found)
        for best, *_ in overlapping_groups(every[:, 1:], every[:, 0], 0.3):
            yield Kind.FACE, every[best, 0], every[best, 1:]


class CenterFace:
    """The judge of faces, as one voice."""

    def __init__(self, threads: int) -> None:
        self._finder = FaceFinder(threads)

    def __call__(self, picture: Bytes) -> Iterator[tuple[Kind, float, Floats]]:
        faces = self._finder(picture, _LOWEST_SCORE)
        for score, box in zip(faces.scores, faces.boxes, strict=True):
            yield Kind.FACE, score, box


class BodyParts:
    """A YOLOX for bodies, heads and hands, in LiteRT, whose graph ends with its own suppression."""

    _KINDS = (Kind.BODY, Kind.HEAD, Kind.HAND)

    def __init__(self, path: Path, threads: int) -> None:
        try:
            self._model = cast(Any, Interpreter)(str(path), num_threads=threads)  # it has no annotations
        except ValueError:
            raise InputError(f"{path}: not a LiteRT model that can be loaded; unpack it again") from None
        self._model.allocate_tensors()
        (self._input,), (self._output,) = self._model.get_input_details(), self._model.get_output_details()

    def __call__(self, picture: Bytes) -> Iterator[tuple[Kind, float, Floats]]:
        _, height, width, _ = self._input["shape"]
        stretched = np.asarray(Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR))
        self._model.set_tensor(self._input["index"], stretched[None, ..., ::-1].astype(np.float32))
        self._model.invoke()
        scale = np.tile([picture.shape[1] / width, picture.shape[0] / height], 2)
        for _, kind, score, *box in self._model.get_tensor(self._output["index"]):
            if score >= _LOWEST_SCORE:
                yield self._KINDS[int(kind)], score, box * scale


def load_detectors(data: DataFolder, threads: int) -> dict[str, Detector]:
    """The three detectors, by name."""
    return {
        YUNET: YuNet(data.files("detectors/yunet*.onnx")[0], threads),
        CENTERFACE: CenterFace(threads),
        YOLOX: BodyParts(data.files("detectors/*body_head_hand*.tflite")[0], threads),
    }


def detect(detectors: Mapping[str, Detector], image: Image.Image) -> list[Detection]:
    """What every detector finds in an RGB image at every turn."""
    scale = _LONGER_SIDE / max(image.size)
    picture = np.asarray(image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1))))
    found = []
    for quarters, turn in enumerate(TURNS):
        turned = np.ascontiguousarray(np.rot90(picture, quarters))
        for name, detector in detectors.items():
            for kind, score, box in detector(turned):
                shares = (box / np.tile(turned.shape[1::-1], 2)).clip(0, 1)
                for _ in range(quarters):
                    shares = np.array([1 - shares[3], shares[0], 1 - shares[1], shares[2]])
                x1, y1, x2, y2 = (shares.astype(float) * np.tile(image.size, 2)).round(1).tolist()
                if x2 > x1 and y2 > y1:
                    found.append(Detection(name, kind, turn, round(float(score), 3), (x1, y1, x2, y2)))
    return found
