"""How many patterns and rounds a ladder frame gets, by how much of the picture is new."""

import numpy as np

from spid.core.geometry import CELLS
from spid.core.tuning import TUNING
from spid.privacy.access import LadderAccess
from spid.sensing.orders import Order
from spid.sensing.planes import PLANES


def pace(access: LadderAccess, budget: int, most_rounds: int) -> tuple[int, int]:
    """The patterns and the rounds that this frame should take in all."""
    worth = np.where(access.expired, 1, TUNING.moving_share * access.renewed)
    share = float(max(worth.mean(), (~access.kept).mean() ** TUNING.sweeping_power))
    refining = max(TUNING.refining_share * budget, TUNING.least_refining)
    patterns = int(TUNING.upkeep_patterns + refining + share * budget)
    if share > 1 / 2:
        return patterns, most_rounds
    if access.expired.any():
        return patterns, TUNING.renewing_rounds
    return patterns, TUNING.moving_rounds if share else TUNING.still_rounds


def rechecks(access: LadderAccess) -> Order:
    """The released quadrants of the kept blocks again, since a thing can move in a block and leave its sum."""
    levels, usable = access.measured.levels, access.measured.usable
    released = (((levels > 0) & (access.risk[..., 0] < 1)) | ~usable).reshape(-1, 4, 4).all(axis=-1)
    cells = released.repeat(CELLS // 4, axis=1) & usable & access.kept[:, None]
    return Order(cells, cells.any(axis=1, keepdims=True) & (np.arange(PLANES) == 0), np.ones(len(cells), int))
