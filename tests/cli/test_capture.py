"""`spid capture` over a span of time."""

import json
import shutil

import numpy as np
import pytest
from helpers import COFFEE, HELD, assert_refused, spid


def test_seconds_watches_on_the_rigs_clock_and_pitch_is_the_mirrors_record(tmp_path, stand_in):
    (config := tmp_path / "spid.toml").write_text("privacy.zones = [{ box = [224, 0, 256, 32] }]")
    options = "--model", stand_in, "--rig", "ideal", "--rate", 0.1, "--config", config, "--out", tmp_path
    result = spid("capture", "--sim", COFFEE, *options, "--seconds", 1.5, "--pitch", "--evidence")
    assert result.returncode == 0, result.stderr
    headers = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("2-coffee-*.json"))]
    starts, lengths = np.array([(header["scene_time_s"], header["duration_s"]) for header in headers]).T
    assert headers[0]["simulated"]
    assert starts[0] < 0.1
    assert starts[-1] < 1.5 <= starts[-1] + lengths[-1]
    assert starts[1:] == pytest.approx((starts + lengths)[:-1], abs=0.002)
    assert 0.02 + headers[0]["patterns"] * 44e-6 / 2 < lengths[0] < lengths.max() < 0.15  # ticks, though it is a photo
    pitches = np.load(tmp_path / "2-coffee.pitch.npy")
    assert (pitches.shape, pitches.dtype) == ((len(headers), 32, 32), np.uint8)
    assert not pitches[:, :4, 28:].any()
    assert set(pitches[:, HELD].flat) == {0, 16, 32}
    assert [own.min(initial=32, where=own > 0) for own in pitches[:4]] == [32, 16, 8, 4]
    assert (tmp_path / "2-coffee.evidence.png").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--pitch"], "add --seconds or --frames"),
        (["--pitch", "--frames", 1, "--model", "smile"], "no pitch"),
        (["--seconds", "nan"], "--seconds"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, options, words):
    assert_refused(spid("capture", "--sim", COFFEE, "--out", tmp_path, *options), words)


def test_a_numbered_frame_never_replaces_a_scene(tmp_path):
    scenes = [shutil.copy(COFFEE, tmp_path / name) for name in ("a.png", "A-0007.png")]
    assert_refused(spid("capture", "--sim", *scenes, "--out", tmp_path, "--seconds", 5), "would overwrite")
