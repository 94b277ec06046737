"""Work that goes on while the DMD plays; frame sizes; and the benchmarks' clock."""

import gc
import threading

import numpy as np
import pytest
from helpers import (
    AFRESH,
    ASTRONAUT,
    COFFEE,
    HELD,
    assert_refused,
    constant_model,
    make_bundle,
    offline_camera,
    psnr,
    random_pixels,
    spid,
    still,
    wait_until,
)
from PIL import Image

from spid.bundles.loading import load_bundle
from spid.client.subscriber import Subscriber
from spid.core.config import Runtime, load_config
from spid.core.errors import InputError
from spid.policies import ladder
from spid.privacy import limits
from spid.sim.scenes import open_scene
from spid.testing import SimulatedCamera
from spid_tools.bench.stopwatch import Stopwatch


def test_the_apg_runs_while_patterns_play_and_masks_change_only_when_none_do(stand_in, mocker):
    with offline_camera(stand_in) as rig:
        board, asked, written = rig.simulator.board, [], []
        ask, write_mask = limits.find_targets, board.write_mask
        mocker.patch.object(limits, "find_targets", lambda *given: asked.append(bool(board.unfinished)) or ask(*given))
        mocker.patch.object(board, "write_mask", lambda *given: written.append(board.unfinished) or write_mask(*given))
        rig.show_scene(still(random_pixels()))
        header = rig.take().header
    assert asked[:3] == [False] * 3
    assert all(asked[3:5])
    assert written
    assert not any(written)
    assert header["duration_s"] - header["patterns"] * 44e-6 < 0.06  # modelled; computing takes no time here


def test_the_daemon_measures_the_next_frame_while_it_develops_this_one(quick, mocker):
    develop, overlapped, cameras = ladder.Ladder._develop, threading.Event(), []

    def slowly(*given):
        board = wait_until(lambda: cameras)[0].simulator.board
        shown = board.shown
        if not overlapped.is_set():
            wait_until(lambda: board.shown > shown + 500)
            overlapped.set()
        return develop(*given)

    mocker.patch.object(ladder.Ladder, "_develop", slowly)
    with SimulatedCamera(COFFEE, video=AFRESH, **quick) as camera:
        cameras.append(camera)
        assert overlapped.wait(60)


def test_a_daemon_whose_reconstructor_fails_gives_up(tmp_path):
    model = make_bundle(tmp_path, reconstructor=constant_model("reconstructor", np.full((1, 256, 256), np.nan)))
    assert_refused(spid("run", "--sim", COFFEE, "--model", model, "--rig", "ideal", "--rate", 0.02), "NaN", status=1)


def test_a_models_thread_ends_with_it(stand_in):
    before = set(threading.enumerate())
    bundle = load_bundle(stand_in, Runtime())
    own = set(threading.enumerate()) - before
    assert len(own) == 4
    del bundle
    gc.collect()
    wait_until(lambda: not any(thread.is_alive() for thread in own))


@pytest.mark.parametrize(("size", "colour"), [(64, False), (128, True), (160, False)])
def test_a_smaller_frame_takes_fewer_patterns_and_still_hides_the_face(size, colour):
    with offline_camera("face", size=size, colour=colour, rate=0.5) as rig:
        rig.show_scene(open_scene(ASTRONAUT, colour))
        evidence, frame = rig.gather_evidence(), rig.take()
    truth = np.asarray(Image.open(ASTRONAUT).convert("RGB" if colour else "L").resize((size, size)))
    assert frame.image.shape == truth.shape
    assert frame.header["patterns"] <= size**2 / 2
    assert frame.mask[size // 4, size * 7 // 16]
    assert (frame.image[frame.mask] == 128).all()
    assert evidence.pitches()[6:9, 13:15].min() >= 8
    assert psnr(frame.image[size // 2 :], truth[size // 2 :]) > 20


def test_zones_are_in_the_pixels_of_the_frame(stand_in):
    with (
        SimulatedCamera(
            COFFEE, model=stand_in, rig="ideal", size=64, privacy={"zones": [{"box": [48, 0, 64, 7]}]}
        ) as camera,
        Subscriber(camera.endpoint) as frames,
    ):
        mask = frames.receive(60).mask
    (expected := HELD.repeat(2, 0).repeat(2, 1))[:8, 48:] = True
    assert np.array_equal(mask, expected)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"size": 512}, "768 rows"),
        ({"size": 100}, "whole pixels"),
        ({"size": 0}, "whole pixels"),
        ({"size": 64, "rate": 0.1}, "raise the rate"),
        ({"size": 64, "privacy": {"zones": [{"box": [0, 0, 65, 8]}]}}, "<= 64"),
    ],
)
def test_a_size_that_cannot_work_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        load_config(**settings)


def test_the_stopwatch_counts_the_rigs_time_and_not_the_simulators(mocker):
    real = mocker.patch("time.perf_counter", return_value=0.0)
    clock = Stopwatch(waits=False)
    clock.sleep(5)
    real.return_value = 1.0
    with clock.simulating(), clock.simulating():
        real.return_value = 4.0
        assert clock.now() == 6
    real.return_value = 4.5
    assert (clock.now(), clock.rig_s, clock.simulator_s) == (6.5, 5, 3)
