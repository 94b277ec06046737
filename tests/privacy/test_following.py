"""Long runs of ticks on the small rig, in which a scripted APG follows a face."""

import numpy as np
import pytest
from small_rig import VIEW, SmallRig
from small_room import ROOM, pixels_of, settled, tracked, under, visit, with_thing

from spid.core.config import Fault
from spid.core.errors import CaptureError
from spid.core.geometry import CELL, PITCHES, cell_list, shrink


@pytest.mark.parametrize("rig_name", ["ideal", "lab"])
def test_a_still_scene_goes_on_improving(rig_name):
    rig = SmallRig(ROOM, rig=rig_name, ticks=True)
    errors = [np.abs(rig.tick(times=times).image - ROOM.astype(int)).mean() for times in (5, 5, 20)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < (0.5 if rig_name == "ideal" else 9)


def test_the_room_is_back_at_once_where_someone_has_been():
    rig = settled(rate=0.1)
    before = rig.tick(times=30).image
    for x in range(0, 104, 8):
        rig.tick(with_thing(x, 32, 24, 32))
    assert np.abs(rig.tick(ROOM, 2).image - before.astype(int)).max() <= 1


@pytest.mark.parametrize(("level", "side"), [(3, 16), (2, 16), (1, 32)])
def test_a_face_that_moves_stops_and_moves_again_has_a_few_looks_and_then_no_light(level, side):
    rig, lit = settled(), []
    for x in [32, 34, 33, 32, 34, 35, 34, *[32] * 25, 34, 35, 33, 32]:
        frame, _ = visit(rig, x, 32, level, side)
        pitches = rig.pitches()[under(32, 32, side, side)]
        assert ((pitches == 0) | (pitches >= PITCHES[level])).all()
        assert frame.mask[32 : 32 + side, x : x + side].all()
        lit.append(pitches.any())
    assert not any(lit[5:])


def test_a_scene_that_changes_again_and_again_buys_only_a_few_more_looks():
    rig, lit = tracked(), []
    for room in (255 - ROOM, ROOM) * 4:
        rig.show(with_thing(40, 32, 16, 32, room))
        lit.append(sum(rig.tick() and rig.pitches()[under(40, 32)].any() for _ in range(5)))
    assert all(lit[:3])
    assert not any(lit[3:])


def test_a_face_that_keeps_still_goes_dark_too():
    rig = SmallRig()
    rig.safe[5, :4] = 3
    lit = [rig.tick() and rig.pitches()[5, :4].any() for _ in range(16)]
    assert all(lit[:6])
    assert not any(lit[13:])


def test_the_darkness_walks_with_the_face_and_the_body_is_kept():
    rig = tracked(x=8)
    for x in range(12, 100, 4):
        frame, pitches = visit(rig, x, 32)
        assert ((pitches == 0) | (pitches >= 4)).all()
        assert frame.mask[32:48, x : x + 16].all()
        assert frame.mask.mean() < 0.11
        assert frame.image[56:64, x + 4 : x + 12].mean() > 180
        assert x < 24 or (pitches == 0).mean() >= 2 / 3


@pytest.mark.parametrize(("step", "level"), [((8, 0), 2), ((0, 8), 2), ((-8, 0), 3), ((0, 24), 2), ((-24, 0), 2)])
def test_a_face_that_jumps_is_not_measured_finely_where_it_lands(step, level):
    rig = tracked(level, side=24, y=16)
    for x in (42, 40) * 3:
        visit(rig, x, 16, level, 24)
    frame, pitches = visit(rig, 40 + step[0], 16 + step[1], level, 24)
    assert ((pitches == 0) | (pitches >= PITCHES[level])).all()
    assert frame.mask[16 + step[1] : 40 + step[1], 40 + step[0] : 64 + step[0]].all()


def test_a_face_that_fills_the_view_does_not_leave_the_camera_blind():
    rig, face = SmallRig(), with_thing(0, 0, 128, 96, ROOM) - ROOM // 2
    rig.safe[:] = 0
    rig.tick(face, 20)
    assert not rig.pitches()[under(32, 32, 64, 32)].any()
    rig.show(ROOM)
    for _ in range(20):  # the APG imagines a face wherever it is dark
        rig.safe = np.where(rig.pitches() == 0, 0, 5) if rig.gate._scene.dark.any() else np.full_like(rig.safe, 5)
        frame = rig.tick()
    assert not frame.mask.any()


def test_a_box_hardly_shrinks_in_the_dark():
    rig = tracked(2, side=32)
    for x in (42, 40) * 3:
        rig.safe = np.where(under(48, 40), 2, 5)
        rig.tick(with_thing(x, 32, 32, 48))
    assert not rig.pitches()[under(40, 32, 32, 32)].any()


def test_a_patch_does_not_outlive_its_cause_even_if_the_apg_imagines_a_face_under_it():
    rig = settled()
    for x in range(8, 64, 4):
        visit(rig, x)
    rig.show(ROOM)
    for _ in range(8):
        rig.safe = np.where(rig.pitches() == 0, rig.safe, 5)
        frame = rig.tick()
    assert not frame.mask.any()
    assert np.abs(rig.tick(times=4).image - ROOM.astype(int)).mean() < 1


def test_a_box_does_not_grow_by_looking_at_its_own_darkness():
    rig = tracked()
    for x in (42, 40) * 15:
        rig.safe = np.where(~VIEW.around(~cell_list(shrink(rig.tick().mask, CELL) > 0), 0), 3, 5)
        rig.safe[cell_list(rig.looks[-1]["levels"][0]) >= 0] = 5
        frame = rig.tick(with_thing(x, 32, 16, 32))
    assert 0 < frame.mask.mean() < 0.08


def test_a_box_grows_with_what_is_seen_of_a_face_that_comes_closer():
    rig = tracked()
    for side in (24, 24, 32, 32, *[40] * 8):
        visit(rig, 48 - side // 2, 40 - side // 2, 2, side)
    assert not rig.pitches()[under(32, 24, 32, 32)].any()


def test_a_still_face_stays_dark_when_the_apg_loses_it():
    rig = tracked()
    rig.tick(times=12)
    rig.safe[:] = 5
    assert rig.tick(times=20).mask[32:48, 40:56].all()
    assert not rig.pitches()[under(40, 32)].any()


def test_a_lost_face_keeps_its_limit_and_gets_no_new_looks_when_it_is_found_again():
    rig, face, lit = tracked(level=2), under(40, 32), []
    for x in (42, 40) * 3:
        rig.safe[:] = 5
        rig.tick(with_thing(x, 32, 16, 32))
        lit.append(rig.pitches()[face].any())
        assert not np.isin(rig.pitches()[face], (1, 2, 4)).any()
    assert lit == [False] + [True] * 5  # first for a check, and then because it is lost
    visit(rig, 40, 32, 2)
    assert not visit(rig, 40, 32, 2)[1].any()


def test_a_doubt_becomes_a_ceiling_that_only_something_else_in_the_cell_lifts():
    rig = SmallRig(ROOM)
    rig.safe[5], rig.sure = 2, False
    rig.tick(times=14)
    rig.safe[:] = 5
    for pixels in (ROOM, (0.85 * ROOM).astype(np.uint8), ROOM):
        rig.show(pixels)
        assert all(rig.tick() and rig.pitches()[5].min() >= 8 for _ in range(5))
    rig.gate.halt()
    assert all(rig.tick() and rig.pitches()[5].min() >= 8 for _ in range(8))
    rig.show(with_thing(32, 32, 32, 32))
    assert min(rig.tick() and rig.pitches()[5].min(initial=32, where=rig.pitches()[5] > 0) for _ in range(8)) < 8


def test_a_doubt_moves_with_its_thing():
    rig = settled()
    rig.sure = False
    for x in range(0, 96, 8):
        _, pitches = visit(rig, x, level=2)
        assert pitches.min(initial=32, where=pitches > 0) >= 8


@pytest.mark.parametrize("fault", [Fault.GLARE, Fault.MASK_OPEN, None])
def test_what_was_known_of_a_face_outlasts_a_lost_frame_or_a_pause(fault):
    rig = tracked()
    if fault:
        rig.simulator.inject(fault, 0.01, 0.02)
        with pytest.raises(CaptureError):
            rig.tick(times=2)
        rig.simulator.clock.sleep(1)
        rig.devices.set_timing(rig.devices.timing)
    rig.gate.halt()
    rig.safe[:] = 5  # a coarse picture tells the APG nothing
    frame = rig.tick()
    assert np.ptp(frame.image[64:, 96:]) <= 1, "nothing is left of the picture"
    for _ in range(3):
        assert not rig.pitches()[under(40, 32)].any()
        rig.tick()


def test_a_face_that_is_found_late_is_counted_once_and_wiped_from_the_room():
    rig, face = settled(), under(40, 32)
    rig.safe[face] = 2
    late = [rig.tick() and rig.outcome.late for _ in range(14)]
    assert late == [True] + [False] * 13
    rig.safe[:] = 5
    for x in (8, 10, 8, 10, 8):  # something moves beside it, so that the track can be lost
        frame = rig.tick(with_thing(x + 16, 32, 8, 8))
    assert not frame.mask.any()
    assert np.abs(frame.image - ROOM.astype(int))[pixels_of(face)].mean() > 15, "its detail does not come back"


def test_no_reading_is_published_once_it_is_too_old():
    hidden = ROOM.reshape(12, 8, 16, 8)[:, ::-1].reshape(VIEW.shape)  # no sum or mean changes
    rig = settled(video={"max_age_s": 3})
    clock, errors = rig.simulator.clock, []
    rig.show(hidden)
    end_s = clock.now() + 3
    while clock.now() < end_s + 3:
        frame = rig.tick()
        errors.append(np.abs(frame.image - hidden.astype(int)).mean()) if clock.now() > end_s else None
    assert max(errors) < 3
