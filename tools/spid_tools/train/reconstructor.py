"""The imaging networks: the reconstructor, the colourist, and the planner that predicts what a plane would buy.

Their inputs are gridded `coefficients` and `noise`, as `Measurements` gives them.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.core.geometry import CELL, LUMA
from spid.sensing.planes import ANALYSIS, PLANES, SYNTHESIS

_PATCH = CELL // 2  # the networks work at a quarter of the resolution, on patches of this many pixels a side
type _Matte = Callable[[Tensor, Tensor], Tensor]


def _is_mean(coefficients: Tensor) -> Tensor:
    return (torch.arange(coefficients.shape[1], device=coefficients.device) % PLANES == 0)[:, None, None]


class Residual(nn.Module):
    """Two convolutions around a skip."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.second(functional.relu(self.first(x)))
        return result


class Planes(nn.Module):
    """Converts between coefficients, `[n, channel * plane, row, column]`, and patches on a grid twice as fine."""

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, matrix in (("analysis", ANALYSIS), ("synthesis", SYNTHESIS.T)):
            kernel = functional.pixel_unshuffle(torch.tensor(matrix).reshape(PLANES, 1, CELL, CELL), _PATCH)
            weight = torch.einsum("ab,pqyx->apbqyx", torch.eye(channels), kernel)
            self.register_buffer(name, weight.reshape(channels * PLANES, -1, 2, 2), persistent=False)

    def coefficients(self, patches: Tensor) -> Tensor:
        with torch.autocast(patches.device.type, enabled=False):
            return functional.conv2d(patches, self.analysis, stride=2)

    def patches(self, coefficients: Tensor) -> Tensor:
        with torch.autocast(coefficients.device.type, enabled=False):
            return functional.conv_transpose2d(coefficients, self.synthesis, stride=2)


class Unrolled(nn.Module):
    """Steps of a small network, each followed by a pull toward the readings that is complete when they are exact."""

    def __init__(self, channels: int, guides: int, width: int, steps: int) -> None:
        super().__init__()
        patch = channels * _PATCH**2
        self.channels = channels
        self.planes = Planes(channels)
        self.context = nn.ConvTranspose2d(2 * PLANES, width, 2, stride=2)
        self.entries = nn.ModuleList(nn.Conv2d(2 * patch + guides, width, 3, padding=1) for _ in range(steps))
        self.bodies = nn.ModuleList(nn.Sequential(Residual(width), Residual(width)) for _ in range(steps))
        self.exits = nn.ModuleList(nn.Conv2d(width, patch, 3, padding=1) for _ in range(steps))
        self.doubts = nn.ModuleList(nn.Conv2d(width, PLANES, 2, stride=2) for _ in range(steps))

    def forward(
        self,
        readings: Tensor,
        noise: Tensor,
        guides: list[Tensor],
        hint: Tensor | float = 0,
        behind: _Matte | None = None,
    ) -> Tensor:
        """`hint` adds to the first features. `behind` may change the patches of each step before the pull."""
        known, deviation = (noise >= 0).float(), noise.clamp(min=0)
        hidden = 0.2 * self.context(torch.cat([known, 10 * deviation], 1)) + hint
        log_noise = 2 * torch.log(deviation + 1e-6)
        patches = self.planes.patches(readings)
        pull = self.planes.patches(readings * ~_is_mean(readings))
        for enter, body, leave, doubt in zip(self.entries, self.bodies, self.exits, self.doubts, strict=True):
            hidden = body(hidden + enter(torch.cat([2 * patches, 8 * pull, *guides], 1)))
            patches = patches + 0.03 * leave(hidden).float()
            patches = behind(patches, hidden) if behind else patches
            trust = known * torch.sigmoid(doubt(hidden).float() - 4 - log_noise)
            misfit = readings - self.planes.coefficients(patches)
            pull = self.planes.patches(torch.cat([trust] * self.channels, 1) * misfit)
            patches = patches + pull
        return functional.pixel_shuffle(patches, _PATCH)


def _less_mid_grey(coefficients: Tensor) -> Tensor:
    return coefficients - _is_mean(coefficients) * (CELL / 2)


