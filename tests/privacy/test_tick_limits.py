"""The limits of one tick, from a made-up last one, with no rig. Places are `(row, column)` in cells."""

from types import SimpleNamespace

import numpy as np
import pytest
from small_rig import THRESHOLDS

from spid.core.geometry import SQUARE, cell_list
from spid.core.rig import Readings
from spid.privacy.scene import SceneMemory
from spid.privacy.targets import Answer, TargetMap
from spid.privacy.tick_limits import TickLimits
from spid.privacy.tracks import Track
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import Order
from spid.sensing.picture import BlockChange

NONE, ALL = np.zeros((64, 16), bool), np.ones((64, 16), bool)
HERE = 13, 13  # in block 27


def at(row, column, reach=0):
    (cells := np.zeros(SQUARE.grid, bool))[row - reach : row + reach + 1, column - reach : column + reach + 1] = True
    return cell_list(cells)


def blocks(*numbers):
    return np.isin(np.arange(64), numbers)


def saying(safe, odds=0.5):
    """The networks' answer: a doubt, unless the odds are higher."""
    own = np.where(np.broadcast_to(safe, NONE.shape)[..., None] <= np.arange(5), odds, 1e-4).astype(np.float32)
    return TargetMap(SQUARE, [Answer(own, own, THRESHOLDS)])


class Scripted(SimpleNamespace):
    def __call__(self, measured, context, new_scene):
        self.context, self.new_scene = context, new_scene
        return self.answer

    def checked(self, targets, measured, context):
        assert context is self.context
        return targets


def room(level=5):
    """A grey room that has been seen at this level, and remembered."""
    scene, measured = SceneMemory(SQUARE, 1), Coefficients(ALL.copy(), 1)
    measured.levels[:], measured.coefficients[..., 0], measured.precision[..., 0] = level, 4, 1e4
    scene.picture.begin(ALL.copy(), 0, 100)
    scene.adopt(measured)
    for _ in range(5):
        scene.background.store(ALL)
    scene.sudden = scene.unseen = blocks()
    return scene


def tick(scene, stirred=(), changed=(), upheaval=(), same_scene=True, seen=None, **finder):
    """The limits after a look with this result."""
    settings = {"hides": True, "ticks": True, "answer": saying(5), "clock": SimpleNamespace(now=lambda: 0)}
    limits = TickLimits(scene, Scripted(**settings | finder))
    change = BlockChange(
        blocks(*stirred, *changed, *upheaval), blocks(*changed, *upheaval), blocks(*upheaval), same_scene, 1
    )
    limits.begin(change, Readings(np.full((1, 64), 256.0), np.zeros(64)), ~blocks() if seen is None else seen)
    return limits


def read(limits, cells, level, mean=4.0):
    """Take in the means of these cells, in an order of this level."""
    planes = cells.any(axis=1, keepdims=True) & np.isin(np.arange(64), [0, 1, 2, 7][: level - 1])
    own, count = Order(cells, planes, np.full(64, level)), planes.sum()
    values = np.zeros((1, count, 16), np.float32) + mean * (np.nonzero(planes)[1] == 0)[:, None]
    limits.absorb(SimpleNamespace(order=own, decode=lambda _, wanted: (own, values, np.full(count, 1e-4))), None)


def moving(scene, cells, earned, quiet=1):
    scene.picture.quiet[cells], scene.earned[cells] = quiet, earned
    return scene


def test_before_the_look_only_the_blocks_near_a_movement_get_more_than_their_sums():
    scene = moving(room(), at(*HERE), 3, quiet=3)
    scene.unseen = blocks(0)
    limits = TickLimits(scene, Scripted(hides=True, ticks=True))
    assert np.array_equal(limits.finest.any(axis=1), blocks(18, 19, 26, 27))
    assert np.array_equal(limits.needed, blocks(0, 18, 19, 26, 27))
    assert not TickLimits(moving(room(), at(*HERE), 3, quiet=4), Scripted(hides=True, ticks=True)).finest.any()


