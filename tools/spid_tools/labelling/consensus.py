"""Turns several detectors' boxes into labels where they agree, and places to ignore where they do not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spid.core.arrays import Floats
from spid_tools.boxes import overlapping_groups, shared_areas
from spid_tools.labelling.detectors import CENTERFACE, TURNS, YOLOX, YUNET, Detection, Kind

# The score from which a detector vouches for a box, and from which it casts doubt on the place.
_VOUCHES = {YUNET: 0.6, CENTERFACE: 0.45, YOLOX: 0.5}
_DOUBTS = {YUNET: 0.6, CENTERFACE: 0.45, YOLOX: 0.4}
_SAME_THING = 0.35  # overlap
_INSIDE = 0.7  # the share of a part's box that lies in the whole's
_LEAST_AREA = {Kind.FACE: 0.15, Kind.HEAD: 0.01}  # of a face in its head, and of a head in its body


@dataclass(frozen=True)
class Label:
    """A face, head or body. One that is not `agreed` is a place for training to ignore."""

    kind: Kind
    box: Floats
    turn: int  # anticlockwise degrees by which the picture is turned to make it most nearly upright
    score: float
    agreed: bool


@dataclass(frozen=True)
class _Candidate:
    """The detections of one thing, the best first."""

    detections: Sequence[Detection]

    @cached_property
    def box(self) -> Floats:
        """The best box, and never CenterFace's where another detector has one."""
        return np.array(min(self.detections, key=lambda d: d.detector == CENTERFACE).box)

    def turns_vouched(self, detector: str) -> int:
        return len({d.turn for d in self.detections if d.detector == detector and d.score >= _VOUCHES[detector]})

    def holds(self, part: _Candidate) -> bool:
        (shared,) = shared_areas(self.box, part.box[None])
        own, theirs = ((box[2:] - box[:2]).prod() for box in (self.box, part.box))
        return bool(shared >= _INSIDE * theirs and theirs >= _LEAST_AREA[part.detections[0].kind] * own)

    def label(self, agreed: bool) -> Label:
        best = self.detections[0]
        turn = max(TURNS, key=lambda turn: sum(d.score**2 for d in self.detections if d.turn == turn))
        return Label(best.kind, self.box, turn, best.score, agreed)


def _candidates(detections: Sequence[Detection], kind: Kind) -> list[_Candidate]:
    own = [d for d in detections if d.kind == kind]
    boxes, scores = np.array([d.box for d in own]), np.array([d.score for d in own])
    groups = ([own[n] for n in group] for group in overlapping_groups(boxes, scores, _SAME_THING))
    return [_Candidate(group) for group in groups if any(d.score >= _DOUBTS[d.detector] for d in group)]


def consensus(detections: Sequence[Detection]) -> list[Label]:
    """The labels of one picture.

    A face needs YuNet, and either CenterFace or a head around it, so CenterFace only ever seconds one.
    A head needs the YOLOX, and either an agreed face in it or a second turn and a body around it.
    A body needs the YOLOX, and either every turn or an agreed head that no likelier body holds.
    """
    faces, heads, bodies = (_candidates(detections, kind) for kind in (Kind.FACE, Kind.HEAD, Kind.BODY))

    def is_inside(part: _Candidate, wholes: Sequence[_Candidate]) -> bool:
        return any(whole.turns_vouched(YOLOX) and whole.holds(part) for whole in wholes)

    def is_face(face: _Candidate) -> bool:
        return bool(face.turns_vouched(YUNET) and (face.turns_vouched(CENTERFACE) or is_inside(face, heads)))

    def is_head(head: _Candidate) -> bool:
        has_face = any(is_inside(face, [head]) and is_face(face) for face in faces)
        return has_face or (head.turns_vouched(YOLOX) >= 2 and is_inside(head, bodies))

    def is_body(body: _Candidate) -> bool:
        owned = (head for head in heads if next((b for b in bodies if is_inside(head, [b])), None) is body)
        return any(map(is_head, owned)) or body.turns_vouched(YOLOX) == len(TURNS)

    tests = (faces, is_face), (heads, is_head), (bodies, is_body)
    return [candidate.label(is_agreed(candidate)) for candidates, is_agreed in tests for candidate in candidates]
