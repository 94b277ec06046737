"""Runs ONNX models so that no error, hang or nonsense gets past."""

import os
import threading
from importlib.metadata import distributions
from typing import Literal

import numpy as np

from spid.arrays import Floats
from spid.errors import CaptureError, Cause, InputError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import

import onnxruntime as ort

Provider = Literal["auto", "cpu", "cuda"]
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_WARM_UP_S, _TERMINATING_S = 25, 2


def _cuda_libraries_present() -> bool:
    return any(next(iter(distributions(name=name)), None) for name in ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12"))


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
    providers: list[object] = [_CPU]
    if _CUDA in ort.get_available_providers() and (
        provider == "cuda" or (provider == "auto" and _cuda_libraries_present())
    ):
        ort.preload_dlls()
        providers.insert(0, (_CUDA, {"use_tf32": 0}))  # thresholds steer the loop, so keep full precision
    session = ort.InferenceSession(model, options, providers)
    session.disable_fallback()
    if provider == "cuda" and _CUDA not in session.get_providers():
        raise InputError(
            'CUDA was asked for but did not load; install the "gpu" extra and an NVIDIA driver, '
            'or set runtime.provider = "cpu"'
        )
    return session


class Network:
    """One model with one output, which is always finite, of the expected shape and on time."""

    def __init__(self, name: str, session: ort.InferenceSession, shape: tuple[int, ...], timeout_s: float) -> None:
        self.name = name
        self.provider = "cuda" if _CUDA in session.get_providers() else "cpu"
        self._session = session
        self._shape = shape
        self._timeout_s = timeout_s
        self._finished: threading.Event | None = None

    def __call__(self, **inputs: Floats) -> Floats:
        """Run on one sample. Inputs and output leave out the batch axis.

        Raises:
            CaptureError: If the model fails in any way.
        """
        if self._finished and not self._finished.is_set():
            raise self.fault("is still stuck in an earlier call")
        timeout_s = _CUDA_WARM_UP_S if self.provider == "cuda" and not self._finished else self._timeout_s
        feed = {name: np.ascontiguousarray(value[None], np.float32) for name, value in inputs.items()}
        options, finished = ort.RunOptions(), threading.Event()
        results: list[object] = []

        def run() -> None:
            try:
                results.append(self._session.run(None, feed, options)[0])
            except Exception as error:
                results.append(error)
            finished.set()

        self._finished = finished
        try:
            threading.Thread(target=run, name=self.name, daemon=True).start()
            if not finished.wait(timeout_s):
                raise self.fault(f"gave no answer in {timeout_s:g} s")
        finally:
            # After an interrupt too, for a process that exits in the middle of a run aborts.
            options.terminate = True
            finished.wait(_TERMINATING_S)
        result = results[0]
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
