"""A room for the small rig, and a face that visits it."""

import numpy as np
from small_rig import VIEW, SmallRig, texture

from spid.core.geometry import CELL, cell_list, enlarge

ROOM = (texture() * np.linspace(0.6, 1.1, VIEW.shape[1])).astype(np.uint8)


def under(x, y, width=16, height=16):
    return cell_list(VIEW.cells_under([(x, y, x + width, y + height)]))


def pixels_of(chosen):
    return enlarge(VIEW.cell_map(chosen), CELL)


def with_thing(x, y, width=16, height=16, room=ROOM):
    (pixels := room.copy())[y : y + height, x : x + width] = texture(1)[:height, :width] // 4 + 195
    return pixels


def settled(pixels=ROOM, **settings):
    rig = SmallRig(**settings)
    rig.tick(pixels, 16)
    return rig


def visit(rig, x, y=40, level=3, side=16):
    """One tick with a face here, above a body. Gives the frame, and the pitches on the face."""
    face = under(x, y, side, side)
    rig.safe = np.where(face, level, 5)
    frame = rig.tick(with_thing(x, y, side, side + 16))
    return frame, rig.pitches()[face]


def tracked(level=3, side=16, x=40, y=32, **settings):
    """A rig whose face has had its looks."""
    rig = settled(**settings)
    for _ in range(14):
        visit(rig, x, y, level, side)
    return rig
