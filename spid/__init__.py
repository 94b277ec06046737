"""spid, a privacy camera. Importing this package gives only the client."""

from spid.client import CameraSilentError, Subscriber
from spid.wire import Frame

__all__ = ["CameraSilentError", "Frame", "Subscriber"]
