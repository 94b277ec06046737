"""The command line, as a user meets it."""

import json
import shutil
import signal
import time

import numpy as np
import pytest
from helpers import ASTRONAUT, COFFEE, assert_refused, spid, wait_until
from PIL import Image

from spid import Subscriber
from spid.testing import SimulatedCamera, playlist


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_capture_writes_each_scene_with_its_header_and_evidence(tmp_path):
    assert spid("capture", "--sim", ASTRONAUT, COFFEE, "--out", tmp_path, "--evidence", "--colour").returncode == 0
    assert names(tmp_path) == [f"{s}.{e}" for s in ("1-astronaut", "2-coffee") for e in ("evidence.png", "json", "png")]
    header = json.loads((tmp_path / "2-coffee.json").read_text())
    expected = {
        "msg": "spid",
        "dtype": "uint8",
        "shape": [256, 256, 3],
        "schema": 1,
        "seq": 0,
        "anonymized": True,
        "model": "face",
    }
    assert {key: header[key] for key in expected} == expected
    assert header["patterns"] <= 16_384
    assert header["duration_s"] > header["patterns"] * 44e-6
    assert 0 < time.time_ns() - header["time_ns"] < 1e12
    assert np.asarray(Image.open(tmp_path / "2-coffee.evidence.png")).shape == (256, 256, 3)


def test_no_state_passes_between_files(tmp_path):
    for folder, scenes in (("both", [ASTRONAUT, COFFEE]), ("one", [COFFEE])):
        assert (
            spid("capture", "--sim", *scenes, "--out", tmp_path / folder, "--frames", 2, "--rate", 0.1).returncode == 0
        )
    assert names(tmp_path / "one") == [f"2-coffee-000{n}.{kind}" for n in (0, 1) for kind in ("json", "png")]
    assert (tmp_path / "one/2-coffee-0001.png").read_bytes() == (tmp_path / "both/2-coffee-0001.png").read_bytes()


def test_a_bad_file_stops_capture_and_leaves_earlier_frames_whole(tmp_path):
    (tmp_path / "z\x1b[2J.jpg").write_bytes(COFFEE.read_bytes()[:9000])
    shutil.copy(COFFEE, tmp_path)
    result = spid("capture", "--sim", tmp_path, "--out", tmp_path / "out", "--rate", 0.02)
    assert_refused(result, r"z\x1b[2J.jpg")
    assert result.stderr.count("\n") == 1
    assert names(tmp_path / "out") == ["2-coffee.json", "2-coffee.png"]
    Image.open(tmp_path / "out/2-coffee.png").verify()


def test_capture_overwrites_neither_a_scene_nor_another_frame(tmp_path):
    for name in ("a.png", "A.jpg"):
        Image.open(COFFEE).save(tmp_path / name)
    assert_refused(spid("capture", "--sim", tmp_path, "--out", tmp_path / "out"), "overwrite")
    assert_refused(spid("capture", "--sim", tmp_path / "a.png", "--out", tmp_path), "overwrite")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["capture", "--sim", "nowhere.png", "--out", "out"], "no such file"),
        (["capture", "--sim", COFFEE, "--out", "out", "--model", "faces"], "no model"),
        (["capture", "--sim", COFFEE, "--out", "out", "--rate", 0], "rate"),
        (["capture", "--sim", COFFEE, "--out", COFFEE], "cannot make the folder"),
        (["capture", "--out", "out", "--evidence"], "only to the simulated rig"),
        (["run", "--rig", "lab"], "only to the simulated rig"),
        (["run", "--sim", COFFEE, "--endpoint", "5555"], "not an endpoint"),
        (["run", "--sim", COFFEE, "--endpoint", "tcp://192.0.2.1:5555"], "spid keys"),
        (["run", "--config", "nowhere.toml"], "check the path"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, arguments, words):
    assert_refused(spid(*arguments, cwd=tmp_path), words)


@pytest.mark.parametrize("whole", [[], [COFFEE]], ids=["first", "second"])
def test_a_bad_file_stops_the_daemon_with_one_message(tmp_path, quick, whole):
    (tmp_path / "z.jpg").write_bytes(COFFEE.read_bytes()[:9000])
    for path in whole:
        shutil.copy(path, tmp_path)
    assert_refused(spid("run", "--sim", tmp_path, *(f"--{name}={value}" for name, value in quick.items())), "z.jpg")


def test_a_scene_is_decoded_once(quick, mocker):
    opened = mocker.spy(playlist, "open_scene")
    with SimulatedCamera(COFFEE, **quick) as camera:
        wait_until(lambda: camera.command("status")["frames"] > 1)
    assert opened.call_count == 1


def test_real_hardware_is_never_replaced_by_the_simulator(tmp_path):
    (config := tmp_path / "spid.toml").write_text('[dmd]\nlibrary = "absent.so"\n')
    assert_refused(spid("run", "--config", config), "ViALUX ALP-4.3 library", status=1)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_daemon_and_capture_with_status_0(tmp_path, start, start_daemon, stop):
    daemon, capture = (
        start_daemon(),
        start("capture", "--sim", COFFEE, "--out", tmp_path, "--frames", 9999, "--rate", 0.02),
    )
    with Subscriber() as frames:
        frames.receive(120)
    wait_until(lambda: names(tmp_path))
    for process in (daemon, capture):
        process.send_signal(stop)
        assert process.wait(30) == 0
    assert [json.loads(line)["event"] for line in daemon.stderr] == ["ready", "stopped"]


def test_stopping_in_the_middle_of_a_frame_leaves_the_dmd_dark_and_free(stand_in):
    with SimulatedCamera(COFFEE, model=stand_in, rig="dim", rate=1.0) as camera:
        board, shown = camera.simulator.board, camera.simulator.board.shown
        wait_until(lambda: board.shown > shown + 2000 and not board.is_dark)
    assert camera.command("status")["frames"] == 0
    assert (board.is_dark, len(board.queue), camera.simulator.alp.device) == (True, 0, None)
