"""What spid is compared with, and the checks of the harness itself."""

from dataclasses import replace

import numpy as np
import torch
from skimage.filters import gaussian

from spid.arrays import Bytes
from spid.config import model_parts
from spid.imaging.bundle import bundle_folder, first_manifest, read_manifest, read_model, write_bundle
from spid.imaging.manifests import NEVER, Manifest, PaperManifest, Thresholds
from spid.tools.eval.lab import Findings, Lab
from spid.tools.eval.portraits import Portrait, judge_pictures, lfw
from spid.tools.eval.scores import auc_difference, mean_of_means, psnr_outside
from spid.tools.train import targets
from spid.tools.train.fitting import fit
from spid.tools.train.paper_lessons import segmentation_lesson
from spid.tools.train.paper_networks import PaperApg
from spid.tools.train.paper_recipe import PRESETS, export_apg, paper_sources

_KS = (1.5, 2, 4, 8, 16)
_LEAKY_PAIRS = 60
EXPECTED = {"auc_check_clear": (0.999, 1), "auc_check_defocus": (0.62, 0.75), "auc_check_leaky_evidence": (0.95, 1)}
"""Where each check must lie, with the default judge on LFW."""


def defocused(picture: Bytes) -> Bytes:
    """The paper's defocus: a 31x31 Gaussian of sigma 16."""
    blurred = gaussian(picture, (16, 16, 0)[: picture.ndim], mode="mirror", truncate=15 / 16, preserve_range=True)
    result: Bytes = np.rint(blurred).astype(np.uint8)
    return result


def baselines(lab: Lab) -> Findings:
    """An ordinary camera, a defocused lens, and a perfect flat mask over the face."""
    findings, scores = Findings(), []

    def see(portrait: Portrait) -> dict[str, Bytes]:
        scores.append(psnr_outside(blurred := defocused(portrait.truth), portrait.truth, portrait.boxes))
        return {"original": portrait.truth, "defocus": blurred, "flat_mask": portrait.flat_mask}

    judge_pictures(lab, findings, see, "Judging baselines")
    findings.figures["psnr_defocus_portraits"] = mean_of_means(scores)
    return findings


def _altered(lab: Lab, model: str, manifest: Manifest, **replacements: bytes) -> str:
    """A copy of a bundle with another manifest, or other networks."""
    models = {role: read_model(bundle_folder(model) / entry.file) for role, entry in manifest.networks.items()}
    write_bundle(folder := lab.work / manifest.name, manifest, models | replacements)
    return str(folder)


def checks(lab: Lab) -> Findings:
    """The harness on known cases, in colour. The leaky model fills the faces that it finds, but holds nothing."""
    lab, findings = lab.with_settings(colour=True), Findings()
    known = judge_pictures(lab, Findings(), lambda portrait: {"defocus": defocused(portrait.clear)}, "Checking")
    for name in ("clear", "defocus"):
        findings.add_auc(f"check_{name}", known.scores(name, name), known.same)
    thresholds = Thresholds(hold=(NEVER,) * 5, fill=0.2, late=0.2)
    manifest = read_manifest(bundle_folder("face")).model_copy(update={"name": "leaky", "thresholds": thresholds})
    leaky = lab.with_settings(model=_altered(lab, "face", manifest))
    found = lfw(replace(leaky, limit=min(lab.limit or _LEAKY_PAIRS, _LEAKY_PAIRS), wants_evidence=True))
    findings.figures |= {f"auc_check_leaky_{n}": found.figures[f"auc_{n}_both"] for n in ("published", "evidence")}
    return replace(findings, galleries=found.galleries[:2])


def _with_paper_method(lab: Lab) -> Lab:
    """The lab itself if its bundle is of the paper's method; or else `paper-face` at the paper's rate."""
    if isinstance(first_manifest(lab.config.model), PaperManifest):
        return lab
    return lab.with_settings(model="paper-face", rate=0.5)


def _compare(lab: Lab, others: dict[str, Lab], title: str) -> Findings:
    """Each variant's AUCs, and its paired difference from the lab's own camera."""
    findings, labs = Findings(), {"paper_method": lab} | others
    verification = judge_pictures(
        lab, findings, lambda photo: {name: own.capture(photo.image)["published"] for name, own in labs.items()}, title
    )
    usual = verification.scores("paper_method", "paper_method")
    for name in others:
        findings.figures[f"auc_{name}_rise"] = auc_difference(verification.scores(name, name), usual, verification.same)
    return findings


def k_sweep(lab: Lab) -> Findings:
    """Table 5 of the paper: its method with feedback at other intervals."""
    lab = _with_paper_method(lab)
    others = {f"k_{k:g}": lab.with_settings(paper={"k": k}) for k in _KS if k != lab.config.paper.k}
    return _compare(lab, others, "Sweeping K")


def segmentation(lab: Lab) -> Findings:
    """Table 4 of the paper: in place of its APG, a U-Net that was trained to find faces in clear pictures."""
    lab, preset = _with_paper_method(lab), PRESETS["small"]
    torch.manual_seed(0)
    network, target = PaperApg(preset.width, preset.side), targets.faces(lab.data, lab.work)
    checkpoint, steps = lab.work / f"segmentation-{lab.attack_steps}.pt", 2 * lab.attack_steps
    fit(
        network,
        lambda rng: segmentation_lesson(network, paper_sources(target), rng),
        checkpoint,
        steps=steps,
        rate=3e-3,
        seed=0,
    )
    model = model_parts(lab.config.model)[0]
    manifest = read_manifest(bundle_folder(model)).model_copy(update={"name": "segmentation"})
    assert isinstance(manifest, PaperManifest)
    folder = _altered(lab, model, manifest, apg=export_apg(network, manifest))
    return _compare(lab, {"segmentation": lab.with_settings(model=folder)}, "Capturing with segmentation")
