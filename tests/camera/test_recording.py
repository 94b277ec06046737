"""`spid watch`."""

import json
import os
import pty
import subprocess
import sys
from contextlib import closing

import av
import numpy as np
import pytest
from helpers import assert_refused, psnr, spid, spid_command, wait_until
from PIL import Image

from spid.camera.recording import Movie, save_frame
from spid.client.wire import Frame
from spid.testing import free_endpoint


def movie_frames(path):
    """What a player gets, up to the first error."""
    frames = []
    with av.open(path) as movie:
        try:
            frames.extend((frame.time, frame.to_ndarray(format="rgb24")[..., 1]) for frame in movie.decode(video=0))
        except av.InvalidDataError:
            assert frames
    return frames


def test_watch_records_pngs_with_headers_and_an_mp4_in_real_time(tmp_path, camera):
    watch = ("watch", "--endpoint", camera.endpoint, "--frames", 4, "--out", tmp_path, "--mp4", tmp_path / "a.mp4")
    result = spid(*watch, "--json")
    headers = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json"))]
    assert headers == [json.loads(line) for line in result.stdout.splitlines()]
    times, pictures = zip(*movie_frames(tmp_path / "a.mp4"), strict=True)
    assert np.abs(np.diff(times) - np.diff([header["monotonic_ns"] for header in headers]) / 1e9).max() < 0.005
    assert psnr(pictures[-1], np.asarray(Image.open(max(tmp_path.glob("*.png"))))) > 33
    assert_refused(spid(*watch), "exists")


def test_a_kill_leaves_the_recording_readable(tmp_path, camera, start):
    watch = start("watch", "--endpoint", camera.endpoint, "--out", tmp_path, "--mp4", tmp_path / "a.mp4")
    wait_until(lambda: len(list(tmp_path.glob("*.png"))) >= 6)
    watch.kill()
    watch.wait()
    assert len(movie_frames(tmp_path / "a.mp4")) >= 4
    assert all(np.asarray(Image.open(path)).shape == (256, 256) for path in tmp_path.glob("*.png"))


def with_room_for(size, *arguments):
    script = f"import resource as r, spid.cli; r.setrlimit(r.RLIMIT_FSIZE, ({size}, {size})); spid.cli.main()"
    return subprocess.run([sys.executable, "-B", "-c", script, *arguments], capture_output=True, text=True)


def test_a_full_disk_leaves_the_recording_readable(tmp_path, camera):
    camera.show(None)
    watch = ("watch", "--endpoint", camera.endpoint)
    assert_refused(with_room_for(40_000, *watch, "--mp4", tmp_path / "a.mp4"), "too large", status=1)
    assert len(movie_frames(tmp_path / "a.mp4")) >= 2


@pytest.mark.parametrize(("room", "option"), [(4096, "--out"), (0, "--mp4"), (1200, "--mp4")])
def test_a_full_disk_leaves_no_part_of_a_frame(tmp_path, camera, room, option):
    result = with_room_for(room, "watch", "--endpoint", camera.endpoint, option, tmp_path / "a")
    assert_refused(result, "too large", status=1)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def grey(seq, **header):
    return Frame(np.full((64, 64), 100, np.uint8), {"seq": seq, "time_ns": 0, "duration_s": 0.1} | header)


def test_a_picture_is_taken_back_if_its_header_cannot_be_placed(tmp_path):
    (tmp_path / "a.json").mkdir()
    with pytest.raises(IsADirectoryError):
        save_frame(grey(0), tmp_path, "a")
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


def test_a_recording_leaves_no_file_before_its_first_frame(tmp_path):
    with closing(Movie(tmp_path / "a.mp4")) as movie:
        assert not (tmp_path / "a.mp4").exists()
        movie.add(grey(0))
    assert len(movie_frames(tmp_path / "a.mp4")) == 1


def test_a_recording_keeps_its_pace_through_clock_steps_and_restarts(tmp_path, mocker):
    here = mocker.patch("spid.camera.recording.time").monotonic
    rows = [  # seq, the camera's wall clock and its monotonic one, the arrival here, and the time in the file
        (5, 1000.0, 70.0, 20.0, 0.0),
        (6, 4600.2, 70.2, 20.25, 0.2),  # the clock is set forward
        (7, 400.5, 70.5, 20.5, 0.5),  # and back
        (0, 403.5, 900.0, 23.5, 3.5),  # a restart
        (1, 403.7, 900.2, 23.8, 3.7),
        (9, 405.8, 4.0, 25.8, 5.7),  # a reboot, whose first frames were missed
        (0, 406.8, None, 26.8, 6.7),  # an older camera
        (1, 9000.0, None, 27.1, 7.0),
    ]
    with closing(Movie(tmp_path / "a.mp4")) as movie:
        for seq, wall_s, monotonic_s, here.return_value, _ in rows:
            monotonic = {"monotonic_ns": int(monotonic_s * 1e9)} if monotonic_s else {}
            movie.add(grey(seq, time_ns=int(wall_s * 1e9), **monotonic))
    assert [seconds for seconds, _ in movie_frames(tmp_path / "a.mp4")] == pytest.approx([row[-1] for row in rows])


def test_watch_draws_in_a_terminal(camera):
    ours, theirs = pty.openpty()
    command = spid_command("watch", "--endpoint", camera.endpoint, "--frames", 1)
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm-256color"}) as watch:
        seen = b""
        while b"masked" not in seen:
            seen += os.read(ours, 65_536)
        while watch.poll() is None and b"\x1b[?25h" not in seen:
            seen += os.read(ours, 65_536)
    os.close(ours)
    os.close(theirs)
    assert seen.count("▀".encode()) > 100


def test_watch_can_give_up_on_a_silent_camera(tmp_path):
    result = spid("watch", "--endpoint", free_endpoint(), "--timeout", 0.2, "--mp4", tmp_path / "a.mp4")
    assert_refused(result, "no frame came", status=1)
    assert not (tmp_path / "a.mp4").exists()
