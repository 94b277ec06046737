"""The networks of Privacy-Preserving Image Acquisition Using Trainable Optical Kernel, and free-form patterns."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.bundles.manifests import FEATURES, KERNEL, STRIDE, VIEW
from spid_tools.train.resnet import normed

_PERIOD = 2 * VIEW  # long enough that the transform's wrapping touches only the padding
_VGG11 = (64,), (128,), (256, 256), (512, 512), (512, 512)
# Expansion, channels, repeats and stride.
_MOBILENET = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
_HIDDEN, _PINHOLE = 64, 4


class Kernel(nn.Module):
    """The optical convolution: views, `[n, y, x]`, to readings, `[n, pattern]`."""

    patterns = FEATURES**2

    def __init__(self) -> None:
        super().__init__()
        # From a random kernel, the features are so jumbled that a short training gets nowhere.
        self.weights = nn.Parameter(functional.pad(torch.ones(1, _PINHOLE, _PINHOLE), ((KERNEL - _PINHOLE) // 2,) * 4))

    def shown(self) -> Tensor:
        """The weights as a bundle holds them."""
        return self.weights

    def _spectrum(self) -> Tensor:
        padded = functional.pad(self.weights, (0, _PERIOD - KERNEL) * 2)
        spectrum: Tensor = torch.fft.rfft2(padded.roll((-KERNEL // 2,) * 2, (1, 2)))
        return spectrum

    def forward(self, views: Tensor) -> Tensor:
        sums: Tensor = torch.fft.irfft2(torch.fft.rfft2(views, (_PERIOD, _PERIOD)) * self._spectrum().conj())
        return sums[:, :VIEW:STRIDE, :VIEW:STRIDE].flatten(1)

    def transposed(self, maps: Tensor) -> Tensor:
        """The transposed convolution, from `[n, row, column]` to `[n, y, x]`."""
        spread = maps.new_zeros(len(maps), _PERIOD, _PERIOD)
        spread[:, :VIEW:STRIDE, :VIEW:STRIDE] = maps
        views: Tensor = torch.fft.irfft2(torch.fft.rfft2(spread) * self._spectrum())
        return views[:, :VIEW, :VIEW]


class FreeForm(nn.Module):
    """Patterns with no structure. The first is an even grey, against which the others can weigh negatively."""

    def __init__(self, patterns: int) -> None:
        super().__init__()
        self.patterns = patterns
        self.weights = nn.Parameter(0.5 + 0.01 * torch.randn(patterns - 1, VIEW, VIEW))

    def shown(self) -> Tensor:
        """The weights as a bundle holds them."""
        return torch.cat([torch.full_like(self.weights[:1], 0.5), self.weights])

    def forward(self, views: Tensor) -> Tensor:
        return views.flatten(1) @ self.shown().flatten(1).T


class Contrasts(nn.Module):
    """Free-form readings as shares of the first, so that the exposure drops out; and with `level`, the first too."""

    def __init__(self, level: bool) -> None:
        super().__init__()
        self._level = level

    def forward(self, readings: Tensor) -> Tensor:
        grey = readings[:, :1].clamp(min=1)
        contrasts = 100 * (readings[:, 1:] / grey - 1)
        return torch.cat([grey / VIEW**2, contrasts], 1) if self._level else contrasts


class _Inverted(nn.Module):
    """MobileNetV2's inverted residual."""

    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        widen = [normed(inputs, hidden, 1), nn.ReLU6()] * (expansion > 1)
        filters = nn.Conv2d(hidden, hidden, 3, stride, 1, groups=hidden, bias=False)
        self.body = nn.Sequential(*widen, filters, nn.BatchNorm2d(hidden), nn.ReLU6(), normed(hidden, outputs, 1))
        self._skips = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.body(x)
        return x + result if self._skips else result


def _vgg11(width: float) -> list[nn.Module]:
    layers, inputs = list[nn.Module](), 1
    for stage in _VGG11:
        for outputs in (round(channels * width) for channels in stage):
            layers += [normed(inputs, outputs, 3), nn.ReLU(True)]
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    hidden = round(4096 * width**2)
    return [*layers, nn.Flatten(), *_perceptron([inputs, hidden, hidden, 2])]


def _mobilenet(width: float) -> list[nn.Module]:
    """The first convolution has no stride, for the map is small. A narrow network has one block in each stage."""
    inputs = round(32 * width)
    layers: list[nn.Module] = [normed(1, inputs, 3), nn.ReLU6()]
    for expansion, channels, repeats, stride in _MOBILENET:
        for repeat in range(repeats if width == 1 else 1):
            layers.append(_Inverted(inputs, inputs := round(channels * width), expansion, 1 if repeat else stride))
    last = round(1280 * width)
    return [*layers, normed(inputs, last, 1), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(last, 2)]


def _perceptron(widths: list[int]) -> list[nn.Module]:
    layers: list[nn.Module] = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU(True))]
    return layers[:-1]


def classifier(kind: str, patterns: int, width: float, hostile: bool = False) -> nn.Module:
    """From readings to two logits. A `hostile` one throws none of them away.

    Each reading is standardised first, for a kernel without negative weights gives mostly brightness.
    """
    if kind == "perceptron":
        inputs = patterns - (not hostile)
        return nn.Sequential(Contrasts(hostile), nn.BatchNorm1d(inputs), *_perceptron([inputs, _HIDDEN, _HIDDEN, 2]))
    body = _vgg11(width) if kind == "vgg11" else _mobilenet(2 * width if width < 1 else 1)
    return nn.Sequential(nn.BatchNorm1d(patterns), nn.Unflatten(1, (1, FEATURES, FEATURES)), *body)


class Inverter(nn.Module):
    """The paper's attack on the features: three convolutions, and then the optical one transposed."""

    def __init__(self, patterns: int, width: int = 16) -> None:
        super().__init__()
        self.entry = nn.Sequential(
            nn.BatchNorm1d(patterns),
            nn.Identity() if patterns == FEATURES**2 else nn.Linear(patterns, FEATURES**2),
            nn.Unflatten(1, (1, FEATURES, FEATURES)),
        )
        self.body = nn.Sequential(
            normed(1, width, 3), nn.ReLU(), normed(width, width, 3), nn.ReLU(), normed(width, 1, 3)
        )
        self.exit = Kernel()
        self.exit.weights.data.zero_()
        self.mean = nn.Parameter(torch.full((VIEW, VIEW), 0.45))

    def forward(self, readings: Tensor) -> Tensor:
        return self.mean + self.exit.transposed(self.body(self.entry(readings))[:, 0]) / KERNEL
