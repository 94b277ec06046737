"""The commands that make bundles, and the labels that they learn from."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spid.cli.common import Boxes, Data, Images, Json, Labels, Table, needs_extras, report
from spid.core.errors import InputError

app = typer.Typer()
Out = Annotated[Path, typer.Option(metavar="DIR", help="The bundle folder to write.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Default: the recipe's.")]
_MOST_STAGES, _LONGEST_NAME = 64, 100


class Recipe(StrEnum):
    FACE = "face"
    PLATE = "plate"
    PAPER_FACE = "paper-face"
    PAPER_PLATE = "paper-plate"
    SMILE = "smile"
    SMILE_LIPSTICK = "smile-lipstick"
    OPEN_MOUTH = "open-mouth"


_TASKS = (Recipe.SMILE, Recipe.SMILE_LIPSTICK, Recipe.OPEN_MOUTH)


class Method(StrEnum):
    FREE_FORM = "free-form"
    GAP = "gap"
    SIAMESE = "siamese"
    BASELINE = "baseline"


class Analyser(StrEnum):
    VGG11 = "vgg11"
    MOBILENETV2 = "mobilenetv2"


class Preset(StrEnum):
    SMALL = "small"
    FULL = "full"


class Part(StrEnum):
    ALL = "all"
    APG = "apg"
    IMAGING = "imaging"


def _check_name(out: Path) -> None:
    if not 0 < len(out.resolve().name) <= _LONGEST_NAME:
        raise InputError(f"a bundle is named after its folder, in up to {_LONGEST_NAME} characters; change --out")


def _as_typed(**options: object) -> str:
    """The options that have a value, for a model card."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given] * (given is not None):
            words += [f"--{name.replace('_', '-')}", f"{value:g}" if isinstance(value, float) else str(value)]
    return shlex.join(words)


@app.command()
def train(
    out: Out,
    data: Data = None,
    recipe: Annotated[Recipe, typer.Option(help="What to train from --data.")] = Recipe.FACE,
    preset: Annotated[Preset, typer.Option(help="For the papers' methods: small, or their own size.")] = Preset.SMALL,
    boxes: Boxes = None,
    labels: Labels = None,
    samples: Annotated[float, typer.Option(min=2, max=64, help="With --boxes: the most samples across a target.")] = 7,
    images: Images = None,
    table: Table = None,
    wanted: Annotated[str | None, typer.Option(metavar="COLUMN", help="With --csv: what to predict.")] = None,
    sensitive: Annotated[str | None, typer.Option(metavar="COLUMN", help="With --csv: what to hide.")] = None,
    method: Annotated[Method, typer.Option(help="For a task: free-form patterns, or a kernel.")] = Method.FREE_FORM,
    analyser: Annotated[Analyser, typer.Option(help="For a task's kernel.")] = Analyser.VGG11,
    patterns: Annotated[int, typer.Option(min=2, max=64, help="For a task: how many free-form patterns.")] = 2,
    privacy_weight: Annotated[float, typer.Option(min=0, max=1000, help="For a task: the paper's lambda.")] = 1,
    task_steps: Steps = None,
    work: Annotated[Path, typer.Option(metavar="DIR", help="For checkpoints, to resume from.")] = Path("runs"),
    part: Annotated[Part, typer.Option(help="Train one part of a ladder recipe, and write no bundle.")] = Part.ALL,
    apg_steps: Steps = None,
    imaging_steps: Steps = None,
    joint_steps: Steps = None,
    embedder_steps: Steps = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
) -> None:
    """Train a bundle and export it: by a recipe, for any target from your own boxes, or for a task from your labels."""
    sources = sum(map(bool, (data, boxes, images)))
    if sources != 1 or (not data and recipe != Recipe.FACE) or (labels and not boxes):
        raise InputError("give either --data, with a --recipe, or --boxes, with any --label, or --images")
    if len({bool(option) for option in (images, table, wanted, sensitive)}) > 1:
        raise InputError("--images, --csv, --wanted and --sensitive go together; give all four")
    is_task = images or recipe in _TASKS
    if not is_task and (method != Method.FREE_FORM or task_steps):
        raise InputError(f"--method and --task-steps are for a task; add --images, or --recipe {Recipe.SMILE}")
    if part == Part.IMAGING and (recipe != Recipe.FACE or not data):
        raise InputError("only --recipe face trains imaging networks; leave out --part imaging")
    _check_name(out)
    with needs_extras():
        from spid_tools.annotations import read_boxes
        from spid_tools.datasets import DataFolder
        from spid_tools.labels import celeba_splits, own_splits
        from spid_tools.train import targets
        from spid_tools.train.ladder_recipe import train_face, train_target
        from spid_tools.train.paper_recipe import PRESETS, train_paper
        from spid_tools.train.recipe import Run
        from spid_tools.train.task_recipe import EXPERIMENTS, Plan, train_task

    sets, source = DataFolder(data or Path()), _as_typed(data="DATA", recipe=recipe)  # a card names no path

    def run(**options: object) -> Run:
        return Run(work, out, seed, f"{source} {_as_typed(**options, seed=seed)}")

    if is_task:
        if images and table and wanted and sensitive:
            source = _as_typed(images="IMAGES", csv="CSV", wanted=wanted, sensitive=sensitive)
            splits = own_splits(images, table, wanted, sensitive)
        else:
            splits = celeba_splits(sets, *EXPERIMENTS[recipe])
        plan = Plan(method, analyser, preset == Preset.FULL, patterns, privacy_weight, task_steps)
        optics = {"patterns": patterns} if plan.is_free else {"analyser": analyser}
        train_task(
            splits,
            plan,
            run(**optics, method=method, preset=preset, privacy_weight=privacy_weight, task_steps=task_steps),
        )
        return
    steps = {"apg_steps": apg_steps, "imaging_steps": imaging_steps}
    if recipe == Recipe.FACE and not boxes:
        train_face(sets, run(**steps), part, apg_steps, imaging_steps)
        return
    if boxes:
        source = _as_typed(boxes="BOXES", samples=samples, label=labels)
        target = targets.custom(read_boxes(boxes, labels or []), samples, work)
    else:
        target = targets.faces(sets, work) if recipe == Recipe.PAPER_FACE else targets.plates(sets)
    if recipe.startswith("paper"):
        schedule = PRESETS[preset].with_steps(
            warm_up=apg_steps, reconstructor=imaging_steps, joint=joint_steps, embedder=embedder_steps
        )
        train_paper(
            target, sets, run(preset=preset, **steps, joint_steps=joint_steps, embedder_steps=embedder_steps), schedule
        )
    else:
        train_target(target, run(**steps), part, apg_steps)


