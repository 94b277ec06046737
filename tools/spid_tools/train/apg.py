"""The networks that find targets: the aperture pattern generator (APG), and the checker that looks after it.

For each cell and each level from 1 to 5, both give the logit that the level would show a target in too much detail.
"""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.bundles.manifests import CONTEXT
from spid.core.geometry import FINEST_LEVEL
from spid_tools.train.resnet import Trunk, normed

CHECKER_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_BRIGHTEST, _DARKEST = 3, 0.01  # shares of the picture's mean, beyond which detail is flattened
_RARITY = 3  # the logit from which both start


def _in_any_light(picture: Tensor, levels: Tensor) -> Tensor:
    """The picture as shares of its mean, and its grey's logarithm, in which a face in shadow keeps its contrast."""
    lit = functional.interpolate((levels >= 0).float(), scale_factor=int(picture.shape[-1] // levels.shape[-1]))
    grey = picture.mean(1, keepdim=True).clamp(min=0)
    light = (grey * lit).mean((2, 3), keepdim=True) / (lit.mean((2, 3), keepdim=True) + 1e-6) + 1e-4
    return torch.cat([2 * (picture / light).clamp(0, _BRIGHTEST) - 2, torch.log(grey / light + _DARKEST)], 1) * lit


def _shade_kernels(colours: Tensor) -> Tensor:
    """From a stem's kernels for red, green and blue, those for a logarithm. They see contrast and not brightness."""
    grey = colours.sum(1, keepdim=True)
    return (grey - grey.mean((2, 3), keepdim=True)) / 2


class _Circumstances(nn.Module):
    """Features of how far each cell has been measured, and of any context."""

    def __init__(self, width: int, has_context: bool) -> None:
        super().__init__()
        self.mix = nn.Conv2d(FINEST_LEVEL + CONTEXT * has_context, width, 3, padding=1)
        self.mix.weight.data *= 0.2

    def forward(self, levels: Tensor, context: Tensor | None) -> Tensor:
        reached = (levels > torch.arange(FINEST_LEVEL, device=levels.device)[:, None, None]) + levels.clamp(max=0)
        features: Tensor = self.mix(reached if context is None else torch.cat([reached, context], 1))
        return features


class _Lift(nn.Module):
    """Brings features up to a grid twice as fine, and joins them to that grid's own."""

    def __init__(self, coarse: int, fine: int, width: int) -> None:
        super().__init__()
        self.lift, self.side = nn.ConvTranspose2d(coarse, width, 2, 2), normed(fine, width, 1)
        self.merge = normed(width, width, 3)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return functional.relu_(self.merge(functional.relu_(self.lift(coarse) + self.side(fine))))


class Apg(Trunk):
    """The first three stages of ResNet-18 with narrower blocks, and a light decoder back to the grid of cells."""

    def __init__(self, has_context: bool) -> None:
        super().__init__(inner=(32, 64, 192))
        self.shade = nn.Parameter(torch.zeros(64, 1, 7, 7))
        self.circumstances = _Circumstances(64, has_context)
        self.lift3, self.lift2 = _Lift(256, 128, 64), _Lift(64, 64, 32)
        self.exit = nn.Conv2d(32, FINEST_LEVEL, 3, padding=1)
        self.exit.weight.data *= 0.3

    def load_backbone(self) -> None:
        super().load_backbone()
        self.shade.data = _shade_kernels(self.get_parameter("conv1.weight").data)

    def forward(self, estimate: Tensor, levels: Tensor, context: Tensor | None = None) -> Tensor:
        kernels = torch.cat([self.get_parameter("conv1.weight"), self.shade], 1)
        edges = functional.conv2d(_in_any_light(estimate, levels), kernels, None, 2, 3)
        features = functional.max_pool2d(functional.relu_(self.bn1(edges)), 3, 2, 1)
        fine = self.layer1(features + self.circumstances(levels, context))
        middle = self.layer2(fine)
        logits: Tensor = self.exit(self.lift2(self.lift3(self.layer3(middle), middle), fine)).float() - _RARITY
        return logits


class Checker(nn.Module):
    """The first stages of MobileNetV4, on the grey picture at full size. It shares no weights with the APG."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.near, self.far = self._stages(pretrained=False)
        self.circumstances = _Circumstances(64, has_context=True)
        self.lift = _Lift(96, 64, 32)
        self.exit = nn.Conv2d(32, FINEST_LEVEL, 3, padding=1)
        self.exit.weight.data *= 0.3

    @staticmethod
    def _stages(pretrained: bool) -> tuple[nn.Module, nn.Module, nn.Module]:
        whole = timm.create_model(CHECKER_BACKBONE, pretrained)
        colours, stem = whole.conv_stem.weight.data, nn.Conv2d(2, 32, 3, 2, 1, bias=False)
        stem.weight.data = torch.cat([colours.sum(1, keepdim=True), _shade_kernels(colours)], 1)
        return nn.Sequential(stem, whole.bn1), whole.blocks[:2], whole.blocks[2]

    def load_backbone(self) -> None:
        """Start from the ImageNet weights of `CHECKER_BACKBONE`."""
        self.stem, self.near, self.far = self._stages(pretrained=True)

    def forward(self, picture: Tensor, levels: Tensor, context: Tensor) -> Tensor:
        fine = self.near(self.stem(_in_any_light(picture, levels))) + self.circumstances(levels, context)
        logits: Tensor = self.exit(self.lift(self.far(fine), fine)).float() - _RARITY
        return logits
