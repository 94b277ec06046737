"""Tracks alone, on made-up answers. Boxes are `(top, left, bottom, right)` in cells."""

import numpy as np
import pytest

from spid.privacy.tracks import Sighting, Track, Tracks, sightings

GRID = 20, 24
NOWHERE, EVERYWHERE = np.zeros(GRID, bool), np.ones(GRID, bool)
FACE = 6, 8, 10, 12


def area(top, left, bottom, right):
    (cells := NOWHERE.copy())[top:bottom, left:right] = True
    return cells


def box(cells):
    if not cells.any():
        return None
    (top, left), (bottom, right) = (places := np.argwhere(cells)).min(axis=0), places.max(axis=0) + 1
    assert cells[top:bottom, left:right].all()
    return top, left, bottom, right


def unsafe(level):
    return (np.arange(5) >= level).astype(float)


def answer(where=FACE, level=2, chance=0.99):
    return unsafe(level)[:, None, None] * area(*where) * chance


def track(level=2, **state):
    return Track(np.array([8.0, 10.0]), np.array([4.0, 4.0]), unsafe(level), **state)


def update(tracks, chances=None, moved=EVERYWHERE, level=5, empty=NOWHERE, live=True):
    """Gives the new targets' cells."""
    chances = answer(chance=0) if chances is None else chances
    return tracks.update(chances, ~tracks.dark, moved, np.full(GRID, level), empty, live)


def holding(*own):
    (tracks := Tracks(GRID))._tracks = list(own)
    return tracks


def test_a_sighting_is_a_patch_with_its_middle_size_and_level():
    chances = answer((2, 3, 6, 9), 3, 0.8) + answer((12, 12, 14, 14), 1, 0.9) + answer((17, 20, 19, 22), 1, 0.24)
    chances += answer((6, 3, 7, 9), 3, 0.31)  # too faint to belong to it, and too near to be another
    first, second = sightings(chances)
    assert (first.centre, first.size, first.chance) == (pytest.approx([13, 13]), pytest.approx([2, 2]), 0.9)
    assert (second.centre, second.size) == (pytest.approx([4, 6]), pytest.approx([4, 6]))
    assert (first.unsafe, second.unsafe) == (pytest.approx(unsafe(1)), pytest.approx(unsafe(3)))
    assert second.weights == pytest.approx(0.8 * area(2, 3, 6, 9))


def test_like_patches_are_apart_unless_they_touch():
    assert len(list(sightings(answer((0, 0, 1, 1)) + answer((0, 2, 1, 3))))) == 2
    assert len(list(sightings(answer((0, 0, 1, 1)) + answer((1, 1, 2, 2))))) == 1
    assert len(list(sightings(answer((0, 0, 1, 1)) + answer((0, 1, 1, 2))))) == 1


@pytest.mark.parametrize(("level", "needed"), list(enumerate([0.95, 0.85, 0.7, 0.5, 0.5])))
def test_a_larger_target_must_be_surer_to_start_a_track(level, needed):
    assert not update(Tracks(GRID), answer(level=level, chance=needed - 0.01)).any()
    assert update(Tracks(GRID), answer(level=level, chance=needed + 0.01))[area(*FACE)].all()


def test_a_level_is_unsafe_from_even_odds_and_the_finest_always_is():
    levels = [Track(np.zeros(2), np.ones(2), np.array(own)).level for own in ([0.49, 0.5, 1, 1, 1], [0.0] * 5)]
    assert levels == [1, 4]


def test_a_box_has_a_rim_that_is_wider_for_a_large_target_and_is_never_empty():
    assert box(track(2).cells(GRID)) == (5, 7, 11, 13)
    assert box(track(3).cells(GRID)) == FACE
    assert box(Track(np.array([8.0, 10.0]), np.array([0.5, 0.5]), unsafe(4)).cells(GRID)) == (7, 9, 9, 11)
    assert box(Track(np.array([8.25, 22.5]), np.array([1.0, 1.0]), unsafe(4)).cells(GRID)) == (7, 22, 9, 23)


