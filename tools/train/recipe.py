"""The recipe of the `face` bundle: which photos each network learns from, and how fast."""

from pathlib import Path

import torch

from spid.files import write_whole
from spid.imaging.bundle import Thresholds, write_bundle
from spid.tools.datasets import DataFolder
from spid.tools.train.apg import Apg, Source, apg_lesson
from spid.tools.train.export import export_network
from spid.tools.train.fitting import fit
from spid.tools.train.imaging import ImagingNetworks, imaging_lesson
from spid.tools.train.photos import label_faces

SAMPLES_ACROSS = 7  # the most samples across a face that the APG is taught to allow
_LARGE_FACE = 45
# Chosen with `spid eval --tuning`.
_ROUNDS = 8
_THRESHOLDS = Thresholds(hold=(0.2, 0.13, 0.13, 0.13, 0.13), fill=0.9, late=0.5)
_CARD = """# {name}

Trained by `spid train {options}` on WIDER FACE, CelebA, BSDS500, Urban100 and PASCAL VOC, from ImageNet weights.
Most of these allow non-commercial research only, and so does this bundle. Face boxes outside WIDER FACE are
model-labelled.

It has not been measured yet: run `spid eval --model` on this folder, and record its figures and limits here.
"""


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


def export(apg: Apg, imaging: ImagingNetworks, folder: Path, options: str) -> None:
    """Write the bundle, with a model card unless the folder has one."""
    models = {role: export_network(role, network) for role, network in [("apg", apg), *imaging.named_children()]}
    name = folder.resolve().name
    write_bundle(folder, name, models, _ROUNDS, _THRESHOLDS)
    if not (card := folder / "README.md").exists():
        write_whole(card, _CARD.format(name=name, options=options).encode())
