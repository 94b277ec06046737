"""The policy for setting a lens, and its score. The score comes from published frames alone."""

from dataclasses import dataclass

import numpy as np

from spid.client.wire import Frame
from spid.core.arrays import Floats, Ints
from spid.core.geometry import CELL, cell_list, luma_of, split_cells
from spid.policies.ladder import Ladder
from spid.sensing.picture import RunningPicture
from spid.sensing.planes import PLANES

MAX_AGE_S = 1.2
"""For `video.max_age_s`. A turn of the lens is too slight to count as change, so older readings would hide it."""
_BLOCKS = 4  # with a few more, a tick would have no patterns for the rest of the picture
_WATCHED = np.minimum(*np.divmod(np.arange(PLANES), CELL)) == 0  # the planes that change along one axis only
_FLAT = 1e-5  # a squared slope, below which there is nothing to focus on
_URGENCY = 0.3  # about the gain of a cell that moves


@dataclass(frozen=True)
class FocusReading:
    """`sharpness` is from 0 to 100, and compares only within one view. `light` is 1 for the calibrated white."""

    sharpness: float
    light: float


class Focus(Ladder):
    """Has every tick measure the blocks with the most contrast again, as finely as the gate allows."""

    blocks: Ints = np.zeros(0, int)

    def _still_gain(self, picture: RunningPicture, errors: Floats) -> Floats:
        gain = super()._still_gain(picture, errors)
        gain[self.blocks] += np.float32(_URGENCY) * _WATCHED
        return gain

    def score(self, frame: Frame) -> FocusReading:
        """How abruptly those blocks' brightness changes. This also chooses the blocks for the next frames."""
        cells = split_cells(luma_of(np.atleast_3d(frame.image).transpose(2, 0, 1) / np.float32(255)))
        clear = ~cell_list(frame.mask[::CELL, ::CELL])
        cells = cells.reshape(*clear.shape, CELL, CELL) * clear[..., None, None]
        profiles = np.stack([cells.mean(axis=-1), cells.mean(axis=-2)], axis=-2)  # which the watched planes settle
        contrast = np.ptp(profiles, axis=-1).sum(axis=(1, 2)) * clear.all(axis=1)
        best = np.argsort(-contrast)[:_BLOCKS]
        if len(blocks := self.blocks) == 0 or contrast[blocks].min() < contrast[best].min() / 2:
            self.blocks = blocks = best
        slopes, bends = (np.square(np.diff(profiles[blocks], order)).mean() for order in (1, 2))
        sharpness, light = 50 * np.sqrt(bends / (slopes + _FLAT)), cells.mean(axis=(2, 3)).max() / frame.header["gain"]
        return FocusReading(round(float(sharpness), 1), round(float(light), 4))
