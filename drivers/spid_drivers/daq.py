"""The driver for an NI DAQ that is clocked by the DMD's synch pulse.

The DMD ends its pulse when the light has settled, and the DAQ acts on that falling edge. So the sample delay works
alike on every model, whichever delays the model itself has.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import nidaqmx
import numpy as np
from nidaqmx.constants import AcquisitionType, Edge, TaskMode, TerminalConfiguration
from nidaqmx.error_codes import DAQmxErrors
from nidaqmx.stream_readers import AnalogMultiChannelReader
from nidaqmx.system import Device, System

from spid.core.arrays import Floats
from spid.core.config import DaqSettings
from spid.core.errors import CaptureError, Cause, SpidError
from spid_drivers.calibration import Timing

Burst = Literal["retrigger", "counter", "none"]
"""How a device takes several samples for one pulse."""

_BUFFER_S = 2
_BUFFER_UNIT = 4096  # patterns; USB devices want a whole number of transfers
_COUNTER_LEAD_S = 1e-6
_ROLES = ("input", "counter")
_UNPLUGGED = "the DAQ is unplugged or unpowered; plug it in again"
_EXPLANATIONS = {
    -200279: (Cause.OVERRUN, "the DAQ's buffer overran; reduce the load on this computer"),
    -200361: (Cause.OVERRUN, "the DAQ's own memory overran; give it a USB controller apart from the DMD's"),
    -200284: (Cause.SYNCH, "the DAQ saw fewer pulses than patterns; check the synch cable and daq.synch"),
    -200019: (Cause.SYNCH, "synch pulses came too close together; shorten or terminate the synch cable"),
    -50103: (Cause.DAQ, "another program holds the DAQ; close it, or `spid run` clears what a killed spid has left"),
    -89120: (Cause.DAQ, "the DAQ has no such terminal; correct daq.synch"),
    -200170: (Cause.DAQ, "the DAQ has no such input; correct the inputs in [daq]"),
    **dict.fromkeys((-88705, -88709, -88710, -201003, -50405), (Cause.DAQ, _UNPLUGGED)),
}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except nidaqmx.errors.DaqNotFoundError, nidaqmx.errors.DaqNotSupportedError:
        raise SpidError(
            "the NI-DAQmx driver is not installed; run `python -m nidaqmx installdriver`, set [daq.remote], "
            "or use --sim for the simulated rig"
        ) from None
    except nidaqmx.errors.DaqError as error:
        other = Cause.DAQ, f"{str(error).splitlines()[0]}; run `spid doctor`"
        cause, text = _EXPLANATIONS.get(error.error_code, other)
        raise CaptureError(cause, f"{text} (NI-DAQmx error {error.error_code})") from None
    except nidaqmx.errors.Error as error:
        raise CaptureError(Cause.DAQ, f"the DAQ cannot be reached ({error}); run `spid doctor`") from None


@dataclass(frozen=True)
class Abilities:
    """What the device says that it can do."""

    name: str
    product: str
    conversion_us: float
    multiplexed: bool  # the inputs share one converter, and take turns
    ranges_v: list[float]
    burst: Burst


class Daq:
    """One device, with one task that runs until a fault. `options` reach a remote or simulated device.

    On NI's gRPC server a task outlives a client that is killed or cut off, and goes on holding the device. So there
    each task is named after the device and its owner, and the next to connect as that owner clears it.
    """

    abilities: Abilities

    def __init__(self, settings: DaqSettings, inputs: Sequence[str], options: object = None) -> None:
        self.inputs = inputs
        self._settings = settings
        self._options = options
        self._tasks: list[nidaqmx.Task] = []
        self._samples = 1
        self._owner = 0
        self._known: dict[tuple[str, str], Abilities] = {}

    @property
    def scan_us(self) -> float:
        """The time that one conversion of every input takes."""
        return self.abilities.conversion_us * (len(self.inputs) if self.abilities.multiplexed else 1)

    def connect(self, owner: int = 0) -> None:
        """Find the device, clear the tasks that were left on it, and ask what it can do.

        `owner` is the serial number of the DMD that the caller holds, which no other running program can hold too.
        Without one, a camera's tasks are left alone.
        """
        self.close()
        self._owner = owner
        with _explained():
            system = System.remote(self._options) if self._options else System.local()
            names, wanted = system.devices.device_names, self._settings.device
            if wanted not in names and (wanted or len(names) != 1):
                raise CaptureError(
                    Cause.DAQ,
                    f"NI-DAQmx lists {', '.join(names)}; set daq.device to the one to use"
                    if names
                    else "NI-DAQmx lists no device; plug it in, and note that NI's USB devices need Windows",
                )
            device = system.devices[wanted or names[0]]
            self._clear_old_tasks(device.name)
            # Once for each model, since a USB device that has been replugged may no longer tell its rates.
            if (key := (device.name, device.product_type)) not in self._known:
                self._known[key] = self._ask(device)
            self.abilities = self._known[key]

    def start(self, timing: Timing) -> None:
        """Start taking `timing.samples` scans for each pulse. Samples of an earlier start are discarded."""
        self.close()
        name, rate = self.abilities.name, 1e6 / timing.interval_us
        buffer = timing.samples * _BUFFER_UNIT * math.ceil(_BUFFER_S * 1e6 / timing.pattern_us / _BUFFER_UNIT)
        with _explained():
            task = self._input_task(name, timing.range_v)
            if timing.samples == 1:
                task.timing.cfg_samp_clk_timing(
                    rate, self._synch(name), Edge.FALLING, AcquisitionType.CONTINUOUS, buffer
                )
            elif self.abilities.burst == "retrigger":
                task.timing.cfg_samp_clk_timing(rate, sample_mode=AcquisitionType.FINITE, samps_per_chan=timing.samples)
                self._trigger_on_each_pulse(task, name)
            else:
                clock = f"/{name}/Ctr0InternalOutput"
                task.timing.cfg_samp_clk_timing(rate, clock, Edge.RISING, AcquisitionType.CONTINUOUS, buffer)
                counter, lead_s = self._new_task(name, "counter"), min(_COUNTER_LEAD_S, 0.5 / rate)
                # Models differ in whether a retrigger waits the initial delay or the low time, so the two are equal.
                counter.co_channels.add_co_pulse_chan_time(
                    f"{name}/ctr0", initial_delay=lead_s, low_time=lead_s, high_time=1 / rate - lead_s
                )
                counter.timing.cfg_implicit_timing(AcquisitionType.FINITE, timing.samples)
                self._trigger_on_each_pulse(counter, name)
            if len(self.inputs) > 1 and self.abilities.multiplexed:
                task.timing.ai_conv_rate = 1e6 / self.abilities.conversion_us
            task.in_stream.input_buf_size = buffer
            self._begin(task, timing.samples)

    def read(self, patterns: int, timeout_s: float) -> Floats:
        """The next samples in volts, `[input, pattern, sample]`."""
        volts = np.empty((len(self.inputs), patterns * self._samples))
        with _explained():
            self._reader.read_many_sample(volts, volts.shape[1], timeout_s)
        return volts.reshape(len(volts), patterns, self._samples)

    def check_drained(self) -> None:
        """Raise if there are samples that no pattern accounts for."""
        with _explained():
            if self._tasks[0].in_stream.avail_samp_per_chan:
                raise CaptureError(Cause.SYNCH, "the DAQ saw more pulses than patterns; shield the synch cable")

    def stream(self, seconds: float) -> Floats:
        """Stream at full rate on the device's own clock, with no synch pulse. Gives each input's mean in volts."""
        self.close()
        rate = 1e6 / self.scan_us
        with _explained():
            task = self._input_task(self.abilities.name, self.abilities.ranges_v[-1])
            task.timing.cfg_samp_clk_timing(
                rate, sample_mode=AcquisitionType.CONTINUOUS, samps_per_chan=int(_BUFFER_S * rate)
            )
            self._begin(task, 1)
        means: Floats = np.mean([self.read(int(rate * seconds / 10), 1 + seconds) for _ in range(10)], axis=(0, 2, 3))
        self.close()
        return means

    def close(self) -> None:
        """Give the device up. Safe to repeat."""
        while self._tasks:
            with suppress(nidaqmx.errors.Error), warnings.catch_warnings():
                warnings.simplefilter("ignore", nidaqmx.errors.DaqWarning)  # a retriggered task is never "done"
                self._tasks.pop().close()

    def _clear_old_tasks(self, name: str) -> None:
        for task_name in {self._task_name(name, role, owner) for role in _ROLES for owner in (0, self._owner)} - {""}:
            self._tasks.append(nidaqmx.Task(task_name, grpc_options=self._options))  # attaches to an old one
        self.close()

    def _ask(self, device: Device) -> Abilities:
        multiplexed = not device.ai_simultaneous_sampling_supported
        rate = device.ai_max_multi_chan_rate if len(self.inputs) > 1 else device.ai_max_single_chan_rate
        ranges_v = sorted({volts for volts in device.ai_voltage_rngs if volts > 0})
        burst: Burst = "counter" if len(device.co_physical_chans.channel_names) >= 2 else "none"
        if self._can_retrigger(device.name, ranges_v[-1], rate / len(self.inputs)):
            burst = "retrigger"
        return Abilities(device.name, device.product_type, 1e6 / rate, multiplexed, ranges_v, burst)

    def _can_retrigger(self, name: str, range_v: float, rate: float) -> bool:
        try:
            task = self._input_task(name, range_v)
            task.timing.cfg_samp_clk_timing(rate, sample_mode=AcquisitionType.FINITE, samps_per_chan=2)
            self._trigger_on_each_pulse(task, name)
            task.control(TaskMode.TASK_COMMIT)
        except nidaqmx.errors.DaqError as error:
            refusals = DAQmxErrors.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT, DAQmxErrors.INVALID_ATTRIBUTE_VALUE
            if error.error_code not in refusals:
                raise
            return False
        finally:
            self.close()
        return True

    def _begin(self, task: nidaqmx.Task, samples: int) -> None:
        self._samples = samples
        task.in_stream.auto_start = False
        self._reader = AnalogMultiChannelReader(task.in_stream)
        self._reader.verify_array_shape = False
        for each in self._tasks:  # the input before the counter that clocks it
            each.start()

    def _task_name(self, name: str, role: str, owner: int) -> str:
        """A local task has none: it ends with its process, and a name in use would be an error."""
        return f"spid-{owner}-{name}-{role}" if isinstance(self._options, nidaqmx.GrpcSessionOptions) else ""

    def _new_task(self, name: str, role: str) -> nidaqmx.Task:
        self._tasks.append(task := nidaqmx.Task(self._task_name(name, role, self._owner), grpc_options=self._options))
        return task

    def _input_task(self, name: str, range_v: float) -> nidaqmx.Task:
        task, wiring = self._new_task(name, "input"), TerminalConfiguration[self._settings.wiring.upper()]
        for terminal in self.inputs:
            task.ai_channels.add_ai_voltage_chan(f"{name}/{terminal}", "", wiring, -range_v, range_v)
        return task

    def _trigger_on_each_pulse(self, task: nidaqmx.Task, name: str) -> None:
        task.triggers.start_trigger.cfg_dig_edge_start_trig(self._synch(name), Edge.FALLING)
        task.triggers.start_trigger.retriggerable = True

    def _synch(self, name: str) -> str:
        return f"/{name}/{self._settings.synch}"
