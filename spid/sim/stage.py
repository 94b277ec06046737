"""Scenes in which cut-out people walk before a still place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from spid.core.arrays import Floats
from spid.core.geometry import SQUARE, Geometry
from spid.sim.cutouts import ADMIRAL, ASTRONAUT, Person
from spid.sim.scenes import Animation, as_picture, demo_folder

_STRIDE, _BOB, _SUNK = 2.2, 0.09, 0.2  # in face widths: a step; the dip in each; how far the waist is below the view
_ROLL, _SWAY = 0.012, 0.022  # leans, in radians: from step to step, and of someone who stands
_SWAY_S = 3.7
_MEAN_LIGHT = 0.62  # of the place, so that clothes stand out from it in grey too

_Pose = tuple[float, float, float]  # pixels across and down from the bottom left corner, and the lean


def eased(seconds: float, stops: Sequence[tuple[float, float]]) -> float:
    """The place on a route through `(seconds, place)` stops, which slows down into each and speeds up out of it."""
    times, places = zip(*stops, strict=True)
    legs, part = divmod(float(np.interp(seconds, times, range(len(stops)))), 1)
    return float(np.interp(legs + (1 - math.cos(math.pi * part)) / 2, range(len(stops)), places))


@dataclass(frozen=True)
class Walk:
    """Someone's way through the view. They are there only from the first stop to the last.

    Attributes:
        face: The face's width, as a share of the view's height.
        stops: `(seconds, place)`. A place of 0 is just out of view on the left, and 1 on the right.
    """

    person: Person
    face: float
    stops: Sequence[tuple[float, float]]


class Stage(Animation[tuple[_Pose | None, ...]]):
    """People who walk before one of the bundled photos. Later walks pass in front of earlier ones."""

    def __init__(
        self, place: str, walks: Sequence[Walk], length_s: float, colour: bool, geometry: Geometry = SQUARE
    ) -> None:
        super().__init__(length_s)
        self._walks, (self._height, self._width), mode = walks, geometry.unturned.shape, "RGB" if colour else "L"
        with Image.open(demo_folder() / place) as photo:
            fitted = ImageOps.fit(photo, (self._width, self._height))
        gamma = math.log(_MEAN_LIGHT) / math.log(np.mean(np.asarray(fitted.convert("L"))) / 255)
        self._place = fitted.point(lambda value: round(255 * (value / 255) ** gamma)).convert(mode)
        cutouts = [walk.person.cut_out(walk.face * self._height) for walk in walks]
        self._cutouts = [(cutout.convert(mode), cutout.getchannel("A")) for cutout in cutouts]

    def pose(self, moment: int) -> tuple[_Pose | None, ...]:
        return tuple(self._pose_of(n, moment / self.PICTURES_PER_S) for n in range(len(self._walks)))

    def _pose_of(self, number: int, seconds: float) -> _Pose | None:
        walk, width = self._walks[number], self._cutouts[number][0].width
        if not walk.stops[0][0] < seconds < walk.stops[-1][0]:
            return None
        face, across = walk.face * self._height, eased(seconds, walk.stops) * (self._width + width) - width / 2
        steps = math.pi * across / (_STRIDE * face)
        lean = _ROLL * math.sin(steps) + _SWAY * math.sin(2 * math.pi * seconds / (_SWAY_S + number))
        return across, face * (_SUNK + _BOB * math.sin(steps) ** 2), lean

    def draw(self, pose: tuple[_Pose | None, ...]) -> Floats:
        image = self._place.copy()
        for cutout, own in zip(self._cutouts, pose, strict=True):
            if own:
                self._paste(image, cutout, *own)
        return as_picture(image)

    def _paste(
        self, image: Image.Image, cutout: tuple[Image.Image, Image.Image], across: float, down: float, lean: float
    ) -> None:
        """Turn a cut-out about the middle of its waist, and put it in its place to a fraction of a pixel."""
        width, height = cutout[0].size
        margin = math.ceil((_ROLL + _SWAY) * max(width, height)) + 1
        left, top = math.floor(across - width / 2) - margin, self._height - height - margin
        x, y, cos, sin = left - across, top - self._height - down, math.cos(lean), math.sin(lean)
        inverse = cos, sin, cos * x + sin * y + width / 2, -sin, cos, cos * y - sin * x + height
        size = width + 2 * margin, height + margin
        moved, alpha = (
            part.transform(size, Image.Transform.AFFINE, inverse, Image.Resampling.BILINEAR) for part in cutout
        )
        image.paste(moved, (left, top), alpha)


def demo_scene(colour: bool, geometry: Geometry = SQUARE) -> Stage:
    """An empty launch site. Two people walk in, stand, change places, stand again and leave."""
    walks = (
        Walk(ADMIRAL, 0.11, ((2.2, 1), (5, 0.66), (7.4, 0.66), (10.2, 0.33), (12.2, 0.33), (14.8, 0))),
        Walk(ASTRONAUT, 0.11, ((1, 0), (3.6, 0.35), (7, 0.35), (9.6, 0.62), (11.4, 0.62), (14.2, 1))),
    )
    return Stage("4-rocket.jpg", walks, 15, colour, geometry)
