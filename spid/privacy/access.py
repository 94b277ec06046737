"""What the gate hands to a policy for one frame. There is one kind for each kind of bundle.

Nothing else reaches the mirrors, and no kind can light a never-capture zone.
"""

from typing import NoReturn

import numpy as np

from spid.core.arrays import Bools, Floats, Ints, read_only
from spid.core.config import Config
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import CELL, cell_list, enlarge, shrink
from spid.core.rig import ALL_ON, Readings, Rig
from spid.privacy.limits import Outcome
from spid.privacy.mask import MaskGuard
from spid.sensing.sampling import OPEN, Bases, Segment, SoftOptics


class _Latch:
    """A context that darkens the DMD on any error, and raises that error again whenever it is entered."""

    def __init__(self, rig: Rig) -> None:
        self.error: BaseException | None = None
        self._rig = rig

    def __enter__(self) -> None:
        if self.error:
            raise self.error

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            self.error = error
            self._rig.halt()


class Access:
    """After a fault or a refusal the DMD is dark, and every later call fails, even if the policy catches the error.

    Attributes:
        unzoned: `[block, cell]`, false inside never-capture zones.
        flat: `[channel, y, x]`, the reading that each pixel of a white scene gives.
    """

    def __init__(self, mask: MaskGuard, config: Config) -> None:
        rig = mask.rig
        self.geometry, self.pattern_s = rig.geometry, rig.pattern_s
        self.unzoned, self.flat = read_only(rig.unzoned), read_only(rig.flat)
        self._mask, self._budget, self._first_pattern = mask, config.budget, rig.shown
        self._latch = _Latch(rig)

    @property
    def spent(self) -> int:
        """The patterns that this frame has shown."""
        return self._mask.rig.shown - self._first_pattern

    @property
    def can_mask(self) -> bool:
        """False while the scene is too dark to check a mask. Only wholly open blocks may then be shown."""
        return self._mask.can_mask()

    def room(self, masks: int = 1) -> int:
        """The most patterns that the rest of the frame may ask for, under so many masks."""
        return self._mask.rig.room(self._budget - self.spent, masks)

    def close(self) -> Outcome:
        """End the frame. This is the gate's call: a policy that makes it loses the frame."""
        with self._latch:
            outcome = self._finish()
            self._check()
        self._latch.error = CaptureError(Cause.POLICY, "the policy went on after its frame had ended")
        return outcome

    def abandon(self) -> None:
        """The gate's call when the frame is lost."""

    def _finish(self) -> Outcome:
        return Outcome(~self.unzoned, ~self.unzoned, np.zeros_like(self.unzoned))

    def _check(self) -> None:
        self._mask.check_place()
        self._mask.rig.confirm()

    def _refuse(self, what: str) -> NoReturn:
        raise CaptureError(Cause.POLICY, f"the gate refused the policy, which asked for {what}; report this as a bug")


class PaperAccess(Access):
    """Shows any pattern under the policy's own mask. No limit binds it, so its frames never count as anonymized."""

    def __init__(self, mask: MaskGuard, config: Config, soft: SoftOptics | None) -> None:
        super().__init__(mask, config)
        self._soft, self._soft_patterns = soft, 0
        self._open = self.unzoned
        if not soft:
            mask.survey()

    def show(self, cells: Bools, shapes: Ints, blocks: Ints) -> Readings:
        """Show each shape on its block, with only `cells`, `[block, cell]`, open."""
        with self._latch:
            self._open = cells & self.unzoned
            if not len(shapes):
                return Readings(np.zeros((len(self.flat), 0)), np.zeros(0))
            return self._mask.show(self._open, shapes, blocks)

    def weigh(self, bases: Bases, first: int, end: int, weights: Floats) -> Segment:
        """Read real-valued patterns under `weights`, `[1, y, x]`. Only a simulator can."""
        with self._latch:
            if not self._soft:
                self._refuse("real-valued patterns, which no DMD can show")
            weights = weights * enlarge(self.geometry.cell_map(self.unzoned), CELL)
            self._open = cell_list(shrink(weights[0], CELL) > OPEN)
            segment = self._soft(bases, first, end, weights)
            self._soft_patterns += segment.readings[0].size
            return segment

    def _check(self) -> None:
        if not self._soft:  # which needs no mask
            super()._check()

    def _finish(self) -> Outcome:
        # The paper publishes its reconstruction as it is, so only the zones are filled.
        return Outcome(~self.unzoned, ~self._open, np.zeros_like(self.unzoned), soft_patterns=self._soft_patterns)


class TaskAccess(Access):
    """Shows a task bundle's own patterns and nothing else, for even the blocks' sums would be a picture."""

    def __init__(self, mask: MaskGuard, config: Config, patterns: int) -> None:
        super().__init__(mask, config)
        self._wholes = ALL_ON + 1 + np.arange(patterns)

    def read(self) -> Readings:
        """Show each pattern once."""
        with self._latch:
            return self._mask.show_unmasked(self._wholes)
