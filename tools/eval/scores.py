"""The figures of an evaluation, with 95% intervals."""

from collections.abc import Sequence

import numpy as np

from spid.arrays import Bools, Bytes, Floats, Ints
from spid.imaging.geometry import CELL, enlarge

Figure = dict[str, float]
_RESAMPLES = 1000
_FEATURES = np.array([0.2, 0.3, 0.8, 0.85])  # where eyes, nose and mouth lie in a face's box
_PERFECT_DB = 60


def _figure(value: float, low: float, high: float) -> Figure:
    return {"value": round(float(value), 4), "low": round(float(low), 4), "high": round(float(high), 4)}


def _auc(genuine: Floats, impostor: Floats) -> float:
    ordered = np.sort(impostor)
    beaten = np.searchsorted(ordered, genuine, "left") + np.searchsorted(ordered, genuine, "right")
    return float(beaten.mean() / 2 / len(impostor))


def auc(similarities: Floats, same: Bools) -> Figure:
    """The area under the ROC curve, with a bootstrap over pairs. A value under 0.5 counts as its mirror image."""
    rng, groups = np.random.default_rng(0), (similarities[same], similarities[~same])
    if _auc(*groups) < 0.5:
        groups = groups[::-1]
    resampled = [_auc(*(rng.choice(group, len(group)) for group in groups)) for _ in range(_RESAMPLES)]
    return _figure(_auc(*groups), *np.percentile(resampled, [2.5, 97.5]))


def mean_of_means(*sets: Sequence[float]) -> Figure:
    """The mean of the sets' means, with a normal interval."""
    value = np.mean([np.mean(values) for values in sets])
    margin = 1.96 * np.sqrt(sum(np.var(values, ddof=1) / len(values) for values in sets)) / len(sets)
    return _figure(value, value - margin, value + margin)


def share(events: Bools) -> Figure:
    """How often something happens, with Wilson's interval."""
    count, z2 = len(events), 1.96**2
    centre = (events.sum() + z2 / 2) / (count + z2)
    margin = np.sqrt(z2 * (count * events.var() + z2 / 4)) / (count + z2)
    return _figure(events.mean(), centre - margin, centre + margin) | {"faces": count}


def psnr_outside(picture: Bytes, truth: Bytes, boxes: Floats) -> float:
    """PSNR in dB over all channels, outside the boxes."""
    outside = np.ones(picture.shape[:2], bool)
    for x1, y1, x2, y2 in np.rint(boxes).clip(0).astype(int):
        outside[y1:y2, x1:x2] = False
    error = np.square(picture[outside].astype(float) - truth[outside]).mean() / 255**2
    return float(-10 * np.log10(max(error, 10 ** (-_PERFECT_DB / 10))))


def samples_across(box: Floats, pitches: Ints) -> float:
    """How many samples across a face's width the median cell over its eyes, nose and mouth gives."""
    x1, y1, x2, y2 = np.rint(np.tile(box[:2], 2) + np.tile(box[2:] - box[:2], 2) * _FEATURES).astype(int)
    over_features = enlarge(pitches, CELL)[y1 : y2 + 1, x1 : x2 + 1]
    return float((box[2] - box[0]) / np.percentile(over_features, 50, method="lower"))
