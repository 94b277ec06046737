"""A pause outlasts the daemon's process."""

import os
import signal
import threading
from pathlib import Path

import pytest
from helpers import COFFEE, assert_refused, spid, spid_json, wait_until

from spid import Subscriber
from spid.core.clock import Clock
from spid.core.config import load_config
from spid.core.errors import InputError, SpidError
from spid.service.pausing import StoredPause
from spid.sim.simulator import Simulator
from spid.testing import SimulatedCamera, free_endpoint
from spid.testing.daemon import simulated_daemon
from spid.testing.playlist import Playlist


def ready(daemon):
    assert '"ready"' in daemon.stderr.readline()
    return daemon


def stored():
    return list(Path(os.environ["XDG_STATE_HOME"]).rglob("paused-*"))


def test_a_pause_outlasts_a_stop_a_kill_and_a_reboot_and_so_does_a_resume(start_daemon, monkeypatch):
    daemon = ready(start_daemon())
    assert spid_json("pause")["state"] == "paused"
    for stop in (signal.SIGINT, signal.SIGKILL):
        daemon.send_signal(stop)
        daemon.wait()
        (runtime := Path(os.environ["RUNTIME_DIRECTORY"], stop.name)).mkdir()
        monkeypatch.setenv("RUNTIME_DIRECTORY", str(runtime))
        daemon = ready(start_daemon())
        assert "still paused" in daemon.stderr.readline()
        status = spid_json("status")
        assert (status["state"], status["frames"]) == ("paused", 0)
    assert spid("resume").returncode == 0
    assert spid_json("pause")["seq"] is not None
    assert spid("resume").returncode == 0
    daemon.kill()
    daemon.wait()
    assert start_daemon("--frames", 1).wait(120) == 0


def test_a_pause_belongs_to_one_endpoint_however_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for endpoint in ("tcp://127.0.0.1:5599", "ipc://a"):
        StoredPause(endpoint).set()
    monkeypatch.chdir(tmp_path.parent)
    expected = {
        "tcp://localhost:5599": True,
        "tcp://0.0.0.0:5599": True,
        "tcp://127.0.0.1:5600": False,
        f"ipc://{tmp_path.name}/a": True,
        "ipc://a": False,
    }
    assert {endpoint: StoredPause(endpoint).is_set() for endpoint in expected} == expected


def test_the_demo_and_the_test_camera_neither_read_nor_write_it(quick):
    StoredPause(endpoint := free_endpoint()).set()
    before = stored()
    options = [f"--{name}={value}" for name, value in quick.items()]
    assert spid("demo", "--frames", 1, "--port", 0, "--endpoint", endpoint, *options).returncode == 0
    with SimulatedCamera(COFFEE, endpoint=endpoint, **quick) as camera, Subscriber(endpoint) as frames:
        frames.receive(60)
        camera.command("pause")
        camera.command("resume")
    with SimulatedCamera(COFFEE, **quick) as camera:
        camera.command("pause")
    assert stored() == before


def test_a_pause_that_cannot_be_stored_still_stops_the_camera_and_says_so(start_daemon):
    (obstacle := Path(os.environ["XDG_STATE_HOME"], "spid")).touch()
    ready(start_daemon())
    assert_refused(spid("pause"), "a restart would end the pause", status=1)
    assert spid_json("status")["state"] == "paused"
    obstacle.unlink()
    assert spid("pause").returncode == 0
    assert stored()


def test_a_record_that_cannot_be_read_or_removed_is_not_passed_over():
    (pause := StoredPause(free_endpoint())).set()
    (path,) = stored()
    path.unlink()
    path.mkdir()
    with pytest.raises(SpidError, match="still paused"):
        pause.clear()
    path.rmdir()
    path.parent.rmdir()
    path.parent.symlink_to(path.parent)
    with pytest.raises(InputError, match="cannot tell"):
        pause.is_set()


def test_a_pause_is_stored_even_while_the_loop_is_stuck(quick):
    config = load_config(endpoint=free_endpoint(), **quick)
    simulator, stuck, release = Simulator(config, Clock()), threading.Event(), threading.Event()
    daemon = simulated_daemon(simulator, lambda: config, Playlist([COFFEE], simulator), store_pause=True)
    (loop := threading.Thread(target=daemon.run)).start()
    try:
        wait_until(lambda: daemon.health.frames)
        simulator.on_readings = lambda *_: stuck.set() or release.wait()
        assert stuck.wait(60)
        reply = daemon.submit("pause")
        assert StoredPause(config.endpoint).is_set()
        assert not reply.done()
    finally:
        daemon.stop()
        release.set()
        loop.join()
