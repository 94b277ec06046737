"""Runs ONNX models so that no error, hang or nonsense gets past."""

import os
import threading
import time
import weakref
from concurrent.futures import Future, wait
from contextlib import suppress
from importlib.metadata import distributions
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


def _cuda_libraries_present() -> bool:
    """PyTorch brings only some of those that the `gpu` extra does."""
    return all(next(iter(distributions(name=name)), None) for name in ("nvidia-cudnn-cu13", "nvidia-curand"))


def refuse_mixed_install() -> None:
    """The CPU and GPU distributions share their files, so that having both breaks either."""
    if all(next(iter(distributions(name=name)), None) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise InputError(
            "onnxruntime and onnxruntime-gpu are both installed and overwrite each other; "
            "uninstall both, then install onnxruntime-gpu"
        )


def open_session(model: bytes, provider: Provider, threads: int) -> ort.InferenceSession:
    """Load a model. `auto` tries CUDA where the `gpu` extra is installed; `cuda` insists on it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")  # workers spin only during a run
    session = None
    if _CUDA in ort.get_available_providers() and (
        provider == "cuda" or (provider == "auto" and _cuda_libraries_present())
    ):
        ort.preload_dlls()
        cuda = {"use_tf32": 0}  # thresholds steer the loop, so keep full precision
        with suppress(Exception):  # a model with a loop, or with a node that CUDA lacks, cannot be a graph
            session = ort.InferenceSession(model, options, [(_CUDA, cuda | {"enable_cuda_graph": 1}), _CPU])
        session = session or ort.InferenceSession(model, options, [(_CUDA, cuda), _CPU])
    session = session or ort.InferenceSession(model, options, [_CPU])
    session.disable_fallback()
    if provider == "cuda" and _CUDA not in session.get_providers():
        raise InputError(
            'CUDA was asked for but did not load; install the "gpu" extra and an NVIDIA driver, '
            'or set runtime.provider = "cpu"'
        )
    return session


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

    def __call__(self, **inputs: Floats) -> Floats:
        """Run on one sample. Inputs and output leave out the batch axis.

        Raises:
            CaptureError: If the model fails in any way.
        """
        if self._done and not self._done.done():
            raise self.fault("is still stuck in an earlier call")
        start_s = time.perf_counter()
        timeout_s = _CUDA_WARM_UP_S if self.provider == "cuda" and not self._done else self._timeout_s
        feed: dict[str, Floats] = {
            name: np.ascontiguousarray(value[None], np.float32) for name, value in inputs.items()
        }
        options, self._done = ort.RunOptions(), Future()
        try:
            self._jobs.put((feed, options, self._done))
            result = self._done.result(timeout_s)
        except TimeoutError:
            raise self.fault(f"gave no answer in {timeout_s:g} s") from None
        finally:
            # After an interrupt too, for a process that exits in the middle of a run aborts.
            options.terminate = True
            wait([self._done], _TERMINATING_S)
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
