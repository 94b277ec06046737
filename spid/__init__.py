"""spid, a privacy camera. This package gives only the client, and loads it on first use."""

TYPE_CHECKING = False  # importing anything here would put off the signal handling in `__main__`
if TYPE_CHECKING:
    from spid.client import CameraSilentError, Frame, Subscriber

__all__ = ["CameraSilentError", "Frame", "Subscriber"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'spid' has no attribute {name!r}")
        from spid import client

        return getattr(client, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
