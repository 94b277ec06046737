"""The socket on which frames go out."""

from contextlib import ExitStack
from pathlib import Path

import filelock
import zmq
from zmq.auth.thread import ThreadAuthenticator

from spid.client.keys import read_key_pair, read_public_key
from spid.client.wire import Frame, encode
from spid.core.addresses import is_loopback, parse_endpoint
from spid.core.config import Curve
from spid.core.errors import InputError

_QUEUE = 4  # frames for each subscriber; a slower one misses the rest
_LARGEST_SUBSCRIPTION = 4096
_LINGER_MS = 200


class _AllowList:
    def __init__(self, folder: Path) -> None:
        self._keys = {read_public_key(path) for path in folder.glob("*.key")}
        if not self._keys:
            raise InputError(f"{folder} holds no .key file; copy each client's public key there")

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._keys


def claim_socket_file(path: Path, stack: ExitStack) -> None:
    """Take a socket's path until the stack unwinds. Binding alone would steal it from a live daemon."""
    if path.exists() and not path.is_socket():
        raise InputError(f"{path} exists and is not a socket; choose another endpoint")
    try:
        stack.enter_context(filelock.FileLock(f"{path}.lock", timeout=0, thread_local=False))
    except filelock.Timeout:
        raise InputError(f"another daemon is using {path}; stop it, or choose another endpoint") from None
    except OSError as error:
        raise InputError(f"cannot use {path}: {error.strerror}; choose another endpoint") from None
    stack.callback(path.unlink, missing_ok=True)


class Publisher:
    """Sends without ever waiting for a subscriber."""

    def __init__(self, endpoint: str, curve: Curve | None) -> None:
        place = parse_endpoint(endpoint)
        if not (curve or isinstance(place, Path) or is_loopback(place[0])):
            raise InputError(f"{endpoint} reaches beyond this machine; make keys with `spid keys` and set [curve]")
        with ExitStack() as stack:
            if isinstance(place, Path):
                claim_socket_file(place, stack)
            context = stack.enter_context(zmq.Context())
            self._socket = stack.enter_context(context.socket(zmq.PUB))
            options = {zmq.SNDHWM: _QUEUE, zmq.LINGER: _LINGER_MS, zmq.MAXMSGSIZE: _LARGEST_SUBSCRIPTION}
            for option, value in (options | {zmq.TCP_KEEPALIVE: 1, zmq.IPV6: "[" in endpoint}).items():
                self._socket.set(option, value)
            if curve:
                self._socket.curve_publickey, self._socket.curve_secretkey = read_key_pair(curve.secret_key)
                self._socket.curve_server = True
                self._socket.set(zmq.ZAP_DOMAIN, b"spid")
                allowed, authenticator = _AllowList(curve.clients), ThreadAuthenticator(context)
                authenticator.configure_curve_callback("spid", allowed)
                authenticator.start()
                stack.callback(authenticator.stop)
                stack.callback(self._socket.close)  # first, for with no authenticator any client is admitted
            try:
                self._socket.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
            except zmq.ZMQError as error:
                raise InputError(f"cannot publish on {endpoint}: {error.strerror}; is another daemon there?") from None
            self.close = stack.pop_all().close

    def send(self, frame: Frame) -> None:
        """Publish a frame."""
        self._socket.send_multipart(encode(frame))
