"""A photo that is watched for longer is measured again only when it has changed, or has grown old."""

import numpy as np
import pytest
from helpers import AFRESH, COFFEE, HELD, ROCKET, coarse_pixels, offline_camera, psnr, random_pixels, still
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from spid.core.config import Fault
from spid.core.errors import CaptureError
from spid.core.geometry import CELL, enlarge, grown, shrink
from spid.sim.scenes import open_scene

OPEN = ~enlarge(grown(HELD, 2), CELL)  # a target that seems to move is held with a margin
WALL = coarse_pixels()


def see(rig, pixels, frames=1):
    rig.simulator.show_scene(still(pixels))  # the camera is not told
    return [rig.take() for _ in range(frames)][-1]


def worst_error(frame, pixels):
    return np.abs(frame.image.astype(int) - pixels)[OPEN].max()


@pytest.mark.parametrize("rig_name", ["ideal", "lab"])
def test_a_still_scene_takes_few_patterns_and_gets_better(rig_name):
    with offline_camera("none", rig_name, rate=0.1) as rig:
        rig.show_scene(scene := open_scene(COFFEE, colour=False))
        first, *later = (rig.take() for _ in range(12))
    assert max(frame.header["patterns"] for frame in later) < 2000 < first.header["patterns"] / 3
    assert psnr(later[-1].image, scene.pixels[0]) > psnr(first.image, scene.pixels[0]) + 1


@settings(max_examples=2, phases=[Phase.generate])
@given(x=st.integers(0, 216), y=st.integers(0, 176), grey=st.integers(0, 255))
def test_each_photo_of_a_visitor_is_finished_and_leaves_no_ghost(stand_in, x, y, grey):
    (visited := WALL.copy())[y : y + 80, x : x + 40] = grey
    with offline_camera(stand_in) as rig:
        see(rig, WALL)
        frame = see(rig, visited)
        assert psnr(frame.image[~frame.mask], visited[~frame.mask]) > 25
        gone = see(rig, WALL)
    error, rim = (gone.image.astype(float) - WALL) * ~gone.mask, enlarge(grown(gone.mask[::8, ::8], 2), 8)
    assert np.abs(error)[~rim].max() <= 8
    assert np.abs(shrink(error, 16)).max() <= 8  # beside a target, only coarse means are allowed


def test_a_movement_that_keeps_its_blocks_sum_is_found(stand_in):
    (moved := WALL.copy())[192:224, 192:224] = WALL[192:224, 192:224][::-1]
    with offline_camera(stand_in) as rig:
        assert worst_error(see(rig, WALL), moved) > 20
        assert worst_error(see(rig, moved, 2), moved) <= 2


def test_a_change_of_light_is_followed_without_measuring_again(stand_in):
    with offline_camera(stand_in) as rig:
        see(rig, WALL)
        frames = [see(rig, dimmed := np.rint(WALL * share).astype(np.uint8)) for share in (0.97, 0.9, 0.82, 0.75)]
    assert max(frame.header["patterns"] for frame in frames) < 2000
    assert worst_error(frames[-1], dimmed) <= 3


def test_no_part_of_the_picture_is_older_than_the_limit(stand_in):
    hidden = WALL.reshape(32, 8, 32, 8)[:, ::-1].reshape(256, 256)  # no sum or mean changes
    with offline_camera(stand_in, rate=0.1, video={"max_age_s": 4}) as rig:
        clock, counts = rig.simulator.clock, []
        start_s = clock.now()
        see(rig, WALL)
        assert worst_error(see(rig, hidden), hidden) > 20
        while clock.now() < start_s + 4:
            counts.append((frame := rig.take()).header["patterns"])
    assert worst_error(frame, hidden) <= 12
    assert max(counts) < 2500, "the rows expire in turn"


def test_with_no_age_allowed_every_frame_is_afresh(stand_in):
    with offline_camera(stand_in, rate=0.1, video=AFRESH) as rig:
        first, second = see(rig, WALL), rig.take()
    assert second.header["patterns"] == first.header["patterns"]


def test_refining_never_lights_a_held_cell_more_finely(stand_in):
    with offline_camera(stand_in, "lab", rate=0.05, video={"max_age_s": 5}) as rig:
        rig.show_scene(still(random_pixels()))
        evidence = rig.gather_evidence()
        for _ in range(60):
            rig.take()
    assert evidence.pitches()[HELD].min() == 16


def test_nothing_of_a_dropped_frame_is_used_again(stand_in):
    rng, kinds, dropped = np.random.default_rng(0), list(Fault), 0
    with offline_camera(stand_in, rate=0.09) as rig:
        see(rig, WALL)
        for kind in kinds * 3:
            rig.simulator.inject(kind, rng.uniform(0, 0.05), 0.5 if kind == Fault.MASK_SHIFTED else 0.02)
            try:
                rig.camera.take()
            except CaptureError:
                dropped += 1
                assert rig.take().header["patterns"] > 4000, kind
            assert worst_error(rig.take(), WALL) <= 3, kind
    assert dropped > len(kinds)


def test_a_thing_that_has_stopped_moving_becomes_as_sharp_as_in_a_new_scene():
    truth = open_scene(ROCKET, colour=False).pixels[0].astype(np.uint8)
    (before := truth.copy())[64:224, 96:160] = 40
    with offline_camera("face") as rig:
        afresh = see(rig, truth)
        see(rig, before, 2)
        settled, place = see(rig, truth, 12), np.s_[64:224, 96:160]
    assert psnr(settled.image[place], truth[place]) > psnr(afresh.image[place], truth[place]) - 1


def test_a_still_camera_outlasts_an_unplugged_dmd(stand_in):
    with offline_camera(stand_in, rate=0.09) as rig:
        see(rig, WALL, 2)
        rig.simulator.inject(Fault.UNPLUG_DMD, for_s=4)
        assert worst_error(rig.take(), WALL) <= 2
