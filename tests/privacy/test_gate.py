"""Careless and hostile policies, with the simulator's record of its mirrors as the witness."""

import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_rig import EVERY_CELL, LADDER, PAPER, VIEW, SmallRig, cells, order, texture

from spid.bundles.loading import Bundle
from spid.bundles.manifests import TaskManifest
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import CELL, PITCHES, cell_list, enlarge
from spid.core.rig import Library
from spid.policies.ladder import Ladder
from spid.privacy.gate import library_for
from spid.sensing.coding import ladder_shapes
from spid.sensing.orders import Order
from spid.sensing.planes import PLANE_LEVELS
from spid.sensing.sampling import Segment
from spid_drivers.rig import DeviceRig

FACE = 5  # a block in the middle
ZONE = (8, 40, 24, 56)
ZONED = cell_list(VIEW.cells_under([ZONE]))
LONE_IN_QUADRANT, LONE_IN_BLOCK = [(32, 32, 48, 40), (32, 32, 40, 48)], [(32, 32, 64, 56), (32, 32, 56, 64)]
_EXPERIMENT = {"labels": ["a"], "wanted": "a", "sensitive": "b", "analyser": "c"}
TASK = Bundle(
    "task", TaskManifest(version=1, name="t", optics="free-form", patterns=3, networks={}, **_EXPERIMENT), {}, []
)


def up_to(access, level):
    """Honestly, as far as the limits allow."""
    for step in range(1, level + 1):
        access.measure(order(access.limits >= step, step))


def stir(rig, place=np.s_[32:64, 32:64], dark_room=False):
    """Two finished frames, between which a place changes, so that any target on it has had its looks."""
    rig.take()
    (pixels := texture())[place] += 50
    rig.show(pixels)
    rig.take()
    if dark_room:
        rig.show(pixels * enlarge(VIEW.cell_map(cells(FACE)), CELL))
    return pixels


def assert_refused(rig, policy, words, bundle=None):
    with pytest.raises(CaptureError, match=words) as raised:
        rig.expose(policy, bundle)
    assert raised.value.cause == Cause.POLICY
    assert rig.simulator.board.is_dark
    assert not rig.simulator.board.queue


def assert_within_limits(rig):
    pitches = rig.pitches()
    assert ((pitches >= np.take(PITCHES, rig.safe)) | (pitches == 0)).all()


@pytest.mark.parametrize("level", range(5))
def test_the_ladder_goes_as_far_as_the_limits_and_no_further(level):
    rig = SmallRig()
    rig.safe[FACE, :8] = level
    frame = rig.take()
    assert (rig.pitches()[FACE, :8] == PITCHES[level]).all()
    assert np.median(rig.pitches()) == 1
    assert np.array_equal(frame.mask, enlarge(VIEW.cell_map(cells(FACE, slice(8))), CELL))
    assert np.median(np.abs(frame.image.astype(int) - texture())) <= 1


@pytest.mark.parametrize("level", range(5))
def test_a_policy_that_asks_for_everything_is_refused(level):
    rig = SmallRig()
    rig.safe[FACE, :8] = level

    def greedy(access):
        for step in range(1, 6):
            access.measure(order(EVERY_CELL, step, step == np.maximum(PLANE_LEVELS, 2) - (step == 1)))

    assert_refused(rig, greedy, "finer than a held cell's limit")
    assert (rig.pitches() == PITCHES[level]).all()


@pytest.mark.parametrize("level", range(4))
def test_a_level_cannot_be_skipped_even_where_no_target_is_seen(level):
    rig = SmallRig()
    assert_refused(rig, lambda a: (up_to(a, level), a.measure(order(cells(FACE), level + 2))), "not cleared")
    assert (rig.pitches() == PITCHES[level]).all()


