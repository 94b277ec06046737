"""Times one configuration through `capture`, the daemon, a new process and the client."""

import math
import time
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from spid import Subscriber
from spid.bundles.loading import is_task
from spid.client.wire import Frame
from spid.core.config import Config
from spid.service.publisher import Publisher
from spid.sim.scenes import open_scene
from spid.testing import SimulatedCamera, free_endpoint
from spid.testing.offline import OfflineCamera
from spid_tools.bench.stopwatch import Stopwatch
from spid_tools.process import OWN_SOCKETS, daemon_process

Figures = dict[str, float]
_LATENCY_FRAMES = 200
_PATIENCE_S, _LEAST_S = 600, 1


def timed_take(offline: OfflineCamera, clock: Stopwatch) -> tuple[Frame, Figures]:
    """A frame, and what it took: spid's own work, each network's part of that, and the simulator's."""

    def totals() -> Figures:
        bundle, networks = offline.camera.bundle, defaultdict[str, float](float)
        for network in bundle.every_network:
            networks[f"{network.name.rstrip('-0123456789').replace('-', '_')}_ms"] += network.busy_s
        return {"work_ms": clock.now() - clock.rig_s, **networks, "simulator_ms": clock.simulator_s}

    before, frame = totals(), offline.take()
    return frame, {name: 1000 * (seconds - before[name]) for name, seconds in totals().items()}


def through_capture(config: Config, files: list[Path], frames: int) -> tuple[Figures, Frame]:
    """Medians over new scenes, each with the mask's proof and nothing overlapped; and the last frame."""
    start_s, clock, rows = time.perf_counter(), Stopwatch(waits=False), defaultdict(list)
    with OfflineCamera(config, clock) as offline:
        opened_s = time.perf_counter()
        for path in islice(cycle(files), frames):
            began_s = time.perf_counter()
            offline.show_scene(open_scene(path, config.colour, config.geometry))
            frame, spent = timed_take(offline, clock)
            for name, ms in spent.items():
                rows[name].append(ms)
            rows["capture_s_a_frame"].append(time.perf_counter() - began_s)
            rows["serial_frame_s"].append(frame.header["duration_s"])
            rows["patterns"].append(frame.header["patterns"])
        figures = {
            "pattern_us": offline.camera.calibration.timing.pattern_us,
            "modelled_upload_s": offline.simulator.alp.upload_s,
            "board_mib": offline.camera.devices.dmd.layout.frames * math.prod(config.geometry.dmd) / 2**23,
            "start_s": opened_s - start_s,
        }
    return figures | {name: float(np.median(row)) for name, row in rows.items() if max(row) > 0}, frame


def through_daemon(config: Config, files: list[Path], frames: int, least_s: float = _LEAST_S) -> Figures:
    """The daemon with a subscriber, after its first frame, for at least so many frames and so long."""
    settings, clock = config.model_dump(exclude_unset=True, exclude=OWN_SOCKETS), Stopwatch(waits=True)
    with (
        SimulatedCamera(files, clock=clock, **settings) as camera,
        Subscriber(camera.endpoint, predictions=is_task(config.model)) as client,
    ):
        first = client.receive(_PATIENCE_S).header
        start_s, start_cpu_s = clock.now(), time.process_time() - clock.simulator_s
        headers, arrivals_s = list[dict[str, Any]](), [start_s]
        while len(headers) < frames or clock.now() < start_s + least_s:
            headers.append(client.receive(_PATIENCE_S).header)
            arrivals_s.append(clock.now())
        seconds, cpu_s = clock.now() - start_s, time.process_time() - clock.simulator_s - start_cpu_s
        pattern_s = camera.command("status")["pattern_us"] * 1e-6
    period_s = seconds / (headers[-1]["seq"] - first["seq"])
    return {
        "daemon_frame_s": float(np.median([header["duration_s"] for header in headers])),
        "daemon_frames_a_second": 1 / period_s,
        "daemon_longest_gap_s": float(np.diff(arrivals_s).max()),
        "daemon_idle_s": period_s - float(np.mean([header["patterns"] for header in headers])) * pattern_s,
        "daemon_cpu_cores": cpu_s / seconds,
    }


def through_process(config: Config, files: list[Path]) -> Figures:
    """From starting a daemon's process to its first frame, in real time. The simulator is part of both figures."""
    start_s = time.perf_counter()
    with daemon_process(config, files[0]) as (pid, receive):
        receive()
        return {
            "first_frame_s": time.perf_counter() - start_s,
            "memory_mib": psutil.Process(pid).memory_info().rss / 2**20,
        }


def through_client(frame: Frame) -> Figures:
    """From the start of publishing a frame until a subscriber on loopback holds it as an array."""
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
    return {"latency_median_ms": float(np.median(delays)), "latency_99th_ms": float(np.percentile(delays, 99))}
