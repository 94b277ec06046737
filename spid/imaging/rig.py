"""What the loop asks of a rig."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from spid.arrays import Bools, Floats, Ints
from spid.clock import Clock
from spid.imaging.sampling import Bases, Segment

ALL_ON = 0
"""In every library, the shape that lights its whole block."""
MARKER_EVERY = 128
"""A rig shows one dark marker for this many patterns, and three more around each play."""

SoftOptics = Callable[[Bases, int, int, Floats], Segment]
"""As `sampling.acquire` on the scene. No DMD can show such patterns, so only a simulator offers this."""


@dataclass(frozen=True)
class Readings:
    """Light above the dark level, in white pixels. These never leave the process."""

    values: Floats  # [channel, pattern]
    variance: Floats  # [pattern], of the noise in their luma


class Rig(Protocol):
    """A DMD that holds a library of block-sized shapes, and the detectors that read it. Faults raise `CaptureError`."""

    clock: Clock
    lit: Bools  # [block, cell]: false inside never-capture zones, which no call can light
    flat: Floats  # [channel, y, x]: the reading that each pixel of a white scene gives
    dark_noise: float  # the standard deviation of a dark reading

    @property
    def shown(self) -> int:
        """Patterns shown so far, markers included."""

    def set_mask(self, cells: Bools) -> None:
        """Open these cells, `[block, cell]`, and switch off the mirrors of all others."""

    def play(self, shapes: Ints, blocks: Ints) -> Readings:
        """Show each shape on its block, and leave the DMD dark."""

    def confirm(self) -> None:
        """Make sure that no sample is left over from the plays so far."""

    def halt(self) -> None:
        """Darken the DMD at once. Never raises."""
