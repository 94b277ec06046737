"""The studies that count missed targets, which an average AUC would hide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spid.core.arrays import Bools, Bytes, Floats
from spid.core.errors import InputError
from spid.core.progress import progress
from spid.sim.evidence.drawing import pitch_picture
from spid_tools.annotations import Photo, open_photo, read_boxes
from spid_tools.datasets import FAIRFACE_BOX, MissingDataError
from spid_tools.eval.crops import WIDTHS, Crop, crops_by_width
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings, slug
from spid_tools.eval.scores import flat_masked, gap, mean_of_means, psnr_outside, samples_across, share

EXPOSED, _LIMITS = 10, (10, 7)  # samples across
_CROPS = 600
_FALSE_MATCHES = 0.01
_CLOSE_UP, _CLOSE_UP_FACES = 160, 2.5  # pixels, and widths of the face, across the crop in which landmarks are found
_LEAST_GROUP = 100


def crowds(evaluation: Evaluation, kind: str = "crowds") -> Iterator[Crop]:
    """The seeded crops of WIDER FACE. The `kind` "atypical" has only faces of an atypical pose or partly covered."""
    data, count = evaluation.data, evaluation.limit or _CROPS
    photos = data.wider()[1] if evaluation.tuning else data.wider_test()
    crops = crops_by_width(data.atypical(photos) if kind == "atypical" else photos, count, evaluation.geometry)
    yield from progress(crops, f"Capturing faces: {kind}", count)


def counted(crop: Crop) -> list[int]:
    """The boxes that lie wholly in the frame, and are wide enough to count."""
    boxes = crop.boxes
    inside = (boxes == crop.clipped_boxes).all(axis=1) & (boxes[:, 2] - boxes[:, 0] >= WIDTHS[0])
    return [int(number) for number in np.flatnonzero(inside)]


def _add_exposure(findings: Findings, targets: Sequence[tuple[float, float]], noun: str) -> None:
    widths, samples = np.array(targets).reshape(-1, 2).T
    for most in _LIMITS:
        for low, high in (*pairwise(WIDTHS), (48, np.inf)):
            if (chosen := (widths >= low) & (widths < high)).any():
                name = f"exposed_over_{most}_width_{low}" + "_up" * ((low, high) == (48, np.inf))
                findings.figures[name] = share(samples[chosen] > most, noun)


def exposure(evaluation: Evaluation) -> Findings:
    """The share of WIDER FACE's faces that were measured with more than ten, or seven, samples across, by width."""
    findings, faces = Findings(), []
    for crop in crowds(evaluation):
        shot, boxes = evaluation.capture(image := crop.image, "pitches"), crop.boxes
        own = [(box[2] - box[0], samples_across(box, shot["pitches"])) for box in boxes[counted(crop)]]
        if any(samples > EXPOSED for _, samples in own):
            findings.add_row(
                missed=np.asarray(image), published=shot["published"], pitch=pitch_picture(shot["pitches"])
            )
        faces += own
    _add_exposure(findings, faces, "faces")
    return findings


def _close_up(evaluation: Evaluation, crop: Crop, box: Floats) -> Arrays:
    """A face's `landmarks` in the photo and its `vector` at the photo's full detail; nothing if it cannot be found."""
    side = round(_CLOSE_UP_FACES * float(box[2] - box[0]))
    corner = np.rint((box[:2] + box[2:] - side) / 2).astype(int)
    x, y = corner.tolist()
    picture = np.asarray(crop.original.crop((x, y, x + side, y + side)).resize((_CLOSE_UP, _CLOSE_UP)))
    faces = evaluation.faces(picture)
    if not len(faces["boxes"]) or np.abs(faces["landmarks"].mean(axis=0) / _CLOSE_UP - 0.5).max() > 0.15:
        return {}
    landmarks = corner + (faces["landmarks"] + 0.5) * side / _CLOSE_UP
    return {"landmarks": landmarks, "vector": evaluation.embed(picture, faces["landmarks"])}


@dataclass(frozen=True)
class Sight:
    """A crop, the numbers of the boxes that count in it, and what an attacker has of it from each camera."""

    crop: Crop
    faces: Sequence[int]
    ordinary: Bytes
    published: Bytes


def visible(evaluation: Evaluation) -> Findings:
    """The share of faces whose published picture matches their own clear one, at a false-match rate of 1%.

    A face counts if an ordinary camera's frame of it matches the photo at its full detail, at the same rate.
    """

    def sight(crop: Crop) -> Sight:
        return Sight(crop, counted(crop), evaluation.truth(image := crop.image), evaluation.capture(image)["published"])

    return left_visible(evaluation, map(sight, crowds(evaluation)))


