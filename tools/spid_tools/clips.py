"""Clips in which a portrait moves before a still scene, made from the demo's photos."""

from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
from PIL import Image

from spid.sim.scenes import demo_folder

_SIDE, _RATE = 256, 15
_PORTRAIT, _TOP = (120, 180), 76


def _write(path: Path, room: str, person: str, lefts: Iterable[float]) -> None:
    with Image.open(demo_folder() / room) as scene, Image.open(demo_folder() / person) as photo:
        background = scene.convert("RGB").resize((_SIDE, _SIDE))
        portrait = photo.resize(_PORTRAIT, box=(0.2 * photo.width, 0, 0.7 * photo.width, 0.75 * photo.height))
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", _RATE, width=_SIDE, height=_SIDE, pix_fmt="yuv444p")
        for left in lefts:
            (picture := background.copy()).paste(portrait, (round(left), _TOP))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))
        container.mux(stream.encode())


def write_moving_clip(path: Path, seconds: float = 8) -> None:
    """Write an MKV file in which a portrait crosses a scene, leaves it, and comes back."""
    phases = np.linspace(0, 2 * np.pi, round(seconds * _RATE), endpoint=False)
    _write(path, "2-coffee.jpg", "1-astronaut.jpg", 140 - 140 * np.cos(phases))


def write_visit(path: Path, room: str, person: str, before_s: float, visit_s: float, after_s: float) -> None:
    """Write an MKV file of an empty scene, into the middle of which a portrait walks, and out again."""
    seconds = np.arange(round((before_s + visit_s + after_s) * _RATE)) / _RATE
    way_in = np.sin(np.pi * ((seconds - before_s) / visit_s).clip(0, 1))
    _write(path, room, person, _SIDE - way_in * (_SIDE + _PORTRAIT[0]) / 2)