def test_the_fill_reaches_back_over_the_last_step_and_the_darkness_goes_ahead():
    moving = track(3, velocity=np.array([0.0, 4.0]))
    assert box(moving.cover(GRID)) == (6, 8, 10, 15)
    assert box(moving.darkness(GRID)) == (6, 11, 10, 17)
    assert box(moving.rim(GRID)) == (5, 7, 11, 21)
    assert box(track(3, misses=1).cover(GRID)) == box(track(2, misses=1).cover(GRID)) == (5, 7, 11, 13)
    assert box(track(1, misses=1).cover(GRID)) == (4, 6, 12, 14)


def test_the_largest_targets_are_dark_in_whole_quadrants():
    own = Track(np.array([9.0, 9.0]), np.array([7.0, 7.0]), unsafe(2))
    assert box(own.darkness(GRID)) == (4, 4, 14, 14)
    own.centre, own.unsafe = np.array([10.0, 9.4]), unsafe(1)
    assert box(own.darkness(GRID)) == (6, 4, 14, 14)


def test_darkness_that_would_blind_the_camera_leaves_the_outer_blocks_lit():
    own = Track(np.array([10.0, 12.0]), np.array([16.0, 15.0]), unsafe(2))
    assert box(own.darkness(GRID)) == (0, 2, 20, 22)
    own.size = np.array([16.0, 17.0])
    assert box(own.darkness(GRID)) == (4, 4, 16, 20)
    own.size = np.array([1000.0, 5.0])
    assert box(own.darkness(GRID)) == (0, 9, 20, 15)


@pytest.mark.parametrize(
    ("level", "calm", "restless", "rim"),
    [
        (3, 1, False, (5, 7, 11, 13)),
        (3, 0, True, (5, 7, 11, 13)),
        (2, 5, False, (4, 6, 12, 14)),
        (2, 0, True, (3, 5, 13, 15)),
    ],
)
def test_the_rim_is_limited_too(level, calm, restless, rim):
    tracks = holding(track(level, calm=calm, restless=restless))
    assert np.array_equal(tracks.limits(NOWHERE), np.where(area(*rim), level, 5))
    assert box(tracks.rims) == (rim if level == 2 else None)


def test_the_rim_of_the_largest_may_have_one_level_more():
    limits = holding(track(1), track(4)).limits(NOWHERE)
    assert (box(limits == 1), box(limits <= 2)) == ((5, 7, 11, 13), (3, 5, 13, 15))
    assert holding(track(0), track(4)).limits(NOWHERE)[8, 10] == 0
    assert box(holding(track(1, velocity=np.array([0.0, 2.0]))).limits(NOWHERE) == 1) == (5, 9, 11, 15)


def test_a_sudden_change_within_a_jump_gets_the_targets_level():
    assert box(holding(track(3)).limits(EVERYWHERE) == 3) == (0, 2, 16, 18)


@pytest.mark.parametrize(("across", "claimed"), [(4.4, False), (4.6, True), (17.4, True), (17.6, False)])
def test_a_track_claims_what_is_within_reach_of_where_it_was_going(across, claimed):
    near = Sighting(np.array([8, across]), np.array([2, 8]), 1, unsafe(2), NOWHERE)
    far = Sighting(np.array([12.6, 11]), np.ones(2), 1, unsafe(2), NOWHERE)
    unclaimed = [far, near]
    assert track(velocity=np.array([0.0, 1.0])).claim(unclaimed) is (near if claimed else None)
    assert len(unclaimed) == 2 - claimed


def test_a_track_follows_a_part_of_the_way():
    own, (seen,) = track(3, velocity=np.array([0.0, 1.0])), sightings(answer((6, 11, 12, 14), 2, 1))
    own.follow(seen, EVERYWHERE)
    assert (own.centre, own.velocity) == (pytest.approx([9, 12.5]), pytest.approx([0.5, 1.75]))
    assert (own.size, own.unsafe) == (pytest.approx([4.6, 3.7]), pytest.approx([0, 0, 0.3, 1, 1]))
    own.calm = 1
    own.follow(seen, EVERYWHERE)
    assert not own.velocity.any()


@pytest.mark.parametrize(
    ("seen", "lit", "size"),
    [
        ((4, 6, 12, 14), NOWHERE, 4),
        ((4, 6, 12, 14), area(4, 6, 7, 9), 4.3),
        ((7, 9, 9, 11), NOWHERE, 3.94),
        ((7, 9, 9, 11), area(7, 9, 8, 11), 3.7),
    ],
)
def test_its_size_goes_by_what_is_seen_in_the_light(seen, lit, size):
    (own := track()).follow(next(sightings(answer(seen, 2, 1))), lit)
    assert own.size == pytest.approx([size, size])


