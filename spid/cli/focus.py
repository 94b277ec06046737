"""`spid focus`: the daemon with the focusing policy, and its meters in the terminal and on the page."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from spid.bundles.loading import Bundle, first_manifest
from spid.camera.focus import Focus
from spid.client.wire import Frame
from spid.core.config import Config
from spid.core.errors import InputError
from spid.core.geometry import CELL
from spid.service.daemon import FrameHooks

Show = Callable[[dict[str, Any]], None]
_DIM, _BRIGHT = 0.25, 1.1  # shares of the calibrated white


def _advice(light: float) -> str:
    if light < _DIM:
        return "dim: open the lens or add light, for faster frames"
    return "bright: stop the lens down, or calibrate in this light" if light > _BRIGHT else "good"


@contextmanager
def showing(as_json: bool) -> Iterator[Show]:
    """Gives a function that shows the meters: as bars at a terminal, and elsewhere as a line each time."""
    with Live(auto_refresh=False, redirect_stdout=False) as live:

        def show(meters: dict[str, Any]) -> None:
            sharpness = f"{meters['sharpness']:.1f} (best {meters['best']:.1f})"
            light = f"{meters['light']:.0%} of the calibrated white ({meters['advice']})"
            if as_json or not live.console.is_terminal:
                print(json.dumps(meters) if as_json else f"sharpness {sharpness}; light {light}", flush=True)
                return
            table = Table.grid(padding=(0, 2))
            table.add_row("Sharpness", ProgressBar(meters["best"] or 1, meters["sharpness"], width=30), sharpness)
            table.add_row("Light", ProgressBar(1, meters["light"], width=30), light)
            live.update(table, refresh=True)

        yield show


class FocusAid(FrameHooks):
    """Scores each published frame. `scene` arranges a simulated rig's."""

    def __init__(self, config: Config, scene: FrameHooks, show: Show) -> None:
        if first_manifest(config.model).policy != "ladder" or config.cell != CELL:
            raise InputError("focusing needs a ladder bundle at full size; use --model face, and leave size out")
        self._scene, self._show = scene, show
        self._meters: dict[str, Any] = {"best": 0}
        self.policy = self._make_policy

    def _make_policy(self, bundle: Bundle[Any]) -> Focus:
        self._focus = Focus(bundle)
        return self._focus

    def before_frame(self) -> None:
        self._scene.before_frame()

    def after_exposure(self, seq: int) -> None:
        self._scene.after_exposure(seq)

    def after_frame(self, frame: Frame) -> None:
        blocks, reading = self._focus.blocks, self._focus.score(frame)
        best = max(reading.sharpness, self._meters["best"] * (self._focus.blocks is blocks))
        self._meters = asdict(reading) | {"best": best, "advice": _advice(reading.light)}
        self._show(self._meters)

    def explanation(self, seq: int) -> dict[str, object] | None:
        return {"focus": self._meters} if "light" in self._meters else None
