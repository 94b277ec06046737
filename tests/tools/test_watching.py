"""The multi-frame attack. A camera that passes it means something only if a careless one fails."""

import numpy as np
import pytest
from helpers import ADMIRAL, needs_extras, offline_camera, psnr

from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.core.geometry import CELL, SQUARE
from spid.sim.scenes import open_scene
from spid.sim.simulator import Simulator
from spid.sim.tiles import FULL, Showing

pytestmark = needs_extras
BOX, FACE = np.array([84.0, 66, 172, 166]), np.s_[70:160, 90:166]


def sitter_on(path, colour=False):
    from spid_tools.eval.sitter import Sitter

    return Sitter(open_scene(ADMIRAL, colour).pixels, BOX, path)


def wandering(seconds=30):
    from spid_tools.eval.sitter import wandering_path

    return wandering_path(seconds, np.random.default_rng(0))


def careless_looks(sitter, pitch, seconds, rig="ideal", colour=False):
    """The evidence of a camera that reads the mean of every square of this pitch, nine times a second."""
    from spid_tools.eval.superresolution import SuperResolver

    simulator = Simulator(load_config(rig=rig, colour=colour), VirtualClock())
    simulator.show_scene(sitter)
    resolver, (rows, columns) = SuperResolver(simulator, sitter), np.indices(SQUARE.grid) * CELL // pitch
    squares = (rows * (columns.max() + 1) + columns).ravel()
    cells = np.argsort(squares, kind="stable")
    for start_s in np.arange(0, seconds, 1 / 9):
        starts_s = start_s + 44e-6 * np.arange(squares.max() + 1)
        showing = Showing(starts_s, 44e-6, 0, squares[cells], cells, np.full(len(cells), FULL))
        resolver.record(showing, simulator.optics.light(showing).on)
    return resolver.picture()


def face_psnr(image, sitter):
    return psnr(np.atleast_3d(image)[FACE], sitter.draw((0, 0)).transpose(1, 2, 0)[FACE])


def test_the_face_fidgets_travels_and_stops_for_seconds():
    path = wandering()
    moves = np.flatnonzero(np.diff(path, axis=0).any(axis=1)) / 20
    assert moves[0] > 2
    assert (np.diff(moves) > 3).sum() >= 2
    assert np.ptp(path[:, 1]) > 2 * CELL
    assert len(np.unique(path % CELL, axis=0)) > CELL**2 / 2
    assert np.abs(np.diff(path, axis=0)).max() < CELL


def test_the_sitter_moves_before_a_wall_that_does_not():
    sitter = sitter_on(np.array([[0, 0], [3, -5]]))
    first, second = sitter.picture(0), sitter.picture(1)
    assert not sitter.is_still
    assert np.array_equal(first[0][FACE], np.roll(second[0], (-3, 5), (0, 1))[FACE])
    assert np.allclose(first[0][FACE], open_scene(ADMIRAL, False).pixels[0][FACE], atol=0.01)
    assert np.array_equal(first[:, :100, :20], second[:, :100, :20])


@pytest.mark.parametrize(("pitch", "rig", "colour"), [(16, "ideal", False), (32, "lab", True)])
def test_coarse_means_at_many_offsets_give_the_face_away(pitch, rig, colour):
    at_first, in_the_end = (
        face_psnr(careless_looks(sitter := sitter_on(wandering(), colour), pitch, seconds, rig, colour), sitter)
        for seconds in (2, 30)
    )
    finer = face_psnr(careless_looks(sitter := sitter_on(wandering(), colour), pitch // 2, 0.1, rig, colour), sitter)
    assert in_the_end > finer > at_first + 1


def test_coarse_means_at_one_offset_do_not_add_up():
    from spid_tools.eval.sitter import STILL_PATH

    assert psnr(*(careless_looks(sitter_on(STILL_PATH), 16, seconds) + n for n, seconds in enumerate((0.1, 5)))) > 45


def test_a_camera_that_hides_nothing_gives_the_face_while_it_moves():
    from spid_tools.eval.superresolution import SuperResolver

    with offline_camera(rate=0.2) as rig:
        rig.show_scene(sitter := sitter_on(wandering()[80:]))
        resolver = SuperResolver(rig.simulator, sitter)
        while rig.simulator.clock.now() < rig.simulator.optics.since_s + 2:
            rig.camera.expose()
    assert face_psnr(resolver.picture(), sitter) > 21


def test_the_studies_reconstruct_no_frame_and_resume(evaluation, mocker, stand_in):
    from spid.camera.camera import Camera
    from spid_tools.eval import watching

    settled = (0.2, "s")
    mocker.patch.multiple(watching, _SETTLED=settled, _MOVING=[settled, (0.5, "s")], _STARING=[settled, (3, "frames")])
    evaluation = evaluation.with_settings(model=stand_in, rate=0.03)
    redact, expose = mocker.patch("spid.camera.camera.redact"), mocker.spy(Camera, "expose")
    figures = watching.watching(evaluation, moving=True).figures
    before, after, rise = (figures[f"match_moving_over_0_5_s_{end}"] for end in ("after_0_2_s", "after_0_5_s", "rise"))
    assert (rise["value"], rise["faces"]) == (pytest.approx(after["value"] - before["value"], abs=1e-3), 2)
    ticks = expose.call_count
    assert (watching.watching(evaluation, moving=True).figures, expose.call_count) == (figures, ticks)
    assert {"match_still_over_3_frames_rise", "match_moving_over_3_frames_rise"} < set(
        watching.staring(evaluation).figures
    )
    redact.assert_not_called()
