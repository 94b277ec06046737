"""Options and output that several commands share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from spid.core.config import RigName
from spid.core.errors import InputError

ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The TOML configuration.")]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME_OR_DIR", help="face (default), plate, face+plate, paper-face, smile, none, or a bundle folder."
    ),
]
Rate = Annotated[float | None, typer.Option(help="The most patterns a frame, as a share of the pixels. Default 0.25.")]
Size = Annotated[int | None, typer.Option(help="Pixels across the frame: 64 to 256 (default), in steps of 32.")]
Colour = Annotated[bool | None, typer.Option("--colour/--grey", help="Read three detectors, or one (default).")]
Rig = Annotated[RigName | None, typer.Option(help="The simulated rig. Default lab.")]
Endpoint = Annotated[str | None, typer.Option(metavar="URL", help="tcp://HOST:PORT or ipc://PATH.")]
Frames = Annotated[int | None, typer.Option(min=1, max=10**9, metavar="N", help="Stop after N frames.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The data sets, laid out as docs/training.md describes.")
]
Boxes = Annotated[Path | None, typer.Option(metavar="DIR", help="Your photos, with COCO, PASCAL VOC or YOLO boxes.")]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help="Your photos, for a task bundle.")]
Table = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="The labels of --images, a row for each.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME", help="The class in --boxes. Default: all.")
]


@contextmanager
def needs_extras() -> Iterator[None]:
    """Turn a missing package into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'this needs {error.name}; install spid with the "train" and "judges" extras') from None


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def report(facts: Mapping[str, object], as_json: bool) -> None:
    """Print facts as JSON, or one a line."""
    if as_json:
        print(json.dumps(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key} {item}" for key, item in value.items() if item or "value" in value) or "none"
        print(f"{name:{width}}  {printable('-' if value is None else str(value))}")


def refuse_without_sim(**options: object) -> None:
    """Refuse options that mean something only on the simulated rig."""
    for name, value in options.items():
        if value:
            raise InputError(f"--{name} applies only to the simulated rig; add --sim, or leave it out")
