"""Gathers evidence with the solver that suits a bundle's patterns."""

import numpy as np

from spid.bundles.loading import first_manifest, is_task
from spid.core.arrays import Bytes, Floats, Ints
from spid.sensing.sampling import Bases, Segment
from spid.sim.evidence.base import Evidence
from spid.sim.evidence.blocks import BlockEvidence
from spid.sim.evidence.cells import CellEvidence
from spid.sim.evidence.task import TaskEvidence
from spid.sim.simulator import Simulator
from spid.sim.tiles import Showing


def new_evidence(simulator: Simulator) -> Evidence:
    """Evidence of a picture, with nothing in it yet."""
    policy = first_manifest(simulator.config.model).policy
    return CellEvidence(simulator) if policy == "ladder" else BlockEvidence(simulator)


def gather_any(simulator: Simulator) -> Evidence | TaskEvidence:
    """The evidence of any kind of bundle, from now on."""
    evidence = TaskEvidence(simulator) if is_task(simulator.config.model) else new_evidence(simulator)
    evidence.listen()
    return evidence


class PitchRecord:
    """The finest pitch that the mirrors showed on each cell, frame by frame. It listens beside any other listener."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._evidence, self._frames = simulator, new_evidence(simulator), list[Ints]()
        on_readings, on_weighing = simulator.on_readings, simulator.on_weighing

        def record(showing: Showing, readings: Floats) -> None:
            self._evidence.record(showing, readings)
            if on_readings:
                on_readings(showing, readings)

        def record_weighing(bases: Bases, segment: Segment) -> None:
            self._evidence.record_weighing(bases, segment)
            if on_weighing:
                on_weighing(bases, segment)

        simulator.on_readings, simulator.on_weighing = record, record_weighing

    def end_frame(self) -> None:
        """Count what has been shown since the last call as one frame's."""
        self._frames.append(self._evidence.pitches())
        self._evidence = new_evidence(self._simulator)

    def pitches(self) -> Bytes:
        """`[frame, cell row, cell column]` in pixels, and 0 for no light."""
        return np.array(self._frames, np.uint8)
