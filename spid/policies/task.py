"""The task policy: a few trained patterns across the whole view, and a prediction in place of a picture."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spid.bundles.loading import Bundle
from spid.bundles.manifests import FEATURES, KERNEL, STRIDE, VIEW, VIEW_PIXEL, TaskManifest
from spid.core.arrays import Bytes, Floats
from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.geometry import LUMA, MIRRORS
from spid.core.rig import Library, played_length
from spid.policies.base import Develop
from spid.privacy.access import TaskAccess

_BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
# The order in which a pixel's 144 mirrors come on, which keeps them evenly spread.
_RANKS = np.add.outer(_BAYER, _BAYER.size * np.array([[5, 1, 7], [3, 0, 4], [8, 2, 6]])).transpose(0, 2, 1, 3)
_RANKS = _RANKS.reshape(VIEW_PIXEL * MIRRORS, -1)


def windows(kernel: Floats) -> Floats:
    """A convolution as one pattern for each of its outputs, `[pattern, y, x]`."""
    padded = np.pad(kernel, VIEW)
    corners = VIEW + KERNEL // 2 - STRIDE * np.arange(FEATURES)
    return sliding_window_view(padded, (VIEW, VIEW))[np.ix_(corners, corners)].reshape(-1, VIEW, VIEW)


def dithered(weights: Floats) -> Bytes:
    """Grey patterns, `[pattern, y, x]` from 0 to 1, as packed mirrors."""
    counts = np.rint(weights.clip(0, 1) * _RANKS.size).astype(np.uint8)
    ranks = np.tile(_RANKS.astype(np.uint8), VIEW)
    packed = [np.packbits(own.repeat(len(_RANKS), axis=1)[:, None] > ranks, axis=-1) for own in counts]
    return np.reshape(packed, (len(weights), VIEW * len(_RANKS), -1))


class Task:
    """Shows the same patterns in every frame."""

    def __init__(self, bundle: Bundle[TaskManifest], simulated: bool) -> None:
        manifest = bundle.manifest
        self._bundle = bundle
        if not (manifest.hides_identity or simulated):
            found = "has not been measured" if manifest.evidence_auc is None else f"is {manifest.evidence_auc:g}"
            raise InputError(
                f"the evidence AUC of {bundle.name} {found}, so it runs only on the simulated rig; "
                "see `spid eval --record`"
            )

    def library(self) -> Library:
        weights = self._bundle.networks["optics"]()
        return Library(wholes=dithered(windows(weights[0]) if self._bundle.manifest.is_convolution else weights))

    def check(self, config: Config) -> None:
        if (needed := played_length(self._bundle.manifest.patterns)) > config.budget:
            raise InputError(f"{self._bundle.name} shows {needed} patterns a frame; raise the rate")

    def expose(self, access: TaskAccess, config: Config) -> Develop:
        light = access.read().values / access.flat.mean(axis=(1, 2))[:, None] / VIEW_PIXEL**2
        return lambda: self._bundle.networks["analyser"](readings=light[0] if len(light) == 1 else LUMA @ light)
