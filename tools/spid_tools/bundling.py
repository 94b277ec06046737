"""`spid bundle`: makes a bundle of the paper's method from a user's own ONNX files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spid.bundles.loading import open_network, read_model, write_bundle
from spid.bundles.manifests import AdmmStage, PaperManifest
from spid.core.config import Runtime
from spid.core.errors import CaptureError, InputError
from spid.core.files import write_whole

_CARD = """# Model card: `{name}`

Made by `spid bundle` from an APG and a reconstructor that were trained elsewhere. Record here their training data and
its terms, the command that trained them, their figures from `spid eval`, and their limits.
"""


def make_bundle(out: Path, apg: Path, stages: Sequence[Path], stage: AdmmStage) -> None:
    """Try each file on a grey picture, and then write the bundle."""
    manifest = PaperManifest(version=1, name=out.resolve().name, stages=[stage] * len(stages), networks={})
    models = {}
    for (role, signature), path in zip(manifest.signatures.items(), [apg, *stages], strict=True):
        models[role] = read_model(path)
        network = open_network(role, models[role], signature, Runtime(provider="cpu", model_timeout_s=20), str(path))
        try:
            output = network(**{name: np.full(shape, 0.5, np.float32) for name, shape in signature.inputs.items()})
        except CaptureError as error:
            raise InputError(f"{path}: {error}; see docs/bundles.md") from None
        if role == "apg" and not 0 <= output.min() <= output.max() <= 1:
            raise InputError(
                f"{path}: its weights run from {output.min():.3g} to {output.max():.3g}; clip them to 0 to 1"
            )
    write_bundle(out, manifest, models)
    if not (card := out / "README.md").exists():
        write_whole(card, _CARD.format(name=manifest.name).encode())
