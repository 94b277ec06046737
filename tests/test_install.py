"""spid as its users set it up: by the Makefile, from the wheel, as a client alone, and as a service."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest
from helpers import COFFEE, assert_refused, spid_json, wait_until

from spid.testing import SimulatedCamera

ROOT = Path(__file__).parents[1]
PLACES = {
    "spid": "spid",
    "drivers/spid_drivers": "spid_drivers",
    "tools/spid_tools": "spid_tools",
    "models": "spid/models",
    "systemd": "spid/systemd",
}
WANTED_PYTHON, NEWEST_PYTHON = (ROOT / ".python-version").read_text().strip(), "3.15"


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("wheel")
    for folder in PLACES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return next(source.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def uv(program):
    return program(os.environ.get("UV") or shutil.which("uv") or ROOT / ".uv/bin/uv")


def test_every_source_file_reaches_the_wheel(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in packed} == {"spid", "spid_drivers", "spid_tools"}
    assert packed == {
        f"{place}/{path.relative_to(ROOT / folder)}"
        for folder, place in PLACES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_the_wheel_runs_the_demo_outside_the_checkout_without_pytorch(tmp_path, wheel):
    shutil.unpack_archive(wheel, site := tmp_path / "site", "zip")
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "sys.meta_path[:] = [finder for finder in sys.meta_path if 'editable' not in repr(finder).lower()]\n"
        "import spid.cli; assert 'site' in spid.cli.__file__; spid.cli.main()"
    )
    demo = ["demo", "--frames", 2, "--out", tmp_path / "out", "--port", 0, "--rate", 0.05]
    assert "http://127.0.0.1:" in run(sys.executable, "-c", script, *demo, cwd=site).stdout
    assert len(list((tmp_path / "out").iterdir())) == 4


def test_the_client_alone_runs_on_the_newest_python(tmp_path, wheel, uv, quick):
    made = run(uv, "venv", "--seed", "--python", NEWEST_PYTHON, venv := tmp_path / "venv", cwd=tmp_path, check=False)
    if made.returncode:
        (pytest.fail if os.environ.get("SPID_SKIP_NOTHING") else pytest.skip)(made.stderr)
    python = venv / "bin/python"
    run(uv, "pip", "install", "--python", python, "numpy", "pyzmq", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--no-deps", wheel)
    server, client = spid_json("keys", "camera", "--out", tmp_path), spid_json("keys", "app", "--out", tmp_path / "in")
    script = (
        "import json, sys; from spid import Subscriber\n"
        "with Subscriber(**json.loads(sys.argv[1])) as frames: frame = frames.receive(120)\n"
        "print(sys.version[:4], frame.image.shape, frame.mask.any())"
    )
    for curve, keys in (
        (None, {}),
        (
            {"secret_key": server["secret"], "clients": tmp_path / "in"},
            {"server_key": server["public"], "client_key": client["secret"]},
        ),
    ):
        with SimulatedCamera(curve=curve, **quick) as camera:
            result = run(python, "-c", script, json.dumps({"endpoint": camera.endpoint} | keys), cwd=tmp_path)
        assert result.stdout == f"{NEWEST_PYTHON} (256, 256) True\n"
    assert_refused(run(venv / "bin/spid", "status", check=False), "with its dependencies", status=1)

    run(uv, "pip", "install", "--python", python, "pytest", cwd=tmp_path)
    (tmp_path / "test_app.py").write_text("import spid\ndef test_it(): assert spid.Subscriber")
    assert "1 passed" in run(python, "-m", "pytest", "-W", "error", "test_app.py", cwd=tmp_path).stdout


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path, program):
    """Runs the Makefile in an empty checkout, on a machine whose only programs are those in `tmp_path/bin`."""
    (checkout := tmp_path / "my checkout").mkdir()
    (tmp_path / "bin").mkdir()
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    for name in ("make", "cat", "touch", "mkdir", "cp"):
        (tmp_path / "bin" / name).symlink_to(program(name))
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS", "VIRTUAL_ENV"))}
    machine = kept | {"PATH": str(tmp_path / "bin"), "UV_PYTHON_INSTALL_DIR": str(tmp_path / "pythons")}
    return lambda *words, check=True, **more: run("make", *words, check=check, cwd=checkout, env=machine | more)


def test_make_names_the_remedy_when_python_has_no_pip(tmp_path, make):
    write_script(tmp_path / "bin/python3", f'exec {shlex.quote(sys.executable)} -S "$@"')
    result = make("demo", check=False)
    assert result.returncode == 2
    assert "install uv" in result.stderr


def test_make_fetches_uv_and_a_missing_python_beside_a_pyenv_that_lacks_it(tmp_path, make, uv):
    """pip and the download are stand-ins, and uv is real."""
    write_script(
        tmp_path / "bin/python3",
        f"""[ -e .python-version ] && echo "pyenv: version {WANTED_PYTHON} is not installed" >&2 && exit 1
        [ "$1 $2 $3" = "-m pip install" ] || exit 1
        while [ "$1" != --target ]; do shift; done
        mkdir -p "$2/bin" && cp {shlex.quote(uv)} "$2/bin/uv" """,
    )
    home, archive = Path(sys.base_prefix).resolve(), tmp_path / "python.tar.gz"
    library = Path(os.__file__).resolve().parent
    spare = {"site-packages", "test", "idlelib", "__pycache__", "ensurepip", "tkinter"}
    with tarfile.open(archive, "w:gz", compresslevel=0, dereference=True) as packed:
        for path in (Path(sys.executable).resolve(), library, *home.glob("lib/libpython3.*.so*")):
            keep = lambda item: None if item.name.endswith(".a") or spare & set(item.name.split("/")) else item  # noqa: E731
            packed.add(path, f"python/{path.relative_to(home)}", filter=keep)
    major, minor, patch = sys.version_info[:3]
    download = {"name": "cpython", "arch": {"family": platform.machine()}, "os": "linux", "libc": "gnu"}
    download |= {"major": major, "minor": minor, "patch": patch, "url": archive.as_uri()}
    (listing := tmp_path / "downloads.json").write_text(json.dumps({"python": download}))

    make(".venv/.python", UV_PYTHON_DOWNLOADS_JSON_URL=str(listing))
    report = run(tmp_path / "my checkout/.venv/bin/python", "-c", "import sys; print(sys.version, sys.base_prefix)")
    assert report.stdout.startswith(f"{WANTED_PYTHON}.")
    assert str(tmp_path / "pythons") in report.stdout


@pytest.mark.parametrize(
    ("target", "installed", "command"), [("demo", ".", "spid demo"), ("test", ".[dev]", "pytest -n 2")]
)
def test_make_installs_once_and_passes_options_on(tmp_path, make, target, installed, command):
    write_script(tmp_path / "bin/uv", 'mkdir -p .venv; echo "ran uv $*"')
    for name in ("spid", "pytest"):
        write_script(tmp_path / "my checkout/.venv/bin" / name, f'echo "ran {name} $*"')

    def commands():
        return [line[4:] for line in make(target, "ARGS=-k 1").stdout.splitlines() if line.startswith("ran ")]

    venv, install, last = commands()
    assert f"--python {WANTED_PYTHON} " in venv
    assert install.endswith(f"--editable {installed}")
    assert commands() == [last] == [f"{command} -k 1"]


NAMESPACES = ["--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup"]


@pytest.fixture
def cgroup():
    """A new cgroup below this process's own."""
    mounts = [part.mountpoint for part in psutil.disk_partitions(all=True) if part.fstype == "cgroup2"]
    own = re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())
    if not (mounts and own) or run("unshare", *NAMESPACES, "--fork", "true", check=False).returncode:
        pytest.skip("new namespaces are not allowed here")
    try:
        path = Path(tempfile.mkdtemp(prefix="spid-test-", dir=Path(mounts[0], own[1])))
    except OSError as error:
        pytest.skip(f"a new cgroup is not allowed here: {error}")
    path.chmod(0o755)
    yield path
    wait_until(lambda: "populated 0" in (path / "cgroup.events").read_text())
    for folder, _, _ in path.walk(top_down=False):
        folder.rmdir()


