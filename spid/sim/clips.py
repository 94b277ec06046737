"""Reads video files."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import cast

import av
import structlog
from av.container import InputContainer
from PIL import Image, ImageOps

from spid.core.errors import InputError
from spid.sim.stills import refuse_oversize

_SUFFIXES = "mp4 m4v mov 3gp 3g2 mkv webm avi mpg mpeg ts mts m2ts ogv flv wmv mxf y4m h264 hevc"
VIDEO_SUFFIXES = {f".{suffix}" for suffix in _SUFFIXES.split()}
# Only plain containers: a playlist could make FFmpeg open other files or addresses.
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,ogg,flv,asf,gif,mxf,yuv4mpegpipe,h264,hevc"}
_UNREADABLE = "not an image or video that can be read; is it whole?"

log = structlog.get_logger()


@dataclass(frozen=True)
class Display:
    """How a player shows a clip's frames."""

    aspect: float  # of a stored pixel
    mirrored: bool  # left to right, before turning
    degrees: int  # anticlockwise
    step_s: float  # the usual time from one frame to the next

    @classmethod
    def of(cls, stream: av.VideoStream, frame: av.VideoFrame) -> Display:
        """From a stream and its first frame, which carries the display matrix."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = memoryview(bytes(matrix)).cast("i")[:5] if matrix else (1, 0, 0, 0, 1)
        sign = -1 if a * d < b * c else 1
        degrees = -round(math.degrees(math.atan2(sign * b, sign * a)))
        return cls(float(stream.sample_aspect_ratio or 1), sign < 0, degrees, 1 / float(stream.guessed_rate or 25))


@dataclass(frozen=True)
class ClipFrame:
    """A decoded frame, which appears so many `seconds` after the clip's first."""

    path: Path
    seconds: float
    stored: av.VideoFrame
    display: Display

    def image(self, enough: int) -> Image.Image:
        """As a player shows it, in RGB. Its shorter side shrinks to `enough` pixels."""
        width, height = self.stored.width * self.display.aspect, self.stored.height
        scale = min(1, enough / min(width, height))
        size = max(round(width * scale), 1), round(height * scale)
        refuse_oversize(self.path, *size)
        try:
            rgb = self.stored.to_ndarray(format="rgb24", width=size[0], height=size[1], interpolation="AREA")
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: cannot be turned into RGB ({error.strerror}); export it again") from None
        image = Image.fromarray(rgb)
        return (ImageOps.mirror(image) if self.display.mirrored else image).rotate(self.display.degrees, expand=True)


def read_clip(path: Path) -> Generator[ClipFrame]:
    """Those of a clip's frames that are whole, once through. There is at least one."""
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=_OPTIONS) as clip:
            stream = _moving_picture(path, clip)
            frames, elapsed = _whole_frames(path, clip, stream), 0.0
            if (first := next(frames, None)) is None:
                raise InputError(f"{path}: {_UNREADABLE}")
            display, start = Display.of(stream, first), first.time or 0
            for count, frame in enumerate(chain([first], frames)):
                elapsed = max(elapsed, count * display.step_s if frame.time is None else frame.time - start)
                yield ClipFrame(path, elapsed, frame, display)
    except av.FFmpegError:
        raise InputError(f"{path}: {_UNREADABLE}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the file") from None


def _moving_picture(path: Path, clip: InputContainer) -> av.VideoStream:
    streams = [s for s in clip.streams.video if s.codec_context and not s.disposition & s.disposition.attached_pic]
    # FFmpeg would open a HEIF or AVIF image that Pillow has rejected, and give one of its tiles.
    if not streams or "mif1" in clip.metadata.get("compatible_brands", ""):
        raise InputError(f"{path}: {_UNREADABLE}")
    refuse_oversize(path, streams[0].codec_context.width, streams[0].codec_context.height)
    return streams[0]


def _whole_frames(path: Path, clip: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """As a player does, this passes over what is damaged, and stops where the file does."""
    damaged = given = False
    for frames in _decoded_packets(clip, stream):
        damaged, given = damaged or frames is None, given or bool(frames)
        if damaged and given:  # with no frame at all, the error is the one message
            _warn_once(path)
        yield from frames or []


def _decoded_packets(clip: InputContainer, stream: av.VideoStream) -> Iterator[list[av.VideoFrame] | None]:
    """The frames that each packet gives, or `None` for damage."""

    def decoded(packet: av.Packet[av.VideoStream]) -> list[av.VideoFrame] | None:
        with suppress(av.FFmpegError):
            return None if packet.is_corrupt else packet.decode()
        return None

    try:
        yield from map(decoded, clip.demux(stream))
    except av.FFmpegError:
        yield None
        last = cast("av.Packet[av.VideoStream]", av.Packet())  # which draws out the frames that the decoder still holds
        last.stream, last.time_base = stream, stream.time_base
        yield decoded(last)


@cache
def _warn_once(path: Path) -> None:
    log.warning("the video is damaged or cut short; playing the frames that are there", file=str(path))
