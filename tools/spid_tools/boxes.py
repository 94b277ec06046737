"""How boxes overlap."""

from collections.abc import Iterator

import numpy as np

from spid.core.arrays import Floats


def shared_areas(box: Floats, boxes: Floats) -> Floats:
    """The area that one box shares with each of `[box, (x1, y1, x2, y2)]`."""
    starts: Floats = np.maximum(box[:2], boxes[:, :2])
    ends: Floats = np.minimum(box[2:], boxes[:, 2:])
    areas: Floats = (ends - starts).clip(0).prod(axis=1)
    return areas


def overlap(box: Floats, boxes: Floats) -> Floats:
    """Intersection over union of one box with each of `[box, (x1, y1, x2, y2)]`."""
    shared = shared_areas(box, boxes)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - shared
    shares: Floats = shared / np.maximum(union, 1e-9)
    return shares


def overlapping_groups(boxes: Floats, scores: Floats, least_overlap: float) -> Iterator[list[int]]:
    """The best box with those that overlap it, then the best of the rest, and so on."""
    left = np.argsort(-scores, kind="stable")
    while len(left):
        close = overlap(boxes[left[0]], boxes[left]) >= least_overlap
        close[0] = True
        yield left[close].tolist()
        left = left[~close]
