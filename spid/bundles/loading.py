"""Model bundles: a folder of ONNX files under a manifest."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from spid.bundles.manifests import Entry, LadderManifest, Manifest, Signature, StoredManifest, TaskManifest
from spid.bundles.runtime import Network, open_session, refuse_mixed_install
from spid.core.config import BUILT_IN_MODELS, Runtime, model_parts
from spid.core.errors import InputError, SpidError
from spid.core.files import read_document, write_whole
from spid.core.geometry import SQUARE, Geometry

MANIFEST = "manifest.json"
_LARGEST_MODEL_BYTES = 1 << 30
_FINDERS = "apg", "checker"


class _ShapeError(InputError):
    """A model takes another shape than it would be given."""


@dataclass(frozen=True)
class Bundle[Kind: Manifest]:
    """One bundle or several, ready to run.

    Attributes:
        manifest, networks: The first bundle's, which makes the picture.
        apgs: Every bundle's APG with its manifest. `none` is `face` without any.
        checkers: By their place in `apgs`, those of the bundles that have one.
    """

    name: str
    manifest: Kind
    networks: dict[str, Network]
    apgs: Sequence[tuple[Network, Kind]]
    checkers: Mapping[int, Network] = field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        """What the APGs hide."""
        manifests = (manifest for _, manifest in self.apgs if not isinstance(manifest, TaskManifest))
        return list(dict.fromkeys(target for manifest in manifests for target in manifest.targets or [manifest.name]))

    @property
    def every_network(self) -> list[Network]:
        return [*(apg for apg, _ in self.apgs), *self.checkers.values(), *self.networks.values()]

    @property
    def provider(self) -> str:
        """What the networks really run on."""
        return "+".join(sorted({network.provider for network in self.every_network}))


def bundle_folder(model: str) -> Path:
    """Where the bundle that `--model` names is."""
    built_in = "face" if model == "none" else model
    folder = Path(str(files("spid.models") / built_in) if model in BUILT_IN_MODELS else model)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"no model {model!r}; choose {', '.join(BUILT_IN_MODELS)}, or a folder with a {MANIFEST}")
    return folder


def read_manifest(folder: Path) -> Manifest:
    """A bundle's manifest, which must list the networks of its policy."""
    manifest = read_document(StoredManifest, folder / MANIFEST, json.loads).root
    for role, signature in manifest.signatures.items():
        entry = manifest.networks.get(role)
        if not entry or (entry.inputs, entry.output) != (signature.inputs, signature.output):
            raise InputError(f"{folder / MANIFEST}: networks.{role} must have {signature}; export the bundle again")
    return manifest


def first_manifest(model: str) -> Manifest:
    """The manifest that sets the policy of whatever `--model` names."""
    return read_manifest(bundle_folder(model_parts(model)[0]))


def is_task(model: str) -> bool:
    """Whether what `--model` names gives predictions in place of pictures."""
    return isinstance(first_manifest(model), TaskManifest)


def load_bundle(model: str, runtime: Runtime, view: Geometry = SQUARE) -> Bundle[Manifest]:
    """Check the files of a bundle, or of several that `+` joins, and load them for a view."""
    refuse_mixed_install()
    parts = [(part, folder := bundle_folder(part), read_manifest(folder)) for part in model_parts(model)]
    _, folder, first = parts[0]
    if others := [part for part, _, manifest in parts if manifest.policy != first.policy]:
        raise InputError(f"{parts[0][0]} and {others[0]} show different patterns; combine bundles of one policy")
    if len(parts) > 1 and "apg" not in first.signatures:
        raise InputError("task bundles cannot be combined, for their readings would add up; name one")
    hiding = [(own, manifest) for part, own, manifest in parts if part != "none" and "apg" in manifest.signatures]
    return Bundle(
        "+".join("none" if part == "none" else manifest.name for part, _, manifest in parts),
        first,
        {role: _load(role, folder, first, runtime, view) for role in first.signatures if role not in _FINDERS},
        [(_load("apg", own, m, runtime, view), m) for own, m in hiding],
        {n: _load("checker", *own, runtime, view) for n, own in enumerate(hiding) if "checker" in own[1].signatures},
    )


def read_model(path: Path) -> bytes:
    """The bytes of an ONNX file."""
    if not path.is_file() or path.stat().st_size > _LARGEST_MODEL_BYTES:
        raise InputError(f"{path} is missing, or is over 1 GiB; check the file")
    return path.read_bytes()


def _load(role: str, folder: Path, manifest: Manifest, runtime: Runtime, view: Geometry) -> Network:
    entry = manifest.networks[role]
    data = read_model(path := folder / entry.file)
    if hashlib.sha256(data).hexdigest() != entry.sha256:
        raise InputError(f"the bundle is damaged: {path} does not match its checksum; install or export it again")
    if not isinstance(manifest, LadderManifest) or view.shape == manifest.view.shape:
        return open_network(role, data, entry, runtime, str(path))
    try:
        return open_network(role, data, manifest.signatures_for(view)[role], runtime, str(path))
    except _ShapeError:
        raise InputError(
            f"the bundle {manifest.name} has a fixed size, in {path.name}; train or export it again, "
            'or use view.shape = "square"'
        ) from None


def open_network(role: str, data: bytes, signature: Signature, runtime: Runtime, source: str) -> Network:
    """Load a model whose inputs must be those of `signature`, and warm it up on CUDA. Messages call it `source`."""
    try:
        session = open_session(data, runtime.provider, runtime.threads)
    except SpidError:
        raise
    except Exception:  # ONNX Runtime's errors share no base class
        raise InputError(f"{source} is not a model that ONNX Runtime can load; export it again, as one file") from None
    inputs = {value.name: value for value in session.get_inputs()}
    if set(inputs) != set(signature.inputs):
        raise InputError(f"{source} takes {sorted(inputs)} where {sorted(signature.inputs)} are expected; rename them")
    for name, shape in signature.inputs.items():
        given, wanted = inputs[name], [1, *shape]
        fits = len(given.shape) == len(wanted) and all(
            a == b or not isinstance(a, int) for a, b in zip(given.shape, wanted, strict=True)
        )
        if not fits or given.type != "tensor(float)":
            raise _ShapeError(
                f"{source} takes {name} as {given.type} {given.shape} where tensor(float) {wanted} is expected; "
                "export it again"
            )
    network = Network(role, session, signature.output, runtime.model_timeout_s)
    # Some of CUDA's libraries, and an unsupported GPU, are missed only by a run.
    if network.provider == "cuda" and not network.warm_up(signature.inputs) and runtime.provider == "auto":
        return open_network(role, data, signature, runtime.model_copy(update={"provider": "cpu"}), source)
    return network


def write_bundle(folder: Path, manifest: Manifest, models: Mapping[str, bytes]) -> None:
    """Write an ONNX file for each role of `manifest`, and the manifest with their entries."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = {}
    for role, signature in manifest.signatures.items():
        checksum = hashlib.sha256(models[role]).hexdigest()
        entries[role] = Entry(file=f"{role}.onnx", sha256=checksum, **signature.model_dump())
        write_whole(folder / entries[role].file, models[role])
    write_manifest(folder, manifest.model_copy(update={"networks": entries}))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Replace a bundle's manifest."""
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
