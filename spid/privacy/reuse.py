"""Which of the last frame's measurements still hold, and how many patterns the rest of the picture gets."""

import numpy as np

from spid.core.arrays import Bools, Floats
from spid.core.config import Config
from spid.core.geometry import BLOCK_COLUMNS, BLOCKS, CELLS
from spid.privacy.mask import MaskGuard
from spid.sensing.measurements import Measurements, Order, changed_sums
from spid.sensing.planes import NORMS, PLANES

_LIGHTING_RANGE = 0.8, 1.25  # beyond this, the old readings' noise would no longer be what it is taken for
_COMPUTING_S = 0.5  # a generous allowance for the part of a frame in which nothing is shown
_ROWS = np.arange(BLOCKS) // BLOCK_COLUMNS
_UPKEEP = 400  # patterns for the sums and the checks of a frame
_REFINING, _LEAST_REFINING = 0.04, 400  # a share of the budget, and patterns
_MOVING = 0.2  # of a block's share of the budget; motion spoils fine planes, and they follow once it stops
_SWEEPING = 6  # the power by which the whole budget comes back as nearly every block changes
_STILL_ROUNDS, _MOVING_ROUNDS, _RENEWING_ROUNDS = 2, 4, 6


class Reuse:
    """Carries the blocks that have not changed from one frame's climb to the next.

    Attributes:
        kept: `[block]`, those that this frame took over.
    """

    def __init__(self) -> None:
        self.kept = np.zeros(BLOCKS, bool)
        self._last: Measurements | None = None
        self._expired = np.zeros(BLOCKS, bool)
        self._expires_s: Floats = np.zeros(BLOCKS)

    def begin(self, measured: Measurements, guard: MaskGuard, config: Config, same_scene: bool) -> None:
        """Fill in a climb that has only the blocks' sums so far."""
        last, self._last, rig = self._last, measured, guard.rig
        now_s, age_s = rig.clock.now(), config.video.max_age_s
        self.kept = np.zeros(BLOCKS, bool)
        if last and guard.unbroken and same_scene:
            self._expired = self._expires_s < now_s + config.budget * rig.pattern_s + _COMPUTING_S
            same = (measured.unzoned == last.unzoned).all(axis=1)
            changed, lighting = changed_sums(
                measured.block_sums[:, same] * NORMS[0],
                last.block_sums[:, same] * NORMS[0],
                measured.block_variance[same] * NORMS[0] ** 2,
                _LIGHTING_RANGE,
            )
            self.kept[same] = ~changed & ~self._expired[same]
            measured.take_over(last, self.kept, lighting)
        # The rows of a new scene expire in turn, so that no later frame has to measure everything.
        lives = 1 if self.kept.any() else (BLOCK_COLUMNS + 1 + _ROWS) / (2 * BLOCK_COLUMNS)
        self._expires_s = np.where(self.kept, self._expires_s, now_s + age_s * lives)

    def checks(self, measured: Measurements, risk: Floats) -> Order:
        """The released quadrants of the kept blocks again, since a thing can move in a block and leave its sum."""
        released = (((measured.levels > 0) & (risk[..., 0] < 1)) | ~measured.unzoned).reshape(BLOCKS, 4, 4).all(axis=-1)
        cells = released.repeat(CELLS // 4, axis=1) & measured.unzoned & self.kept[:, None]
        return Order(cells, cells.any(axis=1, keepdims=True) & (np.arange(PLANES) == 0), np.ones(BLOCKS, int))

    def renewed(self, measured: Measurements) -> Bools:
        """`[block]`: those that this frame measures from the foot."""
        return ~self.kept | (measured.restarts > 0)

    def allowance(self, measured: Measurements, budget: int) -> int:
        """The patterns that this frame should take."""
        return int(_UPKEEP + max(_REFINING * budget, _LEAST_REFINING) + self._share(measured) * budget)

    def rounds(self, measured: Measurements, most: int) -> int:
        """The rounds that this frame should take. What moves needs few, for it goes on climbing once it stops."""
        if self._share(measured) > 1 / 2:
            return most
        return _RENEWING_ROUNDS if self._expired.any() else _MOVING_ROUNDS if self._share(measured) else _STILL_ROUNDS

    def _share(self, measured: Measurements) -> float:
        renewed = self.renewed(measured)
        return float(max(np.where(self._expired, 1, _MOVING * renewed).mean(), (~self.kept).mean() ** _SWEEPING))
