"""The docs' examples run, and their links and settings exist."""

import json
import re
import select
import subprocess
import sys
import time
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import zmq
from helpers import wait_until

from spid.client.wire import make_frame
from spid.core.config import Config, Fault
from spid.service.publisher import Publisher
from spid.testing import SimulatedCamera, free_endpoint

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("models/*/*.md")]
EXAMPLES = ROOT / "docs/examples"


@contextmanager
def example(name, *arguments):
    with subprocess.Popen(
        [sys.executable, "-u", EXAMPLES / name, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_each_subscriber_example_gets_frames(camera):
    for name in ("blocking.py", "with_asyncio.py", "with_pyzmq.py", "with_imagezmq.py", "detect_people.py"):
        with example(name, camera.endpoint) as process:
            assert "(256, 256)" in process.stdout.readline(), name


@pytest.mark.parametrize(("name", "blue"), [("with_pyzmq.py", 2), ("with_imagezmq.py", 0)])
def test_a_slow_program_built_on_an_example_gets_the_newest_frame_in_its_librarys_colours(tmp_path, name, blue):
    """Its work is to wait for a line, and each frame's number is its blue."""
    text = (EXAMPLES / name).read_text() + f"    print('blue', image[0, 0, {blue}]); input()\n"
    (tmp_path / name).write_text(text)

    def send(number):
        image = np.full((32, 32, 3), (255, 255, number), np.uint8)
        publisher.send(make_frame(image, np.eye(32, dtype=bool), msg="spid", seq=number))

    def work():
        return next(int(line.split()[1]) for line in process.stdout if line.startswith("blue"))

    with (
        closing(Publisher(endpoint := free_endpoint(), None)) as publisher,
        example(tmp_path / name, endpoint) as process,
    ):
        wait_until(lambda: send(0) or select.select([process.stdout], [], [], 0)[0])
        assert work() == 0
        for number in range(1, 101):
            send(number)
            time.sleep(0.01)
        print(file=process.stdin, flush=True)
        assert work() > 50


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


def test_the_examples_use_only_documented_names():
    imports = {module for path in EXAMPLES.glob("*.py") for module in re.findall(r"from (spid\S*)", path.read_text())}
    assert imports <= {"spid", "spid.testing"}
