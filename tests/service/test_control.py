"""The control socket."""

import json
import os
import signal
import socket
import threading
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from helpers import COFFEE, assert_refused, spid, spid_json, wait_until

from spid import Subscriber
from spid.core.addresses import control_address, parse_endpoint
from spid.core.errors import InputError, SpidError
from spid.service.control import ask, control_server
from spid.service.daemon import Daemon, FrameHooks
from spid.service.health import Health
from spid.service.serving import in_thread
from spid.testing import SimulatedCamera, free_endpoint


def test_status_pause_and_resume(camera):
    where, board = ("--endpoint", camera.endpoint), camera.simulator.board
    camera.inject("overrun")
    wait_until(lambda: (status := camera.command("status"))["drops"]["overrun"] and status["healthy"])
    status = spid_json("status", *where)
    assert (status["state"], status["model"], status["drops"]["overrun"]) == ("running", "stand-in", 1)
    assert status["provider"] in ("cpu", "cuda")
    assert 0 < status["duty"] < 1
    assert status["frame_rate"] > 0
    assert status["temperatures_c"]["board"] == 38

    assert spid("pause", *where).stdout.split() == ["state", "paused"]
    shown = board.shown
    assert board.is_dark
    assert not spid_json("status", *where)["healthy"]
    assert board.shown == shown
    assert spid_json("resume", *where)["state"] == "running"
    with Subscriber(camera.endpoint) as frames:
        assert frames.receive(30).header["seq"] > status["seq"]


def test_no_claim_is_made_for_a_camera_without_its_dmd(camera):
    camera.command("pause")
    camera.inject("unplug-dmd", for_s=600)
    for _ in range(2):
        status = camera.command("resume")
        assert (status["state"], status["healthy"], status["temperatures_c"]) == ("recovering", False, {})
        assert camera.command("pause")["state"] == "paused"
    assert "last_error" in spid("resume", "--endpoint", camera.endpoint).stdout
    camera.close()
    assert camera.command("status")["state"] == "stopped"
    with pytest.raises(SpidError, match="stopping"):
        camera.command("pause")


def test_a_camera_is_not_running_until_it_has_published(quick, mocker):
    mocker.patch("spid.service.commands._FIRST_FRAME_S", 0)
    with SimulatedCamera(COFFEE, **quick | {"rig": "dim", "rate": 1.0}) as camera:
        assert camera.command("status")["state"] == "starting"
        board, shown = camera.simulator.board, camera.simulator.board.shown
        wait_until(lambda: board.shown > shown)
        camera.command("pause")
        status = camera.command("resume")
    assert (status["state"], status["frames"], status["interrupted"]) == ("starting", 0, 1)


def test_a_pause_that_overtakes_a_resume_holds(camera, mocker):
    camera.command("pause")
    resuming, release, starting = threading.Event(), threading.Event(), Health.starting
    mocker.patch.object(Health, "starting", lambda *given: resuming.set() or (release.wait(60) and starting(*given)))
    resume = camera._daemon.submit("resume")
    assert resuming.wait(60)
    pause = camera._daemon.submit("pause")
    release.set()
    assert [reply.result(60)["state"] for reply in (pause, resume)] == ["paused", "paused"]


def test_a_control_port_obeys_only_the_holder_of_its_token(camera):
    address = parse_endpoint(free_endpoint())
    with in_thread("control", control_server(address, camera._daemon.submit)):
        for request in (b"pause\n", b"0" * 32 + b"pause\n"):
            with socket.create_connection(address) as link:
                link.sendall(request)
                assert b"no permission" in link.recv(999)
        assert ask(address, "status")["state"] == "running"
        assert ask(address, "pause")["state"] == "paused"


def test_no_daemon_is_explained():
    assert_refused(spid("status"), "no daemon answers", status=1)


ZONE = "[[privacy.zones]]\nbox = [192, 0, 256, 40]\n"


