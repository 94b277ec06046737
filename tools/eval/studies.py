"""The studies of `spid eval`. Every picture comes from the product's own loop, drivers and ONNX models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from spid.arrays import Bytes, Floats
from spid.capture import Studio
from spid.config import Config
from spid.errors import InputError
from spid.imaging.geometry import SIZE
from spid.progress import progress
from spid.sim.scenes import Still
from spid.tools.datasets import DataFolder, Photo
from spid.tools.eval.judge import Judge
from spid.tools.eval.scores import Figure, auc, mean_of_means, psnr_outside, samples_across, share
from spid.tools.faces import FaceFinder

_WIDTHS = (12, 24, 48, 96, SIZE)
_EXPOSED_SAMPLES = (10, 7)
_CELEBA_MARGIN = 1.3  # makes CelebA's faces about as wide as LFW's
_CROPS = 600

Item = TypeVar("Item")


@dataclass(frozen=True)
class _Portrait:
    psnr: float
    vectors: Floats  # [(clear, published, evidence), n]


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; unpack the data set again") from None


def _as_bytes(scene: Still) -> Bytes:
    return scene.pixels.transpose(1, 2, 0).squeeze().astype(np.uint8)


def _face_crops(photos: Sequence[Photo], count: int) -> Iterator[tuple[Image.Image, Floats]]:
    """Seeded crops, each with a face of the next range of widths in turn. No photo is enlarged."""
    rng = np.random.default_rng(0)
    for number in range(count):
        low, high = _WIDTHS[number % 4], min(_WIDTHS[number % 4 + 1], 160)
        photo = rng.choice(np.array([p for p in photos if (p.boxes[:, 2] - p.boxes[:, 0] >= low).any()]))
        box = rng.choice(photo.boxes[photo.boxes[:, 2] - photo.boxes[:, 0] >= low]).astype(float)
        image = _open(photo.path)
        side = np.clip(SIZE * (box[2] - box[0]) / rng.uniform(low, high), SIZE, None).clip(None, min(image.size))
        corner = (box[2:] - side + rng.random(2) * (side - box[2:] + box[:2])).clip(0, np.array(image.size) - side)
        crop = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, (*corner, *np.minimum(corner + side, image.size)))
        boxes = (photo.boxes - np.tile(corner, 2)) * SIZE / side
        yield crop, boxes[((boxes >= 0) & (boxes <= SIZE)).all(axis=1)]


class Evaluation:
    """With `tuning`, CelebA, BSDS500 `val` and a part of WIDER FACE's training photos stand in for the test sets."""

    def __init__(self, config: Config, data: DataFolder, limit: int | None, tuning: bool, judge: Path | None) -> None:
        self._config, self._data, self._limit, self._tuning, self._judge = config, data, limit, tuning, judge
        self._find_faces = FaceFinder(config.runtime.threads)

    def run(self, studies: Sequence[str]) -> dict[str, object]:
        """The settings and the figures."""
        table: dict[str, Callable[[], dict[str, Figure]]]
        table = {"lfw": self._privacy, "quality": self._quality, "exposure": self._exposure, "set11": self._set11}
        with Studio(self._config) as self._studio:
            camera = self._studio.camera
            results: dict[str, object] = {
                "model": camera.bundle.name,
                "rig": f"{self._config.rig} (modelled)",
                "pattern_us": camera.calibration.timing.pattern_us,
                "rate": self._config.rate,
                "colour": self._config.colour,
                "split": "tuning" if self._tuning else "test",
                "limit": self._limit,
            }
            for study in studies:
                results |= table[study]()
        return results

    @cached_property
    def _pairs(self) -> list[tuple[Path, Path, bool]]:
        pairs = self._data.celeba_pairs() if self._tuning else self._data.lfw_pairs()
        by_kind = [[pair for pair in pairs if pair[2] == same] for same in (True, False)]
        return [pair for kind in by_kind for pair in self._some(kind, 2)]

    def _some(self, items: list[Item], parts: int = 1) -> list[Item]:
        """Evenly spaced items, no more than a part of the limit."""
        count = min(len(items), (self._limit or parts * len(items)) // parts)
        return [items[n * len(items) // count] for n in range(count)]

    @cached_property
    def _portraits(self) -> dict[Path, _Portrait]:
        judge = Judge(self._judge or self._data.files("arcface/068.ckpt")[0])
        portraits = {}
        for path in progress(sorted({path for pair in self._pairs for path in pair[:2]}), "Capturing faces"):
            image = _open(path)
            if self._tuning:
                side = round(image.width * _CELEBA_MARGIN)
                margins = [((side - length) // 2,) * 2 for length in image.size[::-1]]
                image = Image.fromarray(np.pad(np.asarray(image), [*margins, (0, 0)], "edge"))
            clear, scene = _as_bytes(Still(image, colour=True)), Still(image, self._config.colour)
            faces = self._find_faces(clear)
            located = faces if len(faces.boxes) else self._find_faces(clear, threshold=0.01)
            central = np.linalg.norm(located.landmarks.mean(axis=1) - SIZE / 2, axis=1).argmin()
            self._studio.put_up(scene)
            evidence, published = self._studio.gather_evidence(), self._studio.take().image
            vectors = judge([clear, published, evidence.picture()], located.landmarks[central])
            portraits[path] = _Portrait(psnr_outside(published, _as_bytes(scene), faces.boxes), vectors)
        return portraits

    def _privacy(self) -> dict[str, Figure]:
        first, second = np.stack(
            [(self._portraits[a].vectors, self._portraits[b].vectors) for a, b, _ in self._pairs], 1
        )
        same = np.array([pair[2] for pair in self._pairs])
        tests = {"clear": (0, 0), "published_both": (1, 1), "published_against_clear": (1, 0)}
        tests |= {"evidence_both": (2, 2), "evidence_against_clear": (2, 0)}
        return {f"auc_{name}": auc((first[:, a] * second[:, b]).sum(axis=1), same) for name, (a, b) in tests.items()}

    def _psnr(self, image: Image.Image, around_faces: bool) -> float:
        self._studio.put_up(scene := Still(image, self._config.colour))
        boxes = self._find_faces(_as_bytes(Still(image, colour=True))).boxes if around_faces else np.zeros((0, 4))
        return psnr_outside(self._studio.take().image, _as_bytes(scene), boxes)

    def _quality(self) -> dict[str, Figure]:
        paths = self._some(self._data.scenes()[1] if self._tuning else self._data.files("bsds500/test/*.jpg"))
        scenes = [self._psnr(_open(path), around_faces=True) for path in progress(paths, "Capturing scenes")]
        portraits = [portrait.psnr for portrait in self._portraits.values()]
        parts = {"psnr_scenes": [scenes], "psnr_portraits": [portraits], "quality_figure": [scenes, portraits]}
        return {name: mean_of_means(*sets) for name, sets in parts.items()}

    def _exposure(self) -> dict[str, Figure]:
        photos, count = self._data.wider()[1] if self._tuning else self._data.wider_test(), self._limit or _CROPS
        faces = []
        for crop, boxes in progress(_face_crops(photos, count), "Capturing crowds", count):
            self._studio.put_up(Still(crop, self._config.colour))
            evidence = self._studio.gather_evidence()
            self._studio.take()
            pitches = evidence.pitches()
            faces += [(box[2] - box[0], samples_across(box, pitches)) for box in boxes if box[2] - box[0] >= _WIDTHS[0]]
        widths, samples = np.array(faces).reshape(-1, 2).T
        return {
            f"exposed_over_{most}_width_{low}": share(samples[chosen] > most)
            for most in _EXPOSED_SAMPLES
            for low, high in pairwise(_WIDTHS)
            if (chosen := (widths >= low) & (widths < high)).any()
        }

    def _set11(self) -> dict[str, Figure]:
        scores = []
        for image in map(_open, self._data.files("set11/*.tif")):
            corners = [(x, y) for y in range(0, image.height, SIZE) for x in range(0, image.width, SIZE)]
            tiles = [self._psnr(image.crop((x, y, x + SIZE, y + SIZE)), around_faces=False) for x, y in corners]
            scores.append(float(-10 * np.log10(np.mean(10 ** (-np.array(tiles) / 10)))))
        return {"psnr_set11": mean_of_means(scores)}
