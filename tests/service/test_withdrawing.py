"""Once a pause or a reload returns, no output gives an older frame."""

import io
import json
import socket
import threading
import time
from contextlib import closing
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import pytest
import zmq
from helpers import COFFEE, wait_until
from PIL import Image

from spid import CameraSilentError, Subscriber
from spid.camera.camera import Camera
from spid.client.keys import make_keys
from spid.client.wire import make_frame
from spid.core.errors import InputError
from spid.service.publisher import Publisher
from spid.service.web import _Site
from spid.testing import SimulatedCamera, free_endpoint

ZONE = "privacy.zones = [{ box = [0, 128, 128, 256] }]"


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "spid.toml").touch()
    return path


@pytest.fixture
def camera(config, quick):
    with SimulatedCamera(COFFEE, config=config, web={"port": 0}, **quick) as running:
        wait_until(lambda: running.command("status")["healthy"])
        yield running


def live(camera):
    with urlopen(f"{camera.page}live") as reply:
        return json.load(reply)


def first_of_the_stream(camera):
    with urlopen(f"{camera.page}stream.mjpg") as stream:
        length = next(int(line.split()[1]) for line in stream if line.startswith(b"Content-Length"))
        stream.readline()
        return np.asarray(Image.open(io.BytesIO(stream.read(length))))


@pytest.mark.parametrize("paused", [False, True])
def test_the_web_never_shows_what_a_new_zone_covers(camera, config, paused):
    assert np.ptp(first_of_the_stream(camera)[136:, :120]) > 50
    if paused:
        camera.command("pause")
    config.write_text(ZONE)
    status = camera.command("reload")
    assert not status["healthy"]
    reply = live(camera)
    assert "header" not in reply or (not paused and reply["header"]["seq"] > status["seq"])
    if paused:
        camera.command("resume")
        assert live(camera)["header"]["seq"] > status["seq"]
    assert np.ptp(first_of_the_stream(camera)[136:, :120]) < 3


def test_no_frame_from_before_a_pause_is_served_in_it_or_after_it(camera, mocker):
    mocker.patch("spid.service.commands._FIRST_FRAME_S", 0)
    last = camera.command("pause")["seq"]
    reply = live(camera)
    assert (reply.keys(), reply["stamp"]) == ({"stamp", "status"}, None)
    camera.command("resume")
    reply = live(camera)
    assert reply["header"]["seq"] > last if "header" in reply else not reply["status"]["healthy"]


def test_nothing_measured_before_a_reload_is_reused(config, quick, mocker):
    mocker.patch.object(Camera, "rest_s", 0.5)  # so that the reload interrupts no frame
    with (
        SimulatedCamera(COFFEE, config=config, **quick | {"rate": 0.5}) as camera,
        Subscriber(camera.endpoint, timeout_s=60) as frames,
    ):
        wait_until(lambda: frames.receive().header["patterns"] < 3000)
        config.write_text("privacy.strictness = 2")
        last = camera.command("reload")["seq"]
        assert next(frame for frame in frames if frame.header["seq"] > last).header["patterns"] > 20_000


def test_a_frame_in_flight_is_not_published(camera, mocker):
    expose, developing, release = Camera.expose, threading.Event(), threading.Event()

    def held(*given):
        develop = expose(*given)
        return lambda: developing.set() or (release.wait(60) and develop())

    mocker.patch.object(Camera, "expose", held)
    assert developing.wait(60)
    before, reply = camera.command("status"), camera._daemon.submit("pause")
    release.set()
    assert reply.result(60)["frames"] == before["frames"]
    assert reply.result()["interrupted"] > 0


def test_a_stalled_stream_is_hung_up_on(config, quick, mocker):
    streaming = mocker.spy(_Site, "stream")
    mocker.patch("spid.service.web._PATIENCE_S", 600)
    with SimulatedCamera(COFFEE, config=config, web={"port": 0}, **quick) as camera, socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", urlsplit(camera.page).port))
        link.sendall(b"GET /stream.mjpg HTTP/1.1\r\nHost: localhost\r\n\r\n")
        transport = wait_until(lambda: streaming.call_args).args[1].transport
        wait_until(transport.get_write_buffer_size)
        camera.command("pause")
        link.settimeout(30)
        with link.makefile("rb") as rest:
            assert len(rest.read()) < 200_000


@pytest.mark.parametrize("kind", ["tcp", "ipc"])
def test_frames_that_wait_for_a_slow_subscriber_are_thrown_away(kind, tmp_path, monkeypatch):
    def frames_that_reach_it(hang_up):
        endpoint = free_endpoint() if kind == "tcp" else "ipc://frames"
        with closing(Publisher(endpoint, None)) as publisher, zmq.Context() as context, context.socket(zmq.SUB) as slow:

            def send(seq):
                publisher.send(make_frame(np.zeros((512, 512, 3), np.uint8), np.eye(32, dtype=bool), seq=seq))

            slow.rcvhwm, slow.rcvbuf = 1, 1 << 16
            slow.subscribe(b"")
            slow.connect(endpoint)
            wait_until(lambda: send(0) or slow.poll(0))
            for _ in range(20):
                send(0)
                time.sleep(0.01)
            if hang_up:
                publisher.hang_up(None)
            old = 0
            while wait_until(lambda: slow.poll(500) or send(1)) and not json.loads(slow.recv_multipart()[0])["seq"]:
                old += 1
            return old

    monkeypatch.chdir(tmp_path)
    assert frames_that_reach_it(hang_up=True) <= 2 < frames_that_reach_it(hang_up=False)


def test_the_client_drops_a_frame_that_it_has_not_handed_out(camera):
    with Subscriber(camera.endpoint) as frames:
        wait_until(lambda: frames.alive)
        camera.command("pause")
        wait_until(lambda: not frames.alive)
        with pytest.raises(CameraSilentError):
            frames.receive(0)
        camera.command("resume")
        assert frames.receive(30).image.any()


def test_a_reload_expels_a_client_but_admits_none(tmp_path, quick):
    server, secret = make_keys(tmp_path, "camera")
    (_, kept), (public, removed) = (make_keys(tmp_path / "clients", name) for name in ("kept", "removed"))
    with (
        SimulatedCamera(COFFEE, curve={"secret_key": secret, "clients": tmp_path / "clients"}, **quick) as camera,
        Subscriber(camera.endpoint, timeout_s=30, server_key=server, client_key=kept) as friend,
        Subscriber(camera.endpoint, timeout_s=30, server_key=server, client_key=removed) as expelled,
    ):
        expelled.receive()
        public.move_into(tmp_path)
        last = camera.command("reload")["seq"]
        wait_until(lambda: friend.receive().header["seq"] > last + 2 and not expelled.alive)
        with pytest.raises(CameraSilentError, match="does not list"):
            list(map(expelled.receive, [0, 0]))
        (tmp_path / public.name).move(public)
        with pytest.raises(InputError, match="a key is added"):
            camera.command("reload")
