"""The task policy: a few trained patterns across the whole view, and a prediction in place of a picture."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spid.bundles.loading import Bundle
from spid.bundles.manifests import FEATURES, KERNEL, STRIDE, VIEW, TaskManifest
from spid.camera.loop import Exposure
from spid.core.arrays import Bytes, Floats
from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.geometry import LUMA, MIRRORS, SIZE
from spid.core.rig import MARKER_EVERY, Library
from spid.privacy.mask import MaskGuard

_PIXELS = SIZE // VIEW  # of the frame, across one of the view
_MIRRORS = _PIXELS * MIRRORS
_BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
# The order in which a pixel's 144 mirrors come on, which keeps them evenly spread.
_RANKS = np.add.outer(_BAYER, _BAYER.size * np.array([[5, 1, 7], [3, 0, 4], [8, 2, 6]])).transpose(0, 2, 1, 3)
_RANKS = _RANKS.reshape(_MIRRORS, _MIRRORS)


def windows(kernel: Floats) -> Floats:
    """A convolution as one pattern for each of its outputs, `[pattern, y, x]`."""
    padded = np.pad(kernel, VIEW)
    corners = VIEW + KERNEL // 2 - STRIDE * np.arange(FEATURES)
    return sliding_window_view(padded, (VIEW, VIEW))[np.ix_(corners, corners)].reshape(-1, VIEW, VIEW)


def dithered(weights: Floats) -> Bytes:
    """Grey patterns, `[pattern, y, x]` from 0 to 1, as packed mirrors."""
    counts = np.rint(weights.clip(0, 1) * _RANKS.size).astype(np.uint8)
    ranks = np.tile(_RANKS.astype(np.uint8), VIEW)
    packed = [np.packbits(own.repeat(_MIRRORS, axis=1)[:, None] > ranks, axis=-1) for own in counts]
    return np.reshape(packed, (len(weights), SIZE * MIRRORS, -1))


class Task:
    """Shows the same patterns in every frame. It reads no block's sum, since 64 of those would be a picture."""

    def __init__(self, bundle: Bundle[TaskManifest], simulated: bool) -> None:
        manifest = bundle.manifest
        self.bundle, self.anonymizes = bundle, manifest.hides_identity
        if not (self.anonymizes or simulated):
            found = "has not been measured" if manifest.evidence_auc is None else f"is {manifest.evidence_auc:g}"
            raise InputError(
                f"the evidence AUC of {bundle.name} {found}, so it runs only on the simulated rig; "
                "see `spid eval --record`"
            )
        self._shapes = len(Library().shapes) + np.arange(manifest.patterns)

    def library(self) -> Library:
        weights = self.bundle.networks["optics"]()
        return Library(wholes=dithered(windows(weights[0]) if self.bundle.manifest.is_convolution else weights))

    def forget(self) -> None:
        pass

    def prepare(self, guard: MaskGuard, config: Config) -> None:
        if (needed := len(self._shapes) + len(self._shapes) // MARKER_EVERY + 5) > config.budget:
            raise InputError(f"{self.bundle.name} shows {needed} patterns a frame; raise the rate")

    def expose(self, guard: MaskGuard, config: Config) -> Exposure:
        light = guard.show_unmasked(self._shapes).values / guard.rig.flat.mean(axis=(1, 2))[:, None] / _PIXELS**2
        readings = light[0] if len(light) == 1 else LUMA @ light

        def predict() -> dict[str, float]:
            chances = self.bundle.networks["analyser"](readings=readings).clip(0, 1)
            # Rounded, for a subscriber is to learn the answer and not the readings.
            return {label: round(float(p), 2) for label, p in zip(self.bundle.manifest.labels, chances, strict=True)}

        return Exposure(predict)
