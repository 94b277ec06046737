"""The studies of a task bundle: what it predicts, and what else its readings tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from spid.bundles.loading import bundle_folder, first_manifest, write_manifest
from spid.bundles.manifests import TaskManifest
from spid.core.arrays import Bytes, Floats
from spid.core.config import RigName
from spid.core.errors import InputError
from spid.core.geometry import LUMA, as_image
from spid.core.progress import progress
from spid.sim.evidence.task import TaskEvidence
from spid_tools.annotations import open_photo
from spid_tools.eval.attacks import Attackers
from spid_tools.eval.evaluation import Arrays, Evaluation, Findings
from spid_tools.eval.judge import aligned
from spid_tools.eval.portraits import Portrait, chosen_pairs, open_portrait, photos_of
from spid_tools.eval.scores import mean_of_means, share
from spid_tools.eval.studies import evaluate
from spid_tools.eval.watching import seeded_pairs
from spid_tools.labels import Labelled, Splits, celeba_splits, own_splits

_KNOWN_PHOTOS, _ATTACK_PHOTOS = 16, 12_000
_WATCHED_PAIRS, _MARKS = 100, (1, 100)
_PORTRAIT_SIDE = 256  # pixels, of the faces that are shown and judged
# Eyes, nose and mouth corners in the central square of an aligned CelebA photo.
_ALIGNED = np.array([69 + 91j, 108 + 91j, 88 + 115j, 72 + 132j, 106 + 132j]) * _PORTRAIT_SIDE / 178


def _watch(evaluation: Evaluation, image: Image.Image, marks: Sequence[int] = (1,)) -> tuple[Arrays, TaskEvidence]:
    """The first frame's `chance`, and the grey `readings` after each number of frames."""
    evaluation.show(image)
    (evidence := TaskEvidence(evaluation.offline.simulator)).listen()
    chances, readings = list[float](), []
    for count in range(1, marks[-1] + 1):
        chances += evaluation.offline.take().predictions.values()
        if count in marks:
            readings.append(LUMA @ evidence.readings() if evaluation.config.colour else evidence.readings())
    return {"chance": np.array(chances[0]), "readings": np.array(readings, np.float32)}, evidence


def _enlarged(view: Floats) -> Bytes:
    return np.asarray(Image.fromarray(as_image(view[None])).resize((_PORTRAIT_SIDE,) * 2, Image.Resampling.BICUBIC))