def test_a_track_that_is_missed_coasts():
    (own := track(velocity=np.array([0.0, 2.0]))).miss(counts=False, in_the_light=True)
    assert (own.centre.tolist(), own.velocity.tolist(), own.misses) == ([8, 11], [0, 1], 0)


@pytest.mark.parametrize(
    ("moved", "live", "looks"), [(EVERYWHERE, True, 3), (NOWHERE, True, 12), (EVERYWHERE, False, 1)]
)
def test_a_new_track_has_so_many_looks_and_then_no_light(moved, live, looks):
    tracks = Tracks(GRID)
    assert box(update(tracks, answer(), live=live)) == (5, 7, 11, 13)
    assert box(tracks.rims) == ((3, 5, 13, 15) if live else (4, 6, 12, 14))
    for _ in range(looks):
        assert not (tracks.dark | tracks.spent).any()
        assert not update(tracks, answer(), moved, live=live).any()
    for _ in range(20):
        assert box(tracks.dark) == box(tracks.spent) == box(tracks.covered) == (5, 7, 11, 13)
        update(tracks, answer(), moved, live=live)


def test_a_photo_that_has_not_changed_costs_no_look():
    tracks = holding(own := track())
    update(tracks, answer(), NOWHERE, live=False)
    assert (own.looks, own.restless) == (12, False)


def test_only_movement_near_it_makes_a_track_restless():
    tracks, restless = holding(own := track()), []
    for moved in (area(3, 5, 4, 6), *[~area(3, 5, 13, 15)] * 4):
        update(tracks, answer(), moved)
        restless.append(own.restless)
    assert restless == [True, True, True, False, False]


def test_what_a_box_uncovers_does_not_count_as_movement_at_first():
    tracks, calm = holding(own := track(3, looks=0, dark_frames=1)), []
    update(tracks, answer((6, 9, 10, 13), 3), NOWHERE)
    for _ in range(3):
        update(tracks, answer((6, 9, 10, 13), 3), area(6, 8, 10, 9))
        calm.append(own.calm)
    assert calm == [2, 3, 0]


@pytest.mark.parametrize(("level", "stirring", "left"), [(3, 2, 8), (3, 3, 9), (4, 2, 9)])
def test_a_box_that_wanders_on_a_face_at_rest_uncovers_nothing(level, stirring, left):
    tracks, moved = holding(track(level, looks=0, dark_frames=1)), area(4, 9, 5, 9 + stirring)
    update(tracks, answer(FACE, level), moved)
    for _ in range(5):
        update(tracks, answer((6, 9, 10, 13), level), moved)
    assert box(tracks.covered) == (6, left, 10, 13)
    for _ in range(5):
        update(tracks, answer((6, 11, 10, 15), level), NOWHERE)
    assert not tracks.covered[:, :10].any()


def dark_frames(tracks, frames, *answered, **state):
    return "".join("_#"[bool((update(tracks, *answered, **state), tracks.dark.any())[1])] for _ in range(frames))


def test_a_doubted_track_has_four_single_looks():
    def doubted(chance=0.69, **state):
        return dark_frames(holding(track(looks=0, dark_frames=1)), 15, answer(chance=chance), **state)

    assert doubted() == doubted(level=2) == "#_##_##_##_####"
    assert doubted(0.71) == doubted(live=False) == doubted(level=1) == "#" * 15
    assert doubted(moved=NOWHERE) == "#_##_##_##_####"
    assert dark_frames(holding(track(looks=0, dark_frames=5, calm=11)), 3, answer(chance=0.5), NOWHERE) == "###"


@pytest.mark.parametrize("level", [0, 1])
def test_the_largest_targets_get_no_light_in_doubt(level):
    tracks = holding(track(level, looks=0, dark_frames=1))
    assert dark_frames(tracks, 15, answer(level=level, chance=0.69)) == "#" * 15


