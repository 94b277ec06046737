"""What the control and web servers share: a thread of their own, and a limit on what they may cost the capture."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager

_REFUSAL_REST_S = 0.001


@contextmanager
def in_thread[Result](name: str, server: AbstractAsyncContextManager[Result]) -> Iterator[Result]:
    """Keep an asynchronous context open on another thread."""
    started: Future[tuple[Result, Callable[[], object]]] = Future()

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with server as result:
                started.set_result((result, lambda: loop.call_soon_threadsafe(stop.set)))
                await stop.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name=name, daemon=True)
    thread.start()
    result, finish = started.result()
    try:
        yield result
    finally:
        finish()
        thread.join()


class RateLimit:
    """Admits `per_s` requests a second, and as many in one burst."""

    def __init__(self, per_s: int) -> None:
        self._per_s = per_s
        self._tokens, self._time = float(per_s), time.monotonic()

    def admits(self) -> bool:
        """Count one request. A refusal rests the server's whole thread, which leaves the interpreter to the capture."""
        now = time.monotonic()
        self._tokens, self._time = min(self._tokens + (now - self._time) * self._per_s, self._per_s), now
        if self._tokens < 1:
            time.sleep(_REFUSAL_REST_S)
            return False
        self._tokens -= 1
        return True
