"""Times the ticks of a video."""

from pathlib import Path

import numpy as np

from spid.core.config import Config
from spid.sim.scenes import Video
from spid.testing.offline import OfflineCamera
from spid_tools.bench.interfaces import Figures, through_daemon, timed_take
from spid_tools.bench.stopwatch import Stopwatch


def with_host_work(figures: Figures) -> Figures:
    """`work_ms` and its parts: the time of each network, and `host_ms` for the rest."""
    networks = {n: ms for n, ms in figures.items() if n.endswith("_ms") and n not in ("work_ms", "simulator_ms") and ms}
    return {"work_ms": figures["work_ms"], **networks, "host_ms": figures["work_ms"] - sum(networks.values())}


def _work(config: Config, path: Path, seconds: float) -> Figures:
    """Means over the ticks after the first, which also proves the mask. Nothing is overlapped, so the parts add up."""
    clock, ticks = Stopwatch(waits=False), list[Figures]()
    with OfflineCamera(config, clock) as offline:
        offline.show_scene(Video(path, config.colour, config.geometry))
        offline.take()
        end_s = clock.now() + seconds
        while not ticks or clock.now() < end_s:
            frame, spent = timed_take(offline, clock)
            ticks.append(spent | {"patterns": frame.header["patterns"]})
    means = {name: float(np.mean([tick[name] for tick in ticks])) for name in ticks[0]}
    slowest_ms = max(tick["work_ms"] for tick in ticks)
    return {"patterns": means["patterns"], **with_host_work(means), "work_most_ms": slowest_ms}


def through_video(config: Config, path: Path, seconds: float) -> Figures:
    """The stream as a subscriber gets it from the daemon, and then the work for a tick."""
    daemon = through_daemon(config, [path], 1, seconds)
    return {
        "frames_a_second": daemon["daemon_frames_a_second"],
        "longest_gap_s": daemon["daemon_longest_gap_s"],
        "idle_share": daemon["daemon_idle_s"] * daemon["daemon_frames_a_second"],
        "cpu_cores": daemon["daemon_cpu_cores"],
    } | _work(config, path, seconds)
