"""Tells the scenes in a folder from the other files there."""

from contextlib import closing
from pathlib import Path

import structlog

from spid.core.errors import InputError
from spid.sim.clips import VIDEO_SUFFIXES, read_clip
from spid.sim.stills import IMAGE_SUFFIXES, read_image

_SCENE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_CLUTTER = "aae csv db html ini json log md npy npz srt toml tsv txt xml xmp yaml yml"
_CLUTTER_SUFFIXES = {f".{suffix}" for suffix in _CLUTTER.split()}

log = structlog.get_logger()


def scenes_in(folder: Path) -> list[Path]:
    """Its images and videos in order of name. Whatever else may hold a picture is named in a warning.

    A file with a scene's suffix counts even if it is damaged, so that opening it says so. Others go by content.
    """
    entries = sorted(folder.iterdir())
    named = {path for path in entries if path.suffix.lower() in _SCENE_SUFFIXES and not path.is_dir()}
    stems = {path.stem for path in named}
    scenes, passed = [], []
    for path in entries:
        if path.name.startswith("."):
            if path.is_file() and not _why_unreadable(path):
                passed.append((path, "it is hidden; name it to use it"))
        elif not path.is_file():
            passed.append((path, "it is a folder; name it to use it" if path.is_dir() else "it is not a plain file"))
        elif path in named:
            scenes.append(path)
        elif reason := _why_unreadable(path):
            passed += [(path, reason)] * (path.suffix.lower() not in _CLUTTER_SUFFIXES)
        elif path.stem in stems:  # such as a camera's thumbnail
            passed.append((path, "a scene has the same name; name it to use it"))
        else:
            scenes.append(path)
    if not scenes:
        example = f" ({passed[0][0].name}: {passed[0][1]})" if passed else ""
        raise InputError(f"{folder}: the folder holds no image or video{example}; name one that does")
    for path, reason in passed:
        log.warning("passed over", file=str(path), reason=reason)
    return scenes


def _why_unreadable(path: Path) -> str | None:
    try:
        if not read_image(path, enough=1):
            with closing(read_clip(path)) as frames:
                next(frames)
    except InputError as error:
        return str(error).removeprefix(f"{path}: ")
    return None
