"""The rig's clock."""

import time


class Clock:
    """Real time. The simulator substitutes a virtual one."""

    def now(self) -> float:
        """Seconds since some fixed moment."""
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        """Let time pass."""
        time.sleep(max(seconds, 0))


class VirtualClock(Clock):
    """Time that passes only by sleeping, and at no cost."""

    def __init__(self) -> None:
        self._now = 0.0

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        self._now += max(seconds, 0)
