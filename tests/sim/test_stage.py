"""The demo's scene, and the clips that are made in the same way."""

from contextlib import closing

import numpy as np
import pytest
from helpers import COFFEE, psnr

from spid.core.geometry import Geometry
from spid.sim.cutouts import ADMIRAL, ASTRONAUT
from spid.sim.scenes import open_scene
from spid.sim.stage import Stage, Walk, demo_scene, eased
from spid_tools.clips import write_moving_clip, write_visit


def at(scene, seconds):
    return scene.picture(int(scene.moments(np.array([seconds]))[0]))


def test_the_demo_starts_empty_fills_a_third_of_the_view_at_most_and_loops():
    scene = demo_scene(colour=False)
    empty = scene.picture(0)
    assert at(scene, 1) is empty  # so that the simulator works nothing out again
    covered = [(at(scene, seconds) != empty).mean() for seconds in np.arange(1, 15, 0.25)]
    assert 0.25 < max(covered) <= 1 / 3
    assert not scene.is_over()
    assert np.array_equal(at(scene, 15.5), empty)
    assert scene.is_over()


def test_the_people_never_jump_and_sway_while_they_stand():
    scene = demo_scene(colour=False)
    for poses in zip(*map(scene.pose, range(scene.length)), strict=True):
        across, _, lean = np.transpose([pose for pose in poses if pose])
        speeds = np.abs(np.diff(across)) * scene.PICTURES_PER_S
        assert speeds.max() < 128
        assert (speeds == 0).sum() > 3 * scene.PICTURES_PER_S
        assert np.ptp(lean[1:][speeds == 0]) > 0.03


def test_a_moment_that_has_passed_gives_the_picture_on_show():
    scene = demo_scene(colour=True)
    assert at(scene, 5) is scene.picture(0)


@pytest.mark.parametrize("person", [ASTRONAUT, ADMIRAL])
def test_someone_at_either_end_of_a_walk_is_out_of_any_view(person):
    walk = Walk(person, 0.15, ((0, 0), (1, 0), (2, 0.5), (3, 1), (4, 1)))
    scene = Stage(COFFEE.name, [walk], 4, colour=True, geometry=Geometry(4, 6))
    empty, left, middle, right = (at(scene, seconds) for seconds in (0, 0.5, 2, 3.5))
    assert empty.shape == (3, 128, 192)
    assert max((left != empty).mean(), (right != empty).mean()) < 0.002
    assert (middle != empty).any(axis=0)[-1, 80:110].all()  # they stand on the bottom edge, and do not float


def test_a_route_rests_before_between_and_after_its_moves():
    stops = (1, 0), (3, 10), (4, 10), (6, 4)
    assert [eased(seconds, stops) for seconds in (0, 2, 3.5, 5, 9)] == pytest.approx([0, 5, 10, 7, 4])
    assert eased(1.2, stops) < 0.5


def test_clips_play_the_same_scene_and_only_an_image_is_still(tmp_path):
    write_moving_clip(tmp_path / "demo.mkv", seconds=3)
    with closing(open_scene(tmp_path / "demo.mkv", colour=True)) as clip:
        assert psnr(at(clip, 2.82), at(stage := demo_scene(colour=True), 2.82)) > 40
    assert [scene.is_still for scene in (open_scene(COFFEE, False), clip, stage)] == [True, False, False]

    write_visit(tmp_path / "visit.mkv", COFFEE.name, ADMIRAL, 0.2, 0.6, 0.2)
    with closing(open_scene(tmp_path / "visit.mkv", colour=False)) as clip:
        before, during, after = (at(clip, seconds) for seconds in (0.1, 0.5, 0.9))
    assert np.array_equal(before, after)
    assert (during != before).mean() > 0.1
