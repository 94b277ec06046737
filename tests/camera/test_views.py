"""Mountings, the full view and other DMDs, through the real drivers."""

import numpy as np
import pytest
from helpers import ASTRONAUT, offline_camera, psnr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spid.camera.camera import Camera
from spid.core.clock import VirtualClock
from spid.core.config import View, load_config
from spid.core.errors import CaptureError, InputError
from spid.core.geometry import CELL, enlarge
from spid.core.rig import ALL_ON, Library
from spid.sim.alp import Module
from spid.sim.scenes import Still, open_scene
from spid.sim.simulator import Simulator
from spid_drivers.layout import DARK, STRIP, Layout

VIEWS = st.builds(
    View, rotate=st.sampled_from([0, 90, 180, 270]), flip=st.booleans(), shape=st.sampled_from(["square", "full"])
)


def as_seen(picture, rotate=0, flip=False, **_):
    image = Image.fromarray(picture)
    return np.asarray((image.transpose(Image.FLIP_LEFT_RIGHT) if flip else image).rotate(-rotate, expand=True))


@pytest.mark.parametrize(
    ("simulation", "view", "shape", "pattern_us"),
    [
        ({}, {"rotate": 90, "flip": True, "shape": "full"}, (320, 256), 44),
        ({"dmd": "v-9501"}, {"shape": "full"}, (352, 640), 56),
        ({"dmd": "v-6501", "hardware_mask": False}, {"rotate": 180}, (256, 256), 97),
        ({"dmd": "v-9001"}, {"rotate": 270}, (256, 256), 90),
    ],
)
def test_a_photo_comes_out_turned_with_its_face_and_its_zone_hidden(simulation, view, shape, pattern_us):
    privacy, rate = {"zones": [{"box": [192, 192, 232, 256]}]}, 0.25 if simulation.get("hardware_mask", True) else 0.06
    with offline_camera("face", view=view, simulation=simulation, privacy=privacy, rate=rate) as rig:
        geometry = rig.camera.config.geometry
        rig.show_scene(scene := open_scene(ASTRONAUT, False, geometry))
        evidence, frame = rig.gather_evidence(), rig.take()
        assert rig.camera.devices.timing.pattern_us == pattern_us
    truth, pitches = as_seen(scene.pixels[0].astype(np.uint8), **view), enlarge(evidence.pitches(), CELL)
    assert frame.image.shape == shape
    assert psnr(frame.image[~frame.mask], truth[~frame.mask]) > 19
    height, width = scene.pixels.shape[1:]
    top, left = {256: (0, 0), 320: (0, 32), 640: (48, 192)}[width]  # of the square view
    (zone := np.zeros((height, width), bool))[top + 192 : top + 256, left + 192 : left + 232] = True
    assert np.array_equal(pitches == 0, as_seen(zone, **view))
    if width < 640:  # which cuts the astronaut's head off
        (face := np.zeros_like(zone))[(height - width) // 2 + width * 5 // 25 :, width * 2 // 5 :][:20, :24] = True
        assert pitches[as_seen(face, **view)].min() >= 4


@given(VIEWS, st.sampled_from(["xga", "1080p", "wqxga"]), st.randoms())
def test_every_window_shows_one_shape_on_its_block_and_no_other_mirror(view, dmd_format, random):
    geometry, rng = view.on(dmd_format), np.random.default_rng(random.getrandbits(32))
    shapes = np.stack([np.ones((STRIP, STRIP), bool), rng.random((STRIP, STRIP)) < 0.5])
    (unzoned := np.ones((geometry.blocks, 16), bool))[block := rng.integers(geometry.blocks), :5] = False
    layout, (top, left) = Layout(Library(shapes), unzoned, geometry), geometry.corner
    tall = np.vstack([piece.reshape(-1, piece.shape[-1]).copy() for piece in layout.contents(layout.banks[0])])
    for shape, own in ((1, block), (ALL_ON, 0), (1, geometry.blocks - 1), (DARK, block)):
        (entry,) = layout.entries(np.array([shape]), np.array([own]))
        window = np.unpackbits(tall[entry * STRIP :][: geometry.dmd[0]], axis=-1).view(bool)
        assert window.shape == geometry.dmd
        (wanted := np.zeros((geometry.rows, STRIP, geometry.columns, STRIP), bool))[
            own // geometry.columns, :, own % geometry.columns
        ] = shapes[shape] & (shape != DARK)
        wanted = wanted.reshape(geometry.rows * STRIP, -1) & enlarge(geometry.cell_map(unzoned), 3 * CELL)
        height, width = np.multiply(geometry.unturned.shape, 3)
        assert np.array_equal(as_seen(window[top : top + height, left : left + width], **dict(view)), wanted)
        assert window.sum() == wanted.sum()


@given(VIEWS, VIEWS, st.sampled_from(["xga", "1080p"]), st.integers(0, 28), st.integers(0, 28))
def test_a_zone_stays_on_its_mirrors_in_any_view(drawn_in, view, dmd_format, row, column):
    privacy = {
        "zones": [{"box": np.multiply([column, row, column + 2, row + 4], 8).tolist()}],
        "drawn_in": dict(drawn_in),
    }
    drawn, shown = (
        load_config(view=dict(own), privacy=privacy, dmd={"format": dmd_format}) for own in (drawn_in, view)
    )
    assert drawn.zoned[row : row + 4, column : column + 2].all()
    assert drawn.zoned.sum() == 8
    in_view = shown.geometry.on_dmd(np.ones_like(shown.zoned))
    assert np.array_equal(shown.geometry.on_dmd(shown.zoned), drawn.geometry.on_dmd(drawn.zoned) & in_view)


def test_the_format_comes_from_the_library_and_zones_are_checked_against_it(stand_in):
    simulator = Simulator(load_config(rig="ideal", simulation={"dmd": "v-9501"}), VirtualClock())
    with Camera(load_config(model=stand_in), simulator.vendors) as camera:
        assert camera.config.geometry.dmd == (1080, 1920)
    wide = {"zones": [{"box": [600, 0, 648, 8]}], "drawn_in": {"shape": "full"}}
    with pytest.raises(InputError, match="x2 <= 640"):
        Camera(load_config(model=stand_in, privacy=wide), simulator.vendors)
    with pytest.raises(InputError, match=r"of format 1080p; correct dmd.format"):
        Camera(load_config(model=stand_in, dmd={"format": "xga"}), simulator.vendors)


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Module(255, 56, 31_068, 1000), "finds no DMD; check its flex cable"),
        (Module(7, 61, 27_962, 1000), "DMD type 7; use an XGA, 1080p or WQXGA one"),
        (Module(4, 44, 5000, 1000), "frames of the board's memory, which has 5000"),
    ],
)
def test_a_board_that_will_not_do_is_refused_by_its_cause(stand_in, module, words):
    simulator = Simulator(load_config(rig="ideal"), VirtualClock())
    simulator.alp.module = module
    with pytest.raises((InputError, CaptureError), match=words):
        Camera(load_config(model=stand_in), simulator.vendors)
    assert simulator.alp.device is None


def test_a_bundle_of_fixed_size_is_refused_by_name_in_the_full_view(stand_in):
    for model, name in ((stand_in, "stand-in"), ("smile", "smile")):
        with pytest.raises(InputError, match=f"the bundle {name} .*square"):
            offline_camera(model, view={"shape": "full"})


def test_a_calibration_holds_when_the_view_turns_but_not_when_it_grows(tmp_path):
    with offline_camera(rig="lab") as rig:
        detector = rig.camera.calibration.detectors[0]
        lopsided = detector.model_copy(update={"flat": [0.8, 0.2, *[0] * 13]})  # brighter on the mirrors' right
        calibration = rig.camera.calibration.model_copy(update={"detectors": [lopsided]})
    (file := tmp_path / "calibration.json").write_text(calibration.model_dump_json())
    with offline_camera(rig="lab", view={"rotate": 90}, calibration={"file": file}, rate=0.02) as rig:
        rig.show_scene(Still(Image.new("L", (256, 256), 100), False))
        image = rig.take().image
    assert image[:32].mean() > 1.3 * image[-32:].mean()
    with pytest.raises(InputError, match=r"another view.shape"):
        offline_camera(rig="lab", view={"shape": "full"}, calibration={"file": file})
