"""Which of the last frame's measurements still hold."""

import numpy as np

from spid.core.arrays import Floats
from spid.core.geometry import Geometry
from spid.core.tuning import TUNING
from spid.sensing.measurements import Measurements, changed_sums
from spid.sensing.planes import NORMS


class Reuse:
    """Carries the blocks that have not changed from one frame's measurements to the next.

    Attributes:
        kept: `[block]`, those that this frame took over.
        expired: `[block]`, those that it did not take over because of their age.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.kept = self.expired = np.zeros(geometry.blocks, bool)
        self._last: Measurements | None = None
        self._expires_s: Floats = np.zeros(geometry.blocks)
        # The rows of a new scene expire in turn, so that no later frame has to measure everything.
        self._first_lives = (geometry.rows + 1 + np.arange(geometry.blocks) // geometry.columns) / (2 * geometry.rows)

    def begin(self, measured: Measurements, now_s: float, frame_s: float, max_age_s: float, allowed: bool) -> None:
        """If `allowed`, fill in measurements that have only the blocks' sums, for a frame of up to `frame_s`."""
        last, self._last = self._last, measured
        self.kept, self.expired = np.zeros_like(self.kept), np.zeros_like(self.kept)
        if last and allowed:
            self.expired = self._expires_s < now_s + frame_s + TUNING.computing_s
            same = (measured.usable == last.usable).all(axis=1)
            changed, lighting = changed_sums(
                measured.block_sums[:, same] * NORMS[0],
                last.block_sums[:, same] * NORMS[0],
                measured.block_variance[same] * NORMS[0] ** 2,
                TUNING.relight_range,
            )
            self.kept[same] = ~changed & ~self.expired[same]
            measured.take_over(last, self.kept, lighting)
        lives = 1 if self.kept.any() else self._first_lives
        self._expires_s = np.where(self.kept, self._expires_s, now_s + max_age_s * lives)
