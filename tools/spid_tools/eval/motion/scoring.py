"""Scores published frames against a clip, moment by moment."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spid.core.arrays import Bools, Bytes, Floats, Ints
from spid.core.geometry import SQUARE
from spid_tools.boxes import overlap
from spid_tools.eval.motion.footage import Shot, Truth, newest
from spid_tools.eval.scores import inside, psnr_within, samples_across

LEAD_IN_S = 3  # for which a clip holds its first picture
_STEP_S, _RECENT_S = 0.2, 0.25
_SAME_PERSON, _SAME_FACE = 0.3, 0.2  # overlaps
_FACE_MARGIN = 0.5
_EXPOSED = 10  # samples across
NO_LIGHT = 255  # a pitch that is coarser than any other

Finder = Callable[[Bytes], Floats]
Scores = dict[str, list[float]]


@dataclass(frozen=True)
class Moment:
    """The boxes of those who were in view."""

    seconds: float
    people: Floats
    faces: Floats


def moments_of(truth: Truth, find_people: Finder, find_faces: Finder) -> list[Moment]:
    """One every fifth of a second, from the end of the lead-in."""
    times_s = np.arange(LEAD_IN_S, truth.length_s - 1e-6, _STEP_S).tolist()
    return [Moment(now_s, find_people(truth.at(now_s)), find_faces(truth.at(now_s))) for now_s in times_s]


def _found(boxes: Floats, among: Floats, least_overlap: float) -> list[float]:
    return [float((overlap(box, among) >= least_overlap).any()) for box in boxes]


def score(
    truth: Truth, moments: Sequence[Moment], shots: Sequence[Shot], find_people: Finder, find_faces: Finder
) -> Scores:
    """Each figure's values: one a person, a face or a moment. The `shots` must run past the last moment."""
    scores: Scores = defaultdict(list)
    starts_s, published_s = [shot.start_s for shot in shots], [shot.published_s for shot in shots]
    for moment in moments:
        now_s, place = moment.seconds, newest(published_s, moment.seconds)
        in_hand = shots[place] if place >= 0 else Shot(0, 0, np.zeros_like(shots[0].image), shots[0].mask & False)
        wait_s = published_s[place + 1] - in_hand.published_s
        scores["grey"].append(float(in_hand.mask.mean()))
        scores["gap_s"].append(wait_s)
        if len(moment.faces):
            being_measured = shots[max(newest(starts_s, now_s), 0)].image
            scores["faces_found"] += _found(moment.faces, find_faces(being_measured), _SAME_FACE)
        if len(moment.people):
            image = in_hand.image
            scores["frames_a_second"].append(1 / wait_s)
            scores["people_kept"] += _found(moment.people, find_people(image), _SAME_PERSON)
            if (body := inside(image, moment.people) & ~inside(image, moment.faces, _FACE_MARGIN)).any():
                recent = truth.during(now_s - _RECENT_S, now_s)
                scores["db_on_people"].append(max(psnr_within(image, picture, body) for picture in recent))
    return scores


def exposed_faces(moments: Sequence[Moment], starts_s: Floats, pitches: Ints) -> list[float]:
    """For each face of each moment, whether it is exposed by the finest pitches since a face came onto its cells."""
    pitches = np.where(pitches == 0, NO_LIGHT, pitches)
    numbers, since = np.arange(len(pitches))[:, None, None], np.zeros(pitches.shape[1:], int)
    exposed, covered = [], np.ones(pitches.shape[1:], bool)  # whoever is there at first has been all along
    for moment in moments:
        frame, before = max(newest(starts_s, moment.seconds), 0), covered
        covered = SQUARE.cells_under(np.rint(moment.faces).clip(0).astype(int))
        since[covered & ~before] = frame
        finest = np.where((numbers >= since) & (numbers <= frame), pitches, NO_LIGHT).min(axis=0)
        exposed += [float(samples_across(box, finest) > _EXPOSED) for box in moment.faces]
    return exposed


def time_to_clear(truth: Truth, shots: Sequence[Shot], left_s: float, crossed: Bools) -> float:
    """From when someone has left until nothing is masked, and the `crossed` pixels are within 3 dB of before.

    It is the rest of the clip if that never happens.
    """
    room = truth.pictures[0]
    before = shots[max(newest([shot.published_s for shot in shots], LEAD_IN_S), 0)]
    enough = psnr_within(before.image, room, crossed) - 3
    clear = (s.published_s for s in shots if not s.mask.any() and psnr_within(s.image, room, crossed) >= enough)
    return min([truth.length_s, *(when_s for when_s in clear if when_s >= left_s)]) - left_s
