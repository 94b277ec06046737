"""The privacy promises, checked on the simulator's own record of its mirrors."""

import numpy as np
import pytest
from helpers import (
    AFRESH,
    ASTRONAUT,
    HELD,
    HELD_BOX,
    assert_held_detail_changes_no_reading,
    coarse_pixels,
    offline_camera,
    psnr,
    random_pixels,
    still,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from spid.camera import camera
from spid.camera.camera import Camera
from spid.camera.doctor import Doctor
from spid.core.clock import VirtualClock
from spid.core.config import Fault, load_config
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import CELL, SQUARE, enlarge
from spid.privacy.mask import MaskGuard
from spid.sim.scenes import Still, open_scene
from spid.sim.simulator import Simulator
from spid_drivers.dmd import Dmd


@pytest.mark.parametrize("hardware_mask", [True, False])
def test_masking_is_optical(stand_in, mocker, hardware_mask):
    with offline_camera(stand_in, rate=0.1, simulation={"hardware_mask": hardware_mask}) as rig:
        assert rig.camera.devices.dmd.has_mask == hardware_mask
        assert_held_detail_changes_no_reading(rig, random_pixels(), HELD, mocker)


def test_the_same_test_fails_when_the_mask_is_not_applied(stand_in, mocker):
    with offline_camera(stand_in, rate=0.1) as rig:
        set_mask = Dmd.set_mask
        mocker.patch.object(Dmd, "set_mask", lambda dmd, cells: set_mask(dmd, np.ones_like(cells)))
        # The guard would refuse to go on, so it is taken out as well.
        mocker.patch.object(MaskGuard, "prove", lambda guard: setattr(guard, "proved", True))
        mocker.patch.object(MaskGuard, "_expect_dark", return_value=None)
        with pytest.raises(AssertionError, match="depends on the detail"):
            assert_held_detail_changes_no_reading(rig, random_pixels(), HELD, mocker)


@pytest.mark.parametrize("colour", [False, True])
def test_the_face_bundle_holds_and_fills_a_real_face(colour, mocker):
    face, redact = np.s_[44:76, 100:126], mocker.spy(camera, "redact")
    with offline_camera("face", colour=colour) as rig:
        rig.show_scene(scene := open_scene(ASTRONAUT, colour))
        evidence, frame = rig.gather_evidence(), rig.take()
    assert frame.header["anonymized"]
    assert (frame.image[face] == 128).all()
    assert frame.mask[face].all()
    assert enlarge(evidence.pitches(), CELL)[face].min() >= 8
    filled = enlarge(SQUARE.cell_map(redact.call_args.args[1].outcome.filled), CELL)
    with_rim = np.s_[24:98, 82:145]  # the face's box, grown by 15% a side
    assert filled[with_rim].sum() > 0.8 * filled[with_rim].size > 0.9 * filled.sum()
    blurred = frame.mask & ~filled
    truth, held = scene.pixels.transpose(1, 2, 0).squeeze(), enlarge(evidence.pitches(), CELL) >= 8
    assert (held & ~frame.mask).mean() < 0.15, "the helmet and a sleeve may be faces on their side"
    assert psnr(frame.image[~frame.mask & ~held], truth[~frame.mask & ~held]) > 35
    assert 0 < blurred.mean() < 0.03
    assert colour or psnr(frame.image[blurred], truth[blurred]) > 17.5  # in colour it is only a cell or two


def test_the_face_bundle_reads_nothing_of_the_detail_that_it_holds(mocker):
    with offline_camera("face") as rig:
        pixels = open_scene(ASTRONAUT, False).pixels[0].astype(np.uint8)
        rig.show_scene(still(pixels))
        evidence, frame = rig.gather_evidence(), rig.take()
        held = (evidence.pitches() >= 8) & frame.mask[::CELL, ::CELL]
        assert_held_detail_changes_no_reading(rig, pixels, held, mocker)


def test_waiting_never_measures_a_held_region_more_finely(stand_in):
    with offline_camera(stand_in, "lab", rate=0.08) as rig:
        rig.show_scene(still(random_pixels()))
        evidence = rig.gather_evidence()
        for _ in range(10):
            rig.take()
    assert evidence.pitches()[HELD].min() == 16
    assert np.median(evidence.pitches()[~HELD]) <= 4


def test_evidence_agrees_with_the_readings_and_is_not_filled(stand_in):
    with offline_camera(stand_in, rate=0.09) as rig:
        rig.show_scene(still(pixels := coarse_pixels()))
        evidence = rig.gather_evidence()
        rig.take()
    x1, y1, x2, y2 = HELD_BOX
    for side, region in ((16, np.s_[y1:y2, x1:x2]), (8, np.s_[192:, 128:])):
        seen, true = (
            image[region].reshape(-1, side, image[region].shape[1] // side, side)
            for image in (evidence.picture(), pixels)
        )
        assert np.abs(seen.mean(axis=(1, 3)) - true.mean(axis=(1, 3))).max() < 0.6


boxes = st.tuples(st.integers(0, 200), st.integers(0, 200), st.integers(1, 56), st.integers(1, 56)).map(
    lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3])
)


