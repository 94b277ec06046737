"""Task bundles: trained patterns across the view, and predictions in place of pictures."""

import json

import numpy as np
import pytest
from helpers import (
    ADMIRAL,
    ASTRONAUT,
    assert_refused,
    graph,
    needs_extras,
    offline_camera,
    spid,
    spid_json,
    still,
    wait_until,
)
from onnx import helper
from PIL import Image

from spid import CameraSilentError, Subscriber
from spid.bundles.loading import first_manifest, write_bundle
from spid.bundles.manifests import TaskManifest
from spid.camera.camera import Camera
from spid.core.clock import VirtualClock
from spid.core.config import Fault, load_config
from spid.core.errors import CaptureError, InputError
from spid.core.geometry import SQUARE, enlarge
from spid.policies.task import windows
from spid.sim.evidence.task import TaskEvidence
from spid.sim.scenes import Still
from spid.sim.simulator import Simulator
from spid.testing import SimulatedCamera
from spid_drivers.devices import Vendors
from spid_tools.labels import own_splits

RNG = np.random.default_rng(0)
VIEW = RNG.integers(256, size=(64, 64), dtype=np.uint8)
FREE, KERNEL = RNG.random((3, 64, 64), np.float32), RNG.random((1, 100, 100), np.float32)


def task_bundle(folder, weights=FREE, auc=0.5):
    """Its prediction is the first reading over 4,096."""
    count, optics = (1024, "convolution") if weights is KERNEL else (len(weights), "free-form")
    names = {"labels": ["bright"], "wanted": "a", "sensitive": "b", "analyser": "perceptron"}
    manifest = TaskManifest(
        version=1, name="task", networks={}, optics=optics, patterns=count, evidence_auc=auc, **names
    )
    first = np.eye(count, 1, dtype=np.float32) / 4096
    models = {
        "optics": graph({}, [helper.make_node("Identity", ["w"], ["out"])], w=weights[None]),
        "analyser": graph({"readings": (count,)}, [helper.make_node("MatMul", ["readings", "w"], ["out"])], w=first),
    }
    write_bundle(folder, manifest, models)
    return str(folder)


def look(rig, view=VIEW, colour=False):
    rig.show_scene(still(enlarge(view, 4), colour))
    (evidence := TaskEvidence(rig.simulator)).listen()
    return rig.take(), evidence


@needs_extras
@pytest.mark.parametrize("hardware_mask", [True, False])
def test_the_ideal_rig_gives_the_trained_layers_features_within_the_dithering_error(tmp_path, mocker, hardware_mask):
    import torch

    from spid_tools.train.task_networks import Kernel

    (layer := Kernel()).weights.data = torch.from_numpy(KERNEL)
    view = torch.from_numpy(VIEW / np.float32(255))[None]
    trained = layer(view)[0].detach().numpy()
    plain = torch.nn.functional.conv2d(view[None], layer.weights[None], stride=2, padding=50)[0, 0, :32, :32]
    assert np.abs(trained - plain.detach().numpy().ravel()).max() < 0.01
    with offline_camera(task_bundle(tmp_path, KERNEL), simulation={"hardware_mask": hardware_mask}) as rig:
        networks = rig.camera.bundle.networks
        networks["analyser"] = analyser = mocker.Mock(wraps=networks["analyser"])
        evidence = look(rig)[1]
        assert np.abs(evidence.patterns() - windows(KERNEL[0])).max() <= 1 / 288 + 1e-6
    # Each of 4,096 weights is rounded to a 144th, so that a sum's error has this standard deviation at most.
    dithering = np.sqrt(4096 / 12) / 144
    for features in (analyser.call_args.kwargs["readings"], evidence.readings()):
        assert np.abs(features - trained).max() < 3 * dithering


@pytest.mark.parametrize(("rig_name", "colour"), [("ideal", False), ("lab", True), ("dim", False)])
def test_a_prediction_needs_only_the_bundles_patterns(tmp_path, rig_name, colour):
    with offline_camera(task_bundle(tmp_path), rig_name, colour=colour) as rig:
        frame, evidence = look(rig, colour=colour)
        assert len(evidence.patterns()) == 3, "no block's sum is read"
        assert look(rig, 0 * VIEW, colour)[0].predictions["bright"] <= 0.01
    assert frame.predictions["bright"] == pytest.approx((FREE[0] * VIEW).mean() / 255, abs=0.015)
    assert (frame.image.size, frame.header["patterns"], frame.header["anonymized"]) == (0, 8, True)


