"""The commands that talk to a running daemon."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from spid import Subscriber
from spid.cli.common import ConfigFile, Endpoint, Frames, Json, printable, report
from spid.client.keys import make_keys
from spid.client.wire import Frame
from spid.core.addresses import control_address, likely_endpoint
from spid.core.config import load_config
from spid.core.errors import InputError
from spid.service.control import ask

app = typer.Typer()
KeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="For CURVE: see `spid keys`.")]


def _endpoint(endpoint: str | None, config: Path | None) -> str:
    return endpoint or load_config(config).endpoint or likely_endpoint()


def _line(frame: Frame) -> str:
    header = frame.header
    facts = [f"{label} {chance:.0%}" for label, chance in frame.predictions.items()]
    if frame.image.size:
        if "targets" in header:  # an older camera does not say
            facts.append(f"hides {' and '.join(header['targets']) or 'nothing'}")
        facts.append(f"{frame.mask.mean():.0%} masked")
    if not header["anonymized"]:
        facts.append("NOT anonymized")
    return printable(f"{header['msg']} frame {header['seq']}: {header['duration_s']:.2f} s, {', '.join(facts)}")


def _viewer(as_json: bool, as_text: bool, stack: ExitStack) -> Callable[[Frame], None]:
    if as_json or as_text or not sys.stdout.isatty():
        return lambda frame: print(json.dumps(frame.header) if as_json else _line(frame), flush=True)
    from spid.cli.terminal import live_picture

    draw = stack.enter_context(live_picture())
    return lambda frame: draw(frame.image, _line(frame))


@app.command()
def watch(
    endpoint: Endpoint = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each frame as PNG, with its header.")] = None,
    mp4: Annotated[Path | None, typer.Option(metavar="FILE", help="Record a new MP4 file.")] = None,
    predictions: Annotated[bool, typer.Option("--predictions", help="Follow a task bundle's predictions.")] = False,
    frames: Frames = None,
    timeout: Annotated[float | None, typer.Option(min=0, max=10**6, help="Fail after so many silent seconds.")] = None,
    server_key: KeyFile = None,
    client_key: KeyFile = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Subscribe to a camera: show its frames in the terminal, and save them if asked."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if predictions and mp4:
            raise InputError("predictions have no picture to record; leave out --mp4, or save them with --out")
        endpoint = _endpoint(endpoint, config)
        camera = Subscriber(
            endpoint, predictions=predictions, timeout_s=timeout, server_key=server_key, client_key=client_key
        )
        stack.callback(camera.close)
        from spid.camera.recording import Movie, save_frame
        from spid.core.files import make_folder

        if out:
            make_folder(out)
        if movie := mp4 and Movie(mp4):
            stack.callback(movie.close)
        print(f"Listening to {printable(camera.endpoint)}", file=sys.stderr)
        show = _viewer(as_json, predictions, stack)
        try:
            for frame in islice(camera, frames):
                if out:
                    save_frame(frame, out)
                if movie and frame.image.size:
                    movie.add(frame)
                show(frame)
        except ValueError, KeyError, TypeError:
            raise InputError(f"{endpoint} sends something other than spid frames; check the endpoint") from None


def _add_control_command(command: str, text: str) -> None:
    @app.command(command, help=text)
    def control(endpoint: Endpoint = None, config: ConfigFile = None, as_json: Json = False) -> None:
        status = ask(control_address(_endpoint(endpoint, config)), command)
        brief = ["state", "last_error"] if status["state"] == "recovering" else ["state"]
        report(status if as_json or command == "status" else {key: status[key] for key in brief}, as_json)


_add_control_command("status", "Show the state of a running daemon.")
_add_control_command("pause", "Darken the DMD, and take no frame until `spid resume`, even after a restart.")
_add_control_command("resume", "Take frames again after a pause.")
_add_control_command("reload", "Have the daemon read its configuration again. A bad one changes nothing.")


@app.command()
def keys(
    name: Annotated[str, typer.Argument(help="The camera's or the client's name.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the two files.")] = Path(),
    as_json: Json = False,
) -> None:
    """Make a CURVE key pair, for streaming off this machine."""
    public, secret = make_keys(out, name)
    report({"public": str(public), "secret": str(secret)}, as_json)
