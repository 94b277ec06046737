"""The demo's panels. They show the true scene, which only a simulator has."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spid.bundles.loading import is_task
from spid.camera.recording import save_frame
from spid.client.wire import Frame
from spid.core.arrays import Bytes, Floats
from spid.core.files import make_folder
from spid.core.geometry import as_image, shrink
from spid.core.images import data_url, image_bytes
from spid.sim.evidence.drawing import pitch_picture
from spid.sim.evidence.gathering import new_evidence
from spid.sim.simulator import Simulator
from spid.sim.tiles import Showing
from spid.testing.playlist import Playlist

_SHORTEST_ROUND = 60  # patterns; shorter plays are checks of the mask

_Take = tuple[int, Floats, list[tuple[Showing, Floats]]]  # a frame's number, its scene, and its readings


class Demo(Playlist):
    """Also keeps the simulator's record of the last frame, to show it round by round, and can save the frames."""

    def __init__(self, paths: Sequence[Path], simulator: Simulator, out: Path | None) -> None:
        super().__init__(paths, simulator)
        self._out, self._is_task = out, is_task(simulator.config.model)
        if out:
            make_folder(out)
        self._record: list[tuple[Showing, Floats]] = []
        self._last: _Take | None = None
        self._next: _Take | None = None
        self._drawn: tuple[int, dict[str, object]] | None = None

    def before_frame(self) -> None:
        super().before_frame()
        self._record = []
        self._simulator.on_readings = lambda showing, readings: self._record.append((showing, readings))

    def after_exposure(self, seq: int) -> None:
        super().after_exposure(seq)
        self._next = seq, self._simulator.optics.scene.picture(0), self._record

    def after_frame(self, frame: Frame) -> None:
        self._last = self._next
        if self._out:
            save_frame(frame, self._out)

    def explanation(self, seq: int) -> dict[str, object] | None:
        last = self._last
        if not last or last[0] != seq:
            return None
        if not self._drawn or self._drawn[0] != seq:
            scene = as_image(shrink(last[1], last[1].shape[1] // self._simulator.config.geometry.shape[0]) / 255)
            self._drawn = seq, {"scene": _url(scene), "rounds": [] if self._is_task else self._rounds(last[2])}
        return self._drawn[1]

    def _rounds(self, record: list[tuple[Showing, Floats]]) -> list[dict[str, str]]:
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