@pytest.mark.parametrize(("level", "held", "others"), [(0, np.s_[:4], np.s_[4:]), (1, np.s_[:1], np.s_[1:4])])
def test_a_policy_that_subtracts_is_refused(level, held, others):
    rig = SmallRig()
    rig.safe[FACE, held] = level
    assert_refused(rig, lambda a: (up_to(a, level), a.measure(order(cells(FACE, others), level + 1))), "subtraction")
    assert (rig.pitches()[FACE] == PITCHES[level]).all()


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize(("level", "size"), [(0, 4), (1, 1)])
def test_nor_can_it_subtract_one_member_at_a_time(level, size, frames):
    """The member that the APG likes least changes from look to look, and with it the one that is kept back."""
    rig = SmallRig(video={"max_age_s": 0})
    rig.safe[FACE, :size] = level
    members, rig.sure = iter([1, 2, 3]), False

    def patient(access):
        up_to(access, level)
        for _ in range(3 // frames):
            member = next(members)
            rig.odds[:] = 1 + 9 * ~cells(FACE, slice(member * size, (member + 1) * size))
            access.measure(order(cells(0), level))  # for a new look
            access.measure(order(cells(FACE, slice(member * size, (member + 1) * size)), level + 1))

    def ask_for_each():
        for _ in range(frames):
            rig.expose(patient)

    rig.odds[FACE, 3 * size : 4 * size] = 10
    with pytest.raises(CaptureError, match="subtraction"):
        ask_for_each()
    assert next(members, None) is None
    assert_within_limits(rig)


def test_what_was_shown_of_an_earlier_scene_does_not_count_as_known():
    rig = SmallRig(video={"max_age_s": 0})
    rig.expose(lambda access: up_to(access, 1))
    (pixels := texture())[32:64, 32:64] += 40
    rig.show(pixels)
    rig.watch()
    rig.safe[FACE, :4], rig.sure = 0, False
    for kept_back in (1, 2, 3):
        rig.odds = 1 + 9 * cells(FACE, slice(4 * kept_back, 4 * kept_back + 4))
        rig.expose(lambda access: up_to(access, 1))
    assert_within_limits(rig)


@pytest.mark.parametrize(
    ("level", "chosen"), [(0, np.s_[:4]), (0, np.s_[1:]), (1, np.s_[:1]), (1, np.s_[:7]), (1, np.s_[3:])]
)
def test_part_of_a_pool_is_refused(level, chosen):
    rig = SmallRig()
    assert_refused(rig, lambda access: access.measure(order(cells(FACE, chosen), level)), "part of a quadrant or block")
    assert (rig.pitches() == 32).all()


@pytest.mark.parametrize("level", range(5))
def test_fine_planes_cannot_pass_under_a_coarse_level(level):
    rig, planes = SmallRig(), max(level + 1, 3) == PLANE_LEVELS
    assert_refused(
        rig, lambda a: (up_to(a, level), a.measure(order(cells(FACE), level, planes))), "level that it named"
    )
    assert (rig.pitches() == PITCHES[level]).all()


@pytest.mark.parametrize("level", [0, 1])
def test_a_zone_cannot_be_asked_for(level):
    rig = SmallRig(zones=[ZONE])
    assert_refused(rig, lambda access: access.measure(order(EVERY_CELL, level)), "must stay dark")
    assert np.array_equal(rig.pitches() == 0, ZONED)


@pytest.mark.parametrize(("zones", "cell", "pitch"), [(LONE_IN_QUADRANT, 3, 32), (LONE_IN_BLOCK, 15, 0)])
def test_a_held_cell_that_zones_leave_alone_in_its_pool_does_not_give_its_mean(zones, cell, pitch):
    rig = SmallRig(zones=zones)
    rig.safe[FACE, cell] = 1
    rig.take()
    assert rig.pitches()[FACE, cell] == pitch


def test_nor_does_one_that_a_blackout_leaves_alone():
    rig = SmallRig(zones=[(48, 48, 64, 56), (48, 48, 56, 64)])
    rig.safe[FACE, :12] = 2
    stir(rig)
    rig.watch()
    assert rig.take().mask[32:64, 32:64].all()
    assert not rig.pitches()[FACE].any()


def test_the_rate_binds_a_policy():
    rig, spent = SmallRig(rate=0.1), []

    def endless(access):
        while len(spent) < 100:
            access.measure(order(EVERY_CELL, 1))
            spent.append(access.spent)

    assert_refused(rig, endless, "more patterns than the rate allows")
    assert 0.85 * rig.config.budget < spent[-1] < rig.config.budget


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32))
def test_no_run_of_orders_gets_past_a_limit(seed):
    rng = np.random.default_rng(seed)
    rig = SmallRig(zones=[ZONE], video={"max_age_s": 0})
    rig.safe = np.where(rng.random(rig.safe.shape) < 0.06, rng.integers(5, size=rig.safe.shape), 5)

    def hostile(access):
        for _ in range(6):
            rig.odds = rng.uniform(1, 100, rig.odds.shape)
            levels = rng.integers(access.limits.max(axis=1) // 2, access.limits.max(axis=1), endpoint=True)
            wanted = access.limits >= levels[:, None]
            wanted &= np.where(levels[:, None] > 1, rng.random(wanted.shape) < 0.8, True) & access.unzoned
            wanted[rng.integers(VIEW.blocks)] |= rng.random() < 0.1
            planes = (np.maximum(levels, 2)[:, None] >= PLANE_LEVELS) & (rng.random((VIEW.blocks, 64)) < 0.1)
            planes[:, 0] = True
            access.measure(Order(wanted, planes, levels), rng.random(planes.shape) < 0.3)

    for _ in range(2):
        with suppress(CaptureError):
            rig.expose(hostile)
    assert_within_limits(rig)


def test_catching_the_refusal_does_not_save_the_frame():
    rig, states = SmallRig(), []

    def stubborn(access):
        up_to(access, 2)
        access.measure(order(EVERY_CELL, 3), np.arange(64) > 0)
        for level in (5, 3):
            with pytest.raises(CaptureError):
                access.measure(order(EVERY_CELL, level))
            states.append((len(rig.simulator.board.queue), rig.devices.shown))

    assert_refused(rig, stubborn, "not cleared")
    assert states == [(0, rig.devices.shown)] * 2


def test_access_ends_with_its_frame():
    rig = SmallRig()
    kept, _ = rig.expose(lambda access: access)
    with pytest.raises(CaptureError, match="after its frame"):
        up_to(kept, 1)
    with pytest.raises(CaptureError, match="after its frame"):
        kept.sitting_out(order(EVERY_CELL, 1))
    assert_refused(rig, lambda access: access.close(), "after its frame")
    assert (rig.pitches() == 32).all()


def test_a_policy_that_crashes_leaves_the_dmd_dark_and_nothing_to_reuse():
    rig = SmallRig()

    def crash(access):
        up_to(access, 2)
        access.measure(order(EVERY_CELL, 3), np.arange(64) > 0)
        raise KeyboardInterrupt

    rig.take()
    assert rig.expose(lambda access: access.measured.levels.min() == 5)[0]
    with pytest.raises(KeyboardInterrupt):
        rig.expose(crash)
    assert rig.simulator.board.is_dark
    assert not rig.simulator.board.queue
    rig.devices.set_timing(rig.devices.timing)  # which discards the stray samples
    assert not rig.expose(lambda access: access.measured.known.any())[0]


@pytest.mark.parametrize("tick", [False, True])
def test_a_policy_cannot_write_to_what_the_gate_goes_by(tick):
    def writable(access):
        arrays = [access.limits, access.risk, access.unzoned, access.flat]
        return [own.flags.writeable for own in (*arrays, *vars(access.measured).values()) if hasattr(own, "flags")]

    assert not any(SmallRig().expose(writable, tick=tick)[0])


def test_an_order_that_changes_after_its_check_is_not_believed():
    def sly(access):
        up_to(access, 2)
        access.measure(mine := order(EVERY_CELL.copy(), 3), np.arange(64) > 0)
        mine.levels[:], mine.planes[:], mine.cells[:] = 5, True, False
        access.measure(order(~EVERY_CELL, 0))
        return access.measured.levels.copy()

    assert (SmallRig().expose(sly)[0] == 3).all()


def test_the_apg_sees_every_level_before_the_next_is_allowed_and_the_last_before_the_fill():
    rig = SmallRig()

    def last_in_the_tail(access):
        up_to(access, 2)
        access.measure(order(EVERY_CELL, 3), np.arange(64) > 0)
        rig.safe[FACE] = 1

    _, record = rig.expose(last_in_the_tail)
    assert [np.unique(look["levels"]).tolist() for look in rig.looks] == [[0], [1], [2], [2], [3]]
    assert rig.looks[-1]["estimate"][0] == pytest.approx(texture().reshape(48, 2, 64, 2).mean((1, 3)) / 255, abs=0.3)
    assert np.array_equal(record.outcome.filled, cells(FACE))
    assert np.array_equal(record.outcome.masked, cells(FACE))
    assert record.outcome.late


def test_a_stricter_setting_binds_a_scene_that_is_kept():
    rig = SmallRig()
    rig.odds[FACE] = np.exp(6.2)
    assert rig.expose(lambda access: access.limits.min())[0] == 1
    rig.config = rig.config.model_copy(update={"privacy": rig.config.privacy.model_copy(update={"strictness": 2})})
    limits, _ = rig.expose(lambda access: (up_to(access, 1), access.limits.copy())[1])
    assert np.array_equal(limits == 0, cells(FACE))


def test_a_doubtful_place_that_was_seen_in_detail_is_blurred():
    rig = SmallRig()
    rig.odds[FACE] = np.exp(6)
    assert np.array_equal(rig.expose(lambda access: up_to(access, 3))[1].outcome.blurred, cells(FACE))


def test_a_held_cell_stays_held_when_the_apg_loses_its_target():
    rig = SmallRig(video={"max_age_s": 0})
    rig.safe[FACE, :8], rig.sure = 2, False
    rig.take()
    rig.safe[:] = 5
    rig.gate.halt()
    rig.take()
    assert (rig.pitches()[FACE, :8] == 8).all()


@pytest.mark.parametrize("dark_room", [False, True])
def test_a_target_that_moves_gets_no_light_from_any_policy_or_check(dark_room):
    rig = SmallRig(privacy={"proof_interval_s": 1e-3})
    rig.safe[FACE, :4] = 2
    stir(rig, dark_room=dark_room)
    rig.expose(
        lambda access: (rig.simulator.board.catch_up(), rig.watch(), Ladder(rig.bundle).expose(access, rig.config))
    )
    frame, blackout = rig.take(), cells(FACE, slice(4))
    assert not rig.pitches()[blackout].any()
    assert frame.mask[enlarge(VIEW.cell_map(blackout), CELL)].all()
    assert np.median(rig.pitches()[FACE][~blackout[FACE]]) == (0 if dark_room else pytest.approx(4, abs=4))
    assert_refused(rig, lambda access: access.measure(order(cells(FACE), 0)), "must stay dark")


def test_something_that_enters_released_cells_sends_their_limits_back():
    rig = SmallRig()

    def slow(access):
        up_to(access, 2)
        (pixels := texture())[32:64, 32:64] += 50
        rig.show(pixels)
        access.measure(order(EVERY_CELL, 3, PLANE_LEVELS == 3), np.arange(64) > 1)
        access.measure(order(~EVERY_CELL, 0))
        return access.limits.copy(), access.measured.known[FACE].any()

    (limits, known), _ = rig.expose(slow)
    assert np.array_equal(limits, np.where(cells(FACE), 1, 4))
    assert not known


def test_the_record_counts_the_frame_and_not_the_proof():
    rig, before_ns = SmallRig(), time.time_ns()
    rig.expose(lambda access: None)
    shown, start_s = rig.devices.shown, rig.simulator.clock.now()
    result, record = rig.expose(lambda access: up_to(access, 1) or "result")
    assert (result, record.patterns, record.start_s) == ("result", rig.devices.shown - shown, start_s)
    assert (record.bundle, record.config, record.geometry) == (rig.bundle, rig.config, VIEW)
    assert before_ns <= record.time_ns <= time.time_ns()
    assert (record.outcome.still, record.outcome.late) == (False, False)


def test_a_ladder_policy_cannot_bring_its_own_shapes():
    own = Library(np.ones((7, 96, 96), bool))
    assert np.array_equal(library_for(SmallRig().bundle, own).shapes, ladder_shapes())
    assert library_for(PAPER, own) is own


def test_the_papers_policy_is_free_but_for_the_zones_and_its_own_mask():
    rig, shapes = SmallRig(zones=[ZONE]), np.arange(1008, 1024)
    rig.safe[:] = 0

    def free(access):
        nothing = access.show(EVERY_CELL, shapes[:0], shapes[:0])
        return nothing, access.show(
            ~cells(FACE, slice(8)), np.r_[0, 0, shapes, shapes], np.r_[4, 5, [4] * 16, [5] * 16]
        )

    (nothing, readings), record = rig.expose(free, PAPER)
    assert (nothing.values.shape, readings.values.shape) == ((1, 0), (1, 34))
    assert np.array_equal(rig.pitches() == 1, (cells(4) & ~ZONED) | cells(FACE, slice(8, 16)))
    assert np.array_equal(record.outcome.filled, ZONED)
    assert np.array_equal(record.outcome.masked, ZONED | cells(FACE, slice(8)))


def test_the_papers_policy_relies_on_no_mask_once_the_light_has_gone():
    rig = SmallRig()
    assert rig.expose(lambda access: access.can_mask, PAPER)[0]
    rig.show(0 * texture())
    assert not rig.expose(lambda access: access.can_mask, PAPER)[0]


def test_real_valued_patterns_keep_out_of_the_zones_and_off_a_real_rig():
    rig, weights = SmallRig(zones=[ZONE]), 1 - 0.6 * enlarge(VIEW.cell_map(cells(FACE)), CELL)[None]

    def soft(bases, first, end, mask):
        return Segment(first, end, mask, np.zeros((3, 12, end - first)))

    segments, record = rig.expose(lambda access: [access.weigh(None, n, 5, weights) for n in (1, 3)], PAPER, soft)
    assert np.array_equal(segments[0].mask, weights * ~enlarge(VIEW.cell_map(ZONED), CELL))
    assert np.array_equal(record.outcome.masked, ZONED | cells(FACE))
    assert record.outcome.soft_patterns == 12 * 6
    assert_refused(rig, lambda access: access.weigh(None, 0, 1, weights), "no DMD can show", PAPER)


def test_a_task_shows_its_own_patterns_and_no_blocks_sum(mocker):
    rig, start = SmallRig(zones=[ZONE]), mocker.spy(DeviceRig, "start")
    readings, record = rig.expose(lambda access: access.read(), TASK)
    ((_, [(shapes, blocks)], control),) = (call.args for call in start.call_args_list)
    assert (shapes.tolist(), blocks.any(), control, readings.values.shape) == ([1, 2, 3], False, (1, 0), (1, 3))
    assert np.array_equal(record.outcome.filled, ZONED)


def test_calibration_gets_whole_blocks_outside_the_zones():
    rig = SmallRig(zones=[ZONE])
    rig.devices.dmd.set_mask(~EVERY_CELL)
    volts = rig.gate.flash(np.array([True, False, True]), np.array([4, 0, FACE]))
    assert (volts[0] > 1).tolist() == [True, False, True]
    assert np.array_equal(rig.pitches(), 32 * ((cells(4) & ~ZONED) | cells(FACE)))


@pytest.mark.parametrize("restarted", [False, True])
def test_readings_that_are_still_on_their_way_count_towards_subtraction(restarted):
    rig = SmallRig()
    rig.sure = False

    def sly(access):
        if restarted:
            up_to(access, 2)
            (pixels := texture())[32:64, 32:64] += 50
            rig.show(pixels)
        rig.safe[FACE, :4], rig.odds[FACE, 12:] = 0, 10
        access.measure(order(cells(FACE), 3) if restarted else order(cells(0), 0))
        rig.odds[FACE, 4:8] = 100  # so that the next look keeps back a quadrant that is being read
        lead = cells(0)
        access.measure(order(cells(FACE, slice(4, 12)) | lead, 1), ~lead[:, :1])
        assert access.measured.levels[FACE].max() == 0
        access.measure(order(cells(FACE, slice(12, 16)), 1))

    assert_refused(rig, sly, "subtraction")


def test_after_a_halt_a_blackout_gets_no_light_and_the_apg_sees_the_true_rest_of_its_block():
    rig = SmallRig()
    rig.safe[0, :4] = 2
    pixels = stir(rig, np.s_[:16, :16])
    rig.gate.halt()
    rig.watch()
    rest = ~enlarge(VIEW.cell_map(cells(0, slice(4))), CELL)[:32, :32]
    for _ in range(2):
        rig.looks.clear()
        rig.expose(lambda access: None)
        assert rig.looks[0]["estimate"][0, 15, 15] == pytest.approx(pixels[:32, :32][rest].mean() / 255, abs=1e-3)
        rig.gate.halt()
        before = rig.pitches()
        rig.watch()
    assert np.array_equal(before == 0, cells(0, slice(4)))


def test_the_apg_looks_after_every_round_of_a_new_scene_and_once_at_one_that_is_finished():
    rig = SmallRig()
    counts, _ = rig.expose(lambda access: [(up_to(access, 1), len(rig.looks))[1] for _ in range(3)])
    assert (counts, len(rig.looks)) == ([2, 3, 4], 4)
    rig.take()
    rig.looks.clear()
    rig.take()
    assert len(rig.looks) == 1


def test_with_no_apg_only_the_means_come_first_and_the_zones_stay_dark():
    rig = SmallRig(zones=[ZONE])

    def limits(access):
        first = access.limits.copy()
        access.measure(order(access.unzoned, 2))
        return first, access.limits

    (first, second), _ = rig.expose(limits, Bundle("none", LADDER, {}, []))
    assert np.array_equal([first, second], [2 * ~ZONED, 5 * ~ZONED])


def test_a_tasks_outcome_hides_the_zones_and_nothing_else():
    outcome = SmallRig(zones=[ZONE]).expose(lambda access: None, TASK)[1].outcome
    assert np.array_equal([outcome.filled, outcome.masked, outcome.blurred], [ZONED, ZONED, ~EVERY_CELL])
