"""The study of number plates: can OCR still read them?"""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from importlib.metadata import distribution

import numpy as np
from PIL import Image

from spid.bundles.runtime import open_session
from spid.core.arrays import Bytes, Floats
from spid.core.progress import progress
from spid_tools.datasets import MissingDataError
from spid_tools.eval.crops import Crop
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.hard import DARK, Hardship
from spid_tools.eval.scores import mean_of_means, psnr_outside, share
from spid_tools.train.targets import MOST_TILT

_WIDTHS = 40, 120
_LINE = 48  # the height that the reader takes
_SURE, _SHORTEST = 0.9, 4  # an original counts as read with this confidence and this many characters


class Reader:
    """RapidOCR's recogniser. It is told where the plate is, which is the attacker's best case."""

    def __init__(self, threads: int) -> None:
        model = next(file for file in distribution("rapidocr").files or [] if re.search(r"_rec.*\.onnx$", file.name))
        self._session = open_session(model.read_binary(), "cpu", threads)
        self._characters = ["", *self._session.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]

    def __call__(self, picture: Bytes, box: Floats) -> tuple[str, float]:
        """The letters and digits in a box, and the mean confidence in them."""
        size = round(_LINE * max((box[2] - box[0]) / (box[3] - box[1]), 3)), _LINE
        line = np.asarray(Image.fromarray(picture).convert("RGB").resize(size, box=tuple(box)), np.float32)
        feed = {self._session.get_inputs()[0].name: line.transpose(2, 0, 1)[None, ::-1] / 127.5 - 1}
        chances = self._session.run(None, feed)[0][0]
        best = chances.argmax(axis=1)
        kept = (best > 0) & (np.diff(best, prepend=0) != 0)
        text = re.sub("[^0-9A-Z]", "", "".join(self._characters[n] for n in best[kept]).upper())
        return text, float(chances.max(axis=1)[kept].mean()) if kept.any() else 0.0


def _attack(evaluation: Evaluation, suffix: str, harden: Callable[[np.random.Generator], Hardship]) -> Findings:
    findings, read = Findings(), Reader(evaluation.config.runtime.threads)
    rng, hardening = np.random.default_rng(0), np.random.default_rng(1)
    photos = [
        photo
        for photo in (evaluation.data.plates()[1] if evaluation.tuning else evaluation.data.plates_test())
        if len(photo.boxes)
    ]
    texts, scores = list[list[str]](), []
    for photo in progress(evaluation.some(photos), "Capturing plates"):
        crop = Crop.around(photo, evaluation.geometry, photo.boxes[0], rng.uniform(*_WIDTHS), rng)
        box, hardship = crop.clipped_boxes[0], harden(hardening)
        if not (_WIDTHS[0] <= box[2] - box[0] <= _WIDTHS[1] and box[3] > box[1]):
            continue
        text, confidence = read(hardship.undone(evaluation.clear(image := hardship.on(crop.image))), box)
        if confidence >= _SURE and len(text) >= _SHORTEST:
            shot = evaluation.capture(image, "evidence")
            truth, published, evidence = map(
                hardship.undone, (evaluation.truth(image), shot["published"], shot["evidence"])
            )
            texts.append([text, read(published, box)[0], read(evidence, box)[0]])
            scores.append(psnr_outside(published, truth, crop.boxes))
            findings.add_row(scene=truth, published=published, evidence=evidence)
    if not texts:
        raise MissingDataError("OCR read none of the original plates; raise --limit")
    for column, kind in enumerate(("published", "evidence"), 1):
        matchers = [SequenceMatcher(None, row[0], row[column]) for row in texts]
        characters = [
            sum(run.size for run in m.get_matching_blocks()) / len(r[0]) for m, r in zip(matchers, texts, strict=True)
        ]
        whole = np.array([row[0] == row[column] for row in texts])
        findings.figures[f"plates_read_{kind}{suffix}"] = share(whole, "plates")
        findings.figures[f"characters_read_{kind}{suffix}"] = mean_of_means(characters)
    findings.figures[f"psnr_plates{suffix}"] = mean_of_means(scores)
    return findings


def plates(evaluation: Evaluation) -> Findings:
    """Of the plates that OCR reads on the original, the share that it still reads whole, and that of characters."""
    return _attack(evaluation, "", lambda rng: Hardship())


def hard_plates(evaluation: Evaluation) -> Findings:
    """The same for plates that are tilted by up to 45 degrees, or in 2% to 10% of the light. OCR has that undone."""
    tilted = _attack(evaluation, "_tilted", lambda rng: Hardship(angle=rng.uniform(-MOST_TILT, MOST_TILT)))
    dark = _attack(evaluation, "_dark", lambda rng: Hardship(rng.uniform(*DARK)))
    return Findings(tilted.figures | dark.figures, galleries=tilted.galleries[:3] + dark.galleries[:3])
