"""spid, a privacy camera. Importing this package gives only the client."""

from spid.client.subscriber import CameraSilentError, Subscriber
from spid.client.wire import Frame

__all__ = ["CameraSilentError", "Frame", "Subscriber"]
