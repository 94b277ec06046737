"""What the paper's networks learn from: Algorithm 1 with its losses, and the cheaper lessons that come before it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.core.arrays import Floats
from spid.core.geometry import BLOCK, LUMA, Geometry
from spid.sensing.sampling import Bases, Segment, acquire, feedback_rows, reconstruct
from spid_tools.train.embedder import Embedder, crop_boxes
from spid_tools.train.fitting import DEVICE, Lesson, tensor
from spid_tools.train.paper_networks import AdmmCsNet, PaperApg
from spid_tools.train.photos import Source, draw_from, texture_crop

_K, _RATE = 4, 0.5
_SAME_PERSON = 1.1
_STOCK = 6  # sets of random patterns; whitening a new one for each batch would cost more than the batch
_GREY_SHARE = 0.25  # the prototype's single detector uses the same networks
_WARM_UP_BATCH, _WARM_UP_SCENES, _REPLAY_SIZE = 16, 2, 600
_CAUTION = (1.0, 2.0, 2.0, 1.5, 1.0)  # how much worse a missed target is than a false mask, at each feedback

AnonymityLoss = Callable[[Tensor, Tensor], Tensor]
"""Of the targets' crops from the scene, and from the reconstruction."""


class PaperNetworks(nn.Module):
    """The two networks that Algorithm 1 trains."""

    def __init__(self, apg: PaperApg, reconstructor: AdmmCsNet) -> None:
        super().__init__()
        self.apg, self.reconstructor = apg, reconstructor


def face_loss(embedder: Embedder) -> AnonymityLoss:
    """Equation 7, of the mean distance between each face and its reconstruction."""

    def loss(clear: Tensor, captured: Tensor) -> Tensor:
        distance = (embedder(clear) - embedder(captured)).norm(dim=1).mean()
        return functional.leaky_relu(_SAME_PERSON - distance, 0.01)

    return loss


def plate_loss(clear: Tensor, captured: Tensor) -> Tensor:
    """The supplement's: less the squared error inside the boxes."""
    return -functional.mse_loss(captured, clear)


def _stock(block: int, rng: np.random.Generator) -> list[Bases]:
    shape = _STOCK, round(_RATE * block**2), block**2
    return [Bases(rows, lambda a: torch.tensor(a, device=DEVICE)) for rows in rng.standard_normal(shape, np.float32)]


def _frames(
    sources: Sequence[Source], geometry: Geometry, count: int, rng: np.random.Generator
) -> tuple[Tensor, list[Floats]]:
    """Scenes, and for each the boxes whose centres are in view."""
    pictures, boxes = zip(*(draw_from(sources, geometry, rng) for _ in range(count)), strict=True)
    greyed = [np.tensordot([LUMA] * 3, p, 1) if rng.random() < _GREY_SHARE else p for p in pictures]
    frame = geometry.shape[::-1]
    return tensor(np.stack(greyed)), [b[(np.abs(b[:, :2] + b[:, 2:4] - frame) < frame).all(axis=1), :4] for b in boxes]


def _box_maps(boxes: Sequence[Floats], geometry: Geometry, side: int) -> Tensor:
    maps = np.zeros((len(boxes), 1, side, side), np.float32)
    for own, picture in zip(boxes, maps, strict=True):
        for x1, y1, x2, y2 in np.rint(own * side / np.tile(geometry.shape[::-1], 2)).clip(0).astype(int):
            picture[:, y1:y2, x1:x2] = 1
    return tensor(maps)


def reconstructor_lesson(network: AdmmCsNet, paths: Sequence[Path], rng: np.random.Generator) -> Lesson:
    """The paper's pre-training: unmasked normal patterns, here as many as at a random feedback or at the end."""
    stock = _stock(BLOCK, rng)
    cuts = [0, *feedback_rows(_K, len(stock[0].rows)), len(stock[0].rows)]

    def lesson() -> dict[str, Tensor]:
        bases, losses = stock[rng.integers(_STOCK)], []
        for count in (len(cuts), rng.integers(3, len(cuts))):
            chosen = rng.integers(len(paths), size=4).tolist()
            truth = tensor(np.array([texture_crop(paths[n], 2 * BLOCK, rng) for n in chosen]))
            truth[0] = truth[0].mean(dim=0)
            segments = [acquire(truth, bases, *rows, torch.ones_like(truth[:, :1])) for rows in pairwise(cuts[:count])]
            error = (reconstruct(bases, segments, network.stages()) - truth).square().mean(dim=(1, 2, 3))
            losses.append(torch.log(error + 0.3 * error.mean() + 1e-5).mean())
        return {"final": losses[0], "provisional": losses[1]}

    return lesson


