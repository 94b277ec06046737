import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack

import pytest
from helpers import ADMIRAL, ASTRONAUT, COFFEE, ROCKET, make_bundle, spid_command, wait_until
from hypothesis import settings
from onnx import TensorProto, helper
from PIL import Image, ImageDraw, ImageFont

from spid.core.config import load_config
from spid.service.system import tune_for_speed
from spid.testing import SimulatedCamera

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
tune_for_speed()


@pytest.fixture(autouse=True)
def _private_folders(monkeypatch):
    """No test touches the user's own daemon or calibration, and none may leave a thread running."""
    threads = set(threading.enumerate())
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        for name in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "RUNTIME_DIRECTORY"):
            monkeypatch.setenv(name, folder)
        monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
        yield
        wait_until(
            lambda: all(
                t in threads or t.name.startswith(("pytest", "tqdm", "spid-model")) for t in threading.enumerate()
            ),
            10,
        )


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def quick(stand_in):
    """Settings for several frames a second."""
    return {"model": stand_in, "rig": "ideal", "rate": 0.03}


@pytest.fixture
def camera(quick):
    with SimulatedCamera(COFFEE, web={"port": 0}, **quick) as running:
        wait_until(lambda: running.command("status")["healthy"])
        yield running


@pytest.fixture
def start():
    """Starts `spid` commands, and kills what is left of them."""
    processes = []

    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(spid_command(*arguments), **pipes, **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def start_daemon(start, quick):
    options = [word for name, value in quick.items() for word in (f"--{name}", value)]
    return lambda *more, **named: start("run", "--sim", COFFEE, *options, *more, **named)


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it the test is skipped, except in CI."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("SPID_SKIP_NOTHING") else pytest.skip)(f"needs {name}")
        return path

    return find


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A tiny data folder, made from the demo's scenes, with a stand-in judge."""
    root = tmp_path_factory.mktemp("data")
    files = {f"bsds500/{part}/{n}.jpg": ROCKET for part in ("train", "val", "test") for n in (1, 2)}
    files |= {
        "urban100/a.png": COFFEE,
        "voc/images/b.jpg": ASTRONAUT,
        "voc/images/c.jpg": ADMIRAL,
        "set11/a.tif": ROCKET,
    }
    files |= {f"celeba/images/{n}_00000{k}.jpg": photo for n, photo in enumerate((ASTRONAUT, ADMIRAL)) for k in (1, 2)}
    files |= {"fairface/train/1.jpg": ADMIRAL, "fairface/val/1.jpg": ADMIRAL, "wider/50--Event/d.jpg": ASTRONAUT}
    files |= {f"wider/{event}--Event/c.jpg": ASTRONAUT for event in (1, 50)}
    files |= {
        f"lfw/images/{n}/{n}_000{k}.jpg": photo for n, photo in (("A", ASTRONAUT), ("B", ADMIRAL)) for k in (1, 2)
    }
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    for part, event in (("train", 1), ("val", 50)):
        images = [{"id": n, "file_name": f"{event}--Event/{'d' if n and event > 1 else 'c'}.jpg"} for n in range(3)]
        boxes = [{"image_id": n, "bbox": [178, 65, 97, 115]} for n in range(3)]
        (root / f"wider/{part}.json").write_text(json.dumps({"images": images, "annotations": boxes}))
    (root / "fairface/fairface_label_val.csv").write_text(
        "file,age,gender,race\nval/1.jpg,03-Sep,F,X\nval/2.jpg,1,M,Y\n"
    )
    car = Image.new("RGB", (400, 300), "grey")
    pen = ImageDraw.Draw(car)
    pen.rectangle((120, 130, 260, 170), "white")
    pen.text((190, 150), "AB 1234", "black", ImageFont.load_default(32), "mm")
    (root / "openlpr").mkdir()
    car.save(root / "openlpr/car.png")
    cars = {"images": [{"id": n, "file_name": "car.png"} for n in range(3)]}
    cars["annotations"] = [{"image_id": n, "bbox": [120, 130, 140, 40]} for n in range(3)]
    for part in ("train", "val"):
        (root / f"openlpr/{part}.json").write_text(json.dumps(cars))
    (root / "dashcam/train/images").mkdir(parents=True)
    car.save(root / "dashcam/train/images/car.png")
    (root / "dashcam/plates.json").write_text(json.dumps(cars).replace("car.png", "train/images/car.png"))
    (root / "lfw/pairs.txt").write_text("\n" * 4801 + "A 1 2\nB 1 2\nA 1 B 1\nB 2 A 2\n")
    pool = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[8, 8], strides=[8, 8])
    values = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("x", [1, 3, 112, 96]), ("y", None))
    ]
    model = helper.make_model(
        helper.make_graph([pool], "judge", *values), opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    )
    (root / "judge.onnx").write_bytes(model.SerializeToString())
    return root


@pytest.fixture
def evaluation(tmp_path, data, mocker):
    from spid_tools.datasets import DataFolder
    from spid_tools.eval.evaluation import Evaluation

    mocker.patch("spid_tools.train.resnet.Trunk.load_backbone")
    with ExitStack() as stack:
        config = load_config(rig="ideal", rate=0.1)
        yield Evaluation(config, DataFolder(data), tmp_path, stack, 2, judge_file=data / "judge.onnx", attack_steps=1)
