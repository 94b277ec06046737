"""The Python client."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from os import PathLike
from pathlib import Path
from typing import Self

import zmq

from spid.client.keys import read_key_pair, read_public_key
from spid.client.link import Link
from spid.client.wire import Frame, decode, stale_after_s
from spid.core.addresses import likely_endpoint, predictions_endpoint
from spid.core.errors import InputError, SpidError

_WAKE_S = 0.1


class CameraSilentError(SpidError, TimeoutError):
    """No frame came in time. A still scene keeps giving frames, so the camera is stopped, paused or out of reach."""


class Subscriber:
    """Yields a camera's newest frame, with `for` or `async for`. It reconnects by itself.

    Args:
        endpoint: `tcp://HOST:PORT` or `ipc://PATH`. The default is this machine's daemon.
        predictions: Take what a task bundle predicts, from the socket beside `endpoint`, in place of its pictures.
        timeout_s: How long to wait for each frame before raising `CameraSilentError`. The default is for ever.
        server_key: The camera's `.key` file, if it uses CURVE.
        client_key: This client's `.key_secret` file, likewise.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        predictions: bool = False,
        timeout_s: float | None = None,
        server_key: str | PathLike[str] | None = None,
        client_key: str | PathLike[str] | None = None,
    ) -> None:
        self.endpoint = endpoint or likely_endpoint()
        if predictions:
            self.endpoint = predictions_endpoint(self.endpoint)
        self._timeout_s = timeout_s
        keys: dict[int, bytes] = {}
        if server_key and client_key:
            keys[zmq.CURVE_SERVERKEY] = read_public_key(Path(server_key))
            keys[zmq.CURVE_PUBLICKEY], keys[zmq.CURVE_SECRETKEY] = read_key_pair(Path(client_key))
        elif server_key or client_key:
            raise InputError("CURVE needs both the server's key and the client's; give both or neither")
        self._changed = threading.Condition()
        self._newest: Frame | ValueError | None = None
        self._arrived: float | None = None
        self._stale_after_s = 0.0
        self._closed = False
        self._link = Link(self.endpoint, keys, self._deliver)

    @property
    def age_s(self) -> float | None:
        """Seconds since a frame last arrived, or `None` before the first."""
        return None if self._arrived is None else time.monotonic() - self._arrived

    @property
    def alive(self) -> bool:
        """Whether frames are arriving at about the camera's pace."""
        return (age_s := self.age_s) is not None and age_s < self._stale_after_s

    def receive(self, timeout_s: float | None = None) -> Frame:
        """The newest frame that has not been handed out yet.

        Raises:
            CameraSilentError: If none comes within `timeout_s`, or else the subscriber's own timeout.
            ValueError: If the endpoint sends something other than frames, or the subscriber is closed.
        """
        if frame := self._take(self._timeout_s if timeout_s is None else timeout_s):
            return frame
        raise ValueError("the subscriber is closed")

    def close(self) -> None:
        """Disconnect, and end any iteration. Safe to repeat, and from any thread."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._link.close()

    def __iter__(self) -> Iterator[Frame]:
        while frame := self._take(self._timeout_s):
            yield frame

    async def __aiter__(self) -> AsyncIterator[Frame]:
        while True:
            deadline = time.monotonic() + (float("inf") if self._timeout_s is None else self._timeout_s)
            while not await asyncio.to_thread(self._wait, _WAKE_S) and time.monotonic() < deadline:
                pass
            if not (frame := self._take(0)):
                return
            yield frame

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _wait(self, timeout_s: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(
                lambda: self._closed or (self._newest is not None and not self._link.is_held_up), timeout_s
            )

    def _take(self, timeout_s: float | None) -> Frame | None:
        with self._changed:
            if not self._wait(timeout_s):
                reason = self._link.refusal or "is the camera running, and not paused?"
                raise CameraSilentError(f"no frame came from {self.endpoint} in time: {reason}")
            newest, self._newest = None if self._closed else self._newest, None
        if isinstance(newest, ValueError):
            raise newest
        return newest

    def _deliver(self, parts: list[bytes] | None) -> None:
        newest: Frame | ValueError | None = None
        if parts is not None:
            try:
                newest = decode(parts)
                self._stale_after_s, self._arrived = stale_after_s(newest.header["duration_s"]), time.monotonic()
            except ValueError as error:
                newest = error
        with self._changed:
            self._newest = newest
            self._changed.notify_all()