@pytest.fixture
def machine(tmp_path, cgroup, program):
    """Runs shell commands on a throw-away copy of this machine, whose first process is systemd."""
    program("systemctl")
    boot = [ROOT / "tests/service/boot.sh", tmp_path, Path(sys.base_prefix).resolve(), sysconfig.get_path("purelib")]
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup]

    def shell(script, user="root", check=True):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        environment = ["env", "-i", "PATH=/opt/spid/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        inside = ["nsenter", *NAMESPACES, "--root", "--wd", "--target", first.pid]
        return run(*inside, *environment, *become, "bash", "-ec", script, check=check)

    with subprocess.Popen([*enter, "unshare", *NAMESPACES, "--kill-child", *boot], stdin=subprocess.DEVNULL) as outer:
        try:
            (first,) = wait_until(psutil.Process(outer.pid).children)
            wait_until(lambda: first.name() == "systemd")
            wait_until(lambda: shell("systemctl is-active basic.target", check=False).returncode == 0)
            yield shell
        finally:
            outer.kill()


def test_the_service_under_a_real_systemd(tmp_path, wheel, stand_in, machine):
    shutil.unpack_archive(wheel, tmp_path / "spid", "zip")
    shutil.copytree(stand_in, tmp_path / "model")
    shutil.copy(COFFEE, tmp_path / "scene.jpg")
    (tmp_path / "drop-in").write_text(
        "[Service]\nExecStart=\nExecStart=/opt/spid/bin/python -I -m spid run --config /etc/spid/spid.toml"
        " --sim /opt/scene.jpg\nWatchdogSec=8\nRestartSec=0\nStandardOutput=append:/run/spid.log\n"
        "ExecStopPost=/bin/echo ended by ${SERVICE_RESULT}\n"
    )
    machine(f"""
        for library in /srv/python/lib/libpython3.*.so.*; do [ ! -e $library ] || cp $library /usr/lib; done
        /srv/python/bin/python{WANTED_PYTHON} -m venv --without-pip /opt/spid
        cd /opt/spid/lib/python*/site-packages && cp -r /srv/test/spid/* . && echo /srv/libraries > libraries.pth
        cp -r /srv/test/model /srv/test/scene.jpg /opt && chmod -R a+rX /opt/spid /opt/model /opt/scene.jpg
        python -m compileall -q spid spid_drivers
        cp -a /opt/spid /root/spid-in-home""")
    hidden = machine("/root/spid-in-home/bin/python -m spid install-service", check=False)
    assert_refused(hidden, "may not read /root")

    # An earlier installation has given the key to the subscribers' group.
    machine("""
        groupadd -f -r spid && useradd -U -G spid viewer && useradd -U stranger
        mkdir /etc/spid && cd /etc/spid && printf 'model = "/opt/model"\\nrig = "ideal"\\nrate = 0.03\\n' > spid.toml
        python -m spid keys camera && chgrp spid camera.key_secret && chmod 640 camera.key_secret
        printf 'curve = { secret_key = "camera.key_secret", clients = "." }' > remote.toml""")
    shared = machine("python -m spid run --sim /opt/scene.jpg --config /etc/spid/remote.toml", check=False)
    assert_refused(shared, "every subscriber can read")
    machine("""
        python -m spid install-service
        install -D -m 644 /srv/test/drop-in /etc/systemd/system/spid.service.d/test.conf
        systemctl daemon-reload && systemctl start spid || { cat /run/spid.log; exit 1; }""")

    def unit(name):
        return machine(f"systemctl show --value -p {name} spid").stdout.strip()

    def command(name, **options):
        return machine(f"python -m spid {name} --json", **options)

    frame = "python -c 'import spid; print(spid.Subscriber().receive({}).header[\"msg\"])'"
    assert machine(frame.format(60), "viewer").stdout == "spid\n"
    assert "join the group spid" in machine(frame.format(0), "stranger", check=False).stderr
    assert_refused(command("pause", user="viewer", check=False), "no permission", status=1)
    reach = "find /etc/spid /run/spid /var/lib/spid /var/cache/spid -readable -o -writable"
    assert machine(reach, "viewer", check=False).stdout.split() == ["/run/spid", "/run/spid/frames"]
    machine("test -r /etc/spid/camera.key_secret && ! test -w /etc/spid/spid.toml", "spid")

    machine("echo 'name = \"door\"' >> /etc/spid/spid.toml && systemctl reload spid")
    assert machine(frame.format(60), "viewer").stdout == "door\n"
    assert machine("echo 'size = 128' >> /etc/spid/spid.toml; systemctl reload spid", check=False).returncode
    machine("sed -i /size/d /etc/spid/spid.toml")

    assert json.loads(command("pause").stdout)["state"] == "paused"
    stuck = unit("MainPID")
    machine(f"kill -STOP {stuck}")
    wait_until(lambda: unit("MainPID") not in (stuck, "0") and unit("SubState") == "running", 120)
    assert "ended by watchdog" in machine("cat /run/spid.log").stdout
    assert unit("StatusText") == "paused"
    status = json.loads(command("status").stdout)
    assert (status["state"], status["frames"]) == ("paused", 0)
    command("resume")
    assert machine(frame.format(60), "viewer").stdout == "door\n"
    machine("systemctl stop spid")
    assert unit("Result") == "success"