def test_a_track_is_lost_after_three_misses_in_the_dark_or_two_in_the_light_and_forgotten_after_eight():
    def lives(own, **state):
        tracks, states = holding(own), ""
        for _ in range(9):
            update(tracks, **state)
            states += "#" if tracks.covered.any() else "l" if tracks.limits(NOWHERE).min() < 5 else "_"
            assert tracks.covered.any() or not (tracks.dark | tracks.spent | tracks.rims).any()
        return states

    dark = {"looks": 0, "checks": 0, "dark_frames": 1}
    assert lives(track(**dark)) == lives(track(), live=False) == "##lllll__"
    assert lives(track(looks=99)) == "#llll____"
    assert lives(track(**dark), level=1) == "#" * 9, "its surroundings say nothing"
    assert lives(track(0, **dark), level=1) == "##lllll__"
    assert lives(track(0, **dark), level=0) == "#" * 9
    assert lives(track(**dark, calm=11), moved=NOWHERE) == "#" * 9, "it cannot have left"
    assert lives(track(**dark, calm=10), moved=NOWHERE) == "#" * 9
    assert lives(track(**dark, calm=8), moved=NOWHERE) == "##lllll__"
    assert lives(track(looks=99, calm=20), moved=NOWHERE) == "#llll____"
    assert lives(track(**dark), chances=answer(), empty=EVERYWHERE, level=0)[:2] == "##"


def test_half_of_the_lit_cells_around_it_must_be_known_in_detail_for_a_miss_to_count():
    for known, misses in ((area(0, 0, 8, 24), 1), (area(0, 0, 7, 24), 0)):
        tracks = holding(own := track(looks=0, dark_frames=1))
        tracks.update(answer(chance=0), ~tracks.dark, EVERYWHERE, np.where(known | tracks.dark, 2, 1), NOWHERE, True)
        assert own.misses == misses


@pytest.mark.parametrize(("strays", "looks", "misses"), [(5, 0, 1), (6, 0, 0), (0, 9, 0)])
def test_a_dark_track_is_missed_where_the_room_shows_all_around_it(strays, looks, misses):
    tracks = holding(own := track(looks=looks, dark_frames=int(not looks)))
    update(tracks, answer(), empty=~area(3, 5, 4, 5 + strays), level=0)
    assert own.misses == misses


def test_a_lost_track_is_found_again_only_by_a_sure_sighting_and_a_calm_one_does_not_drift():
    for chance, misses in ((0.6, 4), (0.8, 0)):
        update(holding(own := track(misses=3, looks=0, dark_frames=1)), answer(chance=chance))
        assert (own.misses, own.looks) == (misses, -4)
    update(holding(own := track(looks=0, dark_frames=1, calm=11, misses=1)), answer((7, 9, 11, 13)), NOWHERE)
    assert (own.centre.tolist(), own.misses) == ([8, 10], 0)


@pytest.mark.parametrize(("left", "is_new"), [(14, False), (15, True)])
def test_a_sighting_that_lies_mostly_under_a_track_starts_no_other(left, is_new):
    tracks = holding(Track(np.array([8.0, 10.0]), np.array([10.0, 12.0]), unsafe(3)))
    assert update(tracks, answer((6, 8, 10, 12), 3) + answer((6, left, 8, left + 4), 3, 0.9)).any() == is_new


def test_only_three_changes_of_scene_give_a_dark_track_two_more_looks():
    tracks, frames = holding(track(looks=0, dark_frames=1)), []
    for _ in range(4):
        tracks.look_again()
        tracks.look_again()
        frames.append(dark_frames(tracks, 4, answer()))
    assert frames == ["__##"] * 3 + ["####"]


def test_a_change_of_scene_gives_no_looks_to_a_track_that_has_one_left():
    holding(spent := track(looks=0), fresh := track(looks=1)).look_again()
    assert (spent.looks, fresh.looks) == (5, 1)


def test_a_box_that_fills_the_view_leaves_only_its_border_lit():
    (giant := track()).size[:] = 15, 30
    giant.centre[:] = 13, 12
    dark = giant.darkness((20, 24))
    assert np.array_equal(np.argwhere(dark)[[0, -1]], [(3, 0), (19, 23)])
    giant.centre[0] = 10
    assert np.array_equal(np.argwhere(giant.darkness((20, 24)))[[0, -1]], [(4, 4), (15, 19)])
