"""What every recipe shares."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spid.bundles.loading import write_bundle
from spid.bundles.manifests import Manifest
from spid.core.files import make_folder, write_whole
from spid.core.geometry import SQUARE, Geometry
from spid_tools.train.fitting import teamwork

_CARD = """# Model card: `{name}`

Trained by `spid train {options}` on {data}

It has not been measured yet: run `spid eval --model` on this folder, and record its figures and limits here.
"""


@dataclass(frozen=True)
class Run:
    """Where one training keeps its checkpoints and writes its bundle, and the options to put in its card."""

    work: Path
    out: Path
    seed: int = 0
    options: str = ""
    geometry: Geometry = SQUARE  # of the frames that it learns from

    @property
    def name(self) -> str:
        return self.out.resolve().name

    @contextmanager
    def working(self, writes: bool = True) -> Iterator[None]:
        """Make the folders, so that a wrong one fails before the training does; and join any other processes."""
        make_folder(self.work)
        if writes:
            make_folder(self.out)
        with teamwork():
            yield

    def write(self, manifest: Manifest, models: Mapping[str, bytes], data: str) -> None:
        """Write the bundle, with a model card unless the folder has one."""
        write_bundle(self.out, manifest, models)
        if not (card := self.out / "README.md").exists():
            write_whole(card, _CARD.format(name=self.name, options=self.options, data=data).encode())
