"""A mask that fails is found by light, before it is relied on or else before the frame is published."""

from functools import partial
from itertools import count

import numpy as np
import pytest
from small_rig import EVERY_CELL, PAPER, VIEW, SmallRig, cells, order, texture

from spid.camera.assembly import open_gate
from spid.core.config import Fault
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import BLOCK, cell_list, enlarge, shrink
from spid.privacy.gate import Gate
from spid.privacy.mask import MaskGuard
from spid_drivers.dmd import Dmd
from spid_drivers.rig import DeviceRig

FACE = 5
HELD = cells(FACE, slice(8))
FAILURES = {
    "open": lambda grid: np.ones_like(grid),
    "shut": lambda grid: np.zeros_like(grid),
    "slipped down": lambda grid: np.roll(grid, 1, 0),
    "slipped up": lambda grid: np.roll(grid, -1, 0),
    "slipped left": lambda grid: np.roll(grid, -1, 1),
    "slipped right": lambda grid: np.roll(grid, 1, 1),
    "upside down": lambda grid: np.vstack([grid[:36][::-1], grid[36:]]),
}


def spoil(mocker, rig, failure):
    """From now on, each mask reaches the board spoilt."""
    write = rig.simulator.board.write_mask

    def spoilt(width, first, data):
        grid = np.unpackbits(data).reshape(-1, VIEW.dmd[1] // width)
        write(width, first, np.packbits(FAILURES[failure](grid)))

    mocker.patch.object(rig.simulator.board, "write_mask", spoilt)


def rig_with_a_face(**settings):
    rig = SmallRig(**settings)
    rig.safe[HELD] = 1
    return rig


def light_on_held_cells(rig):
    """The patterns that lit a held cell other than with its whole quadrant."""
    total = 0
    for showing, _ in rig.record:
        held = VIEW.cell_map(HELD).ravel()[showing.cells]
        whole = np.bincount(showing.patterns[held], showing.tiles[held] == 1)
        total += ((np.bincount(showing.patterns[held]) != whole) | (whole % 4 > 0)).sum()
    return total


def assert_fails(rig, action, words="mask"):
    with pytest.raises(CaptureError, match=words) as raised:
        action()
    assert raised.value.cause == Cause.MASK
    assert rig.simulator.board.is_dark


@pytest.mark.parametrize("failure", FAILURES)
def test_the_proof_names_a_bad_mask_before_a_policy_runs(mocker, failure):
    rig = SmallRig()
    assert rig.gate.prove_mask()
    rig.gate.halt()
    if failure == "shut":  # only the proof's partly open masks, for a mask that is always shut is a dark room
        set_mask = Dmd.set_mask
        mocker.patch.object(Dmd, "set_mask", lambda dmd, chosen: set_mask(dmd, chosen & chosen.all()))
    else:
        spoil(mocker, rig, failure)
    words = {"open": "does not switch the mirrors off", "shut": "does not let light through"}.get(
        failure, "wrong place"
    )
    assert_fails(rig, lambda: rig.expose(pytest.fail), words)


def test_the_proof_is_repeated_when_it_is_due_and_after_a_halt(mocker):
    rig = SmallRig(privacy={"proof_interval_s": 5})
    masks, counts = mocker.spy(Dmd, "set_mask"), []
    for rest_s, halt in ((0, False), (3, False), (1.9, False), (0.2, False), (3, False), (0, True)):
        rig.simulator.clock.sleep(rest_s)
        if halt:
            rig.gate.halt()
        masks.reset_mock()
        rig.expose(lambda access: None)
        counts.append(sum(not call.args[1].any() for call in masks.call_args_list))
    assert counts == [1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize("failure", [name for name in FAILURES if name.startswith(("open", "slipped"))])
@pytest.mark.parametrize("everywhere", [False, True])
def test_a_mask_that_goes_bad_between_rounds_is_found_before_it_is_relied_on(mocker, failure, everywhere):
    rig = rig_with_a_face()
    (pixels := texture())[32:64, 64:96] += 50  # the witness, unless it is busy
    rig.show(pixels)

    def policy(access):
        access.measure(order(EVERY_CELL, 1))
        spoil(mocker, rig, failure)
        access.measure(order((EVERY_CELL if everywhere else cells(FACE)) & ~HELD, 2))
        pytest.fail("the round went on")

    assert_fails(rig, lambda: rig.expose(policy))
    assert light_on_held_cells(rig) <= (everywhere and failure != "open")  # the held block is then the witness


@pytest.mark.parametrize("failure", [name for name in FAILURES if name.startswith(("open", "slipped"))])
@pytest.mark.parametrize("bright", [(0, 1), (6, 11), (3, 8, 9), range(12)])
def test_a_mask_that_has_gone_bad_by_the_end_of_a_frame_loses_the_frame(mocker, failure, bright):
    rig = SmallRig(
        texture() // np.where(enlarge(np.isin(np.arange(12), [5, *bright]).reshape(3, 4), BLOCK), 1, 9).astype(np.uint8)
    )
    assert_fails(rig, lambda: rig.expose(lambda access: spoil(mocker, rig, failure)))


@pytest.mark.parametrize("fault", [Fault.MASK_OPEN, Fault.MASK_LATE, Fault.MASK_SHIFTED])
@pytest.mark.parametrize("moment", [0, 0.1, 0.3, 0.6, 0.9])
def test_whenever_a_mask_fails_no_frame_comes_of_it_and_at_most_one_round_leaks(fault, moment):
    rig = rig_with_a_face(rate=0.2, video={"max_age_s": 0})
    good = rig.take()
    rig.watch()
    rig.simulator.inject(fault, moment * good.header["duration_s"], 1)
    try:
        frame = rig.take()
    except CaptureError as error:
        assert (error.cause, rig.simulator.board.is_dark) == (Cause.MASK, True)  # noqa: PT017
        assert fault != Fault.MASK_LATE or not light_on_held_cells(rig)
    else:
        assert fault == Fault.MASK_LATE
        assert not light_on_held_cells(rig)
        assert np.abs(frame.image.astype(int) - good.image).mean() < 3


@pytest.mark.parametrize("tail", [False, True])
def test_a_mask_that_opens_in_the_middle_of_a_round_ends_that_round(tail):
    rig = rig_with_a_face()

    def policy(access):
        for level in (1, 2):
            access.measure(order(access.limits >= level, level))
        rig.simulator.inject(Fault.MASK_OPEN, 0.012, 1e-4)
        access.measure(order((access.limits >= 3) & ~cells(0) & ~cells(6), 3), tail and np.arange(64) > 0)
        access.measure(order(~EVERY_CELL, 0))
        pytest.fail("the frame went on")

    assert_fails(rig, lambda: rig.expose(policy))


@pytest.mark.parametrize("shining", [[], [FACE], [0]])
def test_in_the_dark_no_mask_is_relied_on(shining):
    rig = rig_with_a_face(pixels=texture() * enlarge(np.isin(np.arange(12), shining).reshape(3, 4), BLOCK))
    assert not rig.gate.prove_mask()
    rig.take()
    assert not light_on_held_cells(rig)

    def insistent(access):
        assert not access.can_mask
        access.measure(order(EVERY_CELL, 1))
        access.measure(order(cells(FACE) & ~HELD, 2))

    rig.gate = open_gate(rig.devices)
    with pytest.raises(CaptureError, match="too dark") as raised:
        rig.expose(insistent)
    assert raised.value.cause == Cause.LIGHT
    assert not light_on_held_cells(rig)


@pytest.mark.parametrize(("shining", "can_mask"), [([0], False), ([0, 7], True)])
def test_a_proved_mask_still_needs_two_bright_blocks(shining, can_mask):
    rig = SmallRig()
    rig.take()
    rig.show(texture() * enlarge(np.isin(np.arange(12), shining).reshape(3, 4), BLOCK))
    assert rig.expose(lambda access: access.can_mask)[0] == can_mask


def test_light_too_faint_to_show_a_leak_above_the_noise_proves_nothing():
    faint = np.zeros(VIEW.shape, np.uint8)
    faint[::32, ::32] = 255
    with pytest.raises(CaptureError, match="too little light"):
        SmallRig(faint, rig="lab").gate.prove_mask()
    assert SmallRig(texture() // 8, rig="lab").gate.prove_mask()


def test_a_good_mask_raises_no_alarm_in_noise():
    rig = rig_with_a_face(rig="lab", rate=0.2, video={"max_age_s": 0})
    assert all(rig.take().header["anonymized"] for _ in range(5))
    assert not light_on_held_cells(rig)


class Audited(DeviceRig):
    """Fails unless the patterns on the held block lie between two readings of a true witness."""

    def __init__(self, devices, bright):
        super().__init__(devices)
        self.bright, self.relied = bright, 0
        self.before = self.mask = ~EVERY_CELL
        self.seen_dark = self.owed = False

    def set_mask(self, chosen):
        assert not self.owed, "no witness was read after the last patterns"
        self.before, self.mask, self.seen_dark = self.mask, chosen.copy(), False
        super().set_mask(chosen)

    def start(self, runs, control=None):
        witnesses = self.bright & self.before.all(axis=1) & ~self.mask.any(axis=1)
        pending = super().start(runs, control)
        for number, (shapes, blocks) in enumerate(runs):
            if ((blocks == FACE) & (shapes > 0)).any():
                assert self.seen_dark, "the mask was relied on before its witness was read"
                self.owed, self.relied = True, self.relied + 1
            if len(shapes) and shapes[-1] == 0 and witnesses[blocks[-1]]:
                self.owed, pending[number] = False, partial(self._witnessed, pending[number])
        return pending

    def _witnessed(self, pending):
        self.seen_dark = True
        return pending()


@pytest.mark.parametrize("seed", range(12))
def test_every_mask_has_a_witness_that_is_bright_and_was_open_before(seed):
    rng = np.random.default_rng(seed)
    bright = np.isin(np.arange(12), rng.choice(12, [2, 2, 3, 9][seed % 4], replace=False))
    bright[FACE] |= seed % 3 == 0
    rig = SmallRig(texture() // enlarge(np.where(bright, 1, 5).astype(np.uint8).reshape(3, 4), BLOCK))
    rig.safe[HELD], rig.gate = 0, Gate(audited := Audited(rig.devices, bright))

    def policy(access):
        for level in (1, 2, 2, 3, 3, 3, 3, 3):
            busy = (rng.random(12) < rng.choice([0, 0.5, 1])) | (np.arange(12) == FACE)
            wanted = (access.limits >= level) & busy[:, None] & ((level < 2) | (rng.random((12, 16)) < 0.9))
            access.measure(order(wanted, level), rng.random(64) < 0.3)

    rig.expose(policy)
    assert audited.relied >= 8


def test_a_block_sits_out_only_where_that_saves_a_mask():
    def policy(access):
        whole = access.sitting_out(order(EVERY_CELL, 1)).any()
        return whole, access.sitting_out(order(~HELD, 1)).sum()

    assert SmallRig().expose(policy)[0] == (False, 1)
    few = texture() * enlarge((np.arange(12) < 7).reshape(3, 4), BLOCK)
    assert SmallRig(few).expose(policy)[0] == (False, 0)


def test_a_new_gate_proves_the_mask_with_one_that_no_flip_leaves_as_it_is(mocker):
    rig, masks = SmallRig(), mocker.spy(Dmd, "set_mask")
    never = rig.config.privacy.model_copy(update={"proof_interval_s": np.inf})
    rig.config = rig.config.model_copy(update={"privacy": never})
    rig.expose(lambda access: None)
    opened = [call.args[1].all(axis=1).reshape(3, 4) for call in masks.call_args_list]
    irregular = opened[[mask.any() for mask in opened].index(False) + 2]
    assert 3 <= irregular.sum() <= 9
    assert not any(np.array_equal(irregular, np.flip(irregular, axis)) for axis in (0, 1, None))


@pytest.mark.parametrize(("rig_name", "seed"), [("ideal", 0), ("lab", 0), ("lab", 1), ("lab", 2)])
@pytest.mark.parametrize("lost", [5, 7])
def test_the_apg_gets_the_true_sums_when_the_write_that_opens_the_mask_is_lost(mocker, lost, rig_name, seed):
    """Those are the writes after the proof, and after the first frame."""
    rig, numbers = SmallRig(texture(seed), rig=rig_name, video={"max_age_s": 0}), count()
    write = rig.simulator.board.write_mask
    mocker.patch.object(rig.simulator.board, "write_mask", lambda *given: next(numbers) == lost or write(*given))
    for _ in range(2):
        rig.expose(lambda access: None)
        assert shrink(rig.looks[-1]["estimate"][0], 16) == pytest.approx(shrink(texture(seed) / 255, BLOCK), abs=0.02)


@pytest.mark.parametrize("lone", [False, True])
def test_readings_are_right_when_the_witness_has_patterns_of_its_own(lone):
    def policy(access):
        access.measure(order(EVERY_CELL, 1))
        wanted = np.arange(16) < np.where(np.arange(12) % 2, 1, 16)[:, None]
        access.measure(order(wanted & (np.arange(12) < (2 if lone else 12))[:, None], 2))
        return access.measured

    measured, _ = SmallRig().expose(policy)
    known = measured.levels == 2
    assert known.sum() == (17 if lone else 6 * 17)
    assert measured.luma[..., 0][known] == pytest.approx(cell_list(8 * shrink(texture() / 255, 8))[known], abs=1e-3)


def test_opening_the_mask_to_find_a_witness_lights_no_avoided_block():
    rig = SmallRig(texture() * enlarge(np.isin(np.arange(12), [0, 6, 7]).reshape(3, 4), BLOCK))
    (guard := MaskGuard(DeviceRig(rig.devices))).avoid(np.arange(12) == 0)
    guard.prove()
    for _ in range(3):
        guard.show(cells(6, slice(8)) | cells(7, slice(8)), np.array([0, 0]), np.array([6, 7]))
    assert rig.pitches()[6].any()
    assert not rig.pitches()[0].any()


def test_the_papers_frames_end_with_a_check_of_the_mask_too(mocker):
    rig = SmallRig()
    assert_fails(rig, lambda: rig.expose(lambda access: spoil(mocker, rig, "open"), PAPER))


def test_the_checks_light_no_avoided_block_although_it_is_the_brightest():
    rig = SmallRig(texture() // enlarge(np.where(np.arange(12) == 0, 1, 3).astype(np.uint8).reshape(3, 4), BLOCK))
    (guard := MaskGuard(DeviceRig(rig.devices))).prove()
    guard.avoid(np.arange(12) == 0)
    rig.simulator.board.catch_up()
    rig.watch()
    guard.show(cells(6, slice(8)), np.array([0]), np.array([6]))
    guard.check_place()
    assert rig.pitches()[6].any()
    assert not rig.pitches()[0].any()


def test_avoiding_a_block_makes_no_dim_one_a_witness():
    rig = SmallRig(texture() * enlarge(np.isin(np.arange(12), [0, 6]).reshape(3, 4), BLOCK))
    (guard := MaskGuard(DeviceRig(rig.devices))).prove()
    assert guard.can_mask()
    guard.avoid(np.arange(12) == 0)
    assert not guard.can_mask()
