import os
import shutil
import subprocess
import tempfile
import threading

import pytest
from helpers import COFFEE, make_bundle, spid_command, wait_until
from hypothesis import settings

from spid.testing import SimulatedCamera

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _private_folders(monkeypatch):
    """No test touches the user's own daemon or calibration, and none may leave a thread running."""
    threads = set(threading.enumerate())
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        for name in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "RUNTIME_DIRECTORY"):
            monkeypatch.setenv(name, folder)
        monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
        yield
        wait_until(lambda: all(t in threads or t.name.startswith("pytest") for t in threading.enumerate()), 10)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def quick(stand_in):
    """Settings for several frames a second."""
    return {"model": stand_in, "rig": "ideal", "rate": 0.03}


@pytest.fixture
def camera(quick):
    with SimulatedCamera(COFFEE, web={"port": 0}, **quick) as running:
        wait_until(lambda: running.command("status")["healthy"])
        yield running


@pytest.fixture
def start():
    """Starts `spid` commands, and kills what is left of them."""
    processes = []

    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(spid_command(*arguments), **pipes, **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def start_daemon(start, quick):
    options = [word for name, value in quick.items() for word in (f"--{name}", value)]
    return lambda *more, **named: start("run", "--sim", COFFEE, *options, *more, **named)


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it the test is skipped, except in CI."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("SPID_SKIP_NOTHING") else pytest.skip)(f"needs {name}")
        return path

    return find
