"""What the daemon looks at on the simulated rig."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

from spid.service.daemon import FrameHooks
from spid.sim.scenes import Scene, open_scene, scene_files
from spid.sim.simulator import Simulator


class Playlist(FrameHooks):
    """Files in turn, for ever: an image for one frame, a video to its end."""

    def __init__(self, paths: Sequence[Path], simulator: Simulator) -> None:
        self._simulator = simulator
        self._coming: SimpleQueue[tuple[list[Path], Scene]] = SimpleQueue()
        self._files: deque[Path] = deque()  # the first is on show
        self._seen = False
        self.play(paths)

    def play(self, paths: Sequence[Path]) -> None:
        """Show these from the next frame on. The first is opened now, so that its faults reach the caller."""
        files = scene_files(paths)
        self._coming.put((files, self._open(files[0])))

    def before_frame(self) -> None:
        with self._simulator.clock.simulating():
            while not self._coming.empty():
                files, scene = self._coming.get()
                self._files = deque(files)
                self._show(scene)
            if self._seen and len(self._files) > 1 and self._simulator.optics.scene.is_over():
                self._files.rotate(-1)
                self._show(self._open(self._files[0]))

    def after_exposure(self, seq: int) -> None:
        self._seen = True

    def _open(self, path: Path) -> Scene:
        config = self._simulator.config
        return open_scene(path, config.colour, config.geometry)

    def _show(self, scene: Scene) -> None:
        self._simulator.show_scene(scene)
        self._seen = False
