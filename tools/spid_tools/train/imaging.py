"""Trains the reconstructor, the colourist and the planner together, on the planner's own choices."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.core.arrays import Floats
from spid.core.geometry import CELL, CELLS, LUMA, PITCHES, Geometry, blocked
from spid.policies.spending import markup_for
from spid_tools.train.fitting import Lesson, autocast, tensor
from spid_tools.train.photos import log_uniform, texture_crop
from spid_tools.train.reconstructor import Colourist, Planner, Reconstructor
from spid_tools.train.twin import Twin

_BATCH, _ROUNDS = 8, 6
_CROP = Geometry(3, 3)
_SIDE = _CROP.shape[1]


class ImagingNetworks(nn.Module):
    """The three networks that do not depend on the target."""

    def __init__(self) -> None:
        super().__init__()
        self.reconstructor = Reconstructor()
        self.colourist = Colourist()
        self.planner = Planner()


def reading_noise(rng: np.random.Generator) -> float:
    """The noise of one reading in white pixels: often none, otherwise from better than `lab` to worse."""
    return 0.0 if rng.random() < 0.55 else log_uniform(rng, 0.08, 1.0)


def _batch(values: Floats) -> Tensor:
    """The blocks of the stacked crops, as a batch of grids."""
    return tensor(_CROP.gridded(values.reshape(_BATCH, -1, *values.shape[1:])))


def _random_holds(rng: np.random.Generator) -> Floats:
    """Risks that stop a rectangle in some crops at a random level, as the APG would."""
    risk = np.zeros((_BATCH, len(PITCHES) - 1, *_CROP.grid), np.float32)
    for crop in np.flatnonzero(rng.random(_BATCH) < 0.3):
        (y, x), (height, width) = rng.integers(_CROP.grid[0] - 1, size=2), rng.integers(2, 7, size=2)
        risk[crop, rng.choice(5, p=[0.1, 0.3, 0.3, 0.2, 0.1]) :, y : y + height, x : x + width] = 2
    return blocked(risk).reshape(-1, CELLS, len(PITCHES) - 1)


def log_mean(errors: Tensor) -> Tensor:
    """The loss for maps of squared errors. A smooth crop counts nearly as much as a busy one."""
    by_crop = errors.mean(dim=(1, 2, 3))
    return torch.log(by_crop + 0.15 * by_crop.mean() + 1e-5).mean()


def imaging_lesson(networks: ImagingNetworks, sources: Sequence[Sequence[Path]], rng: np.random.Generator) -> Lesson:
    """Each batch is stacked into one tall scene with one budget, so that its crops compete as a frame's parts do."""

    def lesson() -> dict[str, Tensor]:
        paths = [
            source[int(rng.integers(len(source)))] for source in (sources[n % len(sources)] for n in range(_BATCH))
        ]
        rgb = np.stack([texture_crop(path, _SIDE, rng) for path in paths])
        luma = np.einsum("c,ncyx->nyx", LUMA, rgb)[:, None]
        channels = np.concatenate([luma, rgb[:, ::2] - luma], 1)
        noise = np.repeat([reading_noise(rng) for _ in paths], _CROP.blocks)
        twin = Twin(channels.transpose(1, 0, 2, 3).reshape(3, -1, _SIDE), noise, rng)
        measured, risk = twin.measured, _random_holds(rng)
        budget = round(log_uniform(rng, 0.07, 0.55) * luma.size)
        # The planner must also learn from the early rounds, in which it does most of its work.
        last = _ROUNDS if rng.random() < 0.8 else int(rng.integers(2, 5))
        for number in range(1, last + 1):
            gain = np.ones_like(measured.precision)
            if number > 2:
                with torch.no_grad(), autocast():
                    log_gain = networks.planner(_batch(measured.coefficients[0]), _batch(measured.noise))
                gain = blocked(log_gain.exp().cpu().numpy()).reshape(gain.shape)
            markup = markup_for(number, _ROUNDS)
            twin.spend(risk, gain, budget - twin.shown, markup)

        grey, red, blue = map(_batch, measured.coefficients)
        deviation, truth = _batch(measured.noise), tensor(luma)
        with autocast():
            picture = networks.reconstructor(grey, deviation)
            colour = networks.colourist(torch.cat([red, blue], 1), deviation, picture.detach())
            log_gain = networks.planner(grey, deviation)
        held = functional.interpolate(_batch(risk[..., -1:]), scale_factor=CELL) > 1
        weight = torch.where(held, 0.1, 1.0)

        missed = networks.reconstructor.net.planes.coefficients(
            functional.pixel_unshuffle(picture.detach() - truth, CELL // 2)
        )
        # The likelihood of a zero-mean Gaussian is best where its variance is the mean squared error.
        surprise = log_gain + ((missed.square() + 1e-7) * torch.exp(-log_gain)).clamp(max=200)
        return {
            "reconstructor": log_mean((picture - truth).square() * weight) * (1 if last == _ROUNDS else 0.3),
            "colourist": 0.3 * log_mean((colour - tensor(rgb)).square() * weight),
            "planner": 0.3 * (surprise * (deviation < 0)).mean(),
        }

    return lesson
