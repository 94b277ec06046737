"""The commands that measure."""

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spid.cli.common import (
    Boxes,
    Colour,
    ConfigFile,
    Data,
    Images,
    Json,
    Labels,
    Model,
    Rate,
    Rig,
    Size,
    Table,
    needs_extras,
    report,
)
from spid.core.config import RigName, View, load_config
from spid.core.errors import InputError
from spid.core.geometry import SQUARE

app = typer.Typer()
_COLUMN = 9


class Study(StrEnum):
    CHECKS = "checks"
    LFW = "lfw"
    PUBLISHED = "published"
    QUALITY = "quality"
    EXPOSURE = "exposure"
    VISIBLE = "visible"
    HARD = "hard"
    HARD_TICKS = "hard-ticks"
    SET11 = "set11"
    FAIRNESS = "fairness"
    PLATES = "plates"
    HARD_PLATES = "hard-plates"
    DETECTION = "detection"
    BASELINES = "baselines"
    SECOND_JUDGE = "second-judge"
    SOLVERS = "solvers"
    LEARNERS = "learners"
    STILL = "still"
    MOVING = "moving"
    STARING = "staring"
    SEGMENTATION = "segmentation"
    K_SWEEP = "k-sweep"
    STRICTNESS = "strictness"
    MOTION = "motion"
    SETTLING = "settling"
    SITTING = "sitting"
    OWN = "own"
    TASK = "task"
    IDENTITY = "identity"


@app.command("eval")
def evaluate(
    data: Data = None,
    studies: Annotated[
        list[Study] | None, typer.Option("--study", metavar="NAME", help=f"{', '.join(Study)}. Default: the protocol.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the report, and to resume from.")] = Path("evaluation"),
    boxes: Boxes = None,
    labels: Labels = None,
    images: Images = None,
    table: Table = None,
    record: Annotated[bool, typer.Option("--record", help="Write a task bundle's evidence AUC into it.")] = False,
    limit: Annotated[int | None, typer.Option(min=2, metavar="N", help="Use N pairs or photos of each set.")] = None,
    tuning: Annotated[bool, typer.Option("--tuning", help="Use the tuning splits, for choosing thresholds.")] = False,
    judge: Annotated[Path | None, typer.Option(metavar="FILE", help="An ONNX face embedder, not ArcFace.")] = None,
    attack_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default 300, or 600 for a task.")
    ] = None,
    config: ConfigFile = None,
    model: Model = None,
    rate: Rate = None,
    colour: Colour = None,
    rig: Annotated[RigName | None, typer.Option(help="The simulated rig. Default ideal, or lab with motion.")] = None,
    as_json: Json = False,
) -> None:
    """Measure privacy and picture quality on the simulated rig, and write a report."""
    names = [study.value for study in studies or []]
    names += [Study.OWN.value] * bool(boxes and Study.OWN not in names)
    if bool(images) != bool(table):
        raise InputError("--images and --csv go together; give both")
    if not (data or images) and names != [Study.OWN]:
        raise InputError("name the data sets with --data, or your own photos with --boxes or --images")
    if data and not data.is_dir():
        raise InputError(f"{data}: no such folder; check --data")
    rig = rig or (RigName.LAB if {Study.MOTION, Study.SETTLING, Study.SITTING} & set(names) else RigName.IDEAL)
    protocol = {"size": SQUARE.shape[1], "view": View().model_dump()}
    settings = load_config(config, model=model, rate=rate, colour=colour, rig=rig, **protocol)
    with needs_extras(), ExitStack() as stack:
        from spid.bundles.loading import is_task
        from spid.core.files import make_folder
        from spid_tools.datasets import DataFolder
        from spid_tools.eval.evaluation import Evaluation
        from spid_tools.eval.studies import evaluate as run_studies
        from spid_tools.eval.tasks import evaluate_task

        make_folder(work := out / "store")
        own = (boxes, labels or []) if boxes else None
        attack_steps = attack_steps or (600 if is_task(settings.model) else 300)
        evaluation = Evaluation(
            settings, DataFolder(data or Path()), work, stack, limit, tuning, judge, attack_steps, boxes=own
        )
        if is_task(settings.model):
            report(
                evaluate_task(evaluation, (images, table) if images and table else None, names, out, record), as_json
            )
        elif images or record:
            raise InputError("--images and --record are for task bundles; name one with --model")
        else:
            report(run_studies(evaluation, names, out), as_json)


@app.command()
def bench(
    scenes: Annotated[list[Path] | None, typer.Argument(help="Images and videos. Default: the demo's own.")] = None,
    frames: Annotated[int, typer.Option(min=2, metavar="N", help="Frames to time through each interface.")] = 8,
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="How long to watch each video.")] = 15,
    only: Annotated[bool, typer.Option("--only", help="Leave out the other mode and size, and the paper.")] = False,
    config: ConfigFile = None,
    model: Model = None,
    rate: Rate = None,
    size: Size = None,
    colour: Colour = None,
    rig: Rig = None,
    as_json: Json = False,
) -> None:
    """Measure speed on the modelled rig, through `capture`, the daemon and the client, beside the paper's method."""
    from spid_tools.bench.report import run_bench

    settings = load_config(config, model=model, rate=rate, size=size, colour=colour, rig=rig)
    results = run_bench(settings, scenes, frames, seconds, only)
    if not as_json and isinstance(variants := results.pop("variants", None), dict):
        for name, figures in variants.items():
            for key, value in figures.items():
                results[key] = f"{results.get(key, '-')!s:{_COLUMN}} {name} {value:<{_COLUMN}}"
    report(results, as_json)
