"""Frames as files."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import av

from spid.client.wire import Frame
from spid.core.errors import InputError
from spid.core.files import write_together
from spid.core.images import image_bytes

_TICK = Fraction(1, 1000)
_FRAGMENTS = {"movflags": "empty_moov+frag_every_frame+default_base_moof+skip_trailer", "flush_packets": "1"}


def save_frame(frame: Frame, folder: Path, stem: str | None = None) -> str:
    """Write any `STEM.png` and `STEM.json`, or neither, and give the stem. The default sorts by time."""
    stem = stem or f"{int(frame.header['time_ns'])}-{int(frame.header['seq']):06}"
    picture = {folder / f"{stem}.png": image_bytes(frame.image)} if frame.image.size else {}
    write_together(picture | {folder / f"{stem}.json": json.dumps(frame.header).encode() + b"\n"})
    return stem


@dataclass(frozen=True)
class _Moment:
    """When a frame was taken, by clocks that nobody sets: the camera's, if it says, and this machine's."""

    seq: int
    camera_ns: int | None
    here_s: float

    @classmethod
    def of(cls, frame: Frame) -> Self:
        header = frame.header
        return cls(header["seq"], header.get("monotonic_ns"), time.monotonic() - header["duration_s"])

    def seconds_since(self, last: Self) -> float:
        """A camera that has restarted counts its frames, and perhaps its time, from a new start."""
        if self.camera_ns is None or last.camera_ns is None or self.seq <= last.seq or self.camera_ns < last.camera_ns:
            return self.here_s - last.here_s
        return (self.camera_ns - last.camera_ns) / 1e9


class Movie:
    """An MP4 file that keeps the frames' own timing. Each frame is a fragment, so what is written stays playable."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._create()  # only to fail early: until the first frame, a kill must leave nothing
        path.unlink()
        self._stream: av.VideoStream | None = None
        self._container: av.container.OutputContainer | None = None
        self._last: _Moment | None = None
        self._seconds = 0.0

    def add(self, frame: Frame) -> None:
        """Append a frame that has just arrived."""
        moment = _Moment.of(frame)
        if self._last:
            self._seconds += max(moment.seconds_since(self._last), 2 * float(_TICK))  # no two may round to one tick
        picture = av.VideoFrame.from_ndarray(frame.image, "gray" if frame.image.ndim == 2 else "rgb24")
        self._last, picture.pts, picture.time_base = moment, round(self._seconds / _TICK), _TICK
        with self._writing():
            if not (self._container and self._stream):
                self._create()
                self._container = av.open(f"file:{self._path}", "w", "mp4", container_options=_FRAGMENTS)
                self._stream = self._container.add_stream("libx264", options={"crf": "16", "tune": "zerolatency"})
                codec = self._stream.codec_context
                codec.width, codec.height, codec.pix_fmt = picture.width, picture.height, "yuv420p"
                self._stream.time_base = codec.time_base = _TICK
            for packet in self._stream.encode(picture):
                packet.duration = max(round(frame.header["duration_s"] / _TICK), 1)
                self._container.mux(packet)

    def close(self) -> None:
        """Finish the file, or remove it if no frame has reached it."""
        if self._container:
            try:
                with self._writing():
                    self._container.close()
            finally:
                if not self._has_a_frame():
                    self._path.unlink(missing_ok=True)

    def _create(self) -> None:
        try:
            self._path.touch(exist_ok=False)
        except OSError as error:
            raise InputError(f"cannot create {self._path}: {error.strerror}; name another file") from None

    def _has_a_frame(self) -> bool:
        with (
            suppress(av.InvalidDataError, av.EOFError, IndexError, FileNotFoundError),
            av.open(f"file:{self._path}", "r", "mp4") as written,
        ):
            return next(written.decode(video=0), None) is not None
        return False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
