"""Every hardware fault ends in a dropped frame and a recovery, and never in a wrong frame or a leak."""

import numpy as np
import psutil
import pytest
from helpers import AFRESH, HELD, coarse_pixels, offline_camera, still
from structlog.testing import capture_logs

from spid.core.config import Fault
from spid.core.errors import CaptureError, Cause

CAUSES = {
    Fault.MISSED_PULSE: Cause.SYNCH,
    Fault.EXTRA_PULSE: Cause.SYNCH,
    Fault.SYNCH_CABLE: Cause.SYNCH,
    Fault.OVERRUN: Cause.OVERRUN,
    Fault.UNPLUG_DAQ: Cause.DAQ,
    Fault.UNPLUG_DMD: Cause.DMD,
    Fault.POWER_DIP: Cause.DMD,
    Fault.OVERHEATING: Cause.OVERHEATING,
    Fault.GLARE: Cause.CLIPPING,
    Fault.MASK_OPEN: Cause.MASK,
    Fault.MASK_SHIFTED: Cause.MASK,
}
PIXELS = coarse_pixels()
RATE = 0.085  # enough to measure PIXELS exactly


def is_right(frame):
    return (
        np.array_equal(frame.mask[::8, ::8], HELD) and np.abs(frame.image.astype(int) - PIXELS)[~frame.mask].max() <= 2
    )


@pytest.mark.parametrize("fault", CAUSES)
def test_a_fault_drops_a_frame_logs_its_cause_and_passes(stand_in, fault):
    with offline_camera(stand_in, rate=RATE, video=AFRESH) as rig, capture_logs() as logs:
        rig.show_scene(still(PIXELS))
        rig.take()
        rig.simulator.inject(fault, after_s=0 if fault == Fault.OVERHEATING else 0.15, for_s=3)
        with pytest.raises(CaptureError):
            rig.camera.take()
        assert rig.simulator.board.is_dark
        frame = rig.take()
    assert CAUSES[fault] in {entry["cause"] for entry in logs}
    assert frame.header["seq"] == 1 + len(logs)
    assert is_right(frame)


def test_late_delivery_costs_no_frame(stand_in):
    with offline_camera(stand_in, rate=RATE, video=AFRESH) as rig:
        rig.show_scene(still(PIXELS))
        rig.simulator.inject(Fault.LATE_DELIVERY, for_s=100)
        assert is_right(rig.camera.take())


@pytest.mark.parametrize("order", [1, -1])
def test_markers_catch_a_missed_and_an_extra_pulse_that_cancel(stand_in, order):
    with offline_camera(stand_in, "lab", rate=0.25, video=AFRESH) as rig:
        rig.show_scene(still(PIXELS))
        rig.take()
        shown, start_s = [], rig.simulator.clock.now()
        rig.simulator.on_readings = lambda showing, _: shown.append(showing.starts_s - start_s)
        rig.take()
        after_s = np.median(max(shown, key=len))  # while the DMD idles, the two would fall on one pattern
        for fault, later_s in zip((Fault.MISSED_PULSE, Fault.EXTRA_PULSE)[::order], (0, 0.012), strict=True):
            rig.simulator.inject(fault, after_s=after_s + later_s)
        with pytest.raises(CaptureError, match="out of step"):
            rig.camera.take()


class Watch:
    """Notes each play in which a pattern finer than a quadrant falls on a held cell."""

    def __init__(self, simulator):
        self.leaks, self.fine_leaks = [], []
        self._play_start_s, self._end_s, self._tiles = 0, 0, simulator.board.tiles
        simulator.on_readings = self._see

    def _see(self, showing, readings):
        if showing.starts_s[0] > self._end_s + 1e-6:
            self._play_start_s = showing.starts_s[0]
        self._end_s = showing.starts_s[-1] + showing.period_s
        held = HELD.ravel()[showing.cells]
        rows, columns = np.divmod(showing.cells[held], 32)
        _, lit_in_quadrant = np.unique(showing.patterns[held] * 256 + rows // 2 * 16 + columns // 2, return_counts=True)
        # Against glare, a sum is read with fewer mirrors, but as many in each pixel.
        uneven = np.ptp(self._tiles.weights(1)[np.unique(showing.tiles[held])], axis=1)
        if uneven.any() or (lit_in_quadrant != 4).any():
            self.leaks.append(self._play_start_s)
            if len(np.unique(showing.tiles)) > 8:  # more than whole cells and the strips that a slip cuts from them
                self.fine_leaks.append(self._play_start_s)


@pytest.mark.parametrize("seed", range(4))
def test_250_random_faults(stand_in, seed):
    """Four seeds make a thousand. The odd ones have a trace of noise, so that the DAQ takes bursts of samples."""
    rng, process = np.random.default_rng(seed), psutil.Process()
    kinds = list(Fault)
    physics = {"amplifier_noise": 2e-6 * (seed % 2), "daq_series": "xxmm"[seed], "seed": seed}
    with (
        offline_camera(stand_in, rate=RATE, video=AFRESH, simulation=physics, calibration={"noise": 0.0015}) as rig,
        capture_logs() as logs,
    ):
        simulator = rig.simulator
        rig.show_scene(still(PIXELS))
        watch, duration_s = Watch(simulator), rig.take().header["duration_s"]

        def holdings():
            return len(simulator.alp.sequences), len(simulator.daqmx.tasks), process.num_fds()

        before = holdings()
        for _ in range(250):
            kind, after_s = kinds[rng.integers(len(kinds))], rng.uniform(0, duration_s)
            for_s, begins_s = 10 ** rng.uniform(-3, 0.3), simulator.clock.now() + after_s
            for_s += duration_s * (kind == Fault.MASK_SHIFTED)  # no check can see a slip that has mended itself
            simulator.inject(kind, after_s, for_s)
            while simulator.clock.now() < begins_s + for_s:
                assert is_right(rig.take()), kind
            # Only a mask that fails after its check can leak, and only until that play ends.
            if kind != Fault.MASK_SHIFTED:
                assert not watch.leaks or (kind == Fault.MASK_OPEN and len(set(watch.leaks)) == 1), kind
                assert all(start_s < begins_s + 0.01 for start_s in watch.leaks)
            # A slip can leak until its frame ends. From then on, only the proof's whole blocks are shown.
            assert all(start_s < begins_s + duration_s for start_s in watch.fine_leaks), kind
            watch.fine_leaks.clear()
            watch.leaks.clear()
            assert holdings() == before
    assert {entry["cause"] for entry in logs} >= set(Cause) - {Cause.MODEL, Cause.POLICY, Cause.LIGHT}
    assert (simulator.alp.device, simulator.alp.sequences, simulator.daqmx.tasks) == (None, {}, {})
