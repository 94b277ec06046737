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
        self._standing_s: float | None = None  # the time at which it stands while the simulator computes

    def now(self) -> float:
        standing_s = self._standing_s
        return super().now() if standing_s is None else standing_s

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.rig_s, until_s = self.rig_s + seconds, self.now() + seconds
            super().sleep(seconds)
            self._set(until_s)  # what the system overslept is not the rig's time

    @contextmanager
    def simulating(self) -> Iterator[None]:
        if self._standing_s is not None:
            yield
            return
        self._standing_s = standing_s = self.now()
        start_s = time.perf_counter()
        try:
            yield
        finally:
            self.simulator_s += time.perf_counter() - start_s
            self._set(standing_s)
            self._standing_s = None

    def _set(self, now_s: float) -> None:
        self._ahead_s += now_s - super().now()
