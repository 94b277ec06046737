"""Models that misbehave, and bundles that are damaged."""

import json
import shutil

import numpy as np
import pytest
from helpers import (
    COFFEE,
    assert_refused,
    constant_model,
    make_bundle,
    offline_camera,
    onnx_model,
    random_pixels,
    spid,
    still,
)
from onnx import TensorProto, helper

from spid import CameraSilentError, Subscriber
from spid.bundles.loading import bundle_folder, load_bundle
from spid.bundles.manifests import LADDER_SIGNATURES as SIGNATURES
from spid.core.config import Runtime
from spid.core.errors import CaptureError, Cause, InputError
from spid.testing import free_endpoint


def raising(role):
    shape = [helper.make_node("Shape", [next(iter(SIGNATURES[role].inputs))], ["shape"])]
    size = [helper.make_node("ReduceSum", [next(iter(SIGNATURES[role].inputs))], ["sum"], keepdims=0)]
    index = [
        helper.make_node("Cast", ["sum"], ["small"], to=TensorProto.INT64),
        helper.make_node("Add", ["small", "far"], ["index"]),
    ]
    gather = helper.make_node("Gather", ["table", "index"], ["out"])
    return onnx_model(role, [*shape, *size, *index, gather], far=np.int64(10**9), table=np.zeros(2, np.float32))


def hanging(role):
    name = next(iter(SIGNATURES[role].inputs))
    kinds = {"n": TensorProto.INT64, "go": TensorProto.BOOL, "x": TensorProto.FLOAT}
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["go_on"]), helper.make_node("Sin", ["x"], ["x_on"])],
        "for ever",
        [helper.make_tensor_value_info(value, kind, None if value == "x" else []) for value, kind in kinds.items()],
        [helper.make_tensor_value_info(f"{value}_on", kinds[value], None) for value in ("go", "x")],
    )
    return onnx_model(role, [helper.make_node("Loop", ["", "yes", name], ["out"], body=body)], yes=np.array(True))


MISBEHAVIOURS = {
    "raised": raising,
    "gave no answer": hanging,
    "NaN": lambda role: constant_model(role, np.full(SIGNATURES[role].output, np.nan)),
    "of shape": lambda role: constant_model(role, np.zeros((1, 7, 7))),
}


@pytest.mark.parametrize("role", ["apg", "reconstructor"])
@pytest.mark.parametrize("words", MISBEHAVIOURS)
def test_a_failing_model_halts_the_dmd(tmp_path, mocker, role, words):
    model = make_bundle(tmp_path, **{role: MISBEHAVIOURS[words](role)})
    with offline_camera(model, rate=0.03, runtime={"model_timeout_s": 1}) as rig:
        rig.show_scene(still(random_pixels()))
        evidence, halt = rig.gather_evidence(), mocker.spy(rig.simulator.board, "halt")
        with pytest.raises(CaptureError, match=f"{role} .*{words}") as raised:
            rig.take()
        assert raised.value.cause == Cause.MODEL
        assert halt.called
        assert rig.simulator.board.is_dark
        assert role != "apg" or evidence.pitches().min() == 32


def test_a_daemon_with_a_failing_model_publishes_nothing_and_gives_up(tmp_path):
    model, endpoint = make_bundle(tmp_path, apg=MISBEHAVIOURS["NaN"]("apg")), free_endpoint()
    with Subscriber(endpoint) as frames:
        assert_refused(spid("run", "--sim", COFFEE, "--model", model, "--endpoint", endpoint), "NaN", status=1)
        with pytest.raises(CameraSilentError):
            frames.receive(0.1)


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


DAMAGES = {
    "checksum": lambda folder: (folder / "apg.onnx").write_bytes((folder / "apg.onnx").read_bytes()[:-1] + b"?"),
    "is missing": lambda folder: (folder / "reconstructor.onnx").unlink(),
    "syntax": lambda folder: (folder / "manifest.json").write_text("{"),
    "version": lambda folder: edit_manifest(folder, lambda m: m.update(version=2)),
    "networks.apg must have": lambda folder: edit_manifest(folder, lambda m: m["networks"].pop("apg")),
    "thresholds.fill": lambda folder: edit_manifest(folder, lambda m: m["thresholds"].update(fill=float("nan"))),
    "apg.file": lambda folder: edit_manifest(folder, lambda m: m["networks"]["apg"].update(file="../apg.onnx")),
    "ONNX Runtime can load": lambda folder: make_bundle(folder, apg=b"not a model"),
    "are expected": lambda folder: make_bundle(folder, apg=constant_model("planner", np.zeros(1))),
}


@pytest.mark.parametrize("words", DAMAGES)
def test_a_damaged_bundle_is_refused(tmp_path, stand_in, words):
    DAMAGES[words](folder := shutil.copytree(stand_in, tmp_path / "bundle"))
    with pytest.raises(InputError, match=words):
        load_bundle(str(folder), Runtime())


def test_the_daemon_refuses_a_damaged_bundle_at_start(tmp_path):
    DAMAGES["checksum"](folder := shutil.copytree(bundle_folder("face"), tmp_path / "face"))
    assert_refused(spid("run", "--sim", COFFEE, "--model", folder), "damaged")


def test_asking_for_cuda_never_gives_the_cpu(stand_in):
    try:
        outcome = load_bundle(stand_in, Runtime(provider="cuda")).provider
    except InputError as error:
        outcome = str(error)
    assert outcome == "cuda" or "CUDA was asked for" in outcome
