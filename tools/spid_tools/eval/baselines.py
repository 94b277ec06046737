"""What spid is compared with, and the checks of the harness itself."""

from dataclasses import replace

import numpy as np
import torch
from skimage.filters import gaussian

from spid.bundles.loading import bundle_folder, first_manifest, read_manifest, read_model, write_bundle
from spid.bundles.manifests import NEVER, Manifest, PaperManifest, Thresholds
from spid.core.arrays import Bytes
from spid.core.config import model_parts
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.portraits import Portrait, judge_pictures, lfw
from spid_tools.eval.scores import auc_difference, mean_of_means, psnr_outside
from spid_tools.train import targets
from spid_tools.train.fitting import fit
from spid_tools.train.paper_lessons import segmentation_lesson
from spid_tools.train.paper_networks import PaperApg
from spid_tools.train.paper_recipe import PRESETS, export_apg, paper_sources

_KS = (1.5, 2, 4, 8, 16)
_LEAKY_PAIRS = 60
EXPECTED = {"auc_check_clear": (0.999, 1), "auc_check_defocus": (0.62, 0.75), "auc_check_leaky_evidence": (0.95, 1)}
"""Where each check must lie, with the default judge on LFW."""


def defocused(picture: Bytes) -> Bytes:
    """The paper's defocus: a 31x31 Gaussian of sigma 16."""
    blurred = gaussian(picture, (16, 16, 0)[: picture.ndim], mode="mirror", truncate=15 / 16, preserve_range=True)
    result: Bytes = np.rint(blurred).astype(np.uint8)
    return result


def baselines(evaluation: Evaluation) -> Findings:
    """An ordinary camera, a defocused lens, and a perfect flat mask over the face."""
    findings, scores = Findings(), []

    def see(portrait: Portrait) -> dict[str, Bytes]:
        scores.append(psnr_outside(blurred := defocused(portrait.truth), portrait.truth, portrait.boxes))
        return {"original": portrait.truth, "defocus": blurred, "flat_mask": portrait.flat_mask}

    judge_pictures(evaluation, findings, see, "Judging baselines")
    findings.figures["psnr_defocus_portraits"] = mean_of_means(scores)
    return findings


def _altered(evaluation: Evaluation, model: str, manifest: Manifest, **replacements: bytes) -> str:
    """A copy of a bundle with another manifest, or other networks."""
    models = {role: read_model(bundle_folder(model) / entry.file) for role, entry in manifest.networks.items()}
    write_bundle(folder := evaluation.work / manifest.name, manifest, models | replacements)
    return str(folder)


def checks(evaluation: Evaluation) -> Findings:
    """The harness on known cases, in colour. The leaky model fills the faces that it finds, but holds nothing."""
    evaluation, findings = evaluation.with_settings(colour=True), Findings()
    known = judge_pictures(evaluation, Findings(), lambda portrait: {"defocus": defocused(portrait.clear)}, "Checking")
    for name in ("clear", "defocus"):
        findings.add_auc(f"check_{name}", known.scores(name, name), known.same)
    thresholds = Thresholds(hold=(NEVER,) * 5, fill=0.2, late=0.2)
    manifest = read_manifest(bundle_folder("face")).model_copy(update={"name": "leaky", "thresholds": thresholds})
    leaky = evaluation.with_settings(model=_altered(evaluation, "face", manifest))
    found = lfw(replace(leaky, limit=min(evaluation.limit or _LEAKY_PAIRS, _LEAKY_PAIRS), wants_evidence=True))
    findings.figures |= {f"auc_check_leaky_{n}": found.figures[f"auc_{n}_both"] for n in ("published", "evidence")}
    return replace(findings, galleries=found.galleries[:2])


def _with_paper_method(evaluation: Evaluation) -> Evaluation:
    """The evaluation itself if its bundle is of the paper's method; or else `paper-face` at the paper's rate."""
    if isinstance(first_manifest(evaluation.config.model), PaperManifest):
        return evaluation
    return evaluation.with_settings(model="paper-face", rate=0.5)


def _compare(evaluation: Evaluation, others: dict[str, Evaluation], title: str) -> Findings:
    """Each variant's AUCs, and its paired difference from the evaluation's own camera."""
    findings, variants = Findings(), {"paper_method": evaluation} | others
    verification = judge_pictures(
        evaluation,
        findings,
        lambda photo: {name: own.capture(photo.image)["published"] for name, own in variants.items()},
        title,
    )
    usual = verification.scores("paper_method", "paper_method")
    for name in others:
        findings.figures[f"auc_{name}_rise"] = auc_difference(verification.scores(name, name), usual, verification.same)
    return findings


def k_sweep(evaluation: Evaluation) -> Findings:
    """Table 5 of the paper: its method with feedback at other intervals."""
    evaluation = _with_paper_method(evaluation)
    others = {f"k_{k:g}": evaluation.with_settings(paper={"k": k}) for k in _KS if k != evaluation.config.paper.k}
    return _compare(evaluation, others, "Sweeping K")


def segmentation(evaluation: Evaluation) -> Findings:
    """Table 4 of the paper: in place of its APG, a U-Net that was trained to find faces in clear pictures."""
    evaluation, preset = _with_paper_method(evaluation), PRESETS["small"]
    torch.manual_seed(0)
    network, target = PaperApg(preset.width, preset.side), targets.faces(evaluation.data, evaluation.work)
    checkpoint, steps = evaluation.work / f"segmentation-{evaluation.attack_steps}.pt", 2 * evaluation.attack_steps
    fit(
        network,
        lambda rng: segmentation_lesson(network, paper_sources(target), evaluation.geometry, rng),
        checkpoint,
        steps=steps,
        rate=3e-3,
        seed=0,
    )
    model = model_parts(evaluation.config.model)[0]
    manifest = read_manifest(bundle_folder(model)).model_copy(update={"name": "segmentation"})
    assert isinstance(manifest, PaperManifest)
    folder = _altered(evaluation, model, manifest, apg=export_apg(network, manifest))
    return _compare(evaluation, {"segmentation": evaluation.with_settings(model=folder)}, "Capturing with segmentation")
