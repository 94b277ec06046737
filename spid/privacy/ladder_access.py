"""What the gate hands to a ladder policy, for a finished frame or for a tick."""

from dataclasses import replace

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest
from spid.core.arrays import Bools, Floats, Ints, read_only
from spid.core.config import Config
from spid.core.geometry import any_of, without_loners
from spid.core.rig import Pending
from spid.privacy.access import Access
from spid.privacy.frame_limits import FrameLimits
from spid.privacy.limits import Limits, Outcome
from spid.privacy.look import Look, look
from spid.privacy.mask import MaskGuard
from spid.privacy.scene import SceneMemory
from spid.privacy.targets import Finder, safe_levels
from spid.privacy.tick_limits import TickLimits
from spid.sensing.coding import CodedOrder
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import Order


class LadderAccess(Access):
    """Measures by orders, each within the limits. The gate turns them into patterns, and decodes their readings.

    So the APGs see what was really measured, whatever the policy does. Unless the frame is to be a `tick`, a scene
    that has changed climbs the whole ladder; one that has not needs only a tick to be finished.

    Attributes:
        is_live: Whether the frame is one of a video's ticks.
        background: Once a video's tick has ended, the remembered room, as `Background.luma` gives it.
    """

    background: Floats

    def __init__(
        self, mask: MaskGuard, config: Config, bundle: Bundle[LadderManifest], scene: SceneMemory, tick: bool
    ) -> None:
        super().__init__(mask, config)
        self._playing: list[tuple[CodedOrder, Pending]] = []
        self._scene, self._max_age_s, self.is_live = scene, config.video.max_age_s, tick
        finder = Finder(bundle, self.geometry, self.flat, mask.rig.clock, config.privacy.strictness, tick)
        self._before_look: TickLimits | None = None
        if tick:
            self._usable()
            self._before_look = TickLimits(scene, finder)
        self._limits = self._before_look or self._begin_frame(finder)
        self._measured = self._limits.measured

    def _usable(self) -> Bools:
        """Start the picture's next moment, and give the cells that may get light in it."""
        mask, dark = self._mask, self._scene.dark
        mask.avoid(cut := any_of(dark))
        usable = without_loners(self.unzoned & ~(dark if mask.can_mask() else cut[:, None]))
        self._scene.picture.begin(usable, mask.rig.clock.now(), self._max_age_s)
        return usable

    def _sums(self) -> Look:
        return look(self._mask, usable := self._usable(), any_of(usable))

    def _begin_frame(self, finder: Finder) -> Limits:
        scene, seen = self._scene, self._sums()
        change = scene.compare(seen.sums, seen.seen)
        if scene.is_finished and not change.changed.any():
            (limits := TickLimits(scene, finder)).begin(change, seen.sums, seen.seen)
            return limits
        if not change.same_scene:
            had_dark = scene.dark.any()
            scene.forget_targets()
            seen = self._sums() if had_dark else seen
        return FrameLimits(scene, finder, seen.sums, change.changed)

    @property
    def is_tick(self) -> bool:
        """Whether the limits stay as they are after the look. `measured` is then a `RunningPicture`."""
        return isinstance(self._limits, TickLimits)

    @property
    def measured(self) -> Coefficients:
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
    def playing(self) -> Bools | bool:
        """`[block, cell, plane]`: the coefficients whose readings are still to come."""
        if not self._playing:
            return False
        order = self._playing[0][0].order
        return order.only(self._limits.wanted(order)[:, None]).measured

    def sitting_out(self, order: Order, urgent: Bools | bool = False) -> Bools:
        """`[block]`: the one, if any, that should wait a round to be the mask's witness. That saves a second mask.

        It is none of the `urgent` blocks.
        """
        with self._latch:
            return self._mask.sitting_out(order.cells, order.patterns, urgent)

    def look(self, order: Order | None = None) -> None:
        """Have a tick's look for change, unless it has had it. It sets the limits anew.

        An `order` for all the usable cells of some blocks plays on meanwhile, unless the scene is too dark for a mask.

        Raises:
            CaptureError: As `measure` does.
        """
        with self._latch:
            limits, self._before_look = self._before_look, None
            if not limits:
                return
            usable, harmless = limits.measured.usable, np.ones(self.geometry.blocks, bool)
            if order:
                order = self._checked(order)
                if any_of(order.cells & any_of(order.cells != usable)[:, None]).any():
                    self._refuse("part of a block in the look, whose mask is not its to choose")
                self._check_room(len(CodedOrder(order, tick=True).shapes) + self.geometry.blocks)
                limits.note_shown(order, ())
                harmless = ~any_of(order.cells) | (order.levels <= safe_levels(limits.risk).min(axis=1))
            seen = look(self._mask, usable, limits.needed, order, harmless)
            self._playing = seen.playing
            limits.begin(self._scene.compare(seen.sums, seen.seen), seen.sums, seen.seen)

    def coded(self, order: Order, tail: Bools | bool) -> tuple[CodedOrder, CodedOrder]:
        """The patterns that `measure` would play: before the tail, and in it."""
        lead, rest = (CodedOrder(order.only(part), self.is_tick) for part in (~np.asarray(tail, bool), tail))
        return lead, rest

    def measure(self, order: Order, tail: Bools | bool = False) -> None:
        """Play one round, and set new limits by what it finds. The `tail`, `[block, plane]`, plays on meanwhile.

        Raises:
            CaptureError: If the order goes beyond the limits or the frame's patterns, or the rig fails.
        """
        self.look()
        with self._latch:
            order = self._checked(order)
            parts = self.coded(order, tail)
            self._check_room(count := sum(len(part.shapes) for part in parts))
            started = self._start(order, *parts) if count else []
            due, self._playing = self._playing + started[:1], started[1:]
            self._absorb(due)
            self._limits.review(always=bool(due))

    def _checked(self, order: Order) -> Order:
        """A copy, so that what is checked is what plays."""
        order = Order(order.cells.astype(bool), order.planes.astype(bool), order.levels.astype(int)).only(True)
        if objection := self._limits.objection(order):
            self._refuse(objection)
        return order

    def _check_room(self, patterns: int) -> None:
        if patterns > self.room():
            self._refuse("more patterns than the rate allows")

    def _start(self, order: Order, lead: CodedOrder, tail: CodedOrder) -> list[tuple[CodedOrder, Pending]]:
        self._limits.note_shown(order, (lead, tail))
        shapes, blocks = np.concatenate([lead.shapes, tail.shapes]), np.concatenate([lead.blocks, tail.blocks])
        harmless = self._limits.needs_no_mask(order, self.unzoned)
        pending = self._mask.start(order.cells, shapes, blocks, len(lead.shapes), harmless)
        return [(part, own) for part, own in zip((lead, tail), pending, strict=True) if len(part.shapes)]

    def _absorb(self, parts: list[tuple[CodedOrder, Pending]]) -> None:
        for coded, pending in parts:
            self._limits.absorb(coded, pending())

    def abandon(self) -> None:
        self._limits.abandon()

    def _finish(self) -> Outcome:
        self.look()
        if not self.is_tick:
            self._absorb(self._playing)
            self._playing = []
        outcome = self._limits.finish()
        # The next frame begins while this one's picture is made.
        self._measured = self._measured.copy()
        if not self.is_live:
            return outcome
        self.background = self._scene.background.luma
        return replace(outcome, silhouettes=outcome.filled & self.unzoned)

    def _check(self) -> None:
        """A tick's tail has played during its decision, so it counts for the next, whose APGs will see it."""
        self._mask.check_place()
        self._absorb(self._playing)
        self._mask.rig.confirm()