def test_a_reload_may_add_a_zone_but_never_weakens_privacy(tmp_path, stand_in):
    start = f"rig = 'ideal'\nrate = 0.03\nmodel = '{stand_in}'\n"
    (config := tmp_path / "spid.toml").write_text(start)
    with SimulatedCamera(COFFEE, config=config) as camera:
        address, lit = control_address(camera.endpoint), set()
        config.write_text(good := f"name = 'new'\n{start}{ZONE}")
        assert ask(address, "reload")["zones"] == 1
        camera.simulator.on_readings = lambda showing, _: lit.update(showing.cells.tolist())
        for text, words in [
            ("rate = ", "syntax"),
            (good.replace("rate", "rat"), "unknown setting"),
            (start, "a zone shrinks"),
            (good.replace(stand_in, "none"), "restart can change model"),
            (f"{start}[privacy]\nproof_interval_s = 3600\n{ZONE}", "proof_interval_s"),
        ]:
            config.write_text(text)
            with pytest.raises(InputError, match=words):
                ask(address, "reload")
        with Subscriber(camera.endpoint) as frames:
            frame = frames.receive(30)
    assert (frame.header["msg"], frame.header["anonymized"]) == ("new", True)
    assert frame.mask[:40, 192:].all()
    assert lit
    assert not lit & set(np.arange(1024).reshape(32, 32)[:5, 24:].ravel())


def test_a_reload_is_refused_unless_the_camera_can_run_with_it(tmp_path):
    (config := tmp_path / "spid.toml").write_text(start := 'model = "paper-face"\nrig = "ideal"\npaper.block = 8\n')
    with SimulatedCamera(COFFEE, config=config) as camera:
        camera.command("pause")
        config.write_text(f"{start}rate = 0.015")
        assert_refused(spid("reload", "--endpoint", camera.endpoint), "no pattern for each block")
        assert camera.command("status")["rate"] == 0.25


def test_sighup_reloads(tmp_path, start_daemon):
    (config := tmp_path / "spid.toml").touch()
    daemon = start_daemon("--config", config)
    with Subscriber(timeout_s=120) as frames:
        frames.receive()
        config.write_text('name = "renamed"')
        daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: frames.receive().header["msg"] == "renamed")


def connect(camera):
    link = socket.socket(socket.AF_UNIX)
    link.connect(str(control_address(camera.endpoint)))
    return link


def reply_to(camera, data):
    with connect(camera) as link:
        with suppress(OSError):
            link.sendall(data)
        return json.loads(link.recv(65_536))


def answers_again(camera):
    with suppress(SpidError):
        return ask(control_address(camera.endpoint), "status")


def test_bad_and_flooding_messages_are_refused_and_capture_goes_on(camera):
    before = camera.command("status")["frames"]
    assert control_address(camera.endpoint).stat().st_mode & 0o077 == 0
    for data in (b"unmask\n", b"\xff\x00\n", b'{"command": "pause"}\n', b"pause" * 1_000_000, b""):
        assert "send one of" in reply_to(camera, data)["error"]
    with ExitStack() as stack:
        links = [stack.enter_context(connect(camera)) for _ in range(200)]
        assert any("too many" in json.loads(link.recv(999))["error"] for link in links)
    status = wait_until(lambda: answers_again(camera))
    assert status["frames"] > before
    assert (status["state"], sum(status["drops"].values())) == ("running", 0)


def test_a_second_daemon_on_the_same_rig_is_refused(camera):
    config = camera.simulator.config.model_copy(update={"endpoint": free_endpoint()})
    camera.command("pause")
    with pytest.raises(SpidError, match="the board is in use"):
        Daemon(config, camera.simulator.vendors, lambda: config, FrameHooks()).run()
    camera.command("resume")
    with Subscriber(camera.endpoint) as frames:
        assert frames.receive(30).header["anonymized"]


def test_sighup_is_safe_before_the_first_slow_import(tmp_path, start_daemon):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "def hang_up(event, arguments):\n"
        "    if event == 'import' and arguments[0] in ('numpy', 'zmq', 'typer', 'onnxruntime'):\n"
        "        os.kill(os.getpid(), signal.SIGHUP)\n"
        "sys.addaudithook(hang_up)"
    )
    daemon = start_daemon("--frames", 1, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert daemon.wait(120) == 0
    assert [json.loads(line)["event"] for line in daemon.stderr] == ["ready", "stopped"]
