"""Frames as files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av

from spid.client.wire import Frame
from spid.core.errors import InputError
from spid.core.files import write_whole
from spid.core.images import image_bytes

_TICK = Fraction(1, 1000)


def save_frame(frame: Frame, folder: Path, stem: str | None = None) -> None:
    """Write `STEM.json` and any `STEM.png`. The default stem sorts by time, and survives a camera's restart."""
    stem = stem or f"{int(frame.header['time_ns'])}-{int(frame.header['seq']):06}"
    write_whole(folder / f"{stem}.json", json.dumps(frame.header).encode() + b"\n")
    if frame.image.size:
        write_whole(folder / f"{stem}.png", image_bytes(frame.image))


class Movie:
    """An MP4 file that keeps the frames' own timing. Each frame is a fragment, so what is written stays playable."""

    def __init__(self, path: Path) -> None:
        try:
            path.touch(exist_ok=False)
        except OSError as error:
            raise InputError(f"cannot create {path}: {error.strerror}; name another file") from None
        options = {"movflags": "empty_moov+frag_every_frame+default_base_moof+skip_trailer", "flush_packets": "1"}
        self._path = path
        self._container = av.open(f"file:{path}", "w", "mp4", container_options=options)
        self._stream: av.VideoStream | None = None
        self._last_ns, self._ticks = 0, 0

    def add(self, frame: Frame) -> None:
        """Append a frame."""
        picture = av.VideoFrame.from_ndarray(frame.image, "gray" if frame.image.ndim == 2 else "rgb24")
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", options={"crf": "16", "tune": "zerolatency"})
            codec = self._stream.codec_context
            codec.width, codec.height, codec.pix_fmt = picture.width, picture.height, "yuv420p"
            self._stream.time_base = codec.time_base = _TICK
        else:
            self._ticks += max(round((frame.header["time_ns"] - self._last_ns) / 1e6), 1)  # a clock may be set back
        self._last_ns, picture.pts, picture.time_base = frame.header["time_ns"], self._ticks, _TICK
        with self._writing():
            for packet in self._stream.encode(picture):
                packet.duration = max(round(frame.header["duration_s"] / _TICK), 1)
                self._container.mux(packet)

    def close(self) -> None:
        """Finish the file, or remove it if it has no frame."""
        with self._writing():
            self._container.close()
        if self._stream is None:
            self._path.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
