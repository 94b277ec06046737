"""Runs the clips, and pools their moments."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from PIL import Image

from spid.core.arrays import Bytes, Floats
from spid.core.errors import InputError
from spid.core.progress import progress
from spid.sim.cutouts import ADMIRAL, ASTRONAUT
from spid_tools.clips import write_visit
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.motion.footage import Truth, newest, watch_live, watch_mirrors, watch_ordinary
from spid_tools.eval.motion.people import PeopleFinder
from spid_tools.eval.motion.scoring import LEAD_IN_S, Scores, exposed_faces, moments_of, score, time_to_clear
from spid_tools.eval.scores import Figure, exact, pooled_mean

_TRUE_PERSON, _KEPT_PERSON = 0.5, 0.3  # scores
_LEAST_FACE = 12  # pixels across
_VISITS = list(product(("4-rocket.jpg", "2-coffee.jpg"), (ASTRONAUT, ADMIRAL)))
_VISIT_S, _EMPTY_S = 4, 10


class _Judges:
    """Their boxes are stored, so a clip's truth is labelled only once."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._people = PeopleFinder(
            evaluation.data.files("detectors/yolox_nano.onnx")[0], evaluation.config.runtime.threads
        )

    def people(self, threshold: float, picture: Bytes) -> Floats:
        key = "people", threshold, picture
        return self._evaluation.remember(key, lambda: {"boxes": self._people(picture, threshold)})["boxes"]

    def faces(self, picture: Bytes) -> Floats:
        def find() -> dict[str, Floats]:
            image = Image.fromarray(picture).convert("RGB")
            return {
                "boxes": self._evaluation.find_faces(
                    np.asarray(image.resize((2 * image.width, 2 * image.height)))
                ).boxes
                / 2
            }

        return self._evaluation.remember(("faces enlarged", picture), find)["boxes"]

    def true_faces(self, picture: Bytes) -> Floats:
        boxes = self.faces(picture)
        return np.asarray(boxes[boxes[:, 2] - boxes[:, 0] >= _LEAST_FACE])


def _figures(clips: Sequence[Scores]) -> dict[str, Figure]:
    """Neighbouring moments are alike, so intervals resample whole clips."""

    def values(name: str) -> list[list[float]]:
        return [clip.get(name, []) for clip in clips]

    nouns = {"people_kept": "people", "faces_found": "faces", "faces_exposed": "faces"}
    names = "people_kept", "db_on_people", "frames_a_second", "grey", "faces_found", "faces_exposed"
    figures = {name: pooled_mean(values(name), nouns.get(name, "moments")) for name in names if any(values(name))}
    return figures | {
        "grey_most": exact(max(map(max, values("grey")))),
        "longest_gap_s": exact(max(map(max, values("gap_s")))),
    }


def _add_times_to_clear(findings: Findings, evaluation: Evaluation, judges: _Judges) -> None:
    times_s, config = defaultdict(list), evaluation.config
    for room, person in progress(evaluation.some(_VISITS), "Watching people leave"):
        write_visit(path := evaluation.work / "visit.mkv", room, person, LEAD_IN_S, _VISIT_S, _EMPTY_S)
        truth = Truth.read(path, config)
        changes = [np.atleast_3d(picture != truth.pictures[0]).any(axis=-1) for picture in truth.pictures]
        left_s = float(truth.times_s[np.flatnonzero(np.any(changes, axis=(1, 2)))[-1] + 1])
        cameras = {"": watch_live(config, path, truth.length_s), "ordinary_": watch_ordinary(truth, judges.faces)}
        for prefix, shots in cameras.items():
            times_s[prefix].append([time_to_clear(truth, shots, left_s, np.any(changes, axis=0))])
        findings.galleries.append({"room": truth.pictures[0], "after a visit": cameras[""][-1].image})
    findings.figures |= {f"{prefix}time_to_clear_s": pooled_mean(own, "clips") for prefix, own in times_s.items()}


def motion(evaluation: Evaluation) -> Findings:
    """What a subscriber has in hand while people move, in real time, beside an ordinary camera.

    People and faces are model-labelled. Anything else that runs on this machine lowers the figures.
    """
    config, judges, findings = evaluation.config, _Judges(evaluation), Findings()
    paths = evaluation.some(evaluation.data.rooms(evaluation.tuning))
    clips: dict[str, list[Scores]] = defaultdict(list)
    for path in progress(paths, "Watching rooms"):
        truth = Truth.read(path, config)
        moments = moments_of(truth, partial(judges.people, _TRUE_PERSON), judges.true_faces)
        if not moments:
            raise InputError(f"{path} ends within its lead-in; hold its first picture for {LEAD_IN_S} s before it")
        cameras = {"": watch_live(config, path, truth.length_s), "ordinary_": watch_ordinary(truth, judges.faces)}
        for prefix, shots in cameras.items():
            clips[prefix].append(score(truth, moments, shots, partial(judges.people, _KEPT_PERSON), judges.faces))
        clips[""][-1]["faces_exposed"] = exposed_faces(moments, *watch_mirrors(config, path, truth.length_s))
        now_s = moments[len(moments) // 2].seconds
        in_hand = (shots[max(newest([s.published_s for s in shots], now_s), 0)].image for shots in cameras.values())
        findings.add_row(truth=truth.at(now_s), **dict(zip(("published", "ordinary"), in_hand, strict=True)))
    for prefix, own in clips.items():
        findings.figures |= {prefix + name: figure for name, figure in _figures(own).items()}
    _add_times_to_clear(findings, evaluation, judges)
    return findings
