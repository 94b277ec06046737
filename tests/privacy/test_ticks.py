"""Ticks on the small rig, with an APG that is told where the face is, and the simulator's record as the witness."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_rig import EVERY_CELL, VIEW, SmallRig, cells, order, small_config
from small_room import ROOM, pixels_of, settled, tracked, under, visit, with_thing

from spid.core.errors import CaptureError
from spid.core.geometry import PITCHES, cell_list, shrink
from spid.privacy.mask import MaskGuard
from spid.privacy.tick_limits import in_whole_pools
from spid.sensing.orders import Order
from spid.sensing.planes import PLANE_LEVELS


def test_a_new_scene_gets_a_frame_at_once_and_rises_a_rung_a_tick():
    rig, finest = SmallRig(), []
    for _ in range(5):
        rig.tick()
        finest.append(rig.pitches().min(initial=32, where=rig.pitches() > 0))
    assert finest == [32, 16, 8, 4, 2]
    assert len(rig.looks) == 5


def test_a_body_keeps_the_level_that_it_has_earned_wherever_it_goes():
    rig, seen = settled(), []
    for x in range(0, 104, 8):
        frame = rig.tick(pixels := with_thing(x, 32, 24, 32))
        seen.append(np.unique(rig.pitches()[under(x, 32, 24, 32)]).tolist())
        assert np.abs(shrink(frame.image - pixels.astype(float), 16)).max() < 12 or x < 16
    assert seen[:3] == [[16], [8], [4]]
    assert all(set(own) <= {2, 4} for own in seen[3:])


@pytest.mark.parametrize(("box", "pitch"), [((40, 40, 16, 16), 16), ((0, 0, 96, 64), 32), ((0, 0, 128, 96), 32)])
def test_what_comes_from_nowhere_starts_coarse(box, pitch):
    rig = settled()
    frame = rig.tick(with_thing(*box))
    assert set(rig.pitches()[under(*box)]) - {0} == {pitch}  # the mask's witness gets no light
    assert np.ptp(frame.image[box[1] : box[1] + 8, box[0] : box[0] + 8]) <= 1


def test_a_slight_change_from_nowhere_gets_no_fine_detail():
    rig = settled()
    (pixels := ROOM.copy())[32:64, 32:64] += 4
    rig.tick(pixels)
    assert rig.pitches()[5].min() >= 4


@pytest.mark.parametrize("tick", [False, True])
def test_what_only_the_last_check_finds_is_filled_counted_and_held_from_then_on(tick):
    rig, face = SmallRig(with_thing(40, 40)), under(40, 40)

    def checker(picture, levels, context):
        assert picture.shape == (1, *VIEW.shape)
        sees = face & (cell_list(levels[0]) > 3)
        return VIEW.gridded(np.where(sees[..., None] & (np.arange(5) >= 3), 20, -8)).astype(np.float32)

    manifest = rig.bundle.manifest.model_copy(update={"checker": 0.5})
    rig.bundle = replace(rig.bundle, apgs=[(rig.bundle.apgs[0][0], manifest)], checkers={0: checker})
    for _ in range(8):
        frame = rig.take(tick)
        if rig.outcome.late:
            break
    assert rig.outcome.late
    assert frame.mask[pixels_of(face)].all()
    assert frame.mask.mean() < 0.15
    rig.watch()
    assert rig.take(tick).mask[pixels_of(face)].all()
    assert not np.isin(rig.pitches()[face], (1, 2)).any()


@pytest.mark.parametrize("tick", [False, True])
def test_so_does_what_the_lost_frame_found(tick, mocker):
    rig = SmallRig()
    rig.safe[5, :4] = 2
    check = mocker.patch("spid.privacy.mask.MaskGuard.check_place", side_effect=KeyboardInterrupt)

    def interrupted(access):
        if not tick:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rig.expose(interrupted, tick=tick)
    mocker.stop(check)
    rig.safe[:] = 5
    assert rig.tick().mask[32:48, 32:48].all()


def test_what_a_finished_frame_hid_stays_hidden_until_something_else_is_there():
    rig = SmallRig()
    rig.odds[2], rig.safe[9] = np.exp(6), 2
    first = rig.take()
    rig.odds[:], rig.safe[:] = 1, 5
    assert np.array_equal(first.mask, pixels_of(cells(2) | cells(9)))
    assert np.array_equal(rig.take().image[first.mask], first.image[first.mask])
    assert rig.tick().mask[first.mask].all()
    assert not rig.tick(255 - ROOM, 10).mask.any()


def test_a_tail_is_not_published_before_the_apg_has_seen_it():
    rig = SmallRig()
    rig.tick(times=3)

    def late(access):
        access.measure(order(EVERY_CELL, 3), np.arange(64) > 0)
        return access

    access, _ = rig.expose(late, tick=True)
    assert access.measured.levels.max() == rig.looks[-1]["levels"].max() == 2
    assert rig.expose(lambda access: access.measured.levels.min(), tick=True)[0] == 3


def test_a_policy_cannot_climb_within_a_tick():
    rig = SmallRig()
    rig.tick()
    with pytest.raises(CaptureError, match="not cleared"):
        rig.expose(lambda access: [access.measure(order(EVERY_CELL, level)) for level in (1, 2)], tick=True)


@settings(max_examples=6)
@given(seed=st.integers(0, 2**32))
def test_no_run_of_ticks_gets_past_a_limit(seed):
    rng, rig = np.random.default_rng(seed), SmallRig(zones=[(8, 40, 24, 56)])
    rig.safe = np.where(rng.random(rig.safe.shape) < 0.04, rng.integers(5, size=rig.safe.shape), 5)
    rig.sure = False

    def hostile(access):
        levels = rng.integers(access.limits.max(axis=1) // 2, access.limits.max(axis=1), endpoint=True)
        wanted = (access.limits >= levels[:, None]) & access.unzoned
        wanted[rng.integers(VIEW.blocks)] |= rng.random() < 0.1
        planes = (np.maximum(levels, 2)[:, None] >= PLANE_LEVELS) & (rng.random((VIEW.blocks, 64)) < 0.2)
        access.measure(Order(wanted, planes | (np.arange(64) == 0), levels), rng.random(planes.shape) < 0.3)

    for _ in range(12):
        with suppress(CaptureError):
            rig.expose(hostile, tick=True)
    assert ((rig.pitches() >= np.take(PITCHES, rig.safe)) | (rig.pitches() == 0)).all()


@given(st.integers(0, 2**32))
def test_limits_under_the_means_bind_whole_pools_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    limits, usable = rng.choice(6, (30, 16), p=[0.01, 0.05, *[0.235] * 4]), rng.random((30, 16)) < 0.7
    for wanted, own, got in zip(limits, usable, in_whole_pools(limits, usable), strict=True):
        quadrants = [[c for c in range(4 * q, 4 * q + 4) if own[c]] for q in range(4)]
        lowest = [min(wanted[members], default=5) for members in quadrants]
        at_zero = any(
            low == 0 or (low == 1 and len(members) == 1) for low, members in zip(lowest, quadrants, strict=True)
        )
        expected = [0 if at_zero or not own[c] else 1 if lowest[c // 4] == 1 else wanted[c] for c in range(16)]
        assert got.tolist() == expected


@pytest.mark.parametrize("safe", [3, 2])
def test_what_plays_with_the_look_waits_for_the_witness_if_a_dark_face_needs_the_mask(mocker, safe):
    rig = tracked(level=3, side=8, x=56, y=56)
    rig.safe[under(56, 56, 8, 8)] = safe
    for number in range(8):  # something moves beside the face's block
        (pixels := with_thing(56, 56, 8, 24))[32:40, 16:24] = 120 + 15 * (number % 2)
        rig.tick(pixels)
    start = mocker.spy(MaskGuard, "start")

    def policy(access):
        assert not access.measured.usable[5].all()
        access.look(order(cells(5) & access.measured.usable, 3))

    rig.expose(policy, tick=True)
    assert np.array_equal(~start.call_args_list[0].args[-1], (np.arange(12) == 5) & (safe < 3))


def test_a_proof_that_is_due_lights_no_dark_track():
    rig = tracked(privacy={"proof_interval_s": 1e-3})
    rig.gate.halt()
    assert not visit(rig, 40, 32)[1].any()


@pytest.mark.parametrize(("tick", "grey"), [(False, 128), (True, 45)])
def test_only_a_video_draws_a_target_as_a_silhouette_and_a_zone_stays_flat(tick, grey):
    rig = SmallRig(zones=[(0, 0, 16, 16)])
    rig.safe[5] = 2
    for _ in range(3):
        frame = rig.take(tick)
    assert (frame.image[44:52, 44:52] == grey).all()
    assert (frame.image[:16, :16] == 128).all()


def test_the_room_that_a_reconstructor_gets_has_nothing_of_a_track_or_that_is_too_old():
    rig = tracked(video={"max_age_s": 20})
    room = rig.expose(lambda access: access, tick=True)[0].background
    assert np.array_equal(room[under(40, 32)][:, :2], [[-1, 0]] * 4)
    assert room[11, :, 0] == pytest.approx(cell_list(8 * shrink(ROOM / 255, 8))[11], abs=0.01)
    rig.simulator.clock.sleep(20)
    assert (rig.expose(lambda access: access, tick=True)[0].background[..., 0] == -1).all()


def test_a_change_of_the_privacy_settings_starts_the_picture_afresh():
    rig = settled()
    rig.config = small_config(privacy={"strictness": 2})
    assert rig.expose(lambda access: access.measured.levels.max(), tick=True)[0] == 0


def test_each_look_tells_which_blocks_are_bright_enough_to_be_witnesses():
    rig = tracked()
    rig.show(ROOM * pixels_of(cells(11)))

    def policy(access):
        access.look()
        return access.can_mask

    assert not rig.expose(policy, tick=True)[0]


def test_a_network_that_is_sure_beyond_what_a_float_holds_still_gives_a_track():
    rig = SmallRig()
    logits = VIEW.gridded(np.where(under(40, 40)[..., None] & (np.arange(5) >= 2), 200, -200)).astype(np.float32)
    rig.bundle = replace(rig.bundle, apgs=[(lambda **inputs: logits, rig.bundle.manifest)])
    assert np.array_equal(rig.tick().mask, pixels_of(under(40, 40)))
