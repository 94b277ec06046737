"""The demo's scene and panels. They show the true scene, which only a simulator has."""

import time
from collections import deque
from pathlib import Path

import numpy as np

from spid.bundles.loading import is_task
from spid.camera.recording import save_frame
from spid.client.wire import Frame
from spid.core.arrays import Bytes, Floats
from spid.core.files import make_folder
from spid.core.geometry import as_image, shrink
from spid.core.images import data_url, image_bytes
from spid.service.daemon import FrameHooks
from spid.sim.evidence.drawing import pitch_picture
from spid.sim.evidence.gathering import new_evidence
from spid.sim.scenes import Scene, demo_folder
from spid.sim.simulator import Simulator
from spid.sim.stage import demo_scene
from spid.sim.tiles import Showing
from spid.testing.playlist import Playlist

_SHORTEST_ROUND = 60  # patterns; shorter plays are checks of the mask
_KEPT_TAKES = 3  # the newest published frame, the one being developed, and one to spare
_DRAWING_SHARE = 0.03  # of the time, at most, for solving and drawing rounds

_Record = list[tuple[Showing, Floats]]


class Demo(FrameHooks):
    """Shows people who come and go; or, to a task bundle, which judges whole portraits, the bundled photos in turn.

    It keeps the simulator's record of the last frames, to show them round by round, and can save the frames.
    """

    def __init__(self, simulator: Simulator, out: Path | None) -> None:
        config = simulator.config
        self._simulator, self._out, self._is_task = simulator, out, is_task(config.model)
        if out:
            make_folder(out)
        self._photos = Playlist([demo_folder()], simulator) if self._is_task else FrameHooks()
        self._coming: Scene | None = None if self._is_task else demo_scene(config.colour, config.geometry)
        self._record: _Record = []
        self._takes = deque[tuple[int, Floats, _Record]](maxlen=_KEPT_TAKES)  # a frame's number, scene and readings
        self._explained: tuple[int, dict[str, object]] | None = None
        self._rounds: list[dict[str, str]] = []
        self._rounds_due_s = 0.0

    def before_frame(self) -> None:
        self._photos.before_frame()
        if self._coming:  # only now, for the camera calibrates on the white target
            self._simulator.show_scene(self._coming)
            self._coming = None
        self._record = []
        self._simulator.on_readings = lambda showing, readings: self._record.append((showing, readings))

    def after_exposure(self, seq: int) -> None:
        self._photos.after_exposure(seq)
        self._takes.append((seq, self._simulator.optics.scene.picture(0), self._record))

    def after_frame(self, frame: Frame) -> None:
        if self._out:
            save_frame(frame, self._out)

    def explanation(self, seq: int) -> dict[str, object] | None:
        """The scene is this frame's. The rounds cost far more to draw, so they may be those of an earlier one."""
        for number, picture, record in self._takes.copy():
            if number == seq and (not self._explained or self._explained[0] != seq):
                if not self._is_task and (start_s := time.monotonic()) >= self._rounds_due_s:
                    self._rounds = self._draw_rounds(record)
                    self._rounds_due_s = start_s + (time.monotonic() - start_s) / _DRAWING_SHARE
                view = self._simulator.config.geometry
                scene = as_image(view.turn(shrink(picture, picture.shape[1] // view.unturned.shape[0])) / 255)
                self._explained = seq, {"scene": _url(scene), "rounds": self._rounds}
        return self._explained[1] if self._explained and self._explained[0] == seq else None

    def _draw_rounds(self, record: _Record) -> list[dict[str, str]]:
        evidence, played = new_evidence(self._simulator), 0
        rounds: list[dict[str, str]] = []
        for (showing, readings), (following, _) in zip(record, record[1:] + record[:1], strict=True):
            evidence.record(showing, readings)
            played += len(showing.starts_s)
            if not np.isclose(following.starts_s[0] - showing.starts_s[-1], showing.period_s):
                if played >= _SHORTEST_ROUND:
                    pitches = _url(pitch_picture(evidence.pitches()))
                    if not rounds or pitches != rounds[-1]["pitches"]:
                        rounds.append({"pitches": pitches, "known": _url(evidence.picture(iterations=0))})
                played = 0
        return rounds


def _url(image: Bytes) -> str:
    return data_url(image_bytes(image))
