"""The pictures to label. No evaluation split is among them."""

import io
from collections.abc import Callable
from pathlib import Path

import av

from spid.core.errors import InputError
from spid.core.files import make_folder, write_whole
from spid.sim.stills import IMAGE_SUFFIXES
from spid_tools.datasets import DataFolder

_FRAMES_PER_S = 4


def _frames(clip: Path, folder: Path) -> list[Path]:
    """Write a few frames of each second, named by their place in the clip."""
    make_folder(folder)
    paths: list[Path] = []
    try:
        with av.open(clip) as container:
            for number, frame in enumerate(container.decode(video=0)):
                if (frame.time or 0) * _FRAMES_PER_S >= len(paths):
                    paths.append(folder / f"{number:06}.jpg")
                    if not paths[-1].exists():
                        frame.to_image().save(encoded := io.BytesIO(), "JPEG", quality=95)
                        write_whole(paths[-1], encoded.getvalue())
    except av.FFmpegError, IndexError:
        raise InputError(f"{clip}: not a video that can be read; is it whole?") from None
    return paths


def _rooms(data: DataFolder, out: Path) -> list[Path]:
    return [path for clip in data.rooms(tuning=True) for path in _frames(clip, out / "rooms" / clip.stem)]


def _whole(name: str) -> Callable[[DataFolder, Path], list[Path]]:
    return lambda data, _: [path for path in data.files(f"{name}/**/*.*") if path.suffix.lower() in IMAGE_SUFFIXES]


# Each set's files, given the data and the output folder. The most useful come first.
SETS: dict[str, Callable[[DataFolder, Path], list[Path]]] = {
    "rooms": _rooms,
    "voc": lambda data, _: data.objects_training(),
    "bsds500": lambda data, _: data.files("bsds500/train/*.jpg") + data.files("bsds500/val/*.jpg"),
    **{name: _whole(name) for name in ("imagenet", "actions", "coco", "houses", "scenes")},
}
