"""Chooses the solver that suits a bundle's patterns."""

from spid.bundles.loading import first_manifest, is_task
from spid.sim.evidence.base import Evidence
from spid.sim.evidence.blocks import BlockEvidence
from spid.sim.evidence.cells import CellEvidence
from spid.sim.evidence.task import TaskEvidence
from spid.sim.simulator import Simulator


def new_evidence(simulator: Simulator) -> Evidence:
    """Evidence of a picture, with nothing in it yet."""
    policy = first_manifest(simulator.config.model).policy
    return CellEvidence(simulator) if policy == "ladder" else BlockEvidence(simulator)


def gather_any(simulator: Simulator) -> Evidence | TaskEvidence:
    """The evidence of any kind of bundle, from now on."""
    evidence = TaskEvidence(simulator) if is_task(simulator.config.model) else new_evidence(simulator)
    evidence.listen()
    return evidence
