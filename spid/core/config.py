"""The configuration file. docs/configuration.md describes every setting."""

import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, ValidationInfo, field_validator, model_validator

from spid.core.addresses import is_loopback
from spid.core.arrays import Bools
from spid.core.files import Strict, read_document, validate
from spid.core.geometry import BLOCK, CELLS, DMD_FORMATS, MIRRORS, SQUARE, Geometry, cell_box, cell_list, without_loners

BUILT_IN_MODELS = ("face", "plate", "paper-face", "smile", "none")
_LEAST_PATTERNS = 655


def model_parts(model: str, folder: Path = Path()) -> list[str]:
    """The bundles that `+` joins. A `+` that follows neither a built-in name nor a bundle is part of a path."""

    def is_bundle(path: str) -> bool:
        return (folder / Path(path).expanduser() / "manifest.json").is_file()

    if is_bundle(model):
        return [model]
    parts, pending = [], []
    for piece in model.split("+"):
        pending.append(piece)
        part = "+".join(pending)
        if part in BUILT_IN_MODELS or is_bundle(part):
            parts.append(part)
            pending = []
    return parts + ["+".join(pending)] * bool(pending)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path.expanduser()


Place = Annotated[Path, AfterValidator(_beside_the_file)]
Number = Annotated[float, Field(strict=True)]
Share = Annotated[Number, Field(ge=0, lt=1)]
DmdFormat = Literal["xga", "1080p", "wqxga"]
Terminal = Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,32}$")]


class RigName(StrEnum):
    """The simulated rigs."""

    IDEAL = "ideal"
    LAB = "lab"
    DIM = "dim"


class Fault(StrEnum):
    """What can be made to go wrong on the simulated rig."""

    MISSED_PULSE = "missed-pulse"
    EXTRA_PULSE = "extra-pulse"
    SYNCH_CABLE = "synch-cable"
    OVERRUN = "overrun"
    LATE_DELIVERY = "late-delivery"
    UNPLUG_DAQ = "unplug-daq"
    UNPLUG_DMD = "unplug-dmd"
    POWER_DIP = "power-dip"
    POWER_CUT = "power-cut"
    SENSOR_BUS = "sensor-bus"
    OVERHEATING = "overheating"
    GLARE = "glare"
    MASK_OPEN = "mask-open"
    MASK_LATE = "mask-late"
    MASK_SHIFTED = "mask-shifted"


class View(Strict):
    """Which mirrors make the picture, and which way up."""

    rotate: Literal[0, 90, 180, 270] = 0
    flip: StrictBool = False
    shape: Literal["square", "full"] = "square"

    def on(self, dmd_format: DmdFormat) -> Geometry:
        """Its geometry on a kind of DMD."""
        dmd = DMD_FORMATS[dmd_format]
        down, across = (n // (BLOCK * MIRRORS) for n in (dmd if self.shape == "full" else (SQUARE.dmd[0],) * 2))
        rows, columns = (across, down) if self.rotate % 180 else (down, across)
        return Geometry(rows, columns, dmd, self.flip, self.rotate)


class Zone(Strict):
    """A place that is never lit."""

    box: tuple[StrictInt, StrictInt, StrictInt, StrictInt]


class Privacy(Strict):
    zones: Annotated[list[Zone], Field(max_length=1024)] = []
    drawn_in: View = View()
    strictness: Annotated[Number, Field(ge=0.1, le=10)] = 1
    proof_interval_s: Annotated[Number, Field(gt=0, le=3600)] = 60


class Video(Strict):
    max_age_s: Annotated[Number, Field(ge=0, le=3600)] = 30


class PaperSettings(Strict):
    """For bundles of the paper's method."""

    k: Annotated[Number, Field(ge=1.05, le=4096)] = 4
    block: Literal[8, 16, 32, 64] = 32
    binary: StrictBool = False
    fresh: StrictBool = False


class Runtime(Strict):
    provider: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[StrictInt, Field(ge=0, le=256)] = 0
    model_timeout_s: Annotated[Number, Field(gt=0, le=20)] = 5


class DmdSettings(Strict):
    library: Place | None = None
    serial: Annotated[StrictInt, Field(ge=0, lt=1 << 31)] = 0
    format: DmdFormat | None = None  # by default, whichever the library reports


class Remote(Strict):
    """NI's gRPC device server."""

    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]+$")]
    port: Annotated[StrictInt, Field(gt=0, lt=1 << 16)] = 31763
    authority: Place | None = None
    certificate: Place | None = None
    key: Place | None = None

    @model_validator(mode="after")
    def _private(self) -> Self:
        given = [file is not None for file in (self.authority, self.certificate, self.key)]
        if not all(given) and (any(given) or not is_loopback(self.host)):
            raise ValueError(
                "readings may cross a network only under mutual TLS; "
                "set authority, certificate and key, or use a tunnel that ends on 127.0.0.1"
            )
        return self


