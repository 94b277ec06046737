"""Which changes of the configuration a running daemon accepts."""

from spid.core.config import Config
from spid.core.errors import InputError

_LIVE = {"name", "rate", "privacy"}


def check_reload(old: Config, new: Config) -> None:
    """Refuse a change that needs the devices or sockets to be opened again, or that could weaken privacy."""
    changes = [name for name in Config.model_fields if name not in _LIVE and getattr(old, name) != getattr(new, name)]
    if (old.zoned & ~new.zoned).any():
        changes.append("privacy.zones (a zone shrinks)")
    if new.privacy.proof_interval_s > old.privacy.proof_interval_s:
        changes.append("privacy.proof_interval_s (it grows)")
    if new.privacy.strictness < old.privacy.strictness:
        changes.append("privacy.strictness (it falls)")
    if changes:
        raise InputError(f"only a restart can change {', '.join(changes)}; the old settings stay in force")
