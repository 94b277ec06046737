"""The ladder policy: go from coarse to fine as far as the gate's limits allow, where that buys the most picture."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest
from spid.core.arrays import Bools, Floats
from spid.core.config import Config
from spid.core.geometry import CELLS, any_of, blocked
from spid.core.rig import Library
from spid.core.tuning import TUNING
from spid.policies.base import Develop
from spid.policies.burst import moving_gain, plan_burst, plan_opening, refining_gain
from spid.policies.spending import choose, least_needed, markup_for, worth_in_noise
from spid.privacy.ladder_access import LadderAccess
from spid.sensing.orders import MEANS, Order
from spid.sensing.picture import RunningPicture
from spid.sensing.planes import FREQUENCIES


def _patterns_in(access: LadderAccess, seconds: float) -> int:
    return round(seconds / access.pattern_s)


def _play(access: LadderAccess, plan: Callable[[int], tuple[Order, Bools]], budget: int) -> None:
    """Measure the order and the tail that `plan` gives for a budget, cut down until they fit the frame."""
    budget = max(min(access.room(), budget), 0)
    while True:
        order, tail = plan(budget)
        # Planning may itself cost a pattern or two, to find the mask's witness.
        patterns, room = sum(len(part.shapes) for part in access.coded(order, tail)), access.room()
        if patterns <= room:
            return access.measure(order, tail)
        budget = max(min(budget, patterns) - (patterns - room) - CELLS, 0)


def _checkable(access: LadderAccess, order: Order, urgent: Bools | bool = False) -> Order:
    """An order less what the mask's checks rule out."""
    if not access.can_mask:
        order = order.only((order.cells == access.unzoned).all(axis=1, keepdims=True))
    return order.only(~access.sitting_out(order, urgent)[:, None])


class Ladder:
    """Takes frames with one bundle's planner, reconstructor and colourist."""

    def __init__(self, bundle: Bundle[LadderManifest]) -> None:
        self._networks, self._rounds = bundle.networks, bundle.manifest.rounds
        self._last_errors: Floats | None = None  # asked for while an earlier tick's tail played
        self._ticks = 0

    def library(self) -> Library:
        return Library()

    def check(self, config: Config) -> None:
        """Any valid configuration will do."""

    def expose(self, access: LadderAccess, config: Config) -> Develop:
        unwanted = config.cell <= FREQUENCIES  # a smaller frame has no use for planes that are finer than its pixels
        if access.is_tick:
            self._tick(access, unwanted)
        else:
            self._last_errors = None
            for number in range(1, self._rounds + 1):
                self._round(access, markup_for(number, self._rounds), unwanted | access.playing)
        return partial(self.reconstruct, access)

    def _errors(self, access: LadderAccess) -> Floats:
        """`[block, cell, plane]`: the squared error that the planner expects of each unmeasured coefficient."""
        measured, gridded = access.measured, access.geometry.gridded
        log_gain = self._networks["planner"](coefficients=gridded(measured.luma), noise=gridded(measured.noise))
        return blocked(np.exp(log_gain.clip(-30, 10)))

    def _round(self, access: LadderAccess, markup: float, skip: Bools) -> None:
        """Climb a rung. The end of the order plays while the next is decided."""
        measured = access.measured
        gain: Floats = (~measured.known).astype(np.float32)
        if measured.levels.max() >= MEANS:
            gain = worth_in_noise(measured, self._errors(access))

        def plan(budget: int) -> tuple[Order, Bools]:
            order = _checkable(access, choose(measured, access.limits, access.risk, gain, budget, markup, skip))
            return order, least_needed(order, gain, _patterns_in(access, TUNING.thinking_s))

        _play(access, plan, access.room())

    def _still_gain(self, picture: RunningPicture, errors: Floats) -> Floats:
        return refining_gain(picture, errors)

    def _tick(self, access: LadderAccess, skip: Bools) -> None:
        """Measure what has moved. Something else plays whenever the host is thinking."""
        opening, burst, spare = (_patterns_in(access, s) for s in (TUNING.opening_s, TUNING.burst_s, TUNING.deciding_s))
        burst = max(burst, TUNING.least_burst)
        picture = cast(RunningPicture, access.measured)
        errors = self._errors(access) if self._last_errors is None else self._last_errors
        # The look's own sums, and the references, need room too.
        opening = min(opening, (access.room() - access.geometry.blocks) // 3)
        still = self._still_gain(picture, errors) * ~skip
        access.look(
            plan_opening(picture, access.limits, still + moving_gain(picture) * ~skip, opening, opening + burst)
        )

        picture, playing = cast(RunningPicture, access.measured), np.asarray(access.playing)
        burst += (opening - min(access.spent, opening)) // 3
        gain = (still + moving_gain(picture) * ~skip) * ~playing
        if playing.any():  # the rest of a cell's planes would see another moment
            gain *= (~any_of(playing) | (access.limits > MEANS) & ~any_of(playing[..., 1:]))[..., None]

        def plan(budget: int) -> tuple[Order, Bools]:
            order, tail = plan_burst(picture, access.limits, gain, max(budget - burst, 0), min(budget, burst))
            return _checkable(access, order, picture.stale.max(axis=1) > TUNING.movement), tail

        _play(access, plan, burst + spare)
        self._ticks += 1
        self._last_errors = errors if self._ticks % TUNING.planner_ticks else self._errors(access)

    def reconstruct(self, access: LadderAccess) -> Floats:
        """The picture of what was measured. This runs once the frame has ended, and its last readings are in."""
        measured, geometry = access.measured, access.geometry
        luma, noise = measured.luma, geometry.gridded(measured.noise)
        inputs = {"coefficients": geometry.gridded(luma), "noise": noise}
        if access.is_live and (quicker := self._networks.get("tick-reconstructor")):
            picture = quicker(**inputs, room=geometry.gridded(access.background))
        else:
            picture = self._networks["reconstructor"](**inputs)
        if len(measured.coefficients) > 1:
            chroma = geometry.gridded(measured.coefficients[::2] - luma).reshape(-1, *geometry.grid)
            noise = np.where(noise < 0, noise, noise * TUNING.chroma_noise)
            picture = self._networks["colourist"](coefficients=chroma, noise=noise, luma=picture)
        return np.asarray(picture / access.flat)