@pytest.mark.parametrize(("change", "level"), [("stirred", 3), ("changed", 3), ("upheaval", 1)])
def test_what_comes_from_nowhere_gets_less_the_more_it_changes(change, level):
    assert np.array_equal(tick(room(), **{change: [27]}).finest, np.where(blocks(27), level, 5)[:, None] * ALL)
    assert tick(room(), **{change: [27]}, hides=False).finest.min() == 5


def test_a_scene_is_new_for_fourteen_ticks_after_the_whole_view_has_changed():
    def is_new(**change):
        (limits := tick(scene, **change)).finish()
        return limits._finder.new_scene

    scene = room()
    assert [is_new() for _ in range(16)] == [True] * 14 + [False] * 2
    assert not is_new(upheaval=[18, 19, 20, 26, 27, 28])
    assert is_new(same_scene=False)


def test_six_blocks_in_nine_may_be_one_face_and_so_may_the_changed_blocks_beside_them():
    assert tick(room(), upheaval=[18, 19, 20, 26, 27]).finest.min() == 1
    scene = room()
    scene.filled[:] = True
    limits = tick(scene, changed=[35], upheaval=[18, 19, 20, 26, 27, 28], seen=~blocks(35))
    wide = blocks(18, 19, 20, 26, 27, 28, 35)[:, None] & ALL
    for cells in (limits.finest == 0, scene.picture.levels == 0, scene.earned == 0, ~scene.filled):
        assert np.array_equal(cells, wide)
    assert scene.picture.coefficients[0, 27, :, 0] == pytest.approx(np.full(16, 2))
    assert scene.picture.coefficients[0, 35, :, 0] == pytest.approx(np.full(16, 4))
    limits.finish()
    assert np.array_equal(scene.earned[[27, 35, 0], 0], [1, 1, 5])


@pytest.mark.parametrize(
    ("change", "is_new", "released"),
    [({"same_scene": False}, True, 64), ({"upheaval": range(33)}, True, 33), ({"upheaval": range(32)}, False, 32)],
)
def test_another_scene_starts_from_the_blocks_sums(change, is_new, released):
    scene = room()
    scene.late[:], scene.tracks._tracks = True, [track := Track(np.ones(2), np.ones(2), np.ones(5), looks=0)]
    assert tick(scene, **change).finest.any() != is_new
    assert ((track.looks > 0), (~scene.late).all(axis=1).sum()) == (is_new, released)


@pytest.mark.parametrize(("earned", "level"), [(2, 2), (3, 3), (5, 4)])
def test_what_moves_takes_its_level_with_it_up_to_pitch_two(earned, level):
    limits = tick(moving(room(), at(*HERE), earned))
    assert np.array_equal(limits.finest, np.where(at(*HERE, 2), level, 5))
    limits = tick(moving(room(), at(*HERE), earned), stirred=[27, 28])
    assert (limits.finest[at(13, 16)], limits.finest[at(13, 18)]) == (level, 3)


@pytest.mark.parametrize(("quiet", "reach"), [(1, 1), (2, 2), (4, 0)])
def test_a_doubt_moves_with_its_thing_and_further_if_that_has_gone_unread(quiet, reach):
    scene = moving(room(), at(*HERE), 5, quiet)
    scene.targets = saying(np.where(at(*HERE), 2, 5))
    limits = tick(scene)
    assert np.array_equal(limits.finest == 2, at(*HERE, reach))
    assert np.array_equal(limits.risk[at(*HERE)], [[0, 0, 1, 1, 1]])


@pytest.mark.parametrize(("change", "level"), [("stirred", 3), ("changed", 2)])
def test_a_track_may_have_jumped_onto_a_change(change, level):
    scene = room()
    scene.tracks._tracks = [
        Track(np.array([14.0, 8.0]), np.array([4.0, 4.0]), np.arange(5) >= 2, calm=9, restless=False)
    ]
    limits = tick(scene, **{change: [27]})
    assert (limits.finest[at(*HERE)], limits.finest[at(14, 8)]) == (level, 2)
    assert tick(scene, ticks=False).finest.min() == 5, "a photo that has not changed has nothing that moves"


