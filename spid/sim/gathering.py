"""Chooses the solver that suits a bundle's patterns."""

from spid.imaging.bundle import first_manifest
from spid.sim.block_evidence import BlockEvidence
from spid.sim.cell_evidence import CellEvidence
from spid.sim.evidence import Evidence
from spid.sim.simulator import Simulator


def new_evidence(simulator: Simulator) -> Evidence:
    """Evidence with nothing in it yet."""
    policy = first_manifest(simulator.config.model).policy
    return CellEvidence(simulator) if policy == "ladder" else BlockEvidence(simulator)
