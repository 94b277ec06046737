"""Draws how finely each cell was measured."""

import numpy as np

from spid.core.arrays import Bytes, Ints
from spid.core.geometry import CELL, enlarge

_PITCH_COLOURS = {0: (0, 0, 0), 32: (110, 10, 40), 16: (200, 30, 50), 8: (240, 130, 50), 4: (245, 220, 120)}
_PITCH_COLOURS |= {2: (170, 215, 225), 1: (240, 248, 250)}


def pitch_picture(pitches: Ints) -> Bytes:
    """How finely each cell was measured, from dark red (coarsest) to white."""
    palette = np.zeros((max(_PITCH_COLOURS) + 1, 3), np.uint8)
    palette[list(_PITCH_COLOURS)] = list(_PITCH_COLOURS.values())
    result: Bytes = palette[enlarge(pitches, CELL)]
    return result
