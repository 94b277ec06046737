import numpy as np
import pytest
from helpers import AFRESH, COFFEE, offline_camera, psnr, random_pixels, still
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spid.core.geometry import split_cells
from spid.policies.spending import choose
from spid.privacy.frame_limits import finest_levels
from spid.sensing.coding import CodedOrder
from spid.sensing.measurements import Measurements
from spid.sensing.orders import sums_of
from spid.sensing.planes import PLANE_LEVELS
from spid.sim.scenes import Still, open_scene
from spid_drivers.rig import DeviceRig
from spid_tools.train.twin import Twin

seeds = st.integers(0, 2**32)


def random_orders(measured, rng, rounds=7):
    for _ in range(rounds):
        risk = np.maximum.accumulate(rng.random((64, 16, 5)) * 1.04, axis=-1)
        limits = finest_levels(measured.levels, measured.usable, risk)
        yield (
            risk,
            limits,
            choose(measured, limits, risk, rng.random((64, 16, 64), np.float32) * ~measured.known, 2500, 0),
        )


@given(seeds)
def test_no_order_goes_beyond_what_is_safe_or_leaves_one_cell_of_a_pool(seed):
    rng = np.random.default_rng(seed)
    twin = Twin(rng.random((1, 256, 256), np.float32), 0.0, rng)
    for risk, _, order in random_orders(twin.measured, rng):
        before = twin.measured.levels.copy()
        twin.measure(order)
        shown = np.minimum((order.planes * PLANE_LEVELS).max(axis=1), order.levels)[:, None] * order.cells
        assert (shown <= (risk < 1).sum(axis=-1)).all()
        assert (shown <= before + 1).all()
        assert ((twin.measured.levels.reshape(64, 4, 4) == 1).sum(axis=-1) != 1).all()
        assert ((twin.measured.levels == 0).sum(axis=-1) != 4).all()


def test_the_training_twin_equals_the_simulated_rig():
    pixels, rng = random_pixels(), np.random.default_rng(0)
    twin = Twin(pixels[None] / np.float32(255), 0.0, rng)
    with offline_camera() as bench:
        bench.show_scene(still(pixels))
        rig = DeviceRig(bench.camera.devices)
        measured = Measurements(rig.unzoned, 1)

        def measure(order):
            coded = CodedOrder(order)
            rig.set_mask(order.cells)
            measured.absorb(*coded.decode(rig.start([(coded.shapes, coded.blocks)])[0](), np.ones(64, bool)))

        measure(sums_of(measured.usable))
        for _, _, order in random_orders(measured, rng):
            measure(order)
            twin.measure(order)
    assert measured.levels.max() == 5
    assert np.abs(measured.coefficients - twin.measured.coefficients).max() < 1e-3


def test_a_frame_keeps_to_its_rate_and_counts_every_pattern(stand_in):
    with offline_camera(stand_in, video=AFRESH) as rig:
        rig.show_scene(still(random_pixels()))
        rig.take()
        for rate in (0.01, 0.0173, 0.05, 0.25, 1.0):
            rig.camera.change(rig.camera.config.model_copy(update={"rate": rate}))
            before = rig.simulator.board.shown
            patterns = rig.take().header["patterns"]
            assert patterns == rig.simulator.board.shown - before
            assert 0.85 * rate < patterns / 256**2 <= rate


@pytest.mark.parametrize("colour", [False, True])
def test_plain_imaging_improves_with_the_rate(colour):
    scores = []
    for rate in (0.1, 0.5):
        with offline_camera(rate=rate, colour=colour) as rig:
            rig.show_scene(scene := open_scene(COFFEE, colour))
            frame = rig.take()
        scores.append(psnr(frame.image, scene.pixels.transpose(1, 2, 0).squeeze()))
    assert scores[0] > 27
    assert scores[1] > scores[0] + 6
    assert (frame.header["anonymized"], frame.header["model"], frame.mask.any()) == (False, "none", False)


class Jumping(Still):
    """Two flat greys in turn, twenty times a second."""

    def moments(self, seconds):
        return (seconds * 20).astype(int) % 2

    def picture(self, moment):
        return self.pixels + 80 * moment


def test_motion_during_a_frame_makes_no_false_texture(stand_in):
    with offline_camera(stand_in) as rig:
        rig.show_scene(Jumping(Image.new("L", (256, 256), 90), False))
        cells = split_cells(rig.take().image.astype(int))
    assert np.ptp(cells, axis=-1).max() <= 1
