"""Which changes of the configuration a running daemon accepts."""

from dataclasses import dataclass
from typing import Self

from spid.core.config import Config
from spid.core.errors import InputError
from spid.service.access import Keys, read_keys

_LIVE = {"name", "rate", "privacy"}


@dataclass(frozen=True)
class Settings:
    """A configuration, with the keys that its files held when it was read."""

    config: Config
    keys: Keys | None

    @classmethod
    def of(cls, config: Config) -> Self:
        """Read the keys."""
        return cls(config, read_keys(config.curve))


def check_reload(before: Settings, after: Settings) -> None:
    """Refuse a change that needs the devices or sockets to be opened again, or that could weaken privacy."""
    old, new = before.config, after.config
    changes = [name for name in Config.model_fields if name not in _LIVE and getattr(old, name) != getattr(new, name)]
    if (old.zoned & ~new.zoned).any():
        changes.append("privacy.zones (a zone shrinks)")
    if new.privacy.proof_interval_s > old.privacy.proof_interval_s:
        changes.append("privacy.proof_interval_s (it grows)")
    if new.privacy.strictness < old.privacy.strictness:
        changes.append("privacy.strictness (it falls)")
    if before.keys and after.keys:
        if after.keys.secret != before.keys.secret:
            changes.append("curve.secret_key (the key is another)")
        if after.keys.clients - before.keys.clients:
            changes.append("curve.clients (a key is added)")
    if changes:
        raise InputError(f"only a restart can change {', '.join(changes)}; the old settings stay in force")
