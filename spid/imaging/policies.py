"""Chooses the policy that a bundle and a rig call for."""

from typing import cast

from spid.config import Config, RigName
from spid.errors import InputError
from spid.imaging.bundle import Bundle
from spid.imaging.geometry import SIZE
from spid.imaging.ladder import Ladder
from spid.imaging.loop import Policy
from spid.imaging.manifests import LadderManifest, Manifest, PaperManifest, TaskManifest
from spid.imaging.paper import Paper
from spid.imaging.rig import SoftOptics
from spid.imaging.task import Task


def make_policy(bundle: Bundle[Manifest], config: Config, soft: SoftOptics | None) -> Policy:
    """A policy that has seen nothing yet. Only a simulated rig has `soft` optics."""
    if isinstance(bundle.manifest, LadderManifest):
        return Ladder(cast(Bundle[LadderManifest], bundle))
    if config.size != SIZE:
        raise InputError(f"the bundle {bundle.name} works only at size {SIZE}; leave the size out")
    if isinstance(bundle.manifest, TaskManifest):
        return Task(cast(Bundle[TaskManifest], bundle), simulated=bool(soft))
    if config.paper.fresh and not soft:
        raise InputError(
            "fresh patterns add up to a picture of a face, so they are for the simulator; unset paper.fresh"
        )
    real_valued = config.colour and config.rig == RigName.IDEAL and not config.paper.binary
    return Paper(cast(Bundle[PaperManifest], bundle), config.paper, soft if real_valued else None)