class Reconstructor(nn.Module):
    """Makes the grey picture, `[n, 1, y, x]`, from luma coefficients."""

    def __init__(self) -> None:
        super().__init__()
        self.net = Unrolled(channels=1, guides=0, width=48, steps=4)

    def forward(self, coefficients: Tensor, noise: Tensor) -> Tensor:
        picture: Tensor = self.net(_less_mid_grey(coefficients), noise, []) + 0.5
        return picture


class TickReconstructor(nn.Module):
    """A quicker one, which shows the `room` in the pixels where it judges that nothing is in front of it.

    The room is luma coefficients too, with a negative plane 0 in the cells where none is remembered.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.net = Unrolled(channels=1, guides=0, width=width, steps=2)
        self.compare = nn.Sequential(nn.Conv2d(4 * _PATCH**2, width, 1), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1))
        self.matte = nn.Conv2d(width, _PATCH**2, 1)

    def forward(self, coefficients: Tensor, noise: Tensor, room: Tensor) -> Tensor:
        patches, remembered = self.net.planes.patches, (room[:, :1] >= 0).float()
        readings, room = _less_mid_grey(coefficients), _less_mid_grey(room) * remembered
        whole, measured = patches(room), patches(room * ((noise >= 0) | _is_mean(noise)))
        remembered = functional.interpolate(remembered, scale_factor=2)
        difference = (patches(readings) - measured) * remembered
        near = remembered * torch.exp(-25 * difference.abs())
        hint = self.compare(torch.cat([2 * whole, 8 * (whole - measured), 6 * difference, near], 1))

        def behind(front: Tensor, hidden: Tensor) -> Tensor:
            return front + (whole - front) * remembered * torch.sigmoid(4 * self.matte(hidden).float() - 2)

        picture: Tensor = self.net(readings, noise, [], hint, behind) + 0.5
        return picture


class Colourist(nn.Module):
    """Makes the RGB picture from the grey one and the coefficients of red and blue less luma."""

    def __init__(self) -> None:
        super().__init__()
        self.net = Unrolled(channels=2, guides=_PATCH**2, width=32, steps=1)

    def forward(self, coefficients: Tensor, noise: Tensor, luma: Tensor) -> Tensor:
        # As `pixel_unshuffle`, whose export would fix the frame's shape.
        unshuffle = torch.eye(_PATCH**2, device=luma.device).reshape(-1, 1, _PATCH, _PATCH)
        with torch.autocast(luma.device.type, enabled=False):
            guide = functional.conv2d(2 * luma - 1, unshuffle, stride=_PATCH)
        red, blue = self.net(coefficients, noise, [guide]).chunk(2, 1)
        green = -(float(LUMA[0]) * red + float(LUMA[2]) * blue) / float(LUMA[1])
        return luma + torch.cat([red, green, blue], 1)


class Planner(nn.Module):
    """Predicts the logarithm of the reconstructor's squared error in each unmeasured coefficient."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.entry = nn.Conv2d(3 * PLANES, width, 1)
        self.body = nn.Sequential(Residual(width), nn.Conv2d(width, 2 * width, 1), nn.ReLU())
        self.exit = nn.Conv2d(2 * width, PLANES, 1)
        self.means = nn.Conv2d(1, 16, 3, bias=False)
        self.contrast = nn.Conv2d(16, width, 1)

    def forward(self, coefficients: Tensor, noise: Tensor) -> Tensor:
        strength = torch.log(1 + 50 * coefficients.abs())
        hidden = self.entry(torch.cat([strength, (noise >= 0).float(), 10 * noise.clamp(min=0)], 1))
        # Before any detail is measured, all that hints at it is the contrast between the means of neighbours.
        with torch.autocast(noise.device.type, enabled=False):
            kernels = self.means.weight - self.means.weight.mean(dim=(2, 3), keepdim=True)
            contrast = functional.conv2d(functional.pad(coefficients[:, :1], (1, 1, 1, 1), "replicate"), kernels)
        hidden = hidden + self.contrast(torch.log(1 + 50 * contrast.abs()))
        log_gain: Tensor = 2 * self.exit(self.body(hidden)).float() - 7
        return log_gain.clamp(-20, 4)
