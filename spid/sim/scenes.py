"""What the simulated camera looks at: images, videos and folders of them."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Protocol

import av
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from spid.core.arrays import Floats, Ints
from spid.core.errors import InputError
from spid.core.geometry import MIRRORS, SQUARE, Geometry, enlarge, shrink

MOST_PIXELS = 64_000_000
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "TGA")
_IMAGE_SUFFIXES = "png jpg jpeg jpe jfif webp bmp gif tif tiff pbm pgm ppm pnm avif jp2 tga"
IMAGE_SUFFIXES = {f".{suffix}" for suffix in _IMAGE_SUFFIXES.split()}
_VIDEO_SUFFIXES = "mp4 m4v mov mkv webm avi mpg mpeg ts mts ogv flv wmv"
_SUFFIXES = IMAGE_SUFFIXES | {f".{suffix}" for suffix in _VIDEO_SUFFIXES.split()}
# Only plain containers: a playlist could make FFmpeg open other files or addresses.
_VIDEO_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,ogg,flv,asf,gif"}


class Scene(Protocol):
    """Pictures over time. Time counts from when the scene was put up, and never goes back."""

    def moments(self, seconds: Floats) -> Ints:
        """For each time, a number that changes when the picture does."""

    def picture(self, moment: int) -> Floats:
        """`[channel, y, x]` from 0 to 255, at the resolution of the pixels or of the mirrors."""

    def is_over(self) -> bool:
        """Whether all of it has been on show."""

    def close(self) -> None:
        """Release its file."""


def _fitted(image: Image.Image, shape: tuple[int, ...], colour: bool) -> Floats:
    # Enlarging is bicubic too, as in the published evaluations.
    fitted = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BICUBIC).convert("RGB" if colour else "L")
    return np.ascontiguousarray(np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1), np.float32)


class Still:
    """An image. `pixels` is what a perfect camera would give."""

    def __init__(self, image: Image.Image, colour: bool, geometry: Geometry = SQUARE) -> None:
        height, width = geometry.shape
        self.pixels = self._picture = _fitted(image, geometry.shape, colour)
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
    """A clip that plays at its own speed, and loops."""

    _TICKS_PER_S = 240

    def __init__(self, path: Path, colour: bool, geometry: Geometry = SQUARE) -> None:
        self._path, self._colour, self._shape = path, colour, geometry.shape
        self._length_s = self._skipped_s = 0.0  # the length is known after one pass
        self._frames = self._decode()
        self._next = next(self._frames)
        self._frame, self._picture = self._next[1], self._convert(self._next[1])

    def moments(self, seconds: Floats) -> Ints:
        return (seconds * self._TICKS_PER_S).astype(int)

    def picture(self, moment: int) -> Floats:
        frame = self._frame
        while (behind_s := moment / self._TICKS_PER_S - self._skipped_s - self._next[0]) >= 0:
            if 0 < self._length_s < behind_s:  # after a pause, whole loops need no decoding
                self._skipped_s += behind_s // self._length_s * self._length_s
            frame, self._next = self._next[1], next(self._frames)
        if frame is not self._frame:
            self._frame, self._picture = frame, self._convert(frame)
        return self._picture

    def is_over(self) -> bool:
        return self._length_s > 0

    def close(self) -> None:
        self._frames.close()

    def _decode(self) -> Generator[tuple[float, av.VideoFrame]]:
        """Each frame with the time at which it appears, for ever."""
        start = 0.0
        while True:
            try:
                with self._path.open("rb") as file, av.open(file, "r", container_options=_VIDEO_OPTIONS) as container:
                    stream = container.streams.video[0]
                    _refuse_oversize(self._path, stream.codec_context.width, stream.codec_context.height)
                    self._aspect = float(stream.sample_aspect_ratio or 1)
                    step, first, elapsed, count = 1 / float(stream.guessed_rate or 25), None, 0.0, 0
                    for frame in container.decode(stream):
                        stamp = count * step if frame.time is None else frame.time
                        first = stamp if first is None else first
                        elapsed, count = max(elapsed, stamp - first), count + 1
                        yield start + elapsed, frame
                    if not count:
                        raise IndexError
            except av.FFmpegError, IndexError, OSError:
                raise InputError(f"{self._path}: not an image or video that can be read; is it whole?") from None
            self._length_s = elapsed + step
            start += self._length_s

    def _convert(self, frame: av.VideoFrame) -> Floats:
        width = frame.width * self._aspect
        scale = min(1, 2 * max(self._shape) / min(width, frame.height))
        rgb = frame.to_ndarray(
            format="rgb24", width=round(width * scale), height=round(frame.height * scale), interpolation="AREA"
        )
        return _fitted(Image.fromarray(rgb).rotate(frame.rotation, expand=True), self._shape, self._colour)


def _refuse_oversize(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(f"{path}: over the limit of {MOST_PIXELS // 10**6} megapixels; make it smaller")


def _upright_rgb(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        paper.paste(layer, mask=layer)
        return paper
    return image.convert("RGB")


def open_scene(path: Path, colour: bool, geometry: Geometry = SQUARE) -> Still | Video:
    """Open a file by its content, whatever its name."""
    image = read_image(path, 2 * MIRRORS * max(geometry.shape))
    return Still(image, colour, geometry) if image else Video(path, colour, geometry)


def read_image(path: Path, enough: int | None = None) -> Image.Image | None:
    """An image, upright and in RGB, or `None` if the file is no still image. It may shrink to `enough` pixels."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about sizes, which are refused here, and about harmless metadata
            Image.init()
            with Image.open(path, formats=[name for name in _IMAGE_FORMATS if name in Image.OPEN]) as image:
                _refuse_oversize(path, *image.size)
                if image.mode == "F":
                    raise InputError(f"{path}: floating-point pixels have no set white; save it with 8 or 16 bits")
                if not (image.format == "GIF" and getattr(image, "is_animated", False)):
                    image.draft(None, (enough, enough) if enough else None)
                    return _upright_rgb(image)
    except UnidentifiedImageError:
        pass
    except Image.DecompressionBombError:
        _refuse_oversize(path, MOST_PIXELS, 2)
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or f"the image is damaged or cut short ({error})"
        raise InputError(f"{path}: {reason}; check the file") from None
    return None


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
            inside = [
                p for p in sorted(path.iterdir()) if p.suffix.lower() in _SUFFIXES and p.name[0] != "." and p.is_file()
            ]
            if not inside:
                raise InputError(f"{path}: the folder holds no image or video; name one that does")
            found += inside
        elif path.is_file():
            found.append(path)
        else:
            raise InputError(f"{path}: no such file or folder; check the path")
    return found


def demo_folder() -> Path:
    """The bundled scenes."""
    return Path(str(files("spid") / "scenes"))


def white_target(colour: bool, geometry: Geometry = SQUARE) -> Still:
    """The blank card that calibration needs."""
    return Still(Image.new("RGB", geometry.shape[::-1], "white"), colour, geometry)
