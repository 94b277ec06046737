"""What the daemon knows about its own state. Nothing here comes from a reading."""

import time
from collections import deque
from typing import Any, Literal

from spid.client.wire import Frame, stale_after_s
from spid.core.errors import CaptureError, Cause

State = Literal["starting", "running", "recovering", "paused"]
_WINDOW = 10  # frames


class Health:
    """Written by one thread at a time, and read by any."""

    def __init__(self) -> None:
        self.state: State = "starting"
        self.frame: Frame | None = None
        self.facts: dict[str, Any] = {}
        self.frames = 0
        self._drops = dict.fromkeys(map(str, Cause), 0)
        self._last_error: str | None = None
        self._published = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_WINDOW)
        self._frame_rate = self._duty = 0.0

    def published(self, frame: Frame, now_s: float, display_s: float) -> None:
        """Count a frame, with the rig's time and the seconds of display so far."""
        if self._recent:
            then_s, display_then_s = self._recent[0]
            self._frame_rate, self._duty = (
                len(self._recent) / (now_s - then_s),
                (display_s - display_then_s) / (now_s - then_s),
            )
        self._recent.append((now_s, display_s))
        self.frames, self._published, self.frame, self.state = self.frames + 1, time.monotonic(), frame, "running"

    def dropped(self, error: CaptureError) -> None:
        """Count a dropped frame."""
        self._drops[error.cause] += 1
        self._last_error, self.state = str(error), "recovering"

    def resumed(self, now_s: float, display_s: float) -> None:
        """Measure the frame rate from here."""
        self._recent = deque([(now_s, display_s)], maxlen=_WINDOW)
        self.state = "running"

    def status(self) -> dict[str, Any]:
        """The reply to `spid status`. docs/service.md lists its keys."""
        frame, age_s = self.frame, time.monotonic() - self._published
        live = bool(frame and self.state == "running" and age_s < stale_after_s(frame.header["duration_s"]))
        return {
            "state": self.state,
            "healthy": live,
            "seq": frame and frame.header["seq"],
            "last_frame_age_s": frame and round(age_s, 3),
            "frame_rate": round(self._frame_rate * live, 3),
            "duty": round(self._duty * live, 3),
            "frames": self.frames,
            "drops": dict(self._drops),
            "last_error": self._last_error,
            **self.facts,
        }
