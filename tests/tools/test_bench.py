"""`spid bench`. Its figures are held to modelled times and to one another, which a slow machine cannot upset."""

import time

import pytest
from helpers import COFFEE, offline_camera, random_pixels, spid_json, still

from spid.service.publisher import Publisher
from spid_tools.bench.interfaces import through_client

RATE = 0.03
NETWORKS = "apg_ms", "planner_ms", "reconstructor_ms"
MODELLED_WAITS_S = 0.15  # the most that a frame's mask writes, table writes and DAQ deliveries add


def test_bench_times_every_interface(stand_in):
    figures = spid_json("bench", COFFEE, "--frames", 2, "--model", stand_in, "--rate", RATE, "--only")
    assert figures.pop("rig") == "lab (modelled)"
    assert min(figures.values()) > 0
    assert 0.9 < figures["patterns"] / (RATE * 256**2) <= 1
    assert figures["modelled_upload_s"] == pytest.approx(figures["board_mib"] * 1024 / 96 / 4000, abs=0.01)

    showing_s = figures["patterns"] * figures["pattern_us"] / 1e6
    assert showing_s < figures["serial_frame_s"] < showing_s + MODELLED_WAITS_S + figures["work_ms"] / 1000
    assert sum(figures[name] for name in NETWORKS) < figures["work_ms"]
    assert figures["work_ms"] + figures["simulator_ms"] < 1000 * figures["capture_s_a_frame"] + 1

    assert showing_s < min(figures["daemon_frame_s"], figures["first_frame_s"])
    period_s = 1 / figures["daemon_frames_a_second"]
    assert period_s - figures["daemon_idle_s"] == pytest.approx(showing_s, rel=0.1)
    assert figures["latency_median_ms"] < figures["latency_99th_ms"]


def test_latency_counts_the_time_that_publishing_takes(mocker):
    with offline_camera(rate=RATE) as rig:
        rig.show_scene(still(random_pixels()))
        frame = rig.take()
    send = Publisher.send
    mocker.patch.object(Publisher, "send", lambda *arguments: time.sleep(0.02) or send(*arguments))
    mocker.patch("spid_tools.bench.interfaces._LATENCY_FRAMES", 5)
    assert through_client(frame)["latency_median_ms"] >= 20
