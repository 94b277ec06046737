"""The docs' examples run, and their links and settings exist."""

import json
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
import zmq
from helpers import wait_until

from spid.core.config import Config, Fault
from spid.testing import SimulatedCamera, free_endpoint

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("models/*/*.md")]
EXAMPLES = ROOT / "docs/examples"


@contextmanager
def example(name, *arguments):
    with subprocess.Popen(
        [sys.executable, "-u", EXAMPLES / name, *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_each_subscriber_example_gets_frames(camera):
    for name in ("blocking.py", "with_asyncio.py", "with_pyzmq.py", "with_imagezmq.py", "detect_people.py"):
        with example(name, camera.endpoint) as process:
            assert "(256, 256)" in process.stdout.readline(), name


def test_the_proxy_gathers_two_cameras(camera, quick):
    with (
        SimulatedCamera(name="second", **quick) as second,
        example("gather.py", output := free_endpoint(), camera.endpoint, second.endpoint),
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        socket.subscribe(b"")
        socket.connect(output)
        names = set()
        wait_until(lambda: names.add(json.loads(socket.recv_multipart()[0])["msg"]) or len(names) == 2)
    assert names == {"spid", "second"}


def test_the_fixture_works_in_a_users_own_project(tmp_path):
    (tmp_path / "test_my_app.py").write_bytes((EXAMPLES / "test_my_app.py").read_bytes())
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 passed" in result.stdout, result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_are_valid(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for settings in re.findall(r"(?s)```toml\n(.*?)```", text):
        assert Config.model_validate(tomllib.loads(settings)) != Config()


def test_every_setting_and_fault_is_documented():
    text = (ROOT / "docs/configuration.md").read_text("utf-8") + (ROOT / "docs/simulator.md").read_text("utf-8")
    schema = Config.model_json_schema()
    names = {name for table in (schema, *schema["$defs"].values()) for name in table.get("properties", ())}
    assert [name for name in names | set(Fault) if not re.search(rf"\b{name}\b", text)] == []
