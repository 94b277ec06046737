"""Redaction: the only way from a policy's result to a `Frame`. What the header claims comes from the gate's record."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest, Manifest, TaskManifest
from spid.client.wire import Frame, make_frame, make_prediction
from spid.core.arrays import Bools, Bytes, Floats
from spid.core.config import Config
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import BLOCK, CELL, Geometry, as_image, enlarge, patch_at, shrink
from spid.core.tuning import TUNING
from spid.privacy.limits import Outcome
from spid.sensing.gain import gain_for

FILL, SILHOUETTE = 128, 45


@dataclass(frozen=True)
class FrameRecord:
    """The gate's account of one frame."""

    bundle: Bundle[Manifest]
    config: Config
    geometry: Geometry
    outcome: Outcome
    patterns: int
    time_ns: int
    start_s: float  # on the rig's clock
    white: float = 1  # as `Rig.white`
    burnt_out: Bools | bool = False  # as `Rig.burnt_out`


def _is_anonymized(bundle: Bundle[Manifest]) -> bool:
    """Whether limits hide faces; or, for a task, whether its readings were measured to hide who is there."""
    if isinstance(bundle.manifest, TaskManifest):
        return bundle.manifest.hides_identity
    return isinstance(bundle.manifest, LadderManifest) and "face" in bundle.targets


def redact(
    content: Floats, record: FrameRecord, seq: int, now_s: float, scene_start_s: float | None = None, gain: float = 1
) -> Frame:
    """Frame number `seq`, from a picture, `[channel, y, x]` from 0 to 1, or the probabilities of a task's labels.

    `scene_start_s` is when a simulated rig's scene began, on the rig's clock. `gain` is the last frame's.

    Raises:
        CaptureError: If the content is not what the bundle's kind of frame holds.
    """
    manifest, outcome, geometry = record.bundle.manifest, record.outcome, record.geometry
    labels = manifest.labels if isinstance(manifest, TaskManifest) else None
    shape = (len(labels),) if labels else (len(record.config.detectors), *geometry.shape)
    if content.shape != shape or not np.isfinite(content).all():
        raise CaptureError(Cause.POLICY, f"the policy's result is not {list(shape)} numbers; report this as a bug")
    header = {
        "msg": record.config.name,
        "seq": seq,
        "time_ns": record.time_ns,
        "monotonic_ns": round(record.start_s * 1e9),
        "patterns": record.patterns + outcome.soft_patterns,
        "duration_s": round(now_s - record.start_s, 6),
        "anonymized": _is_anonymized(record.bundle),
        "targets": record.bundle.targets,
        "model": record.bundle.name,
        "simulated": scene_start_s is not None,
    }
    if scene_start_s is not None:
        header["scene_time_s"] = round(record.start_s - scene_start_s, 6)
    if labels:
        # Rounded, for a subscriber is to learn the answer and not the readings.
        chances = (round(float(chance), 2) for chance in content.clip(0, 1))
        return make_prediction(dict(zip(labels, chances, strict=True)), **header)
    filled, masked, blurred = map(geometry.cell_map, (outcome.filled, outcome.masked, outcome.blurred))
    header["gain"] = gain = gain_for(content * np.float32(record.white), ~filled, gain)
    picture = content * np.float32(record.white * gain)
    if np.any(record.burnt_out):
        picture[:, enlarge(np.reshape(record.burnt_out, (geometry.rows, -1)), BLOCK)] = 1
    # Most places that may show a small target show none, and flat grey would cost far more of the picture.
    _blend_in(picture, blurred, filled, power=2, reach=2)
    if outcome.silhouettes is not None:
        silhouettes = geometry.cell_map(outcome.silhouettes)
        _draw_silhouettes(picture, silhouettes, filled)
        filled = filled & ~silhouettes
    return make_frame(_filled(picture, filled, record.config.cell), masked, **header)


@cache
def _blend(cells: int, power: int, reach: int) -> Floats:
    """`[pixel, cell]`: along one axis, the weights of the means of the cells within `reach`."""
    distances = np.abs(np.subtract.outer((np.arange(cells * CELL) + 0.5) / CELL, np.arange(cells) + 0.5))
    return np.asarray(np.exp(-((distances / TUNING.blur_width) ** power) / power) * (distances < reach), np.float32)


def _blend_in(picture: Floats, cells: Bools, filled: Bools, power: int, reach: int) -> None:
    """Make the `cells` a blend of the means of those that are not `filled`, or grey where none is near."""
    if not cells.any():
        return
    means = np.where(filled, 0, np.concatenate([shrink(picture, CELL), np.ones((1, *filled.shape), np.float32)]))
    rows, columns = (np.flatnonzero(cells.any(axis=axis).repeat(CELL)) for axis in (1, 0))
    down, across = (_blend(n, power, reach) for n in filled.shape)
    spread = down[rows] @ means @ across[columns].T
    box = np.ix_(rows, columns)
    blend = (spread[:-1] + 1e-12 * FILL / 255) / (spread[-1] + 1e-12)
    picture[:, *box] = np.where(enlarge(cells, CELL)[box], blend, picture[:, *box])


def _draw_silhouettes(picture: Floats, cells: Bools, filled: Bools) -> None:
    """Give each patch of `cells` a dark oval, on a blend of the cells that are not `filled`.

    Person detectors miss many of those who have a box for a head.
    """
    _blend_in(picture, cells, filled, power=1, reach=8)
    left, pixels = cells, enlarge(cells, CELL)
    while left.any():
        patch = patch_at(int(left.argmax()), left)
        corners = np.argwhere(patch)
        box = tuple(map(slice, corners.min(axis=0) * CELL, (corners.max(axis=0) + 1) * CELL, strict=True))
        inside = pixels[box]
        down, across = ((2 * np.arange(n) + 1 - n) / n for n in inside.shape)
        picture[:, *box][:, inside & (across**2 <= TUNING.oval_size**2 - down[:, None] ** 2)] = SILHOUETTE / 255
        left = left & ~patch


def _filled(picture: Floats, cells: Bools, side: int) -> Bytes:
    """A picture as an image with cells `side` pixels across, and with flat grey in these."""
    image = as_image(picture)
    image[enlarge(cells, CELL)] = FILL  # before resizing, which would spread their content to their neighbours
    if side != CELL:
        size = side * cells.shape[1], side * cells.shape[0]
        image = np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
        image[enlarge(cells, side)] = FILL
    return image
