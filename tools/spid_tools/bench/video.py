"""Compares reuse across frames with capturing each afresh, on a video from a fixed camera."""

from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from spid.client.wire import Frame
from spid.core.config import Config, Video
from spid.core.geometry import as_image
from spid.sim import scenes
from spid.testing.offline import OfflineCamera
from spid_tools.bench.interfaces import Figures
from spid_tools.bench.stopwatch import Stopwatch
from spid_tools.eval.scores import psnr_outside
from spid_tools.faces import FaceFinder


def _watch(config: Config, path: Path, seconds: float) -> list[float]:
    """The mean PSNR outside faces, against the scene in the middle of each later frame; and the masked share."""
    clock, frames = Stopwatch(waits=False), list[tuple[Frame, float]]()
    with OfflineCamera(config, clock) as offline:
        offline.show_scene(scenes.Video(path, config.colour, config.geometry))
        start_s = clock.now()
        while len(frames) < 2 or clock.now() < start_s + seconds:
            frame = offline.take()
            frames.append((frame, clock.now() - start_s - frame.header["duration_s"] / 2))
    find_faces, rows = FaceFinder(), []
    with closing(scenes.Video(path, colour=True, geometry=config.geometry)) as video:
        for frame, middle_s in frames[1:]:
            scene = as_image(video.picture(int(video.moments(np.array([middle_s]))[0])) / 255)
            picture = Image.fromarray(frame.image).resize(config.geometry.shape[::-1])
            truth = np.asarray(Image.fromarray(scene).convert(picture.mode))
            rows.append((psnr_outside(np.asarray(picture), truth, find_faces(scene).boxes), frame.mask.mean()))
    return list(np.mean(rows, axis=0))


def video_quality(config: Config, path: Path, seconds: float) -> Figures:
    """The picture with and without reuse. False masks count, and so does what moves during a frame."""
    afresh = config.model_copy(update={"video": Video(max_age_s=0)})
    names = "psnr", "masked", "psnr_afresh", "masked_afresh"
    return dict(zip(names, _watch(config, path, seconds) + _watch(afresh, path, seconds), strict=True))
