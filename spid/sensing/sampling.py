"""Block sampling with masked random patterns, and its inversion by ADMM.

Training runs this same code on PyTorch tensors, so it keeps to the operations that they share with NumPy's arrays.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spid.core.arrays import Floats

Array = Any
"""A NumPy array or a PyTorch tensor. Pictures are `[..., channel, y, x]`."""

OPEN = 0.5
"""A cell whose mean weight under a mask is above this counts as open."""

_FIRST_ITERATIONS, _ITERATIONS = 7, 2
_CORNER, _SLOPE = 0.3, 2.4  # a photo's power spectrum is flat up to so many half-waves a block, then falls as a power
_PHOTO_VARIANCE, _ERROR_VARIANCE = 0.2, 0.001  # of a pixel, before anything is known and after the first update


def feedback_rows(k: float, rows: int) -> list[int]:
    """The acquisitions after which the APG runs: each distinct `floor(k ** n)` that leaves a pattern to show."""
    return sorted({math.floor(k**n) for n in range(math.ceil(math.log(rows, k)) + 1)} & set(range(rows)))


def to_blocks(picture: Array, block: int) -> Array:
    """`[..., y, x]` to `[..., block, pixel]`."""
    *lead, side, _ = picture.shape
    across = side // block
    return picture.reshape(*lead, across, block, across, block).swapaxes(-3, -2).reshape(*lead, across**2, block**2)


def from_blocks(blocks: Array) -> Array:
    """The inverse of `to_blocks`."""
    *lead, count, pixels = blocks.shape
    across, block = math.isqrt(count), math.isqrt(pixels)
    return blocks.reshape(*lead, across, across, block, block).swapaxes(-3, -2).reshape(*lead, -1, across * block)


def cosines(size: int) -> Floats:
    """`[frequency, place]`: the orthonormal cosine transform."""
    waves = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    result: Floats = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
    return result


@dataclass(frozen=True)
class _Whitened:
    """An orthonormal mix of some rows, over which conjugate residuals converge in a few steps."""

    mix: Array  # [row, mixed row]
    rows: Array  # [mixed row, pixel]
    noise: Array  # [mixed row]: the variance that unit noise in the readings gives


class Bases:
    """The random patterns `n`, `[row, pixel]`. Every block uses the same ones.

    `convert` turns a NumPy array into the kind of array that the pictures are.
    """

    def __init__(self, rows: Floats, convert: Callable[[Floats], Array] = np.asarray) -> None:
        self.block = math.isqrt(rows.shape[1])
        self.rows = convert(rows)
        self._source, self._convert = rows, convert
        power = (_CORNER + np.hypot(*np.indices((self.block,) * 2))) ** -_SLOPE
        self._photo = cosines(self.block), (power / power.mean()).astype(np.float32)
        self._converted_photo = tuple(map(convert, self._photo))
        self._whitened: dict[tuple[int, int, bool], _Whitened] = {}

    def smooth(self, blocks: Array) -> Array:
        """Multiply `[..., pixel]` by the covariance of a photo's block."""
        return self._filter(blocks, *self._converted_photo)

    def _filter(self, blocks: Array, waves: Array, power: Array) -> Array:
        def across(squares: Array, matrix: Array) -> Array:
            return (squares.reshape(-1, self.block) @ matrix).reshape(-1, self.block, self.block).swapaxes(1, 2)

        return across(across(across(across(blocks, waves.T), waves.T) * power, waves), waves).reshape(blocks.shape)

    def whitened(self, first: int, end: int, smooth: bool) -> _Whitened:
        """These rows, made orthonormal under a photo's covariance or under none."""
        if (first, end, smooth) not in self._whitened:
            rows = self._source[first:end]
            gram = rows.astype(float) @ (self._filter(rows, *self._photo) if smooth else rows).T
            strengths, directions = np.linalg.eigh(gram)
            mix = directions / np.sqrt(np.maximum(strengths, 1e-9 * strengths[-1]))
            parts = mix, mix.T @ rows, np.square(mix).sum(axis=0)
            self._whitened[first, end, smooth] = _Whitened(*(self._convert(p.astype(np.float32)) for p in parts))
        return self._whitened[first, end, smooth]


