"""What the gate hands to a policy for one frame. There is one kind for each kind of bundle.

Nothing else reaches the mirrors, and no kind can light a never-capture zone.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from spid.core.arrays import Bools, Floats, Ints, read_only
from spid.core.config import Config
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import CELL, any_of, cell_list, enlarge, shrink, without_loners
from spid.core.rig import ALL_ON, Pending, Readings, Rig, room_for
from spid.privacy.limits import Limits
from spid.privacy.mask import MaskGuard
from spid.sensing.coding import CodedOrder
from spid.sensing.measurements import Measurements
from spid.sensing.orders import Order
from spid.sensing.sampling import OPEN, Bases, Segment, SoftOptics


@dataclass(frozen=True)
class Outcome:
    """What a frame's measuring leaves for redaction to do. Cells are `[block, cell]`."""

    filled: Bools
    masked: Bools  # for the header
    blurred: Bools
    late: bool = False  # a new target was recognised only after too much of it had been measured
    still: bool = False  # nothing has changed since the last frame
    soft_patterns: int = 0  # those that did not go through the rig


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
        return room_for(self._budget - self.spent, masks)

    def close(self) -> Outcome:
        """End the frame. This is the gate's call: a policy that makes it loses the frame."""
        with self._latch:
            outcome = self._finish()
            self._mask.check_place()
            self._mask.rig.confirm()
        self._latch.error = CaptureError(Cause.POLICY, "the policy went on after its frame had ended")
        return outcome

    def _finish(self) -> Outcome:
        return Outcome(~self.unzoned, ~self.unzoned, np.zeros_like(self.unzoned))

    def _refuse(self, what: str) -> NoReturn:
        raise CaptureError(Cause.POLICY, f"the gate refused the policy, which asked for {what}; report this as a bug")


class LadderAccess(Access):
    """Measures by orders, each within the limits. The gate turns them into patterns, and decodes their readings.

    So the APGs see what was really measured, whatever the policy does.
    """

    def __init__(self, mask: MaskGuard, config: Config, limits: Limits, rounds: int, reuse: bool) -> None:
        super().__init__(mask, config)
        self._limits, self._full_rounds, self._rounds = limits, rounds, 0
        self._playing: list[tuple[CodedOrder, Pending, Ints]] = []
        history = limits.history
        unread, sums = any_of(history.blackout), mask.survey()
        history.begin(sums, ~unread)
        mask.avoid(cut := any_of(history.blackout))
        usable = without_loners(self.unzoned & ~(history.blackout if mask.can_mask() else cut[:, None]))
        if (again := np.flatnonzero(any_of(usable) & (cut | unread))).size:
            readings = mask.show(usable, np.full_like(again, ALL_ON), again)
            sums.values[:, again], sums.variance[again] = readings.values, readings.variance
        limits.begin(usable, sums, config, config.budget * self.pattern_s, reuse)
        self._measured = limits.measured  # which outlasts the start of the next frame

    @property
    def measured(self) -> Measurements:
        """What is known so far, to read."""
        return self._measured.read_only()

    @property
    def limits(self) -> Ints:
        """`[block, cell]`: the finest level that the next order may show on each cell."""
        return read_only(self._limits.finest)

    @property
    def risk(self) -> Floats:
        """`[block, cell, level - 1]`: 1 or more for the levels that a target is likely to rule out."""
        return read_only(self._limits.risk)

    @property
    def kept(self) -> Bools:
        """`[block]`: those whose measurements come from the last frame."""
        return read_only(self._limits.reuse.kept)

    @property
    def expired(self) -> Bools:
        """`[block]`: those that are measured again because of their age."""
        return read_only(self._limits.reuse.expired)

    @property
    def renewed(self) -> Bools:
        """`[block]`: those that this frame measures from level 0."""
        return ~self.kept | (self._measured.restarts > 0)

    @property
    def playing(self) -> Bools | bool:
        """`[block, cell, plane]`: the coefficients whose readings are still to come."""
        return self._playing[0][0].order.measured if self._playing else False

    def sitting_out(self, order: Order) -> Bools:
        """`[block]`: the one, if any, that should wait a round to be the mask's witness. That saves a second mask."""
        with self._latch:
            return self._mask.sitting_out(order.cells, order.patterns)

    def measure(self, order: Order, tail: Bools | bool = False) -> None:
        """Play one round, and set new limits by what it finds. The `tail`, `[block, plane]`, plays on meanwhile.

        Raises:
            CaptureError: If the order goes beyond the limits or the frame's patterns, or the rig fails.
        """
        with self._latch:
            # A copy, so that what is checked is what plays.
            order = Order(order.cells.astype(bool), order.planes.astype(bool), order.levels.astype(int))
            if objection := self._limits.objection(order := order.only(True)):
                self._refuse(objection)
            parts = CodedOrder(order.only(~np.asarray(tail, bool))), CodedOrder(order.only(tail))
            if (count := sum(len(part.shapes) for part in parts)) > self.room():
                self._refuse("more patterns than the rate allows")
            started = self._start(order, *parts) if count else []
            due, self._playing = self._playing + started[:1], started[1:]
            self._rounds += 1
            self._absorb(due)
            # A first round that finds everything as it was gives the APGs nothing new.
            self._limits.review(always=bool(due) and (self._rounds > 1 or bool(self.renewed.any())))

    def _start(self, order: Order, lead: CodedOrder, tail: CodedOrder) -> list[tuple[CodedOrder, Pending, Ints]]:
        limits = self._limits
        limits.note_shown(order)
        shapes, blocks = np.concatenate([lead.shapes, tail.shapes]), np.concatenate([lead.blocks, tail.blocks])
        pending = self._mask.start(
            order.cells, shapes, blocks, len(lead.shapes), limits.needs_no_mask(order, self.unzoned)
        )
        restarts = limits.measured.restarts.copy()
        return [(part, own, restarts) for part, own in zip((lead, tail), pending, strict=True) if len(part.shapes)]

    def _absorb(self, parts: list[tuple[CodedOrder, Pending, Ints]]) -> None:
        for coded, pending, restarts in parts:
            self._limits.absorb(coded, pending(), restarts)

    def _finish(self) -> Outcome:
        limits, measured = self._limits, self._measured
        self._absorb(self._playing)
        limits.review(always=False)
        progress = (self._rounds - self.kept.any()) / self._full_rounds
        targets, late = limits.history.end(limits.targets, measured.levels, progress)
        filled = targets | ~measured.usable
        return Outcome(filled, filled, limits.targets.doubtful(measured.levels), late, not self.renewed.any())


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