class DaqSettings(Strict):
    device: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    grey: Terminal = "ai0"
    colour: tuple[Terminal, Terminal, Terminal] = ("ai0", "ai1", "ai2")
    reference: Terminal | None = None
    synch: Terminal = "PFI0"
    wiring: Literal["diff", "rse", "nrse"] = "diff"
    clip_v: Annotated[Number, Field(gt=0)] = 10
    remote: Remote | None = None


class CalibrationSettings(Strict):
    file: Place | None = None
    noise: Annotated[Number, Field(gt=0, le=100)] = 0.3
    longest_pattern_us: Annotated[StrictInt, Field(ge=44, le=20_000)] = 1060


class Curve(Strict):
    """Encrypts the frames, and admits only the clients whose public keys are in a folder."""

    secret_key: Place
    clients: Place


class Web(Strict):
    port: Annotated[StrictInt, Field(ge=0, lt=1 << 16)] | None = None
    host: str = "127.0.0.1"
    names: list[str] = []

    @field_validator("host")
    @classmethod
    def _on_loopback(cls, host: str) -> str:
        if not is_loopback(host):
            raise ValueError("the web server has no keys, so it stays on loopback; put a reverse proxy in front")
        return host


class PlannedFault(Strict):
    kind: Fault
    after_s: Annotated[Number, Field(ge=0)] = 0
    for_s: Annotated[Number, Field(gt=0)] = 1


class PlannedLight(Strict):
    """A change of the simulated lighting. What it leaves out stays as it was."""

    after_s: Annotated[Number, Field(ge=0)] = 0
    over_s: Annotated[Number, Field(ge=0)] = 0
    level: Annotated[Number, Field(ge=0, le=1000)] | None = None
    flicker: Share | None = None
    flicker_hz: Annotated[Number, Field(gt=0)] | None = None


class Physics(Strict):
    """The simulated rig's light, detector and devices. The defaults are the `ideal` rig."""

    photoelectrons: Annotated[Number, Field(ge=0)] = 0
    amplifier_noise: Share = 0
    bandwidth_hz: Annotated[Number, Field(ge=0)] = 0
    settling_us: Annotated[Number, Field(ge=0, le=40)] = 0
    leakage: Share = 0
    flicker: Share = 0
    flicker_hz: Annotated[Number, Field(gt=0)] = 100
    drift_per_s: Annotated[Number, Field(ge=0, le=0.05)] = 0
    vignetting: Share = 0
    white_v: Number = 4
    offset_v: Number = 0
    adc_bits: Annotated[StrictInt, Field(ge=0, le=24)] = 0
    reference_diode: StrictBool = False
    daq_series: Literal["x", "m", "s"] = "x"
    dmd: Literal["v-7001", "v-9501", "v-6501", "v-9001"] = "v-7001"
    hardware_mask: StrictBool = True


class Simulation(Physics):
    """Changes to the chosen rig, and what is to happen to it."""

    seed: Annotated[StrictInt, Field(ge=0)] = 0
    faults: Annotated[list[PlannedFault], Field(max_length=10_000)] = []
    lights: Annotated[list[PlannedLight], Field(max_length=10_000)] = []


