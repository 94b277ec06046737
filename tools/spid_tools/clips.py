"""Clips of generated scenes, for whatever plays files."""

from pathlib import Path

import av

from spid.core.geometry import as_image
from spid.sim.cutouts import Person
from spid.sim.stage import Stage, Walk, demo_scene

_VISITORS_FACE = 0.13  # of the view's height


def _write(path: Path, stage: Stage, moments: int) -> None:
    _, height, width = stage.picture(0).shape
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", stage.PICTURES_PER_S, width=width, height=height, pix_fmt="yuv444p")
        for moment in range(moments):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(as_image(stage.picture(moment) / 255))))
        container.mux(stream.encode())


def write_moving_clip(path: Path, seconds: float | None = None) -> None:
    """Write an MKV file of the demo's scene: so many seconds of it, or one loop."""
    stage = demo_scene(colour=True)
    _write(path, stage, round(seconds * stage.PICTURES_PER_S) if seconds else stage.length)


def write_visit(path: Path, room: str, person: Person, before_s: float, visit_s: float, after_s: float) -> None:
    """Write an MKV file of an empty scene, into the middle of which someone walks, and out again."""
    walk = Walk(person, _VISITORS_FACE, ((before_s, 1), (before_s + visit_s / 2, 0.5), (before_s + visit_s, 1)))
    stage = Stage(room, [walk], before_s + visit_s + after_s, colour=True)
    _write(path, stage, stage.length)
