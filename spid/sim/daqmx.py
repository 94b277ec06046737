"""A stand-in for the NI-DAQmx driver, beneath the real `nidaqmx` package. It models an M-, X- or S-series device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NoReturn

import nidaqmx.utils
import numpy as np
from nidaqmx.constants import AcquisitionType, Edge, FillMode, TaskMode
from nidaqmx.error_codes import DAQmxErrors as Code
from nidaqmx.errors import DaqError

from spid.core.arrays import Floats
from spid.core.clock import Clock
from spid.core.config import Fault
from spid.sim.board import Board
from spid.sim.tiles import Showing

_CONVERSION_S = 4e-6
_DEFAULT_SETTLING_S = 10e-6  # what the driver adds between inputs unless the convert rate is set
_RANGES_V = (0.2, 1, 5, 10)
_DELIVERY_S, _LATE_DELIVERY_S, _LATE_CHUNK_S = 3e-3, 20e-3, 8e-3
_SERIES = {"m": ("USB-6221 (simulated)", 2), "x": ("PCIe-6323 (simulated)", 4), "s": ("PCI-6143 (simulated)", 2)}
_TERMINALS = {f"pfi{n}" for n in range(16)} | {"ctr0internaloutput"}
_INPUTS = {f"ai{n}" for n in range(16)}
_DEVICE_NAMES, _PRODUCT, _COUNTERS, _SINGLE_RATE, _MULTI_RATE, _RANGES = 0x193B, 0x631, 0x2325, 0x298C, 0x298D, 0x2990
_SIMULTANEOUS = 0x298F
_TASK_NAME, _AVAILABLE, _AUTO_START, _BUFFER, _CONVERT_RATE, _RETRIGGERABLE = (
    0x1276,
    0x1223,
    0x1826,
    0x186C,
    0x1848,
    0x190F,
)

_select_vendor_interpreter = nidaqmx.utils._select_interpreter


def _select_interpreter(grpc_options: Any = None, interpreter: Any = None) -> Any:
    """`nidaqmx` passes its options on to this private function. Only a simulator given as those is substituted."""
    if isinstance(grpc_options, SimulatedDaqmx):
        return grpc_options
    return _select_vendor_interpreter(grpc_options, interpreter)


def _fail(code: Code) -> NoReturn:
    raise DaqError(code.name.replace("_", " ").capitalize(), code.value)


@dataclass
class _Task:
    name: str = ""
    multiplexed: bool = True
    inputs: list[str] = field(default_factory=list)
    range_v: float = 10
    pulse_s: tuple[float, float] | None = None  # a counter's low and high times
    rate: float = 0
    clock: tuple[str, int] | None = None  # terminal and edge
    trigger: tuple[str, int] | None = None
    finite: bool = True
    samples: int = 0
    settings: dict[int, float] = field(default_factory=dict)
    reserved: bool = False
    running: bool = False
    error: Code | None = None
    volts: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    arrivals_s: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def conversion_s(self) -> float:
        """From one input's conversion to the next's."""
        if not self.multiplexed:
            return 0
        padded = _CONVERSION_S + _DEFAULT_SETTLING_S * (len(self.inputs) > 1)
        return 1 / self.settings[_CONVERT_RATE] if _CONVERT_RATE in self.settings else padded


class SimulatedDaqmx:
    """The driver's functions, as `nidaqmx` calls them. Pass the object wherever `nidaqmx` takes `grpc_options`."""

    session_name = ""

    def __init__(self, name: str, series: str, synch: str, adc_bits: int, board: Board, clock: Clock) -> None:
        nidaqmx.utils._select_interpreter = _select_interpreter
        self.tasks: dict[int, _Task] = {}
        self.resting_volts: Callable[[str], float] = lambda name: 0.0
        self._name, self._series, self._synch, self._adc_bits = name, series, synch.lower(), adc_bits
        self._board, self._faults, self._clock = board, board.faults, clock
        self._handles = count(1)
        self._was_unplugged = False

    def suffer(self, fault: Fault) -> None:
        """A fault begins."""
        self._was_unplugged |= fault == Fault.UNPLUG_DAQ
        errors = {Fault.UNPLUG_DAQ: Code.RUNTIME_ABORTED_ROUTING, Fault.OVERRUN: Code.INPUT_FIFO_OVERFLOW_2}
        for task in self.tasks.values():
            if task.running:
                task.error = errors.get(fault, task.error)

    def acquire(self, showing: Showing, sample: Callable[[str, Floats], Floats]) -> None:
        """Act on a showing's synch pulses. `sample` gives an input's volts at offsets into each pattern."""
        task = next((task for task in self.tasks.values() if task.running and task.inputs and not task.error), None)
        offsets_s = self._offsets(task, showing.synch_s) if task else None
        if task is None or offsets_s is None or Fault.SYNCH_CABLE in self._faults:
            return
        busy_s = offsets_s[-1] - offsets_s[0] + max(len(task.inputs) * task.conversion_s, _CONVERSION_S)
        if len(offsets_s) == 1 and busy_s > showing.period_s:
            task.error = Code.ADC_OVERRUN
            return
        pulses = np.arange(0, len(showing.starts_s), math.ceil(busy_s / showing.period_s))  # a burst ignores pulses
        if self._faults.spend(Fault.MISSED_PULSE):
            pulses = pulses[1:]
        if self._faults.spend(Fault.EXTRA_PULSE):
            pulses = np.r_[0, pulses]
        volts = np.stack(
            [sample(name, offsets_s + n * task.conversion_s)[pulses] for n, name in enumerate(task.inputs)]
        )
        if self._adc_bits:
            step_v = 2 * task.range_v / 2**self._adc_bits
            volts = np.rint(volts / step_v) * step_v
        taken_s = np.add.outer(showing.starts_s[pulses], offsets_s).ravel()
        arrivals_s = taken_s + _DELIVERY_S
        if Fault.LATE_DELIVERY in self._faults:
            arrivals_s = (taken_s + _LATE_DELIVERY_S) // _LATE_CHUNK_S * _LATE_CHUNK_S
        task.volts = np.hstack([task.volts, volts.clip(-task.range_v, task.range_v).reshape(len(volts), -1)])
        task.arrivals_s = np.maximum.accumulate(np.r_[task.arrivals_s, arrivals_s])
        if len(task.arrivals_s) > task.settings.get(_BUFFER, task.samples):
            task.error = Code.SAMPLES_NO_LONGER_AVAILABLE

    def _offsets(self, task: _Task, synch_s: float) -> Floats | None:
        """When, after each pulse begins, the task scans its inputs; `None` if the pulses do not reach it."""
        source, spacing_s, samples, lead_s = task.clock, 0.0, 1, 0.0
        if task.clock is None:
            source, spacing_s, samples = task.trigger, 1 / task.rate, task.samples
        elif task.clock[0].startswith("ctr"):
            task = next((other for other in self.tasks.values() if other.running and other.pulse_s), _Task())
            low_s, high_s = task.pulse_s or (0, 0)
            source, spacing_s, samples, lead_s = task.trigger, low_s + high_s, task.samples, low_s
        if not source or source[0] != self._synch or not (task.clock or task.settings.get(_RETRIGGERABLE)):
            return None
        result: Floats = synch_s * (source[1] == Edge.FALLING.value) + lead_s + spacing_s * np.arange(samples)
        return result

    def _present(self, device: str) -> None:
        self._board.catch_up()
        if device != self._name:
            _fail(Code.INVALID_DEVICE_ID)
        if Fault.UNPLUG_DAQ in self._faults:
            _fail(Code.DEV_CANNOT_BE_ACCESSED)

    def _task(self, handle: int, idle: bool = False, current: bool = True) -> _Task:
        self._board.meet_faults()
        if current:
            self._board.catch_up()
        if handle not in self.tasks:
            _fail(Code.INVALID_TASK)
        task = self.tasks[handle]
        if task.error:
            _fail(task.error)
        if idle and task.running:
            _fail(Code.ATTRIBUTE_NOT_SETTABLE_WHEN_TASK_RUNNING)
        return task

    def _terminal(self, path: str, edge: int) -> tuple[str, int]:
        device, _, terminal = path.lower().rpartition("/")
        if device != f"/{self._name.lower()}" or terminal not in _TERMINALS:
            _fail(Code.INVALID_ROUTING_SOURCE_TERMINAL_NAME_ROUTING)
        return terminal, edge

    def _set(self, handle: int, attribute: int, value: float) -> None:
        if attribute not in (_AUTO_START, _BUFFER, _CONVERT_RATE, _RETRIGGERABLE):
            raise NotImplementedError(f"the simulator does not model attribute {attribute:#x}")
        task = self._task(handle, idle=True)
        if attribute == _CONVERT_RATE and not task.multiplexed:
            _fail(Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT)
        task.settings[attribute] = value

    set_read_attribute_bool = set_buffer_attribute_uint32 = set_timing_attribute_double = set_trig_attribute_bool = _set

    def get_system_info_attribute_string(self, attribute: int) -> str:
        self._board.catch_up()
        return {_DEVICE_NAMES: "" if Fault.UNPLUG_DAQ in self._faults else self._name}[attribute]

    def _get_device_attribute(self, device: str, attribute: int) -> Any:
        self._present(device)
        if self._was_unplugged and attribute in (_SINGLE_RATE, _MULTI_RATE):  # as reported of a USB-6212
            _fail(Code.DEV_CANNOT_BE_ACCESSED)
        product, counters = _SERIES[self._series]
        return {
            _SIMULTANEOUS: self._series == "s",
            _PRODUCT: product,
            _COUNTERS: ", ".join(f"{device}/ctr{n}" for n in range(counters)),
            _SINGLE_RATE: 1 / _CONVERSION_S,
            _MULTI_RATE: 1 / _CONVERSION_S,
            _RANGES: [float(sign * volts) for volts in _RANGES_V for sign in (-1, 1)],
        }[attribute]

    get_device_attribute_string = get_device_attribute_bool = _get_device_attribute
    get_device_attribute_double = get_device_attribute_double_array = _get_device_attribute

    def create_task(self, session_name: str) -> tuple[int, bool]:
        if any(task.name == session_name for task in self.tasks.values()):
            _fail(Code.DUPLICATE_TASK)
        handle = next(self._handles)
        self.tasks[handle] = _Task(session_name or f"_unnamedTask<{handle}>", multiplexed=self._series != "s")
        return handle, True

    def get_task_attribute_string(self, handle: int, attribute: int) -> str:
        return {_TASK_NAME: self.tasks[handle].name}[attribute]

    def hash_task_handle(self, handle: int) -> int:
        return handle

    def internal_get_last_created_chan(self) -> None:
        return None

    def create_ai_voltage_chan(
        self, handle: int, path: str, _: str, wiring: int, low: float, high: float, *rest: Any
    ) -> None:
        task, (device, _, terminal) = self._task(handle, idle=True), path.partition("/")
        self._present(device)
        if terminal.lower() not in _INPUTS:
            _fail(Code.PHYSICAL_CHAN_DOES_NOT_EXIST)
        if max(high, -low) > _RANGES_V[-1]:
            _fail(Code.INVALID_ATTRIBUTE_VALUE)
        task.inputs.append(terminal)
        task.range_v = min(volts for volts in _RANGES_V if volts >= max(high, -low))

    def create_co_pulse_chan_time(self, handle: int, path: str, *settings: Any) -> None:
        self._present(path.partition("/")[0])
        low_s, high_s = settings[-2:]
        if min(low_s, high_s) < 25e-9:
            _fail(Code.INVALID_ATTRIBUTE_VALUE)
        self._task(handle, idle=True).pulse_s = low_s, high_s

    def cfg_samp_clk_timing(self, handle: int, rate: float, source: str, edge: int, mode: int, samples: int) -> None:
        self.cfg_implicit_timing(handle, mode, samples)
        task = self.tasks[handle]
        task.rate, task.clock = rate, self._terminal(source, edge) if source else None

    def cfg_implicit_timing(self, handle: int, mode: int, samples: int) -> None:
        task = self._task(handle, idle=True)
        task.finite, task.samples = mode == AcquisitionType.FINITE.value, samples

    def cfg_dig_edge_start_trig(self, handle: int, source: str, edge: int) -> None:
        self._task(handle, idle=True).trigger = self._terminal(source, edge)

    def task_control(self, handle: int, action: int) -> None:
        """Settings are checked, and hardware is reserved, only when a task is committed."""
        task = self._task(handle)
        self._present(self._name)
        if action != TaskMode.TASK_COMMIT.value:
            raise NotImplementedError("the simulator models only committing")
        if task.inputs:
            if task.settings.get(_RETRIGGERABLE) and self._series != "x":
                _fail(Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT)
            fastest_s = task.conversion_s if _CONVERT_RATE in task.settings else _CONVERSION_S
            scan_s = fastest_s * (len(task.inputs) if task.multiplexed else 1)
            too_fast = fastest_s < _CONVERSION_S * 0.999 or task.rate * scan_s > 1.001
            if too_fast or (task.finite and task.samples < 2):
                _fail(Code.INVALID_ATTRIBUTE_VALUE)
        if any(o.reserved and o is not task and bool(o.inputs) == bool(task.inputs) for o in self.tasks.values()):
            _fail(Code.PAL_RESOURCE_RESERVED)
        task.reserved = True

    def start_task(self, handle: int) -> None:
        self.task_control(handle, TaskMode.TASK_COMMIT.value)
        task = self.tasks[handle]
        task.running, task.volts = True, np.zeros((len(task.inputs), 0))

    def clear_task(self, handle: int) -> None:
        self._board.catch_up()
        del self.tasks[handle]

    def get_read_attribute_uint32(self, handle: int, attribute: int) -> int:
        return {_AVAILABLE: int(np.searchsorted(self._task(handle).arrivals_s, self._clock.now(), "right"))}[attribute]

    def read_analog_f64(
        self, handle: int, samples: int, timeout_s: float, fill: int, out: Floats
    ) -> tuple[Floats, int]:
        task, deadline_s = self._task(handle, current=False), self._clock.now() + timeout_s
        if out.dtype != np.float64 or not out.flags.c_contiguous or fill != FillMode.GROUP_BY_CHANNEL.value:
            raise TypeError("the array must be C-contiguous float64, grouped by channel")
        if out.size < samples * len(task.inputs):
            _fail(Code.READ_BUFFER_TOO_SMALL)
        if not task.running:
            raise NotImplementedError("the simulator does not model reading a stopped task")
        if not task.clock and not task.trigger:  # free-running, which is modelled only for mirrors at rest
            self._clock.sleep(samples / task.rate)
            self._task(handle)
            out.reshape(len(task.inputs), -1)[:] = [[self.resting_volts(name)] for name in task.inputs]
            return out, samples
        offsets_s = self._offsets(task, 0)
        while (missing := samples - len(task.arrivals_s)) > 0 and self._clock.now() < deadline_s:
            pulses = math.ceil(missing / (1 if offsets_s is None else len(offsets_s)))
            self._clock.sleep(min(self._board.time_of(pulses), deadline_s) - self._clock.now() + 1e-8)
            self._task(handle)
        ready_s = math.inf if missing > 0 else task.arrivals_s[samples - 1]
        self._clock.sleep(min(ready_s, deadline_s) - self._clock.now())
        if ready_s > deadline_s:
            _fail(Code.SAMPLES_NOT_YET_AVAILABLE)
        out.reshape(len(task.inputs), -1)[:, :samples] = task.volts[:, :samples]
        task.volts, task.arrivals_s = task.volts[:, samples:], task.arrivals_s[samples:]
        return out, samples
