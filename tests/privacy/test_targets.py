"""What the networks' answers mean for holds, fills and blurs, with no rig."""

from types import SimpleNamespace

import numpy as np
import pytest
from small_rig import EVERY_CELL, LADDER, VIEW, cells

from spid.bundles.loading import Bundle
from spid.bundles.manifests import Thresholds
from spid.core.geometry import cell_list
from spid.privacy.targets import Answer, Finder, TargetMap, context_input, finder_inputs
from spid.sensing.measurements import Coefficients

PLAIN = Thresholds(hold=(0.5, 0.4, 0.3, 0.2, 0.1), fill=0.8, late=0.6, blur=0.05)
CELL = cells(5, 3)  # row 5, column 5
FLAT = np.ones((1, *VIEW.shape), np.float32)


def odds_of(chance, level=0, where=CELL):
    """That the levels above this one are unsafe."""
    return np.where(where[..., None] & (np.arange(5) >= level), chance / (1 - chance), 1e-4).astype(np.float32)


def targets(*odds, thresholds=PLAIN):
    return TargetMap(VIEW, [Answer(own, own, thresholds) for own in odds])


def measured_at(level, channels=1):
    (measured := Coefficients(EVERY_CELL.copy(), channels)).levels[:] = level
    return measured


@pytest.mark.parametrize(("chance", "level"), [(0.09, 5), (0.11, 4), (0.21, 3), (0.31, 2), (0.41, 1), (0.51, 0)])
def test_each_level_has_its_threshold_and_the_worst_answer_counts(chance, level):
    found = targets(odds_of(0.01), odds_of(chance), odds_of(0.01))
    assert np.array_equal(found.safe_levels, np.where(CELL, level, 5))
    assert targets().safe_levels.min() == 5


def test_no_level_is_safe_above_one_that_is_not():
    (odds := odds_of(0.01))[CELL, 1] = 1
    assert targets(odds).safe_levels[CELL] == 1


def test_doubt_beside_a_sure_large_target_is_released_and_its_core_is_held_coarser():
    limits, doubt = PLAIN.model_copy(update={"rim": 12, "core": 0.6}), odds_of(0.4, 3, EVERY_CELL)
    for chance, rim in ((0.69, CELL), (0.71, VIEW.around(CELL, 3))):
        safe = targets(np.maximum(doubt, odds_of(chance, 1)), thresholds=limits).safe_levels
        assert np.array_equal((safe == 5) | CELL, rim)
    assert not (targets(odds_of(0.65, 1, cells(5, [0, 1, 2])), thresholds=limits).safe_levels == 0).any()
    for chance, core in ((0.59, ~EVERY_CELL), (0.61, cells(5, slice(4)))):
        assert np.array_equal(targets(odds_of(chance, 1, cells(5, slice(4))), thresholds=limits).safe_levels == 0, core)


def test_a_faint_doubt_is_released_further_out_too():
    limits, levels = PLAIN.model_copy(update={"halo": 0.25}), []
    for chance, sure in ((0.24, 0.69), (0.24, 0.71), (0.26, 0.71)):
        odds = np.maximum(odds_of(chance, 3, EVERY_CELL), odds_of(sure, 1))
        levels.append(targets(odds, thresholds=limits).safe_levels)
    assert [own[~CELL].max() for own in levels] == [3, 5, 3]
    assert np.array_equal((levels[1] == 5) | CELL, VIEW.around(CELL, 7))


def test_a_large_target_is_filled_with_its_rim():
    face, limits = VIEW.around(CELL, 2), PLAIN.model_copy(update={"box": 0.7})
    assert np.array_equal(targets(odds_of(0.71, 2, face), thresholds=limits).filled, VIEW.around(CELL, 3))
    assert not targets(odds_of(0.69, 2, face), odds_of(0.71, 3, face), thresholds=limits).filled.any()
    assert not targets(odds_of(0.71, 2, face)).filled.any()


def test_what_is_filled_blurred_or_late():
    def does(name, chance, level, reached):
        result = getattr(targets(odds_of(chance, level)), name)
        result = result(np.full(CELL.shape, reached)) if callable(result) else result
        assert not result[~CELL].any()
        return result.any()

    assert [does("filled", chance, 4, 0) for chance in (0.79, 0.81)] == [False, True]
    assert [does("found_late", *case) for case in ((0.59, 2, 3), (0.61, 2, 2), (0.61, 2, 3))] == [False, False, True]
    assert [does("doubtful", *case) for case in ((0.04, 4, 3), (0.06, 4, 2), (0.06, 4, 3))] == [False, False, True]


