"""Random views of people in rooms: photos and cut-outs at any angle, and the room without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spid.core.arrays import Floats
from spid.core.geometry import Geometry
from spid_tools.datasets import CELEBA_BOX, DataFolder
from spid_tools.train.collage import Collage
from spid_tools.train.lighting import Light, relight
from spid_tools.train.photos import planar
from spid_tools.train.subjects import Subject, labelled, with_rooms

THINGS = ("imagenet", "voc", "bsds500", "coco")
"""The sets that show mostly what is no face."""
_BUILT_SCENES = ("Bedroom", "Industrial", "InsideCity", "Kitchen", "LivingRoom", "Office", "Store")
_LARGE_FACE = 45
_PLAIN_WALL_SHARE, _PRINT_SHARE = 0.12, 0.1
_CELEBA_HEAD = np.array([[30, 22, 148, 190]], np.float32)


@dataclass(frozen=True)
class View:
    """Pictures are `[channel, y, x]` from 0 to 1. A box's fifth number is its target's width, however it is turned."""

    picture: Floats
    room: Floats
    room_is_empty: bool
    faces: Floats
    unsure: Floats
    noise: float  # as a share of the usual, for a dim scene is watched for longer


class People:
    """The training sets, once `spid label` has been run on `rooms`, `actions` and the `THINGS`."""

    def __init__(self, data: DataFolder) -> None:
        rooms, actions = with_rooms(labelled(data, "rooms")), labelled(data, "actions")
        # Where the detectors agree on no face, what one of them took for one is most often an animal or a thing.
        things = [
            subject if len(subject.faces) else Subject(subject.path, unsure=subject.turned)
            for name in THINGS
            for subject in labelled(data, name)
        ]
        built = (path for path in data.files("scenes/*/*/*.jpg") if path.parent.name in _BUILT_SCENES)
        self._houses = [Subject(path) for path in (*data.files("houses/*.jpg"), *built)]
        self._nobody = [thing for thing in things if not len(thing.faces) + len(thing.unsure)] or self._houses
        crowds = [Subject(photo.path, photo.boxes) for photo in data.wider()[0]]
        near = [crowd for crowd in crowds if (crowd.faces[:, 2] - crowd.faces[:, 0] > _LARGE_FACE).any()]
        self._portraits = portraits = [Subject(path, CELEBA_BOX[None]) for path in data.celeba()[0]]
        close_ups = [Subject(photo.path, photo.boxes) for photo in data.fairface()] or portraits
        self._walkers, self._actors, onlookers = (
            [subject for subject in own if len(subject.faces) + len(subject.turned) and len(subject.bodies)]
            for own in (rooms, actions, things)
        )
        # Each kind of view: its shares of stills and of ticks, its photos, the widths of a face, and the most cut-outs.
        self._kinds: list[tuple[float, float, Sequence[Subject], tuple[float, float] | None, int]] = [
            (0.07, 0.27, self._houses, None, 3),
            (0.01, 0.08, rooms, None, 1),
            (0.00, 0.04, self._walkers, (12, 45), 1),
            (0.09, 0.17, self._actors, (13, 80), 1),
            (0.02, 0.03, actions, None, 0),
            (0.04, 0.05, onlookers or self._actors, (12, 60), 0),
            (0.19, 0.08, things, None, 1),
            (0.05, 0.03, self._nobody, (_LARGE_FACE, 160), 1),
            (0.20, 0.11, crowds, (12, 48), 0),
            (0.19, 0.085, near, (_LARGE_FACE, 170), 0),
            (0.08, 0.04, portraits, (60, 180), 0),
            (0.06, 0.015, close_ups, (165, 260), 0),
        ]

    def view(self, geometry: Geometry, rng: np.random.Generator, live: bool) -> View:
        """A random view, for ticks if it is `live`."""

        def one(subjects: Sequence[Subject]) -> Subject:
            return subjects[int(rng.integers(len(subjects)))].counting_turned(as_faces=live)

        shares = [in_ticks if live else in_stills for in_stills, in_ticks, *_ in self._kinds]
        *_, subjects, widths, most = self._kinds[rng.choice(len(shares), p=shares)]
        collage, subject = Collage(geometry, rng, max(int(rng.integers(-60, 240)), 0)), one(subjects)
        if widths and rng.random() < (0.8 if widths[0] < _LARGE_FACE else 0.2):  # no large head floats in a room
            collage.lay(one(self._houses), None)
        if subjects is not self._houses or rng.random() > _PLAIN_WALL_SHARE:
            collage.lay(subject, widths)
        is_empty = bool(subject.room) or not len(subject.faces)
        if live and most and rng.random() < 0.2:
            collage.litter(one(self._nobody).path)
        if live and most and rng.random() < 0.09:  # a head alone, as in a door or behind a chair
            collage.lay(replace(one(self._portraits), bodies=_CELEBA_HEAD), (30, 120), cut_out=True)
        for _ in range(rng.integers(most // 2, most + 1) if live else most // 2):
            collage.lay(one(self._walkers if rng.random() < 0.25 else self._actors), (11, 48), cut_out=True)
        if rng.random() < _PRINT_SHARE:
            collage.prints(one(self._nobody).path)
        both = relight(np.hstack([planar(collage.picture), planar(collage.room)][: 1 + live]), rng)
        light, height = Light(rng), geometry.shape[0]
        picture, room = light.on(both[:, :height], collage.faces), both[:, -height:] * light.strength
        return View(picture, room, is_empty, collage.faces, collage.unsure, light.noise)