@dataclass(frozen=True)
class Segment:
    """The acquisitions between two feedbacks: the patterns `mask * bases.rows[first:end]`, and what they read."""

    first: int
    end: int
    mask: Array  # [..., 1, block, pixel]
    readings: Array  # [..., channel, block, row]
    variance: float = 0  # of the noise in a reading


SoftOptics = Callable[[Bases, int, int, Floats], Segment]
"""As `acquire` on the scene. No DMD can show such patterns, so only a simulator offers this."""


def _times(blocks: Array, matrix: Array) -> Array:
    """As `@`, but as one large product."""
    return (blocks.reshape(-1, blocks.shape[-1]) @ matrix).reshape(*blocks.shape[:-1], -1)


def acquire(picture: Array, bases: Bases, first: int, end: int, mask: Array) -> Segment:
    """Equation 3, by arithmetic. `mask` is `[..., 1, y, x]`."""
    mask = to_blocks(mask, bases.block)
    return Segment(first, end, mask, _times(to_blocks(picture, bases.block) * mask, bases.rows[first:end].T))


def _fit(start: Array, bases: Bases, segments: Sequence[Segment], penalty: Array, first: bool) -> Array:
    """ADMM's x-update: the blocks near `start` that agree with the readings, by conjugate residuals on each block."""
    mixes = [bases.whitened(s.first, s.end, first) for s in segments]
    pairs = list(zip(segments, mixes, strict=True))
    ridges = [penalty + m.noise * (s.variance / (_PHOTO_VARIANCE if first else _ERROR_VARIANCE)) for s, m in pairs]

    def dot(left: list[Array], right: list[Array]) -> Array:
        return sum((a * b).sum(-1)[..., None] for a, b in zip(left, right, strict=True)) + 1e-12

    residuals = [_times(s.readings, m.mix) - _times(start * s.mask, m.rows.T) for s, m in pairs]
    heading, bends, size = 0, [0] * len(pairs), None
    for _ in range(min(_FIRST_ITERATIONS if first else _ITERATIONS, segments[-1].end)):
        change = sum(s.mask * _times(r, m.rows) for r, (s, m) in zip(residuals, pairs, strict=True))
        change = bases.smooth(change) if first else change
        effects = [
            _times(change * s.mask, m.rows.T) + ridge * r
            for r, ridge, (s, m) in zip(residuals, ridges, pairs, strict=True)
        ]
        previous, size = size, dot(residuals, effects)
        kept = 0 if previous is None else size / previous
        heading, bends = change + kept * heading, [e + kept * b for e, b in zip(effects, bends, strict=True)]
        step = size / dot(bends, bends)
        start = start + step * heading
        residuals = [r - step * b for r, b in zip(residuals, bends, strict=True)]
    return start


@dataclass(frozen=True)
class AdmmStep:
    """One stage of ADMM-CSNet: its network, the penalty of its x-update, and the step of its multiplier."""

    prior: Callable[..., Array]  # of `picture` and `coverage`
    penalty: Array
    step: Array


def reconstruct(bases: Bases, segments: Sequence[Segment], stages: Sequence[AdmmStep]) -> Array:
    """Block ADMM-CSNet: blocks are fitted to their readings one by one, and regularised together."""
    coverage = from_blocks(sum(s.mask**2 * ((s.end - s.first) / bases.block**2) for s in segments))
    blocks = 0 * (segments[0].mask * segments[0].readings[..., :1]) + 0.45
    multiplier = 0
    for number, stage in enumerate(stages):
        fitted = from_blocks(_fit(blocks, bases, segments, stage.penalty, first=number == 0))
        picture = stage.prior(picture=fitted + multiplier, coverage=coverage)
        multiplier = multiplier + stage.step * (fitted - picture)
        blocks = to_blocks(picture - multiplier, bases.block)
    return picture
