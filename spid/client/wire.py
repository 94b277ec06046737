"""Frames, and their form on the wire: a JSON header, then the pixels."""

import base64
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from spid.core.arrays import Bools, Bytes

SCHEMA = 1
LARGEST_PART_BYTES = 1 << 20
_NUMBERS = ("seq", "time_ns", "patterns", "duration_s")


@dataclass(frozen=True)
class Frame:
    """A published picture, or a task bundle's predictions with an empty image. docs/subscribing.md has the keys."""

    image: Bytes
    header: dict[str, Any]

    @property
    def predictions(self) -> dict[str, float]:
        """The probability of each label. A picture has none."""
        return dict(self.header.get("predictions", {}))

    @property
    def mask(self) -> Bools:
        """`[y, x]`: true where the picture is masked."""
        if not self.image.size:
            return self.image.astype(bool)
        cell, (height, width) = self.header["mask"]["cell"], self.image.shape[:2]
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.header["mask"]["bits"]), np.uint8))
        return bits.reshape(height // cell, width // cell).repeat(cell, 0).repeat(cell, 1).astype(bool)


def make_frame(image: Bytes, masked: Bools, **fields: object) -> Frame:
    """A frame whose header holds `fields`, and describes the image and its map of masked cells."""
    mask = {"cell": len(image) // len(masked), "bits": base64.b64encode(np.packbits(masked).tobytes()).decode()}
    return Frame(image, {"schema": SCHEMA, "dtype": "uint8", "shape": list(image.shape), **fields, "mask": mask})


def make_prediction(predictions: dict[str, float], **fields: object) -> Frame:
    """A message whose header holds `fields` and the predictions."""
    header = {"schema": SCHEMA, "dtype": "uint8", "shape": [0, 0], **fields, "predictions": predictions}
    return Frame(np.zeros((0, 0), np.uint8), header)


def encode(frame: Frame) -> list[bytes]:
    """The two parts of a message."""
    return [json.dumps(frame.header).encode(), frame.image.tobytes()]


def decode(parts: list[bytes]) -> Frame:
    """The inverse of `encode`.

    Raises:
        ValueError: If the message is not a frame of a known schema.
    """
    try:
        head, pixels = parts
        header = json.loads(head)
        if header["schema"] == SCHEMA and all(isinstance(header[key], int | float) for key in _NUMBERS):
            return Frame(np.frombuffer(pixels, np.uint8).reshape(header["shape"]).copy(), header)
    except ValueError, TypeError, KeyError, RecursionError:
        pass
    raise ValueError(f"the message is not a spid frame of schema {SCHEMA}; check the endpoint")


def stale_after_s(duration_s: float) -> float:
    """How long after a frame of this duration a camera that has sent no other counts as stopped."""
    return 2 + 2 * duration_s
