"""What the drivers assume about real devices. The rig must be calibrated, and look at a white target."""

import os
from pathlib import Path

import numpy as np
import pytest

from spid.camera.camera import Camera
from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.privacy.mask import MaskGuard
from spid.sim.simulator import Simulator
from spid_drivers.devices import Vendors
from spid_drivers.layout import DARK
from spid_drivers.rig import DeviceRig

BLOCKS = np.arange(64)


@pytest.fixture(params=["rehearsal", pytest.param("real", marks=pytest.mark.hardware)])
def devices(request):
    if request.param == "real":
        config = load_config(Path(os.environ["SPID_HARDWARE_CONFIG"]), model="none")
        vendors = Vendors.real(config)
    else:
        simulator = Simulator(load_config(model="none"), VirtualClock())
        config, vendors = simulator.config, simulator.vendors
    with Camera(config, vendors) as camera:
        yield camera.devices


@pytest.fixture
def rig(devices):
    return DeviceRig(devices)


def light(rig, blocks, shapes=0):
    return rig.start([(np.broadcast_to(shapes, len(blocks)), blocks)])[0]().values.mean(axis=0)


def whole_blocks(rig):
    return BLOCKS[rig.unzoned.all(axis=1)]


def test_the_board_has_what_the_driver_assumes(devices):
    dmd = devices.dmd
    dmd.check_temperatures()
    assert dmd.has_mask
    assert dmd.shortest_pattern_us <= 44
    assert all(0 < value < 80 for value in dmd.temperatures_c.values())


def test_each_pattern_gives_its_samples(rig, devices):
    on = np.random.default_rng(0).random(min(50_000, 5_000_000 // devices.timing.pattern_us)) < 0.5
    rig.set_mask(rig.unzoned)
    readings = light(rig, np.full(len(on), whole_blocks(rig)[0]), np.where(on, 0, DARK))
    rig.confirm()
    assert np.array_equal(readings > readings.max() / 2, on)


def test_patterns_and_mask_agree_on_every_block(rig):
    (guard := MaskGuard(rig)).prove()
    assert guard.proved
    for block in whole_blocks(rig):
        rig.set_mask(rig.unzoned & (block == BLOCKS)[:, None])
        readings = light(rig, BLOCKS)
        assert np.flatnonzero(readings > 0.03 * readings.max()).tolist() == [block]


def test_a_mask_written_while_idle_is_in_force_at_once(rig):
    block = whole_blocks(rig)[:1]
    for _ in range(100):
        rig.set_mask(rig.unzoned)
        lit = light(rig, block)
        rig.set_mask(np.zeros_like(rig.unzoned))
        assert abs(light(rig, block)) < 0.03 * lit


@pytest.mark.parametrize("stop", ["halt", "close"])
def test_halting_and_freeing_leave_the_mirrors_off(rig, devices, stop):
    block = whole_blocks(rig)[0]
    rig.set_mask(rig.unzoned)
    on, off = (rig.flash(np.full(200, state), np.full(200, block))[0, 5:].mean() for state in (True, False))
    devices.dmd.start(np.zeros(1024, int), np.full(1024, block))
    getattr(devices.dmd, stop)()
    assert abs(devices.daq.stream(0.1)[0] - off) < 0.1 * abs(on - off)


def test_masked_patterns_cannot_be_told_apart(rig):
    shapes = np.tile([0, DARK], 1000)
    rig.set_mask(np.zeros_like(rig.unzoned))
    readings = light(rig, np.full(len(shapes), whole_blocks(rig)[0]), shapes)
    differences = readings[::2] - readings[1::2]
    assert abs(differences.mean()) < 5 * differences.std() / np.sqrt(len(differences))
