"""The one loop that the daemon, `capture` and `eval` all run."""

import time
from dataclasses import dataclass
from typing import Protocol

from spid.arrays import Bools, Bytes, Floats
from spid.config import Config
from spid.imaging.bundle import Bundle
from spid.imaging.geometry import CELL, as_image, enlarge
from spid.imaging.guard import Guard
from spid.imaging.manifests import Manifest
from spid.imaging.rig import Rig
from spid.wire import Frame, make_frame

FILL = 128


@dataclass(frozen=True)
class Picture:
    """What may be published."""

    image: Bytes  # [y, x] or [y, x, channel]
    masked: Bools  # [cell row, cell column]
    late: bool = False  # a new target was recognised only after too much of it had been measured
    soft_patterns: int = 0  # those that did not go through the rig


def develop(picture: Floats, filled: Bools) -> Bytes:
    """A reconstruction as an image, with flat grey in the `filled` cells."""
    image = as_image(picture)
    image[enlarge(filled, CELL)] = FILL
    return image


class Policy(Protocol):
    """Decides what to show, and makes the picture."""

    anonymizes: bool

    @property
    def bundle(self) -> Bundle[Manifest]: ...

    def shapes(self) -> Bools:
        """The library that the DMD must hold, `[shape, y, x]` in mirrors."""

    def take(self, guard: Guard, config: Config) -> Picture:
        """Take one frame with at most `config.budget` patterns."""


class Loop:
    """Takes frames, and fails closed: any error darkens the DMD, and the mask is proved again before the next frame."""

    def __init__(self, rig: Rig, policy: Policy) -> None:
        self.policy = policy
        self.late_targets = 0
        self._rig = rig
        self._guard = Guard(rig)
        self._proved_at = 0.0

    def move_to(self, rig: Rig) -> None:
        """Go on with the same scene on a rig with other zones."""
        shunned = self._guard.shunned
        self._rig, self._guard = rig, Guard(rig)
        self._guard.shunned = shunned

    def distrust(self) -> None:
        """Have the mask proved before the next frame."""
        self._guard.proved = False

    def take(self, seq: int, config: Config) -> Frame:
        """Take frame number `seq`.

        Raises:
            CaptureError: If the frame had to be dropped.
        """
        rig, guard = self._rig, self._guard
        try:
            if not guard.proved or rig.clock.now() - self._proved_at >= config.privacy.proof_interval_s:
                guard.prove()
                self._proved_at = rig.clock.now()
            time_ns, start, shown = time.time_ns(), rig.clock.now(), rig.shown
            picture = self.policy.take(guard, config)
            rig.confirm()
        except BaseException:
            rig.halt()
            self.distrust()
            raise
        self.late_targets += picture.late
        return make_frame(
            picture.image,
            picture.masked,
            msg=config.name,
            seq=seq,
            time_ns=time_ns,
            patterns=rig.shown - shown + picture.soft_patterns,
            duration_s=round(rig.clock.now() - start, 6),
            anonymized=self.policy.anonymizes,
            model=self.policy.bundle.name,
        )
