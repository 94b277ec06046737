"""Trains the reconstructor for ticks, whose planes are few and noisy, and saw what moves at different moments.

The scenes are made in PyTorch, and their planes chosen by rule of thumb. Maps are `[crop, n, row, column]`.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spid.core.geometry import BLOCK, CELL, as_image, luma_of
from spid.core.tuning import TUNING
from spid.sensing.planes import NORMS, PLANES
from spid_tools.train.fitting import DEVICE, Lesson, autocast
from spid_tools.train.imaging import log_mean
from spid_tools.train.photos import texture_crop
from spid_tools.train.reconstructor import TickReconstructor
from spid_tools.train.resnet import Trunk
from spid_tools.train.ticks import PLANE_ORDER

_BATCH, _SIDE = 64 if DEVICE.type == "cuda" else 12, 3 * BLOCK
_FEATURE_WEIGHT, _FEATURE_ZOOM = 3.0, 1.5
_STOCK, _STOCK_SIDE = 12_000, 5 * BLOCK
_GRID, _BLOCKS = _SIDE // CELL, _SIDE // BLOCK
_MOMENTS = 0, 0.4, 1.2  # ticks ago
_ORDER = torch.tensor(PLANE_ORDER, dtype=torch.float32, device=DEVICE)[:, None, None]
_NOISE = torch.tensor(NORMS[0] / NORMS, device=DEVICE)[:, None, None]


def _uniform(low: float, high: float, side: int = 1, n: int = 1) -> Tensor:
    """A map of random values that are alike over each of `side` by `side` squares of a crop."""
    values = low + (high - low) * torch.rand(_BATCH, n, side, side, device=DEVICE)
    return functional.interpolate(values, _GRID) if side > 1 else values


def _log_uniform(low: float, high: float, side: int = 1, n: int = 1) -> Tensor:
    return _uniform(math.log(low), math.log(high), side, n).exp()


def _pooled(values: Tensor, cells: int) -> Tensor:
    return functional.interpolate(functional.avg_pool2d(values, cells), _GRID)


def _moments(stock: Tensor) -> list[Tensor]:
    """Pictures in which a patch of one photo moves over another. The first is the latest, and the last the room."""
    photos = stock[torch.randint(len(stock), (2 * _BATCH,), device=DEVICE)].float() / 255
    room, mover = (own ** _log_uniform(0.8, 1.5) * _log_uniform(0.45, 1.15) for own in photos.chunk(2))
    hills = [torch.randn(_BATCH, 1, side, side, device=DEVICE) / side for side in (5, 12)]
    height = sum(functional.interpolate(own, _STOCK_SIDE, mode="bicubic") for own in hills) + _uniform(-0.5, 0.25)
    layers = torch.cat([mover, (_log_uniform(30, 200) * height).clamp(0, 1)], 1)
    scale = torch.eye(2, 3, device=DEVICE) * _SIDE / _STOCK_SIDE * _uniform(-1, 1)[..., 0].sign()
    grid = functional.affine_grid(scale, [_BATCH, 1, _SIDE, _SIDE], False)
    step = torch.randn(_BATCH, 1, 1, 2, device=DEVICE) * _log_uniform(0.3, 7) * 2 / _STOCK_SIDE
    top = int(torch.randint(_STOCK_SIDE - _SIDE, ()))
    room = room[..., top : top + _SIDE, top : top + _SIDE]
    moved = [functional.grid_sample(layers, grid + ago * step, "bicubic", "border", False) for ago in _MOMENTS]
    shadow = functional.avg_pool2d(moved[0][:, 1:].clamp(0, 1), 16, 8, 4).roll(top % 5 - 2, -1)
    lit = room * (1 - functional.interpolate(shadow, _SIDE, mode="bilinear") * _uniform(-0.3, 0.3).clamp(min=0))
    pictures = [torch.lerp(lit, own[:, :1], own[:, 1:].clamp(0, 1)).clamp(0, 1) for own in moved]
    # What has kept still for long is remembered as the room, and later leaves.
    return [
        *pictures,
        torch.where(
            (_uniform(0, 1) < 0.12) & (height.flip(-1)[..., :_SIDE, :_SIDE] > 0), mover[..., :_SIDE, :_SIDE], room
        ),
    ]


def _readings(now: Tensor, early: Tensor, stale: Tensor, room: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From the coefficients of each moment: the reconstructor's inputs, and how much each cell counts."""
    moving = (now - stale).square().sum(1, keepdim=True) > 0.01
    when = _uniform(0, 1, _BLOCKS) + 0.25 * _uniform(-1, 1, _BLOCKS, PLANES)
    is_stale = (when > 0.9) & ((now - stale).square().sum(1, keepdim=True) < 0.4)
    seen = torch.where(is_stale, stale, torch.where(when > 0.55, early, now))

    usual = torch.where(_uniform(0, 1) < 0.8, _log_uniform(0.01, 0.055), _log_uniform(0.002, 0.15))
    noise = usual * _NOISE * _log_uniform(0.55, 1.4, _BLOCKS, PLANES) * torch.where(moving, _log_uniform(1, 1.6), 1)
    noise = noise * (_uniform(0, 1) > 0.08) + 1e-5
    energy, spectrum = now.square() * (_ORDER > 0), (1 + _ORDER) ** -3
    likely = (energy.sum(1, keepdim=True) * spectrum) ** 0.6 * (_pooled(energy, 2) + 1e-6) ** 0.4
    likely = torch.lerp(_pooled(likely, 4), likely, (_uniform(0, 1, _BLOCKS) < 0.3).float())
    known = likely * _log_uniform(0.3, 3, _BLOCKS, PLANES) > usual.square() * _log_uniform(0.1, 8)
    reach = _uniform(1.2, 4.6) + _uniform(-1.2, 1.2, _BLOCKS) + _uniform(-0.6, 0.6, _BLOCKS, PLANES)
    disturbed = moving | (_uniform(0, 1, _GRID // 2) < _uniform(-0.5, 0.4))
    known = torch.where(disturbed, reach > _ORDER, known)
    held = _uniform(0, 1, _GRID // 2) * _uniform(0, 1, _BLOCKS) < _uniform(-0.05, 0.1)
    known = (known & ~held) | (_ORDER == 0)
    readings = (seen + noise * torch.randn_like(seen)) * known

    # Some blocks have only their sums or their quadrants', and some cells get no light.
    rung, means = _uniform(0, 1, _BLOCKS) / _uniform(-0.15, 0.2).clamp(min=1e-3), readings[:, :1]
    means = torch.where(rung < 0.3, _pooled(means, 4), torch.where(rung < 1, _pooled(means, 2), means))
    dark = _uniform(0, 1, 4) < _uniform(-0.2, 0.1)
    known &= (rung >= 1) & ~dark
    readings = torch.cat([torch.where(dark, TUNING.unseen_grey * CELL, means), (readings * known)[:, 1:]], 1)
    noise = torch.where(is_stale & moving, noise + 0.3 * (now - stale).abs().mean(1, keepdim=True), noise)

    # Where nothing has changed, or what covers the room has kept still, the room is the picture itself.
    unchanged = ((now - room).square().sum(1, keepdim=True) < 0.005) | (_uniform(0, 1, _BLOCKS) < _uniform(-0.5, 0.5))
    blur = usual * _NOISE * _log_uniform(0.3, 1)
    room = (room + blur * torch.randn_like(room)) * (
        room.abs() * _log_uniform(0.4, 2.5, _GRID, PLANES) > blur * _log_uniform(0.5, 4)
    )
    room = torch.where(unchanged & ~disturbed & ~held & (rung >= 1), readings, room)
    forgotten = dark | (_uniform(0, 1) < 0.1) | (_uniform(0, 1, 4) < _uniform(-0.3, 0.3))
    room = torch.where(forgotten, -(_ORDER == 0).float(), room)
    return readings, torch.where(known, noise, -1), room, torch.where((rung < 1) | held, 0.3, 1.0) * ~dark


def _feature_loss(trunk: Trunk, picture: Tensor, truth: Tensor) -> Tensor:
    """How differently a photo classifier sees the two. Squared error alone leaves people too smooth to be detected."""
    top, left = torch.randint(CELL, (2,)).tolist()  # or the picture would learn the classifier's stride

    def features(own: Tensor) -> tuple[Tensor, Tensor]:
        own = own[..., top : top + _SIDE - CELL, left : left + _SIDE - CELL]
        own = functional.interpolate(own, scale_factor=_FEATURE_ZOOM, mode="bilinear").expand(-1, 3, -1, -1)
        with autocast():
            middle = trunk.layer2(trunk.layer1(trunk.stem(own.contiguous(memory_format=torch.channels_last))))
            return middle.float(), trunk.layer3(middle).float()

    stages = zip(features(picture), features(truth), strict=True)
    return torch.stack([log_mean((own - true).square()) for own, true in stages]).mean()


def tick_lesson(
    reconstructor: TickReconstructor, sources: Sequence[Sequence[Path]], rng: np.random.Generator
) -> Lesson:
    """Each step adds one crop to a stock, and draws from all of it."""
    stock, drawn = torch.empty(_STOCK, 1, _STOCK_SIDE, _STOCK_SIDE, dtype=torch.uint8, device=DEVICE), 0
    torch.manual_seed(int(rng.integers(2**32)))
    (trunk := Trunk().requires_grad_(False).eval()).load_backbone()
    trunk.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def coefficients(picture: Tensor) -> Tensor:
        return reconstructor.net.planes.coefficients(functional.pixel_unshuffle(picture, CELL // 2))

    def lesson() -> dict[str, Tensor]:
        nonlocal drawn
        paths = sources[drawn % len(sources)]
        crop = luma_of(texture_crop(paths[int(rng.integers(len(paths)))], _STOCK_SIDE, rng))
        stock[drawn % _STOCK, 0], drawn = torch.from_numpy(as_image(crop[None])), drawn + 1
        moments = _moments(stock[:drawn])
        *inputs, weights = _readings(*map(coefficients, moments))
        with autocast():
            picture = reconstructor(*inputs)
        truth, weights = moments[0], functional.interpolate(weights, _SIDE)
        return {
            "pixels": log_mean((picture - truth).square() * weights),
            "features": _FEATURE_WEIGHT * _feature_loss(trunk, torch.where(weights > 0, picture, truth), truth),
        }

    return lesson
