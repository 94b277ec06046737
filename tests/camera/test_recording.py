"""`spid watch`."""

import json
import os
import pty
import subprocess
import sys

import av
import numpy as np
from helpers import assert_refused, psnr, spid, spid_command, wait_until
from PIL import Image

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
    assert np.abs(np.diff(times) - np.diff([header["time_ns"] for header in headers]) / 1e9).max() < 0.005
    assert psnr(pictures[-1], np.asarray(Image.open(max(tmp_path.glob("*.png"))))) > 33
    assert_refused(spid(*watch), "exists")


def test_a_kill_leaves_the_recording_readable(tmp_path, camera, start):
    watch = start("watch", "--endpoint", camera.endpoint, "--out", tmp_path, "--mp4", tmp_path / "a.mp4")
    wait_until(lambda: len(list(tmp_path.glob("*.png"))) >= 6)
    watch.kill()
    watch.wait()
    assert len(movie_frames(tmp_path / "a.mp4")) >= 4
    assert all(np.asarray(Image.open(path)).shape == (256, 256) for path in tmp_path.glob("*.png"))


def test_a_full_disk_leaves_the_recording_readable(tmp_path, camera):
    def with_room_for(size, *arguments):
        script = f"import resource as r, spid.cli; r.setrlimit(r.RLIMIT_FSIZE, ({size}, {size})); spid.cli.main()"
        return subprocess.run([sys.executable, "-B", "-c", script, *arguments], capture_output=True, text=True)

    camera.show(None)
    watch = ("watch", "--endpoint", camera.endpoint)
    assert_refused(with_room_for(40_000, *watch, "--mp4", tmp_path / "a.mp4"), "too large", status=1)
    assert len(movie_frames(tmp_path / "a.mp4")) >= 2
    assert_refused(with_room_for(1000, *watch, "--out", tmp_path / "out"), "too large", status=1)
    assert [path.suffix for path in (tmp_path / "out").iterdir()] in ([], [".json"])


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
