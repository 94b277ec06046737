"""The rig's clock."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


class Clock:
    """Real time. The simulator substitutes a virtual one."""

    _waits, _ahead_s = True, 0.0

    def now(self) -> float:
        """Seconds since some fixed moment."""
        return time.perf_counter() + self._ahead_s

    def sleep(self, seconds: float) -> None:
        """Let time pass."""
        if self._waits:
            time.sleep(max(seconds, 0))
        else:
            self._ahead_s += max(seconds, 0)

    @contextmanager
    def hurrying(self) -> Iterator[None]:
        """Jump ahead in place of sleeping, which only a simulated rig can follow."""
        waits, self._waits = self._waits, False
        try:
            yield
        finally:
            self._waits = waits

    def simulating(self) -> AbstractContextManager[None]:
        """Marks the simulator's own computing, which a benchmark leaves out."""
        return nullcontext()


class VirtualClock(Clock):
    """Time that passes only by sleeping, and at no cost."""

    def __init__(self) -> None:
        self._now = 0.0

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        self._now += max(seconds, 0)
