"""The recipes for ladder bundles: all the networks of `face`, and an APG for any other target."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from torch import nn

from spid.bundles.loading import bundle_folder, read_model
from spid.bundles.manifests import LadderManifest, Signature, Thresholds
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
from spid_tools.train.reconstructor import TickReconstructor
from spid_tools.train.targets import Target
from spid_tools.train.tick_imaging import tick_lesson

_FACE_STEPS, _IMAGING_STEPS, _TICK_STEPS = 3000, 21_500, 14_000
_FACE_BATCH, _TARGET_BATCH = 96, 16
_ROUNDS = 8
_LOGITS = ("apg", "checker", "planner")
_FACE = LadderManifest(
    version=1,
    name="face",
    targets=["face"],
    networks={},
    rounds=_ROUNDS,
    thresholds=Thresholds(
        hold=(0.03, 0.025, 0.02, 0.035, 0.035), fill=0.9, box=0.7, late=0.8, blur=0.03, core=0.6, rim=12, halo=0.15
    ),
    tracking=Thresholds(hold=(0.3, 0.25, 0.25, 0.15, 0.07), fill=0.8, late=0.8, blur=0.14, core=0.6, rim=12),
    first_hold=(0.9, 0.3, 0.04, 0.04, 0.04),
    checker=0.8,
    tick_reconstructor=True,
)
_FACE_DATA = (
    "WIDER FACE, CelebA, FairFace, BSDS500, Urban100, PASCAL VOC, houses, and model-labelled photos of actions, things "
    "and rooms. Most of these allow non-commercial research only, and so does this bundle."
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


def train_tick_reconstructor(data: DataFolder, run: Run, steps: int) -> TickReconstructor:
    """Train a reconstructor that takes a quarter of the other's time."""
    torch.manual_seed(run.seed)
    network, sources = (
        TickReconstructor(),
        [_crowds(data)] * 2 + [data.files("houses/*.jpg"), data.files("actions/**/*.jpg")],
    )
    fit(network, partial(tick_lesson, network, sources), run.work / "ticks.pt", steps=steps, rate=2e-3, seed=run.seed)
    return network


def train_finders(
    signatures: Mapping[str, Signature], make: MakeEpisode, checkpoint: Path, batch: int, run: Run, steps: int
) -> nn.ModuleDict:
    """Train an `apg` from ImageNet weights, and beside it a `checker` if that has a signature too."""
    torch.manual_seed(run.seed)
    finders: dict[str, Apg | Checker] = {"apg": Apg(has_context="context" in signatures["apg"].inputs)}
    if "checker" in signatures:
        finders["checker"] = Checker()
    if not checkpoint.exists():
        for finder in finders.values():
            finder.load_backbone()
    networks = nn.ModuleDict(finders)
    lesson = partial(rollout_lesson, finders, signatures, make, run.geometry, batch)
    fit(networks, lesson, checkpoint, steps=steps, rate=1e-4 * batch**0.5 + 3e-4, seed=run.seed)
    return networks


def _export(manifest: LadderManifest, trained: Mapping[str, nn.Module], run: Run, credit: str) -> None:
    """Write a ladder bundle. The networks that were not trained are those of `face`."""
    examples = ladder_examples(manifest.view)
    models = {
        role: for_any_shape(export_network(role, trained[role], signature, examples, 0.1 if role in _LOGITS else 0.002))
        if role in trained
        else read_model(bundle_folder("face") / f"{role}.onnx")
        for role, signature in manifest.signatures.items()
    }
    run.write(manifest.model_copy(update={"name": run.name}), models, credit)


def train_face(data: DataFolder, run: Run, part: str, apg_steps: int | None, imaging_steps: int | None) -> None:
    """Train `all` and write the bundle; or train only the `apg` with its checker, or the `imaging` networks."""
    trained = dict[str, nn.Module]()
    with run.working(writes=part == "all"):
        if part != "imaging":
            make, steps = partial(face_episode, People(data), run.geometry), apg_steps or _FACE_STEPS
            trained |= train_finders(_FACE.signatures, make, run.work / "finders.pt", _FACE_BATCH, run, steps).items()
            for finder in trained.values():  # so that its answers are chances again
                bias = finder.get_parameter("exit.bias")
                bias.data -= torch.tensor(TYPICAL_WEIGHTS).log().to(bias)
        if part != "apg":
            trained |= train_imaging(data, run, imaging_steps or _IMAGING_STEPS).named_children()
            trained["tick-reconstructor"] = train_tick_reconstructor(data, run, imaging_steps or _TICK_STEPS)
        if part == "all" and RANK == 0:
            _export(_FACE, trained, run, _FACE_DATA)


def train_target(target: Target, run: Run, part: str, steps: int | None) -> None:
    """As `train_face`, for a bundle that has only an APG of its own."""
    manifest = LadderManifest(
        version=1,
        name=run.name,
        targets=target.labels or None,
        networks={},
        rounds=_ROUNDS,
        thresholds=target.thresholds,
        tick_reconstructor=True,
    )
    with run.working(writes=part == "all"):
        make = partial(target_climb, target.sources(), target.samples, run.geometry)
        checkpoint = run.work / f"finders-{target.name}.pt"
        trained = train_finders(manifest.signatures, make, checkpoint, _TARGET_BATCH, run, steps or target.steps)
        if part == "all" and RANK == 0:
            _export(manifest, dict(trained.items()), run, target.data)
