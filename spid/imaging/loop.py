"""The one loop that the daemon, `capture` and `eval` all run."""

import time
from typing import Protocol

from spid.config import Config
from spid.imaging.bundle import Bundle
from spid.imaging.geometry import SIZE
from spid.imaging.guard import Guard
from spid.imaging.ladder import Picture
from spid.imaging.rig import Rig
from spid.wire import Frame, make_frame


class Policy(Protocol):
    """Decides what to show, and makes the picture."""

    bundle: Bundle
    anonymizes: bool

    def take(self, guard: Guard, budget: int) -> Picture:
        """Take one frame with at most `budget` patterns."""


class Loop:
    """Takes frames, and fails closed: any error darkens the DMD, and the mask is proved again before the next frame."""

    def __init__(self, rig: Rig, policy: Policy) -> None:
        self.policy = policy
        self._rig = rig
        self._guard = Guard(rig)
        self._proved_at = 0.0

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
            picture = self.policy.take(guard, int(config.rate * SIZE**2))
            rig.confirm()
        except BaseException:
            rig.halt()
            self.distrust()
            raise
        return make_frame(
            picture.image,
            picture.masked,
            msg=config.name,
            seq=seq,
            time_ns=time_ns,
            patterns=rig.shown - shown,
            duration_s=round(rig.clock.now() - start, 6),
            anonymized=self.policy.anonymizes,
            model=self.policy.bundle.name,
        )
