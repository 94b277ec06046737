"""The recipe of the `face` bundle: which photos each network learns from, and how fast."""

from pathlib import Path

import torch

from spid.tools.datasets import DataFolder
from spid.tools.train.apg import Apg, Source, apg_lesson
from spid.tools.train.fitting import fit
from spid.tools.train.imaging import ImagingNetworks, imaging_lesson
from spid.tools.train.photos import label_faces

SAMPLES_ACROSS = 7  # the most samples across a face that the APG is taught to allow
_LARGE_FACE = 45


def train_imaging(data: DataFolder, work: Path, steps: int, seed: int) -> ImagingNetworks:
    """Train the reconstructor, the colourist and the planner."""
    torch.manual_seed(seed)
    networks = ImagingNetworks()
    scenes, crowds, portraits = data.scenes()[0], [photo.path for photo in data.wider()[0]], data.celeba()[0]
    sources = [scenes, crowds] * 3 + [scenes, portraits]
    checkpoint = work / "imaging.pt"
    fit(networks, lambda rng: imaging_lesson(networks, sources, rng), checkpoint, steps=steps, rate=2e-3, seed=seed)
    return networks


def train_apg(data: DataFolder, work: Path, steps: int, seed: int) -> Apg:
    """Train the APG on faces of every size, and on scenes without any."""
    torch.manual_seed(seed)
    apg, checkpoint = Apg(), work / "apg.pt"
    if not checkpoint.exists():
        apg.load_backbone()
    crowds = data.wider()[0]
    near = [photo for photo in crowds if (photo.boxes[:, 2] - photo.boxes[:, 0] > _LARGE_FACE).any()]
    labels = work / "faces.json"
    sources = [
        Source(crowds, 0.3, (14, 60)),
        Source(near, 0.25, (_LARGE_FACE, 150)),
        Source(label_faces(data.celeba()[0][::8], labels), 0.15, (85, 180)),
        Source(label_faces(data.scenes()[0], labels), 0.23),
        Source(crowds, 0.07),
    ]
    fit(apg, lambda rng: apg_lesson(apg, sources, SAMPLES_ACROSS, rng), checkpoint, steps=steps, rate=7e-4, seed=seed)
    return apg
