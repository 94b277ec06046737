"""The `spid` command. Each command imports what it needs when it runs, so that the others start quickly."""

import errno
import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from spid.cli import cameras, clients, rigs, studies, training
from spid.cli.common import printable
from spid.cli.logs import configure_logs
from spid.core.errors import InputError, SpidError
from spid.service.system import tune_for_speed

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
for _group in (cameras, clients, rigs, training, studies):
    app.add_typer(_group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"spid {version('spid')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """A single-pixel camera that switches off the mirrors over faces before their details are captured."""


def main() -> None:
    """Run a command, and turn each failure that spid can explain into one line."""
    configure_logs()
    tune_for_speed()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="spid")
    except SpidError as error:
        message, status = str(error), error.exit_status
    except OSError as error:
        is_mistake = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EACCES)
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        message += (
            "; check the path and its permissions"
            if is_mistake
            else "; free some space" * (error.errno == errno.ENOSPC)
        )
        status = InputError.exit_status if is_mistake else SpidError.exit_status
    else:
        return
    print(f"spid: {printable(message)}", file=sys.stderr)
    sys.exit(status)
