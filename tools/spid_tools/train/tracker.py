"""The tracker: an APG for any light, that also sees what differs from the room and where the tracks are."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.bundles.manifests import CONTEXT
from spid.core.arrays import Floats
from spid.core.geometry import CELL, Geometry
from spid_tools.train.apg import Apg, Climb, labels_for
from spid_tools.train.episodes import Episode, rollout_lesson
from spid_tools.train.fitting import Lesson
from spid_tools.train.imaging import reading_noise
from spid_tools.train.people import People
from spid_tools.train.targets import FACE_SAMPLES
from spid_tools.train.ticks import Ticks

_BATCH = 64
_STILL_SHARE = 0.3
_BRIGHTEST, _DARKEST = 3, 0.02  # shares of the picture's mean, beyond which detail is flattened


class Tracker(Apg):
    """Sees the picture as shares of its mean, and their logarithm, in which a face in shadow keeps its contrast."""

    def __init__(self) -> None:
        super().__init__()
        self.shade = nn.Parameter(0.02 * torch.randn(64, 1, 7, 7))
        self.context = nn.Conv2d(CONTEXT, 64, 3, padding=1, bias=False)
        self.context.weight.data *= 0.1

    def forward(self, estimate: Tensor, levels: Tensor, context: Tensor) -> Tensor:  # type: ignore[override]
        lit = functional.interpolate((levels >= 0).float(), scale_factor=CELL // 2)
        luma = estimate.mean(1, keepdim=True).clamp(min=0)
        light = (luma * lit).mean((2, 3), keepdim=True) / (lit.mean((2, 3), keepdim=True) + 1e-6) + 1e-4
        seen = torch.cat([2 * (estimate / light).clamp(0, _BRIGHTEST) - 2, torch.log(luma / light + _DARKEST)], 1)
        edges = functional.conv2d(seen * lit, torch.cat([self.conv1.weight, self.shade], 1), None, 2, 3)
        features = functional.max_pool2d(functional.relu_(self.bn1(edges)), 3, 2, 1)
        return self.decide(features + self.context(context), levels)


class _Still(Climb):
    """A finished frame has no context."""

    def inputs(self) -> dict[str, Floats]:
        return super().inputs() | {"context": np.zeros((CONTEXT, *self.weights.shape), np.float32)}


def _episode(people: People, geometry: Geometry, rng: np.random.Generator) -> Episode:
    view = people.view(geometry, rng, live := rng.random() > _STILL_SHARE)
    labels, weights = labels_for(view.faces[:, :4], FACE_SAMPLES, geometry, view.faces[:, 4])
    weights *= ~geometry.cells_under(view.unsure[:, :4].clip(0).astype(int)) | (labels[-1] > 0)
    if live:
        return Ticks(view, (labels, weights), geometry, rng)
    return _Still(view.picture, view.faces[:, :4], (labels, weights), reading_noise(rng) * view.noise, geometry, rng)


def tracker_lesson(tracker: Tracker, people: People, geometry: Geometry, rng: np.random.Generator) -> Lesson:
    """Views in ticks, and on their way up the ladder."""
    return rollout_lesson(tracker, partial(_episode, people, geometry), geometry, _BATCH, rng)