class Config(Strict):
    """The whole file."""

    name: Annotated[str, Field(min_length=1, max_length=100)] = "spid"
    model: Annotated[str, Field(min_length=1, max_length=1000)] = "face"
    rate: Annotated[Number, Field(ge=0.01, le=1)] = 0.25
    size: StrictInt = SQUARE.shape[0]
    colour: StrictBool = False
    rig: RigName = RigName.LAB
    endpoint: str | None = None
    view: View = View()
    privacy: Privacy = Privacy()
    video: Video = Video()
    paper: PaperSettings = PaperSettings()
    curve: Curve | None = None
    web: Web = Web()
    runtime: Runtime = Runtime()
    dmd: DmdSettings = DmdSettings()
    daq: DaqSettings = DaqSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    simulation: Simulation = Simulation()

    @field_validator("model")
    @classmethod
    def _folder_beside_the_file(cls, model: str, info: ValidationInfo) -> str:
        parts = model_parts(model, Path(info.context or ""))
        return "+".join(part if part in BUILT_IN_MODELS else str(_beside_the_file(Path(part), info)) for part in parts)

    @field_validator("size")
    @classmethod
    def _possible_size(cls, size: int) -> int:
        pixels, cells = SQUARE.shape[0], SQUARE.grid[0]
        if size > pixels:
            raise ValueError(
                f"the square view has {SQUARE.dmd[0]} rows of mirrors, and a pixel needs {MIRRORS}x{MIRRORS} to show "
                f"the patterns' greys; choose {pixels} or less"
            )
        if size < 2 * cells or size % cells:
            raise ValueError(
                f"a frame is {cells} cells across, each of two or more whole pixels; choose 64, 96, 128 ..."
            )
        return size

    @model_validator(mode="after")
    def _fits_the_frame(self) -> Self:
        shapes = self.view.shape, self.privacy.drawn_in.shape
        if "full" in shapes and self.dmd.format == "wqxga":
            raise ValueError('the full view of a WQXGA DMD is too large for its board; use shape = "square"')
        if "full" in shapes and not self.dmd.format:
            return self  # it is checked again once the DMD is known
        height, width = (cells * self.cell for cells in self._zones_view.grid)
        for number, (x1, y1, x2, y2) in enumerate(zone.box for zone in self.privacy.zones):
            if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height):
                raise ValueError(
                    f"privacy.zones.{number}: box must be [x1, y1, x2, y2] with 0 <= x1 < x2 <= {width} "
                    f"and 0 <= y1 < y2 <= {height}, in the view of privacy.drawn_in"
                )
        if self.zoned.all():
            raise ValueError("privacy.zones leave nothing to capture; make them smaller")
        if self.budget < _LEAST_PATTERNS:
            raise ValueError(f"a frame needs {_LEAST_PATTERNS} patterns or more; raise the rate or the size")
        return self

    @model_validator(mode="after")
    def _distinct_inputs(self) -> Self:
        inputs = [*self.detectors, self.daq.reference]
        if len(set(inputs)) < len(inputs):
            raise ValueError("each detector and the reference diode needs an input of its own in [daq]")
        return self

    @property
    def geometry(self) -> Geometry:
        """The mirrors that make the picture. The DMD counts as XGA until it is known."""
        return self.view.on(self.dmd.format or "xga")

    @property
    def _zones_view(self) -> Geometry:
        return self.privacy.drawn_in.on(self.dmd.format or "xga")

    @property
    def cell(self) -> int:
        """Pixels across a cell of the published frame."""
        return self.size // SQUARE.grid[0]

    @property
    def budget(self) -> int:
        """The most patterns in a frame."""
        return int(self.rate * self.cell**2 * self.geometry.blocks * CELLS)

    @property
    def zoned(self) -> Bools:
        """`[cell row, cell column]`: true where a never-capture zone touches, or leaves just one cell of a block."""
        drawn = self._zones_view.cells_under((zone.box for zone in self.privacy.zones), self.cell)
        touched = self.geometry.moved(drawn, self._zones_view)
        return ~self.geometry.cell_map(without_loners(~cell_list(touched)))

    @property
    def detectors(self) -> tuple[str, ...]:
        """The DAQ inputs that see the scene."""
        return self.daq.colour if self.colour else (self.daq.grey,)


def with_options(config: Config, **options: Any) -> Config:
    """These settings under the `options` that are not `None`. A table's settings join those that it has.

    Zones stay on the same mirrors at another size.
    """
    settings = config.model_dump(exclude_unset=True)
    if isinstance(size := options.get("size"), int) and size != config.size and config.privacy.zones:
        side = size // SQUARE.grid[0]
        boxes = (cell_box(zone.box, config.cell) for zone in config.privacy.zones)
        settings["privacy"]["zones"] = [{"box": [edge * side for edge in box]} for box in boxes]
    for name, value in options.items():
        if value is not None:
            table = settings.get(name)
            settings[name] = table | value if isinstance(table, dict) and isinstance(value, dict) else value
    return validate(type(config), settings, "options")


def load_config(path: Path | None = None, **options: Any) -> Config:
    """The settings in `path`, if any, `with_options`."""
    return with_options(read_document(Config, path, tomllib.loads) if path else Config(), **options)
