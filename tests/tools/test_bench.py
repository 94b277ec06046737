"""`spid bench`. Its figures are held to modelled times and to one another, which a slow machine cannot upset."""

import time

import pytest
from helpers import COFFEE, offline_camera, random_pixels, spid_json, still

from spid.core.config import load_config
from spid.service.publisher import Publisher
from spid_tools.bench.interfaces import through_client
from spid_tools.bench.report import run_bench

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


def test_bench_times_the_demos_ticks_beside_the_papers_method(mocker, stand_in):
    pytest.importorskip("torch")
    slow = {
        "serial_frame_s": 10,
        "patterns": 1e4,
        "pattern_us": 100,
        "work_ms": 9000,
        "apg_ms": 1000,
        "simulator_ms": 5,
    }
    mocker.patch("spid_tools.bench.paper.through_capture", return_value=(slow, None))
    mocker.patch("spid_tools.bench.paper.paper_bundle", return_value=())
    mocker.patch("spid_tools.bench.paper.write_bundle")
    mocker.patch("spid_tools.bench.report._every_interface", return_value={"daemon_frame_s": 1, "work_ms": 90})
    results = run_bench(load_config(model=stand_in, rig="lab"), None, 2, 2, only=False)
    video, paper = results["video demo.mkv"], results["paper"]

    assert (paper["frames_a_second"], paper["idle_share"], paper["host_ms"]) == (0.1, 0.9, 8000)
    assert set(paper) - {"frame_s"} < set(video)
    assert min(video.values()) > 0
    assert video["longest_gap_s"] >= 0.99 / video["frames_a_second"]
    assert video["idle_share"] < 1
    parts_ms = sum(video.get(name, 0) for name in (*NETWORKS, "host_ms"))
    assert parts_ms == pytest.approx(video["work_ms"], abs=0.01)
    assert video["work_ms"] <= video["work_most_ms"]
    assert results["times_faster_than_paper"]["tick demo.mkv"] == pytest.approx(10 * video["frames_a_second"], abs=0.01)


def test_latency_counts_the_time_that_publishing_takes(mocker):
    with offline_camera(rate=RATE) as rig:
        rig.show_scene(still(random_pixels()))
        frame = rig.take()
    send = Publisher.send
    mocker.patch.object(Publisher, "send", lambda *arguments: time.sleep(0.02) or send(*arguments))
    mocker.patch("spid_tools.bench.interfaces._LATENCY_FRAMES", 5)
    assert through_client(frame)["latency_median_ms"] >= 20
