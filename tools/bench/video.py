"""Compares reuse across frames with capturing each afresh, on a video from a fixed camera."""

from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from spid.capture import Studio
from spid.config import Config, Video
from spid.imaging.geometry import SIZE, as_image
from spid.sim import scenes
from spid.tools.bench.interfaces import Figures
from spid.tools.bench.stopwatch import Stopwatch
from spid.tools.eval.scores import psnr_outside
from spid.tools.faces import FaceFinder
from spid.wire import Frame


def _watch(config: Config, path: Path, seconds: float) -> list[float]:
    """The mean PSNR outside faces, against the scene in the middle of each later frame; and the masked share."""
    clock, frames = Stopwatch(waits=False), list[tuple[Frame, float]]()
    with Studio(config, clock) as studio:
        studio.put_up(scenes.Video(path, config.colour))
        start_s = clock.now()
        while len(frames) < 2 or clock.now() < start_s + seconds:
            frame = studio.take()
            frames.append((frame, clock.now() - start_s - frame.header["duration_s"] / 2))
    find_faces, rows = FaceFinder(), []
    with closing(scenes.Video(path, colour=True)) as video:
        for frame, middle_s in frames[1:]:
            scene = as_image(video.picture(int(video.moments(np.array([middle_s]))[0])) / 255)
            picture = Image.fromarray(frame.image).resize((SIZE, SIZE))
            truth = np.asarray(Image.fromarray(scene).convert(picture.mode))
            rows.append((psnr_outside(np.asarray(picture), truth, find_faces(scene).boxes), frame.mask.mean()))
    return list(np.mean(rows, axis=0))


def video_quality(config: Config, path: Path, seconds: float) -> Figures:
    """The picture with and without reuse. False masks count, and so does what moves during a frame."""
    afresh = config.model_copy(update={"video": Video(max_age_s=0)})
    names = "psnr", "masked", "psnr_afresh", "masked_afresh"
    return dict(zip(names, _watch(config, path, seconds) + _watch(afresh, path, seconds), strict=True))