def test_the_readings_of_a_block_whose_limit_the_look_has_lowered_are_left_out():
    wanted = Order(blocks(0, 27)[:, None] & ALL, np.ones((64, 64), bool), np.full(64, 4))
    assert np.array_equal(tick(room(), stirred=[27]).wanted(wanted), ~blocks(27))
    assert tick(room(3)).wanted(wanted).all()


@pytest.mark.parametrize(
    ("settings", "level", "earned"),
    [({}, 2, 2), ({"stirred": [27]}, 3, 4), ({"ticks": False}, 3, 4), ({"hides": False}, 3, 4)],
)
def test_what_the_look_missed_keeps_only_its_mean(settings, level, earned):
    limits = tick(scene := room(), **settings)
    read(limits, at(*HERE), 3, mean=7)
    read(limits, at(0, 0), 3)
    assert (scene.picture.levels[at(*HERE)], scene.picture.levels[at(0, 0)]) == (level, 5)
    assert not limits.finish().still
    assert np.array_equal(scene.earned, np.where(at(*HERE), earned, 5))


def test_what_keeps_still_earns_a_rung_and_what_moves_unread_keeps_what_it_had():
    scene = moving(room(2), at(*HERE), 1, quiet=0)
    moving(scene, at(5, 5), 1, quiet=3)
    moving(scene, at(20, 20), 1, quiet=4)
    scene.picture.usable[at(30, 30)] = False
    tick(scene).finish()
    assert [scene.earned[at(*place)] for place in (HERE, (5, 5), (20, 20), (30, 30))] == [1, 1, 3, 2]
    assert tick(room()).finish().still


def test_the_room_comes_back_in_a_cell_that_matches_it_again():
    limits = tick(scene := room(), stirred=[27])
    read(limits, at(*HERE), 3, mean=7)
    limits.finish()
    assert limits._finder.context[:2, 13, 12:14] == pytest.approx(np.array([[0, 0.99], [1, 1]]), abs=0.01)
    limits, scene.filled[:] = tick(scene), True
    read(limits, at(*HERE), 3)
    assert np.array_equal(limits.finish().filled, ~at(*HERE))
    assert scene.picture.levels[at(*HERE)] == 5


@pytest.mark.parametrize("ticks", [False, True])
def test_a_tick_blurs_its_doubts_and_fills_its_tracks_and_remembers_neither(ticks):
    scene, face, doubt = room(), at(*HERE), at(5, 5)
    scene.background.wipe(ALL)
    scene.blurred, scene.late, scene.picture.usable = at(25, 5), at(25, 25), ~at(5, 25)
    answer = TargetMap(SQUARE, [*saying(np.where(face, 3, 5), 99).answers, *saying(np.where(doubt, 4, 5), 0.1).answers])
    outcome = tick(scene, ticks=ticks, answer=answer).finish()
    assert np.array_equal(outcome.filled, face | at(25, 25) | at(5, 25))
    assert np.array_equal(outcome.blurred, at(25, 5) | ((doubt | face) & ticks))
    assert np.array_equal(outcome.masked, outcome.filled | outcome.blurred)
    assert np.array_equal(~scene.background.remembered, SQUARE.around(outcome.filled, 1) | outcome.blurred)
    assert outcome.late
    outcome = tick(scene, ticks=ticks, answer=saying(np.where(face, 3, 5), 0.9)).finish()
    assert (outcome.late, outcome.filled[face]) == (False, ticks)


