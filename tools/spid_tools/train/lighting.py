"""Random light for training pictures, `[channel, y, x]` from 0 to 1."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from spid.core.arrays import Floats
from spid.core.geometry import LUMA
from spid_tools.train.photos import log_uniform

_DIM_SHARE, _SHADOW_SHARE = 0.12, 0.15


def relight(picture: Floats, rng: np.random.Generator) -> Floats:
    """Vary saturation, tint, exposure and gamma (a detector is linear; photos are not), and turn half grey."""
    luma = np.tensordot(LUMA, picture, 1)[None]
    if rng.random() < 0.5:
        picture = luma
    else:
        picture = luma + np.float32(rng.uniform(0.5, 1.3)) * (picture - luma)
        picture *= rng.normal(1, 0.05, (3, 1, 1)).astype(np.float32)
    gamma = log_uniform(rng, 0.7, 2.2) if rng.random() < 0.4 else 1
    exposure = log_uniform(rng, 0.35, 1.4) if rng.random() < 0.4 else 1
    result: Floats = np.minimum(picture.clip(0, 1) ** gamma * exposure, 1)
    return result


def _shadows(targets: Floats, size: tuple[int, int], rng: np.random.Generator) -> Floats:
    """`[y, x]`: the share of the light that is left, as against a window. As many shadows fall on no target."""
    shade = Image.new("L", size)
    corners, widths = rng.uniform(-20, size, (2, 2)), np.exp(rng.uniform(np.log(16), np.log(120), (2, 1)))
    decoys = np.hstack([corners, corners + widths * [1, 1.25]])[: rng.integers(3)]
    for box in np.vstack([targets[rng.random(len(targets)) < 0.8, :4], decoys]):
        sizes, draw = np.tile(box[2:] - box[:2], 2), ImageDraw.Draw(shade)
        head = box + sizes * rng.uniform(0.05, 0.7, 4) * [-1, -1, 1, 1]
        shoulders = box + sizes * rng.uniform([-1.1, 0.8, 0.3, 0.5], [-0.3, 1.1, 1.1, 3])
        for part in (head, shoulders):
            draw.rounded_rectangle(part.tolist(), sizes.min() * rng.uniform(0, 0.6), 255)
    share = np.asarray(shade.filter(ImageFilter.BoxBlur(int(rng.choice([0, 1, 4])))), np.float32) / 255
    return np.asarray(1 - share * (1 - log_uniform(rng, 0.02, 0.4)), np.float32)


class Light:
    """Mostly good light; sometimes little, and sometimes with the targets in shadow.

    Attributes:
        strength: As a share of good light.
        noise: As a share of the usual, for a dim scene is watched for longer.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.strength = np.float32(log_uniform(rng, 0.015, 0.4) if rng.random() < _DIM_SHARE else 1)
        self.noise = float(self.strength ** rng.uniform(0.4, 1))

    def on(self, picture: Floats, targets: Floats) -> Floats:
        """A picture in this light. It may have been stored in eight bits."""
        rng, picture = self._rng, picture * self.strength
        if shaded := rng.random() < _SHADOW_SHARE:
            picture *= _shadows(targets, (picture.shape[2], picture.shape[1]), rng)
        if (shaded or self.strength < 1) and rng.random() < 0.6:
            picture = (picture * 255).round() / np.float32(255)
        return picture
