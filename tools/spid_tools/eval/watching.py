"""The studies of watching one face for many frames."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from spid.core.arrays import Floats, Ints
from spid.core.config import RigName
from spid.core.geometry import Geometry
from spid.core.progress import progress
from spid.sim.evidence.base import Evidence, roughness_slope
from spid.sim.scenes import Still
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings
from spid_tools.eval.portraits import Portrait, open_portrait
from spid_tools.eval.scores import auc_difference, mean_of_means

_PAIRS, _FACES = 100, 10
_STEP, _SWAY = 3, 12  # the most pixels that the moving face goes from one frame to the next, and from where it began
_ITERATIONS, _SMOOTHING = 25, 0.003


class _Swaying(Still):
    """A photo that is shifted between frames. A rigid shift by whole pixels is the attacker's best case."""

    def __init__(self, image: Image.Image, colour: bool, geometry: Geometry) -> None:
        super().__init__(image, colour, geometry)
        self.move(np.zeros(2, int))

    def move(self, offset: Ints) -> None:
        self._picture = np.roll(self.pixels, offset, (1, 2))


def super_resolve(looks: Sequence[tuple[Evidence, Ints]]) -> Floats:
    """The smooth picture that best agrees with every look, each at its known offset, by conjugate gradients."""

    def pull(picture: Floats) -> Floats:
        """Toward the readings, and toward smoothness."""
        agreed = (
            np.roll(evidence.agree(np.roll(picture, offset, (1, 2))), -offset, (1, 2)) for evidence, offset in looks
        )
        result: Floats = sum(own - picture for own in agreed) - _SMOOTHING * roughness_slope(picture)
        return result

    picture = looks[0][0].smoothest()
    at_rest, direction = pull(np.zeros_like(picture)), pull(picture)
    residual = direction
    for _ in range(_ITERATIONS * (len(looks) > 1)):
        curved, size = at_rest - pull(direction), np.vdot(residual, residual)
        step = size / (np.vdot(direction, curved) + 1e-12)
        picture, residual = picture + step * direction, residual - step * curved
        direction = residual + np.vdot(residual, residual) / (size + 1e-12) * direction
    return picture


def _watch(evaluation: Evaluation, portrait: Portrait, marks: Sequence[int], moving: bool) -> Arrays:
    """The evidence after each number of frames, and the `last` published frame."""
    offline, scene, rng = (
        evaluation.offline,
        _Swaying(portrait.image, evaluation.config.colour, evaluation.geometry),
        np.random.default_rng(portrait.clear.sum()),
    )
    offline.show_scene(scene)
    evidence, offset, pictures = offline.gather_evidence(), np.zeros(2, int), Arrays()
    looks = {(0, 0): (evidence, offset)}  # frames at one offset are one look
    for count in range(1, marks[-1] + 1):
        pictures["last"] = offline.take().image
        if count in marks:
            pictures[str(count)] = evidence.image(super_resolve(list(looks.values())))
        if moving:
            scene.move(offset := (offset + rng.integers(-_STEP, _STEP + 1, 2)).clip(-_SWAY, _SWAY))
            place = int(offset[0]), int(offset[1])
            looks[place] = looks.get(place) or (offline.gather_evidence(), offset)
            looks[place][0].listen()
    return pictures


def _similarities(
    evaluation: Evaluation, pairs: Sequence[Sequence[Portrait]], marks: Sequence[int], moving: bool, findings: Findings
) -> Floats:
    """`[mark, pair]`: of the first photo's evidence to the second, clear photo. Also adds those to its own."""
    evaluation, scores = evaluation.with_settings(rig=RigName.IDEAL if moving else RigName.LAB), []
    for watched, other in progress(pairs, f"Watching {'moving' if moving else 'still'} faces"):
        key = "watching", evaluation.camera, marks, moving, watched.clear
        pictures = evaluation.remember(key, partial(_watch, evaluation, watched, marks, moving))
        clear = np.stack([evaluation.embed(photo.clear, photo.landmarks) for photo in (other, watched)])
        scores.append([clear @ evaluation.embed(pictures[str(mark)], watched.landmarks) for mark in marks])
        findings.add_row(
            clear=watched.clear, published=pictures["last"], **{f"{n} frames": pictures[str(n)] for n in marks}
        )
    to_other, to_own = np.transpose(scores)
    name = f"match_{'moving' if moving else 'still'}_over_{marks[-1]}"
    findings.figures |= {f"{name}_after_{mark}": mean_of_means(own) for mark, own in zip(marks, to_own, strict=True)}
    findings.figures[f"{name}_rise"] = mean_of_means(to_own[-1] - to_own[0])
    return np.asarray(to_other)


def seeded_pairs(evaluation: Evaluation, count: int, kinds: Sequence[bool]) -> list[list[Portrait]]:
    """So many pairs, in equal parts of these kinds: of one person, or of two."""
    pairs = evaluation.data.celeba_pairs() if evaluation.tuning else evaluation.data.lfw_pairs()
    shuffled = [pairs[n] for n in np.random.default_rng(0).permutation(len(pairs))]
    chosen = [pair for same in kinds for pair in [p for p in shuffled if p[2] == same][: max(count // len(kinds), 1)]]
    return [[open_portrait(evaluation, path) for path in pair[:2]] for pair in chosen]


def watching(evaluation: Evaluation, moving: bool) -> Findings:
    """The evidence AUC against a clear photo after 1, 10 and 100 frames, and its paired rise.

    A still face is on the `lab` rig. A moving one is on `ideal`, and is attacked by multi-frame super-resolution
    with its exact path known. A match is the judge's cosine between the evidence and the photo itself.
    """
    findings, marks, name = Findings(), (1, 10, 100), "moving" if moving else "still"
    pairs = seeded_pairs(evaluation, min(evaluation.limit or _PAIRS, _PAIRS), (True, False))
    scores, same = _similarities(evaluation, pairs, marks, moving, findings), np.arange(len(pairs)) < len(pairs) / 2
    for mark, own in zip(marks, scores, strict=True):
        findings.add_auc(f"{name}_after_{mark}", own, same)
    findings.figures[f"auc_{name}_rise"] = auc_difference(scores[-1], scores[0], same)
    return findings


def staring(evaluation: Evaluation) -> Findings:
    """The judge's cosine between the evidence and the clear face itself, after 1 and 1,000 frames."""
    findings, marks = Findings(), (1, 1000)
    faces = seeded_pairs(evaluation, min(evaluation.limit or _FACES, _FACES), (True,))
    for moving in (False, True):
        _similarities(evaluation, faces, marks, moving, findings)
    return findings
