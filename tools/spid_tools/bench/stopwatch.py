"""The clock on which frames are timed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from spid.core.clock import Clock


class Stopwatch(Clock):
    """spid's own computing takes its real time, the rig its modelled time, and the simulator's computing none.

    Without `waits`, the rig's time is added but not waited for, which is right only while one thread works.

    Attributes:
        rig_s, simulator_s: The time spent on those two so far.
    """

    def __init__(self, waits: bool) -> None:
        self.rig_s = self.simulator_s = 0.0
        self._waits = waits
        self._state: tuple[float, float | None] = 0.0, None  # the offset from real time, and any time it stands at

    def now(self) -> float:
        offset_s, standing_s = self._state
        return time.perf_counter() + offset_s if standing_s is None else standing_s

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.rig_s, until_s = self.rig_s + seconds, self.now() + seconds
            if self._waits:
                time.sleep(seconds)
            self._state = until_s - time.perf_counter(), None

    @contextmanager
    def simulating(self) -> Iterator[None]:
        if self._state[1] is not None:
            yield
            return
        start_s, standing_s = time.perf_counter(), self.now()
        self._state = 0.0, standing_s
        try:
            yield
        finally:
            self.simulator_s += time.perf_counter() - start_s
            self._state = standing_s - time.perf_counter(), None
