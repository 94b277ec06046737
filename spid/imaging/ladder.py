"""The ladder policy: climb from coarse to fine, and stop where an APG expects a target."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from spid.arrays import Bools, Floats, Ints
from spid.config import Config
from spid.imaging.bundle import Bundle
from spid.imaging.climb import Climb
from spid.imaging.coding import Coded, ladder_shapes
from spid.imaging.finding import Verdict, ask
from spid.imaging.geometry import CELLS, GRID, any_of, blocked, cell_map, gridded
from spid.imaging.guard import Guard
from spid.imaging.loop import Exposure, Picture, filled_image
from spid.imaging.manifests import RUNGS, LadderManifest
from spid.imaging.memory import Memory
from spid.imaging.planes import FREQUENCIES, NORMS
from spid.imaging.reuse import Reuse
from spid.imaging.rig import ALL_ON, Library, Pending
from spid.imaging.spending import choose, least_needed, thrift_for, worth_in_noise
from spid.imaging.veiling import veiled

_CHROMA_NOISE = 1.45  # of red or blue less luma, over that of luma, when three detectors are equally noisy
_MEANS = 2  # the level of the cells' means
_THINKING_S = 0.027  # the end of each round plays for this long while the next is decided


@dataclass(frozen=True)
class _Playing:
    """Patterns whose readings have not been taken in yet."""

    coded: Coded
    readings: Pending
    restarts: Ints  # the climb's, when they were ordered

    def land(self, climb: Climb) -> None:
        readings, current = self.readings(), climb.restarts == self.restarts
        order, values, variance = self.coded.decode(readings, current)
        climb.absorb(order, values, variance)
        climb.forget_changed(order, self.coded.sums(readings))


class Ladder:
    """Takes frames with one bundle, or several."""

    def __init__(self, bundle: Bundle[LadderManifest]) -> None:
        self.bundle = bundle
        self.anonymizes = bool(bundle.apgs)
        self.forget()

    def library(self) -> Library:
        return Library(ladder_shapes())

    def forget(self) -> None:
        self._memory, self._reuse = Memory(), Reuse()
        self._verdict: Verdict | None = None

    def prepare(self, guard: Guard, config: Config) -> None:
        guard.prepare(config.privacy.proof_interval_s, any_of(self._memory.blind))

    def expose(self, guard: Guard, config: Config) -> Exposure:
        first_pattern, reuse = guard.rig.shown, self._reuse
        climb = self._begin(guard, config.budget)
        reuse.begin(climb, guard, config, self._memory.same_scene)
        look = partial(ask, self.bundle, climb, guard.rig.flat, config.privacy.strictness)
        verdict = self._verdict
        if not (verdict and reuse.kept.all() and verdict.strictness == config.privacy.strictness):
            verdict = look()
        number, tail = 0, list[_Playing]()
        while (number := number + 1) <= (rounds := reuse.rounds(climb, self.bundle.manifest.rounds)):
            left = reuse.allowance(climb, config.budget) - (guard.rig.shown - first_pattern)
            skip = np.broadcast_to(config.size <= FREQUENCIES * GRID, climb.precision.shape)
            for playing in tail:
                skip = skip | playing.coded.order.measured
            started = self._play(climb, self._memory.risk(verdict), skip, guard, left, number, rounds)
            for playing in tail + started[:1]:
                playing.land(climb)
            only_checked = number == 1 and not reuse.renewed(climb).any()
            if (tail or started) and not only_checked:
                verdict = look()
            tail = started[1:]
        levels = climb.levels.copy()
        for playing in tail:
            playing.land(climb)
        self._verdict = verdict = verdict if np.array_equal(levels, climb.levels) else look()
        filled, late = self._memory.end(
            verdict, climb.levels, (rounds - reuse.kept.any()) / self.bundle.manifest.rounds
        )
        develop = partial(self._develop, climb, verdict, cell_map(filled | ~climb.lit), guard.rig.flat, config.size)
        return Exposure(develop, late, still=not reuse.renewed(climb).any())

    def _begin(self, guard: Guard, budget: int) -> Climb:
        """Read each block's sum, leaving out the cells under a blind."""
        rig, memory = guard.rig, self._memory
        shunned, sums = any_of(memory.blind), guard.begin(budget)
        memory.begin(sums, ~shunned)
        cut = any_of(memory.blind)
        climb = Climb(rig.lit & ~(memory.blind if guard.can_mask else cut[:, None]), len(rig.flat))
        first = climb.first_order()
        seen = first.planes[:, 0]
        if (again := np.flatnonzero(seen & (cut | shunned))).size:
            readings = guard.show(climb.lit, np.full_like(again, ALL_ON), again)
            sums.values[:, again], sums.variance[again] = readings.values, readings.variance
        climb.absorb(first, sums.values[:, seen, None] / NORMS[0], sums.variance[seen])
        return climb

    def _play(
        self, climb: Climb, risk: Floats, skip: Bools, guard: Guard, left: int, number: int, rounds: int
    ) -> list[_Playing]:
        """Start a round: the part that the next decision waits for, and any tail that plays during it."""
        # With nothing to hold, the only rung worth a stop is the cells' means, which the planner goes by.
        permits = climb.permits(risk) if self.anonymizes else np.where(climb.levels < _MEANS, _MEANS, RUNGS) * climb.lit
        kept, gain = self._reuse.kept, (~climb.known).astype(np.float32)
        checks = self._reuse.checks(climb, risk) if number == 1 and kept.any() else None
        if checks:
            permits = permits * ~kept[:, None]
        elif climb.levels.max() >= _MEANS:
            log_gain = self.bundle.networks["planner"](coefficients=gridded(climb.luma), noise=gridded(climb.noise))
            gain = worth_in_noise(climb, blocked(np.exp(log_gain.clip(-30, 10))))
        budget = max(min(guard.room, left), 0)
        while True:
            order = choose(climb, permits, risk, gain, budget, thrift_for(number, rounds), skip)
            order = order.with_blocks_of(checks) if checks and budget else order
            if not guard.can_mask:
                order = order.only((order.cells == climb.lit).all(axis=1, keepdims=True))
            order = order.only(~guard.sitting_out(order.cells, order.patterns)[:, None])
            last = least_needed(order, gain, round(_THINKING_S / guard.rig.pattern_s))
            parts = Coded(order.only(~last)), Coded(order.only(last))
            if (count := sum(len(part.shapes) for part in parts)) <= guard.room:
                break
            budget = max(min(budget, count) - (count - guard.room) - CELLS, 0)
        if not count:
            return []
        shapes, blocks = np.concatenate([p.shapes for p in parts]), np.concatenate([p.blocks for p in parts])
        # Some cells are closed only to save patterns. Coarse rungs are never harmless, for subtraction.
        harmless = (order.levels > _MEANS) & ((permits >= order.levels[:, None]) | ~guard.rig.lit).all(axis=1)
        pending = guard.start(order.cells, shapes, blocks, len(parts[0].shapes), harmless)
        restarts = climb.restarts.copy()
        return [_Playing(*part, restarts) for part in zip(parts, pending, strict=True) if len(part[0].shapes)]

    def _develop(self, climb: Climb, verdict: Verdict, masked: Bools, flat: Floats, size: int) -> Picture:
        networks = self.bundle.networks
        luma, noise = climb.luma, gridded(climb.noise)
        picture = networks["reconstructor"](coefficients=gridded(luma), noise=noise)
        if len(climb.coefficients) > 1:
            chroma = gridded(climb.coefficients[::2] - luma).reshape(-1, GRID, GRID)
            picture = networks["colourist"](
                coefficients=chroma, noise=np.where(noise < 0, noise, noise * _CHROMA_NOISE), luma=picture
            )
        return filled_image(veiled(picture / flat, verdict.doubtful(climb.levels), masked), masked, size), masked
