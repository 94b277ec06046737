"""`spid bench`: speed on the modelled rig, with this machine's real compute time."""

import statistics
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from spid.capture import Studio
from spid.client import Subscriber
from spid.config import Config
from spid.imaging.geometry import GRID, SIZE
from spid.service.publisher import Publisher
from spid.sim.scenes import demo_folder, opened_ahead, scene_files
from spid.testing import SimulatedCamera, free_endpoint
from spid.wire import make_frame

_LATENCY_FRAMES = 500
_PATIENCE_S = 600


def _capture(config: Config, files: list[Path], frames: int) -> dict[str, float]:
    start = time.perf_counter()
    with Studio(config) as studio:
        times = [time.perf_counter()]
        for scene in opened_ahead(list(islice(cycle(files), frames)), config.colour):
            studio.put_up(scene)
            studio.take()
            times.append(time.perf_counter())
        return {
            "pattern_us": studio.camera.calibration.timing.pattern_us,
            "modelled_upload_s": studio.simulator.alp.upload_s,
            "start_s": times[0] - start,
            "capture_s_a_frame": float(np.median(np.diff(times))),
        }


def _daemon(config: Config, files: list[Path], frames: int) -> dict[str, float]:
    """In real time. The simulator's own computing is part of these figures."""
    settings = config.model_dump(exclude_unset=True, exclude={"endpoint", "curve", "web"})
    with SimulatedCamera(files, **settings) as camera, Subscriber(camera.endpoint, timeout_s=_PATIENCE_S) as client:
        headers = [frame.header for frame in islice(client, frames)]
        status = camera.command("status")
    idle_s = [header["duration_s"] - header["patterns"] * status["pattern_us"] * 1e-6 for header in headers]
    return {
        "daemon_frame_s": statistics.median(header["duration_s"] for header in headers),
        "daemon_idle_s": statistics.median(idle_s),
        "daemon_frames_a_second": status["frame_rate"],
    }


def _latency(colour: bool) -> dict[str, float]:
    """From the start of publishing a frame until a subscriber on loopback holds it as an array."""
    image = np.zeros((SIZE, SIZE, 3) if colour else (SIZE, SIZE), np.uint8)
    frame = make_frame(image, np.zeros((GRID, GRID), bool), seq=0, time_ns=0, patterns=0, duration_s=0)
    publisher, delays = Publisher(endpoint := free_endpoint(), None), []
    with Subscriber(endpoint) as client:
        while not client.alive:
            publisher.send(frame)
            time.sleep(0.1)
        client.receive()
        for _ in range(_LATENCY_FRAMES):
            time.sleep(0.002)
            start = time.perf_counter()
            publisher.send(frame)
            client.receive(_PATIENCE_S)
            delays.append(1000 * (time.perf_counter() - start))
    publisher.close()
    return {"latency_median_ms": statistics.median(delays), "latency_99th_ms": float(np.percentile(delays, 99))}


def run_bench(config: Config, scenes: Sequence[Path] | None, frames: int) -> dict[str, object]:
    """The medians through `capture`, the daemon and the client."""
    files = scene_files(scenes or [demo_folder()])
    figures = _capture(config, files, frames) | _daemon(config, files, frames) | _latency(config.colour)
    return {"rig": f"{config.rig} (modelled)"} | {name: round(value, 3) for name, value in figures.items()}
