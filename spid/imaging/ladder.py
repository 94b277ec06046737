"""The ladder policy: climb from coarse to fine, and stop where an APG expects a target."""

import numpy as np

from spid.arrays import Bools, Floats, Ints
from spid.config import Config
from spid.imaging.bundle import Bundle
from spid.imaging.climb import Climb, Order
from spid.imaging.coding import Coded, ladder_shapes
from spid.imaging.finding import ask
from spid.imaging.geometry import CELLS, GRID, any_of, blocked, cell_map, gridded
from spid.imaging.guard import Guard
from spid.imaging.loop import Picture, develop
from spid.imaging.manifests import RUNGS, LadderManifest
from spid.imaging.memory import Memory
from spid.imaging.planes import NORMS
from spid.imaging.rig import ALL_ON
from spid.imaging.spending import choose, thrift_for, worth_in_noise
from spid.imaging.veiling import veiled

_CHROMA_NOISE = 1.45  # of red or blue less luma, over that of luma, when three detectors are equally noisy
_MEANS = 2  # the level of the cells' means


class Ladder:
    """Takes frames with one bundle, or several."""

    def __init__(self, bundle: Bundle[LadderManifest]) -> None:
        self.bundle = bundle
        self.anonymizes = bool(bundle.apgs)
        self._memory = Memory()

    def shapes(self) -> Bools:
        return ladder_shapes()

    def take(self, guard: Guard, config: Config) -> Picture:
        flat, memory = guard.rig.flat, self._memory
        climb = self._begin(guard, config.budget)
        verdict = ask(self.bundle, climb, flat, config.privacy.strictness)
        for number in range(1, self.bundle.manifest.rounds + 1):
            risk = memory.risk(verdict)
            # With nothing to hold, the only rung worth a stop is the cells' means, which the planner goes by.
            permits = (
                climb.permits(risk) if self.anonymizes else np.where(climb.levels < _MEANS, _MEANS, RUNGS) * climb.lit
            )
            coded = self._plan(climb, permits, risk, guard, number)
            if len(coded.shapes):
                readings = guard.show(coded.order.cells, coded.shapes, coded.blocks)
                climb.absorb(*coded.decode(readings))
                climb.forget_changed(coded.order, coded.sums(readings))
                verdict = ask(self.bundle, climb, flat, config.privacy.strictness)
        filled, late = memory.end(verdict, climb.levels)
        guard.shunned = any_of(memory.blind)
        masked = cell_map(filled | ~climb.lit)
        picture = self._reconstruct(climb) / flat
        return Picture(develop(veiled(picture, verdict.doubtful(climb.levels), masked), masked), masked, late)

    def _begin(self, guard: Guard, budget: int) -> Climb:
        """Read each block's sum, leaving out the cells under a blind."""
        rig, memory = guard.rig, self._memory
        sums = guard.begin(budget)
        memory.begin(sums, ~guard.shunned)
        cut = any_of(memory.blind)
        climb = Climb(rig.lit & ~(memory.blind if guard.can_mask else cut[:, None]), len(rig.flat))
        first = climb.first_order()
        seen = first.planes[:, 0]
        if (again := np.flatnonzero(seen & (cut | guard.shunned))).size:
            readings = guard.show(climb.lit, np.full_like(again, ALL_ON), again)
            sums.values[:, again], sums.variance[again] = readings.values, readings.variance
        climb.absorb(first, sums.values[:, seen, None] / NORMS[0], sums.variance[seen])
        return climb

    def _plan(self, climb: Climb, permits: Ints, risk: Floats, guard: Guard, number: int) -> Coded:
        gain, again = np.ones_like(climb.precision), np.zeros_like(climb.precision)
        if climb.levels.max() >= _MEANS:
            log_gain = self.bundle.networks["planner"](coefficients=gridded(climb.luma), noise=gridded(climb.noise))
            gain, again = worth_in_noise(climb, blocked(np.exp(log_gain.clip(-30, 10))))
        budget = guard.room
        while True:
            order = choose(climb, permits, risk, gain, budget, thrift_for(number, self.bundle.manifest.rounds), again)
            if not guard.can_mask:
                whole = (order.cells == climb.lit).all(axis=1, keepdims=True)
                order = Order(order.cells & whole, order.planes & whole, order.levels)
            coded = Coded(order)
            if len(coded.shapes) <= guard.room:
                return coded
            budget = max(min(budget, len(coded.shapes)) - (len(coded.shapes) - guard.room) - CELLS, 0)

    def _reconstruct(self, climb: Climb) -> Floats:
        networks = self.bundle.networks
        luma, noise = climb.luma, gridded(climb.noise)
        picture = networks["reconstructor"](coefficients=gridded(luma), noise=noise)
        if len(climb.coefficients) == 1:
            return picture
        chroma = gridded(climb.coefficients[::2] - luma).reshape(-1, GRID, GRID)
        return networks["colourist"](
            coefficients=chroma, noise=np.where(noise < 0, noise, noise * _CHROMA_NOISE), luma=picture
        )
