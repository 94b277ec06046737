"""Model bundles: a folder of ONNX files under a manifest. docs/training.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from spid.config import BUILT_IN_MODELS, Runtime
from spid.errors import InputError, SpidError
from spid.files import Strict, read_document, write_whole
from spid.imaging.geometry import GRID, PITCHES, SIZE
from spid.imaging.planes import PLANES
from spid.imaging.runtime import Network, open_session, refuse_mixed_install

MANIFEST = "manifest.json"
RUNGS = len(PITCHES) - 1
_LARGEST_MODEL_BYTES = 1 << 30
_PLANES = (PLANES, GRID, GRID)

Probability = Annotated[float, Field(gt=0, lt=1)]


class Signature(Strict):
    """The shapes of a network's inputs and output, without the batch axis."""

    inputs: dict[str, tuple[int, ...]]
    output: tuple[int, ...]


SIGNATURES = {
    "apg": Signature(
        inputs={"estimate": (3, SIZE // 2, SIZE // 2), "levels": (1, GRID, GRID)}, output=(RUNGS, GRID, GRID)
    ),
    "planner": Signature(inputs={"coefficients": _PLANES, "noise": _PLANES}, output=_PLANES),
    "reconstructor": Signature(inputs={"coefficients": _PLANES, "noise": _PLANES}, output=(1, SIZE, SIZE)),
    "colourist": Signature(
        inputs={"coefficients": (2 * PLANES, GRID, GRID), "noise": _PLANES, "luma": (1, SIZE, SIZE)},
        output=(3, SIZE, SIZE),
    ),
}


class Entry(Signature):
    """One network's file."""

    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    sha256: str


class Geometry(Strict):
    size: Literal[256] = 256
    block: Literal[32] = 32
    cell: Literal[8] = 8
    planes: Literal["clipped-cosine"] = "clipped-cosine"


class Thresholds(Strict):
    hold: tuple[Probability, Probability, Probability, Probability, Probability]  # for each level from 1 to 5
    fill: Probability  # a cell this likely to show a target is filled
    late: Probability  # and so is one this likely to have been measured in too much detail


class Manifest(Strict):
    version: Literal[1]
    name: Annotated[str, Field(min_length=1, max_length=100)]
    policy: Literal["ladder"]
    geometry: Geometry
    rounds: Annotated[int, Field(ge=6, le=32)]
    thresholds: Thresholds
    networks: dict[str, Entry]


@dataclass(frozen=True)
class Bundle:
    """A bundle that is ready to run. `none` is `face` without its APG."""

    name: str
    manifest: Manifest
    networks: dict[str, Network]

    @property
    def provider(self) -> str:
        """What the networks really run on."""
        return "+".join(sorted({network.provider for network in self.networks.values()}))


def bundle_folder(model: str) -> Path:
    """Where the bundle that `--model` names is."""
    folder = Path(str(files("spid.models") / "face") if model in BUILT_IN_MODELS else model)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"no model {model!r}; choose {' or '.join(BUILT_IN_MODELS)}, or a folder with a {MANIFEST}")
    return folder


def load_bundle(model: str, runtime: Runtime) -> Bundle:
    """Check a bundle's files and load them."""
    refuse_mixed_install()
    folder = bundle_folder(model)
    manifest = read_document(Manifest, folder / MANIFEST, json.loads)
    networks = {}
    for role, signature in SIGNATURES.items():
        entry = manifest.networks.get(role)
        if not entry or (entry.inputs, entry.output) != (signature.inputs, signature.output):
            raise InputError(f"{folder / MANIFEST}: networks.{role} must have {signature}; export the bundle again")
        if (role, model) != ("apg", "none"):
            networks[role] = _load_network(role, folder / entry.file, entry, runtime)
    return Bundle("none" if model == "none" else manifest.name, manifest, networks)


def _load_network(role: str, path: Path, entry: Entry, runtime: Runtime) -> Network:
    def damaged(how: str) -> InputError:
        return InputError(f"the bundle is damaged: {path} {how}; install or export it again")

    if not path.is_file() or path.stat().st_size > _LARGEST_MODEL_BYTES:
        raise damaged("is missing, or is over 1 GiB")
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != entry.sha256:
        raise damaged("does not match its checksum")
    try:
        session = open_session(data, runtime.provider, runtime.threads)
    except SpidError:
        raise
    except Exception:  # ONNX Runtime's errors share no base class
        raise damaged("is not a model that ONNX Runtime can load") from None
    if (names := {value.name for value in session.get_inputs()}) != set(entry.inputs):
        raise damaged(f"takes {sorted(names)} where {sorted(entry.inputs)} are expected")
    return Network(role, session, entry.output, runtime.model_timeout_s)


def write_bundle(folder: Path, name: str, models: Mapping[str, bytes], rounds: int, thresholds: Thresholds) -> None:
    """Write ONNX files, one for each role, under a manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = {}
    for role, data in models.items():
        entries[role] = Entry(
            file=f"{role}.onnx", sha256=hashlib.sha256(data).hexdigest(), **SIGNATURES[role].model_dump()
        )
        write_whole(folder / entries[role].file, data)
    manifest = Manifest(
        version=1,
        name=name,
        policy="ladder",
        geometry=Geometry(),
        rounds=rounds,
        thresholds=thresholds,
        networks=entries,
    )
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
