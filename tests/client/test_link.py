"""The subscriber's connection, when the other end refuses it or goes quiet and when its own process is held up."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from itertools import count

import numpy as np
import pytest
from helpers import assert_refused, spid, wait_until

from spid import CameraSilentError, Subscriber
from spid.client.keys import make_keys
from spid.client.wire import make_frame
from spid.core.addresses import parse_endpoint
from spid.core.config import Curve
from spid.service.access import read_keys
from spid.service.publisher import Publisher
from spid.testing import free_endpoint


@contextmanager
def publishing(endpoint, curve=None):
    """Twenty frames a second. Gives the numbers sent so far."""
    sent, stop = [], threading.Event()

    def publish():
        for seq in count():
            image, masked = np.zeros((256, 256), np.uint8), np.eye(32, dtype=bool)
            publisher.send(make_frame(image, masked, seq=seq, time_ns=0, patterns=0, duration_s=0))
            sent.append(seq)
            if stop.wait(0.05):
                return

    with closing(Publisher(endpoint, read_keys(curve))) as publisher:
        (thread := threading.Thread(target=publish)).start()
        try:
            yield sent
        finally:
            stop.set()
            thread.join()


def test_a_program_that_keeps_the_interpreters_lock_goes_on_with_new_frames():
    """The hold is long enough for a ZeroMQ heartbeat to time out on a full queue."""
    script = (
        "import ctypes, signal, sys, spid; signal.signal(signal.SIGUSR1, lambda *_: None)\n"
        "frames = spid.Subscriber(sys.argv[1], timeout_s=60); frames.receive()\n"
        "print(flush=True); ctypes.PyDLL(None).sleep(60)\n"
        "print(*(frames.receive().header['seq'] for _ in range(3)))"
    )
    with (
        publishing(endpoint := free_endpoint()) as sent,
        subprocess.Popen([sys.executable, "-c", script, endpoint], stdout=subprocess.PIPE, text=True) as client,
    ):
        client.stdout.readline()
        released = len(sent) + 14 * 20
        wait_until(lambda: len(sent) > released)
        client.send_signal(signal.SIGUSR1)
        numbers = client.stdout.readline().split()
    assert client.returncode == 0
    assert len(numbers) == 3
    assert min(map(int, numbers)) >= released


def test_a_half_open_connection_is_given_up(mocker):
    endpoint = free_endpoint()
    with publishing(source := free_endpoint()), Subscriber(endpoint, timeout_s=30) as frames:
        with socket.create_server(parse_endpoint(endpoint)) as listener:
            near, far = listener.accept()[0], socket.create_connection(parse_endpoint(source))
        with near, far:
            for end in (near, far):
                end.settimeout(0.01)
            while not frames.alive:
                for one, other in ((near, far), (far, near)):
                    with suppress(TimeoutError):
                        other.sendall(one.recv(4096))
            wait_until(lambda: frames.age_s > 0.3)  # the relay has lost its power: it neither passes on nor hangs up
            with publishing(endpoint):
                mocker.patch("spid.client.link._SILENCE_S", 1)
                wait_until(lambda: frames.age_s < 0.3, 30)


def test_a_refused_client_says_why_and_gets_frames_once_it_is_listed(tmp_path, caplog):
    server, secret = make_keys(tmp_path, "camera")
    laptop, laptop_secret = make_keys(tmp_path, "laptop")
    make_keys(tmp_path / "clients", "phone")
    endpoint, curve = free_endpoint(), Curve(secret_key=secret, clients=tmp_path / "clients")
    with Subscriber(endpoint, server_key=server, client_key=laptop_secret) as frames:
        with publishing(endpoint, curve):
            wait_until(lambda: "does not list this client's key" in caplog.text)
            with pytest.raises(CameraSilentError, match="does not list"):
                frames.receive(0)
            keys = ("--server-key", server, "--client-key", laptop_secret)
            assert_refused(spid("watch", "--endpoint", endpoint, *keys, "--timeout", 3), "does not list", status=1)
        laptop.copy_into(curve.clients)
        with publishing(endpoint, curve):
            assert frames.receive(30).image.shape == (256, 256)
    assert len(caplog.records) == 1


@pytest.mark.parametrize("mistake", ["no keys", "wrong server key", "no CURVE"])
def test_a_failing_handshake_is_named(tmp_path, caplog, mistake):
    (server, secret), (client, client_secret) = make_keys(tmp_path, "camera"), make_keys(tmp_path, "laptop")
    curve = None if mistake == "no CURVE" else Curve(secret_key=secret, clients=tmp_path)
    keys = {"server_key": client if mistake == "wrong server key" else server, "client_key": client_secret}
    with publishing(endpoint := free_endpoint(), curve), Subscriber(endpoint, **({} if mistake == "no keys" else keys)):
        wait_until(lambda: caplog.records)
    assert "the handshake keeps failing" in caplog.text
