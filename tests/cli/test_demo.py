"""The demo's hooks."""

from helpers import offline_camera

from spid.cli.demo import Demo


def expose(rig, demo):
    demo.before_frame()
    rig.camera.expose()
    demo.after_exposure(seq := rig.camera.seq - 1)
    return seq


def test_each_frame_has_its_own_scene_but_rounds_are_seldom_drawn(stand_in, mocker):
    now = mocker.patch("spid.cli.demo.time").monotonic
    now.side_effect = [0, 0.1, 1, 4, 4.1]  # the first drawing takes 0.1 s
    with offline_camera(stand_in, rate=0.03) as rig:
        demo, draw, panels = Demo(rig.simulator, None), mocker.spy(Demo, "_draw_rounds"), []
        for _ in range(3):
            seq = expose(rig, demo)
            rig.simulator.clock.sleep(2)
            expose(rig, demo)  # the next is measured before the page asks
            panels.append((demo.explanation(seq), draw.call_count))
        assert not rig.simulator.optics.scene.is_still
    assert [drawings for _, drawings in panels] == [1, 1, 2]
    assert len({own["scene"] for own, _ in panels}) == 3
    assert panels[0][0]["rounds"] == panels[1][0]["rounds"] != []
    assert demo.explanation(seq) is panels[-1][0]
    assert demo.explanation(0) is None


def test_a_task_bundle_is_shown_the_photos():
    with offline_camera("smile") as rig:
        demo = Demo(rig.simulator, None)
        first, second = (demo.explanation(expose(rig, demo)) for _ in range(2))
        assert rig.simulator.optics.scene.is_still
    assert first["scene"] != second["scene"]
    assert first["rounds"] == []
