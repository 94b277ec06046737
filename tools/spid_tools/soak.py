"""A long run of the daemon on the virtual clock, under faults and restless subscribers: `python -m spid_tools.soak`.

The daemon has a process of its own, so that its memory and descriptors can be watched. Needs the `dev` extra.
"""

import json
import multiprocessing
import time
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Annotated, Any

import numpy as np
import psutil
import structlog
import typer
import zmq

from spid.core.clock import VirtualClock
from spid.core.config import Fault
from spid.testing import SimulatedCamera, free_endpoint

_SUBSCRIBERS = 50
_FRAMES_A_FAULT = 40
_MEMORY_GROWTH = 0.05
_WINDOW = 0.1  # of the run; the first is warm-up


def _serve(link: Connection, settings: dict[str, Any]) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with SimulatedCamera(clock=VirtualClock(), **settings) as camera:
        link.send(None)
        while request := link.recv():
            if isinstance(request, tuple):
                camera.inject(*request)
            link.send(camera.command(request if isinstance(request, str) else "status"))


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

    def leave(self) -> None:
        for socket in self._sockets:
            socket.close()


def soak(
    frames: Annotated[int, typer.Option(min=20)] = 20_000,
    rate: float = 0.02,
    model: str = "face",
    rig: str = "lab",
    threads: int = 0,
    seed: int = 0,
) -> None:
    """Exit with 1 unless memory is flat, no descriptor or thread leaks, and `seq` shows every dropped frame."""
    rng, endpoint = np.random.default_rng(seed), free_endpoint()
    settings = {"endpoint": endpoint, "rate": rate, "model": model, "rig": rig, "runtime": {"threads": threads}}
    link, far_end = multiprocessing.Pipe()
    daemon = multiprocessing.get_context("spawn").Process(target=_serve, args=(far_end, settings), daemon=True)
    daemon.start()
    far_end.close()
    link.recv()

    def tell(request: object) -> Any:
        link.send(request)
        return link.recv()

    def holdings() -> tuple[int, int]:
        time.sleep(1)  # for connections to settle
        return process.num_fds(), process.num_threads()

    process, memory, start = psutil.Process(daemon.pid), [], time.monotonic()
    numbers: list[int] = []
    before = tell("pause")
    held_before = holdings()
    with zmq.Context() as context:
        crowd = _Crowd(context, endpoint, rng)
        with crowd.join(queue=1000) as steady:
            holdings()
            tell("resume")
            while len(numbers) < frames:
                if not steady.poll(60_000):
                    raise SystemExit("the daemon has stopped publishing")
                numbers.append(json.loads(steady.recv_multipart()[0])["seq"])
                memory.append(process.memory_info().rss / 2**20)
                crowd.stir()
                if len(numbers) % _FRAMES_A_FAULT == 0 and len(numbers) < frames - _FRAMES_A_FAULT:
                    tell((rng.choice(list(Fault)), rng.uniform(0, 0.5), rng.uniform(0.01, 2)))
                if len(numbers) == 1:
                    before = tell("status")
            after = tell("pause")
            while steady.poll(500):
                numbers.append(json.loads(steady.recv_multipart()[0])["seq"])
        crowd.leave()
    held_after = holdings()
    link.send(None)
    daemon.join()

    window = int(_WINDOW * frames)
    early, late = float(np.median(memory[window : 2 * window])), float(np.median(memory[-window:]))
    gaps, drops = (
        sum(b - a - 1 for a, b in pairwise(numbers)),
        sum(after["drops"].values()) - sum(before["drops"].values()),
    )
    passed = late <= early * (1 + _MEMORY_GROWTH) and held_after == held_before and gaps == drops
    facts = {"frames": len(numbers), "seconds": round(time.monotonic() - start), "subscriptions": crowd.joined}
    print(
        json.dumps(
            facts
            | {
                "memory_mib": [round(early, 1), round(late, 1)],
                "descriptors_and_threads": [held_before, held_after],
                "gaps_in_seq": gaps,
                "dropped": drops,
                "drops": after["drops"],
                "passed": passed,
            }
        )
    )
    raise typer.Exit(not passed)


if __name__ == "__main__":
    typer.run(soak)
