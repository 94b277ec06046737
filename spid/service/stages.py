"""The daemon's scenes on the simulated rig. Only these can show the true scene, and real hardware never has one."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from spid.arrays import Bytes, Floats, Ints
from spid.config import Config
from spid.imaging.bundle import is_task
from spid.imaging.geometry import CELL, SIZE, as_image, enlarge, shrink
from spid.recording import data_url, image_bytes, make_folder, save_frame
from spid.service.daemon import Daemon, Stage
from spid.sim.gathering import new_evidence
from spid.sim.scenes import open_scene, scene_files
from spid.sim.simulator import Simulator, wired
from spid.sim.tiles import Showing
from spid.wire import Frame

_SHORTEST_ROUND = 60  # patterns; shorter plays are checks of the mask
_PITCH_COLOURS = {0: (0, 0, 0), 32: (110, 10, 40), 16: (200, 30, 50), 8: (240, 130, 50), 4: (245, 220, 120)}
_PITCH_COLOURS |= {2: (170, 215, 225), 1: (240, 248, 250)}

_Take = tuple[int, Floats, list[tuple[Showing, Floats]]]  # a frame's number, its scene, and its readings


def pitch_picture(pitches: Ints) -> Bytes:
    """How finely each cell was measured, from dark red (coarsest) to white."""
    palette = np.zeros((max(_PITCH_COLOURS) + 1, 3), np.uint8)
    palette[list(_PITCH_COLOURS)] = list(_PITCH_COLOURS.values())
    result: Bytes = palette[enlarge(pitches, CELL)]
    return result


class Playlist(Stage):
    """Files in turn, for ever: an image for one frame, a video to its end."""

    def __init__(self, paths: Sequence[Path], simulator: Simulator) -> None:
        self._simulator = simulator
        self.play(paths)

    def play(self, paths: Sequence[Path]) -> None:
        """Show these from the next frame on."""
        files = scene_files(paths)
        open_scene(files[0], self._simulator.config.colour).close()
        self._files = files
        self._showing: tuple[list[Path], int] = [], 0
        self._seen = False

    def before_frame(self) -> None:
        (shown, place), files = self._showing, self._files
        if shown is not files or (self._seen and len(files) > 1 and self._simulator.optics.scene.is_over()):
            place = (place + 1) % len(files) if shown is files else 0
            with self._simulator.clock.simulating():
                self._simulator.put_up(open_scene(files[place], self._simulator.config.colour))
            self._showing, self._seen = (files, place), False

    def after_exposure(self, seq: int) -> None:
        self._seen = True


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

    def backstage(self, seq: int) -> dict[str, object] | None:
        last = self._last
        if not last or last[0] != seq:
            return None
        if not self._drawn or self._drawn[0] != seq:
            scene = as_image(shrink(last[1], last[1].shape[-1] // SIZE) / 255)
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


def simulated_daemon(simulator: Simulator, read: Callable[[], Config], stage: Stage) -> Daemon:
    """The daemon on a simulated rig, whose configuration `read` gives again for a reload."""
    return Daemon(simulator.config, simulator.vendors, lambda: wired(read()), stage)


def _url(image: Bytes) -> str:
    return data_url(image_bytes(image))
