"""`spid run` on the simulated rig, in a process of its own and in real time."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tomli_w

from spid.bundles.loading import is_task
from spid.client import CameraSilentError, Frame, Subscriber
from spid.core.config import BUILT_IN_MODELS, Config, model_parts
from spid.core.errors import SpidError
from spid.core.files import write_whole
from spid.testing import free_endpoint

OWN_SOCKETS = {"endpoint", "curve", "web"}
"""The settings that a measuring run must not share with the user's own daemon."""
_WAKE_S = 0.5


@contextmanager
def daemon_process(config: Config, scene: Path) -> Iterator[tuple[int, Callable[[], Frame]]]:
    """Gives the process's number, and a function that waits for its next frame."""
    settings = config.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude=OWN_SOCKETS)
    parts = (part if part in BUILT_IN_MODELS else str(Path(part).resolve()) for part in model_parts(config.model))
    settings |= {"model": "+".join(parts), "endpoint": (endpoint := free_endpoint())}

    def receive() -> Frame:
        while child.poll() is None:
            with suppress(CameraSilentError):
                return client.receive(_WAKE_S)
        raise SpidError(f"the daemon's process ended; try `spid run --sim {scene}`")

    with tempfile.TemporaryDirectory() as folder, Subscriber(endpoint, predictions=is_task(config.model)) as client:
        write_whole(path := Path(folder, "spid.toml"), tomli_w.dumps(settings).encode())
        command = [sys.executable, "-m", "spid", "run", f"--config={path}", f"--sim={scene}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
            try:
                yield child.pid, receive
            finally:
                child.terminate()
