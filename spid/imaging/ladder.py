"""The ladder policy: climb from coarse to fine, and stop where the APG expects a target."""

from dataclasses import dataclass

import numpy as np

from spid.arrays import Bools, Bytes, Floats, Ints
from spid.imaging.bundle import RUNGS, Bundle
from spid.imaging.climb import Climb, Order
from spid.imaging.coding import Coded
from spid.imaging.geometry import BLOCKS, CELL, CELLS, GRID, SIZE, blocked, cell_map, enlarge, gridded, join_cells
from spid.imaging.guard import Guard
from spid.imaging.planes import NORMS
from spid.imaging.spending import choose, thrift_for, worth_in_noise

FILL = 128
_STICKINESS = 3  # how much safer than usual a cell must look if the last frame held it
_CHROMA_NOISE = 1.45  # of red or blue less luma, over that of luma, when three detectors are equally noisy
_UNPLANNED_ROUNDS = 2  # the planner has nothing to go on before the cells' means


@dataclass(frozen=True)
class Picture:
    """What may be published."""

    image: Bytes  # [y, x] or [y, x, channel]
    masked: Bools  # [cell row, cell column]: filled with flat grey


class Ladder:
    """Takes frames with one bundle. All that it carries from one frame to the next is which cells were held."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.anonymizes = "apg" in bundle.networks
        self._held = np.zeros((BLOCKS, CELLS, RUNGS), bool)

    def take(self, guard: Guard, budget: int) -> Picture:
        """Measure and reconstruct one frame."""
        rig, manifest = guard.rig, self.bundle.manifest
        climb = Climb(rig.lit, len(rig.flat))
        first, sums = climb.first_order(), guard.begin(budget)
        seen = first.planes[:, 0]
        climb.absorb(first, sums.values[:, seen, None] / NORMS[0], sums.variance[seen])
        limits = np.array(manifest.thresholds.hold, np.float32) / np.where(self._held, _STICKINESS, 1)
        chances = self._chances(climb, rig.flat)
        for number in range(1, manifest.rounds + 1):
            risk = np.maximum.accumulate(chances / limits, axis=-1)
            permits = climb.permits(risk)
            coded = self._plan(climb, permits, risk, guard, number)
            if len(coded.shapes):
                readings = guard.show(coded.order.cells, coded.shapes, coded.blocks)
                climb.absorb(*coded.decode(readings))
                climb.forget_changed(coded.order, coded.sums(readings))
                chances = self._chances(climb, rig.flat)
        self._held = chances >= limits
        return self._picture(climb, self._to_fill(climb, chances) | ~cell_map(climb.lit), rig.flat)

    def _chances(self, climb: Climb, flat: Floats) -> Floats:
        """`[block, cell, level - 1]`: how likely it is that the level would show a target in too much detail."""
        if not self.anonymizes:
            return np.zeros((BLOCKS, CELLS, RUNGS), np.float32)
        estimate = np.broadcast_to(join_cells(climb.estimate()) / flat[:, ::2, ::2], (3, SIZE // 2, SIZE // 2))
        logits = self.bundle.networks["apg"](estimate=estimate, levels=cell_map(climb.levels)[None])
        return blocked(0.5 + 0.5 * np.tanh(logits / 2))

    def _plan(self, climb: Climb, permits: Ints, risk: Floats, guard: Guard, number: int) -> Coded:
        gain, again = np.ones_like(climb.precision), np.zeros_like(climb.precision)
        if number > _UNPLANNED_ROUNDS:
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

    def _to_fill(self, climb: Climb, chances: Floats) -> Bools:
        """The cells that surely show a target, and those that may show one and have been measured too finely for it."""
        thresholds = self.bundle.manifest.thresholds
        passed = chances * (climb.levels[..., None] > np.arange(RUNGS))
        return cell_map((chances.max(axis=-1) > thresholds.fill) | (passed.max(axis=-1) > thresholds.late))

    def _picture(self, climb: Climb, masked: Bools, flat: Floats) -> Picture:
        networks = self.bundle.networks
        luma, noise = climb.luma, gridded(climb.noise)
        picture = networks["reconstructor"](coefficients=gridded(luma), noise=noise)
        if len(flat) == 3:
            chroma = gridded(climb.coefficients[::2] - luma).reshape(-1, GRID, GRID)
            noise = np.where(noise < 0, noise, noise * _CHROMA_NOISE)
            picture = networks["colourist"](coefficients=chroma, noise=noise, luma=picture)
        image = np.rint((picture / flat).clip(0, 1) * 255).astype(np.uint8)
        image[:, enlarge(masked, CELL)] = FILL
        return Picture(image[0] if len(image) == 1 else np.ascontiguousarray(image.transpose(1, 2, 0)), masked)
