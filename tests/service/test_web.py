"""The web server, and the live page in a real browser."""

import json
import os
import re
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import cv2
import pytest
from helpers import COFFEE, psnr, spid, wait_until
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver

from spid import Subscriber
from spid.testing import SimulatedCamera


def get(camera, path, method="GET", body=None, **headers):
    with closing(HTTPConnection(urlsplit(camera.page).netloc, timeout=30)) as link:
        link.request(method, path, body, headers)
        response = link.getresponse()
        return response.status, response.read().decode()


def test_health_and_metrics_follow_the_camera(camera):
    assert get(camera, "/health")[0] == 200
    camera.inject("glare", for_s=1000)
    wait_until(lambda: get(camera, "/health")[0] == 503)
    families = text_string_to_metric_families(get(camera, "/metrics")[1])
    samples = {(s.name, s.labels.get("cause")): s.value for family in families for s in family.samples}
    assert samples["spid_frames_total", None] >= 1
    assert samples["spid_dropped_frames_total", "clipping"] >= 1
    assert samples["spid_healthy", None] == 0


def test_opencv_opens_the_mjpeg_stream(camera):
    video = cv2.VideoCapture(f"{camera.page}stream.mjpg")
    ok, picture = video.read()
    video.release()
    with Subscriber(camera.endpoint) as frames:
        assert ok
        assert psnr(picture[..., 0], frames.receive(30).image) > 25


def test_only_the_demo_shows_the_true_scene(camera):
    reply = json.loads(get(camera, "/live")[1])
    assert reply["image"].startswith("data:image/png")
    assert reply["explanation"] is None


def test_the_host_header_is_checked(quick):
    with SimulatedCamera(COFFEE, web={"port": 0, "names": ["camera.example"]}, **quick) as camera:
        hosts = {
            "localhost:80": 200,
            "[::1]:80": 200,
            "Camera.Example": 200,
            "evil.example": 403,
            "127.0.0.1.evil.example": 403,
        }
        assert {host: get(camera, "/", Host=host)[0] for host in hosts} == hosts
        assert get(camera, "/stream.mjpg", Host="evil.example")[0] == 403


def test_bad_and_flooding_requests_are_refused_and_capture_goes_on(camera, mocker):
    address, before = ("127.0.0.1", urlsplit(camera.page).port), camera.command("status")["frames"]
    assert get(camera, "/", "POST", b"x" * 1000)[0] == 413
    assert get(camera, "/", "DELETE")[0] == 405
    assert get(camera, "/../../etc/passwd")[0] == 404
    assert get(camera, "/" + "a" * 20_000)[0] == 400
    with socket.create_connection(address) as link:
        link.sendall(b"\x00\xff nonsense\r\n\r\n")
        assert b" 400 " in link.recv(999)
    with socket.create_connection(address) as link, link.makefile("rb") as replies:
        link.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" * 600)
        assert any(b" 429 " in line for line in replies)
    mocker.patch("spid.service.web._MOST_CONNECTIONS", 20)
    with ExitStack() as stack:
        links = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(40)]
        assert {link.recv(12) for link in links} == {b"", b"HTTP/1.1 503"}  # the silent ones are hung up on

    def healthy():
        with suppress(OSError):
            return get(camera, "/health")[0] == 200

    wait_until(healthy)
    status = camera.command("status")
    assert status["frames"] > before
    assert sum(status["drops"].values()) == 0


@pytest.fixture
def browser(program):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


def test_the_demo_page_in_a_browser(tmp_path, start, browser, stand_in):
    name = "<img src=x onerror=alert(1)>"
    (config := tmp_path / "spid.toml").write_text(f'name = "{name}"')
    demo = start("demo", "--port", 0, "--config", config, "--model", stand_in, "--rig", "ideal", "--rate", 0.1)
    browser.get(demo.stdout.readline().split()[2])

    def page(expression):
        return browser.execute_script(f"return {expression}")

    wait_until(lambda: page("$('state').textContent == 'live' && $('scene').naturalWidth && $('frame').naturalWidth"))
    assert page("$('name').textContent") == name
    assert page("$('rounds').children.length") >= 1
    alphas = [page(f"$('mask').getContext('2d').getImageData({x}, 12, 1, 1).data[3]") for x in (6, 13, 30)]
    assert [alpha > 0 for alpha in alphas] == [True, True, False]  # people who pass may widen the mask
    assert "Frame rate" in page("$('facts').textContent")
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []

    assert spid("pause").returncode == 0
    wait_until(lambda: page("$('state').textContent") == "paused")
    assert page("[...document.querySelectorAll('img')].filter(image => image.src).length") == 0
    assert spid("resume").returncode == 0
    wait_until(lambda: page("$('state').textContent == 'live' && $('scene').naturalWidth && $('frame').naturalWidth"))
    demo.kill()
    wait_until(lambda: page("$('state').textContent") == "unreachable")
    assert page("$('notice').checkVisibility() && $('notice').textContent").startswith("Stale")


@pytest.mark.parametrize(
    ("model", "on_the_page", "in_the_line"),
    [
        ("face+plate", "face, plate", r"hides face and plate, \d+% masked\n"),
        ("plate", "plate; NOT anonymized", r"hides plate, \d+% masked, NOT anonymized\n"),
        ("none", "nothing; NOT anonymized", r"hides nothing, 0% masked, NOT anonymized\n"),
    ],
)
def test_the_page_and_watch_say_what_is_hidden(browser, model, on_the_page, in_the_line):
    hidden = "return [...$('facts').children].find(term => term.textContent == 'Hidden')?.nextSibling.textContent"
    with SimulatedCamera(COFFEE, model=model, rig="ideal", rate=0.03, web={"port": 0}) as camera:
        browser.get(camera.page)
        assert wait_until(lambda: browser.execute_script(hidden)) == on_the_page
        assert re.search(in_the_line, spid("watch", "--endpoint", camera.endpoint, "--frames", 1).stdout)


def test_the_page_shows_predictions(browser):
    with SimulatedCamera(COFFEE, model="smile", web={"port": 0}) as camera:
        browser.get(camera.page)
        assert wait_until(lambda: browser.execute_script("return $('predictions').textContent")).startswith("smiling: ")
        assert not browser.execute_script("return $('caption').checkVisibility()")
        assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
