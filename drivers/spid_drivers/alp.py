"""A thin ctypes binding to the ViALUX ALP-4.3 library, with the calls and constants that spid uses.

The vendor's `long` is four bytes on every platform, so `c_long` must never appear here.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import POINTER, c_int32, c_uint8, c_uint32, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any

from spid.core.config import DmdFormat
from spid.core.errors import CaptureError, Cause, SpidError


class Status(IntEnum):
    OK = 0
    NOT_ONLINE = 1001
    NOT_IDLE = 1002
    NOT_AVAILABLE = 1003
    NOT_READY = 1004
    PARM_INVALID = 1005
    ADDR_INVALID = 1006
    MEMORY_FULL = 1007
    SEQ_IN_USE = 1008
    HALTED = 1009
    ERROR_INIT = 1010
    ERROR_COMM = 1011
    DEVICE_REMOVED = 1012
    NOT_CONFIGURED = 1013
    LOADER_VERSION = 1014
    ERROR_POWER_DOWN = 1018
    DRIVER_VERSION = 1019
    SDRAM_INIT = 1020
    CONFIG_MISMATCH = 1021
    ERROR_UNKNOWN = 1999


class Dev(IntEnum):
    """Types for `AlpDevControl` and `AlpDevInquire`."""

    DEVICE_NUMBER = 2000
    AVAIL_MEMORY = 2003
    SYNCH_POLARITY = 2004
    USB_CONNECTION = 2016
    DEV_DMDTYPE = 2021
    DDC_FPGA_TEMPERATURE = 2050
    APPS_FPGA_TEMPERATURE = 2051
    PCB_TEMPERATURE = 2052
    DEV_DISPLAY_HEIGHT = 2057
    DEV_DISPLAY_WIDTH = 2058
    DEV_DMD_MODE = 2064
    USB_DISCONNECT_BEHAVIOUR = 2078
    MAX_DDC_FPGA_TEMPERATURE = 2145
    MAX_APPS_FPGA_TEMPERATURE = 2146
    MAX_PCB_TEMPERATURE = 2147


class Seq(IntEnum):
    """Types for `AlpSeqControl` and `AlpSeqInquire`."""

    FIRSTFRAME = 2101
    LASTFRAME = 2102
    BIN_MODE = 2104
    DATA_FORMAT = 2110
    LINE_INC = 2113
    FLUT_MODE = 2118
    FLUT_ENTRIES9 = 2120
    FLUT_OFFSET9 = 2122
    SCROLL_FROM_ROW = 2123
    SCROLL_TO_ROW = 2124
    DMD_MASK_SELECT = 2134
    PICTURE_TIME = 2203
    SYNCH_PULSEWIDTH = 2206
    MIN_PICTURE_TIME = 2211


class Proj(IntEnum):
    """Types for `AlpProjControl`, `AlpProjControlEx` and `AlpProjInquire`."""

    PROJ_INVERSION = 2306
    PROJ_QUEUE_MODE = 2314
    PROJ_QUEUE_MAX_AVAIL = 2316
    FLUT_MAX_ENTRIES9 = 2324
    FLUT_WRITE_18BIT = 2326
    DMD_MASK_WRITE_16K = 2351
    PROJ_STATE = 2400


DMD_TYPES: dict[int, DmdFormat] = {
    **dict.fromkeys((1, 4, 5, 6), "xga"),
    **dict.fromkeys((3, 10, 11), "1080p"),
    **dict.fromkeys((8, 9), "wqxga"),
}
"""The format of each `DEV_DMDTYPE` that spid supports."""
NO_DMD, OLD_CONTROLLER = 255, 254
DEFAULT = 0
LEVEL_HIGH = 2006
USB_RESET = 2
DMD_RESUME = 0
BIN_UNINTERRUPTED = 2106
DATA_BINARY_TOPDOWN = 2
FLUT_18BIT = 2
SEQUENCE_QUEUE = 1
PROJ_ACTIVE, PROJ_IDLE = 1200, 1201


class DmdMask16K(ctypes.Structure):
    """`tAlpDmdMask16K`. Its fields are aligned as they stand, so it needs no packing."""

    _fields_ = (("nBlockWidth", c_int32), ("nRowOffset", c_int32), ("nRowCount", c_int32), ("Bitmap", c_uint8 * 16384))


class FlutWrite(ctypes.Structure):
    """`tFlutWrite`."""

    _fields_ = (("nOffset", c_int32), ("nSize", c_int32), ("FrameNumbers", c_uint32 * 4096))


_ID, _OUT = c_uint32, POINTER(c_int32)
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "AlpDevAlloc": (c_int32, c_int32, POINTER(_ID)),
    "AlpDevHalt": (_ID,),
    "AlpDevFree": (_ID,),
    "AlpDevControl": (_ID, c_int32, c_int32),
    "AlpDevInquire": (_ID, c_int32, _OUT),
    "AlpSeqAlloc": (_ID, c_int32, c_int32, POINTER(_ID)),
    "AlpSeqFree": (_ID, _ID),
    "AlpSeqControl": (_ID, _ID, c_int32, c_int32),
    "AlpSeqInquire": (_ID, _ID, c_int32, _OUT),
    "AlpSeqTiming": (_ID, _ID, c_int32, c_int32, c_int32, c_int32, c_int32),
    "AlpSeqPut": (_ID, _ID, c_int32, c_int32, c_void_p),
    "AlpProjStart": (_ID, _ID),
    "AlpProjControl": (_ID, c_int32, c_int32),
    "AlpProjControlEx": (_ID, c_int32, c_void_p),
    "AlpProjInquire": (_ID, c_int32, _OUT),
}

_REMEDIES = {
    Status.NOT_ONLINE: "no ViALUX board answers; check its power and USB cable, and close other programs that use it",
    Status.NOT_READY: "the board is in use; close other programs that use it",
    Status.MEMORY_FULL: "the board's memory is full; use fewer never-capture zones, or align them to 32 pixels",
    Status.DEVICE_REMOVED: "the board was unplugged; plug it in again",
    Status.ERROR_COMM: "the USB link failed; check the cable",
    Status.NOT_CONFIGURED: "the board has lost its configuration, as after a power cut; check its supply",
    Status.ERROR_POWER_DOWN: "the DMD is powered down; check its supply",
    Status.LOADER_VERSION: "the USB driver is too old; update it",
    Status.DRIVER_VERSION: "the USB driver is too old; update it",
}


class AlpError(CaptureError):
    """A call that did not return `OK`."""

    def __init__(self, function: str, status: int) -> None:
        name = next((known.name for known in Status if known == status), "unknown status")
        remedy = next((text for known, text in _REMEDIES.items() if known == status), "run `spid doctor`")
        super().__init__(Cause.DMD, f"{function} returned {status} ({name}): {remedy}")
        self.status = status


def load_library(path: Path | None) -> ctypes.CDLL:
    """Load the vendor's library from `path`, or from its usual place, and declare its functions."""
    if sys.platform == "win32":
        usual = Path(os.environ.get("PROGRAMFILES", ""), "ALP-4.3", "ALP-4.3 API", "x64", "alp4395.dll")
    else:
        usual = Path("libalp43.so")
    try:
        library = ctypes.CDLL(str(path or usual))
        for name, arguments in _ARGUMENTS.items():
            function = getattr(library, name)
            function.argtypes, function.restype = arguments, c_int32
    except (OSError, AttributeError) as error:
        raise SpidError(
            f"cannot load the ViALUX ALP-4.3 library ({error}); install it, set dmd.library to its path, "
            "or use --sim for the simulated rig"
        ) from None
    return library


class Alp:
    """Calls a library's functions by name, and turns their statuses into errors."""

    def __init__(self, library: object) -> None:
        self._functions: dict[str, Callable[..., int]] = {name: getattr(library, name) for name in _ARGUMENTS}

    def call(self, name: str, *arguments: object) -> None:
        """Call a function."""
        if status := self._functions[name](*arguments):
            raise AlpError(name, status)

    def ask(self, name: str, *arguments: object) -> int:
        """Call a function whose last argument receives a value or an identifier."""
        out = ctypes.pointer(c_uint32() if name.endswith("Alloc") else c_int32())
        self.call(name, *arguments, out)
        return int(out[0])