@app.command()
def bundle(
    out: Out,
    apg: Annotated[Path, typer.Option(metavar="FILE", help="The APG, in ONNX.")],
    reconstructor: Annotated[list[Path], typer.Option(metavar="FILE", help="Each stage's network, in order.")],
    penalty: Annotated[float, typer.Option(min=1e-9, max=1e3, help="ADMM's penalty.")] = 0.01,
    step: Annotated[float, typer.Option(min=0, max=2, help="The step of ADMM's multiplier.")] = 0.5,
) -> None:
    """Check your own networks for the paper's method, and make a bundle of them."""
    from spid.bundles.manifests import AdmmStage
    from spid.core.files import validate
    from spid_tools.bundling import make_bundle

    _check_name(out)
    if len(reconstructor) > _MOST_STAGES:
        raise InputError(f"a reconstructor has at most {_MOST_STAGES} stages; name fewer files")
    make_bundle(out, apg, reconstructor, validate(AdmmStage, {"penalty": penalty, "step": step}, "options"))


@app.command()
def label(
    data: Annotated[Path, typer.Option(metavar="DIR", help="The data sets, laid out as docs/training.md describes.")],
    sets: Annotated[list[str] | None, typer.Option("--set", metavar="NAME", help="Default: all in --data.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: `labels` in --data.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="At most so many pictures of each set.")] = None,
    threads: Annotated[int, typer.Option(min=1, max=256, help="For each detector.")] = 1,
    as_json: Json = False,
) -> None:
    """Label faces, heads and bodies in the training sets that have no boxes, where several detectors agree."""
    with needs_extras():
        from spid_tools.datasets import DataFolder
        from spid_tools.labelling.detectors import load_detectors
        from spid_tools.labelling.labeller import label_sets

    folder = DataFolder(data)
    report(label_sets(folder, sets or [], load_detectors(folder, threads), out or data / "labels", limit), as_json)
