"""The public data sets as a data folder holds them, and which part of each serves which purpose."""

import csv
import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from spid.core.errors import InputError
from spid_tools.annotations import Photo, read_coco

_FIRST_WIDER_TEST_EVENT = 50
_LAST_CELEBA_TRAIN, _LAST_CELEBA_VALIDATION = 162_770, 182_637
_AGES_AS_DATES = {"03-Sep": "3-9", "Oct-19": "10-19"}
# The photos of these sets are aligned, so one box suits all: about CenterFace's median.
CELEBA_BOX = np.array([44, 66, 134, 182], np.float32)
FAIRFACE_BOX = np.array([22, -7, 204, 213], np.float32)


class MissingDataError(InputError):
    """A data set is not in the folder."""


class DataFolder:
    """A folder with one sub-folder a set, laid out as docs/training.md describes."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def files(self, pattern: str) -> list[Path]:
        """The files that match, in order; there must be some."""
        if found := sorted(self.root.glob(pattern)):
            return found
        raise MissingDataError(f"{self.root} holds no {pattern}; lay the data sets out as docs/training.md describes")

    def _wider_val(self, for_test: bool) -> list[Photo]:
        photos = read_coco(self.files("wider/val.json")[0])
        return [p for p in photos if (int(p.path.parent.name.split("-")[0]) >= _FIRST_WIDER_TEST_EVENT) == for_test]

    def wider(self) -> tuple[list[Photo], list[Photo]]:
        """WIDER FACE for training and for tuning."""
        photos = read_coco(self.files("wider/train.json")[0]) + self._wider_val(for_test=False)
        return [photo for n, photo in enumerate(photos) if n % 20], photos[::20]

    def wider_test(self) -> list[Photo]:
        """WIDER FACE for evaluation: the `val` events from 50 up."""
        return self._wider_val(for_test=True)

    def atypical(self, photos: Sequence[Photo]) -> list[Photo]:
        """Photos of WIDER FACE, with only the faces that it marks as of atypical pose or as partly covered."""
        from scipy.io import loadmat

        marked = {}
        for path in self.files("wider/wider_face_*a[il]*.mat"):  # train and val
            sets = loadmat(path)
            names = "file", "face_bbx", "pose_label", "occlusion_label"
            for name, boxes, pose, covered in zip(
                *(np.vstack(sets[f"{n}_list"][:, 0])[:, 0] for n in names), strict=True
            ):
                marked[name[0]] = ((pose == 1) | (covered == 1)).ravel()[boxes[:, 2:].all(axis=1)]  # a few are empty
        return [Photo(photo.path, photo.boxes[marked[photo.path.stem]]) for photo in photos]

    def celeba(self) -> tuple[list[Path], list[Path]]:
        """CelebA for training and for tuning. The two share no person."""
        return self._celeba(0, _LAST_CELEBA_TRAIN), self._celeba(_LAST_CELEBA_TRAIN, _LAST_CELEBA_VALIDATION)

    def celeba_test(self) -> list[Path]:
        """CelebA for evaluating task bundles."""
        return self._celeba(_LAST_CELEBA_VALIDATION, math.inf)

    def _celeba(self, after: int, last: float) -> list[Path]:
        return [path for path in self.files("celeba/images/*.jpg") if after < int(path.stem.split("_")[1]) <= last]

    def fairface(self) -> list[Photo]:
        """FairFace's training photos, if the folder has them."""
        return [Photo(path, FAIRFACE_BOX[None]) for path in sorted(self.root.glob("fairface/train/*.jpg"))]

    def fairface_test(self) -> list[tuple[Path, dict[str, str]]]:
        """FairFace's `val` photos, each with its race, gender and age group."""
        with self.files("fairface/fairface_label_val.csv")[0].open(encoding="utf-8-sig", newline="") as file:
            rows = [(self.root / "fairface" / row["file"], row) for row in csv.DictReader(file)]
        return [
            (path, {"race": row["race"], "gender": row["gender"], "age": _AGES_AS_DATES.get(row["age"], row["age"])})
            for path, row in rows
            if path.exists()
        ]

    def objects_training(self) -> list[Path]:
        """The half of PASCAL VOC that may be trained on."""
        return self.files("voc/images/*.jpg")[::2]

    def objects_test(self) -> list[Photo]:
        """The half of PASCAL VOC that nothing is trained on, with its objects."""
        return sorted(read_coco(self.files("voc/objects.json")[0]), key=lambda photo: photo.path)[1::2]

    def plates(self) -> tuple[list[Photo], list[Photo]]:
        """Open LPR's cars for training and for tuning."""
        photos = read_coco(self.files("openlpr/train.json")[0])
        return [photo for n, photo in enumerate(photos) if n % 12], photos[::12]

    def plates_test(self) -> list[Photo]:
        """Open LPR's cars for evaluation."""
        return read_coco(self.files("openlpr/val.json")[0])

    def rooms(self, tuning: bool) -> list[Path]:
        """Fixed-camera clips: those for training and tuning, or those for evaluation."""
        return self.files(f"rooms/{'tune' if tuning else 'test'}/*.mkv")

    def dashcam(self) -> list[Photo]:
        """The dashcam set's training frames."""
        return [p for p in read_coco(self.files("dashcam/plates.json")[0]) if p.path.parts[-3] == "train"]

    def scenes(self) -> tuple[list[Path], list[Path]]:
        """General scenes for training and for tuning."""
        bsds = self.files("bsds500/val/*.jpg")
        training = self.files("bsds500/train/*.jpg") + bsds[1::2] + self.files("urban100/*.png")
        return training + self.objects_training(), bsds[::2]

    def celeba_pairs(self) -> list[tuple[Path, Path, bool]]:
        """Pairs like LFW's, for tuning. Each photo serves in one pair of each kind."""
        people = [list(paths) for _, paths in groupby(self.celeba()[1], lambda path: path.stem.split("_")[0])]
        twos = [paths[:2] for paths in people if len(paths) > 1]
        return [(a, b, True) for a, b in twos] + [(a, twos[n - 1][1], False) for n, (a, _) in enumerate(twos)]

    def lfw_pairs(self) -> list[tuple[Path, Path, bool]]:
        """The 1,200 official pairs of folds 9 and 10, and whether each shows one person."""
        pairs = []
        for line in self.files("lfw/pairs.txt")[0].read_text("utf-8").splitlines()[1:][4800:6000]:
            words = line.split()
            same = len(words) == 3
            people = [(words[0], words[1]), (words[0], words[2])] if same else [words[:2], words[2:]]
            first, second = (self.root / "lfw/images" / name / f"{name}_{int(n):04}.jpg" for name, n in people)
            pairs.append((first, second, same))
        return pairs
