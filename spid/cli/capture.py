"""`spid capture`: the loop without sockets, with its frames into files."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spid.camera.camera import Camera
from spid.camera.recording import save_frame
from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.files import make_folder, write_whole
from spid.core.images import image_bytes
from spid.core.progress import progress
from spid.sim.evidence.gathering import gather_any
from spid.sim.evidence.task import TaskEvidence
from spid.sim.scenes import opened_ahead, scene_files
from spid.testing.offline import OfflineCamera
from spid_drivers.devices import Vendors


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
    with OfflineCamera(config) as offline:
        scenes = opened_ahead(files, config.colour, config.geometry)
        for path, scene in zip(progress(files, "Capturing"), scenes, strict=True):
            offline.show_scene(scene)
            evidence = gather_any(offline.simulator) if with_evidence else None
            for stem in _stems(path.stem, frames):
                save_frame(offline.take(), out, stem)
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
            save_frame(camera.take_patiently(), out)
