"""The recipe of a ladder bundle."""

import torch

from spid.bundles.loading import bundle_folder, read_model
from spid.bundles.manifests import LadderManifest
from spid_tools.datasets import DataFolder
from spid_tools.train.apg import Apg, apg_lesson
from spid_tools.train.export import export_network, ladder_examples
from spid_tools.train.fitting import RANK, fit
from spid_tools.train.imaging import ImagingNetworks, imaging_lesson
from spid_tools.train.recipe import Run
from spid_tools.train.targets import Target

_IMAGING_STEPS = 21_500
_ROUNDS = 8
_TOLERANCES = {"apg": 0.1, "planner": 0.1, "reconstructor": 0.002, "colourist": 0.002}  # logits, or shares of white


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
        lambda rng: apg_lesson(apg, target.sources(), target.samples, run.geometry, rng),
        checkpoint,
        steps=steps,
        rate=7e-4,
        seed=run.seed,
    )
    return apg


def _export(target: Target, apg: Apg, imaging: ImagingNetworks | None, run: Run) -> None:
    """Write a ladder bundle. Without imaging networks of its own, it gets those of `face`."""
    manifest = LadderManifest(
        version=1,
        name=run.name,
        targets=target.labels or None,
        rounds=_ROUNDS,
        thresholds=target.thresholds,
        networks={},
    )
    trained, examples = {"apg": apg} | dict(imaging.named_children() if imaging else ()), ladder_examples(manifest.view)
    models = {
        role: export_network(role, trained[role], signature, examples, _TOLERANCES[role])
        if role in trained
        else read_model(bundle_folder("face") / f"{role}.onnx")
        for role, signature in manifest.signatures.items()
    }
    run.write(manifest, models, target.data)


def train_ladder(
    target: Target, data: DataFolder, run: Run, part: str, apg_steps: int | None, imaging_steps: int | None
) -> None:
    """Train `all` and write the bundle; or train only the `apg` or the `imaging` networks, which only `face` has."""
    with run.working(writes=part == "all"):
        has_imaging = target.name == "face" and part != "apg"
        imaging = train_imaging(data, run, imaging_steps or _IMAGING_STEPS) if has_imaging else None
        apg = train_apg(target, run, apg_steps or target.steps) if part != "imaging" else None
        if apg and part == "all" and RANK == 0:
            _export(target, apg, imaging, run)
