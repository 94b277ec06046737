"""The studies of faces that are turned, dark, in shadow, or hard to see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from spid.core.arrays import Bools, Bytes, Floats
from spid.core.geometry import CELL, enlarge, shrink
from spid.privacy.redaction import FILL, SILHOUETTE
from spid.sim.scenes import Still
from spid_tools.eval.crops import Crop
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings, in_own_light
from spid_tools.eval.exposure import EXPOSED, Sight, counted, crowds, left_visible
from spid_tools.eval.scores import inside, samples_across, share

DARK = 0.02, 0.1  # shares of the light
_LEAST_WIDTH = 24
_TICKS_S = 3
_HEAD, _SHOULDERS = np.array([-0.3, -0.4, 0.3, 0.2]), np.array([-1, 1, 1, 1.3])  # in sizes of a face, from its box


@dataclass(frozen=True)
class Hardship:
    """What is done to a crop: each pixel keeps a share of its `light`, and then it is turned by so many degrees."""

    light: Floats | float = 1
    angle: float = 0

    def on(self, image: Image.Image) -> Image.Image:
        dimmed = np.rint(np.asarray(image) * np.atleast_3d(self.light)).astype(np.uint8)
        return Image.fromarray(dimmed).rotate(self.angle, Image.Resampling.BICUBIC)

    def upright(self, values: Bytes, resampling: Image.Resampling = Image.Resampling.NEAREST) -> Bytes:
        return np.asarray(Image.fromarray(values).rotate(-self.angle, resampling))

    def undone(self, picture: Bytes) -> Bytes:
        """The attacker's best: the picture turned back and in its own light again, but for the fills."""
        upright = np.atleast_3d(self.upright(picture, Image.Resampling.BICUBIC))
        stretched = np.where(np.isin(upright, (FILL, SILHOUETTE)), upright, upright / np.atleast_3d(self.light))
        return np.asarray(stretched.clip(0, 255).round().astype(np.uint8).reshape(picture.shape))


def _turned(crop: Crop, rng: np.random.Generator) -> Hardship:
    return Hardship(angle=rng.uniform(0, 360))


def _dark(crop: Crop, rng: np.random.Generator) -> Hardship:
    return Hardship(rng.uniform(*DARK))


def _backlit(crop: Crop, rng: np.random.Generator) -> Hardship:
    sizes = np.tile(crop.boxes[:, 2:] - crop.boxes[:, :2], 2)
    parts = np.vstack([crop.boxes + sizes * part for part in (_HEAD, _SHOULDERS)])
    return Hardship(np.where(inside(np.asarray(crop.image), parts), rng.uniform(0.05, 0.15), 1))


def _as_it_is(crop: Crop, rng: np.random.Generator) -> Hardship:
    return Hardship()


CONDITIONS = {"turned": _turned, "dark": _dark, "backlit": _backlit, "atypical": _as_it_is}


def most_detailed(images: Bytes, masks: Bools) -> Bytes:
    """Of the frames of a still scene, each cell from the one that shows the most in it."""
    grey = images.reshape(*images.shape[:3], -1).mean(axis=-1)
    detail = shrink(grey**2, CELL) - shrink(grey, CELL) ** 2 - shrink(masks * 1e-3, CELL)
    chosen = enlarge(detail.argmax(axis=0), CELL)
    return np.asarray(images[chosen, *np.indices(chosen.shape)])


def _watch(evaluation: Evaluation, image: Image.Image) -> Arrays:
    offline, config = evaluation.ticking, evaluation.config
    offline.show_scene(Still(image, config.colour, config.geometry), ticks=True)
    evidence, frames = offline.gather_evidence(), list(offline.camera.watch(seconds=_TICKS_S))
    published = most_detailed(np.stack([*map(in_own_light, frames)]), np.stack([frame.mask for frame in frames]))
    return {
        "published": published,
        "pitches": evidence.pitches(),
        "refused": np.array(offline.camera.seq - len(frames)),
    }


def _sights(
    evaluation: Evaluation, name: str, shoot: Callable[[Image.Image], Arrays], samples: list[float]
) -> Iterator[Sight]:
    """The crops in one condition. The `samples` across each face are added as they go by."""
    rng = np.random.default_rng(1)
    for crop in crowds(evaluation, name):
        hardship, boxes = CONDITIONS[name](crop, rng), crop.boxes
        in_view = hardship.upright(np.ones(evaluation.geometry.shape, np.uint8))
        wide = [number for number in counted(crop) if boxes[number, 2] - boxes[number, 0] >= _LEAST_WIDTH]
        if faces := [number for number in wide if in_view[inside(in_view, boxes[number, None])].all()]:
            shot = shoot(scene := hardship.on(crop.image))
            pitches = hardship.upright(enlarge(shot["pitches"], CELL).astype(np.uint8))
            samples += [samples_across(box, pitches, 1) for box in boxes[faces]]
            yield Sight(crop, faces, *map(hardship.undone, (evaluation.truth(scene), shot["published"])))


def hard(evaluation: Evaluation, ticks: bool) -> Findings:
    """Exposure and left visible, for faces from 24 pixels wide, in each hard condition.

    The attacker turns the picture back and restores its light. From 3 s of ticks, they take each cell from the frame
    that shows the most in it.
    """
    findings, refused = Findings(), []

    def shoot(image: Image.Image) -> Arrays:
        if ticks:
            shot = evaluation.remember(
                ("ticks", evaluation.camera, np.asarray(image)), partial(_watch, evaluation, image)
            )
        else:
            shot = evaluation.capture(image, "pitches")
        refused.append(bool(shot["refused"]))
        return shot

    suffix = "_in_ticks" * ticks
    for name in CONDITIONS:
        samples = list[float]()
        visible = left_visible(evaluation, _sights(evaluation, name, shoot, samples))
        findings.figures[f"exposed_{name}{suffix}"] = share(np.array(samples) > EXPOSED)
        findings.figures |= {f"{own}_{name}{suffix}": f for own, f in visible.figures.items() if "width" not in own}
        findings.galleries += visible.galleries[:2]
    findings.figures[f"refused_in_hard_conditions{suffix}"] = share(np.array(refused), "crops")
    return findings
