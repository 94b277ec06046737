"""What the camera asks of a policy."""

from collections.abc import Callable
from typing import Protocol

from spid.core.arrays import Floats
from spid.core.config import Config
from spid.core.rig import Library
from spid.privacy.access import Access

Develop = Callable[[], Floats]
"""Gives a picture, `[channel, y, x]` from 0 to 1, or a task's probabilities. It may run on any thread."""


class Policy[Kind: Access](Protocol):
    """Decides what to show, and what to make of the readings. It can cost picture, but not privacy."""

    def library(self) -> Library:
        """What the DMD must hold. A ladder policy has no say: the gate loads the ladder's shapes."""

    def check(self, config: Config) -> None:
        """Raise `InputError` unless frames can be taken with these settings. It may run on any thread."""

    def expose(self, access: Kind, config: Config) -> Develop:
        """Measure one frame."""
