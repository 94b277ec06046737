"""What earlier releases wrote still opens whole. A folder in `stored` is named after the commit that wrote it."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COFFEE,
    offline_camera,
    psnr,
    spid,
)
from PIL import Image

from spid.bundles.loading import read_manifest
from spid.client.wire import decode
from spid.core.config import load_config
from spid.sim.scenes import open_scene
from spid_drivers.calibration_file import load_calibration

STORED = Path(__file__).with_name("stored")
RELEASE = STORED / "3b1ae2e"


def read_frame(folder):
    """As it was on the wire."""
    pixels = np.asarray(Image.open(folder / "2-coffee.png")).tobytes()
    return decode([(folder / "2-coffee.json").read_bytes(), pixels])


def test_a_configuration_calibration_and_bundle_give_the_frame_that_they_gave(tmp_path):
    result = spid("capture", "--sim", COFFEE, "--config", RELEASE / "spid.toml", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    then, now = read_frame(RELEASE / "recording"), read_frame(tmp_path)
    assert np.abs(now.image.astype(int) - then.image).max() <= 1  # processors round differently
    assert then.mask[:24, 96:].all()
    for key in ("schema", "msg", "dtype", "shape", "seq", "model", "mask"):
        assert now.header[key] == then.header[key]
    assert now.header.keys() > then.header.keys()


def test_a_ladder_manifest_keeps_every_threshold_and_takes_its_name_for_its_target():
    stored = json.loads((RELEASE / "ladder/manifest.json").read_text())["thresholds"]
    stored["blur"] = stored.pop("veil")
    assert read_manifest(RELEASE / "ladder").thresholds.model_dump(mode="json", exclude_none=True) == stored
    with offline_camera(str(RELEASE / "ladder"), rate=0.02) as rig:
        header = rig.take().header
    assert (header["targets"], header["anonymized"]) == (["stand-in"], False)


def test_bundles_of_the_other_policies_run():
    scene = open_scene(COFFEE, colour=False)
    with offline_camera(str(RELEASE / "paper"), rate=0.1) as rig:
        rig.show_scene(scene)
        assert psnr(rig.take().image, scene.pixels[0]) > 20
    with offline_camera(str(RELEASE / "task")) as rig:
        rig.show_scene(scene)
        assert rig.take().predictions == {"bright": pytest.approx(scene.pixels.mean() / 255, abs=0.01)}


def test_files_of_the_first_release_still_open():
    config = load_config(STORED / "spid-1.toml")
    calibration = load_calibration(config, simulated=True)
    assert (config.name, config.privacy.zones[0].box, config.daq.reference) == ("entrance", (192, 0, 256, 96), "ai3")
    assert (calibration.timing.pattern_us, calibration.reference.input) == (1060, "ai3")
    assert calibration.detectors[0].flat_field()[0, 0] == pytest.approx(0.6, abs=0.02)
