"""`spid capture`: the loop without sockets, with its frames into files."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spid.bundles.loading import is_task
from spid.camera.camera import Camera
from spid.camera.readings import ReadingsFile
from spid.camera.recording import save_frame
from spid.client.wire import Frame
from spid.core.clock import VirtualClock
from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.files import make_folder, write_whole
from spid.core.images import image_bytes
from spid.core.progress import progress
from spid.sim.evidence.gathering import PitchRecord, gather_any
from spid.sim.evidence.task import TaskEvidence
from spid.sim.scenes import opened_ahead, scene_files
from spid.testing.offline import DECISION_S, OfflineCamera
from spid_drivers.devices import Vendors

_NUMBER = re.compile(r"-\d{4,}$")


@dataclass(frozen=True)
class Span:
    """How long each scene is watched. With neither limit, it gives one frame without a number."""

    frames: int | None = None
    seconds: float | None = None

    @property
    def is_numbered(self) -> bool:
        return bool(self.frames or self.seconds)

    def watch(self, camera: Camera) -> Iterator[Frame]:
        return camera.watch(self.frames if self.is_numbered else 1, self.seconds)


def _refuse_to_overwrite(files: Sequence[Path], out: Path, span: Span, with_evidence: bool) -> None:
    """A frame must never replace another, nor a scene. Some file systems ignore case."""
    first = "-0000" * span.is_numbered
    scenes = [path.stem for path in files if path.suffix.lower() == ".png" and path.parent.resolve() == out.resolve()]
    names = [path.stem + first for path in files] + [f"{path.stem}.evidence" for path in files] * with_evidence
    # A scene with any number could be hit, so it counts as having the first.
    names += {_NUMBER.sub(first, stem.casefold()) if first else stem.casefold() for stem in scenes}
    name, count = Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{out / name}.png would overwrite a scene or another frame; rename the scene, or change --out"
        )


def _save_array(path: Path, array: NDArray[Any]) -> None:
    np.save(encoded := io.BytesIO(), array)
    write_whole(path, encoded.getvalue())


def _keep_readings(camera: Camera) -> ReadingsFile:
    camera.start_afresh((readings := ReadingsFile(camera.devices.response.flat)).add)
    return readings


def capture_scenes(
    config: Config, paths: Sequence[Path], out: Path, span: Span, with_evidence: bool, with_pitch: bool, raw: bool
) -> None:
    """Capture each file as a separate scene on the simulated rig."""
    if with_pitch and not span.is_numbered:
        raise InputError("--pitch is for a run of frames; add --seconds or --frames")
    if with_pitch and is_task(config.model):
        raise InputError("a task bundle's patterns span the view, and have no pitch; leave out --pitch")
    files = list({path.resolve(): path for path in scene_files(paths)}.values())
    _refuse_to_overwrite(files, out, span, with_evidence)
    make_folder(out)
    with OfflineCamera(config, VirtualClock(DECISION_S if span.seconds else 0)) as offline:
        scenes = opened_ahead(files, config.colour, offline.camera.config.geometry)
        for path, scene in zip(progress(files, "Capturing"), scenes, strict=True):
            offline.show_scene(scene, ticks=bool(span.seconds))
            readings = _keep_readings(offline.camera) if raw else None
            evidence = gather_any(offline.simulator) if with_evidence else None
            pitches = PitchRecord(offline.simulator) if with_pitch else None
            for number, frame in enumerate(span.watch(offline.camera)):
                save_frame(frame, out, f"{path.stem}-{number:04}" if span.is_numbered else path.stem)
                if pitches:
                    pitches.end_frame()
            if readings:
                write_whole(out / f"{path.stem}.readings.npz", readings.encoded())
            if pitches:
                _save_array(out / f"{path.stem}.pitch.npy", pitches.pitches())
            if isinstance(evidence, TaskEvidence):
                _save_array(out / f"{path.stem}.evidence.npy", evidence.readings())
            elif evidence:
                write_whole(out / f"{path.stem}.evidence.png", image_bytes(evidence.picture()))


def capture_real(config: Config, out: Path, span: Span, raw: bool) -> None:
    """Capture from the real rig. `raw` readings are named after the first frame."""
    vendors = Vendors.real(config)
    make_folder(out)
    with Camera(config, vendors) as camera:
        readings = _keep_readings(camera) if raw else None
        stems = [save_frame(frame, out) for frame in progress(span.watch(camera), "Capturing", span.frames)]
    if readings:
        write_whole(out / f"{stems[0]}.readings.npz", readings.encoded())
