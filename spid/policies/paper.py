"""The policy of Pre-capture Privacy via Adaptive Single-Pixel Imaging: its Algorithm 1."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count, pairwise

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import PaperManifest
from spid.camera.loop import Exposure, filled_image
from spid.core.arrays import Floats
from spid.core.config import Config, PaperSettings
from spid.core.errors import InputError
from spid.core.geometry import BLOCK, BLOCKS, CELL, MIRRORS, SIZE, cell_list, cell_map, enlarge, shrink
from spid.core.rig import Library, SoftOptics
from spid.privacy.mask import MaskGuard
from spid.sensing.sampling import AdmmStep, Bases, Segment, feedback_rows, from_blocks, reconstruct, to_blocks

_SEEDS = count(1)  # for fresh patterns, so that no two scenes get the same
_RGB = 3, SIZE, SIZE
_OPEN = 0.5  # a cell whose mean weight is above this counts as open


@lru_cache(2)
def _repeated_bases(block: int, real_valued: bool) -> Bases:
    normal = np.random.default_rng(0).standard_normal((block**2,) * 2, np.float32)
    return Bases(normal if real_valued else (normal > 0).astype(np.float32))


def in_any_colour(network: Callable[..., Floats], picture: Floats, coverage: Floats) -> Floats:
    """Run a stage's RGB network on a picture that may be grey."""
    result = network(picture=np.broadcast_to(picture, _RGB), coverage=coverage)
    return result if len(picture) == len(result) else result.mean(axis=0, keepdims=True)


class Paper:
    """Random patterns under a mask that the APG renews at `floor(K ** n)`.

    With `soft` optics, the patterns are real-valued and bypass the drivers. Without, they are 0 or 1, and the mask
    opens or closes whole cells, as the DMD's own does.

    Attributes:
        bases: The random patterns. They stay the same from frame to frame, since new ones would add up to a picture
            of what the first few, unmasked, fall on.
    """

    def __init__(self, bundle: Bundle[PaperManifest], settings: PaperSettings, soft: SoftOptics | None) -> None:
        if not soft and settings.block > BLOCK:
            raise InputError(f"a pattern on the DMD spans at most {BLOCK} pixels; lower paper.block")
        self.bundle = bundle
        self.anonymizes = not soft
        self._settings, self._soft = settings, soft
        self.bases = _repeated_bases(settings.block, bool(soft))
        self._library, self._order = self.bases.rows, np.arange(settings.block**2)
        self._rng = np.random.default_rng(next(_SEEDS))
        manifest = bundle.manifest
        self._stages = [
            AdmmStep(partial(in_any_colour, bundle.networks[role]), stage.penalty, stage.step)
            for role, stage in zip(manifest.stage_roles, manifest.stages, strict=True)
        ]

    def library(self) -> Library:
        if self._soft:
            return Library()
        # Where the paper's blocks are smaller than the DMD's, each pattern is stored once for each place in one.
        places = np.eye(BLOCK**2 // len(self._library), dtype=bool)
        pixels = from_blocks(places[..., None] & (self._library > 0)[:, None, None]).reshape(-1, BLOCK, BLOCK)
        return Library(np.concatenate([Library().shapes, enlarge(pixels, MIRRORS)]))

    def forget(self) -> None:
        pass

    def prepare(self, guard: MaskGuard, config: Config) -> None:
        guard.prepare(config.privacy.proof_interval_s)

    def expose(self, guard: MaskGuard, config: Config) -> Exposure:
        rig, k, blocks = guard.rig, self._settings.k, (SIZE // self._settings.block) ** 2
        if self._settings.fresh:
            self._renew()
        acquire: Callable[[int, int, Floats], Segment]
        if self._soft:
            acquire, rows = partial(self._soft, self.bases), config.budget // blocks
        else:
            guard.begin(config.budget)
            plays = len(feedback_rows(k, max(guard.room // blocks, 1))) + 1
            acquire, rows = partial(self._show, guard), guard.room_for(plays) // blocks
        if rows < 1:
            raise InputError("the rate leaves no pattern for each block; raise it, or raise paper.block")
        unzoned = enlarge(cell_map(rig.unzoned), CELL)[None].astype(np.float32)
        weights, segments = unzoned, []
        for first, end in pairwise([0, *feedback_rows(k, rows), rows]):
            segments.append(acquire(first, end, weights))
            picture = reconstruct(self.bases, segments, self._stages) / rig.flat
            if end < rows:
                asked = [apg(picture=np.broadcast_to(picture, _RGB)) for apg, _ in self.bundle.apgs]
                weights = np.min(asked, axis=0).clip(0, 1) * unzoned
        # The paper publishes the reconstruction as it is, so only never-capture zones are filled.
        image = filled_image(picture, ~cell_map(rig.unzoned))
        masked = shrink(from_blocks(segments[-1].mask[0]), CELL) <= _OPEN
        return Exposure(lambda: (image, masked), soft_patterns=rows * blocks * bool(self._soft))

    def _renew(self) -> None:
        """Draw new patterns; or, as the DMD holds a fixed library, another selection from it."""
        if self._soft:
            self._library = self._rng.standard_normal(self._library.shape, np.float32)
        self._order = self._rng.permutation(self._order)
        self.bases = Bases(self._library[self._order])

    def _show(self, guard: MaskGuard, first: int, end: int, weights: Floats) -> Segment:
        unzoned, block = guard.rig.unzoned, self._settings.block
        cells = cell_list(shrink(weights[0], CELL) > _OPEN) & unzoned
        if not guard.can_mask:
            cells &= (cells == unzoned).all(axis=1, keepdims=True)
        # For each of the paper's blocks, the DMD's block that holds it and its place in that.
        numbers = np.arange(SIZE**2 // block**2).reshape(BLOCKS, -1)
        owners, places = np.divmod(to_blocks(from_blocks(numbers), 1).ravel(), numbers.shape[1])
        used = np.flatnonzero(cells.any(axis=1)[owners])
        mask = to_blocks(enlarge(cell_map(cells), CELL)[None].astype(np.float32), block)
        segment = Segment(first, end, mask, np.zeros((len(guard.rig.flat), len(owners), end - first), np.float32))
        if not used.size:
            return segment
        shapes = 1 + self._order[first:end, None] * numbers.shape[1] + places[used]
        readings = guard.show(cells, shapes.ravel(), np.tile(owners[used], end - first))
        segment.readings[:, used] = readings.values.reshape(-1, end - first, len(used)).swapaxes(1, 2)
        return replace(segment, variance=float(readings.variance.mean()))