def left_visible(evaluation: Evaluation, sights: Iterable[Sight]) -> Findings:
    """The findings of `visible`, on any crops."""
    rows, owners, widths, shots = [], [], [], list[dict[str, Bytes]]()
    for sight in sights:
        crop, boxes = sight.crop, sight.crop.boxes
        pictures = evaluation.clear(crop.image), sight.ordinary, sight.published, flat_masked(sight.ordinary, boxes)
        for number in sight.faces:
            if face := _close_up(evaluation, crop, crop.photo.boxes[number]):
                landmarks = crop.in_frame(face["landmarks"]) - 0.5
                rows.append([face["vector"], *(evaluation.embed(picture, landmarks) for picture in pictures)])
                owners.append(str(crop.photo.path))
                widths.append(boxes[number, 2] - boxes[number, 0])
                shots.append({"left visible": pictures[0], "published": sight.published})
    if len(set(owners)) < 2:
        raise MissingDataError("a false-match rate needs faces from several photos; raise --limit")
    full, clear, ordinary, published, flat = np.swapaxes(rows, 0, 1)
    strangers = np.not_equal.outer(*[np.unique(owners, return_inverse=True)[1]] * 2)

    def matches(probes: Floats, gallery: Floats) -> Bools:
        scores = probes @ gallery.T
        matched: Bools = np.diag(scores) > np.quantile(scores[strangers], 1 - _FALSE_MATCHES)
        return matched

    sharp, seen, findings = matches(ordinary, full), matches(published, clear), Findings()
    if not sharp.any():
        raise MissingDataError("no face is sharp enough to recognise in an ordinary frame; raise --limit")
    anyway = matches(flat, clear)[sharp]
    findings.figures = {
        "left_visible": share(seen[sharp]),
        "left_visible_flat_mask": share(anyway),
        "left_visible_over_flat_mask": mean_of_means(seen[sharp].astype(float) - anyway),
    }
    for low, high in pairwise(WIDTHS):
        if (chosen := sharp & (np.array(widths) >= low) & (np.array(widths) < high)).any():
            findings.figures[f"left_visible_width_{low}"] = share(seen[chosen])
    for number in np.flatnonzero(sharp & seen).tolist():
        findings.add_row(**shots[number])
    return findings


def fairness(evaluation: Evaluation) -> Findings:
    """Exposure on FairFace, whose faces fill the frame, by group. A gap is between groups of 100 faces or more."""
    findings, groups = Findings(), defaultdict[str, dict[str, list[bool]]](lambda: defaultdict(list))
    for path, traits in progress(evaluation.some(evaluation.data.fairface_test()), "Capturing FairFace"):
        shot = evaluation.capture(image := open_photo(path), "pitches")
        exposed = (
            samples_across(Crop.central(Photo(path, FAIRFACE_BOX[None]), evaluation.geometry).boxes[0], shot["pitches"])
            > EXPOSED
        )
        for trait, group in (traits | {"all": ""}).items():
            groups[trait][group].append(exposed)
        if exposed:
            findings.add_row(
                missed=evaluation.clear(image), published=shot["published"], pitch=pitch_picture(shot["pitches"])
            )
    for trait, members in groups.items():
        for group, events in sorted(members.items()):
            findings.figures[slug(f"exposed {trait} {group}")] = share(np.array(events))
        if len(large := [np.array(events) for events in members.values() if len(events) >= _LEAST_GROUP]) > 1:
            findings.figures[f"exposure_gap_{trait}"] = gap(large)
    return findings


def own(evaluation: Evaluation) -> Findings:
    """On your own boxes: exposure by width, the share of each box that is masked, and PSNR in dB outside them."""
    if not evaluation.boxes:
        raise InputError("the study `own` needs annotated photos; name their folder with --boxes")
    findings, targets, masked, scores = Findings(), [], [], []
    photos = read_boxes(*evaluation.boxes)
    for photo in progress(
        evaluation.some(sorted(photos, key=lambda photo: not len(photo.boxes))), "Capturing your photos"
    ):
        crop = Crop.central(photo, evaluation.geometry)
        shot, truth = evaluation.capture(image := crop.image, "pitches"), evaluation.truth(image)
        for whole, box in zip(crop.boxes, crop.clipped_boxes, strict=True):
            x1, y1, x2, y2 = np.rint(box).astype(int)
            if box[2] - box[0] >= WIDTHS[0] and (x2 - x1) * (y2 - y1) > np.prod(whole[2:] - whole[:2]) / 2:
                targets.append((x2 - x1, samples_across(box, shot["pitches"])))
                masked.append(shot["mask"][y1:y2, x1:x2].mean())
        scores.append(psnr_outside(shot["published"], truth, crop.clipped_boxes))
        findings.add_row(scene=truth, published=shot["published"], pitch=pitch_picture(shot["pitches"]))
    _add_exposure(findings, targets, "targets")
    findings.figures = {f"own_{name}": figure for name, figure in findings.figures.items()}
    findings.figures |= {"own_masked_share": mean_of_means(masked)} if masked else {}
    findings.figures["own_psnr"] = mean_of_means(scores)
    return findings