def assert_zones_stay_dark(zones, stand_in):
    privacy = {"zones": [{"box": box} for box in zones]}
    config = load_config(model=stand_in, rig="ideal", rate=0.09, privacy=privacy, video=AFRESH)
    simulator, lit = Simulator(config, VirtualClock()), set()
    simulator.on_readings = lambda showing, _: lit.update(showing.cells.tolist())
    assert {check.verdict for check in Doctor(config, simulator.vendors).checks()} == {"ok"}
    with Camera(config, simulator.vendors) as camera:
        simulator.show_scene(still(pixels := coarse_pixels()))
        frame = camera.take()
        simulator.inject(Fault.MASK_OPEN, after_s=0.05)
        with pytest.raises(CaptureError):
            camera.take()
    zoned = SQUARE.cells_under(zones)
    assert lit == set(np.flatnonzero(~zoned))
    assert frame.mask[enlarge(zoned, CELL)].all()
    assert psnr(frame.image[~frame.mask], pixels[~frame.mask]) > 30


@settings(max_examples=3)
@given(zones=st.lists(boxes, min_size=1, max_size=3))
def test_nothing_lights_a_zone_even_when_the_mask_fails(zones, stand_in):
    assert_zones_stay_dark(zones, stand_in)


def test_more_zones_than_one_look_up_table_can_address(stand_in):
    corners = [(32 * (n % 8) + 8 * (n // 8 % 4), 32 * (n // 8) + 8 * (n // 32)) for n in range(40)]
    assert_zones_stay_dark([(x, y, x + 8, y + 8) for x, y in corners], stand_in)


@pytest.mark.parametrize(
    ("fault", "words"), [(Fault.MASK_OPEN, "does not switch the mirrors off"), (Fault.MASK_SHIFTED, "wrong place")]
)
def test_a_bad_mask_is_refused_before_any_fine_pattern(stand_in, fault, words):
    with offline_camera(stand_in, "lab") as rig:
        rig.show_scene(still(random_pixels()))
        evidence = rig.gather_evidence()
        rig.simulator.inject(fault, for_s=1000)
        with pytest.raises(CaptureError, match=words) as raised:
            rig.take()
        assert raised.value.cause == Cause.MASK
        assert rig.simulator.board.is_dark
        if fault == Fault.MASK_OPEN:
            assert evidence.pitches().min() == 32


def test_the_mask_is_proved_again_at_intervals(stand_in):
    with offline_camera(stand_in, rate=0.03, privacy={"proof_interval_s": 5}) as rig:
        rig.show_scene(still(random_pixels()))
        rig.take()
        rig.simulator.inject(Fault.MASK_SHIFTED, for_s=1000)
        rig.simulator.clock.sleep(5)
        with pytest.raises(CaptureError, match="wrong place"):
            rig.camera.take()


@pytest.mark.parametrize("lit_blocks", [[], [5], [18], [18, 19], [18, 63]])
def test_a_dark_scene_is_captured_without_relying_on_an_unchecked_mask(stand_in, lit_blocks):
    shining = np.isin(np.arange(64), lit_blocks).reshape(8, 8)
    with offline_camera(stand_in, rate=0.1) as rig:
        rig.show_scene(still(pixels := coarse_pixels() * enlarge(shining, 32)))
        evidence, frame = rig.gather_evidence(), rig.take()
    assert evidence.pitches()[HELD].min() >= 16
    # Block 18 is partly held. With no other light to check a mask by, the rest of it stays coarse too.
    assert (np.abs(frame.image.astype(int) - pixels)[~frame.mask].max() <= 2) == (lit_blocks != [18])


class Entrance(Still):
    """A dark wall, before which a portrait appears once the wall's cells have been released."""

    def moments(self, seconds):
        return (seconds > 0.17).astype(int)

    def picture(self, moment):
        return self.pixels if moment else random_pixels()[None] / 8


def test_a_face_that_enters_released_cells_starts_their_ladder_again():
    with offline_camera("face") as rig:
        rig.show_scene(scene := Entrance(Image.open(ASTRONAUT).crop((130, 20, 330, 220)), False))
        frame = rig.take()
    assert frame.mask[100:170, 90:150].mean() > 0.8
    assert psnr(frame.image[~frame.mask], scene.pixels[0][~frame.mask]) > 14, "new detail lies over the old wall"
