"""What an APG can be taught to hold, and from which photos."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spid.bundles.manifests import Thresholds
from spid_tools.annotations import Photo
from spid_tools.datasets import DataFolder
from spid_tools.train.face_lesson import FACE_SAMPLES
from spid_tools.train.photos import Source, label_faces, working_copies

_LARGE_FACE = 45
MOST_TILT = 45  # degrees, of a plate or a user's target
_MOST_LABELS, _LONGEST_LABEL = 64, 200  # that a manifest holds
_THRESHOLDS = Thresholds(hold=(0.3, 0.2, 0.2, 0.2, 0.2), fill=0.8, late=0.5)


@dataclass(frozen=True)
class Target:
    """A kind of thing to hold. Its thresholds were chosen with `spid eval --tuning`."""

    name: str
    labels: list[str]  # for the manifest's `targets`
    sources: Callable[[], list[Source]]
    samples: float  # the most samples across one that the APG is taught to allow
    data: str  # for the model card
    thresholds: Thresholds = _THRESHOLDS
    steps: int = 600


def _without_targets(paths: Sequence[Path]) -> list[Photo]:
    return [Photo(path, np.zeros((0, 4), np.float32)) for path in paths]


def faces(data: DataFolder, work: Path) -> Target:
    """For the paper's method: upright faces of every size, and scenes without any."""

    def sources() -> list[Source]:
        crowds, scenes, labels = data.wider()[0], data.scenes()[0], work / "faces.json"
        near = [photo for photo in crowds if (photo.boxes[:, 2] - photo.boxes[:, 0] > _LARGE_FACE).any()]
        close_ups = data.fairface()
        found = [
            Source(crowds, 0.27, (12, 56)),
            Source(near, 0.27, (_LARGE_FACE, 170)),
            Source(label_faces(data.celeba()[0][::8], labels), 0.11, (80, 180)),
            Source(close_ups, 0.03, (40, 150), scenes),
            Source(close_ups, 0.04, (150, 240), scenes),
            Source(label_faces(scenes, labels), 0.21),
            Source(crowds, 0.07),
        ]
        return [source if source.photos else replace(source, share=0) for source in found]

    credit = (
        "WIDER FACE, CelebA, FairFace, BSDS500, Urban100 and PASCAL VOC. Most of these allow non-commercial research "
        "only, and so does this bundle. Face boxes outside WIDER FACE are model-labelled."
    )
    return Target("face", ["face"], sources, FACE_SAMPLES, credit)


def plates(data: DataFolder) -> Target:
    """Number plates. OCR reads next to none of them from twelve samples across."""

    def sources() -> list[Source]:
        unboxed = set(data.objects_training())  # VOC's plates have no boxes
        scenes = [path for path in data.scenes()[0] if path not in unboxed]
        found = [
            Source(data.plates()[0], 0.68, (24, 170)),
            Source(data.dashcam(), 0.12, (24, 140)),
            Source(_without_targets(scenes), 0.15),
            Source(_without_targets(data.celeba()[0]), 0.05),
        ]
        return [replace(source, tilt=MOST_TILT) for source in found]

    thresholds = Thresholds(hold=(0.2, 0.1, 0.03, 0.015, 0.015), fill=0.6, late=0.15)
    credit = (
        "Open LPR and dashcam plates, with BSDS500, Urban100 and CelebA as scenes without any. Some of these allow "
        "non-commercial research only, and so does this bundle."
    )
    return Target("plate", ["plate"], sources, 12, credit, thresholds, 1200)


def custom(photos: Sequence[Photo], samples: float, work: Path) -> Target:
    """A user's own boxes."""

    def sources() -> list[Source]:
        copies = working_copies(photos, work / "photos")
        having = [photo for photo in copies if len(photo.boxes)]
        found = Source(having, 0.45, (32, 220)), Source(having, 0.1), Source(copies, 0.45)
        return [replace(source, tilt=MOST_TILT) for source in found]

    labels = {label.casefold()[:_LONGEST_LABEL] for photo in photos for label in photo.labels if label}
    if samples > FACE_SAMPLES:  # so that its frames do not count as anonymized
        labels = {f"face beyond {samples:g} samples" if label == "face" else label for label in labels}
    # The name is that of the checkpoint, which must not be resumed once the photos or their boxes have changed.
    content = [samples, *((photo.path.name, photo.boxes.tolist()) for photo in photos)]
    return Target(
        f"{zlib.crc32(ascii(content).encode()):08x}",
        sorted(labels)[:_MOST_LABELS],
        sources,
        samples,
        f"{len(photos)} photos of the trainer's own.",
    )