def segmentation_lesson(
    apg: PaperApg, sources: Sequence[Source], geometry: Geometry, rng: np.random.Generator
) -> Lesson:
    """Table 4's baseline: the same U-Net learns to find targets in clear pictures."""

    def lesson() -> dict[str, Tensor]:
        pictures, boxes = _frames(sources, geometry, _WARM_UP_BATCH // 2, rng)
        return {
            "apg": functional.binary_cross_entropy_with_logits(
                apg.logits(pictures), _box_maps(boxes, geometry, apg.side)
            )
        }

    return lesson


def warm_up_lesson(
    networks: PaperNetworks, sources: Sequence[Source], geometry: Geometry, rng: np.random.Generator
) -> Lesson:
    """Not in the paper: the APG learns the boxes directly, on its own roll-outs at half size, to save weeks."""
    apg, stock = networks.apg, _stock(BLOCK // 2, rng)
    replay: list[tuple[Tensor, Tensor, float]] = []

    @torch.no_grad()
    def roll_out() -> None:
        pictures, boxes = _frames(sources, geometry, _WARM_UP_SCENES, rng)
        pictures, labels, bases = (
            functional.avg_pool2d(pictures, 2),
            _box_maps(boxes, geometry, apg.side),
            rng.choice(np.array(stock)),
        )
        mask, segments = torch.ones_like(pictures[:, :1]), []
        cuts = [0, *feedback_rows(_K, len(bases.rows)), len(bases.rows)]
        for rows, caution in zip(pairwise(cuts), _CAUTION, strict=True):
            segments.append(acquire(pictures, bases, *rows, mask))
            provisional = reconstruct(bases, segments, networks.reconstructor.stages())
            mask = apg(provisional)
            small = functional.adaptive_avg_pool2d(provisional, apg.side)
            replay.extend((picture, label, caution) for picture, label in zip(small, labels, strict=True))
        del replay[:-_REPLAY_SIZE]

    def lesson() -> dict[str, Tensor]:
        apg.eval()
        roll_out()
        apg.train()
        pictures, labels, cautions = zip(
            *(replay[n] for n in rng.integers(len(replay), size=_WARM_UP_BATCH)), strict=True
        )
        weights = torch.tensor(cautions, device=DEVICE)[:, None, None, None]
        sides = [3] if rng.random() < 0.5 else []
        logits, truth = apg.logits(torch.stack(pictures).flip(sides)), torch.stack(labels).flip(sides)
        return {"apg": functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=weights)}

    return lesson


def joint_lesson(
    networks: PaperNetworks,
    sources: Sequence[Source],
    geometry: Geometry,
    anonymity: AnonymityLoss,
    alpha: float,
    batch: int,
    rng: np.random.Generator,
    from_scratch: bool,
) -> Lesson:
    """Algorithm 1 with lines 15 to 23. Each feedback is one step, whose two losses move one network each."""
    networks.apg.train(from_scratch)  # after a warm-up, its normalisation knows better than so small a batch
    stock = _stock(BLOCK, rng)

    def feedbacks() -> Iterator[dict[str, Tensor]]:
        while True:
            (truth, boxes), bases = _frames(sources, geometry, batch, rng), stock[rng.integers(_STOCK)]
            mask, rows = torch.ones_like(truth[:, :1]), len(bases.rows)
            segments: list[Segment] = []
            for first, end in pairwise([0, *feedback_rows(_K, rows)]):
                segments.append(acquire(truth, bases, first, end, mask.detach()))
                stages = networks.reconstructor.stages()
                provisional = reconstruct(bases, segments, stages)
                mask = networks.apg(provisional.detach())
                ahead = reconstruct(bases, [*segments, acquire(truth, bases, end, rows, mask)], stages)
                error = functional.mse_loss(ahead, truth)
                hidden = anonymity(crop_boxes(truth, boxes), crop_boxes(ahead, boxes)) if any(map(len, boxes)) else 0
                yield {
                    "apg": alpha * error + (1 - alpha) * hidden,  # equation 6
                    "reconstructor": functional.mse_loss(provisional, truth) + error,  # equation 8
                }

    return feedbacks().__next__
