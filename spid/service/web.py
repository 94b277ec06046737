"""The live page, the MJPEG stream, the metrics and the health check. No reading reaches any of them."""

import asyncio
import base64
import hashlib
import logging
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from spid.client.wire import Frame
from spid.core.addresses import is_loopback
from spid.core.config import Web
from spid.core.errors import InputError
from spid.core.images import data_url, image_bytes
from spid.service.health import Health
from spid.service.metrics import Metrics
from spid.service.serving import RateLimit

_REQUESTS_PER_S, _MOST_CONNECTIONS, _MOST_STREAMS = 100, 128, 16
_LONGEST_LINE, _PATIENCE_S = 8190, 5
_STREAM_BUFFER_BYTES = 1 << 15  # the system would queue megabytes, and cannot take them back
_STREAM_RATE = 25  # MJPEG has no timestamps and players assume this rate, so frames are repeated up to it
_PAGE = (files("spid.service") / "page.html").read_text("utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(re.findall("(?s)<script>(.*)</script>", _PAGE)[0].encode()).digest())
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"default-src 'none'; img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'; "
    f"style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH.decode()}'",
    "Cross-Origin-Resource-Policy": "same-site",
    "X-Content-Type-Options": "nosniff",
}

Explain = Callable[[int], dict[str, object] | None]


class _Busy(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        transport.write(b"HTTP/1.1 503 Too many connections\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        transport.close()


class _Site:
    def __init__(self, settings: Web, health: Health, explanation: Explain) -> None:
        self.unheard: set[web.RequestHandler] = set()
        self._names = {name.lower() for name in settings.names}
        self._health = health
        self._explanation = explanation
        self._limit = RateLimit(_REQUESTS_PER_S)
        self._streams: set[asyncio.Transport] = set()
        self._encoded: dict[str, tuple[Frame, bytes]] = {}
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(health))

    @web.middleware
    async def screen(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self.unheard.discard(request.protocol)
        if not self._limit.admits():
            raise web.HTTPTooManyRequests(text=f"over {_REQUESTS_PER_S} requests a second\n")
        # Another site could point its own name at this address, and then read the frames through a visitor's browser.
        host = re.sub(r":\d+$", "", request.headers.get("Host", "")).strip("[]").lower()
        if not is_loopback(host) and host not in self._names:
            raise web.HTTPForbidden(text="unknown Host; list the name in web.names\n")
        if request.body_exists:
            raise web.HTTPRequestEntityTooLarge(0, request.content_length or 0, text="requests take no body\n")
        return await handler(request)

    async def page(self, request: web.Request) -> web.Response:
        return web.Response(text=_PAGE, content_type="text/html")

    async def live(self, request: web.Request) -> web.Response:
        frame = self._health.frame
        stamp = frame and str(frame.header["time_ns"])
        reply: dict[str, object] = {}
        if frame and stamp != request.query.get("after"):
            reply["header"] = frame.header
            reply["image"] = data_url(self._encode(frame, "PNG")) if frame.image.size else None
            reply["explanation"] = self._explanation(frame.header["seq"])
        reply |= {"stamp": stamp, "status": self._health.status()}
        return web.json_response(reply)

    async def health(self, request: web.Request) -> web.Response:
        status = self._health.status()
        return web.json_response(status, status=200 if status["healthy"] else 503)

    async def metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def stream(self, request: web.Request) -> web.StreamResponse:
        if not (transport := request.transport) or len(self._streams) >= _MOST_STREAMS:
            raise web.HTTPServiceUnavailable(text=f"over {_MOST_STREAMS} streams\n")
        response = web.StreamResponse(headers={"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        loop = asyncio.get_running_loop()
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _STREAM_BUFFER_BYTES)
        self._streams.add(transport)
        try:
            await response.prepare(request)
            while True:
                await asyncio.sleep(-loop.time() % (1 / _STREAM_RATE))
                if (frame := self._health.frame) and frame.image.size and self._health.status()["healthy"]:
                    jpeg = self._encode(frame, "JPEG")
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    await asyncio.wait_for(response.write(head + jpeg + b"\r\n"), _PATIENCE_S)
        except TimeoutError, ConnectionError:
            transport.abort()
            return response
        finally:
            self._streams.remove(transport)

    async def withdraw(self) -> None:
        """Hang up on the streams for which pictures are waiting."""
        self._encoded.clear()
        for transport in self._streams:
            if transport.get_write_buffer_size():
                transport.abort()

    def _encode(self, frame: Frame, kind: str) -> bytes:
        if self._encoded.get(kind, (None,))[0] is not frame:
            self._encoded[kind] = frame, image_bytes(frame.image, kind)
        return self._encoded[kind][1]


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@asynccontextmanager
async def web_server(
    settings: Web, health: Health, explanation: Explain
) -> AsyncIterator[tuple[str, Callable[[], None]]]:
    """Serve. Gives the page's address, and a function that returns once no frame but `health.frame` can go out."""
    site, loop = _Site(settings, health, explanation), asyncio.get_running_loop()
    app = web.Application(middlewares=[site.screen])
    app.on_response_prepare.append(_add_headers)
    routes = {"/": site.page, "/live": site.live, "/health": site.health, "/metrics": site.metrics}
    app.add_routes(
        [*(web.get(*route) for route in routes.items()), web.get("/stream.mjpg", site.stream, allow_head=False)]
    )
    quiet = logging.Logger("spid.web", logging.CRITICAL)  # a flood of bad requests must not flood the journal
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=quiet,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        keepalive_timeout=_PATIENCE_S,
        lingering_time=1,
        max_line_size=_LONGEST_LINE,
    )
    await runner.setup()
    connecting = RateLimit(2 * _REQUESTS_PER_S)

    def drop_if_unheard(handler: web.RequestHandler) -> None:
        with suppress(KeyError):
            site.unheard.remove(handler)
            handler.force_close()

    def accept() -> asyncio.BaseProtocol:
        assert runner.server
        # The server counts a connection only once a whole burst of them has been accepted.
        if not connecting.admits() or len({*runner.server.connections, *site.unheard}) >= _MOST_CONNECTIONS:
            return _Busy()
        site.unheard.add(handler := runner.server())
        loop.call_later(_PATIENCE_S, drop_if_unheard, handler)
        return handler

    try:
        server = await loop.create_server(accept, settings.host, settings.port or 0)
    except OSError as error:
        raise InputError(f"cannot serve on port {settings.port}: {error.strerror}; choose another port") from None
    host, port = server.sockets[0].getsockname()[:2]
    page = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    yield page, lambda: asyncio.run_coroutine_threadsafe(site.withdraw(), loop).result()
    server.close()
    await runner.cleanup()
