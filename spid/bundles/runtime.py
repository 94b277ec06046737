"""Runs ONNX models so that no error, hang or nonsense gets past."""

import os
import threading
import time
import weakref
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import redirect_stdout, suppress
from importlib.metadata import distributions
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

import numpy as np

from spid.core.arrays import Floats
from spid.core.errors import CaptureError, Cause, InputError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import

import onnxruntime as ort

Provider = Literal["auto", "cpu", "cuda"]
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_WARM_UP_S, _TERMINATING_S = 25, 2
_FATAL = 4  # the level to log from; failures arrive as exceptions
# An NVIDIA driver makes one of these: on Linux, in a container, under WSL, and on Windows.
_DRIVER_PATHS = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg", "$SYSTEMROOT/System32/nvcuda.dll")


def refuse_mixed_install() -> None:
    """The CPU and GPU distributions share their files, so that having both breaks either."""
    if all(next(iter(distributions(name=name)), None) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise InputError(
            "onnxruntime and onnxruntime-gpu are both installed and overwrite each other; "
            "uninstall both, then install onnxruntime-gpu"
        )


def open_session(model: bytes, provider: Provider, threads: int) -> ort.InferenceSession:
    """Load a model. `auto` tries CUDA where there is an NVIDIA driver, and says nothing if it fails; `cuda` insists."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL
    options.add_session_config_entry("session.force_spinning_stop", "1")  # workers spin only during a run
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")  # and leave the capture its core
    # Loading CUDA's libraries takes 200 MB, which a machine without a driver is spared.
    has_driver = any(Path(os.path.expandvars(path)).exists() for path in _DRIVER_PATHS)
    if (provider == "cuda" or (provider == "auto" and has_driver)) and (session := _cuda_session(model, options)):
        return session
    session = ort.InferenceSession(model, options, [_CPU], enable_fallback=0)
    if provider == "cuda":  # and the model is not at fault
        raise InputError(
            'CUDA was asked for but did not load; install the "gpu" extra and an NVIDIA driver, '
            'or set runtime.provider = "cpu"'
        )
    return session


def _cuda_session(model: bytes, options: ort.SessionOptions) -> ort.InferenceSession | None:
    if _CUDA not in ort.get_available_providers():
        return None
    ort.set_default_logger_severity(_FATAL)
    with redirect_stdout(None):  # it prints the libraries that it misses
        ort.preload_dlls()
    for as_graph in (1, 0):  # a model with a loop, or with a node that CUDA lacks, cannot be a graph
        cuda = {"use_tf32": 0, "enable_cuda_graph": as_graph}  # thresholds steer the loop, so keep full precision
        with suppress(Exception):
            session = ort.InferenceSession(model, options, [(_CUDA, cuda), _CPU], enable_fallback=0)
            return session if _CUDA in session.get_providers() else None
    return None


_Job = tuple[dict[str, Floats], ort.RunOptions, Future[object]]


def _serve(session: ort.InferenceSession, device: str, jobs: SimpleQueue[_Job | None]) -> None:
    """Run each job through the same buffers on the same thread, as a CUDA graph needs."""
    binding, buffers = session.io_binding(), dict[str, ort.OrtValue]()
    binding.bind_output(session.get_outputs()[0].name, device)
    for feed, options, done in iter(jobs.get, None):
        try:
            for name, value in feed.items():
                if name in buffers:
                    buffers[name].update_inplace(value)
                else:
                    buffers[name] = ort.OrtValue.ortvalue_from_numpy(value.copy(), device)
                    binding.bind_ortvalue_input(name, buffers[name])
            session.run_with_iobinding(binding, options)
            done.set_result(np.array(binding.copy_outputs_to_cpu()[0]))
        except Exception as error:
            done.set_result(error)


class Network:
    """One model with one output, which is always finite, of the expected shape and on time.

    Attributes:
        busy_s: The time that its calls have taken.
    """

    def __init__(self, name: str, session: ort.InferenceSession, shape: tuple[int, ...], timeout_s: float) -> None:
        self.name = name
        self.provider = "cuda" if _CUDA in session.get_providers() else "cpu"
        self.busy_s = 0.0
        self._shape = shape
        self._timeout_s = timeout_s
        self._done: Future[object] | None = None
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        arguments = session, self.provider, self._jobs
        threading.Thread(target=_serve, args=arguments, name=f"spid-model-{name}", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def warm_up(self, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        """Run once on zeros, and tell whether that gave anything but an error. Later calls judge the answers.

        On CUDA the first run is slow and captures a graph, during which no other thread may use the GPU.
        """
        try:
            zeros: dict[str, Floats] = {name: np.zeros(shape) for name, shape in shapes.items()}
            return not isinstance(self._run(zeros, _CUDA_WARM_UP_S), Exception)
        except CaptureError:
            return False

    def __call__(self, **inputs: Floats) -> Floats:
        """Run on one sample. Inputs and output leave out the batch axis.

        Raises:
            CaptureError: If the model fails in any way.
        """
        start_s = time.perf_counter()
        try:
            result = self._run(inputs, self._timeout_s)
        finally:
            self.busy_s += time.perf_counter() - start_s
        if isinstance(result, Exception):
            # Only the kind: a runtime's message may quote values, and those come from readings.
            raise self.fault(f"raised {type(result).__name__}")
        if not isinstance(result, np.ndarray) or result.shape != (1, *self._shape) or result.dtype != np.float32:
            given = f"{result.dtype} {list(result.shape)}" if isinstance(result, np.ndarray) else "no tensor"
            raise self.fault(f"did not return float32 of shape {[1, *self._shape]}, but {given}")
        if not np.isfinite(result).all():
            raise self.fault("returned NaN or infinity")
        sample: Floats = result[0]
        return sample

    def fault(self, what: str) -> CaptureError:
        """The error for a failure of this model."""
        return CaptureError(Cause.MODEL, f"the model {self.name} {what}")

    def _run(self, inputs: Mapping[str, Floats], timeout_s: float) -> object:
        """The model's answer, or the error that it raised."""
        if self._done and not self._done.done():
            raise self.fault("is still stuck in an earlier call")
        feed: dict[str, Floats] = {
            name: np.ascontiguousarray(value[None], np.float32) for name, value in inputs.items()
        }
        options, self._done = ort.RunOptions(), Future()
        try:
            self._jobs.put((feed, options, self._done))
            return self._done.result(timeout_s)
        except TimeoutError:
            raise self.fault(f"gave no answer in {timeout_s:g} s") from None
        finally:
            # After an interrupt too, for a process that exits in the middle of a run aborts.
            options.terminate = True
            wait([self._done], _TERMINATING_S)
