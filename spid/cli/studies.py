"""The commands that train and measure."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spid.cli.common import Colour, ConfigFile, Json, Model, Rate, Rig, report
from spid.config import RigName, load_config
from spid.errors import InputError

app = typer.Typer()
Data = Annotated[Path, typer.Option(metavar="DIR", help="The data sets, laid out as docs/training.md describes.")]


class Part(StrEnum):
    ALL = "all"
    APG = "apg"
    IMAGING = "imaging"


class Study(StrEnum):
    LFW = "lfw"
    QUALITY = "quality"
    EXPOSURE = "exposure"
    SET11 = "set11"


@contextmanager
def _needs_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'this needs {error.name}; install spid with the "train" extra') from None


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle folder to write.")],
    work: Annotated[Path, typer.Option(metavar="DIR", help="For checkpoints; training resumes from them.")] = Path(
        "runs"
    ),
    part: Annotated[Part, typer.Option(help="Train one part and write no bundle, to use two processes.")] = Part.ALL,
    apg_steps: Annotated[int, typer.Option(min=1)] = 9000,
    imaging_steps: Annotated[int, typer.Option(min=1)] = 15_000,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
) -> None:
    """Train a face bundle, and export it."""
    with _needs_train_extra():
        from spid.recording import make_folder
        from spid.tools.datasets import DataFolder
        from spid.tools.train import recipe

    make_folder(work)
    imaging = recipe.train_imaging(DataFolder(data), work, imaging_steps, seed) if part != Part.APG else None
    apg = recipe.train_apg(DataFolder(data), work, apg_steps, seed) if part != Part.IMAGING else None
    if imaging and apg:
        recipe.export(apg, imaging, out, f"--apg-steps {apg_steps} --imaging-steps {imaging_steps} --seed {seed}")


@app.command("eval")
def evaluate(
    data: Data,
    studies: Annotated[list[Study] | None, typer.Option("--study", help="What to measure. Default: all.")] = None,
    limit: Annotated[int | None, typer.Option(min=2, metavar="N", help="Use N pairs or photos of each set.")] = None,
    tuning: Annotated[bool, typer.Option("--tuning", help="Use the tuning splits, for choosing thresholds.")] = False,
    judge: Annotated[Path | None, typer.Option(metavar="FILE", help="An ONNX face embedder, not ArcFace.")] = None,
    config: ConfigFile = None,
    model: Model = None,
    rate: Rate = None,
    colour: Colour = None,
    rig: Annotated[RigName, typer.Option(help="The simulated rig.")] = RigName.IDEAL,
    as_json: Json = False,
) -> None:
    """Measure privacy and picture quality on the simulated rig."""
    with _needs_train_extra():
        from spid.tools.datasets import DataFolder
        from spid.tools.eval.studies import Evaluation

    settings = load_config(config, model=model, rate=rate, colour=colour, rig=rig)
    evaluation = Evaluation(settings, DataFolder(data), limit, tuning, judge)
    report(evaluation.run([study.value for study in studies or Study]), as_json)


@app.command()
def bench(
    scenes: Annotated[list[Path] | None, typer.Argument(help="Default: the demo's scenes.")] = None,
    frames: Annotated[int, typer.Option(min=2, metavar="N", help="Frames to time through each interface.")] = 12,
    config: ConfigFile = None,
    model: Model = None,
    rate: Rate = None,
    colour: Colour = None,
    rig: Rig = None,
    as_json: Json = False,
) -> None:
    """Measure speed on the modelled rig, through `capture`, the daemon and the client."""
    from spid.tools.bench import run_bench

    report(run_bench(load_config(config, model=model, rate=rate, colour=colour, rig=rig), scenes, frames), as_json)
