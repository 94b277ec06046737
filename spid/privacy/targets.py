"""Asks the ladder's APGs where the targets are."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import CONTEXT, NEVER, LadderManifest, Thresholds
from spid.bundles.runtime import Network
from spid.core.arrays import Bools, Floats, Ints
from spid.core.clock import Clock
from spid.core.geometry import (
    CELL,
    CELLS,
    FINEST_LEVEL,
    Geometry,
    any_of,
    blocked,
    cell_list,
    enlarge,
    grown,
)
from spid.core.tuning import TUNING
from spid.privacy.tracks import Track, sightings
from spid.sensing.measurements import Coefficients
from spid.sensing.orders import MEANS

LARGE = 1
"""The index of the level that is unsafe only for large targets."""


def safe_levels(risk: Floats) -> Ints:
    """The finest level of each cell whose `risk`, as for `finest_levels`, is under the threshold."""
    levels: Ints = (risk < 1).view(np.int8) @ np.ones(risk.shape[-1], np.int8)
    return levels


def finder_inputs(
    names: Collection[str], measured: Coefficients, context: Floats | None, geometry: Geometry, flat: Floats | float
) -> dict[str, Floats]:
    """The `levels`, and the networks' other inputs with these names. Cells that get no light are grey, at level -1."""
    usable = geometry.cell_map(measured.usable)
    flats = np.broadcast_to(flat, (len(measured.coefficients), *geometry.shape))

    def lit(cells: Floats, flat: Floats, side: int) -> Floats:
        return np.where(enlarge(usable, side), geometry.join_cells(cells) / flat, np.float32(TUNING.unseen_grey))

    inputs = {"levels": np.where(usable, geometry.cell_map(measured.levels), -1)[None]}
    if "estimate" in names:
        estimate = lit(measured.estimate(), flats[:, ::2, ::2], CELL // 2)
        inputs["estimate"] = np.broadcast_to(estimate, (3, *estimate.shape[1:]))
    if "picture" in names:
        inputs["picture"] = lit(measured.grey(), flats[len(flats) // 2], CELL)[None]
    if "context" in names:
        inputs["context"] = np.zeros((CONTEXT, *geometry.grid), np.float32) if context is None else context
    return inputs


def context_input(difference: Floats, remembered: Bools, dark: Bools) -> Floats:
    """For a tick, from maps: how far each cell's mean is from any remembered room's, and the dark tracks.

    The last map, all ones, tells the APG that this is a tick, in which a head that has turned away counts as a face.
    """
    foreground = np.tanh(difference / TUNING.foreground_scale) * remembered
    return np.stack([foreground, remembered, dark, np.ones_like(dark)], dtype=np.float32)


def _over(odds: Floats, chance: float | tuple[float, ...]) -> Floats:
    """Odds as shares of those at a threshold."""
    return np.asarray(odds * np.asarray((1 - np.array(chance)) / chance, np.float32))


def _passed(levels: Ints) -> Bools:
    return levels[..., None] > np.arange(FINEST_LEVEL)


def _hold(geometry: Geometry, answer: Answer) -> Floats:
    odds, thresholds = answer.odds, answer.thresholds
    # Beside a sure, large target, doubt means only that its edge is uncertain. Its middle needs no further look.
    sure = _over(odds[..., LARGE], TUNING.sure_target) > 1
    rim = geometry.around(sure, TUNING.rim_cells)
    core = _over(odds[..., LARGE], thresholds.core).reshape(-1, 4, 4).min(axis=-1).repeat(4, axis=-1)
    hold = _over(odds, thresholds.hold) / np.where(rim, np.float32(thresholds.rim), 1)[..., None]
    if thresholds.halo:
        halo = geometry.around(sure, TUNING.halo_cells)[..., None]
        hold = np.where(halo, np.minimum(hold, _over(odds, thresholds.halo)), hold)
    highest: Floats = np.maximum(hold, core[..., None])
    # A rim that will be filled needs no detail. Its hair would take a fifth of a portrait's patterns.
    highest[_boxed(geometry, answer), MEANS] += 1
    return np.maximum.accumulate(highest, axis=-1)


@dataclass(frozen=True)
class Answer:
    """A network's `odds` that each level is unsafe, `[block, cell, level - 1]`, times the strictness.

    `doubt` has those that count for blurring.
    """

    odds: Floats
    doubt: Floats
    thresholds: Thresholds


def _boxed(geometry: Geometry, answer: Answer) -> Bools:
    """`[block, cell]`: the large targets with their rims. Two that touch get no box around them both."""
    cells = np.zeros(geometry.grid, bool)
    if least := answer.thresholds.box:
        for seen in sightings(geometry.gridded(answer.odds / (1 + answer.odds))):
            if seen.chance > least and (track := Track(seen.centre, seen.size, seen.unsafe)).is_large:
                cells |= track.cells(geometry.grid) & grown(seen.weights > 1 / 2, TUNING.large_margin)
    return cell_list(cells)


@dataclass(frozen=True)
class TargetMap:
    """What the networks' answers say together: the worst that any says. `cautions` count only for holds."""

    geometry: Geometry
    answers: Sequence[Answer]
    cautions: Sequence[Answer] = ()

    def _highest(self, share: Callable[[Answer], Floats], more: Sequence[Answer] = ()) -> Floats:
        nothing = np.zeros((self.geometry.blocks, CELLS, FINEST_LEVEL), np.float32)
        return reduce(np.maximum, map(share, (*self.answers, *more)), nothing)

    def weighted(self, priors: Floats) -> TargetMap:
        """With the odds in each cell, `[block, cell]`, multiplied by what else is known of it."""
        factors = priors[..., None]
        return replace(self, answers=[Answer(a.odds * factors, a.doubt * factors, a.thresholds) for a in self.answers])

    @cached_property
    def odds(self) -> Floats:
        return self._highest(lambda answer: answer.odds)

    @cached_property
    def hold(self) -> Floats:
        """1 or more where a level may not be shown."""
        return self._highest(lambda answer: _hold(self.geometry, answer), self.cautions)

    @property
    def safe_levels(self) -> Ints:
        """`[block, cell]`: the finest level that looks safe."""
        return safe_levels(self.hold)

    @property
    def filled(self) -> Bools:
        """`[block, cell]`: sure to show a target, or its rim."""
        sure = any_of(self._highest(lambda answer: _over(answer.odds, answer.thresholds.fill)) > 1)
        return reduce(np.logical_or, (_boxed(self.geometry, answer) for answer in self.answers), sure)

    def doubtful(self, levels: Ints) -> Bools:
        """`[block, cell]`: seen in detail, and may show a target (near a large one, likely does)."""
        blur = self._highest(lambda answer: _over(answer.doubt, answer.thresholds.blur)) > 1
        small = blur[..., -1] & ~self.geometry.around(self.odds[..., LARGE] > 1, TUNING.large_margin)
        passed = any_of(blur & (self.odds > 1) & _passed(levels))
        return np.asarray((small | passed) & (levels > MEANS))

    def found_late(self, levels: Ints) -> Bools:
        """`[block, cell]`: likely to show a target, and already measured too finely for it."""
        late = self._highest(lambda answer: _over(answer.odds, answer.thresholds.late)) > 1
        return any_of(late & _passed(levels))


@dataclass(frozen=True)
class Finder:
    """Runs a bundle's APGs and checkers, for finished frames or for `ticks`."""

    bundle: Bundle[LadderManifest]
    geometry: Geometry
    flat: Floats
    clock: Clock
    strictness: float
    ticks: bool

    @property
    def hides(self) -> bool:
        """Whether there is any APG."""
        return bool(self.bundle.apgs)

    def _inputs(self, name: str, measured: Coefficients, context: Floats | None) -> dict[str, Floats]:
        return finder_inputs([name, "context"], measured, context if self.ticks else None, self.geometry, self.flat)

    def _odds(self, network: Network, inputs: Mapping[str, Floats]) -> Floats:
        return np.asarray(self.strictness * np.exp(blocked(network(**inputs)).clip(-30, 30)))

    def __call__(self, measured: Coefficients, context: Floats | None = None, new_scene: bool = False) -> TargetMap:
        """Ask the APGs about what has been measured. The first ticks of a `new_scene` hold more readily."""
        answers, cautions, inputs = [], [], self._inputs("estimate", measured, context) if self.hides else {}
        for apg, manifest in self.bundle.apgs:
            odds = self._odds(apg, {name: inputs[name] for name in inputs if name != "context" or manifest.tracking})
            thresholds = manifest.tracking if self.ticks and manifest.tracking else manifest.thresholds
            answers.append(Answer(odds, odds, thresholds))
            if new_scene and self.ticks and manifest.first_hold:
                first = manifest.thresholds.model_copy(update={"hold": manifest.first_hold, "box": None})
                cautions.append(Answer(odds, odds, first))
        self.clock.charge_decision()
        return TargetMap(self.geometry, answers, cautions)

    def checked(self, targets: TargetMap, measured: Coefficients, context: Floats | None = None) -> TargetMap:
        """The last check. Around what a checker sees in too much detail, its answer counts alone too.

        A finished frame is blurred by the mean of its answer and its APG's. A tick has only this one decision, so all
        goes by that mean, and a place is blurred if both doubt it.
        """
        answers = list(targets.answers)
        inputs = self._inputs("picture", measured, context) if self.bundle.checkers else {}
        for number, checker in self.bundle.checkers.items():
            odds, apg = self._odds(checker, inputs), answers[number]
            mean = np.sqrt(apg.odds * odds)
            own, doubt = (mean, np.minimum(apg.odds, odds)) if self.ticks else (apg.odds, mean)
            answers[number] = Answer(own, doubt, apg.thresholds)
            chance = self.bundle.apgs[number][1].checker or NEVER
            found = any_of((_over(odds, chance) > 1) & _passed(measured.levels)) & (measured.levels > MEANS)
            if found.any():
                odds = odds * self.geometry.around(found, TUNING.found_reach)[..., None]
                thresholds = Thresholds(hold=(chance, chance, chance, chance, chance), fill=chance, late=chance)
                answers.append(Answer(odds, odds, thresholds))
        return replace(targets, answers=answers)
