"""The units, and the notify protocol on a real socket."""

import configparser
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import COFFEE, spid

from spid.core.config import load_config
from spid.testing import SimulatedCamera


@pytest.fixture
def installed(tmp_path):
    assert spid("install-service", "--root", tmp_path).returncode == 0
    return tmp_path / "etc"


@pytest.mark.parametrize("unit", ["spid.service", "spid@.service"])
def test_the_installed_units_verify_and_are_hardened(installed, program, unit):
    path, analyze = installed / "systemd/system" / unit, program("systemd-analyze")
    assert sys.executable in path.read_text()
    for arguments in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=25"]):
        result = subprocess.run([analyze, *arguments, path], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_the_template_differs_only_by_its_instance(installed):
    single, template = ((installed / "systemd/system" / name).read_text() for name in ("spid.service", "spid@.service"))
    assert template.replace(" %i", "").replace("-%i", "").replace("%i", "spid") == single
    (unit := configparser.ConfigParser(strict=False, interpolation=None)).read_string(single)
    wanted = {"Type": "notify", "LimitCORE": "0", "MemorySwapMax": "0", "WatchdogSignal": "SIGKILL"}
    wanted |= {"StateDirectory": "spid", "CacheDirectory": "spid"}
    assert "CUDA_CACHE_PATH=/var/cache/spid/" in single
    assert {key: unit["Service"][key] for key in wanted} == wanted


def test_installing_makes_the_user_and_keeps_a_configuration(installed, program):
    subprocess.run([program("systemd-sysusers"), f"--root={installed.parent}", "--dry-run"], check=True)
    config = installed / "spid/spid.toml"
    assert load_config(config).calibration.file == installed / "spid/calibration.json"
    config.write_text("rate = 0.5")
    assert spid("install-service", "--root", installed.parent).returncode == 0
    assert config.read_text() == "rate = 0.5"


def test_the_dmd_belongs_to_a_group_of_the_daemon_alone(installed, program):
    subprocess.run([program("systemd-sysusers"), f"--root={installed.parent}"], check=True, capture_output=True)
    members = {line.split(":")[0]: line.split(":")[3] for line in (installed / "group").read_text().splitlines()}
    (group,) = re.findall(r'GROUP:="(.*?)", MODE:="0660"', (installed / "udev/rules.d/70-spid.rules").read_text())
    assert group != "spid"
    assert members[group] == "spid"


@pytest.fixture
def manager(monkeypatch):
    """systemd's end of the notify socket."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
        link.bind(path := f"{os.environ['RUNTIME_DIRECTORY']}/notify")
        link.settimeout(120)
        monkeypatch.setenv("NOTIFY_SOCKET", path)
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        yield link


def hear(manager, line):
    while line not in manager.recv(4096).decode().splitlines():
        pass


def test_the_life_of_a_service(tmp_path, manager, start_daemon):
    (config := tmp_path / "spid.toml").touch()
    daemon = start_daemon("--config", config)
    hear(manager, "READY=1")
    assert "Max core file size        0  " in Path(f"/proc/{daemon.pid}/limits").read_text()
    config.write_text('name = "renamed"')
    daemon.send_signal(signal.SIGHUP)
    for line in ("RELOADING=1", "READY=1", "WATCHDOG=1"):
        hear(manager, line)
    daemon.terminate()
    hear(manager, "STOPPING=1")
    assert daemon.wait(30) == 0


def test_pings_go_on_while_paused_or_recovering_and_stop_when_the_loop_is_stuck(manager, quick):
    with SimulatedCamera(COFFEE, **quick) as camera:
        camera.command("pause")
        for line in ("WATCHDOG=1",) * 12:  # more than the socket could have queued before
            hear(manager, line)
        camera.command("resume")
        camera.inject("unplug-daq", for_s=2)
        for line in ("WATCHDOG=1",) * 12:
            hear(manager, line)

        stuck, release = threading.Event(), threading.Event()
        camera.simulator.on_readings = lambda *_: stuck.set() or release.wait()
        stuck.wait()
        manager.settimeout(1.5)
        try:
            with pytest.raises(TimeoutError):
                list(map(hear, [manager] * 600, ["WATCHDOG=1"] * 600, strict=False))
        finally:
            release.set()
        manager.settimeout(60)
        hear(manager, "WATCHDOG=1")


def test_logs_under_journald_carry_their_priority(tmp_path):
    script = "from spid.cli.logs import *; configure_logs(); structlog.get_logger().warning('a', b='c\\n<0>')"
    with (tmp_path / "journal").open("w") as journal:
        stream = os.fstat(journal.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        subprocess.run([sys.executable, "-c", script], stderr=journal, env=environment, check=True)
    assert (tmp_path / "journal").read_text() == '<4>{"b": "c\\n<0>", "event": "a", "level": "warning"}\n'
