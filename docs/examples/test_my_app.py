import pytest

from spid import Subscriber


@pytest.mark.spid_camera(rig="ideal", rate=0.05)
def test_frames_go_on_after_the_daq_is_unplugged(spid_camera):
    with Subscriber(spid_camera.endpoint, timeout_s=60) as frames:
        first = frames.receive().header["seq"]
        spid_camera.inject("unplug-daq", for_s=1)
        numbers = [frames.receive().header["seq"] for _ in range(3)]
    assert numbers[-1] > first + 3  # the dropped frames show as a gap
    assert spid_camera.command("status")["drops"]["daq"] > 0
