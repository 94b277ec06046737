"""What the gate asks of a rig."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from spid.core.arrays import Bools, Bytes, Floats, Ints
from spid.core.clock import Clock
from spid.core.geometry import BLOCK, MIRRORS, Geometry
from spid.core.tuning import TUNING

ALL_ON = 0
"""In every library, the shape that lights its whole block."""
MARKER_EVERY = 128
"""A rig shows one dark marker for this many patterns."""

Run = tuple[Ints, Ints]
"""Shapes, and the block on which each is shown."""


def played_length(patterns: int) -> int:
    """The patterns that a run of so many takes: it has its markers, and ends with a control among three more."""
    return patterns + -(-patterns // MARKER_EVERY) + 4


def room_for(budget: int, masks: int) -> int:
    """The most patterns that fit into a budget under so many masks, beside their markers and checks."""
    return max(budget - TUNING.check_patterns * masks, 0) * MARKER_EVERY // (MARKER_EVERY + 1)


@dataclass(frozen=True)
class Library:
    """The patterns that a DMD holds. By default, it cannot image anything finer than a block.

    Attributes:
        shapes: `[shape, y, x]` in mirrors. Each can be shown on any block.
        wholes: `[pattern, y, byte]`, the packed mirrors of patterns that span the picture. Their numbers follow the
            shapes', and they are shown on block 0.
    """

    shapes: Bools = field(default_factory=lambda: np.ones((1, BLOCK * MIRRORS, BLOCK * MIRRORS), bool))
    wholes: Bytes = field(default_factory=lambda: np.zeros((0, 0, 0), np.uint8))

    @property
    def brightest_whole(self) -> float:
        """The most pixels' worth of mirrors that one of the `wholes` has on."""
        return (
            float(max((np.bitwise_count(whole.view(np.uint64)).sum() for whole in self.wholes), default=0)) / MIRRORS**2
        )


@dataclass(frozen=True)
class Readings:
    """Light above the dark level, in white pixels after exposure. These never leave the process."""

    values: Floats  # [channel, pattern]
    variance: Floats  # [pattern], of the noise in their luma

    def __getitem__(self, patterns: slice | Ints | Bools) -> Readings:
        return Readings(self.values[:, patterns], self.variance[patterns])

    def interleaved(self, others: Readings, places: Bools) -> Readings:
        """These and the `others` in one row, with the others in the true `places`."""
        both = Readings(np.hstack([self.values, others.values]), np.hstack([self.variance, others.variance]))
        return both[np.argsort(np.argsort(places, kind="stable"))]


Pending = Callable[[], Readings]
"""Waits for a run's readings."""


class Shown(NamedTuple):
    """A run, with the cells that were open, `[block, cell]`, and what it read."""

    run: Run
    cells: Bools
    readings: Pending


class Rig(Protocol):
    """A DMD that holds a `Library`, and the detectors that read it. Faults raise `CaptureError`."""

    clock: Clock
    geometry: Geometry

    @property
    def unzoned(self) -> Bools:
        """`[block, cell]`: false inside never-capture zones, which no call can light."""

    @property
    def flat(self) -> Floats:
        """`[channel, y, x]`: the reading that each pixel of a white scene gives."""

    @property
    def dark_noise(self) -> float:
        """The standard deviation of a dark reading."""

    @property
    def pattern_s(self) -> float:
        """How long each pattern is shown."""

    @property
    def white(self) -> float:
        """The light, as a share of the calibrated white, that readings give as white. Exposure sets it."""

    @property
    def burnt_out(self) -> Bools:
        """`[block]`: those that would clip the detector. They get no light, and read as black."""

    @property
    def probe_patterns(self) -> int:
        """How many readings `check_flicker` needs."""

    @property
    def shown(self) -> int:
        """Patterns started so far, markers included."""

    def room(self, budget: int, masks: int) -> int:
        """As `room_for`, less the patterns that watch for flicker and cancel it."""

    def meter(self, sums: Readings, seen: Bools) -> None:
        """Take in the latest sums of the `seen` blocks, and raise if the exposure does not suit them."""

    def check_flicker(self, readings: Readings, block: int) -> None:
        """Raise if the light flickers, going by `probe_patterns` sums in a row of a block that is still open."""

    def set_mask(self, cells: Bools) -> None:
        """Once the display has ended, open these cells, `[block, cell]`, and switch off the mirrors of all others."""

    def start(self, runs: Sequence[Run], control: tuple[int, int] | None = None) -> list[Pending]:
        """Queue runs behind what is playing, and return while the last patterns play. Each leaves the DMD dark.

        A bright `control`, a shape and its block, ends each run, where it shows up any shift in the samples.
        """

    def flash(self, on: Bools, blocks: Ints) -> Floats:
        """The volts, `[input, pattern]`, with each block in turn wholly on or off. It needs no calibration."""

    def confirm(self) -> None:
        """Make sure that no sample is left over from the runs so far."""

    def halt(self) -> None:
        """Darken the DMD at once, and drop what is pending. Never raises."""
