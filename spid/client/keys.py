"""CURVE keys, in ZeroMQ's certificate files."""

import os
from pathlib import Path

import zmq.auth
from zmq.utils import z85

from spid.core.errors import InputError

_KEY_LENGTH, _LARGEST_FILE_BYTES = 40, 1 << 20


def make_keys(folder: Path, name: str) -> tuple[Path, Path]:
    """Write a public key, and a secret key that only its owner can read."""
    if not name or Path(name).name != name or name.startswith("."):
        raise InputError(f"{name!r} cannot be a file name; choose a plain one")
    public, secret = folder / f"{name}.key", folder / f"{name}.key_secret"
    if public.exists() or secret.exists():
        raise InputError(f"{public} or its secret exists already; choose another name, or remove both")
    folder.mkdir(parents=True, exist_ok=True)
    os.close(os.open(secret, os.O_CREAT | os.O_EXCL, 0o600))
    zmq.auth.create_certificates(folder, name)
    return public, secret


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise ValueError
        public, secret = zmq.auth.load_certificate(path)
        for key in filter(None, (public, secret)):
            z85.decode(key)
        if len(public) != _KEY_LENGTH or len(secret or public) != _KEY_LENGTH:
            raise ValueError
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'not a file'}; check the path and its permissions") from None
    except Exception:  # the parser has no error of its own
        raise InputError(f"{path}: not a key file in UTF-8; make one with `spid keys`") from None
    return public, secret


def read_public_key(path: Path) -> bytes:
    """The key in a `.key` file."""
    return _read(path)[0]


def read_key_pair(path: Path) -> tuple[bytes, bytes]:
    """The public and the secret key in a `.key_secret` file."""
    public, secret = _read(path)
    if secret is None:
        raise InputError(f"{path}: holds no secret key; name the .key_secret file")
    return public, secret
