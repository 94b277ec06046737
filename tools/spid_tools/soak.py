"""A long run of the daemon on the virtual clock, under faults and restless subscribers: `python -m spid_tools.soak`.

The daemon has a process of its own, so that its memory and descriptors can be watched.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import structlog
import typer
import zmq

from spid.core.clock import VirtualClock
from spid.core.config import Fault, RigName
from spid.core.errors import SpidError
from spid.testing import SimulatedCamera, free_endpoint
from spid_tools.clips import write_moving_clip

_SUBSCRIBERS = 50
_FRAMES_A_FAULT = 40
_MOST_GROWTH_MIB = 10
_WARM_UP_FRAMES, _WARM_UP_SHARE = 1000, 0.5  # whichever is fewer
_WINDOW_SHARE = 0.01  # of the run, over which memory is read at each end
_PATIENCE_S = 120
_SETTLING_S = 1  # for connections to open or close


def _serve(link: Connection, settings: dict[str, Any]) -> None:
    """Answer each command, or fault to inject, with the status; or with the error that ended the daemon."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        with SimulatedCamera(clock=VirtualClock(), **settings) as camera:
            while request := link.recv():
                if isinstance(request, tuple):
                    camera.inject(*request)
                link.send(camera.command(request if isinstance(request, str) else "status"))
    except SpidError as error:
        link.send(error)
        link.recv()  # the request that the error answers


