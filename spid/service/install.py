"""Puts the systemd files in place."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from spid.core.errors import InputError, SpidError
from spid.core.files import write_whole
from spid.service.access import DAEMON_GROUP, is_open_to_subscribers

_PLACES = {
    "spid.service": "etc/systemd/system/spid.service",
    "spid@.service": "etc/systemd/system/spid@.service",
    "spid.sysusers": "etc/sysusers.d/spid.conf",
    "70-spid.rules": "etc/udev/rules.d/70-spid.rules",
    "spid.toml": "etc/spid/spid.toml",
}
_PROGRAM = "/opt/spid/bin/spid"
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # by ProtectHome and PrivateTmp


def install(root: Path) -> list[Path]:
    """Write the files under `root`, with the units pointing at this installation. A configuration is never replaced.

    On this machine's own root, also make the user and the groups, and close the configuration to subscribers.
    """
    if is_live := root == Path("/"):
        for needed in (sys.executable, os.__file__, __file__):
            _refuse_unreadable(Path(needed))
    quoted = sys.executable.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    written = []
    for name, place in _PLACES.items():
        path = root / place
        if not (name.endswith(".toml") and path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (files("spid.systemd") / name).read_text("utf-8")
            write_whole(path, text.replace(_PROGRAM, f'"{quoted}" -I -m spid').encode())
            path.chmod(0o644)
            written.append(path)
    if is_live:
        if subprocess.run(["systemd-sysusers", root / _PLACES["spid.sysusers"]]).returncode:
            raise SpidError("systemd-sysusers could not make the user spid; mend what it names, and run this again")
        _give_to_the_daemon((root / _PLACES["spid.toml"]).parent)
    return written


def _steps(path: Path) -> Iterator[Path]:
    """Every folder and link on the way to a file."""
    for step in (*reversed(path.parents), path):
        yield step
        if step.is_symlink():
            yield from _steps(Path(os.path.normpath(step.parent.resolve() / step.readlink())))


def _refuse_unreadable(path: Path) -> None:
    for step in _steps(path):
        if str(step) in _HIDDEN or not step.stat().st_mode & (stat.S_IXOTH if step.is_dir() else stat.S_IROTH):
            raise InputError(
                f"the service needs {path}, and may not read {step}; "
                "install Python and spid under /opt, open to all users, as docs/service.md shows"
            )


def _give_to_the_daemon(folder: Path) -> None:
    for path in (folder, *filter(is_open_to_subscribers, folder.rglob("*"))):
        shutil.chown(path, group=DAEMON_GROUP)
    folder.chmod(0o2750)  # new files take its group
