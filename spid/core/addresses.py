"""Where the daemon's sockets are."""

import ipaddress
import os
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from spid.core.errors import InputError

_SERVICE_FOLDER = Path("/run/spid")
_FRAMES = "frames"
_LONGEST_SOCKET_PATH = 99  # the system's 107 bytes, less the control socket's suffix


def is_loopback(host: str) -> bool:
    """Whether `host` can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def runtime_folder() -> Path:
    """A folder for sockets and locks that no other user can write to."""
    if service := os.environ.get("RUNTIME_DIRECTORY"):
        return Path(service)
    if sys.platform == "win32":
        folder = Path(tempfile.gettempdir(), "spid")
        folder.mkdir(exist_ok=True)
    else:
        folder = Path(os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir(), f"spid-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise InputError(f"{folder} belongs to another user; remove it, or set XDG_RUNTIME_DIR")
    return folder


def own_endpoint() -> str:
    """Where a daemon publishes unless it is told otherwise."""
    return "tcp://127.0.0.1:5555" if sys.platform == "win32" else f"ipc://{runtime_folder() / _FRAMES}"


def likely_endpoint() -> str:
    """Where a client looks unless it is told otherwise: this user's daemon, or else the system's service."""
    if _SERVICE_FOLDER.exists() and not (runtime_folder() / _FRAMES).exists():
        return f"ipc://{_SERVICE_FOLDER / _FRAMES}"
    return own_endpoint()


def parse_endpoint(endpoint: str) -> Path | tuple[str, int]:
    """The socket file of an `ipc://` endpoint, or the host and port of a `tcp://` one."""
    scheme, _, rest = endpoint.partition("://")
    if scheme == "ipc" and rest and rest[0] not in "@*":
        if sys.platform == "win32":
            raise InputError(f"{endpoint}: on Windows, write tcp://127.0.0.1:PORT")
        if len(os.fsencode(rest)) > _LONGEST_SOCKET_PATH:
            raise InputError(f"{endpoint}: the path is over {_LONGEST_SOCKET_PATH} bytes; choose a shorter one")
        return Path(rest)
    try:
        parts = urlsplit(endpoint)
        if scheme == "tcp" and parts.hostname and parts.port and rest == parts.netloc and not set(rest) & {"@", ";"}:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{endpoint!r} is not an endpoint; write tcp://HOST:PORT or ipc://PATH")


def predictions_endpoint(endpoint: str) -> str:
    """Where the daemon whose frames go to `endpoint` publishes a task bundle's predictions."""
    place = parse_endpoint(endpoint)
    own = f"{endpoint}.predict" if isinstance(place, Path) else f"{endpoint.rpartition(':')[0]}:{place[1] + 2}"
    parse_endpoint(own)
    return own


def control_address(endpoint: str, serving: bool = False) -> Path | tuple[str, int]:
    """The control socket of the daemon that publishes on `endpoint`."""
    place = parse_endpoint(endpoint)
    if isinstance(place, Path):
        return place.with_name(f"{place.name}.control")
    if sys.platform == "win32":
        return "127.0.0.1", place[1] + 1
    own = runtime_folder() / f"{place[1]}.control"
    services = [] if serving or own.exists() else _SERVICE_FOLDER.parent.glob(f"{_SERVICE_FOLDER.name}*/{own.name}")
    return next(iter(services), own)
