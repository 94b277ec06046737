"""What a bundle's `manifest.json` holds, for each policy. docs/bundles.md describes the format."""

from typing import Annotated, Literal, Self

from pydantic import AliasChoices, Field, RootModel, model_validator

from spid.core.files import Strict
from spid.core.geometry import FINEST_LEVEL, SQUARE, Geometry
from spid.sensing.planes import PLANES

VIEW, VIEW_PIXEL = 64, 4
"""Pixels across what a task bundle sees, and the camera's pixels across each of those."""
KERNEL, STRIDE, FEATURES = 100, 2, 32
"""Its optical convolution, which is padded by half the kernel."""
MOST_EVIDENCE_AUC = 0.675
CONTEXT = 4
"""The maps that tell an APG and a checker about a tick."""

NEVER = 1 - 1e-15
"""A threshold that no APG reaches."""
Probability = Annotated[float, Field(gt=0, lt=1)]
Holds = tuple[Probability, Probability, Probability, Probability, Probability]  # for each level from 1 to 5
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Signature(Strict):
    """The shapes of a network's inputs and output, without the batch axis."""

    inputs: dict[str, tuple[int, ...]]
    output: tuple[int, ...]


class Entry(Signature):
    """One network's file."""

    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    sha256: str


class _Manifest(Strict):
    version: Literal[1]
    name: Annotated[str, Field(min_length=1, max_length=100)]
    networks: dict[str, Entry]

    @property
    def view(self) -> Geometry:
        """The picture for which it lists the networks' shapes."""
        return SQUARE


class _ImagingManifest(_Manifest):
    targets: Annotated[list[Name], Field(min_length=1, max_length=64)] | None = None  # by default, its name


class StoredGeometry(Strict):
    size: Literal[256] = 256
    block: Literal[32] = 32
    cell: Literal[8] = 8
    planes: Literal["clipped-cosine"] = "clipped-cosine"


class Thresholds(Strict):
    hold: Holds
    fill: Probability  # a cell this likely to show a target is filled
    box: Probability | None = None  # and so is the grown box of a large target that is this likely
    late: Probability  # and so is one this likely to have been measured in too much detail
    # One this likely to show a small target is blurred.
    blur: Annotated[Probability, Field(validation_alias=AliasChoices("blur", "veil"))] = NEVER
    core: Probability = NEVER  # a quadrant that is all this likely to show a large target is held at level 0
    rim: Annotated[float, Field(ge=1)] = 1  # the odds for a hold are divided by this around a sure, large target
    halo: Probability | None = None  # and a little further out, a hold needs at least this chance


def ladder_signatures(geometry: Geometry) -> dict[str, Signature]:
    """The ladder's networks, by role."""
    (height, width), grid = geometry.shape, geometry.grid
    planes, grey = (PLANES, *grid), (1, height, width)
    estimate, chroma = (3, height // 2, width // 2), (2 * PLANES, *grid)
    return {
        "apg": Signature(inputs={"estimate": estimate, "levels": (1, *grid)}, output=(FINEST_LEVEL, *grid)),
        "planner": Signature(inputs={"coefficients": planes, "noise": planes}, output=planes),
        "reconstructor": Signature(inputs={"coefficients": planes, "noise": planes}, output=grey),
        "colourist": Signature(
            inputs={"coefficients": chroma, "noise": planes, "luma": grey}, output=(3, height, width)
        ),
    }


LADDER_SIGNATURES = ladder_signatures(SQUARE)


class LadderManifest(_ImagingManifest):
    policy: Literal["ladder"] = "ladder"
    geometry: StoredGeometry = StoredGeometry()
    rounds: Annotated[int, Field(ge=6, le=32)]
    thresholds: Thresholds
    tracking: Thresholds | None = None  # those for ticks, if the APG takes their context
    first_hold: Holds | None = None  # for the first ticks of a scene, which have no room to compare with
    checker: Probability | None = None  # if it has one, the chance at which the last check finds a target
    tick_reconstructor: bool = False  # whether it has a quicker one for ticks

    @property
    def signatures(self) -> dict[str, Signature]:
        return self.signatures_for(self.view)

    def signatures_for(self, view: Geometry) -> dict[str, Signature]:
        """Networks whose height and width are left open take any view."""
        signatures, context = ladder_signatures(view), {"context": (CONTEXT, *view.grid)}
        apg = signatures["apg"]
        if self.tracking:
            signatures["apg"] = Signature(inputs=apg.inputs | context, output=apg.output)
        if self.checker:
            inputs = {"picture": (1, *view.shape), "levels": apg.inputs["levels"]}
            signatures["checker"] = Signature(inputs=inputs | context, output=apg.output)
        if self.tick_reconstructor:
            whole, room = signatures["reconstructor"], {"room": (PLANES, *view.grid)}
            signatures["tick-reconstructor"] = Signature(inputs=whole.inputs | room, output=whole.output)
        return signatures


class AdmmStage(Strict):
    penalty: Annotated[float, Field(gt=0)] = 0.01
    step: float = 0.5


class PaperManifest(_ImagingManifest):
    policy: Literal["paper"] = "paper"
    stages: Annotated[list[AdmmStage], Field(min_length=1, max_length=64)]

    @property
    def stage_roles(self) -> list[str]:
        return [f"reconstructor-{number + 1}" for number in range(len(self.stages))]

    @property
    def signatures(self) -> dict[str, Signature]:
        rgb, grey = (3, *self.view.shape), (1, *self.view.shape)
        stage = Signature(inputs={"picture": rgb, "coverage": grey}, output=rgb)
        return {"apg": Signature(inputs={"picture": rgb}, output=grey)} | dict.fromkeys(self.stage_roles, stage)


class TaskManifest(_Manifest):
    policy: Literal["task"] = "task"
    labels: Annotated[list[Name], Field(min_length=1, max_length=64)]
    optics: Literal["convolution", "free-form"]
    patterns: Annotated[int, Field(ge=2, le=FEATURES**2)]
    evidence_auc: Annotated[float, Field(ge=0.5, le=1)] | None = None  # the highest that `spid eval` found
    # For `spid eval`: the experiment, and the kind of network that its adversary should be.
    wanted: Name
    sensitive: Name
    analyser: Name

    @model_validator(mode="after")
    def _one_pattern_a_feature(self) -> Self:
        if self.is_convolution and self.patterns != FEATURES**2:
            raise ValueError(f"a convolution has {FEATURES**2} patterns")
        return self

    @property
    def is_convolution(self) -> bool:
        return self.optics == "convolution"

    @property
    def hides_identity(self) -> bool:
        return self.evidence_auc is not None and self.evidence_auc <= MOST_EVIDENCE_AUC

    @property
    def signatures(self) -> dict[str, Signature]:
        weights = (1, KERNEL, KERNEL) if self.is_convolution else (self.patterns, VIEW, VIEW)
        return {
            "optics": Signature(inputs={}, output=weights),
            "analyser": Signature(inputs={"readings": (self.patterns,)}, output=(len(self.labels),)),
        }


Manifest = LadderManifest | PaperManifest | TaskManifest


class StoredManifest(RootModel[Manifest]):
    root: Annotated[Manifest, Field(discriminator="policy")]
