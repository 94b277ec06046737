"""The one loop that the daemon, `capture` and `eval` all run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from spid.bundles.loading import Bundle
from spid.bundles.manifests import Manifest
from spid.client.wire import Frame, make_frame, make_prediction
from spid.core.arrays import Bools, Bytes, Floats
from spid.core.config import Config
from spid.core.geometry import CELL, GRID, SIZE, as_image, enlarge
from spid.core.rig import Library, Rig
from spid.privacy.mask import MaskGuard

FILL = 128

Picture = tuple[Bytes, Bools]
"""An image, `[y, x]` or `[y, x, channel]`, and its masked cells, `[cell row, cell column]`."""


@dataclass(frozen=True)
class Exposure:
    """A frame that has been measured."""

    develop: Callable[[], Picture | dict[str, float]]  # gives what may be published, on any thread and without the rig
    late: bool = False  # a new target was recognised only after too much of it had been measured
    still: bool = False  # nothing has changed since the last frame
    soft_patterns: int = 0  # those that did not go through the rig


def filled_image(picture: Floats, filled: Bools, size: int = SIZE) -> Bytes:
    """A reconstruction as an image of this size, with flat grey in the `filled` cells."""
    image = as_image(picture)
    image[enlarge(filled, CELL)] = FILL
    if size != SIZE:
        image = np.array(Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC))
        image[enlarge(filled, size // GRID)] = FILL
    return image


class Policy(Protocol):
    """Decides what to show, and what to make of the readings."""

    anonymizes: bool

    @property
    def bundle(self) -> Bundle[Manifest]: ...

    def library(self) -> Library:
        """What the DMD must hold."""

    def forget(self) -> None:
        """Be as if nothing had been seen yet."""

    def prepare(self, guard: MaskGuard, config: Config) -> None:
        """Make the checks of the rig that come between frames."""

    def expose(self, guard: MaskGuard, config: Config) -> Exposure:
        """Measure one frame with at most `config.budget` patterns."""


class Loop:
    """Takes frames, and fails closed: any error darkens the DMD, and the mask is proved again before the next frame.

    Attributes:
        still: Whether the last frame found the scene unchanged.
    """

    def __init__(self, rig: Rig, policy: Policy) -> None:
        self.late_targets = 0
        self.still = False
        self._policy = policy
        self._guard = MaskGuard(rig)

    def move_to(self, rig: Rig) -> None:
        """Go on with the same scene on a rig with other zones."""
        self._guard = MaskGuard(rig)

    def halt(self) -> None:
        """Darken the DMD, and trust neither its mask nor the last frame's readings."""
        self._guard.rig.halt()
        self._guard.proved = self._guard.unbroken = self.still = False

    def expose(self, seq: int, config: Config) -> Callable[[], Frame]:
        """Measure frame number `seq`. The result develops it, and may run on another thread during the next.

        Raises:
            CaptureError: From either, if the frame had to be dropped.
        """
        guard, rig, policy = self._guard, self._guard.rig, self._policy
        try:
            policy.prepare(guard, config)
            time_ns, start, shown = time.time_ns(), rig.clock.now(), rig.shown
            exposure = policy.expose(guard, config)
            rig.confirm()
        except BaseException:
            self.halt()
            raise
        guard.unbroken, self.still = True, exposure.still
        self.late_targets += exposure.late
        fields = {
            "msg": config.name,
            "seq": seq,
            "time_ns": time_ns,
            "patterns": rig.shown - shown + exposure.soft_patterns,
            "anonymized": policy.anonymizes,
            "model": policy.bundle.name,
        }

        def develop() -> Frame:
            content = exposure.develop()
            header = fields | {"duration_s": round(rig.clock.now() - start, 6)}
            if isinstance(content, dict):
                return make_prediction(content, **header)
            return make_frame(content[0], content[1], **header)

        return develop
