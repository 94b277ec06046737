"""The faster timing that calibration finds for video."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ASTRONAUT, offline_camera

from spid.camera.assembly import open_gate
from spid.core.geometry import LUMA
from spid.core.rig import ALL_ON
from spid.sensing.coding import ladder_shapes
from spid.sim.scenes import open_scene
from spid_drivers.daq import Daq
from spid_drivers.rig import DeviceRig

STEADY = {"drift_per_s": 0}
_rng = np.random.default_rng(0)
RUN = _rng.integers(len(ladder_shapes()), size=1000), np.sort(_rng.integers(64, size=1000))


def read(devices, calibration, repeats):
    """The luma of a run's readings, `[repeat, pattern]`, and its stated variance. Each run checks its markers."""
    devices.set_calibration(calibration)
    rig = DeviceRig(devices)
    rig.set_mask(rig.unzoned)
    readings = [wait() for wait in rig.start([RUN] * repeats, control=(ALL_ON, RUN[1][-1]))]
    rig.confirm()
    weights = LUMA if len(calibration.detectors) == 3 else np.ones(1)
    return np.array([weights @ r.values for r in readings]), np.mean([r.variance for r in readings])


@pytest.mark.parametrize(
    ("name", "colour", "frame_us", "tick_us"),
    [
        ("lab", False, 119, (44, 44)),
        ("lab", True, 145, (44, 44)),
        ("dim", False, 1060, (240, 340)),
        ("dim", True, 1060, (380, 540)),
    ],
)
def test_ticks_read_what_frames_read_with_the_stated_noise(name, colour, frame_us, tick_us):
    with offline_camera(rig=name, colour=colour, simulation=STEADY) as rig:
        devices, frames = rig.camera.devices, rig.camera.calibration
        ticks = frames.for_ticks()
        assert frames.timing.pattern_us == frame_us
        assert tick_us[0] <= ticks.timing.pattern_us <= tick_us[1]
        assert ticks.for_ticks() is ticks
        rig.show_scene(open_scene(ASTRONAUT, colour))
        (slow, _), (fast, stated) = read(devices, frames, 10), read(devices, ticks, 40)
        assert open_gate(devices).prove_mask()
    assert fast.std(axis=0, ddof=1).mean() == pytest.approx(np.sqrt(stated), rel=0.2)
    assert np.sqrt(np.mean((fast.mean(axis=0) - slow.mean(axis=0)) ** 2)) < 0.5 * np.sqrt(stated)


@pytest.mark.parametrize(("bandwidth_hz", "longest_us"), [(10_000, 44), (4000, 100)])
def test_more_of_a_slow_detectors_lag_is_left_to_the_filter(bandwidth_hz, longest_us):
    with offline_camera(rig="lab", simulation=STEADY | {"bandwidth_hz": bandwidth_hz}) as rig:
        devices, frames = rig.camera.devices, rig.camera.calibration
        ticks = frames.for_ticks()
        (slow, _), (fast, stated) = read(devices, frames, 10), read(devices, ticks, 10)
    assert ticks.timing.pattern_us <= longest_us
    assert ticks.timing.delay_us < frames.timing.delay_us
    assert np.sqrt(np.mean((fast - slow.mean(axis=0)) ** 2)) < 1.2 * np.sqrt(stated)


def test_a_daq_without_bursts_takes_one_sample_in_ticks(mocker):
    ask = Daq._ask
    mocker.patch.object(Daq, "_ask", lambda daq, device: replace(ask(daq, device), burst="none"))
    with offline_camera(rig="lab", simulation={"bandwidth_hz": 10_000}) as rig:
        timing = rig.camera.calibration.for_ticks().timing
    assert (timing.pattern_us, timing.samples) == (44, 1)


WITHOUT_TICKS = {
    "at the shortest already": {"rig": "ideal"},
    "too noisy": {"rig": "dim", "calibration": {"noise": 0.05}},
    "too slow": {"rig": "lab", "simulation": {"bandwidth_hz": 500}},
}


@pytest.mark.parametrize("name", WITHOUT_TICKS)
def test_some_rigs_have_no_faster_timing(name):
    with offline_camera(**WITHOUT_TICKS[name]) as rig:
        assert rig.camera.calibration.for_ticks() is rig.camera.calibration


def test_switching_keeps_both_responses_and_leaves_frames_as_they_were():
    with offline_camera(rig="lab", rate=0.03) as rig:
        devices, frames = rig.camera.devices, rig.camera.calibration
        pictures, responses = [], []
        for _ in range(2):
            rig.show_scene(open_scene(ASTRONAUT, False))
            pictures.append(rig.take().image)
            for calibration in (frames.for_ticks(), frames):
                read(devices, calibration, 1)
                responses.append(devices.response)
    assert responses[:2] == responses[2:]
    assert responses[0].dark_noise > responses[1].dark_noise
    assert np.array_equal(*pictures)


def test_a_wider_range_holds_for_ticks_too():
    with offline_camera(rig="dim") as rig:
        narrow = rig.camera.calibration
    wide = narrow.widened(10_000, [0.2, 1, 5, 10], 10)
    before, after = narrow.for_ticks(), wide.for_ticks()
    assert (before.timing.range_v, after.timing.range_v, wide.timing.range_v) == (1, 5, 5)
    assert after.detectors[0].dark_variance == pytest.approx(25 * before.detectors[0].dark_variance)
    assert after == before.widened(10_000, [0.2, 1, 5, 10], 10)
