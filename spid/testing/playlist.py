"""What the daemon looks at on the simulated rig."""

from collections.abc import Sequence
from pathlib import Path

from spid.service.daemon import FrameHooks
from spid.sim.scenes import open_scene, scene_files
from spid.sim.simulator import Simulator


class Playlist(FrameHooks):
    """Files in turn, for ever: an image for one frame, a video to its end."""

    def __init__(self, paths: Sequence[Path], simulator: Simulator) -> None:
        self._simulator = simulator
        self.play(paths)

    def play(self, paths: Sequence[Path]) -> None:
        """Show these from the next frame on."""
        files = scene_files(paths)
        open_scene(files[0], self._simulator.config.colour).close()
        self._files = files
        self._showing: tuple[list[Path], int] = [], 0
        self._seen = False

    def before_frame(self) -> None:
        (shown, place), files = self._showing, self._files
        if shown is not files or (self._seen and len(files) > 1 and self._simulator.optics.scene.is_over()):
            place = (place + 1) % len(files) if shown is files else 0
            with self._simulator.clock.simulating():
                self._simulator.show_scene(open_scene(files[place], self._simulator.config.colour))
            self._showing, self._seen = (files, place), False

    def after_exposure(self, seq: int) -> None:
        self._seen = True
