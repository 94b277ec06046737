"""The choice between CUDA and the CPU, and the warm-up, on a machine with or without a GPU."""

import threading

import numpy as np
import pytest
from helpers import constant_model, make_bundle, offline_camera

from spid.bundles import runtime
from spid.bundles.loading import load_bundle
from spid.bundles.manifests import LADDER_SIGNATURES as SIGNATURES
from spid.core.config import Runtime
from spid.core.errors import CaptureError, Cause


@pytest.fixture
def driver(mocker, tmp_path):
    mocker.patch.object(runtime, "_DRIVER_PATHS", (str(tmp_path),))


class Gpu:
    """Stands in for CUDA on the CPU. A session's first run captures a graph, which any other run would spoil."""

    def __init__(self):
        self.captures = []  # the thread of each
        self.overlaps = 0
        self.lacking = None  # the input of the networks that need a library which is missing
        self._running = 0

    def session(self, model, options):
        session = runtime.ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        run = session.run_with_iobinding

        def run_on_gpu(*arguments):
            if self.lacking in [value.name for value in session.get_inputs()]:
                raise RuntimeError("libcudnn.so.9: cannot open shared object file")
            if (thread := threading.current_thread()) not in self.captures:
                self.captures.append(thread)
                self.overlaps += self._running
            self._running += 1
            run(*arguments)
            self._running -= 1

        session.run_with_iobinding, session.get_providers = run_on_gpu, lambda: ["CUDAExecutionProvider"]
        return session


@pytest.fixture
def gpu(mocker, driver):
    serve = runtime._serve
    mocker.patch.object(runtime, "_serve", lambda session, _, jobs: serve(session, "cpu", jobs))
    mocker.patch.object(runtime, "_cuda_session", (gpu := Gpu()).session)
    return gpu


def test_every_network_is_warm_before_the_first_frame(gpu, stand_in):
    with offline_camera(f"{stand_in}+{stand_in}", rate=0.03, colour=True) as rig:
        warmed = list(gpu.captures)
        rig.take()
        assert rig.camera.bundle.provider == "cuda"
    assert sorted(thread.name for thread in warmed) == sorted(f"spid-model-{role}" for role in [*SIGNATURES, "apg"])
    assert (gpu.captures, gpu.overlaps) == (warmed, 0)


def test_the_cpu_needs_no_warm_up(stand_in, mocker):
    run = mocker.spy(runtime.ort.InferenceSession, "run_with_iobinding")
    assert load_bundle(stand_in, Runtime(provider="cpu")).provider == "cpu"
    assert not run.called


def only_input_of_the_apg():
    others = {name for role, signature in SIGNATURES.items() if role != "apg" for name in signature.inputs}
    return min(SIGNATURES["apg"].inputs.keys() - others)


def test_auto_moves_a_network_that_cuda_cannot_run_to_the_cpu_and_says_so(gpu, stand_in):
    gpu.lacking = only_input_of_the_apg()
    with offline_camera(stand_in, rate=0.03) as rig:
        assert rig.take().header["seq"] == 0
        assert rig.camera.bundle.provider == "cpu+cuda"


@pytest.mark.parametrize("words", ["raised", "NaN"])
def test_a_network_that_fails_its_warm_up_fails_its_frames(gpu, tmp_path, words):
    gpu.lacking = only_input_of_the_apg() if words == "raised" else None
    model = make_bundle(tmp_path, apg=constant_model("apg", np.full(SIGNATURES["apg"].output, np.nan)))
    with offline_camera(model, rate=0.03, runtime={"provider": "cuda"}) as rig:
        with pytest.raises(CaptureError, match=f"apg .*{words}") as raised:
            rig.take()
        assert (raised.value.cause, rig.simulator.board.is_dark) == (Cause.MODEL, True)


def test_auto_is_quiet_whatever_cuda_lacks(driver, stand_in, capfd):
    with offline_camera(stand_in, rate=0.03) as rig:
        assert rig.take().header["seq"] == 0
    assert capfd.readouterr() == ("", "")


def test_without_a_driver_auto_loads_none_of_cuda(stand_in, mocker, tmp_path):
    mocker.patch.object(runtime, "_DRIVER_PATHS", (str(tmp_path / "absent"),))
    preload = mocker.spy(runtime.ort, "preload_dlls")
    assert load_bundle(stand_in, Runtime()).provider == "cpu"
    assert not preload.called
