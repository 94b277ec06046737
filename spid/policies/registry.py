"""Chooses the policy that a bundle and a rig call for."""

from typing import Any, cast

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest, Manifest, PaperManifest, TaskManifest
from spid.core.config import Config, RigName, View
from spid.core.errors import InputError
from spid.core.geometry import SQUARE
from spid.policies.base import Policy
from spid.policies.ladder import Ladder
from spid.policies.paper import Paper
from spid.policies.task import Task


def is_real_valued(config: Config, simulated: bool) -> bool:
    """Whether the paper's method would use its real-valued patterns, which no DMD can show."""
    is_plain = config.rig == RigName.IDEAL and config.view == View()
    return simulated and config.colour and is_plain and not config.paper.binary


def make_policy(bundle: Bundle[Manifest], config: Config, simulated: bool) -> Policy[Any]:
    """The policy of the bundle's manifest."""
    if isinstance(bundle.manifest, LadderManifest):
        return Ladder(cast(Bundle[LadderManifest], bundle))
    if config.view.shape != "square":
        raise InputError(f"the bundle {bundle.name} works only in the square view; leave view.shape out")
    if config.size != (size := SQUARE.shape[0]):
        raise InputError(f"the bundle {bundle.name} works only at size {size}; leave the size out")
    if isinstance(bundle.manifest, TaskManifest):
        return Task(cast(Bundle[TaskManifest], bundle), simulated)
    if config.paper.fresh and not simulated:
        raise InputError(
            "fresh patterns add up to a picture of a face, so they are for the simulator; unset paper.fresh"
        )
    return Paper(cast(Bundle[PaperManifest], bundle), config.paper, is_real_valued(config, simulated))
