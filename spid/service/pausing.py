"""The record that makes a pause outlast the process."""

import hashlib
import os
import sys
from pathlib import Path

from platformdirs import user_state_path

from spid.core.addresses import own_endpoint, parse_endpoint
from spid.core.errors import InputError, SpidError

_REMEDY = "let the daemon write there, or name another folder in XDG_STATE_HOME (under systemd, StateDirectory=)"


def _name(endpoint: str) -> str:
    """The same for every way of writing one endpoint. The default one moves with the runtime folder."""
    place, default = (
        place.resolve() if isinstance(place, Path) else place[1]
        for place in map(parse_endpoint, (endpoint, own_endpoint()))
    )
    if place == default:
        return "default"
    return hashlib.sha256(os.fsencode(place)).hexdigest()[:16] if isinstance(place, Path) else f"port-{place}"


class StoredPause:
    """An empty file in the state folder, which exists while the camera on `endpoint` is paused."""

    def __init__(self, endpoint: str) -> None:
        folder = os.environ.get("STATE_DIRECTORY") or user_state_path("spid", appauthor=False)
        self._path = Path(folder, f"paused-{_name(endpoint)}")

    def is_set(self) -> bool:
        """Whether the camera was left paused."""
        try:
            self._path.lstat()
        except FileNotFoundError, NotADirectoryError:
            return False
        except OSError as error:
            raise InputError(
                f"cannot tell whether the camera was left paused: {self._path}: {error.strerror}; {_REMEDY}"
            ) from None
        return True

    def set(self) -> None:
        """Record a pause, so that it also outlasts a power cut."""
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            if sys.platform != "win32":
                _flush(self._path, self._path.parent)
        except OSError as error:
            raise SpidError(
                f"paused, but a restart would end the pause: {self._path}: {error.strerror}; {_REMEDY}"
            ) from None

    def clear(self) -> None:
        """Remove the record of a pause."""
        try:
            if self.is_set():
                self._path.unlink()
        except OSError as error:
            raise SpidError(f"still paused: cannot remove {self._path}: {error.strerror}; {_REMEDY}") from None


def _flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
