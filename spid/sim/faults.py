"""When injected faults begin and end."""

import heapq
import threading
from collections import Counter

from spid.core.config import Fault


class Faults:
    """A timetable on the rig's clock. Any thread may add to it."""

    def __init__(self) -> None:
        self._events: list[tuple[float, bool, Fault]] = []
        self._lock = threading.Lock()
        self._active: Counter[Fault] = Counter()
        self._unspent: set[Fault] = set()

    def add(self, kind: Fault, start_s: float, end_s: float) -> None:
        with self._lock:
            heapq.heappush(self._events, (start_s, False, kind))
            heapq.heappush(self._events, (end_s, True, kind))

    def next_time(self) -> float:
        """When the next fault begins or ends."""
        with self._lock:
            return self._events[0][0] if self._events else float("inf")

    def step(self) -> Fault | None:
        """Pass the next event. Gives the fault if it begins."""
        with self._lock:
            _, ends, kind = heapq.heappop(self._events)
        self._active[kind] += -1 if ends else 1
        if ends:
            return None
        self._unspent.add(kind)
        return kind

    def __contains__(self, kind: Fault) -> bool:
        return self._active[kind] > 0

    def spend(self, kind: Fault) -> bool:
        """For a fault that strikes once, at its first chance: whether it does now."""
        strikes = kind in self._unspent
        self._unspent.discard(kind)
        return strikes
