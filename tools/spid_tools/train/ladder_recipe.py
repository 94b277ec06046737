"""The recipes for ladder bundles: `face`, and an APG alone for any other target."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from torch import nn

from spid.bundles.loading import MANIFEST, bundle_folder, read_manifest, read_model
from spid.bundles.manifests import LadderManifest, Thresholds
from spid.core.errors import InputError
from spid_tools.datasets import DataFolder
from spid_tools.train.apg import Apg, Checker
from spid_tools.train.climbs import target_climb
from spid_tools.train.episodes import MakeEpisode, rollout_lesson
from spid_tools.train.export import export_network, for_any_shape, ladder_examples
from spid_tools.train.face_lesson import TYPICAL_WEIGHTS, face_episode
from spid_tools.train.fitting import RANK, fit
from spid_tools.train.imaging import ImagingNetworks, imaging_lesson
from spid_tools.train.people import People
from spid_tools.train.recipe import Run
from spid_tools.train.reconstructor import Reconstructor
from spid_tools.train.targets import Target
from spid_tools.train.tick_imaging import tick_lesson

_FACE_STEPS, _IMAGING_STEPS, _TICK_STEPS = 3000, 21_500, 12_000
_FACE_BATCH, _TARGET_BATCH = 96, 16
_ROUNDS = 8
_LOGITS = ("apg", "checker", "planner")
_FACE = LadderManifest(
    version=1,
    name="face",
    targets=["face"],
    networks={},
    rounds=_ROUNDS,
    thresholds=Thresholds(hold=(0.15, 0.08, 0.07, 0.13, 0.13), fill=0.9, late=0.8, blur=0.1, core=0.6, rim=12),
    ticks=Thresholds(hold=(0.25, 0.2, 0.2, 0.1, 0.1), fill=0.8, late=0.8, blur=0.15, core=0.6, rim=12),
    checker=0.5,
    tick_reconstructor=True,
)
_FACE_DATA = (
    "WIDER FACE, CelebA, FairFace, BSDS500, Urban100, houses, and model-labelled photos of actions, things and rooms. "
    "Most of these allow non-commercial research only, and so does this bundle."
)


def _crowds(data: DataFolder) -> list[Path]:
    return [photo.path for photo in data.wider()[0]]


def train_imaging(data: DataFolder, run: Run, steps: int) -> ImagingNetworks:
    """Train the reconstructor, the colourist and the planner."""
    torch.manual_seed(run.seed)
    networks, scenes = ImagingNetworks(), data.scenes()[0]
    sources = [scenes, _crowds(data)] * 3 + [scenes, data.celeba()[0]]
    checkpoint = run.work / "imaging.pt"
    fit(networks, lambda rng: imaging_lesson(networks, sources, rng), checkpoint, steps=steps, rate=2e-3, seed=run.seed)
    return networks


def train_tick_reconstructor(data: DataFolder, run: Run, steps: int) -> Reconstructor:
    """Train a reconstructor that takes a quarter of the other's time."""
    torch.manual_seed(run.seed)
    network, sources = Reconstructor(width=32, steps=2), [_crowds(data), data.files("houses/*.jpg")]
    fit(network, partial(tick_lesson, network, sources), run.work / "ticks.pt", steps=steps, rate=2e-3, seed=run.seed)
    return network


def train_finders(
    manifest: LadderManifest, make: MakeEpisode, checkpoint: Path, batch: int, run: Run, steps: int
) -> dict[str, nn.Module]:
    """Train the manifest's APG, and its checker if it has one, from ImageNet weights."""
    torch.manual_seed(run.seed)
    finders: dict[str, Apg | Checker] = {"apg": Apg(has_context=bool(manifest.ticks))}
    if manifest.checker:
        finders["checker"] = Checker()
    if not checkpoint.exists():
        for finder in finders.values():
            finder.load_backbone()
    networks = nn.ModuleDict(finders)
    lesson = partial(rollout_lesson, networks, manifest.signatures, make, run.geometry, batch)
    fit(networks, lesson, checkpoint, steps=steps, rate=1e-4 * batch**0.5 + 3e-4, seed=run.seed)
    return dict(finders)


def _export(manifest: LadderManifest, trained: Mapping[str, nn.Module], rest: Path, run: Run, credit: str) -> None:
    """Write a ladder bundle. The networks that were not trained are those of the bundle in the folder `rest`."""
    examples = ladder_examples(manifest.view)
    models = {
        role: for_any_shape(export_network(role, trained[role], signature, examples, 0.1 if role in _LOGITS else 0.002))
        if role in trained
        else read_model(rest / f"{role}.onnx")
        for role, signature in manifest.signatures.items()
    }
    run.write(manifest.model_copy(update={"name": run.name}), models, credit)


def train_face(data: DataFolder, run: Run, part: str, apg_steps: int | None, imaging_steps: int | None) -> None:
    """Train `all` of a bundle for faces, or one `part`. Its other networks then stay, or are those of `face`."""
    trained = dict[str, nn.Module]()
    if part != "all" and (run.out / MANIFEST).exists() and read_manifest(run.out).signatures != _FACE.signatures:
        raise InputError(f"{run.out} holds another kind of bundle than this part belongs to; change --out")
    with run.working():
        if part in ("all", "apg"):
            make = partial(face_episode, People(data), run.geometry, run.geometry)
            finders = train_finders(_FACE, make, run.work / "finders.pt", _FACE_BATCH, run, apg_steps or _FACE_STEPS)
            for finder in finders.values():  # so that its answers are chances again
                bias = finder.get_parameter("exit.bias")
                bias.data -= torch.tensor(TYPICAL_WEIGHTS).log().to(bias)
            trained |= finders
        if part in ("all", "imaging"):
            trained |= train_imaging(data, run, imaging_steps or _IMAGING_STEPS).named_children()
        if part in ("all", "ticks"):
            trained["tick-reconstructor"] = train_tick_reconstructor(data, run, imaging_steps or _TICK_STEPS)
        if RANK == 0:
            _export(
                _FACE, trained, run.out if (run.out / MANIFEST).exists() else bundle_folder("face"), run, _FACE_DATA
            )


def train_target(target: Target, run: Run, steps: int | None) -> None:
    """Train an APG, and write a bundle with the imaging networks of `face`."""
    manifest = LadderManifest(
        version=1,
        name=run.name,
        targets=target.labels or None,
        networks={},
        rounds=_ROUNDS,
        thresholds=target.thresholds,
        tick_reconstructor=True,
    )
    with run.working():
        make = partial(target_climb, target.sources(), target.samples, run.geometry)
        checkpoint = run.work / f"finders-{target.name}.pt"
        trained = train_finders(manifest, make, checkpoint, _TARGET_BATCH, run, steps or target.steps)
        if RANK == 0:
            _export(manifest, trained, bundle_folder("face"), run, target.data)