class _DaemonProcess:
    """The daemon, in a process of its own."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._link, far_end = multiprocessing.Pipe()
        self._child = multiprocessing.get_context("spawn").Process(target=_serve, args=(far_end, settings), daemon=True)
        self._child.start()
        far_end.close()
        self._process = psutil.Process(self._child.pid)

    def tell(self, request: object) -> dict[str, Any]:
        self._link.send(request)
        status: dict[str, Any] | SpidError = self._link.recv()
        if isinstance(status, SpidError):
            raise status
        return status

    def memory_mib(self) -> float:
        return self._process.memory_info().rss / 2**20

    def descriptors_and_threads(self) -> tuple[int, int]:
        time.sleep(_SETTLING_S)
        return self._process.num_fds(), self._process.num_threads()

    def close(self) -> None:
        with suppress(OSError):
            self._link.send(None)
        self._child.join(_PATIENCE_S)
        self._child.kill()
        self._link.close()


class _Crowd:
    """Subscribers that come, stall and go at random."""

    def __init__(self, context: zmq.SyncContext, endpoint: str, rng: np.random.Generator) -> None:
        self.joined = 0
        self._context, self._endpoint, self._rng = context, endpoint, rng
        self._sockets = [self.join(queue=2) for _ in range(_SUBSCRIBERS)]
        self._stalled = rng.random(_SUBSCRIBERS) < 0.3

    def join(self, queue: int) -> zmq.SyncSocket:
        socket = self._context.socket(zmq.SUB)
        socket.rcvhwm, socket.linger = queue, 0
        socket.subscribe(b"")
        socket.connect(self._endpoint)
        self.joined += 1
        return socket

    def stir(self) -> None:
        if self._rng.random() < 0.2:
            chosen = self._rng.integers(_SUBSCRIBERS)
            self._sockets[chosen].close()
            self._sockets[chosen], self._stalled[chosen] = self.join(queue=2), self._rng.random() < 0.3
        for socket, stalled in zip(self._sockets, self._stalled, strict=True):
            while not stalled and socket.poll(0):
                socket.recv_multipart()

    def close(self) -> None:
        for socket in self._sockets:
            socket.close()


@dataclass(frozen=True)
class Record:
    """What a run saw."""

    numbers: Sequence[int]  # each frame's `seq`
    dropped: int  # by the daemon's count, between the first of those frames and the last
    memory_mib: Sequence[float]  # at each frame
    descriptors_and_threads: Sequence[tuple[int, int]]  # before and after

    def assess(self) -> dict[str, object]:
        """The figures, and which rules they break."""
        count = len(self.memory_mib)
        warm_up, window = min(_WARM_UP_FRAMES, int(_WARM_UP_SHARE * count)), max(int(_WINDOW_SHARE * count), 5)
        settled = self.memory_mib[warm_up:]
        early, late = float(np.median(settled[:window])), float(np.median(settled[-window:]))
        gaps = sum(b - a - 1 for a, b in pairwise(self.numbers))
        rules = {
            "memory": late - early < _MOST_GROWTH_MIB,
            "leaks": len(set(self.descriptors_and_threads)) == 1,
            "gaps": gaps == self.dropped,
        }
        return {
            "frames": len(self.numbers),
            "warm_up_frames": warm_up,
            "memory_mib": {"early": round(early, 1), "late": round(late, 1), "most": round(max(settled), 1)},
            "descriptors_and_threads": self.descriptors_and_threads,
            "gaps_in_seq": gaps,
            "dropped": self.dropped,
            "failed": [name for name, holds in rules.items() if not holds],
        }


def _watch(daemon: _DaemonProcess, endpoint: str, frames: int, rng: np.random.Generator) -> dict[str, object]:
    start_s, numbers, memory_mib = time.monotonic(), list[int](), list[float]()
    unseen = daemon.tell("pause")["frames"]
    held = [daemon.descriptors_and_threads()]

    def receive() -> None:
        if not steady.poll(1000 * _PATIENCE_S):
            raise SpidError("the daemon has stopped publishing; try `spid run --sim` with the same settings")
        numbers.append(json.loads(steady.recv_multipart()[0])["seq"])
        memory_mib.append(daemon.memory_mib())
        crowd.stir()

    def drops_so_far() -> int:
        """Receive until the daemon's count is certain to be of the drops before the last frame received."""
        while True:
            status = daemon.tell("status")
            while unseen + len(numbers) < status["frames"] + 2:
                receive()
            if daemon.tell("status")["drops"] == status["drops"]:
                return int(sum(status["drops"].values()))

    with zmq.Context() as context, closing(_Crowd(context, endpoint, rng)) as crowd, crowd.join(queue=1000) as steady:
        time.sleep(_SETTLING_S)
        daemon.tell("resume")
        dropped_before, first = drops_so_far(), len(numbers) - 1
        for count in range(frames):
            if count % _FRAMES_A_FAULT == 0:
                daemon.tell((rng.choice(list(Fault)), rng.uniform(0, 0.5), rng.uniform(0.01, 2)))
            receive()
        dropped = drops_so_far() - dropped_before
        causes = daemon.tell("pause")["drops"]
    record = Record(numbers[first:], dropped, memory_mib, [*held, daemon.descriptors_and_threads()])
    facts = {"seconds": round(time.monotonic() - start_s), "subscriptions": crowd.joined, "drops": causes}
    return facts | record.assess()


def soak(
    frames: Annotated[int, typer.Option(min=20)] = 20_000,
    scene: Annotated[Path | None, typer.Option(help="An image, video or folder. Default: a generated clip.")] = None,
    rate: float = 0.02,
    model: str = "face",
    rig: RigName = RigName.LAB,
    threads: int = 0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Exit with 1 if memory grows 10 MiB once warm, a descriptor or thread leaks, or a gap in `seq` is uncounted."""
    endpoint = free_endpoint()
    settings = {"endpoint": endpoint, "rate": rate, "model": model, "rig": rig, "runtime": {"threads": threads}}
    try:
        with tempfile.TemporaryDirectory() as folder:
            if not scene:
                write_moving_clip(scene := Path(folder, "moving.mkv"))
            with closing(_DaemonProcess(settings | {"scene": scene})) as daemon:
                figures = _watch(daemon, endpoint, frames, np.random.default_rng(seed))
    except SpidError as error:
        print(f"soak: {error}", file=sys.stderr)
        raise typer.Exit(error.exit_status) from None
    print(json.dumps(figures | {"passed": not figures["failed"]}))
    raise typer.Exit(bool(figures["failed"]))


if __name__ == "__main__":
    typer.run(soak)
