"""The wire format and the `Subscriber`. They need only NumPy and pyzmq."""

from spid.client.subscriber import CameraSilentError, Subscriber
from spid.client.wire import Frame

__all__ = ["CameraSilentError", "Frame", "Subscriber"]
