"""The loop without sockets: frames into files."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from spid.camera import Camera
from spid.clock import Clock, VirtualClock
from spid.config import Config
from spid.drivers.head import Vendors
from spid.errors import CaptureError, Cause, InputError
from spid.files import write_whole
from spid.imaging.bundle import is_task
from spid.progress import progress
from spid.recording import image_bytes, make_folder, save_frame
from spid.sim.evidence import Evidence
from spid.sim.gathering import new_evidence
from spid.sim.scenes import Scene, opened_ahead, scene_files
from spid.sim.simulator import Simulator
from spid.sim.task_evidence import TaskEvidence
from spid.wire import Frame

_ATTEMPTS = 10


def take_patiently(camera: Camera) -> Frame:
    """Take a frame, outlasting a fault of the hardware for about ten seconds."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return camera.take()
        except CaptureError as error:
            if error.cause == Cause.MODEL:
                raise
            camera.head.clock.sleep(camera.rest_s)
    return camera.take()


class Studio:
    """A camera on the simulated rig and the virtual clock, for one separate scene after another."""

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        self.simulator = Simulator(config, clock or VirtualClock())
        self.camera = Camera(self.simulator.config, self.simulator.vendors)

    def put_up(self, scene: Scene) -> None:
        """Show a scene to a camera that knows nothing of the last."""
        self.camera.seq = 0
        self.camera.start_afresh()
        self.simulator.on_readings = self.simulator.on_weighing = None
        self.simulator.put_up(scene)

    def gather_evidence(self) -> Evidence:
        """The evidence of this scene from now on."""
        evidence = new_evidence(self.simulator)
        evidence.listen()
        return evidence

    def take(self) -> Frame:
        """Take the next frame."""
        return take_patiently(self.camera)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.camera.close()
        self.simulator.close()


def _stems(name: str, frames: int | None) -> list[str]:
    return [name] if frames is None else [f"{name}-{number:04}" for number in range(frames)]


def capture_scenes(config: Config, paths: Sequence[Path], out: Path, frames: int | None, with_evidence: bool) -> None:
    """Capture each file as a separate scene on the simulated rig."""
    files = list({path.resolve(): path for path in scene_files(paths)}.values())
    names = [name for path in files for name in _stems(path.stem, frames) + [f"{path.stem}.evidence"] * with_evidence]
    # Some file systems ignore case, and a frame must never replace another, nor a scene.
    scenes_there = [
        path.stem for path in files if path.suffix.lower() == ".png" and path.parent.resolve() == out.resolve()
    ]
    name, count = Counter(name.casefold() for name in names + scenes_there).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{out / name}.png would overwrite a scene or another frame; rename the scene, or change --out"
        )
    make_folder(out)
    with Studio(config) as studio:
        kind = TaskEvidence if is_task(config.model) else new_evidence
        for path, scene in zip(progress(files, "Capturing"), opened_ahead(files, config.colour), strict=True):
            studio.put_up(scene)
            evidence = kind(studio.simulator) if with_evidence else None
            if evidence:
                evidence.listen()
            for stem in _stems(path.stem, frames):
                save_frame(studio.take(), out, stem)
            if isinstance(evidence, TaskEvidence):
                np.save(encoded := io.BytesIO(), evidence.readings())
                write_whole(out / f"{path.stem}.evidence.npy", encoded.getvalue())
            elif evidence:
                write_whole(out / f"{path.stem}.evidence.png", image_bytes(evidence.picture()))


def capture_real(config: Config, out: Path, frames: int | None) -> None:
    """Capture from the real rig."""
    vendors = Vendors.real(config)
    make_folder(out)
    with Camera(config, vendors) as camera:
        for _ in progress(range(frames or 1), "Capturing"):
            save_frame(take_patiently(camera), out)
