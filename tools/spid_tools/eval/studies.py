"""Runs the studies of `spid eval`. Every picture comes from the product's own loop, drivers and ONNX models."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import getdoc
from pathlib import Path

import numpy as np
from huggingface_hub.errors import LocalEntryNotFoundError

from spid.core.errors import InputError, SpidError
from spid.core.files import write_whole
from spid_tools.datasets import MissingDataError
from spid_tools.eval import baselines, detection, exposure, learners, plates, portraits, quality, solvers, watching
from spid_tools.eval.evaluation import Evaluation, Findings
from spid_tools.eval.hard import hard
from spid_tools.eval.motion.stillness import settling, sitting
from spid_tools.eval.motion.study import motion
from spid_tools.eval.page import draw_page

_STRICTNESSES = (0.25, 0.5, 1, 2, 4)


def strictness(evaluation: Evaluation) -> Findings:
    """The trade-off that `privacy.strictness` sets."""
    findings, points = Findings(), []
    for value in _STRICTNESSES:
        own = evaluation.with_settings(privacy={"strictness": value})
        figures = quality.quality(own).figures | exposure.exposure(own).figures
        kept = {name: figures[name] for name in figures if name.startswith(("quality_figure", "exposed_over_10"))}
        findings.figures |= {f"strictness_{value:g}_{name}": figure for name, figure in kept.items()}
        points.append({name: figure["value"] for name, figure in kept.items()})
    findings.curves["share of faces exposed against the quality figure in dB"] = {
        name.replace("exposed_over_10_", ""): np.array([(point["quality_figure"], point[name]) for point in points])
        for name in list(points[0])[1:]
    }
    return findings


STUDIES: dict[str, Callable[[Evaluation], Findings]] = {
    "checks": baselines.checks,
    "lfw": portraits.lfw,
    "published": portraits.published,
    "quality": quality.quality,
    "exposure": exposure.exposure,
    "visible": exposure.visible,
    "hard": partial(hard, ticks=False),
    "hard-ticks": partial(hard, ticks=True),
    "set11": quality.set11,
    "fairness": exposure.fairness,
    "plates": plates.plates,
    "hard-plates": plates.hard_plates,
    "detection": detection.detection,
    "baselines": baselines.baselines,
    "second-judge": learners.second_judge,
    "solvers": solvers.solvers,
    "learners": learners.learners,
    "still": partial(watching.watching, moving=False),
    "moving": partial(watching.watching, moving=True),
    "staring": watching.staring,
    "segmentation": baselines.segmentation,
    "k-sweep": baselines.k_sweep,
    "strictness": strictness,
    "motion": motion,
    "settling": settling,
    "sitting": sitting,
    "own": exposure.own,
}
_TEST_ONLY = ("fairness", "detection")
_ONLY_ON_REQUEST = ("published", "strictness", "motion", "settling", "sitting", "own")


def evaluate(
    evaluation: Evaluation,
    names: Sequence[str],
    out: Path,
    studies: Mapping[str, Callable[[Evaluation], Findings]] = STUDIES,
) -> dict[str, object]:
    """Run the named `studies`, or all that the data and the judges allow. Write the JSON and the report after each.

    Raises:
        SpidError: If the harness fails a check of itself.
    """
    if unfit := [name for name in names if name not in studies]:
        raise InputError(f"the study {unfit[0]} is not for this kind of bundle; choose from {', '.join(studies)}")
    evaluation = replace(evaluation, with_baselines=not names or "baselines" in names)
    camera = evaluation.offline.camera
    results: dict[str, object] = {
        "model": camera.bundle.name,
        "rig": f"{evaluation.config.rig} (modelled)",
        "pattern_us": camera.calibration.timing.pattern_us,
        "tick_pattern_us": camera.calibration.for_ticks().timing.pattern_us,
        "rate": evaluation.config.rate,
        "colour": evaluation.config.colour,
        "split": "tuning" if evaluation.tuning else "test",
        "limit": evaluation.limit,
    }
    settings, sections, skipped = dict(results), [], dict[str, str]()
    for name in names or [name for name in studies if name not in _ONLY_ON_REQUEST]:
        study = studies[name]
        try:
            if evaluation.tuning and name in _TEST_ONLY:
                raise MissingDataError(f"the study {name} has no tuning split; leave out --tuning")
            findings = study(evaluation)
        except (MissingDataError, ModuleNotFoundError, LocalEntryNotFoundError) as error:
            if names:
                raise
            skipped[name] = str(error)
            results["skipped"] = settings["skipped"] = skipped
            findings = Findings()
        else:
            sections.append((name, getdoc(getattr(study, "func", study)) or "", findings))
        results |= findings.figures
        write_whole(out / "figures.json", json.dumps(results, indent=2).encode())
        write_whole(out / "report.html", draw_page(settings, sections).encode())
        for check, (low, high) in baselines.EXPECTED.items():
            figure = findings.figures.get(check)
            if (
                figure
                and not (evaluation.tuning or evaluation.judge_file)
                and (figure["high"] < low or figure["low"] > high)
            ):
                raise SpidError(f"{check} is {figure['value']}, not {low} to {high}; check the data and the judge")
    if not sections:
        raise MissingDataError(next(iter(skipped.values())))
    return results