@pytest.mark.parametrize(("quiet", "level", "blurred"), [(12, 3, True), (13, 3, False), (12, 2, False)])
def test_detail_that_has_just_come_up_to_a_large_target_is_blurred(quiet, level, blurred):
    scene, chin = room(), at(17, 13) | at(25, 25)
    scene.tracks._tracks = [Track(np.array([14.0, 14.0]), np.array([4.0, 4.0]), np.arange(5) >= 2)]
    scene.background.wipe(chin)
    scene.picture.quiet[chin | at(17, 14)], scene.picture.levels[chin] = quiet, level
    assert np.array_equal(tick(scene).finish().blurred, at(17, 13) & blurred)


def test_a_doubt_that_lasts_eight_ticks_is_a_ceiling_and_a_late_target_is_one_at_once():
    scene, doubt = room(3), saying(np.select([at(*HERE), at(5, 5), at(25, 25)], [3, 4, 2], 5))
    scene.late = at(25, 25)
    for number in range(8):
        assert np.array_equal(scene.ceilings(False) < 5, at(25, 25) & (number > 0))
        tick(scene, answer=doubt).finish()
    assert np.array_equal(scene.ceilings(False), np.select([at(*HERE), at(25, 25)], [3, 2], 5))
    scene.targets = saying(5)
    assert np.array_equal(scene.hold(1), at(*HERE) | at(25, 25))
    scene.release(at(*HERE))
    assert np.array_equal(scene.hold(1), at(25, 25))


@pytest.mark.parametrize(
    ("level", "quiet", "upset", "ticks"),
    [
        (2, 9, at(19, 13, 2), 4),
        (3, 9, at(19, 13, 2), 0),
        (2, 1, at(19, 13, 2), 0),
        (2, 9, at(20, 13, 2), 0),
        (2, 9, at(19, 13, 5), 0),
    ],
)
def test_what_comes_from_nowhere_where_a_lone_head_has_left_is_likelier_to_be_it(level, quiet, upset, ticks):
    scene, likelier = moving(room(), at(19, 13), 5, quiet), []
    scene.background.wipe(~at(21, 13))
    for number in range(5):
        scene.tracks._tracks = [Track(np.array([14.0, 14.0]), np.array([4.0, 4.0]), np.arange(5) >= level)]
        limits = tick(scene, answer=saying(0, 0.01))
        scene.background.showing, scene.picture.replaced = at(21, 13), upset & (number == 0)
        limits.finish()
        likelier.append(scene.targets.odds[..., 0] > 0.09)
    assert np.any(likelier, axis=(1, 2)).tolist() == [number < ticks for number in range(5)]
    places = (17, 13), (16, 13), (21, 13), (13, 21), (24, 13)
    assert [likelier[0][at(*place)] for place in places] == [ticks > 0] + [False] * 4


def test_a_finished_picture_is_one_that_has_climbed_and_has_not_been_wiped():
    assert not SceneMemory(SQUARE, 1).is_finished
    scene = room()
    assert scene.is_finished
    scene.wipe()
    assert not np.any([scene.earned, scene.picture.levels, scene.background.remembered])
    scene.picture.levels[:] = 5
    assert not scene.is_finished


def test_what_starts_over_has_earned_no_more_than_its_mean():
    scene = moving(room(), at(*HERE), 0)
    scene.start_over(at(*HERE, 1))
    assert np.array_equal(scene.earned, np.select([at(*HERE), at(*HERE, 1)], [0, 2], 5))


def test_nothing_lifts_a_block_that_may_be_under_a_very_large_face():
    scene = moving(room(), at(13, 11), 4)
    assert not tick(scene, upheaval=[20, 21, 22, 28, 29, 30], changed=[27]).finest[28].any()
    assert not tick(moving(room(), at(13, 11), 4), same_scene=False).finest.any()
    assert not tick(moving(room(), ALL, 0)).finest.any()


def test_a_ceiling_stays_where_a_cell_moves_but_shows_the_same_thing():
    scene = moving(room(), at(*HERE), 4, quiet=0)
    scene.late = at(*HERE)
    scene.background.wipe(ALL)
    assert tick(scene).finish().filled[at(*HERE)]


