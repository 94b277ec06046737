"""The one place where the devices become a rig. It goes straight to the gate."""

from spid.core.config import Config
from spid.privacy.gate import Gate, OnReadings
from spid_drivers.calibrator import Calibrator
from spid_drivers.devices import Devices
from spid_drivers.rig import DeviceRig


def open_gate(devices: Devices, on_readings: OnReadings | None = None) -> Gate:
    """A gate that knows nothing of the scene yet."""
    return Gate(DeviceRig(devices), on_readings)


def make_calibrator(devices: Devices, config: Config) -> Calibrator:
    """A calibrator that lights the devices through a gate."""
    return Calibrator(devices, open_gate(devices).flash, config)
