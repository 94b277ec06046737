"""The ALP binding through real ctypes, and the rules that the simulated library enforces."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import AFRESH, offline_camera
from structlog.testing import capture_logs

from spid.core.clock import Clock, VirtualClock
from spid.core.config import Fault, load_config
from spid.core.errors import CaptureError, SpidError
from spid.core.geometry import SQUARE, cell_list
from spid.core.rig import Library
from spid.sim.simulator import Simulator
from spid_drivers import alp
from spid_drivers.alp import Alp, AlpError, Dev, DmdMask16K, FlutWrite, Proj, Seq, load_library
from spid_drivers.calibration import Timing
from spid_drivers.dmd import Dmd
from spid_drivers.layout import DARK, Layout


def test_the_driver_through_a_compiled_library(tmp_path, program):
    path = tmp_path / "libalp43.so"
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", path, Path(__file__).with_name("tiny_alp.c")], check=True)
    library, layout = load_library(path), Layout(Library(), np.ones((64, 16), bool), SQUARE)
    dmd = Dmd(library, 0, layout, Clock())
    dmd.connect(lambda: None)
    dmd.set_timing(Timing(pattern_us=77, delay_us=28, samples=1, interval_us=4, range_v=5))
    dmd.set_mask(cell_list(SQUARE.cells_under([(8, 16, 16, 24)])))
    dmd.start(np.array([0, DARK]), np.array([10, 10]))
    dmd.finish()
    dmd.check_temperatures()
    dmd.close()

    facts, bitmap = (ctypes.c_int32 * 16)(), (ctypes.c_uint8 * 1536)()
    library.Report(facts, bitmap)
    assert facts[:2] == [ctypes.sizeof(DmdMask16K), ctypes.sizeof(FlutWrite)] == [16_396, 16_392]
    assert facts[2:6] == [524_296, 8, 0, 96]
    assert facts[6:10] == [0, 2, 7 * 8 + 6, 0]  # frame 7 holds column 2; six strips down, it shows on row 1
    assert facts[10:] == [77, 28, 26, 8 * 32 * 32 * (9 + 4 + 1), 1, 1]
    open_blocks = np.argwhere(np.unpackbits(np.array(bitmap)).reshape(96, 128))
    assert open_blocks.tolist() == [[row, column] for row in (6, 7, 8) for column in (19, 20, 21)]
    assert (dmd.serial, dmd.temperatures_c) == (4242, {"ddc_fpga": -5, "apps_fpga": 41.5})
    with pytest.raises(AlpError, match=r"1001 \(NOT_ONLINE\).*USB cable"):
        Dmd(library, 99, layout, Clock()).connect(lambda: None)


def test_a_missing_library_is_explained(tmp_path):
    with pytest.raises(SpidError, match=r"dmd\.library"):
        load_library(tmp_path / "nothing.so")


class Bench:
    """The simulated library with a device and one white sequence, ready to start."""

    def __init__(self):
        self.simulator = Simulator(load_config(rig="ideal"), VirtualClock())
        self.library, self.light = Alp(self.simulator.alp), []
        self.simulator.on_readings = lambda showing, readings: self.light.extend(readings[0])
        self.device = self.library.ask("AlpDevAlloc", 0, 0)
        self.sequence = self.library.ask("AlpSeqAlloc", self.device, 1, 1)
        settings = {Seq.DATA_FORMAT: 2, Seq.BIN_MODE: 2106, Seq.FLUT_MODE: 2, Seq.FLUT_ENTRIES9: 4096}
        for kind, value in settings.items():
            self.call("AlpSeqControl", self.sequence, kind, value)
        self.call("AlpSeqTiming", self.sequence, 0, 44, 0, 0, 0)
        self.put(98_304)

    def call(self, name, *arguments):
        self.library.call(name, self.device, *arguments)

    def put(self, size):
        self.call("AlpSeqPut", self.sequence, 0, 1, ctypes.pointer((ctypes.c_uint8 * size)(*[255] * size)))

    def close_mask(self):
        self.call("AlpProjControlEx", Proj.DMD_MASK_WRITE_16K, ctypes.pointer(DmdMask16K(8, 0, 0)))

    def start(self):
        self.call("AlpProjStart", self.sequence)

    def finish(self):
        self.simulator.clock.sleep(1)
        self.simulator.board.catch_up()
        light, self.light = np.array(self.light), []
        return light


@pytest.fixture
def bench():
    return Bench()


class WideMask(ctypes.Structure):
    _fields_ = (("header", ctypes.c_int64 * 3), ("bitmap", ctypes.c_uint8 * 16384))


def reconnect_after(bench, fault, for_s):
    bench.simulator.inject(fault, for_s=for_s)
    bench.finish()
    bench.call("AlpDevControl", Dev.USB_CONNECTION, 0)


REFUSALS = {
    "a struct of 8-byte longs": (1006, lambda b: b.call("AlpProjControlEx", 2351, ctypes.pointer(WideMask()))),
    "too little data": (1006, lambda b: b.put(1000)),
    "a second open": (1004, lambda b: b.library.ask("AlpDevAlloc", 0, 0)),
    "a wrong device": (1003, lambda b: b.library.call("AlpDevHalt", 999)),
    "too much memory": (1007, lambda b: b.library.ask("AlpSeqAlloc", b.device, 1, 87_381)),
    "too fast": (1005, lambda b: b.call("AlpSeqTiming", b.sequence, 0, 43, 0, 0, 0)),
    "too wide a pulse": (1005, lambda b: b.call("AlpSeqTiming", b.sequence, 0, 44, 0, 44, 0)),
    "an odd table offset": (1005, lambda b: b.call("AlpSeqControl", b.sequence, Seq.FLUT_OFFSET9, 100)),
    "too long a table": (1005, lambda b: b.call("AlpProjControlEx", 2326, ctypes.pointer(FlutWrite(1024, 1025)))),
    "freeing while playing": (1008, lambda b: (b.start(), b.call("AlpSeqFree", b.sequence))),
    "loading while playing": (1008, lambda b: (b.start(), b.put(98_304))),
    "closing while playing": (1002, lambda b: (b.start(), b.call("AlpDevFree"))),
    "a full queue": (1007, lambda b: [b.call("AlpProjControl", 2314, 1), *(b.start() for _ in range(9))]),
    "reconnecting to nothing": (1001, lambda b: reconnect_after(b, Fault.UNPLUG_DMD, 9)),
    "reconnecting after a power cut": (1013, lambda b: reconnect_after(b, Fault.POWER_CUT, 0.5)),
    "starting afloat": (1018, lambda b: (b.call("AlpDevControl", Dev.DEV_DMD_MODE, 1), b.start())),
}


@pytest.mark.parametrize("misuse", REFUSALS)
def test_the_simulated_library_refuses(bench, misuse):
    status, act = REFUSALS[misuse]
    with pytest.raises(AlpError) as raised:
        act(bench)
    assert raised.value.status == status


def test_the_simulated_mask_fails_open_and_lands_late(bench):
    bench.close_mask()
    bench.start()
    assert bench.finish().min() > 0, "a new sequence has masking off"
    assert not bench.simulator.board.is_dark, "the last pattern stays on the mirrors"

    bench.call("AlpSeqControl", bench.sequence, Seq.DMD_MASK_SELECT, 524_296)
    bench.start()
    assert bench.finish().max() == 0

    bench.simulator.inject(Fault.UNPLUG_DMD, for_s=0.5)
    bench.finish()
    with pytest.raises(AlpError, match="DEVICE_REMOVED"):
        bench.start()
    bench.call("AlpDevControl", Dev.USB_CONNECTION, 0)
    bench.call("AlpDevControl", Dev.DEV_DMD_MODE, alp.DMD_RESUME)
    bench.start()
    bench.close_mask()
    light = bench.finish()
    assert light[0] > 0, "a reconnect opens the mask"
    assert light[-1] == 0
    assert (light > 0).sum() > 2e-3 / 44e-6 + 1, "a write during display lands after the call returns"


@pytest.mark.parametrize("fault", [Fault.UNPLUG_DMD, Fault.POWER_CUT])
@pytest.mark.parametrize("hardware_mask", [True, False])
def test_new_and_old_libraries_get_the_board_back(stand_in, fault, hardware_mask):
    with offline_camera(stand_in, rate=0.03, video=AFRESH, simulation={"hardware_mask": hardware_mask}) as rig:
        before = rig.take()
        rig.simulator.inject(fault, after_s=0.02, for_s=1)
        after = rig.take()
        assert rig.camera.devices.dmd.has_mask == hardware_mask
    assert after.header["seq"] > 1
    assert np.array_equal(before.image, after.image)


def test_a_disturbed_sensor_bus_costs_no_frame_and_no_upload(stand_in):
    with offline_camera(stand_in, rate=0.03) as rig, capture_logs() as logs:
        dmd, device = rig.camera.devices.dmd, rig.simulator.alp.device
        rig.simulator.inject(Fault.SENSOR_BUS, for_s=100)
        assert [rig.take().header["seq"] for _ in range(2)] == [0, 1]
        assert (rig.simulator.alp.device, dmd.temperatures_c) == (device, {})
        assert len(logs) == 1
        assert "temperature" in logs[0]["event"]
        dmd.connect(lambda: None)  # which asks for the limits


def test_a_hot_board_stays_off_until_it_is_seen_to_have_cooled(stand_in):
    with offline_camera(stand_in, rate=0.03) as rig:
        rig.simulator.inject(Fault.OVERHEATING, for_s=10)
        rig.simulator.inject(Fault.SENSOR_BUS, after_s=5, for_s=20)
        for _ in range(3):
            with pytest.raises(CaptureError, match="too hot"):
                rig.camera.take()
            rig.simulator.clock.sleep(10)
        assert rig.camera.take().header["seq"] == 3


def test_a_failed_link_is_not_taken_for_the_sensor_bus(stand_in, mocker):
    with offline_camera(stand_in, rate=0.03) as rig:
        mocker.patch.dict(rig.camera.devices.dmd._alp._functions, AlpDevInquire=lambda *_: alp.Status.ERROR_COMM)
        with pytest.raises(CaptureError, match="USB link"):
            rig.camera.devices.dmd.check_temperatures()
