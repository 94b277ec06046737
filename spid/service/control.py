"""The control socket: one word on a line goes in, and one line of JSON comes back.

A socket file is kept from subscribers by its mode. A port has none, so there the word follows a token from a file.
"""

import asyncio
import json
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from spid.core.addresses import runtime_folder
from spid.core.errors import InputError, SpidError
from spid.service.publisher import claim_socket_file
from spid.service.serving import RateLimit

COMMANDS = ("status", "pause", "resume", "reload")
_LONGEST_REQUEST, _REQUEST_S, _REPLY_S = 64, 1, 30
_MOST_CONNECTIONS, _REQUESTS_PER_S = 64, 100

Address = Path | tuple[str, int]
Reply = dict[str, Any]


def _family_and_name(address: Address) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    if sys.platform != "win32" and isinstance(address, Path):
        return socket.AF_UNIX, str(address)
    assert isinstance(address, tuple)
    return socket.AF_INET, address


def _token_file(port: int) -> Path:
    return runtime_folder() / f"{port}.token"


@asynccontextmanager
async def control_server(address: Address, submit: Callable[[str], Future[Reply]]) -> AsyncIterator[None]:
    """Serve the commands that `submit` carries out."""
    limit = RateLimit(_REQUESTS_PER_S)
    token = b"" if isinstance(address, Path) else secrets.token_hex(16).encode()
    open_links: set[asyncio.StreamWriter] = set()

    async def answer(reader: asyncio.StreamReader) -> Reply:
        if not limit.admits() or len(open_links) > _MOST_CONNECTIONS:
            return {"error": "too many requests; try again in a second"}
        try:
            line = await asyncio.wait_for(reader.readline(), _REQUEST_S)
        except TimeoutError, ValueError:
            line = b""
        if not secrets.compare_digest(line[: len(token)], token):
            return {"error": "no permission to control this camera; run this as the daemon's user"}
        command = line[len(token) :].strip().decode(errors="replace")
        if command not in COMMANDS:
            return {"error": f"send one of {', '.join(COMMANDS)} on a line"}
        try:
            return await asyncio.wrap_future(submit(command))
        except SpidError as error:
            return {"error": str(error), "exit_status": error.exit_status}

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        open_links.add(writer)
        try:
            with suppress(OSError, asyncio.CancelledError):
                writer.write(json.dumps(await answer(reader)).encode() + b"\n")
        finally:
            open_links.remove(writer)
            writer.close()

    with ExitStack() as stack:
        if isinstance(address, Path):
            claim_socket_file(address, stack)
            address.unlink(missing_ok=True)
        family, name = _family_and_name(address)
        listener = stack.enter_context(socket.socket(family))
        listener.bind(name)
        if isinstance(address, Path):
            address.chmod(0o600)  # subscribers may share the folder, but not the control of the camera
        else:
            _token_file(address[1]).touch(0o600)
            _token_file(address[1]).write_bytes(token)
        server = await asyncio.start_server(serve, sock=listener, limit=_LONGEST_REQUEST)
        yield
        server.close()


def ask(address: Address, command: str) -> Reply:
    """Send a command, and give the daemon's status once it has been carried out."""
    family, name = _family_and_name(address)
    token = b""
    if isinstance(address, tuple):
        with suppress(OSError):
            token = _token_file(address[1]).read_bytes()
    try:
        with socket.socket(family) as link:
            link.settimeout(_REPLY_S)
            link.connect(name)
            with suppress(BrokenPipeError):  # a refusal can come before the request
                link.sendall(token + f"{command}\n".encode())
            with link.makefile("rb") as lines:
                reply: Reply = json.loads(lines.readline(1 << 20))
    except PermissionError:
        raise SpidError(f"no permission for {address}; run this as the daemon's user or as root") from None
    except TimeoutError:
        raise SpidError(f"the daemon at {address} has not carried that out in {_REPLY_S} s; see its log") from None
    except OSError, ValueError:
        raise SpidError(f"no daemon answers at {address}; start it, or name its --endpoint or --config") from None
    if "error" in reply:
        raise (InputError if reply.get("exit_status") == InputError.exit_status else SpidError)(reply["error"])
    return reply
