"""Chooses the policy that a bundle and a rig call for."""

from typing import cast

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest, Manifest, PaperManifest, TaskManifest
from spid.camera.loop import Policy
from spid.core.config import Config, RigName
from spid.core.errors import InputError
from spid.core.geometry import SIZE
from spid.core.rig import SoftOptics
from spid.policies.ladder import Ladder
from spid.policies.paper import Paper
from spid.policies.task import Task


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
