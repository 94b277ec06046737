"""The recipes for ladder bundles: for any target, and the networks for ticks that `face` has besides."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from torch import nn

from spid.bundles.loading import MANIFEST, bundle_folder, read_manifest, read_model
from spid.bundles.manifests import LadderManifest, Signature, Thresholds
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
from spid_tools.train.reconstructor import TickReconstructor
from spid_tools.train.targets import Target
from spid_tools.train.tick_imaging import tick_lesson

_TRACKER_STEPS, _IMAGING_STEPS, _TICK_STEPS = 3000, 21_500, 14_000
_TRACKER_BATCH, _TARGET_BATCH = 96, 16
_ROUNDS = 8
_LOGITS = ("apg", "tracker", "checker", "planner")
_TRACKING = Thresholds(hold=(0.3, 0.25, 0.25, 0.15, 0.07), fill=0.8, late=0.8, blur=0.14, core=0.6, rim=12)
_LAST_CHECK = 0.8
_TRACKER_DATA = (
    "WIDER FACE, CelebA, FairFace, houses, and model-labelled photos of actions, things and rooms. Most of these "
    "allow non-commercial research only, and so does this bundle."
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


def train_ladder(
    target: Target, data: DataFolder, run: Run, part: str, apg_steps: int | None, imaging_steps: int | None
) -> None:
    """Train `all` and write the bundle; or train only the `apg` or the `imaging` networks, which only `face` has."""
    manifest = LadderManifest(
        version=1,
        name=run.name,
        targets=target.labels or None,
        networks={},
        rounds=_ROUNDS,
        thresholds=target.thresholds,
        tick_reconstructor=True,
    )
    trained = dict[str, nn.Module]()
    with run.working(writes=part == "all"):
        if target.name == "face" and part != "apg":
            trained |= train_imaging(data, run, imaging_steps or _IMAGING_STEPS).named_children()
        if part != "imaging":
            make = partial(target_climb, target.sources(), target.samples, run.geometry)
            checkpoint, steps = run.work / f"finders-{target.name}.pt", apg_steps or target.steps
            trained |= train_finders(manifest.signatures, make, checkpoint, _TARGET_BATCH, run, steps).items()
        if part == "all" and RANK == 0:
            _export(manifest, trained, bundle_folder("face"), run, target.data)


def train_for_ticks(data: DataFolder, run: Run, part: str, apg_steps: int | None, imaging_steps: int | None) -> None:
    """As `train_ladder`: a tracker, a checker and a quick reconstructor for the run's bundle, or else for `face`."""
    base = run.out if (run.out / MANIFEST).exists() else bundle_folder("face")
    if not isinstance(manifest := read_manifest(base), LadderManifest) or manifest.targets != ["face"]:
        raise InputError(f"{base} is not a ladder bundle for faces; change --out")
    manifest = manifest.model_copy(update={"tracker": _TRACKING, "checker": _LAST_CHECK, "tick_reconstructor": True})
    trained = dict[str, nn.Module]()
    with run.working(writes=part == "all"):
        if part != "imaging":
            signatures = {"apg": manifest.signatures["tracker"], "checker": manifest.signatures["checker"]}
            make, steps = partial(face_episode, People(data), run.geometry), apg_steps or _TRACKER_STEPS
            finders = train_finders(signatures, make, run.work / "finders.pt", _TRACKER_BATCH, run, steps)
            for finder in finders.values():  # so that its answers are chances again
                bias = finder.get_parameter("exit.bias")
                bias.data -= torch.tensor(TYPICAL_WEIGHTS).log().to(bias)
            trained |= {"tracker": finders["apg"], "checker": finders["checker"]}
        if part != "apg":
            trained["tick-reconstructor"] = train_tick_reconstructor(data, run, imaging_steps or _TICK_STEPS)
        if part == "all" and RANK == 0:
            _export(manifest, trained, base, run, _TRACKER_DATA)
