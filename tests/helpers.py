"""Scenes, small models and processes that the tests share."""

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from spid.bundles.loading import write_bundle
from spid.bundles.manifests import LADDER_SIGNATURES as SIGNATURES
from spid.bundles.manifests import LadderManifest, Thresholds
from spid.core.config import load_config
from spid.core.geometry import CELL, SQUARE
from spid.sensing.planes import PLANE_LEVELS, PLANES, SYNTHESIS
from spid.sim.scenes import Still, demo_folder
from spid.testing.offline import OfflineCamera

ASTRONAUT, COFFEE = demo_folder() / "1-astronaut.jpg", demo_folder() / "2-coffee.jpg"
ADMIRAL, ROCKET = demo_folder() / "3-admiral.jpg", demo_folder() / "4-rocket.jpg"
needs_extras = pytest.mark.skipif(
    not os.environ.get("SPID_SKIP_NOTHING") and not (find_spec("torch") and find_spec("dlib")),
    reason="needs the train and judges extras",
)
AFRESH = {"max_age_s": 0}
HELD_BOX = (48, 80, 112, 160)  # where the stand-in APG sees a target: whole quadrants, but not whole blocks
HELD = SQUARE.cells_under([HELD_BOX])


def onnx_model(role, nodes, **constants):
    """A model with the signature of the ladder's `role`."""
    return graph(SIGNATURES[role].inputs, nodes, **constants)


def graph(shapes, nodes, **constants):
    """A model with inputs of these shapes, whose nodes make `out`."""
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, *s]) for n, s in shapes.items()]
    output = helper.make_tensor_value_info("out", TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    whole = helper.make_graph(nodes, "test", inputs, [output], weights)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


def constant_model(role, value):
    return onnx_model(role, [helper.make_node("Identity", ["value"], ["out"])], value=np.float32(value)[None])


def make_bundle(folder, blur=0.999, **replacements):
    """A bundle that holds HELD_BOX at pitch 16, measures coarse planes first, and reconstructs linearly."""
    logits = np.where(HELD & (np.arange(5) >= 1)[:, None, None], 20, -20)
    gains = np.broadcast_to(-8.0 * (PLANE_LEVELS - 3)[:, None, None], (PLANES, *SQUARE.grid))
    synthesis = helper.make_node("ConvTranspose", ["coefficients", "planes"], ["out"], strides=[CELL, CELL])
    models = {
        "apg": constant_model("apg", logits),
        "planner": constant_model("planner", gains),
        "reconstructor": onnx_model("reconstructor", [synthesis], planes=SYNTHESIS.T.reshape(-1, 1, CELL, CELL)),
        "colourist": onnx_model("colourist", [helper.make_node("Concat", ["luma"] * 3, ["out"], axis=1)]),
    }
    thresholds = Thresholds(hold=(0.5,) * 5, fill=0.5, late=0.5, blur=blur)
    manifest = LadderManifest(
        version=1, name="stand-in", targets=["face"], rounds=6, thresholds=thresholds, networks={}
    )
    write_bundle(folder, manifest, models | replacements)
    return str(folder)


def coarse_pixels(seed=0):
    """A random scene that the planes up to level 3 describe exactly."""
    rng = np.random.default_rng(seed)
    coefficients = rng.uniform(-0.4, 0.4, (64, 16, PLANES)) * (PLANE_LEVELS == 3)
    coefficients[..., 0] = rng.uniform(0.3, 0.7, (64, 16)) * CELL
    return np.rint(SQUARE.join_cells(coefficients @ SYNTHESIS.T) * 255).astype(np.uint8)


def random_pixels(seed=0):
    return np.random.default_rng(seed).integers(40, 216, SQUARE.shape, np.uint8)


def still(pixels, colour=False):
    return Still(Image.fromarray(pixels), colour)


def offline_camera(model="none", rig="ideal", **settings):
    settings["runtime"] = {"threads": 1} | settings.get("runtime", {})  # the other core has its own tests
    return OfflineCamera(load_config(model=model, rig=rig, **settings))


def psnr(image, truth):
    return 10 * np.log10(255**2 / np.square(image.astype(float) - truth).mean())


def spid_command(*arguments):
    return [sys.executable, "-m", "spid", *map(str, arguments)]


def spid(*arguments, **options):
    return subprocess.run(spid_command(*arguments), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


def spid_json(*arguments, **options):
    result = spid(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_refused(result, words, status=2):
    """One line on standard error that names the cause."""
    assert result.returncode == status, result.stderr
    assert words in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def volts_of(rig, pixels, mocker):
    """Every sample that the DAQ delivers for one frame."""
    rig.show_scene(still(pixels))
    read = mocker.spy(rig.camera.devices.daq, "read")
    rig.take()
    mocker.stop(read)
    return np.concatenate([volts.ravel() for volts in read.spy_return_list])


def shuffled_inside(pixels, cells):
    """The same scene, with the pixels of each of these cells in another order."""
    changed, rng = pixels.copy(), np.random.default_rng(1)
    for row, column in np.argwhere(cells) * CELL:
        cell = changed[row : row + CELL, column : column + CELL]
        cell[:] = rng.permutation(cell.ravel()).reshape(CELL, CELL)
    assert (changed != pixels).any()
    return changed


def assert_held_detail_changes_no_reading(rig, pixels, held, mocker):
    first, second = (volts_of(rig, scene, mocker) for scene in (pixels, shuffled_inside(pixels, held)))
    assert np.array_equal(first, second), "a reading depends on the detail of a held cell"
