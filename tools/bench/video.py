"""Compares reuse across frames with capturing each afresh, on videos from a fixed camera."""

from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from spid.capture import Studio
from spid.config import Config, Video
from spid.imaging.geometry import as_image
from spid.sim import scenes
from spid.tools.bench.interfaces import Figures, through_daemon
from spid.tools.bench.stopwatch import Stopwatch


def _watch(config: Config, path: Path, seconds: float) -> tuple[float, float, int]:
    """The mean PSNR outside the mask against the scene in the middle of each frame; the masked share; the frames."""
    clock, rows = Stopwatch(waits=False), list[tuple[float, float]]()
    with Studio(config, clock) as studio, closing(scenes.Video(path, config.colour)) as truth:
        studio.put_up(scenes.Video(path, config.colour))
        start_s = clock.now()
        studio.take()
        while not rows or clock.now() < start_s + seconds:
            frame = studio.take()
            middle_s = clock.now() - start_s - frame.header["duration_s"] / 2
            with clock.simulating():
                scene = as_image(truth.picture(int(truth.moments(np.array([middle_s]))[0])) / 255)
                scene = np.asarray(Image.fromarray(scene).resize((config.size,) * 2))
                errors = np.square(frame.image.astype(float) - scene)[~frame.mask]
                rows.append((10 * np.log10(255**2 / max(errors.sum() / max(errors.size, 1), 0.01)), frame.mask.mean()))
    psnr, masked = np.mean(rows, axis=0)
    return psnr, masked, len(rows)


def on_video(config: Config, path: Path, seconds: float) -> Figures:
    """The daemon's frame rate, and the picture with and without reuse, over the start of a video."""
    psnr, masked, frames = _watch(config, path, seconds)
    afresh = _watch(config.model_copy(update={"video": Video(max_age_s=0)}), path, seconds)
    return {
        "frames_a_second": through_daemon(config, [path], frames, afresh=False)["daemon_frames_a_second"],
        "psnr": psnr,
        "psnr_afresh": afresh[0],
        "masked": masked,
        "masked_afresh": afresh[1],
    }
