"""The studies of ticks in which little moves: how soon a room is sharp, and what becomes of someone who keeps still."""

from collections import defaultdict
from contextlib import closing
from itertools import pairwise

import numpy as np
from PIL import Image

from spid.core.arrays import Floats
from spid.core.geometry import Geometry, as_image
from spid.core.progress import progress
from spid.sim.cutouts import ADMIRAL, ASTRONAUT, Person
from spid.sim.evidence.gathering import PitchRecord
from spid.sim.scenes import Animation, Still, Video
from spid.sim.stage import Stage, Walk
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.motion.scoring import LEAD_IN_S, NO_LIGHT
from spid_tools.eval.scores import (
    exact,
    features_of,
    inside,
    mean_of_means,
    psnr_outside,
    psnr_within,
    samples_across,
    with_rims,
)

_SETTLING_S = 3, 10
_ARRIVAL_S, _SITTING_S = LEAD_IN_S + 2, 600
_SITTERS = {"sitting": (ADMIRAL, 0), "lying": (ASTRONAUT, 1)}  # and the quarter turns of the view
_SITTERS_FACE = 0.13  # of the view's height


def settling(evaluation: Evaluation) -> Findings:
    """PSNR in dB of each room's first picture, outside faces and their rims: in ticks, less a finished frame's."""
    config, findings, rows = evaluation.config, Findings(), []
    offline = evaluation.ticking
    for path in progress(evaluation.some(evaluation.data.rooms(evaluation.tuning)), "Watching still rooms"):
        with closing(Video(path, True, config.geometry)) as video:
            image = Image.fromarray(as_image(video.picture(0) / 255))
        pictures = {"finished": evaluation.capture(image)["published"]}
        offline.show_scene(Still(image, config.colour, config.geometry), ticks=True)
        for before_s, seconds in pairwise((0, *_SETTLING_S)):
            *_, in_hand, _ = offline.camera.watch(seconds=seconds - before_s)
            pictures[f"after_{seconds:g}_s"] = in_hand.image
        truth, rims = evaluation.truth(image), with_rims(evaluation.faces(np.asarray(image))["boxes"])
        rows.append([psnr_outside(picture, truth, rims) for picture in pictures.values()])
        findings.add_row(scene=truth, **pictures)
    finished, *later = np.transpose(rows)
    findings.figures["settling_finished_db"] = mean_of_means(finished)
    for name, own in zip(list(pictures)[1:], later, strict=True):
        findings.figures[f"settling_gain_{name}"] = mean_of_means(own - finished)
        findings.figures[f"settling_least_gain_{name}"] = exact((own - finished).min())
    return findings


class _Arrival(Animation[int]):
    """Someone who walks to the middle of a view that is turned by so many quarters, and then keeps still."""

    def __init__(self, person: Person, turns: int, colour: bool, geometry: Geometry) -> None:
        super().__init__(2 * (_ARRIVAL_S + _SITTING_S))
        walk = Walk(person, _SITTERS_FACE, ((LEAD_IN_S, 1), (_ARRIVAL_S, 0.5), (_ARRIVAL_S + 1, 0.5)))
        self._stage, self._turns = Stage("4-rocket.jpg", [walk], _ARRIVAL_S + 1, colour, geometry), turns

    def pose(self, moment: int) -> int:
        return min(moment, round(_ARRIVAL_S * self.PICTURES_PER_S))

    def draw(self, pose: int) -> Floats:
        return np.ascontiguousarray(np.rot90(self._stage.draw(self._stage.pose(pose)), self._turns, (1, 2)))


def sitting(evaluation: Evaluation) -> Findings:
    """Someone comes in and keeps still for ten minutes, upright or on their side."""
    config, findings = evaluation.config, Findings()
    offline = evaluation.ticking
    for name, (person, turns) in _SITTERS.items():
        upright = _Arrival(person, 0, config.colour, config.geometry)
        room, truth = (as_image(upright.draw(upright.pose(moment)) / 255) for moment in (0, upright.length))
        face = evaluation.faces(np.asarray(Image.fromarray(truth).convert("RGB")))["box"]
        body = np.atleast_3d(truth != room).any(axis=-1) & ~inside(truth, with_rims(face[None]))
        offline.show_scene(_Arrival(person, turns, config.colour, config.geometry))
        *_, frame = offline.camera.watch(seconds=_ARRIVAL_S)
        record, scores, masked = PitchRecord(offline.simulator), [], defaultdict(list)
        for frame in progress(offline.camera.watch(seconds=_SITTING_S), f"Watching someone who is {name}"):
            record.end_frame()
            when = "_in_the_first_second" if frame.header["scene_time_s"] < _ARRIVAL_S + 1 else ""
            masked[f"face_masked_least{when}"].append(np.rot90(frame.mask, -turns)[features_of(face)].mean())
            scores.append(psnr_within(np.rot90(frame.image, -turns), truth, body))
        finest = np.where(record.pitches() == 0, NO_LIGHT, record.pitches()).min(axis=0)
        figures = {
            **{figure: min(shares) for figure, shares in masked.items()},
            "samples_across_face": samples_across(face, np.rot90(finest, -turns)),
            "db_on_body_least": min(scores),
            "db_on_body_mean": float(np.mean(scores)),
        }
        findings.figures |= {f"{name}_{figure}": exact(value) for figure, value in figures.items()}
        findings.add_row(scene=np.rot90(truth, turns), published=frame.image)
    return findings
