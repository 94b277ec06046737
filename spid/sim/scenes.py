"""What the simulated camera looks at: images, videos, folders of them, and animations."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image, ImageOps

from spid.core.arrays import Floats, Ints
from spid.core.errors import InputError
from spid.core.geometry import MIRRORS, SQUARE, Geometry, enlarge, shrink
from spid.sim.clips import ClipFrame, read_clip
from spid.sim.folders import scenes_in
from spid.sim.stills import read_image


class Scene(Protocol):
    """Pictures over time, upright on the mirrors. Time counts from when the scene was put up, and never goes back.

    Attributes:
        is_still: Whether it is one picture, which a camera can watch until its frame is finished.
    """

    is_still: bool

    def moments(self, seconds: Floats) -> Ints:
        """For each time, a number that changes when the picture does."""

    def picture(self, moment: int) -> Floats:
        """`[channel, y, x]` from 0 to 255, at the resolution of the pixels or of the mirrors."""

    def is_over(self) -> bool:
        """Whether all of it has been on show."""

    def close(self) -> None:
        """Release its file."""


def as_picture(image: Image.Image) -> Floats:
    """An image in `RGB` or `L` as a scene's picture."""
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), np.float32)


def _fitted(image: Image.Image, shape: tuple[int, ...], colour: bool) -> Floats:
    # Enlarging is bicubic too, as in the published evaluations.
    fitted = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BICUBIC).convert("RGB" if colour else "L")
    return as_picture(fitted)


class Still:
    """An image. `pixels` is what a perfect camera would give."""

    is_still = True

    def __init__(self, image: Image.Image, colour: bool, geometry: Geometry = SQUARE) -> None:
        height, width = geometry.unturned.shape
        self.pixels = self._picture = _fitted(image, (height, width), colour)
        if image.height > height and image.width > width:
            # A larger photo has detail inside a pixel, which single mirrors can see.
            fine = _fitted(image if colour else image.convert("L"), (height * MIRRORS, width * MIRRORS), colour)
            self._picture = fine + enlarge(self.pixels - shrink(fine, MIRRORS), MIRRORS)

    def moments(self, seconds: Floats) -> Ints:
        return np.zeros(len(seconds), int)

    def picture(self, moment: int) -> Floats:
        return self._picture

    def is_over(self) -> bool:
        return True

    def close(self) -> None:
        pass


class Video:
    """A clip that plays at its own speed, and loops. Another thread decodes ahead, so that a tick need not wait."""

    is_still = False
    _TICKS_PER_S, _AHEAD = 240, 4

    def __init__(self, path: Path, colour: bool, geometry: Geometry = SQUARE) -> None:
        self._path, self._colour, self._shape = path, colour, geometry.unturned.shape
        self._length_s = self._skipped_s = self._asked_s = 0.0  # the length is known after one pass
        self._frames, self._decoder = self._looped(), ThreadPoolExecutor(1)
        self._next_s, self._next = self._decode()
        self._shown, self._coming = self._next, deque(self._decoder.submit(self._decode) for _ in range(self._AHEAD))

    def moments(self, seconds: Floats) -> Ints:
        return (seconds * self._TICKS_PER_S).astype(int)

    def picture(self, moment: int) -> Floats:
        """If the file can no longer be read, this raises `InputError` once. Then the rig can halt on a still."""
        while (behind_s := moment / self._TICKS_PER_S - self._skipped_s - self._next_s) >= 0:
            if 0 < self._length_s < behind_s:  # after a pause, whole loops need no decoding
                self._skipped_s += behind_s // self._length_s * self._length_s
            self._asked_s = moment / self._TICKS_PER_S - self._skipped_s
            self._shown, self._next_s = self._next, math.inf
            self._coming.append(self._decoder.submit(self._decode))
            self._next_s, self._next = self._coming.popleft().result()
        return self._shown()

    def is_over(self) -> bool:
        return 0 < self._length_s <= self._next_s

    def close(self) -> None:
        self._next_s = math.inf
        self._decoder.shutdown(cancel_futures=True)
        self._frames.close()

    def _decode(self) -> tuple[float, Callable[[], Floats]]:
        """When the next frame appears, and its picture, which is made now unless that time has passed."""
        seconds, frame = next(self._frames)
        picture = cache(lambda: _fitted(frame.image(2 * max(self._shape)), self._shape, self._colour))
        if seconds >= self._asked_s:
            picture()
        return seconds, picture

    def _looped(self) -> Generator[tuple[float, ClipFrame]]:
        """Each frame with the time at which it appears, for ever. Each pass opens the file afresh."""
        start = 0.0
        while True:
            with closing(read_clip(self._path)) as frames:
                for frame in frames:
                    yield start + frame.seconds, frame
            self._length_s = frame.seconds + frame.display.step_s
            start += self._length_s


class Animation[Pose](ABC):
    """A scene that is drawn by code, and loops. A picture is drawn only when the pose has changed."""

    is_still = False
    PICTURES_PER_S = 20

    def __init__(self, length_s: float) -> None:
        self.length = round(length_s * self.PICTURES_PER_S)  # in moments
        self._moment = 0
        self._drawn: tuple[Pose, Floats] | None = None

    @abstractmethod
    def pose(self, moment: int) -> Pose:
        """Where things are at a moment of the first loop."""

    @abstractmethod
    def draw(self, pose: Pose) -> Floats:
        """The picture of a pose."""

    def moments(self, seconds: Floats) -> Ints:
        return (seconds * self.PICTURES_PER_S).astype(int)

    def picture(self, moment: int) -> Floats:
        """As with a video, a moment that has passed gives the picture that is on show."""
        self._moment = max(self._moment, moment)
        pose = self.pose(self._moment % self.length)
        if not self._drawn or self._drawn[0] != pose:
            self._drawn = pose, self.draw(pose)
        return self._drawn[1]

    def is_over(self) -> bool:
        return self._moment >= self.length

    def close(self) -> None:  # noqa: B027
        pass


def open_scene(path: Path, colour: bool, geometry: Geometry = SQUARE) -> Still | Video:
    """Open a file by its content, whatever its name."""
    image = read_image(path, 2 * MIRRORS * max(geometry.shape))
    return Still(image, colour, geometry) if image else Video(path, colour, geometry)


def opened_ahead(paths: Sequence[Path], colour: bool, geometry: Geometry) -> Iterator[Still | Video]:
    """Each file's scene in turn. The next is decoded while this one is in use, and fails only in its turn."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(open_scene, paths[0], colour, geometry)
        for path in paths[1:]:
            scene, coming = coming.result(), pool.submit(open_scene, path, colour, geometry)
            yield scene
        yield coming.result()


def scene_files(paths: Sequence[Path]) -> list[Path]:
    """The files named, with each folder replaced by its images and videos in order of name."""
    found = []
    for path in paths:
        if path.is_dir():
            found += scenes_in(path)
        elif path.is_file():
            found.append(path)
        else:
            raise InputError(f"{path}: no such file or folder; check the path")
    return found


def demo_folder() -> Path:
    """The bundled photos."""
    return Path(str(files("spid") / "scenes"))


def white_target(colour: bool, geometry: Geometry = SQUARE) -> Still:
    """The blank card that calibration needs."""
    return Still(Image.new("RGB", geometry.shape[::-1], "white"), colour, geometry)
