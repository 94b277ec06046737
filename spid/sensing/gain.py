"""The digital gain that gives a published picture its normal brightness."""

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.geometry import BLOCK, CELL, luma_of, shrink
from spid.core.tuning import TUNING

_DIMMEST = 0.25  # of white, from which the gain is exactly 1
_AIM = 0.93  # of white, for the brightest cell
_BLACK = 1e-3  # below which there is no picture to brighten
_STEPS = 8  # in each doubling


def gain_for(picture: Floats, shown: Bools, last: float) -> float:
    """For a picture, `[channel, y, x]` in shares of the calibrated white. The `last` gain stays while it will do.

    Cells that are not `shown` count only towards whether the picture is dim at all.
    """
    cells = shrink(luma_of(picture), CELL)
    is_dim, cells = cells.max() < _DIMMEST / (TUNING.headroom if last <= 1 else 1), cells * shown
    brightest, room = float(cells.max()), float(np.quantile(cells, TUNING.room_share))
    # Motion can make one cell too bright, but not a block.
    too_bright = shrink(cells, BLOCK // CELL).max() > (TUNING.usual_light[1] if last >= 1 else 1)
    if too_bright:
        wanted = max(_AIM / brightest, min(TUNING.room_light / room, 1) if room > 0 else 1)
    elif is_dim and brightest > _BLACK:
        wanted = _AIM / brightest
    else:
        return 1
    if last != 1 and 1 / TUNING.headroom < wanted / last < TUNING.headroom:
        return last
    return round(2 ** (round(_STEPS * float(np.log2(wanted))) / _STEPS), 4)
