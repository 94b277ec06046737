"""A simulated camera without sockets, which runs as fast as it can compute."""

from collections.abc import Callable
from typing import Any, Self

from spid.camera.camera import Camera
from spid.client.wire import Frame
from spid.core.clock import Clock, VirtualClock
from spid.core.config import Config
from spid.policies.base import Policy
from spid.sim.evidence.base import Evidence
from spid.sim.evidence.gathering import new_evidence
from spid.sim.scenes import Scene
from spid.sim.simulator import Simulator

DECISION_S = 0.02
"""What a decision is charged where frames are to be about as long as under `spid run`."""


class OfflineCamera:
    """A camera on the simulated rig and the virtual clock, for one separate scene after another."""

    def __init__(
        self, config: Config, clock: Clock | None = None, policy: Callable[[Any], Policy[Any]] | None = None
    ) -> None:
        self.simulator = Simulator(config, clock or VirtualClock())
        self.camera = Camera(self.simulator.config, self.simulator.vendors, policy=policy)

    def show_scene(self, scene: Scene, ticks: bool = False) -> None:
        """Show a scene to a camera that knows nothing of the last. With `ticks`, a photo is taken in ticks too."""
        self.camera.seq, self.simulator.ticks = 0, ticks
        self.camera.start_afresh()
        self.simulator.on_readings = self.simulator.on_weighing = None
        self.simulator.show_scene(scene)

    def gather_evidence(self) -> Evidence:
        """The evidence of this scene from now on."""
        evidence = new_evidence(self.simulator)
        evidence.listen()
        return evidence

    def take(self) -> Frame:
        """Take the next frame."""
        return self.camera.take_patiently()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.camera.close()
        self.simulator.close()
