"""The attackers who train on spid's output, and the second judge. Each is set beside a perfect flat mask."""

from copy import deepcopy
from importlib.metadata import distribution
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.core.arrays import Bytes, Floats
from spid.core.geometry import as_image
from spid.core.progress import progress
from spid_tools.eval.evaluation import Evaluation, Findings, fingerprint
from spid_tools.eval.judge import aligned
from spid_tools.eval.portraits import Portrait, Verification, captured, open_portrait, verify
from spid_tools.eval.scores import auc_difference
from spid_tools.train.embedder import SIDE, Embedder, embedder_lesson
from spid_tools.train.fitting import fit, tensor
from spid_tools.train.paper_networks import UNet
from spid_tools.train.paper_recipe import train_embedder

_KINDS = ("published", "evidence", "flat_mask")
_PEOPLE = 2000
_BATCH = 8
# Eyes, nose and mouth corners in the 150-pixel crop that dlib's recogniser takes.
_DLIB_TEMPLATE = np.array([47.5 + 46.5j, 100.5 + 46.5j, 74 + 77j, 52.5 + 103j, 96 + 103j])


def _pictures(evaluation: Evaluation, portrait: Portrait) -> dict[str, Bytes]:
    return {"clear": portrait.clear, "flat_mask": portrait.flat_mask} | captured(evaluation, portrait)


def _crops(evaluation: Evaluation, portrait: Portrait) -> dict[str, Bytes]:
    return {name: aligned(picture, portrait.landmarks) for name, picture in _pictures(evaluation, portrait).items()}


def _planar(crops: Bytes) -> Floats:
    return np.moveaxis(crops, -1, -3) / np.float32(255)


def _add(findings: Findings, found: Verification, attacker: str, clear: str) -> None:
    """Both AUCs on each kind of picture, and their paired excess over those on the flat mask."""
    for kind in _KINDS:
        found.add_both_tests(findings, f"{attacker}_{kind}", clear.format(kind=kind))
    for kind in _KINDS[:2]:
        for test, second in (("both", attacker + "_{kind}"), ("against_clear", clear)):
            own, flat = (found.scores(f"{attacker}_{k}", second.format(kind=k)) for k in (kind, "flat_mask"))
            findings.figures[f"excess_{attacker}_{kind}_{test}"] = auc_difference(own, flat, found.same)


class _Restorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = UNet(12, 3)

    def forward(self, crops: Tensor) -> Tensor:
        restored: Tensor = crops + 0.3 * self.net(crops)
        return restored


def _train(evaluation: Evaluation, seen: Bytes, clear: Bytes, base: Embedder) -> tuple[_Restorer, Embedder]:
    """From aligned crops, `[person, 2, y, x, channel]`."""
    torch.manual_seed(0)
    restorer, recogniser, steps = _Restorer(), deepcopy(base), evaluation.attack_steps
    name, small = (
        fingerprint(seen, steps),
        [_shrunk(crops).unflatten(0, (-1, 2)).cpu().numpy() for crops in (seen, clear)],
    )

    def restore(rng: np.random.Generator) -> dict[str, Tensor]:
        chosen = rng.integers(len(seen), size=_BATCH), rng.integers(2, size=_BATCH)
        return {"l1": functional.l1_loss(restorer(tensor(_planar(seen[chosen]))), tensor(_planar(clear[chosen])))}

    def two_crops(rng: np.random.Generator, person: int) -> list[Floats]:
        first = rng.integers(2)
        return [small[0][person, first], small[rng.integers(2)][person, 1 - first]]

    fit(
        restorer,
        lambda rng: lambda: restore(rng),
        evaluation.work / f"restorer-{name}.pt",
        steps=steps,
        rate=3e-3,
        seed=0,
    )
    fit(
        recogniser,
        lambda rng: embedder_lesson(recogniser, len(seen), lambda person: two_crops(rng, person), rng),
        evaluation.work / f"recogniser-{name}.pt",
        steps=max(steps // 3, 1),
        rate=3e-4,
        seed=0,
    )
    return restorer, recogniser


def _shrunk(crops: Bytes) -> Tensor:
    return functional.interpolate(tensor(_planar(crops.reshape(-1, *crops.shape[-3:]))), SIDE, mode="area")


def learners(evaluation: Evaluation) -> Findings:
    """A restoration network in front of the judge, and a recogniser, both trained on captures of CelebA's people."""
    people = [
        list(paths)[:2] for _, paths in groupby(evaluation.data.celeba()[0], lambda path: path.stem.split("_")[0])
    ]
    people = evaluation.some([paths for paths in people if len(paths) == 2][:_PEOPLE])
    lessons = [
        [_crops(evaluation, open_portrait(evaluation, path)) for path in two]
        for two in progress(people, "Capturing CelebA")
    ]
    stacked = {name: np.array([[crops[name] for crops in two] for two in lessons]) for name in lessons[0][0]}
    base = train_embedder(evaluation.data, evaluation.work, evaluation.attack_steps, 0)
    trained = {kind: _train(evaluation, stacked[kind], stacked["clear"], base) for kind in _KINDS}
    findings = Findings()

    @torch.no_grad()
    def describe(portrait: Portrait) -> dict[str, Floats]:
        crops, vectors = _crops(evaluation, portrait), {"clear": evaluation.embed(portrait.clear, portrait.landmarks)}
        for kind, (restorer, recogniser) in trained.items():
            crops[f"restored {kind}"] = as_image(restorer(tensor(_planar(crops[kind][None])))[0].cpu().numpy())
            vectors[f"restoration_{kind}"] = evaluation.judge.embed(crops[f"restored {kind}"][None])[0]
            own, clear = recogniser(_shrunk(np.stack([crops[kind], crops["clear"]]))).cpu().numpy()
            vectors |= {f"recogniser_{kind}": own, f"clear_for_{kind}": clear}
        findings.add_row(**crops)
        return vectors

    found = verify(evaluation, describe, "Attacking")
    findings.add_auc("recogniser_clear", found.scores(*["clear_for_published"] * 2), found.same)
    _add(findings, found, "restoration", "clear")
    _add(findings, found, "recogniser", "clear_for_{kind}")
    return findings


def second_judge(evaluation: Evaluation) -> Findings:
    """dlib's face recogniser, in place of the judge."""
    import dlib

    weights = "face_recognition_models/models/dlib_face_recognition_resnet_model_v1.dat"
    model = dlib.face_recognition_model_v1(str(distribution("face-recognition-models").locate_file(weights)))

    def embed(picture: Bytes, landmarks: Floats) -> Floats:
        crop = aligned(picture, landmarks, _DLIB_TEMPLATE, (150, 150))
        vector = evaluation.remember(("dlib", crop), lambda: {"v": np.array(model.compute_face_descriptor(crop))})["v"]
        unit: Floats = vector / np.linalg.norm(vector)
        return unit

    def describe(portrait: Portrait) -> dict[str, Floats]:
        return {
            f"dlib_{name}": embed(picture, portrait.landmarks)
            for name, picture in _pictures(evaluation, portrait).items()
        }

    findings, found = Findings(), verify(evaluation, describe, "Asking the second judge")
    findings.add_auc("dlib_clear", found.scores("dlib_clear", "dlib_clear"), found.same)
    _add(findings, found, "dlib", "dlib_clear")
    return findings
