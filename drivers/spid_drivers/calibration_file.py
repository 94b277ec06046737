"""Finds and reads a rig's calibration file."""

import json
from pathlib import Path

from platformdirs import user_state_path

from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.files import read_document
from spid_drivers.calibration import Calibration, CalibrationError
from spid_drivers.plausibility import implausibility


def calibration_path(config: Config, simulated: bool) -> Path:
    """The file that the configuration names, or the default for its mode."""
    name = f"{config.rig if simulated else 'calibration'}-{'colour' if config.colour else 'grey'}.json"
    return config.calibration.file or user_state_path("spid", appauthor=False) / name


def load_calibration(config: Config, simulated: bool) -> Calibration:
    """Read the calibration, and check all that needs no device."""
    path = calibration_path(config, simulated)
    if not path.exists():
        raise InputError(f"{path} does not exist; run `spid calibrate` with the same configuration first")
    try:
        calibration = read_document(Calibration, path, json.loads)
    except InputError as error:
        raise CalibrationError(str(error)) from None
    if calibration.simulated != simulated:
        kind = "the simulated" if calibration.simulated else "a real"
        raise CalibrationError(
            f"{path} was measured on {kind} rig; name another calibration.file, or run `spid calibrate`"
        )
    calibration = calibration.read_from(path)
    reference = calibration.reference and calibration.reference.input
    if (tuple(d.input for d in calibration.detectors), reference) != (config.detectors, config.daq.reference):
        raise calibration.refusal("it was measured with other inputs or another colour mode")
    if calibration.pixels != config.geometry.unturned.shape:
        raise calibration.refusal("it was measured with another view.shape or DMD")
    if problem := implausibility(calibration, config):
        raise calibration.refusal(problem)
    return calibration


def refuse_to_replace_real(path: Path) -> None:
    """A simulated calibration may replace only another one."""
    if path.exists() and not read_document(Calibration, path, json.loads).simulated:
        raise InputError(f"{path} is a real rig's calibration; name another file with --out")
