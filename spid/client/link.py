"""A subscriber's connection, which is made afresh whenever it cannot be trusted.

ZeroMQ's own means will not do. It never dials again after a refusal, and libzmq 4.3.5 aborts the whole process when a
heartbeat times out while the queue is full.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from spid.client.wire import LARGEST_PART_BYTES
from spid.core.addresses import parse_endpoint
from spid.core.errors import InputError

_WAKE_MS, _REDIAL_S = 100, 1
_SILENCE_S = 10  # after which the connection may be one that a power cut has left half open
_HELD_UP_S = 2  # after which the queues hold only old messages
_HANDSHAKES = (
    zmq.Event.HANDSHAKE_SUCCEEDED
    | zmq.Event.HANDSHAKE_FAILED_AUTH
    | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
    | zmq.Event.HANDSHAKE_FAILED_NO_DETAIL
)
_NOT_LISTED = "the camera does not list this client's key; copy the key to its curve.clients, and restart it"
_NO_HANDSHAKE = "the handshake keeps failing; check the endpoint, the server's key, and that both or neither use CURVE"
_NO_PERMISSION = "this user may not open the socket; join the group spid, and log in again"

log = logging.getLogger("spid")


class Link:
    """Keeps a SUB socket's queue empty from a thread, since a full one drops the newest messages.

    `deliver` gets each message, and `None` when those so far are out of date.

    Attributes:
        refusal: Why the camera cannot be reached, if that is known.
    """

    def __init__(self, endpoint: str, keys: Mapping[int, bytes], deliver: Callable[[list[bytes] | None], None]) -> None:
        self.refusal: str | None = None
        self._endpoint, self._place = endpoint, parse_endpoint(endpoint)
        self._keys, self._deliver = keys, deliver
        self._failed_handshakes = 0
        self._awake = time.monotonic()
        self._closing = threading.Event()
        self._context = zmq.Context()
        try:
            sockets = self._dial()
        except zmq.ZMQError as error:
            self._context.destroy()
            raise InputError(f"cannot connect to {endpoint}: {error.strerror}; check the endpoint") from None
        self._thread = threading.Thread(target=self._run, args=sockets, name="spid-subscriber", daemon=True)
        self._thread.start()

    @property
    def is_held_up(self) -> bool:
        """Whether the thread has been kept from running, by a stop or by a call that kept the interpreter's lock."""
        return time.monotonic() - self._awake > _HELD_UP_S

    def close(self) -> None:
        """Disconnect. Safe to repeat."""
        self._closing.set()
        self._thread.join()

    def _dial(self) -> tuple[zmq.SyncSocket, zmq.SyncSocket]:
        socket = self._context.socket(zmq.SUB)
        options: dict[int, int | bytes] = {zmq.LINGER: 0, zmq.RCVHWM: 4, zmq.MAXMSGSIZE: LARGEST_PART_BYTES}
        for option, value in {**options, zmq.IPV6: "[" in self._endpoint, **self._keys}.items():
            socket.set(option, value)
        socket.subscribe(b"")
        handshakes = socket.get_monitor_socket(_HANDSHAKES, f"inproc://handshakes-{os.urandom(8).hex()}")
        try:
            socket.connect(self._endpoint)
        except zmq.ZMQError:
            _hang_up(socket, handshakes)
            raise
        if isinstance(self._place, Path) and _is_forbidden(self._place):
            self._refused(_NO_PERMISSION)
        return socket, handshakes

    def _run(self, socket: zmq.SyncSocket, handshakes: zmq.SyncSocket) -> None:
        with self._context:
            while True:
                try:
                    rest_s = self._listen(socket, handshakes)
                finally:
                    _hang_up(socket, handshakes)
                if self._closing.wait(rest_s):
                    return
                self._awake = time.monotonic()
                socket, handshakes = self._dial()

    def _listen(self, socket: zmq.SyncSocket, handshakes: zmq.SyncSocket) -> float:
        """Deliver messages for as long as this connection is of use, and give the time to rest before the next."""
        poller, heard, connected = zmq.Poller(), time.monotonic(), False
        for source in (socket, handshakes):
            poller.register(source, zmq.POLLIN)
        while not self._closing.is_set() and time.monotonic() - heard < _SILENCE_S:
            ready = dict(poller.poll(_WAKE_MS))
            if self.is_held_up:
                self._deliver(None)
                break
            self._awake = time.monotonic()
            if handshakes in ready:
                if not self._shook_hands(recv_monitor_message(handshakes)["event"]):
                    return _REDIAL_S
                if connected:  # the camera hangs up on a pause or a reload, to take back what it has sent
                    self._deliver(None)
                connected = True
            elif socket in ready:
                heard = time.monotonic()
                self._deliver(socket.recv_multipart())
        return 0

    def _shook_hands(self, event: int) -> bool:
        if event == zmq.Event.HANDSHAKE_SUCCEEDED:
            self.refusal, self._failed_handshakes = None, 0
            return True
        self._failed_handshakes += 1
        if event == zmq.Event.HANDSHAKE_FAILED_AUTH:
            self._refused(_NOT_LISTED)
        elif self._failed_handshakes > 1 and self.refusal != _NOT_LISTED:  # one may be a camera that was stopping
            self._refused(_NO_HANDSHAKE)
        return False

    def _refused(self, reason: str) -> None:
        if reason != self.refusal:
            log.warning("%s: %s", self._endpoint, reason)
        self.refusal = reason


def _hang_up(socket: zmq.SyncSocket, handshakes: zmq.SyncSocket) -> None:
    socket.disable_monitor()  # first, or an event with no reader would block the context's thread
    handshakes.close(0)
    socket.close()


def _is_forbidden(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.W_OK)
