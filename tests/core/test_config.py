from pathlib import Path

import pytest

from spid.core.config import Config, load_config
from spid.core.errors import InputError
from spid_drivers.calibration import load_calibration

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


def test_files_of_the_first_release_still_open():
    config = load_config(Path(__file__).parents[1] / "stored" / "spid-1.toml")
    calibration = load_calibration(config, simulated=True)
    assert (config.name, config.privacy.zones[0].box, config.daq.reference) == ("entrance", (192, 0, 256, 96), "ai3")
    assert (calibration.timing.pattern_us, calibration.reference.input) == (1060, "ai3")
    assert calibration.detectors[0].flat_field()[0, 0] == pytest.approx(0.6, abs=0.02)
