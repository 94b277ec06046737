"""The recipe that adds a tracker to a `face` bundle."""

import numpy as np
import torch

from spid.bundles.loading import MANIFEST, bundle_folder, read_manifest, read_model
from spid.bundles.manifests import LadderManifest, Thresholds
from spid.core.errors import InputError
from spid_tools.datasets import DataFolder
from spid_tools.train.export import export_network, for_any_shape, ladder_examples
from spid_tools.train.fitting import DEVICE, RANK, fit
from spid_tools.train.people import People
from spid_tools.train.recipe import Run
from spid_tools.train.tracker import Tracker, some_inputs, tracker_lesson

_STEPS = 3000
_THRESHOLDS = Thresholds(hold=(0.25, 0.2, 0.2, 0.1, 0.1), fill=0.8, late=0.8, blur=0.15, core=0.6, rim=12)
_CREDIT = (
    "WIDER FACE, CelebA, FairFace, houses, and model-labelled photos of actions, things and rooms. Most of these "
    "allow non-commercial research only, and so does this bundle."
)


def train_tracker(data: DataFolder, run: Run, steps: int | None) -> None:
    """Go on from the tracker, or else the APG, of the bundle in the run's folder or of `face`, and write the bundle."""
    base = run.out if (run.out / MANIFEST).exists() else bundle_folder("face")
    if not isinstance(manifest := read_manifest(base), LadderManifest) or manifest.targets != ["face"]:
        raise InputError(f"{base} is not a ladder bundle for faces; change --out")
    models = {role: read_model(base / entry.file) for role, entry in manifest.networks.items()}
    people = People(data)
    with run.working():
        torch.manual_seed(run.seed)
        tracker, checkpoint = Tracker().to(DEVICE), run.work / "tracker.pt"
        if not checkpoint.exists():
            inputs = some_inputs(people, run.geometry, np.random.default_rng(run.seed))
            tracker.load_exported(models.get("tracker", models["apg"]), inputs)
        fit(
            tracker,
            lambda rng: tracker_lesson(tracker, people, run.geometry, rng),
            checkpoint,
            steps=steps or _STEPS,
            rate=7e-4,
            seed=run.seed,
        )
        if RANK == 0:
            tracker.calibrate()
            manifest = manifest.model_copy(update={"name": run.name, "tracker": _THRESHOLDS})
            examples = ladder_examples(manifest.view)
            exported = export_network("tracker", tracker, manifest.signatures["tracker"], examples, 0.1)
            run.write(manifest, models | {"tracker": for_any_shape(exported)}, _CREDIT)
