"""A running simulated camera for other programs' tests. With pytest, ask for the `spid_camera` fixture."""

import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import Any, Self

from spid.core.clock import Clock
from spid.core.config import Config, Fault, load_config
from spid.service.daemon import Daemon, FrameHooks
from spid.sim.scenes import demo_folder
from spid.sim.simulator import Simulator, wired
from spid.testing.playlist import Playlist

Scenes = str | PathLike[str] | Sequence[Path] | None
_PATIENCE_S = 120


def _paths(scene: Scenes) -> list[Path]:
    return [Path(scene)] if isinstance(scene, str | PathLike) else list(scene or [demo_folder()])


def free_endpoint() -> str:
    """A loopback endpoint that nothing is using."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def simulated_daemon(
    simulator: Simulator, read: Callable[[], Config], hooks: FrameHooks, store_pause: bool = False
) -> Daemon:
    """The daemon on a simulated rig, whose configuration `read` gives again for a reload."""
    return Daemon(simulator.config, simulator.vendors, lambda: wired(read()), hooks, store_pause)


class SimulatedCamera:
    """The real daemon on the simulated rig, in a thread. It is ready when it has been built.

    Args:
        scene: An image, a video or a folder. The default is the demo's scenes.
        config: A configuration file.
        clock: A `VirtualClock` runs it as fast as it can compute.
        settings: Top-level settings and tables, such as `rate=0.05` or `privacy={"zones": [...]}`.
    """

    def __init__(
        self, scene: Scenes = None, *, config: Path | None = None, clock: Clock | None = None, **settings: Any
    ) -> None:
        settings.setdefault("endpoint", free_endpoint())
        self.simulator = simulator = Simulator(load_config(config, **settings), clock or Clock())
        self._playlist = Playlist(_paths(scene), simulator)
        self._daemon = simulated_daemon(simulator, lambda: load_config(config, **settings), self._playlist)
        self.endpoint = self._daemon.endpoint
        self._ready: Future[None] = Future()
        self._failure: Exception | None = None
        self._daemon.on_ready = lambda: self._ready.set_result(None)
        self._thread = threading.Thread(target=self._run, name="spid-camera", daemon=True)
        self._thread.start()
        self._ready.result(_PATIENCE_S)
        self.page = self._daemon.page

    def show(self, scene: Scenes) -> None:
        """Look at something else, from the next frame on."""
        self._playlist.play(_paths(scene))

    def change_light(self, **change: float) -> None:
        """Change the lighting, with the keys of `[[simulation.lights]]`, such as `level=0.1, over_s=5`."""
        self.simulator.change_light(**change)

    def inject(self, kind: Fault | str, after_s: float = 0, for_s: float = 1) -> None:
        """Make a fault happen. docs/simulator.md lists the kinds."""
        self.simulator.inject(kind, after_s, for_s)

    def command(self, name: str) -> dict[str, Any]:
        """Carry out `status`, `pause`, `resume` or `reload`, and give the status."""
        return self._daemon.submit(name).result(_PATIENCE_S)

    def close(self) -> None:
        """Stop, and raise whatever ended the daemon before that. Safe to repeat."""
        self._daemon.stop()
        self._thread.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> None:
        try:
            self._daemon.run()
        except Exception as error:
            if self._ready.done():
                self._failure = error
            else:
                self._ready.set_exception(error)
        finally:
            self.simulator.close()
