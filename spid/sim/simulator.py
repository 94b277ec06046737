"""The simulated rig: both vendor libraries, joined by the optics."""

import zlib
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from spid.bundles.loading import is_task
from spid.core.arrays import Floats
from spid.core.clock import Clock
from spid.core.config import Config, Fault, PlannedFault, PlannedLight, with_options
from spid.core.errors import InputError
from spid.core.files import validate
from spid.sensing.sampling import Bases, Segment, acquire
from spid.sim.alp import MODULES, SimulatedAlp
from spid.sim.board import Board
from spid.sim.daqmx import SimulatedDaqmx
from spid.sim.faults import Faults
from spid.sim.optics import Optics, physics_of
from spid.sim.scenes import Scene, white_target
from spid.sim.tiles import Showing
from spid_drivers.alp import DMD_TYPES
from spid_drivers.devices import Vendors

_GLARE_V = 20
_TASK_WHITE_V = 0.12  # so that all 64 blocks at once stay inside 10 V


class Simulator:
    """A rig that is wired as `config` says. It shows a white target until it is given a scene.

    Attributes:
        config: The configuration to run it with, which names the DMD's format and any reference diode.
        on_readings: Told of each showing with its readings, `[channel, pattern]`, in white pixels. These have the
            noise that the DAQ saw, but no lag, flicker, drift or leakage: all that someone who knew the rig could get.
        ticks: Whether a still image is taken in ticks too, as a video is.
        on_weighing: Told likewise of real-valued patterns, which bypass the mirrors.
    """

    def __init__(self, config: Config, clock: Clock) -> None:
        self.clock, self.ticks = clock, False
        self.config = wired(config)
        self.on_readings: Callable[[Showing, Floats], None] | None = None
        self.on_weighing: Callable[[Bases, Segment], None] | None = None
        physics, daq = physics_of(self.config), self.config.daq
        self._faults = Faults()
        lights = sorted(config.simulation.lights, key=lambda light: light.after_s)
        self._planned: list[PlannedFault | PlannedLight] = [*config.simulation.faults, *lights]
        mirrors = self.config.geometry.unturned
        self.board = Board(mirrors, clock, self._faults, np.random.default_rng(config.simulation.seed))
        self.optics = Optics(physics, mirrors, self.board.tiles, white_target(config.colour, mirrors))
        self.alp = SimulatedAlp(self.board, MODULES[physics.dmd], physics.hardware_mask, self._spend)
        self.daqmx = SimulatedDaqmx(
            daq.device or "Dev1", physics.daq_series, daq.synch, physics.adc_bits, self.board, clock
        )
        self.board.on_show, self.board.on_clear, self.board.on_fault = self._show, self.optics.darken, self.daqmx.suffer
        self.daqmx.resting_volts = lambda name: self.optics.resting_volts(self._channel(name))
        self.vendors = Vendors(
            self.alp,
            self.daqmx,
            clock,
            simulated=True,
            soft_optics=self._weigh,
            scene_start_s=lambda: self.optics.since_s,
            scene_is_still=lambda: self.optics.scene.is_still and not self.ticks,
        )

    def show_scene(self, scene: Scene) -> None:
        """Show a scene from its start. The first also starts the clock of the configuration's faults."""
        self.board.catch_up()
        self.close()
        seed = [self.config.simulation.seed, zlib.crc32(scene.picture(0).tobytes())]
        self.optics.show_scene(scene, self.clock.now(), np.random.default_rng(seed))
        self.start_planned_faults()

    def start_planned_faults(self) -> None:
        """Start the clock of the configuration's faults and changes of light, unless it is running."""
        planned, self._planned = self._planned, []
        for event in planned:
            if isinstance(event, PlannedLight):
                self.optics.lamps.plan(event, self.clock.now())
            else:
                self.inject(event.kind, event.after_s, event.for_s)

    def change_light(self, **change: float) -> None:
        """As one of `[[simulation.lights]]`, from now on. Any thread may call this."""
        self.optics.lamps.plan(validate(PlannedLight, change, "light"), self.clock.now())

    def inject(self, kind: Fault | str, after_s: float = 0, for_s: float = 1) -> None:
        """Make a fault begin `after_s` from now on the rig's clock. Any thread may call this."""
        start_s = self.clock.now() + after_s
        self._faults.add(Fault(kind), start_s, start_s + for_s)

    def close(self) -> None:
        """Release the scene's file."""
        self.optics.scene.close()

    def _weigh(self, bases: Bases, first: int, end: int, mask: Floats) -> Segment:
        segment = acquire(self.optics.scene_at(self.clock.now()), bases, first, end, mask)
        self.clock.sleep(segment.readings[0].size * self.alp.module.shortest_us * 1e-6)
        if self.on_weighing:
            self.on_weighing(bases, segment)
        return segment

    def _spend(self, seconds: float) -> None:
        self.clock.sleep(seconds)
        self.board.meet_faults()

    def _channel(self, name: str) -> int | None:
        """The detector on an input, or `None` for the reference diode."""
        return self.config.detectors.index(name) if name in self.config.detectors else None

    def _show(self, showing: Showing) -> None:
        light = self.optics.light(showing)
        readings = light.on.copy()

        def sample(name: str, offsets_s: Floats) -> Floats:
            channel = self._channel(name)
            volts, noise = self.optics.sample(showing, light, channel, offsets_s)
            if channel is not None:
                readings[channel] += noise
            return volts + _GLARE_V if Fault.GLARE in self._faults else volts

        self.daqmx.acquire(showing, sample)
        if self.on_readings:
            self.on_readings(showing, readings)


def wired(config: Config) -> Config:
    """The configuration, with the DMD's format, a lower gain for a task bundle, and any reference diode's input."""
    physics = physics_of(config)
    if config.dmd.format not in (None, dmd_format := DMD_TYPES[MODULES[physics.dmd].dmd_type]):
        raise InputError(
            f"dmd.format is {config.dmd.format}, and the simulated DMD is {dmd_format}; set simulation.dmd"
        )
    config = with_options(config, dmd={"format": dmd_format})
    with suppress(InputError):  # whoever loads the bundle reports it
        if "white_v" not in config.simulation.model_fields_set and is_task(config.model):
            simulation = config.simulation.model_copy(update={"white_v": min(physics.white_v, _TASK_WHITE_V)})
            config = config.model_copy(update={"simulation": simulation})
    if config.daq.reference or not physics.reference_diode:
        return config
    free = next(f"ai{n}" for n in range(3, 8) if f"ai{n}" not in config.detectors)
    return config.model_copy(update={"daq": config.daq.model_copy(update={"reference": free})})
