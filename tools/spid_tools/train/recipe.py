"""The recipe of a ladder bundle, and what every recipe shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from spid.bundles.loading import bundle_folder, read_model, write_bundle
from spid.bundles.manifests import LADDER_SIGNATURES, LadderManifest, Manifest
from spid.core.files import write_whole
from spid_tools.datasets import DataFolder
from spid_tools.train.apg import Apg, apg_lesson
from spid_tools.train.export import export_network, ladder_examples
from spid_tools.train.fitting import fit
from spid_tools.train.imaging import ImagingNetworks, imaging_lesson
from spid_tools.train.targets import Target

IMAGING_STEPS = 21_500
_ROUNDS = 8
_TOLERANCES = {"apg": 0.1, "planner": 0.1, "reconstructor": 0.002, "colourist": 0.002}  # logits, or shares of white
_CARD = """# Model card: `{name}`

Trained by `spid train {options}` on {data}

It has not been measured yet: run `spid eval --model` on this folder, and record its figures and limits here.
"""


@dataclass(frozen=True)
class Run:
    """Where one training keeps its checkpoints and writes its bundle, and the options to put in its card."""

    work: Path
    out: Path
    seed: int = 0
    options: str = ""

    @property
    def name(self) -> str:
        return self.out.resolve().name

    def write(self, manifest: Manifest, models: Mapping[str, bytes], data: str) -> None:
        """Write the bundle, with a model card unless the folder has one."""
        write_bundle(self.out, manifest, models)
        if not (card := self.out / "README.md").exists():
            write_whole(card, _CARD.format(name=self.name, options=self.options, data=data).encode())


def train_imaging(data: DataFolder, run: Run, steps: int) -> ImagingNetworks:
    """Train the reconstructor, the colourist and the planner."""
    torch.manual_seed(run.seed)
    networks = ImagingNetworks()
    scenes, crowds, portraits = data.scenes()[0], [photo.path for photo in data.wider()[0]], data.celeba()[0]
    sources = [scenes, crowds] * 3 + [scenes, portraits]
    checkpoint = run.work / "imaging.pt"
    fit(networks, lambda rng: imaging_lesson(networks, sources, rng), checkpoint, steps=steps, rate=2e-3, seed=run.seed)
    return networks


def train_apg(target: Target, run: Run, steps: int) -> Apg:
    """Train an APG, from ImageNet weights."""
    torch.manual_seed(run.seed)
    apg, checkpoint = Apg(), run.work / ("apg.pt" if target.name == "face" else f"apg-{target.name}.pt")
    if not checkpoint.exists():
        apg.load_backbone()
    fit(
        apg,
        lambda rng: apg_lesson(apg, target.sources(), target.samples, rng),
        checkpoint,
        steps=steps,
        rate=7e-4,
        seed=run.seed,
    )
    return apg


def export(target: Target, apg: Apg, imaging: ImagingNetworks | None, run: Run) -> None:
    """Write a ladder bundle. Without imaging networks of its own, it gets those of `face`."""
    trained, examples = {"apg": apg} | dict(imaging.named_children() if imaging else ()), ladder_examples()
    models = {
        role: export_network(role, trained[role], signature, examples, _TOLERANCES[role])
        if role in trained
        else read_model(bundle_folder("face") / f"{role}.onnx")
        for role, signature in LADDER_SIGNATURES.items()
    }
    manifest = LadderManifest(version=1, name=run.name, rounds=_ROUNDS, thresholds=target.thresholds, networks={})
    run.write(manifest, models, target.data)
