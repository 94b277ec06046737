"""The errors that spid explains to its user. Each message names the cause and, where there is one, the remedy."""

from enum import StrEnum


class SpidError(Exception):
    """A failure that ends a command with one message and no traceback."""

    exit_status = 1


class InputError(SpidError):
    """Bad usage, configuration or input: trying again will not help."""

    exit_status = 2


class Cause(StrEnum):
    """Why a frame was dropped."""

    MODEL = "model"
    POLICY = "policy"
    MASK = "mask"
    SYNCH = "synch"
    OVERRUN = "overrun"
    CLIPPING = "clipping"
    LIGHT = "light"
    OVERHEATING = "overheating"
    DMD = "dmd"
    DAQ = "daq"


class CaptureError(SpidError):
    """A fault that halts the DMD and drops the frame. The next frame may succeed."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class ReadingsError(CaptureError):
    """A fault that was inferred from the readings, so that a change of the light may be all there is to it."""
