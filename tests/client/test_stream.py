"""Frames on real sockets."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import closing

import imagezmq
import numpy as np
import psutil
import pytest
import zmq
from helpers import assert_refused, spid, spid_json, wait_until
from hypothesis import given
from hypothesis import strategies as st

from spid import CameraSilentError, Subscriber
from spid.client.keys import make_keys
from spid.client.wire import decode, encode, make_frame
from spid.core.errors import InputError
from spid.service.publisher import Publisher
from spid.testing import SimulatedCamera, free_endpoint


def numbered(seq):
    image = np.full((256, 256, 3), seq % 256, np.uint8)
    return make_frame(image, np.eye(32, dtype=bool), seq=seq, time_ns=0, patterns=0, duration_s=0)


@given(st.integers(0, 2**32), st.text())
def test_a_frame_survives_the_wire(seed, name):
    rng = np.random.default_rng(seed)
    image, masked = rng.integers(0, 256, (256, 256), np.uint8), rng.random((32, 32)) < 0.3
    frame = decode(encode(make_frame(image, masked, msg=name, seq=seed, time_ns=1, patterns=2, duration_s=0.5)))
    assert np.array_equal(frame.image, image)
    assert np.array_equal(frame.mask[::8, ::8], masked)
    assert frame.header["msg"] == name


@given(st.lists(st.binary() | st.just(b'{"schema": 1}') | st.just(b"[]"), max_size=3))
def test_anything_else_is_not_a_frame(parts):
    with pytest.raises(ValueError, match="not a spid frame"):
        decode(parts)


def test_plain_zeromq_and_imagezmq_receive_frames(camera):
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe(b"")
        socket.connect(camera.endpoint)
        head, pixels = socket.recv_multipart()
    with imagezmq.ImageHub(camera.endpoint, REQ_REP=False) as hub:
        name, image = hub.recv_image()
    assert (name, image.shape, image.dtype) == ("spid", (256, 256), np.uint8)
    assert (json.loads(head)["shape"], len(pixels)) == ([256, 256], 65_536)
    assert image.std() > 20


def test_the_client_imports_only_numpy_and_pyzmq():
    script = "import sys, numpy, zmq; old = {*sys.modules}; from spid import Subscriber; print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "spid.client.subscriber" in loaded
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names <= {"spid", "numpy", "zmq"}
    others = {name for name in loaded if name.startswith("spid.") and not name.startswith("spid.client")}
    assert others == {"spid.core", "spid.core.addresses", "spid.core.arrays", "spid.core.errors"}


def test_a_stalled_subscriber_neither_blocks_nor_grows_memory_and_the_client_keeps_the_newest():
    endpoint, process = free_endpoint(), psutil.Process()
    with closing(Publisher(endpoint, None)) as publisher, zmq.Context() as context, context.socket(zmq.SUB) as stalled:
        stalled.rcvhwm = 1
        stalled.subscribe(b"")
        stalled.connect(endpoint)
        with Subscriber(endpoint) as frames:
            wait_until(lambda: publisher.send(numbered(0)) or (frames.alive and stalled.poll(0)))
            before = process.memory_info().rss
            for seq in range(3000):  # 600 MB
                publisher.send(numbered(seq))
            assert process.memory_info().rss - before < 40e6
            wait_until(lambda: publisher.send(numbered(5000)) or frames.receive(5).header["seq"] == 5000)
            for seq in range(5001, 5021):
                time.sleep(0.05)
                publisher.send(numbered(seq))
            time.sleep(0.5)
            assert frames.receive().header["seq"] > 5015


def test_the_client_tells_a_still_scene_from_a_stopped_camera(camera):
    with Subscriber(camera.endpoint) as frames:
        first, second = frames.receive(30), frames.receive(30)
        assert second.header["seq"] > first.header["seq"]
        assert frames.alive
        camera.command("pause")
        wait_until(lambda: not frames.alive)
        with pytest.raises(CameraSilentError):
            list(map(frames.receive, [0.1, 0.1]))
        threading.Timer(0.1, frames.close).start()
        assert list(frames) == []


def test_the_asyncio_client_times_out():
    async def first():
        async with Subscriber(free_endpoint(), timeout_s=0.2) as frames:
            return await anext(aiter(frames))

    with pytest.raises(CameraSilentError):
        asyncio.run(first())


def test_subscribers_resume_after_the_daemon_is_killed_and_restarted(start_daemon):
    daemon = start_daemon()
    with Subscriber(timeout_s=120) as frames:
        frames.receive()
        assert_refused(spid("demo", "--port", 0), "another daemon")
        daemon.kill()
        daemon.wait()
        wait_until(lambda: frames.age_s > 0.3)
        start_daemon()
        wait_until(lambda: frames.age_s < 0.3)
        assert frames.receive().header["seq"] < 20


def test_an_endpoint_is_never_stolen_and_never_replaces_a_file(tmp_path):
    with closing(Publisher(endpoint := free_endpoint(), None)), pytest.raises(InputError, match="another daemon"):
        Publisher(endpoint, None)
    (path := tmp_path / "x").write_text("precious")
    with pytest.raises(InputError, match=r"not a socket|shorter"):
        Publisher(f"ipc://{path}", None)
    assert path.read_text() == "precious"


def test_only_listed_keys_receive_frames(tmp_path, quick):
    server = spid_json("keys", "camera", "--out", tmp_path)
    assert_refused(spid("keys", "camera", "--out", tmp_path), "exists")
    assert (tmp_path / "camera.key_secret").stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match=r"holds no \.key file"):
        SimulatedCamera(curve={"secret_key": server["secret"], "clients": tmp_path / "clients"}, **quick)
    friend, stranger = make_keys(tmp_path / "clients", "friend")[1], make_keys(tmp_path, "stranger")[1]
    with (
        SimulatedCamera(curve={"secret_key": server["secret"], "clients": tmp_path / "clients"}, **quick) as camera,
        Subscriber(camera.endpoint) as keyless,
        Subscriber(camera.endpoint, server_key=server["public"], client_key=stranger) as unlisted,
        Subscriber(camera.endpoint, server_key=server["public"], client_key=friend) as listed,
    ):
        assert [listed.receive(30).image.shape for _ in range(4)] == [(256, 256)] * 4
        camera.close()
        assert (keyless.age_s, unlisted.age_s) == (None, None)
