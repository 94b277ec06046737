"""The socket on which frames go out."""

from contextlib import ExitStack
from pathlib import Path

import filelock
import zmq
from zmq.auth.thread import ThreadAuthenticator

from spid.client.wire import Frame, encode
from spid.core.addresses import is_loopback, parse_endpoint
from spid.core.errors import InputError, SpidError
from spid.service.access import Keys

_OPTIONS = {
    zmq.SNDHWM: 4,  # frames for each subscriber; a slower one misses the rest
    zmq.SNDBUF: 1 << 18,  # the system would queue megabytes more, and cannot take them back
    zmq.LINGER: 200,
    zmq.MAXMSGSIZE: 4096,
    zmq.TCP_KEEPALIVE: 1,
}


class _AllowList:
    def __init__(self, keys: frozenset[bytes]) -> None:
        self._keys = keys

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._keys


def claim_socket_file(path: Path, stack: ExitStack) -> None:
    """Take a socket's path until the stack unwinds. Binding alone would steal it from a live daemon."""
    if path.exists() and not path.is_socket():
        raise InputError(f"{path} exists and is not a socket; choose another endpoint")
    try:  # whoever can open the lock can hold it, and so keep the daemon from starting
        stack.enter_context(filelock.FileLock(f"{path}.lock", timeout=0, mode=0o600, thread_local=False))
    except filelock.Timeout:
        raise InputError(f"another daemon is using {path}; stop it, or choose another endpoint") from None
    except OSError as error:
        raise InputError(f"cannot use {path}: {error.strerror}; choose another endpoint") from None
    stack.callback(path.unlink, missing_ok=True)


class Publisher:
    """Sends without ever waiting for a subscriber."""

    def __init__(self, endpoint: str, keys: Keys | None) -> None:
        self._endpoint, place = endpoint, parse_endpoint(endpoint)
        if not (keys or isinstance(place, Path) or is_loopback(place[0])):
            raise InputError(f"{endpoint} reaches beyond this machine; make keys with `spid keys` and set [curve]")
        with ExitStack() as stack:
            if isinstance(place, Path):
                claim_socket_file(place, stack)
            self._bound = stack.enter_context(ExitStack())
            self._bind(keys, InputError)
            self.close = stack.pop_all().close

    def send(self, frame: Frame) -> None:
        """Publish a frame."""
        self._socket.send_multipart(encode(frame))

    def hang_up(self, keys: Keys | None) -> None:
        """Throw away the frames that wait for slow subscribers. Those that `keys` admits connect again."""
        self._socket.close(linger=0)
        self._bound.close()
        self._bind(keys, SpidError)

    def _bind(self, keys: Keys | None, failure: type[SpidError]) -> None:
        context = self._bound.enter_context(zmq.Context())
        if keys:
            authenticator = ThreadAuthenticator(context)
            authenticator.configure_curve_callback("spid", _AllowList(keys.clients))
            authenticator.start()
            self._bound.callback(authenticator.stop)  # after the socket has closed, or any client would be admitted
        self._socket = self._bound.enter_context(context.socket(zmq.PUB))
        for option, value in (_OPTIONS | {zmq.IPV6: "[" in self._endpoint}).items():
            self._socket.set(option, value)
        if keys:
            self._socket.curve_publickey, self._socket.curve_secretkey = keys.public, keys.secret
            self._socket.curve_server = True
            self._socket.set(zmq.ZAP_DOMAIN, b"spid")
        try:
            self._socket.bind(self._endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
        except zmq.ZMQError as error:
            raise failure(f"cannot publish on {self._endpoint}: {error.strerror}; is another daemon there?") from None
