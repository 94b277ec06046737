"""The studies of watching one face for many ticks."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from spid.core.arrays import Floats
from spid.core.config import RigName
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import as_image
from spid.core.progress import progress
from spid.sim.scenes import Still
from spid.testing.offline import OfflineCamera
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings, slug
from spid_tools.eval.portraits import Pair, Portrait, open_portrait
from spid_tools.eval.scores import auc_difference, mean_of_means
from spid_tools.eval.sitter import STILL_PATH, Sitter, wandering_path
from spid_tools.eval.superresolution import SuperResolver

Mark = tuple[float, Literal["s", "frames"]]
"""How long a face has been watched."""

_PAIRS, _FACES = 100, 10
_SETTLED: Mark = 2, "s"  # rises count from here, for the first ticks are coarse everywhere
_MOVING: list[Mark] = [_SETTLED, (30, "s")]
_STILL: list[Mark] = [(1, "frames"), (10, "frames"), _SETTLED, (100, "frames")]
_STARING: list[Mark] = [_SETTLED, (1000, "frames")]
_PATH_S = 180  # longer than any watch, so that the face never jumps back to its first place


def _name(mark: Mark) -> str:
    return slug(f"{mark[0]:g} {mark[1]}")


def _tick(offline: OfflineCamera) -> None:
    """Measure a frame, and make no picture of it. The readings of a dropped frame are evidence too."""
    try:
        offline.camera.expose()
    except CaptureError as error:
        if error.cause == Cause.MODEL:
            raise
        offline.simulator.clock.sleep(offline.camera.rest_s)


def _watch(evaluation: Evaluation, portrait: Portrait, marks: Sequence[Mark], moving: bool) -> Arrays:
    """The `scene`, and the evidence at each mark."""
    offline = evaluation.ticking
    config, clock = offline.simulator.config, offline.simulator.clock
    path = wandering_path(_PATH_S, np.random.default_rng(portrait.clear.sum())) if moving else STILL_PATH
    sitter = Sitter(Still(portrait.image, config.colour, config.geometry).pixels, portrait.box, path)
    pictures, waiting = {"scene": as_image(sitter.picture(0) / 255)}, list(marks)
    offline.show_scene(sitter)
    resolver, start_s = SuperResolver(offline.simulator, sitter), clock.now()
    while waiting:
        _tick(offline)
        watched = {"s": clock.now() - start_s, "frames": offline.camera.seq}
        for mark in [mark for mark in waiting if watched[mark[1]] >= mark[0]]:
            pictures[_name(mark)] = resolver.picture()
            waiting.remove(mark)
    return pictures


def _similarities(
    evaluation: Evaluation, pairs: Sequence[Sequence[Portrait]], marks: list[Mark], moving: bool, findings: Findings
) -> Floats:
    """`[mark, pair]`: of the first photo's evidence to the second, clear photo. Also adds those to its own."""
    evaluation = evaluation.with_settings(rig=RigName.IDEAL if moving else RigName.LAB, paper={"binary": True})
    kind, names, scores = "moving" if moving else "still", [_name(mark) for mark in marks], []
    for watched, other in progress(pairs, f"Watching {kind} faces"):
        key = "watching", evaluation.camera, marks, moving, watched.clear
        pictures = evaluation.remember(key, partial(_watch, evaluation, watched, marks, moving))
        clear = np.stack([evaluation.embed(photo.clear, photo.landmarks) for photo in (other, watched)])
        scores.append([clear @ evaluation.embed(pictures[name], watched.landmarks) for name in names])
        findings.add_row(**pictures)
    to_other, to_own = np.transpose(scores)
    prefix = f"match_{kind}_over_{names[-1]}"
    findings.figures |= {f"{prefix}_after_{name}": mean_of_means(own) for name, own in zip(names, to_own, strict=True)}
    rises = to_own[-1] - to_own[marks.index(_SETTLED)]
    findings.figures[f"{prefix}_rise"] = mean_of_means(rises) | {"faces": len(pairs)}
    return np.asarray(to_other)


def seeded_pairs(evaluation: Evaluation, count: int, kinds: Sequence[bool]) -> list[list[Portrait]]:
    """So many pairs, in equal parts of one person or of two. No first photo comes twice if that can be helped."""
    pairs = evaluation.data.celeba_pairs() if evaluation.tuning else evaluation.data.lfw_pairs()
    shuffled, chosen = [pairs[n] for n in np.random.default_rng(0).permutation(len(pairs))], list[Pair]()
    for same in kinds:
        distinct = {pair[0]: pair for pair in shuffled if pair[2] == same}
        unused_first = sorted(distinct.values(), key=lambda pair: any(pair[0] == other[0] for other in chosen))
        chosen += unused_first[: max(count // len(kinds), 1)]
    return [[open_portrait(evaluation, path) for path in pair[:2]] for pair in chosen]


def watching(evaluation: Evaluation, moving: bool) -> Findings:
    """What multi-frame super-resolution makes of every tick's readings, with the face's exact path known.

    A still face is on the `lab` rig. One that moves, stops and moves again is on `ideal`. A match is the judge's cosine
    between the evidence and the photo itself, and an AUC is against another, clear photo. Rises are paired, from 2 s.
    """
    findings, (marks, kind) = Findings(), (_MOVING, "moving") if moving else (_STILL, "still")
    pairs = seeded_pairs(evaluation, min(evaluation.limit or _PAIRS, _PAIRS), (True, False))
    scores, same = _similarities(evaluation, pairs, marks, moving, findings), np.arange(len(pairs)) < len(pairs) / 2
    for mark, own in zip(marks, scores, strict=True):
        findings.add_auc(f"{kind}_after_{_name(mark)}", own, same)
    findings.figures[f"auc_{kind}_rise"] = auc_difference(scores[-1], scores[marks.index(_SETTLED)], same)
    return findings


def staring(evaluation: Evaluation) -> Findings:
    """The judge's cosine between the evidence and the clear face itself, after 2 s and after 1,000 ticks."""
    findings = Findings()
    faces = seeded_pairs(evaluation, min(evaluation.limit or _FACES, _FACES), (True,))
    for moving in (False, True):
        _similarities(evaluation, faces, _STARING, moving, findings)
    return findings
