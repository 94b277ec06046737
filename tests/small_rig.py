"""The real gate and drivers on a simulated DMD of 4x3 blocks. It is wide, and quick enough for mutation tests."""

from functools import cache, partial

import numpy as np
from PIL import Image

from spid.bundles.loading import Bundle
from spid.bundles.manifests import AdmmStage, LadderManifest, PaperManifest, Thresholds
from spid.camera.assembly import make_calibrator, open_gate
from spid.core.clock import VirtualClock
from spid.core.config import Config
from spid.core.geometry import Geometry, cell_list
from spid.core.rig import Library
from spid.policies.ladder import Ladder
from spid.privacy.redaction import redact
from spid.sensing.coding import ladder_shapes
from spid.sensing.orders import Order
from spid.sensing.planes import PLANE_LEVELS, SYNTHESIS
from spid.sim.evidence.cells import CellEvidence
from spid.sim.scenes import Still
from spid.sim.simulator import Simulator
from spid_drivers.devices import Devices

VIEW = Geometry(3, 4, dmd=(288, 512))
EVERY_CELL = np.ones((VIEW.blocks, 16), bool)
THRESHOLDS = Thresholds(hold=(0.2,) * 5, fill=0.5, late=0.5, blur=0.05)
LADDER = LadderManifest(version=1, name="small", targets=["face"], rounds=6, thresholds=THRESHOLDS, networks={})
PAPER = Bundle("paper", PaperManifest(version=1, name="paper", stages=[AdmmStage()], networks={}), {}, [])


class SmallConfig(Config):
    @property
    def geometry(self):
        return VIEW

    _zones_view = geometry


def small_config(zones=(), **settings):
    privacy = {"zones": [{"box": box} for box in zones]} | settings.pop("privacy", {})
    return SmallConfig.model_validate({"rate": 1, "rig": "ideal", "privacy": privacy} | settings)


def cells(block, chosen=slice(None)):
    """`[block, cell]`: true for these cells of a block."""
    (result := ~EVERY_CELL)[block, chosen] = True
    return result


def order(open_cells, level, planes=None):
    """Every plane up to a level, on these cells."""
    planes = max(level, 2) >= PLANE_LEVELS if planes is None else planes
    return Order(open_cells, open_cells.any(axis=1, keepdims=True) & planes, np.full(VIEW.blocks, level))


def texture(seed=0):
    return np.random.default_rng(seed).integers(60, 196, VIEW.shape, np.uint8)


@cache
def _connected(zones, rig):
    simulator = Simulator(small_config(zones, rig=rig), VirtualClock())
    wholes = np.packbits(np.random.default_rng(0).random((3, 288, 384)) < 0.02, axis=-1)
    devices = Devices(simulator.vendors, simulator.config, Library(ladder_shapes(), wholes))
    devices.connect()
    return simulator, devices, make_calibrator(devices, simulator.config).run()


class SmallRig:
    """A gate whose APG is scripted.

    Attributes:
        safe: `[block, cell]`, the finest level that the APG takes for safe.
        sure: Whether the other levels look unsafe enough for a fill, or only for a hold.
        odds: `[block, cell]`, factors on the small odds that it gives to the safe levels.
        looks: The inputs of each call.
    """

    def __init__(self, pixels=None, zones=(), rig="ideal", ticks=False, **settings):
        self.simulator, self.devices, calibration = _connected(tuple(zones), rig)
        self.config = small_config(zones, rig=rig, **settings)
        self.safe, self.odds, self.looks = np.full(EVERY_CELL.shape, 5), np.ones(EVERY_CELL.shape), []
        self.gate, self.sure = open_gate(self.devices), True
        self.gate.halt()
        self.simulator.clock.sleep(1e4)  # past any fault of an earlier test
        self.devices.set_calibration(calibration.for_ticks() if ticks else calibration)
        networks = {"planner": self._plan, "reconstructor": self._reconstruct}
        self.bundle = Bundle("small", LADDER, networks, [(self._find, LADDER)])
        self.show(texture() if pixels is None else pixels)
        self.watch()

    def show(self, pixels):
        self.simulator.show_scene(Still(Image.fromarray(pixels), False, VIEW))

    def watch(self):
        """Start the simulator's record afresh."""
        self.record = record = []
        self.simulator.on_readings = lambda *shown: record.append(shown)

    def pitches(self):
        """`[block, cell]`, by the simulator's record. 0 is no light."""
        self.simulator.board.catch_up()
        evidence = CellEvidence(self.simulator)
        for shown in self.record:
            evidence.record(*shown)
        return cell_list(evidence.pitches())

    def expose(self, policy, bundle=None, soft=None, tick=False):
        return self.gate.expose(bundle or self.bundle, self.config, policy, soft, tick)

    def take(self, tick=False):
        """A frame of the real ladder policy."""
        develop, record = self.expose(partial(Ladder(self.bundle).expose, config=self.config), tick=tick)
        self.outcome = record.outcome
        return redact(develop(), record, 0, self.simulator.clock.now())

    def tick(self, pixels=None, times=1):
        """The last of so many ticks. The record then holds that one alone."""
        if pixels is not None:
            self.show(pixels)
        for _ in range(times):
            self.watch()
            frame = self.take(tick=True)
        return frame

    def _find(self, **inputs):
        self.looks.append(inputs)
        unsafe = self.safe[..., None] <= np.arange(5)
        return VIEW.gridded(np.where(unsafe, 20 if self.sure else -0.5, np.log(self.odds)[..., None] - 8)).astype(
            np.float32
        )

    def _plan(self, coefficients, noise):
        return np.broadcast_to(-2.0 * (PLANE_LEVELS - 3)[:, None, None], coefficients.shape).astype(np.float32)

    def _reconstruct(self, coefficients, noise):
        return VIEW.join_cells(cell_list(coefficients).transpose(1, 2, 0) @ SYNTHESIS.T)[None]
