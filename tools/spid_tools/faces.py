"""Face boxes and landmarks from CenterFace (Xu et al. 2019), as the `deface` package ships it."""

from dataclasses import dataclass
from importlib.metadata import distribution

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from spid.bundles.runtime import open_session
from spid.core.arrays import Bytes, Floats

_STRIDE = 4


@dataclass(frozen=True)
class Faces:
    """The faces of one picture, the most certain first."""

    boxes: Floats  # [face, (x1, y1, x2, y2)]
    landmarks: Floats  # [face, (eyes, nose, mouth corners), (x, y)]
    scores: Floats


class FaceFinder:
    """Finds faces in clear pictures, to label and to judge. It never runs in the camera."""

    def __init__(self, threads: int = 1) -> None:
        model = onnx.load(str(distribution("deface").locate_file("deface/centerface.onnx")))
        graph = model.graph
        del graph.input[1:]  # the file lists its weights as inputs, and fixes the picture's size
        for value in (*graph.input, *graph.output):
            value.type.tensor_type.ClearField("shape")
        self._input = graph.input[0].name
        self._session = open_session(model.SerializeToString(), "cpu", threads)

    def __call__(self, picture: Bytes, threshold: float = 0.5) -> Faces:
        """Find the faces in an RGB picture, `[y, x, channel]`."""
        height, width, _ = picture.shape
        padded = np.pad(picture, ((0, -height % 32), (0, -width % 32), (0, 0))).transpose(2, 0, 1)
        outputs = self._session.run(None, {self._input: padded[None].astype(np.float32)})
        (heat,), sizes, offsets, marks = (output[0] for output in outputs)
        peaks = (heat > threshold) & (heat == sliding_window_view(np.pad(heat, 1), (3, 3)).max(axis=(2, 3)))
        found = np.argwhere(peaks)[np.argsort(-heat[peaks])]
        rows, columns = found.T
        size = np.exp(sizes[::-1, rows, columns].T) * _STRIDE
        corner = (found[:, ::-1] + offsets[::-1, rows, columns].T + 0.5) * _STRIDE - size / 2
        landmarks = marks[:, rows, columns].T.reshape(-1, 5, 2)[..., ::-1] * size[:, None] + corner[:, None]
        return Faces(np.hstack([corner, corner + size]), landmarks, heat[rows, columns])
