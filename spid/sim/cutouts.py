"""People, cut out of the bundled photos along their outlines."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from spid.sim.scenes import demo_folder

_FEATHER, _FADE = 2, 20  # pixels of the photo: along the outline, and from the photo into the coat


@dataclass(frozen=True)
class Person:
    """Someone from the waist up. Lengths are in pixels of the photo.

    Attributes:
        outline: The corners of a polygon, as `x,y x,y ...`.
        face: The face's left and right edges.
        coat: The colour of whatever the outline holds beyond the photo's edges.
    """

    photo: str
    outline: str
    face: tuple[int, int]
    coat: str | None = None

    def cut_out(self, face_width: float) -> Image.Image:
        """In RGBA, with the face so wide and in the middle, and the waist on the bottom edge."""
        corners = np.array([corner.split(",") for corner in self.outline.split()], int)
        middle = sum(self.face) // 2
        reach = int(np.abs(corners[:, 0] - middle).max()) + 2 * _FEATHER
        size = 2 * reach, int(corners[:, 1].max())
        whole, alpha = Image.new("RGB", size, self.coat or "black"), Image.new("L", size)
        with Image.open(demo_folder() / self.photo) as photo:
            inside = np.minimum.outer(np.arange(photo.height)[::-1], np.arange(photo.width)[::-1]) / _FADE
            fading = Image.fromarray((255 * inside.clip(0, 1)).astype(np.uint8)) if self.coat else None
            whole.paste(photo, (reach - middle, 0), fading)
        ImageDraw.Draw(alpha).polygon([(x + reach - middle, y) for x, y in corners.tolist()], 255)
        whole.putalpha(alpha.filter(ImageFilter.BoxBlur(_FEATHER)))
        scale = face_width / (self.face[1] - self.face[0])
        return whole.resize((round(size[0] * scale), round(size[1] * scale)), Image.Resampling.LANCZOS)


ASTRONAUT = Person(
    "1-astronaut.jpg",
    (
        "225,16 251,18 274,27 291,46 301,72 300,98 287,119 274,134 266,140 259,162 255,174 278,191 297,215 305,236 "
        "326,247 344,268 353,300 360,330 361,349 398,344 434,353 467,377 488,411 497,451 509,467 509,512 47,512 "
        "33,473 23,438 20,405 26,359 27,333 40,297 46,271 65,247 95,225 112,208 114,188 123,183 129,167 147,153 "
        "170,148 183,149 180,133 171,120 159,108 153,82 157,59 171,44 189,36 202,23"
    ),
    face=(180, 272),
)
ADMIRAL = Person(
    "3-admiral.jpg",
    (
        "259,24 281,26 300,39 327,48 345,65 353,86 366,89 371,118 372,170 376,196 371,229 364,261 358,287 345,304 "
        "332,308 332,315 353,336 402,359 454,377 490,390 507,424 523,516 543,653 546,816 4,816 7,653 22,512 29,438 "
        "42,395 54,381 102,366 154,347 183,333 198,316 200,300 180,294 162,279 161,261 163,238 154,202 150,183 "
        "146,150 149,121 158,95 174,84 178,65 193,49 218,40 232,27"
    ),
    face=(178, 352),
    coat="#0c0c14",
)
