"""A small face recogniser of our own, for the paper's identity loss and for the attacker who trains one."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.core.arrays import Floats
from spid_tools.train.fitting import DEVICE, Lesson, autocast, tensor
from spid_tools.train.resnet import Trunk

SIDE = 64
_PEOPLE = 24  # in a batch, with two photos each
_SHARPNESS, _MARGIN = 14, 0.15


class Embedder(Trunk):
    """Unit vectors of RGB face crops, `SIDE` pixels square."""

    def __init__(self) -> None:
        super().__init__()
        self.exit = nn.Sequential(nn.Flatten(), nn.Linear(256 * (SIDE // 16) ** 2, 128), nn.BatchNorm1d(128))

    def forward(self, crops: Tensor) -> Tensor:
        return functional.normalize(self.exit(self.layer3(self.layer2(self.layer1(self.stem(crops))))).float())


def crop_boxes(pictures: Tensor, boxes: Sequence[Floats]) -> Tensor:
    """Each picture's boxes, resized to `SIDE` pixels, in one batch."""
    owners = [number for number, own in enumerate(boxes) for _ in own]
    x1, y1, x2, y2 = np.concatenate(boxes).T / pictures.shape[-1]
    affine = np.stack([x2 - x1, 0 * x1, x1 + x2 - 1, 0 * y1, y2 - y1, y1 + y2 - 1], 1).reshape(-1, 2, 3)
    grid = functional.affine_grid(torch.tensor(affine).to(pictures), [len(owners), 3, 2 * SIDE, 2 * SIDE], False)
    return functional.avg_pool2d(functional.grid_sample(pictures[owners], grid, "bilinear", "border", False), 2)


def embedder_lesson(
    embedder: Embedder, people: int, two_crops: Callable[[int], Sequence[Floats]], rng: np.random.Generator
) -> Lesson:
    """Each crop must pick out the other crop of its person from the batch."""

    def lesson() -> dict[str, Tensor]:
        chosen = rng.choice(people, min(people, _PEOPLE), replace=False).tolist()
        crops = np.array([crop[..., :: rng.choice([-1, 1])] for person in chosen for crop in two_crops(person)])
        with autocast():
            vectors = embedder(tensor(crops))
        places = torch.arange(len(crops), device=DEVICE)
        scores = vectors @ vectors.T - _MARGIN * (places[:, None] == places ^ 1) - 4.0 * (places[:, None] == places)
        return {"embedder": functional.cross_entropy(_SHARPNESS * scores, places ^ 1)}

    return lesson
