"""What one finished frame leaves to the next, and what may play before a mask has been checked."""

import numpy as np
import pytest
from small_rig import EVERY_CELL, VIEW, SmallRig, cells, order, texture
from small_room import pixels_of

from spid.core.config import Fault
from spid.core.errors import CaptureError
from spid.privacy.limits import Limits
from spid.privacy.mask import MaskGuard

FACE = cells(5, slice(4))


def changed(rig, place=np.s_[32:64, 32:64], by=50):
    (pixels := texture())[place] += by
    rig.show(pixels)
    rig.watch()
    return rig.take()


def test_a_doubt_counts_for_more_where_a_held_cell_has_changed():
    rig = SmallRig()
    rig.safe[FACE], rig.sure = 2, False
    rig.take()
    rig.safe[:], rig.odds[FACE | cells(4)] = 5, 0.1 * np.exp(8)  # under the threshold for a hold
    changed(rig)
    assert set(rig.pitches()[FACE]) == {8}
    assert rig.pitches()[4].max() < 8


def test_a_target_that_was_found_late_stays_filled_and_so_does_one_that_has_had_its_looks():
    rig = SmallRig()
    find = rig._find

    def late(**inputs):
        rig.safe[FACE] = 5 if inputs["levels"].max() < 4 else 2
        return np.minimum(find(**inputs), 0.5)

    manifest = rig.bundle.manifest
    unsure = manifest.model_copy(update={"thresholds": manifest.thresholds.model_copy(update={"fill": 0.9})})
    rig.bundle.apgs[0] = late, unsure
    assert (rig.take().image[pixels_of(FACE)] == 128).all()

    rig = SmallRig()
    rig.safe[FACE] = 2
    rig.take()
    rig.sure = False
    assert (changed(rig).image[pixels_of(FACE)] == 128).all()


def test_zones_are_filled_and_another_scene_has_light_where_the_last_had_a_dark_target():
    rig = SmallRig(zones=[(0, 0, 16, 8)])
    rig.safe[FACE] = 2
    rig.take()
    changed(rig)
    rig.safe[:] = 5
    rig.show(np.ascontiguousarray(np.linspace(250, 20, VIEW.shape[1]) * np.ones((VIEW.shape[0], 1)), np.uint8))
    frame = rig.take()
    assert frame.mask.sum() == 128
    assert (frame.image[:8, :16] == 128).all()


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_tick_after_a_finished_frame_may_go_one_level_further(level):
    rig = SmallRig()
    rig.expose(lambda access: [access.measure(order(EVERY_CELL, step)) for step in range(1, level + 1)])
    assert np.array_equal(rig.gate._scene.earned, np.full(EVERY_CELL.shape, level + 1))


@pytest.mark.parametrize(("level", "free"), [(2, []), (3, [0, 1, 2]), (4, [0, 2])])
def test_only_detail_that_every_cell_of_a_block_may_have_plays_without_a_checked_mask(mocker, level, free):
    limits = mocker.Mock(finest=np.select([cells(0), cells(1), cells(2, slice(1, None))], [4, 3, 5], 2))
    assert np.flatnonzero(Limits.needs_no_mask(limits, order(EVERY_CELL, level), ~cells(2, 0))).tolist() == free


def test_a_mask_that_is_not_relied_on_is_still_checked_before_the_call_returns():
    rig = SmallRig()
    (mask := MaskGuard(rig.gate._mask.rig)).prove()
    mask.survey()
    rig.simulator.inject(Fault.MASK_OPEN, 0, 1)
    with pytest.raises(CaptureError, match="light came through"):
        mask.start(FACE, np.array([3, 4]), np.array([5, 5]), 1, True)
    rig.gate.halt()


@pytest.mark.parametrize(("odds", "is_held"), [(0.1, True), (0.07, False)])
def test_a_held_cell_that_changes_is_released_only_at_a_third_of_the_odds(odds, is_held):
    rig = SmallRig()
    rig.safe[FACE], rig.sure = 2, False
    rig.take()
    rig.safe[:], rig.odds[FACE] = 5, odds * np.exp(8)
    changed(rig)
    rig.watch()
    rig.take()
    assert (rig.pitches()[FACE] >= 8).all() == is_held
