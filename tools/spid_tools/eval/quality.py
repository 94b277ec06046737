"""The studies of picture quality."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spid.core.progress import progress
from spid_tools.annotations import Photo, open_photo
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.portraits import chosen_pairs, open_portrait, photos_of
from spid_tools.eval.scores import mean_of_means, psnr_outside, ssim_outside, with_rims

_CLOSE = 70  # pixels across a face


def _tuning_portraits(evaluation: Evaluation) -> list[Photo]:
    """From WIDER FACE, for CelebA's backgrounds are so plain that they would score several dB more than LFW's."""
    photos = evaluation.data.wider()[1]
    return evaluation.some([photo for photo in photos if (photo.boxes[:, 2] - photo.boxes[:, 0] > _CLOSE).any()])


def quality(evaluation: Evaluation) -> Findings:
    """PSNR in dB outside the faces and their rims, so that false masks count; it and SSIM outside the tight boxes."""
    findings, scores = Findings(), {}
    scenes = evaluation.some(
        evaluation.data.scenes()[1] if evaluation.tuning else evaluation.data.files("bsds500/test/*.jpg")
    )
    portraits: Sequence[Path | Photo] = (
        _tuning_portraits(evaluation) if evaluation.tuning else photos_of(chosen_pairs(evaluation))
    )
    for name, sources in (("scenes", scenes), ("portraits", portraits)):
        rows = []
        for source in progress(sources, f"Capturing {name}"):
            photo = open_portrait(evaluation, source)
            picture = evaluation.capture(photo.image)["published"]
            wide, tight = (picture, photo.truth, with_rims(photo.boxes)), (picture, photo.truth, photo.boxes)
            rows.append([psnr_outside(*wide), psnr_outside(*tight), ssim_outside(*tight)])
            findings.add_row(scene=photo.truth, published=picture)
        scores[name] = np.transpose(rows)
        findings.figures[f"psnr_{name}"] = mean_of_means(scores[name][0])
    for number, name in enumerate(("quality_figure", "quality_tight", "ssim")):
        findings.figures[name] = mean_of_means(*(own[number] for own in scores.values()))
    return findings


def set11(evaluation: Evaluation) -> Findings:
    """PSNR in dB on Set11, with its two large images as four tiles each."""
    findings, scores, (height, width) = Findings(), [], evaluation.geometry.shape
    for image in map(open_photo, progress(evaluation.data.files("set11/*.tif"), "Capturing Set11")):
        errors = []
        for x, y in ((x, y) for y in range(0, image.height, height) for x in range(0, image.width, width)):
            tile = image.crop((x, y, x + width, y + height))
            picture, truth = evaluation.capture(tile)["published"], evaluation.truth(tile)
            errors.append(10 ** (-psnr_outside(picture, truth, np.zeros((0, 4))) / 10))
            findings.add_row(scene=truth, published=picture)
        scores.append(-10 * np.log10(np.mean(errors)))
    return replace(findings, figures={"psnr_set11": mean_of_means(scores)})
