import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spid.core.config import Config, load_config, model_parts, with_options
from spid.core.errors import InputError

TEXT = 'name = "café"\nrate = 0.5\nmodel = "mine"\n[[privacy.zones]]\nbox = [0, 8, 16, 256]\n'


def test_an_empty_file_is_valid_and_safe(tmp_path):
    (path := tmp_path / "spid.toml").touch()
    config = load_config(path)
    assert config == Config()
    assert (config.model, config.web.port, config.endpoint) == ("face", None, None)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_options_win_over_the_file_and_paths_start_from_it(tmp_path, encoding, newline):
    (path := tmp_path / "spid.toml").write_text(TEXT, encoding, newline=newline)
    config = load_config(path, rate=0.1, colour=None)
    assert (config.name, config.rate, config.colour, config.model) == ("café", 0.1, False, str(tmp_path / "mine"))
    assert config.privacy.zones[0].box == (0, 8, 16, 256)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"rat = 0.5", "rat: unknown setting"),
        (b"[[privacy.zone]]\nbox = [0, 0, 8, 8]", "privacy.zone: unknown setting"),
        (b"[[privacy.zones]]\nbox = [8, 0, 8, 8]", "x1 < x2"),
        (b"[[privacy.zones]]\nbox = [0, 0, 300, 8]", "<= 256"),
        (b"[[privacy.zones]]\nbox = [0, 0, 256, 256]", "nothing to capture"),
        (b"rate = nan", "rate"),
        (b"rate = true", "rate"),
        (b"rate = 2", "less than or equal to 1"),
        (b"rate = ", "syntax"),
        (b'[daq]\nreference = "ai0"', "input of its own"),
        (b'[web]\nhost = "192.0.2.1"', "loopback"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 2_000_000, "limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(tmp_path, data, words):
    (path := tmp_path / "spid.toml").write_bytes(data)
    with pytest.raises(InputError, match=words):
        load_config(path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"size": 512}, "768 rows"),
        ({"size": 100}, "whole pixels"),
        ({"size": 0}, "whole pixels"),
        ({"size": 64, "rate": 0.1}, "raise the rate"),
        ({"size": 64, "privacy": {"zones": [{"box": [0, 0, 65, 8]}]}}, "<= 64"),
    ],
)
def test_a_size_that_cannot_work_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        load_config(**settings)


sizes = st.integers(2, 8).map(lambda cell: 32 * cell)


@given(sizes, sizes, st.lists(st.integers(0, 30), min_size=4, max_size=4))
def test_a_zone_stays_on_its_mirrors_at_any_size(drawn_at, size, numbers):
    x, y, width, height = (number * drawn_at // 64 for number in numbers)
    config = load_config(size=drawn_at, privacy={"zones": [{"box": [x, y, x + width + 1, y + height + 1]}]})
    resized = with_options(config, size=size)
    assert resized.size == size
    assert np.array_equal(resized.zoned, config.zoned)


def test_an_option_loosens_nothing_that_it_does_not_name(tmp_path):
    (path := tmp_path / "spid.toml").write_text(TEXT, "utf-8")
    config = load_config(path, size=128, privacy={"strictness": 2})
    assert (config.privacy.zones[0].box, config.privacy.strictness) == ((0, 4, 8, 128), 2)


def test_a_folder_without_a_manifest_is_no_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("face+plate", "face"):
        (tmp_path / name).mkdir()
    assert model_parts(load_config(model="face+plate").model) == ["face", "plate"]
