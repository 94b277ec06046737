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

    def charge_decision(self) -> None:
        """Marks a call of the APGs, for a clock on which computing takes no time by itself."""


class VirtualClock(Clock):
    """Time that passes only by sleeping, and at no cost. Each decision adds `decision_s`."""

    def __init__(self, decision_s: float = 0) -> None:
        self._now, self._decision_s = 0.0, decision_s

    def charge_decision(self) -> None:
        self._now += self._decision_s

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        self._now += max(seconds, 0)