def test_a_zone_stays_dark_even_when_the_mask_fails(tmp_path):
    box = (40, 100, 90, 250)
    with offline_camera(task_bundle(tmp_path), privacy={"zones": [{"box": box}]}) as rig:
        rig.simulator.inject(Fault.MASK_OPEN, for_s=100)
        dark = ~look(rig)[1].patterns().any(axis=0)
    assert dark[enlarge(SQUARE.cells_under([box]), 2)].all()
    assert dark.sum() == 4 * SQUARE.cells_under([box]).sum()


@pytest.mark.parametrize("fault", [Fault.MISSED_PULSE, Fault.EXTRA_PULSE, Fault.GLARE])
def test_a_fault_drops_the_prediction(tmp_path, fault):
    with offline_camera(task_bundle(tmp_path), "lab") as rig:
        right = look(rig)[0].predictions
        rig.simulator.inject(fault, for_s=0.1)
        with pytest.raises(CaptureError):
            rig.camera.take()
        assert rig.take().predictions == pytest.approx(right, abs=0.011)


@pytest.mark.parametrize(("auc", "words"), [(0.7, "is 0.7"), (None, "has not been measured")])
def test_a_bundle_that_may_give_identity_away_runs_only_in_simulation(tmp_path, auc, words):
    with offline_camera(task_bundle(tmp_path, auc=auc)) as rig:
        assert not look(rig)[0].header["anonymized"]
    simulator = Simulator(load_config(model=str(tmp_path)), clock := VirtualClock())
    with pytest.raises(InputError, match=words):
        Camera(simulator.config, Vendors(simulator.alp, simulator.daqmx, clock, simulated=False))
    assert simulator.board.shown == 0


def test_what_cannot_work_is_refused(tmp_path):
    model = task_bundle(tmp_path)
    for settings, words in (
        ({"model": model, "simulation": {"white_v": 4}}, "lower the detector's gain"),
        ({"model": f"{model}+{model}"}, "cannot be combined"),
        ({"model": model, "size": 128}, "only at size 256"),
    ):
        with pytest.raises(InputError, match=words):
            offline_camera(**settings)


def test_predictions_go_on_their_own_socket(tmp_path):
    endpoint = f"ipc://{tmp_path}/s"
    with (
        Subscriber(endpoint) as frames,
        Subscriber(endpoint, predictions=True) as answers,
        SimulatedCamera(ADMIRAL, model="smile", endpoint=endpoint) as camera,
    ):
        assert set(answers.receive(60).predictions) == {"smiling"}
        assert "smiling" in spid("watch", "--predictions", "--frames", 1, "--endpoint", endpoint).stdout
        assert wait_until(lambda: camera.command("status")["predictions_endpoint"]) == answers.endpoint
        with pytest.raises(CameraSilentError):
            frames.receive(0.3)


