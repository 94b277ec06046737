"""The attackers who hold the evidence, and reconstruct it in their own way."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

from spid.core.arrays import Bytes, Floats
from spid.policies.paper import in_any_colour
from spid.sim.evidence.base import Evidence
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings
from spid_tools.eval.portraits import Portrait, judge_pictures
from spid_tools.eval.scores import auc_difference
from spid_tools.train.fitting import tensor
from spid_tools.train.paper_recipe import PRESETS, train_reconstructor

Denoiser = Callable[[Floats], Floats]


def _admm(evidence: Evidence, start: Floats, denoisers: Sequence[Denoiser]) -> Bytes:
    """Alternate between a prior and the readings."""
    fitted, multiplier = start, np.zeros_like(start)
    for denoise in denoisers:
        picture = denoise(fitted + multiplier).astype(np.float32)
        multiplier += fitted - picture
        fitted = evidence.agree(picture - multiplier)
    return evidence.image(evidence.agree(picture))


def _total_variation(weight: float, picture: Floats) -> Floats:
    result: Floats = denoise_tv_chambolle(picture, weight, max_num_iter=8, channel_axis=0)
    return result


def _non_local_means(strength: float, picture: Floats) -> Floats:
    result: Floats = denoise_nl_means(picture, 5, 3, strength, channel_axis=0).reshape(picture.shape)
    return result


@torch.no_grad()
def _learned(prior: torch.nn.Module, rate: float, picture: Floats) -> Floats:
    def network(picture: Floats, coverage: Floats) -> Floats:
        return np.asarray(prior(tensor(picture[None]), tensor(coverage[None]))[0].cpu())

    return in_any_colour(network, picture, np.full_like(picture[:1], rate))


def solvers(evaluation: Evaluation) -> Findings:
    """ADMM with total variation, with non-local means as a plug-in, and with an ADMM-CSNet that never saw a mask.

    Each excess is over the judge's AUC on a perfect flat mask, against a clear photo.
    """
    preset = replace(PRESETS["small"], reconstructor_steps=evaluation.attack_steps)
    (folder := evaluation.work / f"unjoint-{evaluation.attack_steps}").mkdir(exist_ok=True)
    network = train_reconstructor(evaluation.data, folder, preset, 0)
    priors: dict[str, list[Denoiser]] = {
        "admm_tv": [partial(_total_variation, weight) for weight in np.geomspace(0.1, 0.02, 12)],
        "plug_and_play": [partial(_non_local_means, strength) for strength in np.geomspace(0.08, 0.02, 6)],
        "not_jointly_trained": [partial(_learned, prior, evaluation.config.rate) for prior in network.priors],
    }

    def attack(portrait: Portrait) -> Arrays:
        evidence = evaluation.shoot(portrait.image)[1]
        start = evidence.smoothest()
        return {"smoothest": evidence.image(start)} | {
            name: _admm(evidence, start, own) for name, own in priors.items()
        }

    def see(portrait: Portrait) -> dict[str, Bytes]:
        key = "solvers", evaluation.camera, evaluation.attack_steps, portrait.clear
        return evaluation.remember(key, partial(attack, portrait)) | {"flat_mask": portrait.flat_mask}

    findings = Findings()
    found = judge_pictures(evaluation, findings, see, "Reconstructing evidence")
    flat = found.scores("flat_mask", "clear")
    for name in ("smoothest", *priors):
        findings.figures[f"excess_{name}"] = auc_difference(found.scores(name, "clear"), flat, found.same)
    return findings
