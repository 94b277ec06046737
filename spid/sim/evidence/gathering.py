"""Chooses the solver that suits a bundle's patterns."""

from spid.bundles.loading import first_manifest
from spid.sim.evidence.base import Evidence
from spid.sim.evidence.blocks import BlockEvidence
from spid.sim.evidence.cells import CellEvidence
from spid.sim.simulator import Simulator


def new_evidence(simulator: Simulator) -> Evidence:
    """Evidence with nothing in it yet."""
    policy = first_manifest(simulator.config.model).policy
    return CellEvidence(simulator) if policy == "ladder" else BlockEvidence(simulator)
