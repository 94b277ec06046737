"""The study of what a detector can still do with the frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from spid.core.arrays import Bytes, Floats
from spid.core.errors import SpidError
from spid.core.progress import progress
from spid_tools.boxes import shared_areas
from spid_tools.eval.baselines import defocused
from spid_tools.eval.crops import Crop
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings
from spid_tools.eval.scores import bootstrap

DETECTOR = "facebook/detr-resnet-50"
_WEIGHTS = "model.safetensors"
_SIDE = 448  # frames are enlarged to this for the detector
_OVERLAP = 0.5
_COCO_NAMES = {"aeroplane": "airplane", "tvmonitor": "tv", "diningtable": "dining table", "motorbike": "motorcycle"}
_COCO_NAMES |= {"sofa": "couch", "pottedplant": "potted plant"}


def _renamed(name: str) -> str:
    """From timm's names for the backbone's weights to those of transformers, which spares timm and torchvision."""
    found = re.fullmatch(r"(.*conv_encoder\.model\.)(?:layer(\d)\.(\d)\.)?(conv|bn|downsample\.)(\d)(\..*)", name)
    if not found:
        return name
    start, stage, block, kind, number, end = found.groups()
    part = "convolution" if kind == "conv" or number == "0" else "normalization"
    if not stage:
        return f"{start}embedder.embedder.{part}{end}"
    unit = "shortcut" if kind == "downsample." else f"layer.{int(number) - 1}"
    return f"{start}encoder.stages.{int(stage) - 1}.layers.{block}.{unit}.{part}{end}"


class _Detector:
    @cached_property
    def _model(self) -> Any:
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        config = DetrConfig.from_pretrained(DETECTOR)
        config.backbone_config = ResNetConfig(out_features=["stage4"])
        stored = load_file(hf_hub_download(DETECTOR, _WEIGHTS))
        weights = {_renamed(name): value for name, value in stored.items() if "num_batches" not in name}
        model, loading = DetrForObjectDetection.from_pretrained(
            None, config=config, state_dict=weights, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise SpidError(f"this release of transformers does not load {DETECTOR} whole; try another")
        return model.eval()

    @torch.no_grad()
    def __call__(self, picture: Bytes) -> Arrays:
        pixels = np.asarray(Image.fromarray(picture).convert("RGB").resize((_SIDE, _SIDE)), np.float32) / 255
        standard = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        found = self._model(torch.tensor(standard).float().permute(2, 0, 1)[None])
        scores, kinds = found.logits[0].softmax(-1)[:, :-1].max(-1)
        centres, sizes = np.hsplit(found.pred_boxes[0].numpy() * np.tile(picture.shape[1::-1], 2), 2)
        labels = np.array([self._model.config.id2label[kind] for kind in kinds.tolist()])
        return {
            "boxes": np.hstack([centres - sizes / 2, centres + sizes / 2]),
            "scores": scores.numpy(),
            "labels": labels,
        }


def _areas(boxes: Floats) -> Floats:
    areas: Floats = (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)
    return areas


@dataclass(frozen=True)
class Matches:
    """One picture's detections against its objects."""

    objects: Sequence[str]
    detections: Sequence[tuple[str, float, bool]]  # label, score, and whether it is right

    @classmethod
    def of(cls, found: Arrays, boxes: Floats, labels: Sequence[str]) -> Matches:
        """As PASCAL VOC counts them: in order of score, each object once."""
        detections, free = [], np.ones(len(boxes), bool)
        for n in np.argsort(-found["scores"]):
            box, label = found["boxes"][n], str(found["labels"][n])
            shared = shared_areas(box, boxes)
            overlaps = np.r_[shared / (_areas(box) + _areas(boxes) - shared) * [own == label for own in labels], 0]
            right = bool(overlaps.max() >= _OVERLAP and free[overlaps.argmax()])
            if right:
                free[overlaps.argmax()] = False
            detections.append((label, float(found["scores"][n]), right))
        return cls(labels, detections)


def mean_average_precision(pictures: Sequence[Matches]) -> float:
    """Over the labels that occur, the mean area under the best precision at each recall."""
    labels, counts = np.unique([label for picture in pictures for label in picture.objects], return_counts=True)
    kinds, scores, right = map(np.array, zip(*(one for picture in pictures for one in picture.detections), strict=True))
    areas = []
    for label, count in zip(labels, counts, strict=True):
        hits = right[kinds == label][np.argsort(-scores[kinds == label])]
        precision = hits.cumsum() / np.arange(1, len(hits) + 1)
        areas.append(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / count)
    return float(np.mean(areas))


def detection(evaluation: Evaluation) -> Findings:
    """The mAP of a COCO-trained detector on PASCAL VOC, and the share of the original's that is kept."""
    findings, detect, rows = Findings(), _Detector(), []
    for photo in progress(evaluation.some(evaluation.data.objects_test()), "Detecting objects"):
        crop = Crop.central(photo, evaluation.geometry)
        truth, boxes = evaluation.truth(image := crop.image), crop.clipped_boxes
        in_view = np.flatnonzero(_areas(boxes) > _areas(crop.boxes) / 4).tolist()
        labels = [_COCO_NAMES.get(photo.labels[n]) or photo.labels[n] for n in in_view]
        pictures = {"original": truth, "published": evaluation.capture(image)["published"]}
        pictures |= {"defocus": defocused(truth)} if evaluation.with_baselines else {}
        found = {name: evaluation.remember((DETECTOR, _SIDE, p), partial(detect, p)) for name, p in pictures.items()}
        rows.append({name: Matches.of(own, boxes[in_view], labels) for name, own in found.items()})
        findings.add_row(**pictures)

    def score(name: str, relative: bool, chosen: Sequence[int]) -> float:
        own = mean_average_precision([rows[n][name] for n in chosen])
        return own / max(score("original", False, chosen), 1e-9) if relative else own

    for name in rows[0]:
        findings.figures[f"map_{name}"] = bootstrap(partial(score, name, False), len(rows))
    findings.figures["map_kept"] = bootstrap(partial(score, "published", True), len(rows))
    return findings
