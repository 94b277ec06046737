"""The ladder policy: climb from coarse to fine, and stop where an APG expects a target."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import RUNGS, LadderManifest
from spid.camera.loop import Exposure, Picture, filled_image
from spid.core.arrays import Bools, Floats, Ints
from spid.core.config import Config
from spid.core.geometry import CELLS, GRID, any_of, blocked, cell_map, gridded
from spid.core.rig import ALL_ON, Library, Pending
from spid.policies.spending import choose, least_needed, markup_for, worth_in_noise
from spid.privacy.history import TargetHistory
from spid.privacy.mask import MaskGuard
from spid.privacy.redaction import veiled
from spid.privacy.reuse import Reuse
from spid.privacy.targets import TargetMap, ask
from spid.sensing.coding import CodedOrder, ladder_shapes
from spid.sensing.measurements import Measurements
from spid.sensing.planes import FREQUENCIES, NORMS

_CHROMA_NOISE = 1.45  # of red or blue less luma, over that of luma, when three detectors are equally noisy
_MEANS = 2  # the level of the cells' means
_THINKING_S = 0.027  # the end of each round plays for this long while the next is decided


@dataclass(frozen=True)
class _Playing:
    """Patterns whose readings have not been taken in yet."""

    coded: CodedOrder
    readings: Pending
    restarts: Ints  # the climb's, when they were ordered

    def land(self, measured: Measurements) -> None:
        readings, current = self.readings(), measured.restarts == self.restarts
        order, values, variance = self.coded.decode(readings, current)
        measured.absorb(order, values, variance)
        measured.forget_changed(order, self.coded.sums(readings))


class Ladder:
    """Takes frames with one bundle, or several."""

    def __init__(self, bundle: Bundle[LadderManifest]) -> None:
        self.bundle = bundle
        self.anonymizes = bool(bundle.apgs)
        self.forget()

    def library(self) -> Library:
        return Library(ladder_shapes())

    def forget(self) -> None:
        self._memory, self._reuse = TargetHistory(), Reuse()
        self._verdict: TargetMap | None = None

    def prepare(self, guard: MaskGuard, config: Config) -> None:
        guard.prepare(config.privacy.proof_interval_s, any_of(self._memory.blind))

    def expose(self, guard: MaskGuard, config: Config) -> Exposure:
        first_pattern, reuse = guard.rig.shown, self._reuse
        measured = self._begin(guard, config.budget)
        reuse.begin(measured, guard, config, self._memory.same_scene)
        look = partial(ask, self.bundle, measured, guard.rig.flat, config.privacy.strictness)
        verdict = self._verdict
        if not (verdict and reuse.kept.all() and verdict.strictness == config.privacy.strictness):
            verdict = look()
        number, tail = 0, list[_Playing]()
        while (number := number + 1) <= (rounds := reuse.rounds(measured, self.bundle.manifest.rounds)):
            left = reuse.allowance(measured, config.budget) - (guard.rig.shown - first_pattern)
            skip = np.broadcast_to(config.size <= FREQUENCIES * GRID, measured.precision.shape)
            for playing in tail:
                skip = skip | playing.coded.order.measured
            started = self._play(measured, self._memory.risk(verdict), skip, guard, left, number, rounds)
            for playing in tail + started[:1]:
                playing.land(measured)
            only_checked = number == 1 and not reuse.renewed(measured).any()
            if (tail or started) and not only_checked:
                verdict = look()
            tail = started[1:]
        levels = measured.levels.copy()
        for playing in tail:
            playing.land(measured)
        self._verdict = verdict = verdict if np.array_equal(levels, measured.levels) else look()
        filled, late = self._memory.end(
            verdict, measured.levels, (rounds - reuse.kept.any()) / self.bundle.manifest.rounds
        )
        develop = partial(
            self._develop, measured, verdict, cell_map(filled | ~measured.unzoned), guard.rig.flat, config.size
        )
        return Exposure(develop, late, still=not reuse.renewed(measured).any())

    def _begin(self, guard: MaskGuard, budget: int) -> Measurements:
        """Read each block's sum, leaving out the cells under a blind."""
        rig, memory = guard.rig, self._memory
        shunned, sums = any_of(memory.blind), guard.begin(budget)
        memory.begin(sums, ~shunned)
        cut = any_of(memory.blind)
        measured = Measurements(rig.unzoned & ~(memory.blind if guard.can_mask else cut[:, None]), len(rig.flat))
        first = measured.first_order()
        seen = first.planes[:, 0]
        if (again := np.flatnonzero(seen & (cut | shunned))).size:
            readings = guard.show(measured.unzoned, np.full_like(again, ALL_ON), again)
            sums.values[:, again], sums.variance[again] = readings.values, readings.variance
        measured.absorb(first, sums.values[:, seen, None] / NORMS[0], sums.variance[seen])
        return measured

    def _play(
        self, measured: Measurements, risk: Floats, skip: Bools, guard: MaskGuard, left: int, number: int, rounds: int
    ) -> list[_Playing]:
        """Start a round: the part that the next decision waits for, and any tail that plays during it."""
        # With nothing to hold, the only rung worth a stop is the cells' means, which the planner goes by.
        permits = (
            measured.permits(risk)
            if self.anonymizes
            else np.where(measured.levels < _MEANS, _MEANS, RUNGS) * measured.unzoned
        )
        kept, gain = self._reuse.kept, (~measured.known).astype(np.float32)
        checks = self._reuse.checks(measured, risk) if number == 1 and kept.any() else None
        if checks:
            permits = permits * ~kept[:, None]
        elif measured.levels.max() >= _MEANS:
            log_gain = self.bundle.networks["planner"](
                coefficients=gridded(measured.luma), noise=gridded(measured.noise)
            )
            gain = worth_in_noise(measured, blocked(np.exp(log_gain.clip(-30, 10))))
        budget = max(min(guard.room, left), 0)
        while True:
            order = choose(measured, permits, risk, gain, budget, markup_for(number, rounds), skip)
            order = order.with_blocks_of(checks) if checks and budget else order
            if not guard.can_mask:
                order = order.only((order.cells == measured.unzoned).all(axis=1, keepdims=True))
            order = order.only(~guard.sitting_out(order.cells, order.patterns)[:, None])
            last = least_needed(order, gain, round(_THINKING_S / guard.rig.pattern_s))
            parts = CodedOrder(order.only(~last)), CodedOrder(order.only(last))
            if (count := sum(len(part.shapes) for part in parts)) <= guard.room:
                break
            budget = max(min(budget, count) - (count - guard.room) - CELLS, 0)
        if not count:
            return []
        shapes, blocks = np.concatenate([p.shapes for p in parts]), np.concatenate([p.blocks for p in parts])
        # Some cells are closed only to save patterns. Coarse rungs are never harmless, for subtraction.
        harmless = (order.levels > _MEANS) & ((permits >= order.levels[:, None]) | ~guard.rig.unzoned).all(axis=1)
        pending = guard.start(order.cells, shapes, blocks, len(parts[0].shapes), harmless)
        restarts = measured.restarts.copy()
        return [_Playing(*part, restarts) for part in zip(parts, pending, strict=True) if len(part[0].shapes)]

    def _develop(self, measured: Measurements, verdict: TargetMap, masked: Bools, flat: Floats, size: int) -> Picture:
        networks = self.bundle.networks
        luma, noise = measured.luma, gridded(measured.noise)
        picture = networks["reconstructor"](coefficients=gridded(luma), noise=noise)
        if len(measured.coefficients) > 1:
            chroma = gridded(measured.coefficients[::2] - luma).reshape(-1, GRID, GRID)
            picture = networks["colourist"](
                coefficients=chroma, noise=np.where(noise < 0, noise, noise * _CHROMA_NOISE), luma=picture
            )
        return filled_image(veiled(picture / flat, verdict.doubtful(measured.levels), masked), masked, size), masked
