"""A clip as it truly was, and as cameras publish it. Times count from the start of the clip."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spid.client.wire import Frame
from spid.core.arrays import Bools, Bytes, Floats, Ints
from spid.core.clock import VirtualClock
from spid.core.config import Config
from spid.core.geometry import as_image
from spid.sim.clips import read_clip
from spid.sim.evidence.gathering import PitchRecord
from spid.sim.scenes import Video
from spid.testing.offline import DECISION_S, OfflineCamera
from spid_tools.eval.scores import FLAT_MASK_GROWTH, flat_masked, inside
from spid_tools.process import daemon_process

_ORDINARY_PERIOD_S = 0.1


def newest(times_s: Sequence[float] | Floats, now_s: float) -> int:
    """The place of the last of these rising times that has come, or -1."""
    return int(np.searchsorted(times_s, now_s + 1e-6)) - 1


@dataclass(frozen=True)
class Truth:
    """A clip's own pictures, framed as the camera frames them."""

    times_s: Floats
    pictures: list[Bytes]
    length_s: float

    @classmethod
    def read(cls, path: Path, config: Config) -> Truth:
        with closing(read_clip(path)) as frames:
            times_s, steps_s = np.transpose([(frame.seconds, frame.display.step_s) for frame in frames])
        with closing(Video(path, config.colour, config.geometry)) as video:
            pictures = [as_image(video.picture(moment) / 255) for moment in video.moments(times_s + steps_s / 2)]
        return cls(times_s, pictures, times_s[-1] + steps_s[-1])

    def at(self, now_s: float) -> Bytes:
        return self.pictures[newest(self.times_s, now_s)]

    def during(self, first_s: float, last_s: float) -> list[Bytes]:
        """The pictures that were on show at any time between these."""
        return self.pictures[max(newest(self.times_s, first_s), 0) : newest(self.times_s, last_s) + 1]


@dataclass(frozen=True)
class Shot:
    """A published frame."""

    start_s: float
    published_s: float
    image: Bytes
    mask: Bools

    @classmethod
    def of(cls, frame: Frame) -> Shot:
        start_s = frame.header["scene_time_s"]
        return cls(start_s, start_s + frame.header["duration_s"], frame.image, frame.mask)


def watch_live(config: Config, path: Path, seconds: float) -> list[Shot]:
    """What `spid run` publishes of a clip in real time, up to its first frame that starts after so many seconds."""
    shots = list[Shot]()
    with daemon_process(config, path) as (_, receive):
        while not shots or shots[-1].start_s < seconds:
            shots.append(Shot.of(receive()))
    return shots


def watch_mirrors(config: Config, path: Path, seconds: float) -> tuple[Floats, Ints]:
    """As `spid capture --seconds --pitch`: when each frame starts, and `[frame, cell row, cell column]`."""
    with OfflineCamera(config, VirtualClock(DECISION_S)) as offline:
        offline.show_scene(Video(path, config.colour, config.geometry))
        record, starts_s = PitchRecord(offline.simulator), []
        for frame in offline.camera.watch(seconds=seconds):
            starts_s.append(frame.header["scene_time_s"])
            record.end_frame()
    return np.array(starts_s), record.pitches()


def watch_ordinary(truth: Truth, find_faces: Callable[[Bytes], Floats]) -> list[Shot]:
    """A camera with no lag at ten frames a second, which draws grey boxes over the faces that it finds."""
    shots = []
    for now_s in np.arange(0, truth.length_s + _ORDINARY_PERIOD_S, _ORDINARY_PERIOD_S).tolist():
        faces = find_faces(picture := truth.at(now_s))
        shots.append(Shot(now_s, now_s, flat_masked(picture, faces), inside(picture, faces, FLAT_MASK_GROWTH)))
    return shots