def test_near_a_large_target_only_a_likely_one_that_was_measured_too_finely_is_blurred():
    near, levels = VIEW.around(CELL, 2), np.full(CELL.shape, 3)
    for chance, level, blurred in ((0.49, 2, ~near), (0.51, 3, ~near | CELL), (0.51, 2, EVERY_CELL)):
        odds = np.maximum(odds_of(chance, level, EVERY_CELL), odds_of(0.51, 1))
        assert np.array_equal(targets(odds).doubtful(levels) | CELL, blurred | CELL)
    assert targets(np.maximum(odds_of(0.1, 4, EVERY_CELL), odds_of(0.49, 1))).doubtful(levels).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_the_networks_see_the_flat_fielded_picture_and_grey_where_there_is_no_light(channels):
    measured, flat = measured_at(3, channels), np.arange(1, channels + 1)[:, None, None] * FLAT
    flat[:, 48:, 64:] *= 2
    measured.usable[CELL], measured.coefficients[..., 0] = False, 8 * 0.6
    inputs = finder_inputs(["estimate", "picture", "context"], measured, None, VIEW, flat)
    assert np.array_equal(cell_list(inputs["levels"][0]), np.where(CELL, -1, 3))
    unlit = np.kron(VIEW.cell_map(CELL), np.ones((8, 8))) > 0
    expected = np.where(unlit, 0.45, 0.6 / flat)
    assert inputs["estimate"] == pytest.approx(np.broadcast_to(expected[:, ::2, ::2], (3, 48, 64)), abs=1e-5)
    assert np.allclose(inputs["picture"], expected[channels // 2][None], atol=1e-5)
    assert np.array_equal(inputs["context"], np.zeros((4, *VIEW.grid)))
    assert list(finder_inputs([], measured, None, VIEW, 1.0)) == ["levels"]


def test_the_context_shows_a_difference_only_from_a_room_that_is_remembered():
    maps = context_input(np.array([0.28, 0.28]), np.array([True, False]), np.array([False, True]))
    assert maps == pytest.approx(np.array([[np.tanh(1), 0], [1, 0], [0, 1], [1, 1]]))
    assert maps.dtype == np.float32


def ask(ticks, checker, level=5, strictness=1, new_scene=False, tracks=True):
    """The map from an APG, at a chance of 0.2 in ticks and else 0.15, and this checker; and each network's inputs."""
    calls = {}

    def network(role, odds):
        return lambda **inputs: calls.update({role: inputs}) or VIEW.gridded(np.log(odds))

    tracking = PLAIN.model_copy(update={"hold": (0.45,) * 5}) if tracks else None
    first_hold = 0.9, 0.9, 0.19, 0.9, 0.9
    manifest = LADDER.model_copy(
        update={"thresholds": PLAIN, "tracking": tracking, "first_hold": first_hold, "checker": 0.7}
    )
    finders = [(network("apg", odds_of(0.2 if ticks else 0.15)), manifest)], {0: network("checker", checker)}
    clock = SimpleNamespace(charge_decision=lambda: None)
    finder = Finder(Bundle("small", manifest, {}, *finders), VIEW, FLAT, clock, strictness, ticks)
    measured, context = measured_at(level), np.ones((4, *VIEW.grid))
    return finder.checked(finder(measured, context, new_scene), measured, context), calls


def test_a_finished_frame_goes_by_the_apg_and_by_what_the_checker_finds():
    found, calls = ask(False, odds_of(0.69))
    assert {role: sorted(inputs) for role, inputs in calls.items()} == {
        "apg": ["context", "estimate", "levels"],
        "checker": ["context", "levels", "picture"],
    }
    assert not any(inputs["context"].any() for inputs in calls.values())
    assert sorted(ask(False, odds_of(0.69), tracks=False)[1]["apg"]) == ["estimate", "levels"]
    assert (found.safe_levels[CELL], found.filled.any()) == (4, False)
    assert ask(False, odds_of(0.01), strictness=2)[0].safe_levels[CELL] == 3
    found = ask(False, odds_of(0.71, 2))[0]
    assert (found.safe_levels[CELL], found.filled[CELL], found.found_late(np.full(CELL.shape, 3))[CELL]) == (2, 1, 1)
    levels = np.full(CELL.shape, 5)
    assert [ask(False, odds_of(chance))[0].doubtful(levels).any() for chance in (0.01, 0.02)] == [False, True]


def test_a_new_scenes_ticks_are_also_held_by_the_apg_alone():
    found = ask(True, odds_of(0.01), new_scene=True)[0]
    assert np.array_equal(found.safe_levels, np.where(CELL, 2, 5))
    assert np.array_equal(found.odds, ask(True, odds_of(0.01))[0].odds)
    assert ask(False, odds_of(0.01), strictness=1.5, new_scene=True)[0].safe_levels[CELL] == 3


def test_the_checker_counts_alone_only_near_what_was_measured_too_finely():
    assert not ask(False, odds_of(0.9, 3), 3)[0].filled.any()
    assert not ask(False, odds_of(0.9, 0), 2)[0].filled.any()
    found = ask(False, np.maximum(odds_of(0.9, 2), odds_of(0.9, 3, EVERY_CELL)), 3)[0]
    assert np.array_equal(found.filled, VIEW.around(CELL, 3))


def test_a_tick_goes_by_the_mean_of_the_apg_and_the_checker_and_blurs_what_both_doubt():
    found, calls = ask(True, odds_of(0.5))
    assert sorted(calls) == ["apg", "checker"]
    assert all(inputs["context"].all() for inputs in calls.values())
    assert found.odds[CELL] == pytest.approx(np.full((1, 5), 0.5))
    assert found.safe_levels.min() == 5
    levels = np.full(CELL.shape, 5)
    assert [ask(True, odds_of(chance))[0].doubtful(levels).any() for chance in (0.04, 0.06)] == [False, True]
