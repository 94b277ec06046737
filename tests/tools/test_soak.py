"""The soak: a short run, and its rules."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
from helpers import assert_refused

from spid_tools.soak import Record


def soak(*options):
    return subprocess.run([sys.executable, "-m", "spid_tools.soak", *map(str, options)], capture_output=True, text=True)


def test_a_short_soak_counts_every_gap_and_leaks_nothing(stand_in):
    result = soak("--frames", 90, "--model", stand_in, "--rig", "ideal", "--threads", 1)
    assert result.returncode == 0, result.stdout + result.stderr
    figures = json.loads(result.stdout)
    assert figures["frames"] > 90
    assert figures["gaps_in_seq"] == figures["dropped"] > 0


def test_a_missing_scene_is_refused(tmp_path):
    assert_refused(soak("--scene", tmp_path / "none.mkv"), "no such file")


def test_each_rule_can_fail_the_soak():
    frames = np.arange(20_000)
    warming = frames.clip(0, 1000) / 10
    sound = Record([0, 1, 4, 5], 2, warming + frames / 2500, [(20, 9), (20, 9)])
    assert sound.assess()["failed"] == []
    assert replace(sound, memory_mib=warming + frames / 1800).assess()["failed"] == ["memory"]
    for after in ((21, 9), (20, 10)):
        assert replace(sound, descriptors_and_threads=[(20, 9), after]).assess()["failed"] == ["leaks"]
    for dropped in (1, 3):
        assert replace(sound, dropped=dropped).assess()["failed"] == ["gaps"]