def test_smile_tells_a_smile_and_capture_writes_its_readings(tmp_path):
    Image.open(ASTRONAUT).crop((138, 14, 313, 189)).save(tmp_path / "face.png")
    assert (
        spid(
            "capture", "--sim", tmp_path / "face.png", "--model", "smile", "--evidence", "--out", tmp_path / "out"
        ).returncode
        == 0
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["face.evidence.npy", "face.json"]
    header = json.loads((tmp_path / "out/face.json").read_text())
    assert (header["predictions"]["smiling"] > 0.5, header["anonymized"]) == (True, True)
    with offline_camera("smile", "lab") as rig:
        rig.show_scene(Still(Image.open(ADMIRAL).crop((90, 19, 437, 366)), colour=False))
        assert rig.take().predictions["smiling"] < 0.5
    assert np.load(tmp_path / "out/face.evidence.npy").shape == (first_manifest("smile").patterns,)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Noise in which the left half is brighter when `lit`, and the top half when `kind` is b."""
    folder, rng, rows = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), []
    for number, (lit, kind) in enumerate(rng.integers(2, size=(300, 2))):
        pixels = rng.integers(60, 120, (64, 64), np.uint8)
        pixels[:, :32] += np.uint8(40 * lit)
        pixels[:32] += np.uint8(40 * kind)
        Image.fromarray(pixels).save(folder / f"é {number}.png")
        rows.append(f"é {number}.png,{lit},{'ab'[kind]}\n")
    (folder / "labels.csv").write_text("file,lit,kind\n" + "".join(rows), "utf-8")
    return folder


SAVINGS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "words": lambda text: text.replace(",1,", ",TRUE,").replace(",0,", ", no ,").replace("lit", "Lit"),
    "decimals": lambda text: text.replace(",1,", ",1.00,").replace(",0,", ',"0,00",'),
    "empty cells": lambda text: text.replace("\n", ",,\n") + ",,,,\n\n",
    "sorted": lambda text: "".join([text[:14], *sorted(text[14:].splitlines(keepends=True), reverse=True)]),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, photos, saving):
    (table := tmp_path / "t.csv").write_bytes(SAVINGS[saving]((photos / "labels.csv").read_text("utf-8")).encode())
    clean, saved = (own_splits(photos, path, "lit", "kind") for path in (photos / "labels.csv", table))
    assert saved.label == "lit"
    assert (saved.train.checksum, saved.test.checksum) == (clean.train.checksum, clean.test.checksum)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text.encode("cp1252"), "save it as UTF-8"),
        (lambda text: text.replace("lit", "light").encode(), "one column 'lit'"),
        (lambda text: (text + "é 0.png,1,a").encode(), "line 2 too"),
        (lambda text: (text + "absent.png,1,a").encode(), "line 302.*no file 'absent.png'"),
        (lambda text: text.replace(",1,", ",,", 1).encode(), "'lit' is empty"),
        (lambda text: text.replace(",a", ",c", 1).encode(), "two classes"),
        (lambda text: b"", "one column"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, photos, spoil, words):
    (table := tmp_path / "t.csv").write_bytes(spoil((photos / "labels.csv").read_text("utf-8")))
    with pytest.raises(InputError, match=words):
        own_splits(photos, table, "lit", "kind")


@needs_extras
def test_a_users_own_task_is_trained_measured_and_recorded(tmp_path, photos, data):
    own, bundle = ("--images", photos, "--csv", photos / "labels.csv"), tmp_path / "mine"
    train = ("train", *own, "--wanted", "lit", "--sensitive", "kind", "--task-steps", 150, "--out", bundle)
    assert spid(*train, cwd=tmp_path).returncode == 0
    assert first_manifest(str(bundle)).evidence_auc is None
    judging = ("--data", data, "--judge", data / "judge.onnx", "--attack-steps", 20)
    figures = spid_json("eval", *own, *judging, "--model", bundle, "--record", cwd=tmp_path)
    assert figures["wanted_accuracy"]["value"] == 1
    aucs = [figure["value"] for name, figure in figures.items() if name.startswith("auc_")]
    assert (len(aucs), first_manifest(str(bundle)).evidence_auc) == (8, max(aucs))
    assert_refused(spid("eval", *own, "--model", bundle, "--study", "lfw", cwd=tmp_path), "not for this kind")


@needs_extras
@pytest.mark.parametrize(("method", "analyser"), [("gap", "vgg11"), ("siamese", "mobilenetv2")])
def test_the_papers_methods_train_a_kernel_that_least_squares_undoes(tmp_path, photos, method, analyser):
    from contextlib import ExitStack

    from spid_tools.eval.evaluation import Evaluation
    from spid_tools.eval.tasks import TaskStudies
    from spid_tools.train.recipe import Run
    from spid_tools.train.task_recipe import Plan, train_task

    splits, run = own_splits(photos, photos / "labels.csv", "lit", "kind"), Run(tmp_path, tmp_path / "kernel")
    train_task(splits, Plan(method, analyser, steps=3), run)
    with ExitStack() as stack:
        lab = Evaluation(load_config(model=str(run.out), rig="ideal"), None, tmp_path, stack, limit=12, attack_steps=90)
        figures = TaskStudies(lab, first_manifest(str(run.out)), splits).task(lab).figures
        kernel = lab.offline.camera.bundle.networks["optics"]()
    assert 0 <= kernel.min() < kernel.max() <= 1
    assert 16 < np.count_nonzero(kernel) < kernel.size
    assert figures["attacker_least_squares"]["value"] == 1


@needs_extras
def test_the_inverse_siamese_loss_prefers_features_that_ignore_the_sensitive_label():
    import torch

    from spid_tools.train.task_recipe import inverse_siamese_loss

    labels, noise = torch.arange(32) % 2, torch.randn(32, 50, generator=torch.Generator().manual_seed(0))
    assert inverse_siamese_loss(noise + 3 * labels[:, None], labels) > 1.5 * inverse_siamese_loss(noise, labels)
