"""Puts the systemd files in place."""

import sys
from importlib.resources import files
from pathlib import Path

from spid.core.errors import InputError
from spid.core.files import write_whole

_PLACES = {
    "spid.service": "etc/systemd/system/spid.service",
    "spid@.service": "etc/systemd/system/spid@.service",
    "spid.sysusers": "etc/sysusers.d/spid.conf",
    "70-spid.rules": "etc/udev/rules.d/70-spid.rules",
    "spid.toml": "etc/spid/spid.toml",
}
_PROGRAM = "/opt/spid/bin/spid"
_HIDDEN = ("/home/", "/root/")  # by ProtectHome


def install(root: Path) -> list[Path]:
    """Write the files under `root`, with the units pointing at this installation. A configuration is never replaced."""
    python = Path(sys.executable)
    if root == Path("/") and any(str(path).startswith(_HIDDEN) for path in (python, python.resolve())):
        raise InputError(
            f"the service may not read {python.resolve()}; install spid in /opt/spid with the system's Python"
        )
    quoted = str(python).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    written = []
    for name, place in _PLACES.items():
        path = root / place
        if not (name.endswith(".toml") and path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (files("spid.systemd") / name).read_text("utf-8")
            write_whole(path, text.replace(_PROGRAM, f'"{quoted}" -I -m spid').encode())
            written.append(path)
    return written
