"""The recipe of the paper's method, at its own size and at one that two cores can train."""

from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from spid.bundles.manifests import AdmmStage, PaperManifest
from spid.core.arrays import Floats
from spid_tools.datasets import CELEBA_BOX, DataFolder
from spid_tools.train.embedder import SIDE, Embedder, embedder_lesson
from spid_tools.train.export import export_network, landscape
from spid_tools.train.fitting import RANK, fit
from spid_tools.train.paper_lessons import (
    AnonymityLoss,
    PaperNetworks,
    face_loss,
    joint_lesson,
    plate_loss,
    reconstructor_lesson,
    warm_up_lesson,
)
from spid_tools.train.paper_networks import AdmmCsNet, PaperApg
from spid_tools.train.photos import Source, planar
from spid_tools.train.recipe import Run
from spid_tools.train.targets import Target

_ALPHAS = {"face": 0.999, "plate": 0.1}
_STEPS_AN_EPOCH = 64_000 // 4 * 5  # images, over the batch, times the feedbacks
_TOLERANCES = 0.05, 0.002  # of a weight, and of white


@dataclass(frozen=True)
class Preset:
    """Sizes and schedule."""

    width: int
    side: int
    reconstructor: tuple[int, int, int, int]  # stages, filters, kernel, stride
    embedder_steps: int
    reconstructor_steps: int
    warm_up_steps: int
    joint_steps: int
    halve_every: int
    batch: int
    rate: float
    margin: float = 0  # added to the logits at export; chosen with `spid eval --tuning`

    def with_steps(self, **steps: int | None) -> Preset:
        """The same, with those of the counts that are given."""
        return replace(self, **{f"{name}_steps": count for name, count in steps.items() if count})  # type: ignore[arg-type]


PRESETS = {
    "small": Preset(16, 64, (5, 96, 8, 4), 400, 800, 1500, 200, 50, 2, 5e-5, 2.0),
    "full": Preset(64, 256, (10, 128, 5, 1), 50_000, 100_000, 0, 40 * _STEPS_AN_EPOCH, 5 * _STEPS_AN_EPOCH, 4, 1e-4),
}


def train_embedder(data: DataFolder, work: Path, steps: int, seed: int) -> Embedder:
    """Train our own recogniser on CelebA's training people."""
    torch.manual_seed(seed)
    embedder, checkpoint = Embedder(), work / "embedder.pt"
    if not checkpoint.exists():
        embedder.load_backbone()
    people = [list(paths) for _, paths in groupby(data.celeba()[0], lambda path: path.stem.split("_")[0])]
    people = [paths for paths in people if len(paths) > 1]

    def crop(path: Path, rng: np.random.Generator) -> Floats:
        with Image.open(path) as image:
            x1, y1, x2, y2 = (CELEBA_BOX + rng.uniform(-6, 6, 4)).tolist()
            photo = image.convert(rng.choice(["RGB", "RGB", "L"])).convert("RGB")
            return planar(photo.resize((SIDE, SIDE), box=(x1, y1, x2, y2)))

    fit(
        embedder,
        lambda rng: embedder_lesson(
            embedder, len(people), lambda n: [crop(p, rng) for p in rng.permutation(np.array(people[n]))[:2]], rng
        ),
        checkpoint,
        steps=steps,
        rate=1e-3,
        seed=seed,
    )
    return embedder


def train_reconstructor(data: DataFolder, work: Path, preset: Preset, seed: int) -> AdmmCsNet:
    """Train ADMM-CSNet by itself, on unmasked patterns."""
    torch.manual_seed(seed)
    network, paths = AdmmCsNet(*preset.reconstructor), data.scenes()[0]
    paths += data.celeba()[0][: len(paths) // 5]
    checkpoint, steps = work / "admm-csnet.pt", preset.reconstructor_steps
    fit(network, lambda rng: reconstructor_lesson(network, paths, rng), checkpoint, steps=steps, rate=3e-3, seed=seed)
    return network


def paper_sources(target: Target) -> list[Source]:
    """Table 1's mix, as near as our data come: about half of the scenes hold a target, and those are large."""
    if target.name != "face":
        return target.sources()
    _, near, portraits, _, _, scenes, *_ = target.sources()
    return [
        replace(near, share=0.2, widths=(70, 150)),
        replace(portraits, share=0.4, widths=(80, 135)),
        replace(scenes, share=0.4),
    ]


def export_apg(apg: PaperApg, manifest: PaperManifest) -> bytes:
    """The APG as an ONNX file."""
    return export_network("apg", apg, manifest.signatures["apg"], {"picture": landscape(manifest.view)}, _TOLERANCES[0])


def paper_bundle(
    name: str, networks: PaperNetworks, targets: list[str] | None = None
) -> tuple[PaperManifest, dict[str, bytes]]:
    """The manifest and the ONNX files of these networks."""
    stages = [
        AdmmStage(penalty=stage.penalty.item(), step=stage.step.item()) for stage in networks.reconstructor.stages()
    ]
    manifest = PaperManifest(version=1, name=name, targets=targets, stages=stages, networks={})
    examples = dict.fromkeys(("picture", "coverage"), landscape(manifest.view))
    models = {
        role: export_network(role, prior, manifest.signatures[role], examples, _TOLERANCES[1])
        for role, prior in zip(manifest.stage_roles, networks.reconstructor.priors, strict=True)
    }
    return manifest, models | {"apg": export_apg(networks.apg, manifest)}


def _train_networks(target: Target, data: DataFolder, run: Run, preset: Preset) -> PaperNetworks:
    anonymity: AnonymityLoss = plate_loss
    seed, sources = run.seed, paper_sources(target)
    reconstructor = train_reconstructor(data, run.work, preset, seed)
    torch.manual_seed(seed)
    networks = PaperNetworks(PaperApg(preset.width, preset.side), reconstructor)
    fit(
        networks.apg,
        lambda rng: warm_up_lesson(networks, sources, run.geometry, rng),
        run.work / f"unet-{target.name}.pt",
        steps=preset.warm_up_steps,
        rate=3e-3,
        seed=seed,
    )
    if target.name == "face":
        anonymity = face_loss(train_embedder(data, run.work, preset.embedder_steps, seed).requires_grad_(False))
    fit(
        networks,
        lambda rng: joint_lesson(
            networks,
            sources,
            run.geometry,
            anonymity,
            _ALPHAS[target.name],
            preset.batch,
            rng,
            not preset.warm_up_steps,
        ),
        run.work / f"joint-{target.name}.pt",
        steps=preset.joint_steps,
        rate=preset.rate,
        seed=seed,
        halve_every=preset.halve_every,
        separately=True,
    )
    networks.apg.margin = preset.margin
    return networks


def train_paper(target: Target, data: DataFolder, run: Run, preset: Preset) -> None:
    """Pre-train, train by Algorithm 1, and write the bundle."""
    with run.working():
        networks = _train_networks(target, data, run, preset)
        if RANK == 0:
            run.write(*paper_bundle(run.name, networks, target.labels), target.data)
