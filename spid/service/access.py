"""Who may subscribe, and what they must not reach."""

import stat
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from spid.client.keys import read_key_pair, read_public_key
from spid.core.config import Config, Curve
from spid.core.errors import InputError

SUBSCRIBERS_GROUP, DAEMON_GROUP = "spid", "spid-daemon"


@dataclass(frozen=True)
class Keys:
    """The camera's CURVE keys, and the public keys of the clients that it admits."""

    public: bytes
    secret: bytes = field(repr=False)
    clients: frozenset[bytes]


def read_keys(curve: Curve | None) -> Keys | None:
    """The keys that `[curve]` names."""
    if curve is None:
        return None
    return Keys(*read_key_pair(curve.secret_key), frozenset(map(read_public_key, curve.clients.glob("*.key"))))


def is_open_to_subscribers(path: Path) -> bool:
    """Whether a file or folder has been given to the subscribers' group."""
    if sys.platform != "win32":
        with suppress(OSError, KeyError):
            return path.group() == SUBSCRIBERS_GROUP and bool(path.stat().st_mode & stat.S_IRWXG)
    return False


def refuse_shared_secrets(config: Config) -> None:
    """Refuse a secret key with which any subscriber could pose as the camera, or take readings from its DAQ."""
    for path in (config.curve and config.curve.secret_key, config.daq.remote and config.daq.remote.key):
        if path and is_open_to_subscribers(path):
            raise InputError(
                f"every subscriber can read {path}; run `spid install-service`, "
                f"and give the file to the group {DAEMON_GROUP} in place of {SUBSCRIBERS_GROUP}"
            )
