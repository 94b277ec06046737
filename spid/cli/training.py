"""The commands that make bundles, and the labels that they learn from."""

import shlex
from dataclasses import replace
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


_EXPERIMENTS = {
    Recipe.SMILE: ("smiling", "gender"),
    Recipe.SMILE_LIPSTICK: ("smiling", "lipstick"),
    Recipe.OPEN_MOUTH: ("open_mouth", "gender"),
}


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
    part: Annotated[Part, typer.Option(help="Train one part of `face`, and write no bundle.")] = Part.ALL,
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
    is_task = images or recipe in _EXPERIMENTS
    if not is_task and (method != Method.FREE_FORM or task_steps):
        raise InputError(f"--method and --task-steps are for a task; add --images, or --recipe {Recipe.SMILE}")
    _check_name(out)
    with needs_extras():
        from spid.core.files import make_folder
        from spid_tools.annotations import read_boxes
        from spid_tools.datasets import DataFolder
        from spid_tools.labels import celeba_splits, own_splits
        from spid_tools.train import fitting, paper_recipe, targets, task_recipe
        from spid_tools.train import recipe as ladder

    if is_task:
        if images and table and wanted and sensitive:
            splits = own_splits(images, table, wanted, sensitive)
            words = ["--images", "IMAGES", "--csv", "CSV", "--wanted", wanted, "--sensitive", sensitive]
        else:
            splits = celeba_splits(DataFolder(data or Path()), *_EXPERIMENTS[recipe])
            words = ["--data", "DATA", "--recipe", recipe]
        words += ["--patterns", str(patterns)] if method == Method.FREE_FORM else ["--analyser", analyser]
        words += f"--method {method} --preset {preset} --privacy-weight {privacy_weight:g} --seed {seed}".split()
        words += ["--task-steps", str(task_steps)] * bool(task_steps)
        make_folder(work)
        make_folder(out)
        with fitting.teamwork():
            task = task_recipe.Plan(method, analyser, preset == Preset.FULL, patterns, privacy_weight, task_steps)
            task_recipe.train_task(splits, task, ladder.Run(work, out, seed, shlex.join(words)))
        return
    is_paper, sets = recipe.startswith("paper"), DataFolder(data or Path())
    words = ["--boxes", "BOXES", "--samples", f"{samples:g}"] if boxes else ["--data", "DATA", "--recipe", recipe]
    steps = {"apg": apg_steps, "imaging": imaging_steps, "joint": joint_steps, "embedder": embedder_steps}
    words += [word for label in labels or [] for word in ("--label", label)] + ["--preset", preset] * is_paper
    words += [word for name, count in steps.items() if count for word in (f"--{name}-steps", str(count))]
    run = ladder.Run(work, out, seed, shlex.join([*words, "--seed", str(seed)]))
    if boxes:
        target = targets.custom(read_boxes(boxes, labels or []), samples, work)
    else:
        target = targets.faces(sets, work) if recipe.endswith("face") else targets.plates(sets)
    make_folder(work)
    if part == Part.ALL:
        make_folder(out)
    with fitting.teamwork():
        if is_paper:
            plan = paper_recipe.PRESETS[preset]
            plan = replace(
                plan,
                warm_up_steps=apg_steps or plan.warm_up_steps,
                reconstructor_steps=imaging_steps or plan.reconstructor_steps,
                joint_steps=joint_steps or plan.joint_steps,
                embedder_steps=embedder_steps or plan.embedder_steps,
            )
            paper_recipe.train_paper(target, sets, run, plan)
            return
        has_imaging = target.name == "face" and part != Part.APG
        imaging = ladder.train_imaging(sets, run, imaging_steps or ladder.IMAGING_STEPS) if has_imaging else None
        apg = ladder.train_apg(target, run, apg_steps or target.steps) if part != Part.IMAGING else None
        if apg and part == Part.ALL and fitting.RANK == 0:
            ladder.export(target, apg, imaging, run)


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
    threads: Annotated[int, typer.Option(min=1, max=256, help="For each detector.")] = 1,
    as_json: Json = False,
) -> None:
    """Label faces, heads and bodies in the training sets that have no boxes, where several detectors agree."""
    with needs_extras():
        from spid_tools.datasets import DataFolder
        from spid_tools.labelling.detectors import load_detectors
        from spid_tools.labelling.labeller import label_sets

    folder = DataFolder(data)
    report(label_sets(folder, sets or [], load_detectors(folder, threads), out or data / "labels"), as_json)
