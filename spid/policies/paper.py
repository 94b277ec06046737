"""The policy of Pre-capture Privacy via Adaptive Single-Pixel Imaging: its Algorithm 1."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import count, pairwise

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import PaperManifest
from spid.core.arrays import Floats
from spid.core.config import Config, PaperSettings
from spid.core.errors import InputError
from spid.core.geometry import BLOCK, CELL, MIRRORS, cell_list, enlarge, shrink
from spid.core.rig import Library, played_length, room_for
from spid.policies.base import Develop
from spid.privacy.access import PaperAccess
from spid.sensing.sampling import OPEN, AdmmStep, Bases, Segment, feedback_rows, from_blocks, reconstruct, to_blocks

_SEEDS = count(1)  # for fresh patterns, so that no two scenes get the same


@lru_cache(2)
def _repeated_bases(block: int, real_valued: bool) -> Bases:
    normal = np.random.default_rng(0).standard_normal((block**2,) * 2, np.float32)
    return Bases(normal if real_valued else (normal > 0).astype(np.float32))


def _as_rgb(picture: Floats) -> Floats:
    return np.broadcast_to(picture, (3, *picture.shape[1:]))


def in_any_colour(network: Callable[..., Floats], picture: Floats, coverage: Floats) -> Floats:
    """Run a stage's RGB network on a picture that may be grey."""
    result = network(picture=_as_rgb(picture), coverage=coverage)
    return result if len(picture) == len(result) else result.mean(axis=0, keepdims=True)


class Paper:
    """Random patterns under a mask that the APG renews at `floor(K ** n)`.

    With `soft` optics, the patterns are real-valued and bypass the drivers. Without, they are 0 or 1, and the mask
    opens or closes whole cells, as the DMD's own does.

    Attributes:
        bases: The random patterns. They stay the same from frame to frame, since new ones would add up to a picture
            of what the first few, unmasked, fall on.
    """

    def __init__(self, bundle: Bundle[PaperManifest], settings: PaperSettings, soft: bool) -> None:
        if not soft and settings.block > BLOCK:
            raise InputError(f"a pattern on the DMD spans at most {BLOCK} pixels; lower paper.block")
        self._apgs = bundle.apgs
        self._settings, self._soft = settings, soft
        self.bases = _repeated_bases(settings.block, soft)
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

    def check(self, config: Config) -> None:
        blocks = config.geometry.blocks
        if self._rows(config.budget - (0 if self._soft else played_length(blocks + 1)), blocks) < 1:
            raise InputError("the rate leaves no pattern for each block; raise it, or raise paper.block")

    def expose(self, access: PaperAccess, config: Config) -> Develop:
        if self._settings.fresh:
            self._renew()
        acquire = partial(access.weigh, self.bases) if self._soft else partial(self._show, access)
        rows = max(self._rows(config.budget - access.spent, access.geometry.blocks), 1)
        weights: Floats = np.ones((1, *access.geometry.shape), np.float32)
        segments = []
        for first, end in pairwise([0, *feedback_rows(self._settings.k, rows), rows]):
            segments.append(acquire(first, end, weights))
            picture = reconstruct(self.bases, segments, self._stages) / access.flat
            if end < rows:
                weights = np.min([apg(picture=_as_rgb(picture)) for apg, _ in self._apgs], axis=0).clip(0, 1)
        return lambda: picture

    def _rows(self, patterns: int, dmd_blocks: int) -> int:
        """How many of so many patterns each of the paper's blocks gets."""
        blocks = dmd_blocks * BLOCK**2 // self._settings.block**2
        if self._soft:
            return patterns // blocks
        masks = len(feedback_rows(self._settings.k, max(room_for(patterns, 1) // blocks, 1))) + 1
        return room_for(patterns, masks) // blocks

    def _renew(self) -> None:
        """Draw new patterns; or, as the DMD holds a fixed library, another selection from it."""
        if self._soft:
            self._library = self._rng.standard_normal(self._library.shape, np.float32)
        self._order = self._rng.permutation(self._order)
        self.bases = Bases(self._library[self._order])

    def _show(self, access: PaperAccess, first: int, end: int, weights: Floats) -> Segment:
        geometry, block = access.geometry, self._settings.block
        cells = cell_list(shrink(weights[0], CELL) > OPEN) & access.unzoned
        if not access.can_mask:
            cells &= (cells == access.unzoned).all(axis=1, keepdims=True)
        # For each of the paper's blocks, the DMD's block that holds it and its place in that.
        numbers = np.arange(geometry.blocks * BLOCK**2 // block**2).reshape(geometry.blocks, -1)
        owners, places = np.divmod(to_blocks(from_blocks(numbers), 1).ravel(), numbers.shape[1])
        used = np.flatnonzero(cells.any(axis=1)[owners])
        shapes = 1 + self._order[first:end, None] * numbers.shape[1] + places[used]
        readings = access.show(cells, shapes.ravel(), np.tile(owners[used], end - first))
        light = np.zeros((len(access.flat), len(owners), end - first), np.float32)
        light[:, used] = readings.values.reshape(len(light), end - first, len(used)).swapaxes(1, 2)
        mask = to_blocks(enlarge(geometry.cell_map(cells), CELL)[None].astype(np.float32), block)
        return Segment(first, end, mask, light, float(readings.variance.mean()) if used.size else 0)
