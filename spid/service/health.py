"""What the daemon knows about its own state. Nothing here comes from a reading."""

import time
from collections import deque
from typing import Any, Literal

from spid.client.wire import Frame, stale_after_s
from spid.core.errors import CaptureError, Cause

State = Literal["starting", "running", "recovering", "paused", "stopped"]
_WINDOW = 10  # frames


class Health:
    """Written by one thread at a time, and read by any.

    Attributes:
        state: Only a published frame makes it `running`, and only a dropped one `recovering`.
        frame: The last frame, for as long as it may be served.
        interrupted: Frames given up for a command.
    """

    def __init__(self) -> None:
        self.state: State = "starting"
        self.frame: Frame | None = None
        self.facts: dict[str, Any] = {}
        self.frames = self.interrupted = 0
        self._drops = dict.fromkeys(map(str, Cause), 0)
        self._last_error: str | None = None
        self._dmd_answers = True
        self._last: tuple[int, float] | None = None  # the last frame's number, and when it was published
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
        self.frame, self._last, self._dmd_answers = frame, (frame.header["seq"], time.monotonic()), True
        self.frames, self.state = self.frames + 1, "running"

    def dropped(self, error: CaptureError) -> None:
        """Count a dropped frame."""
        self._drops[error.cause] += 1
        self._last_error, self._dmd_answers, self.state = str(error), error.cause != Cause.DMD, "recovering"

    def starting(self, now_s: float, display_s: float) -> None:
        """Wait for a first frame, and measure the frame rate from here."""
        self._recent = deque([(now_s, display_s)], maxlen=_WINDOW)
        self.state = "starting"

    def status(self) -> dict[str, Any]:
        """The reply to `spid status`. docs/service.md lists its keys."""
        state, last, frame = self.state, self._last, self.frame
        age_s = time.monotonic() - last[1] if last else float("inf")
        live = bool(frame and state == "running" and age_s < stale_after_s(frame.header["duration_s"]))
        status = {
            "state": state,
            "healthy": live,
            "seq": last and last[0],
            "last_frame_age_s": last and round(age_s, 3),
            "frame_rate": round(self._frame_rate * live, 3),
            "duty": round(self._duty * live, 3),
            "frames": self.frames,
            "drops": dict(self._drops),
            "interrupted": self.interrupted,
            "last_error": self._last_error,
            **self.facts,
        }
        if state == "paused" or not self._dmd_answers:  # the sensors are read only before each frame
            status["temperatures_c"] = {}
        return status
