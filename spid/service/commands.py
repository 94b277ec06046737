"""The commands' way from the threads that receive them to the loop that carries them out."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from spid.core.errors import SpidError
from spid.service.control import Reply
from spid.service.health import Health
from spid.service.pausing import StoredPause
from spid.service.reloading import Settings

Change = Literal["pause", "resume"] | Settings
_FIRST_FRAME_S = 10  # how long `resume` waits to see whether the camera works
_STOPPING = "the daemon is stopping; try again once it has been started"


def _running_future() -> Future[Reply]:
    """One that a client who hangs up cannot cancel."""
    future: Future[Reply] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass(frozen=True)
class _Request:
    change: Change
    done: Future[Reply]


class Commands:
    """Any thread may `submit`. The rest is for the loop.

    Args:
        health: Gives the replies.
        stored: Where a pause is recorded, if it is to outlast the process.
        reread: Gives the checked settings for a reload, and whether they differ from those in force.
    """

    def __init__(self, health: Health, stored: StoredPause | None, reread: Callable[[], tuple[Settings, bool]]) -> None:
        self._health, self._stored, self._reread = health, stored, reread
        self._lock = threading.Lock()
        self._waiting: deque[_Request] = deque()  # each stays here until it is in force
        self._resumes: deque[Future[Reply]] = deque()
        self._resumed = 0.0
        self._closed = False

    def submit(self, command: str) -> Future[Reply]:
        """Start a command. Its result is the status once the command is in force.

        Raises:
            SpidError: If it is refused, and has changed nothing.
        """
        if command == "status":
            return self._request(None)
        with self._lock:
            if self._closed:
                raise SpidError(_STOPPING)
            settled = not self._waiting  # read first: only then does the state say what will stay in force
            paused = self._health.state == "paused"
            if command == "pause":
                return self._with_stored_pause(self._request(None if settled and paused else "pause"))
            if command == "resume":
                if self._stored:
                    self._stored.clear()
                return self._request(None if settled and not paused else "resume")
            if command == "reload":
                settings, differ = self._reread()
                return self._request(None if settled and not differ else settings)
        raise ValueError(f"{command!r} is not a command")

    @property
    def waiting(self) -> bool:
        """Whether the loop should give up its frame and call `carry_out`."""
        return bool(self._waiting)

    def carry_out(self, apply: Callable[[Change], SpidError | None]) -> None:
        """Have `apply` make the next change, or give the reason why not, and reply."""
        request = self._waiting[0]
        refusal = apply(request.change)
        self._waiting.popleft()
        if refusal:
            request.done.set_exception(refusal)
        elif request.change == "resume":
            self._resumed = time.monotonic()
            self._resumes.append(request.done)
        else:
            request.done.set_result(self._health.status())
        self.reply_to_resumes()

    def reply_to_resumes(self) -> None:
        """Reply once a frame has been published or dropped, or is long in coming."""
        if self._health.state != "starting" or time.monotonic() - self._resumed > _FIRST_FRAME_S:
            with suppress(IndexError):
                while True:
                    self._resumes.popleft().set_result(self._health.status())

    def close(self) -> None:
        """Fail whatever has not been carried out."""
        with self._lock:
            self._closed = True
        for done in (*(request.done for request in self._waiting), *self._resumes):
            done.set_exception(SpidError(_STOPPING))

    def _request(self, change: Change | None) -> Future[Reply]:
        done = _running_future()
        if change is None:
            done.set_result(self._health.status())
        else:
            self._waiting.append(_Request(change, done))
        return done

    def _with_stored_pause(self, paused: Future[Reply]) -> Future[Reply]:
        """Store it now, and not in the loop, so that it holds even if the loop is stuck and gets killed."""
        try:
            if self._stored:
                self._stored.set()
        except SpidError as error:
            failed, reason = _running_future(), error
            paused.add_done_callback(lambda _: failed.set_exception(reason))
            return failed
        return paused
