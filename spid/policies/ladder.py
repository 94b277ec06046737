"""The ladder policy: go from coarse to fine as far as the gate's limits allow, where that buys the most picture."""

from functools import partial
from itertools import count

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest
from spid.core.arrays import Bools, Floats
from spid.core.config import Config
from spid.core.geometry import CELLS, blocked
from spid.core.rig import Library
from spid.core.tuning import TUNING
from spid.policies.base import Develop
from spid.policies.pacing import pace, rechecks
from spid.policies.spending import choose, least_needed, markup_for, worth_in_noise
from spid.privacy.access import LadderAccess
from spid.sensing.coding import CodedOrder
from spid.sensing.orders import MEANS, Order
from spid.sensing.planes import FREQUENCIES


class Ladder:
    """Takes frames with one bundle's planner, reconstructor and colourist."""

    def __init__(self, bundle: Bundle[LadderManifest]) -> None:
        self._networks, self._rounds = bundle.networks, bundle.manifest.rounds

    def library(self) -> Library:
        return Library()

    def check(self, config: Config) -> None:
        """Any valid configuration will do."""

    def expose(self, access: LadderAccess, config: Config) -> Develop:
        for number in count(1):
            patterns, rounds = pace(access, config.budget, self._rounds)
            if number > rounds:
                break
            # A smaller frame has no use for planes that are finer than its pixels.
            skip = (config.cell <= FREQUENCIES) | access.playing
            checks = rechecks(access) if number == 1 and access.kept.any() else None
            access.measure(*self._plan(access, patterns - access.spent, markup_for(number, rounds), skip, checks))
        return partial(self.reconstruct, access)

    def _plan(
        self, access: LadderAccess, left: int, markup: float, skip: Bools, checks: Order | None
    ) -> tuple[Order, Bools]:
        """A round's order, and the tail of it that may play while the next round is decided."""
        measured, limits, room, gridded = access.measured, access.limits, access.room(), access.geometry.gridded
        gain: Floats = (~measured.known).astype(np.float32)
        if checks:
            limits = limits * ~access.kept[:, None]
        elif measured.levels.max() >= MEANS:
            log_gain = self._networks["planner"](coefficients=gridded(measured.luma), noise=gridded(measured.noise))
            gain = worth_in_noise(measured, blocked(np.exp(log_gain.clip(-30, 10))))
        budget = max(min(room, left), 0)
        while True:
            order = choose(measured, limits, access.risk, gain, budget, markup, skip)
            order = order.with_blocks_of(checks) if checks and budget else order
            if not access.can_mask:
                order = order.only((order.cells == measured.usable).all(axis=1, keepdims=True))
            order = order.only(~access.sitting_out(order)[:, None])
            tail = least_needed(order, gain, round(TUNING.thinking_s / access.pattern_s))
            if (patterns := sum(len(CodedOrder(order.only(part)).shapes) for part in (~tail, tail))) <= room:
                return order, tail
            budget = max(min(budget, patterns) - (patterns - room) - CELLS, 0)

    def reconstruct(self, access: LadderAccess) -> Floats:
        """The picture of what was measured. This runs once the frame has ended, and its last readings are in."""
        measured, geometry = access.measured, access.geometry
        luma, noise = measured.luma, geometry.gridded(measured.noise)
        picture = self._networks["reconstructor"](coefficients=geometry.gridded(luma), noise=noise)
        if len(measured.coefficients) > 1:
            chroma = geometry.gridded(measured.coefficients[::2] - luma).reshape(-1, *geometry.grid)
            noise = np.where(noise < 0, noise, noise * TUNING.chroma_noise)
            picture = self._networks["colourist"](coefficients=chroma, noise=noise, luma=picture)
        return np.asarray(picture / access.flat)
