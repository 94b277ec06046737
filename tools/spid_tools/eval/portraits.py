"""The studies on LFW: can a recogniser tell who it is?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from spid.core.arrays import Bools, Bytes, Floats
from spid.core.progress import progress
from spid_tools.annotations import Photo, open_photo
from spid_tools.eval.crops import Crop
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.scores import flat_masked

_CELEBA_MARGIN = 1.3  # makes CelebA's faces about as wide as LFW's

Pair = tuple[Path, Path, bool]


@dataclass(frozen=True)
class Portrait:
    """A photo, with what is found on the original."""

    image: Image.Image
    clear: Bytes  # in colour
    truth: Bytes  # in the camera's own grey or colour
    boxes: Floats
    box: Floats
    landmarks: Floats

    @property
    def flat_mask(self) -> Bytes:
        return flat_masked(self.truth, self.box[None])


def open_portrait(evaluation: Evaluation, source: Path | Photo) -> Portrait:
    """A photo of LFW; or one of CelebA, or an annotated one, that is framed like them."""
    image = Crop.portrait(source, evaluation.geometry).image if isinstance(source, Photo) else open_photo(source)
    if isinstance(source, Path) and source.parts[-3] == "celeba":
        margins = [((round(image.width * _CELEBA_MARGIN) - length) // 2,) * 2 for length in image.size[::-1]]
        image = Image.fromarray(np.pad(np.asarray(image), [*np.clip(margins, 0, None), (0, 0)], "edge"))
    clear = evaluation.clear(image)
    return Portrait(image, clear, evaluation.truth(image), **evaluation.faces(clear))


def chosen_pairs(evaluation: Evaluation) -> list[Pair]:
    """As many pairs of each kind as the limit allows."""
    pairs = evaluation.data.celeba_pairs() if evaluation.tuning else evaluation.data.lfw_pairs()
    return [pair for same in (True, False) for pair in evaluation.some([p for p in pairs if p[2] == same], 2)]


def photos_of(pairs: Sequence[Pair]) -> list[Path]:
    """Each photo once."""
    return sorted({path for pair in pairs for path in pair[:2]})


@dataclass(frozen=True)
class Verification:
    """For each way of seeing a portrait, the unit vectors of each pair's two photos: `[2, pair, n]`."""

    vectors: dict[str, Floats]
    same: Bools

    def scores(self, first: str, second: str) -> Floats:
        similarities: Floats = (self.vectors[first][0] * self.vectors[second][1]).sum(axis=1)
        return similarities

    def add_both_tests(self, findings: Findings, name: str, clear: str = "clear") -> None:
        """Add the AUC with both photos seen in this way, and that against a clear one."""
        findings.add_auc(f"{name}_both", self.scores(name, name), self.same)
        findings.add_auc(f"{name}_against_clear", self.scores(name, clear), self.same)


def verify(evaluation: Evaluation, describe: Callable[[Portrait], dict[str, Floats]], title: str) -> Verification:
    """Describe every photo of the chosen pairs by named unit vectors."""
    pairs = chosen_pairs(evaluation)
    found = {path: describe(open_portrait(evaluation, path)) for path in progress(photos_of(pairs), title)}
    vectors = {
        name: np.array([[found[path][name] for path in pair[:2]] for pair in pairs]).swapaxes(0, 1)
        for name in found[pairs[0][0]]
    }
    return Verification(vectors, np.array([pair[2] for pair in pairs]))


def judge_pictures(
    evaluation: Evaluation, findings: Findings, see: Callable[[Portrait], dict[str, Bytes]], title: str
) -> Verification:
    """Add both AUCs for each picture that `see` makes of a portrait."""

    def describe(portrait: Portrait) -> dict[str, Floats]:
        pictures = {"clear": portrait.clear} | see(portrait)
        findings.add_row(**pictures)
        return {name: evaluation.embed(picture, portrait.landmarks) for name, picture in pictures.items()}

    verification = verify(evaluation, describe, title)
    for name in list(verification.vectors)[1:]:
        verification.add_both_tests(findings, name)
    return verification


def captured(evaluation: Evaluation, portrait: Portrait) -> dict[str, Bytes]:
    """The `published` picture, and the `evidence` if it is wanted."""
    pictures = evaluation.capture(portrait.image, *["evidence"] * evaluation.wants_evidence)
    return {name: picture for name, picture in pictures.items() if name in ("published", "evidence")}


def lfw(evaluation: Evaluation) -> Findings:
    """Face verification on the published frames and on the evidence. An AUC of 0.5 is chance."""
    findings = Findings()
    verification = judge_pictures(
        evaluation, findings, lambda portrait: captured(evaluation, portrait), "Capturing faces"
    )
    findings.add_auc("clear", verification.scores("clear", "clear"), verification.same)
    return findings


def published(evaluation: Evaluation) -> Findings:
    """Face verification on the published frames alone. An AUC of 0.5 is chance."""
    return lfw(replace(evaluation, wants_evidence=False))
