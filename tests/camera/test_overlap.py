"""Work that goes on while the DMD plays."""

import gc
import threading

import numpy as np
from helpers import (
    AFRESH,
    COFFEE,
    assert_refused,
    constant_model,
    make_bundle,
    offline_camera,
    random_pixels,
    spid,
    still,
    wait_until,
)

from spid.bundles.loading import load_bundle
from spid.core.config import Runtime
from spid.policies import ladder
from spid.privacy.targets import Finder
from spid.testing import SimulatedCamera


def test_the_apg_runs_while_patterns_play_and_masks_change_only_when_none_do(stand_in, mocker):
    with offline_camera(stand_in) as rig:
        board, asked, written = rig.simulator.board, [], []
        ask, write_mask = Finder.__call__, board.write_mask
        mocker.patch.object(Finder, "__call__", lambda *given: asked.append(bool(board.unfinished)) or ask(*given))
        mocker.patch.object(board, "write_mask", lambda *given: written.append(board.unfinished) or write_mask(*given))
        rig.show_scene(still(random_pixels()))
        header = rig.take().header
    assert asked[:3] == [False] * 3
    assert all(asked[3:5])
    assert written
    assert not any(written)
    assert header["duration_s"] - header["patterns"] * 44e-6 < 0.06  # modelled; computing takes no time here


def test_the_daemon_measures_the_next_frame_while_it_develops_this_one(quick, mocker):
    develop, overlapped, cameras = ladder.Ladder.reconstruct, threading.Event(), []

    def slowly(*given):
        board = wait_until(lambda: cameras)[0].simulator.board
        shown = board.shown
        if not overlapped.is_set():
            wait_until(lambda: board.shown > shown + 500)
            overlapped.set()
        return develop(*given)

    mocker.patch.object(ladder.Ladder, "reconstruct", slowly)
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