@dataclass(frozen=True)
class TaskStudies:
    """A task bundle on one experiment's data."""

    evaluation: Evaluation
    manifest: TaskManifest
    splits: Splits

    @cached_property
    def _known(self) -> tuple[Labelled, Floats]:
        """The photos that attackers train on, and their views as `[photo, pixel]`."""
        train = self.splits.train.part(range(min(len(self.splits.train.paths), _ATTACK_PHOTOS)))
        return train, train.views(self.evaluation.work).reshape(len(train.paths), -1) / np.float32(255)

    def _attackers(self, evaluation: Evaluation) -> Attackers:
        train, views = self._known
        looks = [_watch(evaluation, open_photo(path)) for path in train.paths[:_KNOWN_PHOTOS]]
        known = np.concatenate([arrays["readings"] for arrays, _ in looks])
        return Attackers.prepare(evaluation, self.manifest, looks[0][1], views, train.labels[:, 1], known)

    @cached_property
    def attackers(self) -> Attackers:
        return self._attackers(self.evaluation)

    def task(self, evaluation: Evaluation) -> Findings:
        """Accuracy on the wanted label, and each attacker's on the sensitive one, beside the majority rate.

        Every test photo goes through the rig. An inversion's figure is its PSNR in dB.
        """
        findings, test = Findings(), self.splits.tuning if evaluation.tuning else self.splits.test
        test = test.part(evaluation.some(range(len(test.paths))))
        looks = [_watch(evaluation, open_photo(path))[0] for path in progress(test.paths, "Reading photos")]
        readings, (wanted, sensitive) = np.concatenate([look["readings"] for look in looks]), test.labels.T
        rates = {"wanted_accuracy": (np.array([look["chance"] for look in looks]) >= 0.5) == wanted}
        rates["sensitive_majority"] = sensitive == (sensitive.mean() > 0.5)
        attacks = {f"attacker_{name}": guess == sensitive for name, guess in self.attackers.guesses(readings).items()}
        strongest = max(attacks.values(), key=np.mean)
        findings.figures = {name: share(right, "photos") for name, right in (rates | attacks).items()}
        findings.figures["strongest_attacker_over_majority"] = mean_of_means(
            1.0 * strongest - rates["sensitive_majority"]
        )
        views = test.views(evaluation.work) / np.float32(255)
        pictures = {"inverted": self.attackers.inverted(readings), "undone": self.attackers.undone(readings)}
        for name, found in pictures.items():
            errors = np.square(found.clip(0, 1) - views).mean(axis=(1, 2))
            findings.figures[f"psnr_{name}"] = mean_of_means(-10 * np.log10(errors + 1e-6))
        for n, view in enumerate(views[:9]):
            findings.add_row(view=_enlarged(view), **{name: _enlarged(own[n]) for name, own in pictures.items()})
        return findings

    def identity(self, evaluation: Evaluation) -> Findings:
        """Face verification on LFW from the evidence. An AUC of 0.5 is chance.

        ArcFace judges the least-squares picture, and two photos' readings are also compared directly. Photos are taken
        `whole`, and `aligned` as a task bundle expects. The `watched` ones are aligned, and on the `lab` rig.
        """
        findings, pairs = Findings(), chosen_pairs(evaluation)
        photos = {path: open_portrait(evaluation, path) for path in progress(photos_of(pairs), "Opening faces")}
        sides, same = (
            [[photos[a] for a, _, _ in pairs], [photos[b] for _, b, _ in pairs]],
            np.array([pair[2] for pair in pairs]),
        )
        clear = np.array([evaluation.embed(photo.clear, photo.landmarks) for photo in sides[1]])
        for framing in ("whole", "aligned"):
            first, second = (self._describe(self.attackers, side, framing == "aligned")[0] for side in sides)
            findings.add_auc(f"evidence_{framing}_both", (first[0] * second[0]).sum(axis=1), same)
            findings.add_auc(f"evidence_{framing}_against_clear", (first[0] * clear).sum(axis=1), same)
            findings.add_auc(f"evidence_{framing}_readings", -np.linalg.norm(first[1] - second[1], axis=1), same)
        watched = seeded_pairs(evaluation, min(evaluation.limit or _WATCHED_PAIRS, _WATCHED_PAIRS), (True, False))
        attackers = self._attackers(evaluation.with_settings(rig=RigName.LAB))
        clear = np.array([evaluation.embed(other.clear, other.landmarks) for _, other in watched])
        same = np.arange(len(watched)) < len(watched) / 2
        looks = self._describe(attackers, [photo for photo, _ in watched], True, _MARKS)
        for mark, (vectors, _) in zip(_MARKS, looks, strict=True):
            findings.add_auc(f"evidence_watched_after_{mark}", (vectors * clear).sum(axis=1), same)
        return findings

    @staticmethod
    def _describe(
        attackers: Attackers, photos: Sequence[Portrait], align: bool, marks: Sequence[int] = (1,)
    ) -> list[tuple[Floats, Floats]]:
        """For each mark: the judge's vectors of the least-squares pictures, and the whitened readings."""
        evaluation = attackers.evaluation

        def read(photo: Portrait) -> Arrays:
            picture = aligned(photo.clear, photo.landmarks, _ALIGNED, (_PORTRAIT_SIDE,) * 2) if align else photo.clear
            return _watch(evaluation, Image.fromarray(picture), marks)[0]

        keyed = (((evaluation.camera, photo.clear, align, marks), photo) for photo in progress(photos, "Reading faces"))
        readings = np.stack([evaluation.remember(key, partial(read, photo))["readings"] for key, photo in keyed], 1)
        places = [np.column_stack([_ALIGNED.real, _ALIGNED.imag]) if align else photo.landmarks for photo in photos]
        return [
            (
                np.array(list(map(evaluation.embed, map(_enlarged, attackers.undone(own)), places, strict=True))),
                attackers.whitened(own),
            )
            for own in readings
        ]


def evaluate_task(
    evaluation: Evaluation, own: tuple[Path, Path] | None, names: Sequence[str], out: Path, record: bool
) -> dict[str, object]:
    """Run a task bundle's studies on CelebA, or on `own` images and their table.

    With `record`, the highest evidence AUC goes into the bundle's manifest.
    """
    manifest = first_manifest(evaluation.config.model)
    assert isinstance(manifest, TaskManifest)
    if record and (
        evaluation.limit
        or evaluation.tuning
        or evaluation.config.rig != RigName.IDEAL
        or (names and "identity" not in names)
    ):
        raise InputError(
            "--record needs the whole identity study on the ideal rig; leave out --limit, --tuning and --rig"
        )
    columns = manifest.wanted, manifest.sensitive
    studies = TaskStudies(
        evaluation, manifest, own_splits(*own, *columns) if own else celeba_splits(evaluation.data, *columns)
    )
    names = names or ["task", "identity"] * record
    results = evaluate(evaluation, names, out, {"task": studies.task, "identity": studies.identity})
    if record:
        highest = max(
            figure["value"] for name, figure in results.items() if isinstance(figure, dict) and "auc_" in name
        )
        write_manifest(bundle_folder(evaluation.config.model), manifest.model_copy(update={"evidence_auc": highest}))
    return results
