"""The gate: the only holder of the rig.

    policy -> access -> limits (what may be shown) -> mask (shown only under a mask that works) -> rig

What binds a policy follows from the bundle's manifest, so no policy can choose it.
"""

import time
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from spid.bundles.loading import Bundle
from spid.bundles.manifests import LadderManifest, Manifest, PaperManifest
from spid.core.arrays import Bools, Floats, Ints
from spid.core.config import Config, Privacy
from spid.core.errors import InputError
from spid.core.geometry import any_of
from spid.core.rig import Library, Rig, Shown
from spid.privacy.access import Access, PaperAccess, TaskAccess
from spid.privacy.ladder_access import LadderAccess
from spid.privacy.mask import MaskGuard
from spid.privacy.redaction import FrameRecord
from spid.privacy.scene import SceneMemory
from spid.sensing.coding import ladder_shapes
from spid.sensing.sampling import SoftOptics

OnReadings = Callable[[list[Shown], FrameRecord], None]


def library_for(bundle: Bundle[Manifest], wanted: Library) -> Library:
    """What the DMD holds: the patterns that the policy `wanted`, unless limits bind it to the ladder's."""
    return Library(ladder_shapes()) if isinstance(bundle.manifest, LadderManifest) else wanted


class Gate:
    """Lets policies measure one scene within its limits. Any error darkens the DMD, and loses the frame.

    `on_readings` is given all that each frame has shown and read. The gate then takes no frame that hides anything.
    """

    def __init__(self, rig: Rig, on_readings: OnReadings | None = None) -> None:
        self._rig, self._on_readings = rig, on_readings
        self._mask = MaskGuard(rig, keeps_readings=bool(on_readings))
        self._scene: SceneMemory | None = None
        self._privacy: Privacy | None = None

    def flash(self, on: Bools, blocks: Ints) -> Floats:
        """For calibration and exposure: the volts, `[input, pattern]`, with each block in turn wholly on or off.

        Those in which a target is kept dark stay off.
        """
        if self._scene:
            on = on & ~any_of(self._scene.dark)[blocks]
        return self._mask.flash(on, blocks)

    def check_light(self) -> None:
        """Read the blocks' sums.

        Raises:
            CaptureError: If there is too little light for a frame.
        """
        self._mask.survey()

    def prove_mask(self) -> bool:
        """Test the mask with whole blocks. False means that the scene is too dark to tell.

        Raises:
            CaptureError: If the mask does not work.
        """
        self._mask.prove()
        return self._mask.proved

    def relight(self, factor: float) -> None:
        """Between frames, the exposure has changed the readings by this factor."""
        self._mask.relight(factor)
        if self._scene:
            self._scene.picture.relight(factors := np.full((len(self._rig.flat), 1, 1, 1), factor, np.float32))
            self._scene.background.relight(factors)

    def halt(self) -> None:
        """Darken the DMD, and trust neither its mask nor the last frame's readings. What is known of targets stays."""
        self._rig.halt()
        self._mask = MaskGuard(self._rig, keeps_readings=bool(self._on_readings))
        if self._scene:
            self._scene.wipe()

    def expose[Result](
        self,
        bundle: Bundle[Manifest],
        config: Config,
        policy: Callable[[Any], Result],
        soft: SoftOptics | None = None,
        tick: bool = False,
    ) -> tuple[Result, FrameRecord]:
        """Give the `policy` its kind of `Access` for one frame. Give its result, and what redaction must know.

        A ladder bundle's frame is a `tick`, or else a finished picture.

        Raises:
            CaptureError: If the policy was refused, or a check failed.
        """
        access = None
        try:
            open_access = self._prepare(bundle, config, soft, tick)
            time_ns, start_s = time.time_ns(), self._rig.clock.now()
            result = policy(access := open_access())
            outcome = access.close()
        except BaseException:
            self._rig.halt()
            if access:
                access.abandon()
            self.halt()
            raise
        exposure = self._rig.white, self._rig.burnt_out
        record = FrameRecord(bundle, config, access.geometry, outcome, access.spent, time_ns, start_s, *exposure)
        if self._on_readings:
            self._on_readings(self._mask.take_readings(), record)
        return result, record

    def _prepare(
        self, bundle: Bundle[Manifest], config: Config, soft: SoftOptics | None, tick: bool
    ) -> Callable[[], Access]:
        """Make the checks that come between frames."""
        if self._on_readings and (bundle.apgs or not isinstance(bundle.manifest, LadderManifest)):
            raise InputError("readings show what a model hides, so only --model none gives them")
        if self._privacy and config.privacy != self._privacy:
            self.halt()  # so that nothing that was measured under looser settings is published again
        self._privacy = config.privacy
        rig, mask, manifest = self._rig, self._mask, bundle.manifest
        if isinstance(manifest, LadderManifest):
            ladder = cast(Bundle[LadderManifest], bundle)
            self._scene = scene = self._scene or SceneMemory(rig.geometry, len(rig.flat))
            mask.avoid(any_of(scene.dark))
            mask.prove_if_due(config.privacy.proof_interval_s)
            return lambda: LadderAccess(mask, config, ladder, scene, tick)
        if isinstance(manifest, PaperManifest):
            mask.prove_if_due(config.privacy.proof_interval_s)
            return lambda: PaperAccess(mask, config, soft)
        return lambda: TaskAccess(mask, config, manifest.patterns)
