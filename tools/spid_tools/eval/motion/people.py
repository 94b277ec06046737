"""People's boxes from YOLOX-nano (Ge et al. 2021). It judges, and never runs in the camera."""

from pathlib import Path

import numpy as np
from PIL import Image

from spid.bundles.runtime import open_session
from spid.core.arrays import Bytes, Floats
from spid_tools.boxes import overlapping_groups

_SIDE, _STRIDES = 416, (8, 16, 32)
_SAME_PERSON = 0.45  # overlap
_ANCHORS = np.array([(x, y, s) for s in _STRIDES for y in range(_SIDE // s) for x in range(_SIDE // s)], np.float32)


class PeopleFinder:
    """Finds people in pictures of any size, which it stretches to its own."""

    def __init__(self, path: Path, threads: int) -> None:
        self._session = open_session(path.read_bytes(), "cpu", threads)

    def __call__(self, picture: Bytes, threshold: float) -> Floats:
        """`[person, (x1, y1, x2, y2)]`, in a grey or an RGB picture."""
        enlarged = np.asarray(Image.fromarray(picture).convert("RGB").resize((_SIDE, _SIDE)), np.float32)
        feed = {self._session.get_inputs()[0].name: enlarged.transpose(2, 0, 1)[None, ::-1]}
        rows = self._session.run(None, feed)[0][0]
        scores = rows[:, 4] * rows[:, 5]
        rows, anchors, scores = (own[scores >= threshold] for own in (rows, _ANCHORS, scores))
        centres, sizes = (rows[:, :2] + anchors[:, :2]) * anchors[:, 2:], np.exp(rows[:, 2:4]) * anchors[:, 2:]
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]) * np.tile(picture.shape[1::-1], 2) / _SIDE
        return np.asarray(boxes[[best for best, *_ in overlapping_groups(boxes, scores, _SAME_PERSON)]])
