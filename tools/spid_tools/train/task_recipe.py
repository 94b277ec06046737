"""Trains a task bundle: a kernel by GAP, by Inverse Siamese or with no privacy term; or free-form patterns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.bundles.manifests import VIEW, TaskManifest
from spid.core.arrays import Bools, Bytes
from spid_tools.labels import Splits
from spid_tools.train.export import export_constant, export_network
from spid_tools.train.fitting import DEVICE, RANK, Lesson, fit
from spid_tools.train.recipe import Run
from spid_tools.train.task_networks import FreeForm, Kernel, classifier

EXPERIMENTS = {
    "smile": ("smiling", "gender"),
    "smile-lipstick": ("smiling", "lipstick"),
    "open-mouth": ("open_mouth", "gender"),
}
"""Each recipe's wanted and sensitive attribute in CelebA."""
RATE, BATCH = 0.002, 32
SMALL_WIDTH = 1 / 8
_SMALL_STEPS, _FULL_EPOCHS = 600, 100
_FREE_STEPS, _FREE_BATCH = 4000, 256
_ADVERSARY_STEPS = 2
_MARGIN = 2  # between standardised feature maps; unrelated ones lie 1.41 apart
_NOISE, _DARK = 0.01, 4  # a reading's noise goes with the root of its light and this: about twice the `lab` rig's
_AXIS = torch.linspace(-1, 1, VIEW, device=DEVICE)
_FALL_OFF = (_AXIS[:, None] ** 2 + _AXIS**2) / 2

Batches = Callable[[], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Plan:
    """What to train. `weight` is the paper's lambda."""

    method: str
    analyser: str
    full: bool = False
    patterns: int = 2
    weight: float = 1
    steps: int | None = None

    @property
    def is_free(self) -> bool:
        return self.method == "free-form"

    @property
    def network(self) -> str:
        """The kind of analyser."""
        return "perceptron" if self.is_free else self.analyser


class Hybrid(nn.Module):
    """The optics and the analyser."""

    def __init__(self, optics: Kernel | FreeForm, analyser: nn.Module) -> None:
        super().__init__()
        self.optics, self.analyser = optics, analyser


class _Chance(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)[:, 1:]


def inverse_siamese_loss(readings: Tensor, sensitive: Tensor) -> Tensor:
    """Over a batch's pairs: apart where the sensitive labels are equal, and together where they differ."""
    maps = (readings - readings.mean(0)) / (readings.std(0) + 1e-6) / math.sqrt(readings.shape[1])
    first, second = torch.triu_indices(len(maps), len(maps), 1, device=maps.device)
    distances = torch.cdist(maps, maps)[first, second]
    return torch.where(sensitive[first] == sensitive[second], (_MARGIN - distances).relu(), distances).square().mean()


def _batches(views: Bytes, labels: Bools, size: int, rng: np.random.Generator) -> Batches:
    """Views that are mirrored at random and darkened toward their corners, as a rig's optics do."""
    images, truths = torch.from_numpy(views).to(DEVICE), torch.from_numpy(labels).long().to(DEVICE)

    def draw() -> tuple[Tensor, Tensor]:
        chosen = torch.from_numpy(rng.integers(len(images), size=size))
        some = images[chosen] / 255
        some[::2] = some[::2].flip(-1)
        fall_off = 1 - torch.tensor(rng.uniform(0, 0.3, (size, 1, 1)), dtype=torch.float32, device=DEVICE) * _FALL_OFF
        return some * fall_off / fall_off.mean(dim=(1, 2), keepdim=True), truths[chosen]

    return draw


def _lesson(hybrid: Hybrid, adversary: nn.Module, plan: Plan, draw: Batches) -> Lesson:
    optimiser = torch.optim.Adam(adversary.to(DEVICE).parameters(), RATE, fused=True)

    def read() -> tuple[Tensor, Tensor]:
        views, labels = draw()
        readings = hybrid.optics(views)
        return readings + _NOISE * (readings.detach().abs() + _DARK).sqrt() * torch.randn_like(readings), labels

    def lesson() -> dict[str, Tensor]:
        hybrid.optics.weights.data.clamp_(0, 1)
        adversarial = plan.method in ("gap", "free-form")
        for _ in range(_ADVERSARY_STEPS * adversarial):
            with torch.no_grad():
                readings, labels = read()
            optimiser.zero_grad()
            torch.autograd.backward(functional.cross_entropy(adversary(readings), labels[:, 1]))
            optimiser.step()
        readings, labels = read()
        losses = {"wanted": functional.cross_entropy(hybrid.analyser(readings), labels[:, 0])}
        if adversarial:
            losses["privacy"] = -plan.weight * functional.cross_entropy(adversary(readings), labels[:, 1])
        elif plan.method == "siamese":
            losses["privacy"] = plan.weight * inverse_siamese_loss(readings, labels[:, 1])
        return losses

    return lesson


def _train_hybrid(splits: Splits, views: Bytes, plan: Plan, run: Run) -> Hybrid:
    torch.manual_seed(run.seed)
    optics = FreeForm(plan.patterns) if plan.is_free else Kernel()
    kind, width = plan.network, 1 if plan.full else SMALL_WIDTH
    hybrid = Hybrid(optics, classifier(kind, optics.patterns, width))
    batch = _FREE_BATCH if plan.is_free else BATCH
    usual = _FULL_EPOCHS * len(views) // batch if plan.full else _FREE_STEPS if plan.is_free else _SMALL_STEPS
    steps = plan.steps or max(usual, 1)
    name = f"{plan.method}-{kind}-{optics.patterns}-{width:g}-{plan.weight:g}-{run.seed}-{splits.train.checksum}"
    adversary = classifier(kind, optics.patterns, width, hostile=True)
    fit(
        hybrid,
        lambda rng: _lesson(hybrid, adversary, plan, _batches(views, splits.train.labels, batch, rng)),
        Path(run.work, f"{name}.pt"),
        steps=steps,
        rate=RATE,
        seed=run.seed,
        halve_every=steps if plan.full else max(steps // 5, 1),
    )
    hybrid.cpu().optics.weights.data.clamp_(0, 1)
    return hybrid


def train_task(splits: Splits, plan: Plan, run: Run) -> None:
    """Train, and write the bundle. Its evidence AUC is left for `spid eval --record`."""
    with run.working():
        hybrid = _train_hybrid(splits, views := splits.train.views(run.work), plan, run)
    optics = hybrid.optics
    manifest = TaskManifest(
        version=1,
        name=run.name,
        networks={},
        labels=[splits.label],
        wanted=splits.wanted,
        sensitive=splits.sensitive,
        analyser=plan.network,
        optics="free-form" if plan.is_free else "convolution",
        patterns=optics.patterns,
    )
    example = {"readings": optics(torch.from_numpy(views[:1]) / 255)[0].detach().numpy()}
    analyser = nn.Sequential(hybrid.analyser, _Chance())
    if RANK == 0:
        models = {
            "optics": export_constant("optics", optics.shown().detach().numpy()),
            "analyser": export_network("analyser", analyser, manifest.signatures["analyser"], example, 0.02),
        }
        run.write(manifest, models, splits.credit)