def test_a_level_is_carried_three_cells_and_no_further():
    scene = moving(room(2), at(*HERE), 4)
    finest = tick(scene, stirred=[28]).finest
    assert (finest[at(13, 16)], finest[at(13, 17)]) == (4, 3)


def test_a_thing_that_has_earned_only_its_quadrants_keeps_to_them():
    assert (tick(moving(room(), at(*HERE), 1)).finest[at(*HERE, 2)] == 1).all()


def test_a_cell_earns_nothing_from_the_readings_of_others():
    limits = tick(scene := moving(room(), at(*HERE), 1, quiet=0))
    read(limits, at(0, 0), 3)
    limits.finish()
    assert scene.earned[at(*HERE)] == 1


def test_a_held_block_that_stirs_shows_its_new_sum_and_nothing_older():
    scene = room()
    scene.targets = saying(np.where(at(*HERE), 0, 5))
    tick(scene, stirred=[27])
    assert np.array_equal(np.flatnonzero((scene.picture.levels == 0).all(axis=1)), [27])
    assert scene.picture.coefficients[0, 27, :, 0] == pytest.approx(np.full(16, 2))


def test_what_else_is_known_counts_for_the_blur_too():
    odds = np.full((64, 16, 5), 0.01, np.float32)
    targets = TargetMap(SQUARE, [Answer(odds, odds, THRESHOLDS)]).weighted(np.where(at(*HERE), np.float32(10), 1))
    assert np.array_equal(targets.doubtful(5 * ALL), at(*HERE))


def test_what_moves_in_a_block_that_is_only_summed_has_earned_only_its_quadrants():
    scene = moving(room(), at(*HERE), 4, quiet=0)
    scene.targets = saying(np.where(at(*HERE), 0, 5))
    tick(scene, stirred=[27]).finish()
    assert (scene.earned[27] == 1).all()


def test_a_cell_that_shows_something_else_is_judged_afresh_though_it_is_not_the_room():
    limits = tick(scene := room(), stirred=[27])
    scene.filled[:] = True
    read(limits, at(*HERE), 3, mean=7)
    assert np.array_equal(limits.finish().filled, ~at(*HERE))


@pytest.mark.parametrize(("level", "late"), [(3, False), (4, True)])
def test_a_new_target_is_late_only_if_it_was_measured_too_finely(level, late):
    assert tick(room(level), answer=saying(np.where(at(*HERE), 3, 5), 99)).finish().late == late


def test_the_blocks_that_a_look_leaves_out_are_needed_in_the_next():
    (scene := room()).compare(Readings(np.full((1, 64), 512.0), np.zeros(64)), ~blocks(9))
    assert np.array_equal(TickLimits(scene, Scripted(hides=True, ticks=True)).needed, blocks(9))


@pytest.mark.parametrize(("odds", "followed"), [(2.4, True), (2.3, False)])
def test_a_large_target_gets_a_track_from_a_chance_of_seven_in_ten(odds, followed):
    new = room().follow(saying(np.where(at(*HERE), 2, 5), odds), NONE, live=True)
    assert new.any() == followed


@pytest.mark.parametrize("showing", [False, True])
def test_a_dark_track_is_deserted_only_where_the_room_shows_around_it(showing):
    scene = room()
    scene.tracks._tracks = [
        track := Track(np.array([13.5, 13.5]), np.ones(2), np.arange(5) >= 3, looks=0, dark_frames=1)
    ]
    scene.picture.usable, scene.background.showing = ~at(*HERE), ALL & showing
    scene.follow(saying(np.where(at(*HERE), 3, 5), 99), ALL, live=True)
    assert track.misses == showing


def test_a_tracks_margin_is_filled_except_where_it_shows_the_room():
    scene = room()
    scene.tracks._tracks = [Track(np.array([13.5, 13.5]), np.array([2.5, 2.5]), np.array([0, 0, 0, 1, 1.0]))]
    scene.background.wipe(strange := at(11, 13) | at(5, 5))
    assert np.array_equal(tick(scene).finish().filled, at(*HERE, 1) | (strange & at(*HERE, 2)))
