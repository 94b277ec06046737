"""The tracker: an APG for any light, that also sees what differs from the room and where the tracks are."""

from functools import partial
from itertools import pairwise

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from spid.bundles.manifests import CONTEXT
from spid.core.arrays import Floats
from spid.core.geometry import CELL, Geometry
from spid.sensing.orders import MEANS
from spid_tools.train.apg import Apg, Climb, labels_for
from spid_tools.train.episodes import Episode, rollout_lesson
from spid_tools.train.fitting import Lesson, tensor
from spid_tools.train.imaging import reading_noise
from spid_tools.train.people import People
from spid_tools.train.targets import FACE_SAMPLES
from spid_tools.train.ticks import Ticks

_BATCH = 64
_STILL_SHARE = 0.15
_SMALL_FACE_POWER = 1.8
_LARGE_FACE_SHARE = 0.08  # of the view, at which it counts half
_TYPICAL_WEIGHTS = 0.5, 0.7, 2, 4, 4  # of the faces for which each level from 1 is the first that is unsafe
_BRIGHTEST, _DARKEST = 3, 0.02  # shares of the picture's mean, beyond which detail is flattened


class Tracker(Apg):
    """Sees the picture as shares of its mean, and their logarithm, in which a face in shadow keeps its contrast."""

    def __init__(self) -> None:
        super().__init__()
        self.shade = nn.Parameter(0.003 * torch.randn(64, 1, 7, 7))
        self.context = nn.Conv2d(CONTEXT, 64, 3, padding=1, bias=False)
        self.context.weight.data *= 0.1

    def forward(self, estimate: Tensor, levels: Tensor, context: Tensor) -> Tensor:  # type: ignore[override]
        lit = functional.interpolate((levels >= 0).float(), scale_factor=CELL // 2)
        luma = estimate.mean(1, keepdim=True).clamp(min=0)
        light = (luma * lit).mean((2, 3), keepdim=True) / (lit.mean((2, 3), keepdim=True) + 1e-6) + 1e-4
        seen = torch.cat([2 * (estimate / light).clamp(0, _BRIGHTEST) - 2, torch.log(luma / light + _DARKEST)], 1)
        kernels = torch.cat([self.get_parameter("conv1.weight"), self.shade], 1)
        edges = functional.conv2d(seen * lit, kernels, None, 2, 3)
        features = functional.max_pool2d(functional.relu_(self.bn1(edges)), 3, 2, 1)
        return self.decide(features + self.context(context), levels)

    def calibrate(self, undo: bool = False) -> None:
        """Take the loss's weights out of the answers, so that they are chances again."""
        weights = torch.tensor(_TYPICAL_WEIGHTS, device=self.shade.device).log()
        self.get_parameter("exit.bias").data += weights if undo else -weights

    def load_exported(self, model: bytes, inputs: dict[str, Tensor]) -> None:
        """Start from an APG or a tracker. The normalisations that were folded away are set afresh on these inputs."""
        stored = {
            value.name.removesuffix(".half"): torch.tensor(numpy_helper.to_array(value)).float()
            for value in onnx.load_from_string(model).graph.initializer
        }
        self.load_state_dict(stored, strict=False)
        if "shade" in stored:
            self.calibrate(undo=True)
        hooks, layers = [], list(self.named_modules())
        for (name, convolution), (_, norm) in pairwise(layers):
            if isinstance(norm, nn.BatchNorm2d) and f"{name}.weight_bias" in stored:
                lengths = convolution.weight.data.flatten(1).norm(dim=1).clamp(min=1e-6)
                convolution.weight.data /= lengths[:, None, None, None]
                norm.weight.data, norm.bias.data = lengths, stored[f"{name}.weight_bias"]
                hooks.append(norm.register_forward_pre_hook(_adopt_statistics))
        with torch.no_grad():
            self.eval()(**inputs)
        for hook in hooks:
            hook.remove()


def _adopt_statistics(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Give a normalisation that has none the statistics of its input, and leave what it computes as it is."""
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    norm.bias.data += norm.weight.data * mean
    norm.weight.data *= (variance + norm.eps).sqrt()
    norm.running_mean, norm.running_var = mean, variance


class _Still(Climb):
    """A finished frame has no context."""

    def inputs(self) -> dict[str, Floats]:
        return super().inputs() | {"context": np.zeros((CONTEXT, *self.weights.shape), np.float32)}


def _episode(people: People, geometry: Geometry, rng: np.random.Generator) -> Episode:
    view = people.view(geometry, rng, live := rng.random() > _STILL_SHARE)
    labels, weights = labels_for(view.faces[:, :4], FACE_SAMPLES, geometry, view.faces[:, 4])
    # Most heads in a room are small, and a large face's many cells would drown them.
    weights = weights**_SMALL_FACE_POWER / (1 + labels[MEANS].mean() / _LARGE_FACE_SHARE)
    weights *= ~geometry.cells_under(view.unsure[:, :4].clip(0).astype(int)) | (labels[-1] > 0)
    if live:
        return Ticks(view, (labels, weights), geometry, rng)
    return _Still(view.picture, view.faces[:, :4], (labels, weights), reading_noise(rng) * view.noise, geometry, rng)


def some_inputs(people: People, geometry: Geometry, rng: np.random.Generator) -> dict[str, Tensor]:
    """One batch."""
    views = [_episode(people, geometry, rng).inputs() for _ in range(_BATCH)]
    return {name: tensor(np.stack([view[name] for view in views])) for name in views[0]}


def tracker_lesson(tracker: Tracker, people: People, geometry: Geometry, rng: np.random.Generator) -> Lesson:
    """Views in ticks, and on their way up the ladder."""
    return rollout_lesson(tracker, partial(_episode, people, geometry), geometry, _BATCH, rng)
