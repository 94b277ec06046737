"""What the daemon asks of the operating system and tells systemd."""

import ctypes
import os
import socket
import sys
import time
from contextlib import suppress

from threadpoolctl import threadpool_limits

_PR_SET_DUMPABLE = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def forbid_core_dumps() -> None:
    """Keep readings out of crash files. The limit alone does not stop a dump that is piped to a handler."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4):
            raise OSError(ctypes.get_errno(), "cannot forbid core dumps")


def tune_for_speed() -> None:
    """Stop NumPy's threads from spinning on the cores that the models need, and keep freed arrays for reuse."""
    threadpool_limits(1, "blas")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


class Notifier:
    """systemd's notify protocol. Outside systemd it does nothing."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._ping_every_s = min(int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6, 1)
        self._pinged = -float("inf")

    def send(self, *lines: str) -> None:
        """Send assignments such as `READY=1`. A line break inside one cannot start another."""
        if self._address and sys.platform != "win32":
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
                message = "\n".join(" ".join(line.split()) for line in lines)
                link.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)

    def ping(self) -> None:
        """Feed the watchdog. Only the loop's own thread may call this."""
        if self._ping_every_s and time.monotonic() - self._pinged >= self._ping_every_s:
            self._pinged = time.monotonic()
            self.send("WATCHDOG=1")
