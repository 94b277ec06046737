"""Looks for ViALUX boards on the USB bus, without opening them."""

import os
import sys
from dataclasses import dataclass

import usb.core
import usb.util

from spid.core.errors import SpidError

_VIALUX = 0x132F


@dataclass(frozen=True)
class UsbBoard:
    """One board. Its product number is unknown, so any device of the vendor counts."""

    place: str
    is_slow: bool
    is_accessible: bool


def find_boards() -> list[UsbBoard]:
    """The boards that are plugged in."""
    try:
        devices = list(usb.core.find(find_all=True, idVendor=_VIALUX))
    except usb.core.NoBackendError, usb.core.USBError:
        raise SpidError("the USB bus cannot be listed; install libusb 1.0") from None
    boards = []
    for device in devices:
        node = f"/dev/bus/usb/{device.bus:03}/{device.address:03}"
        slow = device.speed in (usb.util.SPEED_LOW, usb.util.SPEED_FULL, usb.util.SPEED_HIGH)
        accessible = sys.platform != "linux" or os.access(node, os.R_OK | os.W_OK)
        boards.append(UsbBoard(f"bus {device.bus}, address {device.address}", slow, accessible))
    return boards
