"""The figures of an evaluation, with 95% intervals."""

from collections.abc import Callable, Sequence
from typing import SupportsFloat

import numpy as np
from scipy import stats

from spid.core.arrays import Bools, Bytes, Floats, Ints
from spid.core.geometry import CELL, enlarge
from spid.privacy.redaction import FILL

Figure = dict[str, float]
_RESAMPLES = 1000
_FEATURES = np.array([0.2, 0.3, 0.8, 0.85])  # where eyes, nose and mouth lie in a face's box
_PERFECT_DB = 60
FLAT_MASK_GROWTH = 0.15


def _figure(value: SupportsFloat, low: SupportsFloat, high: SupportsFloat) -> Figure:
    return {"value": round(float(value), 4), "low": round(float(low), 4), "high": round(float(high), 4)}


def _auc(genuine: Floats, impostor: Floats) -> float:
    ordered = np.sort(impostor)
    beaten = np.searchsorted(ordered, genuine, "left") + np.searchsorted(ordered, genuine, "right")
    return float(beaten.mean() / 2 / len(impostor))


def _resampled(statistic: Callable[..., float], sizes: Sequence[int], times: int = _RESAMPLES) -> Figure:
    """A statistic of the members of some groups, with a bootstrap within each."""
    groups = [np.arange(max(size, 2)) % size for size in sizes]  # SciPy wants two members; a lone one counts twice
    interval = stats.bootstrap(
        groups, statistic, n_resamples=times, vectorized=False, method="percentile", rng=np.random.default_rng(0)
    ).confidence_interval
    return _figure(statistic(*map(np.arange, sizes)), interval.low, interval.high)


def bootstrap(statistic: Callable[[Sequence[int]], float], count: int) -> Figure:
    """A costly statistic of so many items."""
    return _resampled(statistic, [count], _RESAMPLES // 5)


def _mirrored(similarities: Floats, same: Bools) -> tuple[Floats, Floats]:
    """The two kinds of pair, with signs that make the AUC 0.5 or more."""
    sign = 1 if _auc(similarities[same], similarities[~same]) >= 0.5 else -1
    return sign * similarities[same], sign * similarities[~same]


def auc(similarities: Floats, same: Bools) -> Figure:
    """The area under the ROC curve, with a bootstrap over pairs. A value under 0.5 counts as its mirror image."""
    genuine, impostor = _mirrored(similarities, same)
    return _resampled(lambda a, b: _auc(genuine[a], impostor[b]), [len(genuine), len(impostor)])


def auc_difference(first: Floats, second: Floats, same: Bools) -> Figure:
    """One AUC less another on the same pairs, with a paired bootstrap."""
    one, other = _mirrored(first, same), _mirrored(second, same)
    return _resampled(lambda a, b: _auc(one[0][a], one[1][b]) - _auc(other[0][a], other[1][b]), list(map(len, one)))


def roc(similarities: Floats, same: Bools) -> Floats:
    """`[point, (false, true)]`: the match rates as the threshold falls."""
    ordered = same[np.argsort(-similarities)]
    return np.vstack([[0, 0], np.column_stack([(~ordered).cumsum() / (~same).sum(), ordered.cumsum() / same.sum()])])


def gap(groups: Sequence[Bools]) -> Figure:
    """The highest of some groups' shares less the lowest."""
    return _resampled(
        lambda *chosen: np.ptp([g[c].mean() for g, c in zip(groups, chosen, strict=True)]), list(map(len, groups))
    )


def mean_of_means(*sets: Sequence[float] | Floats) -> Figure:
    """The mean of the sets' means, with a normal interval."""
    value = np.mean([np.mean(values) for values in sets])
    errors = [stats.sem(values) for values in sets if len(values) > 1]
    margin = stats.norm.ppf(0.975) * np.linalg.norm(errors) / len(sets)
    return _figure(value, value - margin, value + margin)


def pooled_mean(groups: Sequence[Sequence[float]], noun: str) -> Figure:
    """The mean of all the groups' values, with a bootstrap over whole groups."""
    sums, counts = np.transpose([(sum(group), len(group)) for group in groups if group])
    return _resampled(lambda chosen: sums[chosen].sum() / counts[chosen].sum(), [len(sums)]) | {noun: int(counts.sum())}


def exact(value: float) -> Figure:
    """A figure with no interval, such as the highest of some values."""
    return _figure(value, value, value)


def share(events: Bools, noun: str = "faces") -> Figure:
    """How often something happens, with Wilson's interval."""
    interval = stats.binomtest(int(events.sum()), len(events)).proportion_ci(method="wilson")
    return _figure(events.mean(), interval.low, interval.high) | {noun: len(events)}


def _grown(boxes: Floats, share: float, pixels: float = 0) -> Floats:
    return np.asarray(boxes + (share * np.tile(boxes[:, 2:] - boxes[:, :2], 2) + pixels) * [-1, -1, 1, 1])


def with_rims(boxes: Floats) -> Floats:
    """Each box grown by a quarter a side and then by a cell, within which hiding a face costs no picture."""
    return _grown(boxes, 1 / 4, CELL)


def inside(picture: Bytes, boxes: Floats, growth: float = 0) -> Bools:
    """`[y, x]`: the pixels of the boxes, each grown on every side by a share of its size."""
    covered = np.zeros(picture.shape[:2], bool)
    for x1, y1, x2, y2 in np.rint(_grown(boxes, growth)).clip(0).astype(int):
        covered[y1:y2, x1:x2] = True
    return covered


def flat_masked(picture: Bytes, boxes: Floats) -> Bytes:
    """The best that any camera could do: each box, grown by 15% a side, in flat grey."""
    (masked := picture.copy())[inside(picture, boxes, FLAT_MASK_GROWTH)] = FILL
    return masked


def ssim_outside(picture: Bytes, truth: Bytes, boxes: Floats) -> float:
    """The mean SSIM over all channels, outside the boxes."""
    from skimage.metrics import structural_similarity

    pictures = (np.atleast_3d(own).astype(np.float32) for own in (picture, truth))
    local = structural_similarity(*pictures, data_range=255, channel_axis=2, full=True)[1]
    return float(local[~inside(picture, boxes)].mean())


def psnr_outside(picture: Bytes, truth: Bytes, boxes: Floats) -> float:
    """PSNR in dB over all channels, outside the boxes."""
    return psnr_within(picture, truth, ~inside(picture, boxes))


def psnr_within(picture: Bytes, truth: Bytes, pixels: Bools) -> float:
    """PSNR in dB over all channels of these pixels, `[y, x]`."""
    differences = picture[pixels].astype(float) - truth[pixels]
    errors = differences**2
    error = errors.sum() / max(errors.size, 1) / 255**2
    return float(-10 * np.log10(max(error, 10 ** (-_PERFECT_DB / 10))))


def features_of(box: Floats) -> tuple[slice, slice]:
    """The pixels over the eyes, nose and mouth of an upright face."""
    x1, y1, x2, y2 = np.rint(np.tile(box[:2], 2) + np.tile(box[2:] - box[:2], 2) * _FEATURES).astype(int)
    return np.s_[y1 : y2 + 1, x1 : x2 + 1]


def samples_across(box: Floats, pitches: Ints, side: int = CELL) -> float:
    """How many samples across a face's width the median cell over its eyes, nose and mouth gives.

    `pitches` is a map of squares so many pixels a `side`, with 0 for those that got no light.
    """
    own = enlarge(pitches, side)[features_of(box)]
    return float((box[2] - box[0]) / np.percentile(np.where(own == 0, np.inf, own), 50, method="lower"))
