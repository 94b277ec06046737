"""The networks of Pre-capture Privacy via Adaptive Single-Pixel Imaging: a U-Net and ADMM-CSNet."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.sensing.sampling import AdmmStep, cosines
from spid_tools.train.resnet import normed

_STEPS = 5
_CHROMA_RANK = 2  # at the start, a colour filter ranks as a grey one of this many times the frequency


def _twice(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(normed(inputs, outputs, 3), nn.ReLU(True), normed(outputs, outputs, 3), nn.ReLU(True))


class UNet(nn.Module):
    """Ronneberger et al. 2015, with `width` channels at the top of its five steps."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        widths = [width << step for step in range(_STEPS)]
        self.down = nn.ModuleList(_twice(a, b) for a, b in pairwise([3, *widths]))
        self.lift = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(_twice(2 * w, w) for w in widths[-2::-1])
        self.exit = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(x := down(functional.max_pool2d(x, 2) if skips else 2 * x - 1))
        for lift, up, skip in zip(self.lift, self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([lift(x), skip], 1))
        result: Tensor = self.exit(x).float()
        return result


class PaperApg(nn.Module):
    """The sampling weight of each pixel, clipped to [0, 1]. The U-Net sees the picture shrunk to `side` pixels."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.margin = 0.0
        self.net = UNet(width, 1)
        self.net.exit.state_dict()["bias"].fill_(0.75)  # the weights start inside the clip, where they can learn

    def logits(self, picture: Tensor) -> Tensor:
        """At the U-Net's size. The weight is 1 below -1, and 0 above 1."""
        logits: Tensor = 2 * self.net(functional.adaptive_avg_pool2d(picture, self.side)) - 2
        return logits

    @staticmethod
    def weights(logits: Tensor, side: int) -> Tensor:
        return (0.5 - 0.5 * functional.interpolate(logits, side, mode="bilinear")).clamp(0, 1)

    def forward(self, picture: Tensor) -> Tensor:
        return self.weights(self.logits(picture) + self.margin, picture.shape[-1])


class Prior(nn.Module):
    """One stage's z-update: filters, a learned piecewise-linear function, and filters again (Yang et al. 2020).

    The function's knots widen where little has been sampled, so that one network serves every feedback.
    """

    def __init__(self, filters: int, kernel: int, stride: int, knot: float) -> None:
        super().__init__()
        self._pad = kernel - stride
        self.analysis = nn.Conv2d(3, filters, kernel, stride, bias=False)
        self.synthesis = nn.ConvTranspose2d(filters, 3, kernel, stride, self._pad, bias=False)
        self.knots = nn.Conv2d(2, filters, 1)
        self.slopes = nn.Parameter(torch.tensor([1.0, 0.0])[:, None, None, None].repeat(1, filters, 1, 1))
        # It starts as a shrinkage of overlapping cosines.
        atoms = np.kron(cosines(3), np.kron(cosines(kernel), cosines(kernel))).reshape(-1, 3, kernel, kernel)
        colour, down, across = np.indices((3, kernel, kernel)).reshape(3, -1)
        ranked = np.argsort(np.hypot(down, across) * np.where(colour, _CHROMA_RANK, 1), kind="stable")
        start = torch.tensor(atoms[ranked[3 : filters + 3]])
        with torch.no_grad():
            self.synthesis.weight.zero_()[: len(start)] = start
            self.analysis.weight[: len(start)] = start
            self.knots.weight.zero_()
            self.knots.state_dict()["bias"].zero_()
        self._knot, self._overlap = knot, (stride / kernel) ** 2

    def forward(self, picture: Tensor, coverage: Tensor) -> Tensor:
        padded = functional.pad(torch.cat([picture - 0.45, coverage], 1), (self._pad,) * 4, "replicate")
        responses = self.analysis(padded[:, :3])
        local = functional.avg_pool2d(padded[:, 3:], self.analysis.kernel_size, self.analysis.stride)
        knots = self._knot * torch.exp(4 * self.knots(torch.cat([torch.log(local + 0.002) / 4, local], 1)))
        scaled = responses / knots
        noise = knots * (self.slopes[0] * scaled.clamp(-1, 1) + 3 * self.slopes[1] * (scaled / 3).clamp(-1, 1))
        result: Tensor = picture - self._overlap * self.synthesis(noise)
        return result


class AdmmCsNet(nn.Module):
    """The learned parts of `spid.sensing.sampling.reconstruct`."""

    def __init__(self, stages: int, filters: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.priors = nn.ModuleList(Prior(filters, kernel, stride, knot) for knot in np.geomspace(0.15, 0.02, stages))
        self.penalties = nn.Parameter(torch.full((stages,), -0.5))
        self.steps = nn.Parameter(torch.full((stages,), 0.05))

    def stages(self) -> list[AdmmStep]:
        """The factors make these few numbers learn as fast as the filters do."""
        parts = self.priors, torch.exp(10 * self.penalties), 10 * self.steps
        return [AdmmStep(*part) for part in zip(*parts, strict=True)]
