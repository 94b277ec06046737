"""The commands that take frames."""

import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spid.cli.common import Colour, ConfigFile, Endpoint, Frames, Json, Model, Rate, Rig, Size, refuse_without_sim
from spid.core.clock import Clock
from spid.core.config import Config, load_config
from spid.core.errors import InputError, SpidError
from spid.service.system import forbid_core_dumps

if TYPE_CHECKING:
    from spid.service.daemon import Daemon

app = typer.Typer()
_DEMO_PORT = 8256
_MOST_FRAMES, _MOST_SECONDS = 1_000_000, 86_400

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="Serve the live page on this port; 0 picks one.")]
Sim = Annotated[
    Path | None, typer.Option(metavar="SCENE", help="Use the simulated rig, with this image, video or folder.")
]


def _with_port(read: Callable[[], Config], port: int | None) -> Config:
    config = read()
    return config if port is None else config.model_copy(update={"web": config.web.model_copy(update={"port": port})})


def _serve(daemon: Daemon, frames: int | None) -> None:
    def reload() -> None:
        with suppress(SpidError):  # it is logged
            daemon.submit("reload")

    forbid_core_dumps()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: daemon.stop())
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reload).start())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # `spid.__main__` has held it back
    daemon.run(frames)


def _usual_port_if_free() -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", _DEMO_PORT)):
        return _DEMO_PORT
    return 0


def _with_page(read: Callable[[], Config], port: int | None) -> partial[Config]:
    if port is None and read().web.port is None:
        port = _usual_port_if_free()
    return partial(_with_port, read, port)


@app.command()
def demo(
    frames: Frames = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save the frames here.")] = None,
    port: Port = None,
    config: ConfigFile = None,
    endpoint: Endpoint = None,
    model: Model = None,
    rate: Rate = None,
    size: Size = None,
    colour: Colour = None,
    rig: Rig = None,
) -> None:
    """Run the daemon on the simulated rig while two people come and go, and show it on a live page."""
    with suppress(KeyboardInterrupt):
        from spid.cli.demo import Demo
        from spid.sim.simulator import Simulator
        from spid.testing.daemon import simulated_daemon

        read = partial(
            load_config, config, endpoint=endpoint, model=model, rate=rate, size=size, colour=colour, rig=rig
        )
        simulator = Simulator((read := _with_page(read, port))(), Clock())
        hooks = Demo(simulator, out)
        daemon = simulated_daemon(simulator, read, hooks)
        daemon.on_ready = lambda: print(f"Watch at {daemon.page} or with `spid watch`. Ctrl-C stops.", flush=True)
        _serve(daemon, frames)


@app.command()
def run(
    config: ConfigFile = None,
    sim: Sim = None,
    endpoint: Endpoint = None,
    port: Port = None,
    frames: Frames = None,
    model: Model = None,
    rate: Rate = None,
    size: Size = None,
    colour: Colour = None,
    rig: Rig = None,
) -> None:
    """Run the daemon: take frames and publish them."""
    with suppress(KeyboardInterrupt):
        from spid.service.daemon import Daemon, FrameHooks
        from spid_drivers.devices import Vendors

        read = partial(
            load_config, config, endpoint=endpoint, model=model, rate=rate, size=size, colour=colour, rig=rig
        )
        read = partial(_with_port, read, port)
        if sim is None:
            refuse_without_sim(rig=rig)
            settings = read()
            _serve(Daemon(settings, Vendors.real(settings), read, FrameHooks(), store_pause=True), frames)
            return

        from spid.sim.simulator import Simulator
        from spid.testing.daemon import simulated_daemon
        from spid.testing.playlist import Playlist

        simulator = Simulator(read(), Clock())
        _serve(simulated_daemon(simulator, read, Playlist([sim], simulator), store_pause=True), frames)


@app.command()
def focus(
    config: ConfigFile = None,
    sim: Sim = None,
    port: Port = None,
    frames: Frames = None,
    endpoint: Endpoint = None,
    model: Model = None,
    colour: Colour = None,
    rig: Rig = None,
    as_json: Json = False,
) -> None:
    """Show a live sharpness score and a light meter, here and on the page, while you set the lens."""
    with suppress(KeyboardInterrupt):
        from spid.camera.focus import MAX_AGE_S
        from spid.cli.focus import FocusAid, showing
        from spid.service.daemon import Daemon, FrameHooks
        from spid_drivers.devices import Vendors

        read = partial(load_config, config, endpoint=endpoint, model=model, colour=colour, rig=rig)
        read = _with_page(partial(read, video={"max_age_s": MAX_AGE_S}), port)
        with showing(as_json) as show:
            if sim is None:
                refuse_without_sim(rig=rig)
                settings, aid = read(), FocusAid(read(), FrameHooks(), show)
                daemon = Daemon(settings, Vendors.real(settings), read, aid, store_pause=True)
            else:
                from spid.sim.simulator import Simulator
                from spid.testing.daemon import simulated_daemon
                from spid.testing.playlist import Playlist

                simulator = Simulator(read(), Clock())
                simulator.ticks = True
                daemon = simulated_daemon(simulator, read, FocusAid(read(), Playlist([sim], simulator), show))
            hint = "Turn the lens until the sharpness is highest. Watch at {}. Ctrl-C stops."
            daemon.on_ready = lambda: print(hint.format(daemon.page), file=sys.stderr, flush=True)
            _serve(daemon, frames)


@app.command()
def capture(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the frames and their headers.")],
    more: Annotated[list[Path] | None, typer.Argument(metavar="SCENE", help="More scenes for --sim.")] = None,
    sim: Annotated[
        list[Path] | None, typer.Option(metavar="SCENE", help="Use the simulated rig, with images, videos or folders.")
    ] = None,
    frames: Annotated[
        int | None, typer.Option(min=1, max=_MOST_FRAMES, metavar="N", help="Watch each scene for N numbered frames.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(min=0.001, max=_MOST_SECONDS, metavar="S", help="As --frames, for S seconds on the rig's clock."),
    ] = None,
    pitch: Annotated[bool, typer.Option("--pitch", help="Also write how finely each cell was measured.")] = False,
    evidence: Annotated[bool, typer.Option("--evidence", help="Also draw all that the readings reveal.")] = False,
    readings: Annotated[
        bool, typer.Option("--readings", help="With --model none, also write the patterns and their readings.")
    ] = False,
    config: ConfigFile = None,
    model: Model = None,
    rate: Rate = None,
    size: Size = None,
    colour: Colour = None,
    rig: Rig = None,
) -> None:
    """Take frames into files, without sockets and as fast as possible."""
    with suppress(KeyboardInterrupt):
        settings = load_config(config, model=model, rate=rate, size=size, colour=colour, rig=rig)
        if readings and settings.model != "none":
            raise InputError("readings show what a model hides, so --readings needs --model none")
        from spid.cli.capture import Span, capture_real, capture_scenes

        forbid_core_dumps()
        if sim:
            capture_scenes(settings, sim + (more or []), out, Span(frames, seconds), evidence, pitch, readings)
        elif more:
            raise InputError("scene files need the simulated rig; put --sim before them")
        else:
            refuse_without_sim(rig=rig, evidence=evidence, pitch=pitch)
            capture_real(settings, out, Span(frames, seconds), readings)
