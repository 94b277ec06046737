"""The policy for setting a lens, and its score. The score comes from published frames alone."""

from dataclasses import dataclass

import numpy as np

from spid.client.wire import Frame
from spid.core.arrays import Floats, Ints
from spid.core.geometry import CELL, cell_list, luma_of, split_cells
from spid.policies.ladder import Ladder
from spid.sensing.picture import RunningPicture
from spid.sensing.planes import ANALYSIS, FREQUENCIES, PLANES

_BLOCKS = 4  # with a few more, a tick would have no patterns for the rest of the picture
_WATCHED = np.minimum(*np.divmod(np.arange(PLANES), CELL)) == 0  # the planes that change along one axis only
_FINE = 3  # the lowest frequency that counts as sharp
_FLAT = 0.01  # variance of a block's planes, below which there is nothing to focus on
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
        """The share of those blocks' contrast that is fine. This also chooses the blocks for the next frames."""
        grey = luma_of(np.atleast_3d(frame.image).transpose(2, 0, 1) / np.float32(255))
        planes, clear = split_cells(grey) @ ANALYSIS.T, ~cell_list(frame.mask[::CELL, ::CELL])
        energy = (np.square(planes) * clear[..., None]).sum(axis=1) * (_WATCHED & (FREQUENCIES > 0))
        contrast = planes[..., 0].var(axis=1) * clear.all(axis=1)  # which no blur changes much
        best = np.argsort(-contrast)[:_BLOCKS]
        if len(blocks := self.blocks) == 0 or contrast[blocks].min() < contrast[best].min() / 2:
            self.blocks = blocks = best
        sharpness = 100 * np.sqrt(energy[blocks][:, FREQUENCIES >= _FINE].sum() / (energy[blocks].sum() + _FLAT))
        light = (planes[..., 0] * clear).max() / CELL / frame.header["gain"]
        return FocusReading(round(float(sharpness), 1), round(float(light), 4))
