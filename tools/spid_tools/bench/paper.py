"""Times the paper's binary method as published: full-size networks, and fresh patterns that are masked on the host."""

import tempfile
from pathlib import Path

import torch

from spid.bundles.loading import write_bundle
from spid.core.config import Config
from spid_tools.bench.interfaces import Figures, through_capture
from spid_tools.bench.video import with_host_work
from spid_tools.train.paper_lessons import PaperNetworks
from spid_tools.train.paper_networks import AdmmCsNet, PaperApg
from spid_tools.train.paper_recipe import PRESETS, paper_bundle

_RATE = 0.5  # at which the paper reaches its 31.64 dB


def paper_method(config: Config, scene: Path) -> Figures:
    """One frame on the same rig. The networks are untrained and mask nothing, for their time is the same either way.

    The method measures everything afresh, so this is also its time for each frame of a video.
    """
    torch.manual_seed(0)
    preset = PRESETS["full"]
    networks = PaperNetworks(PaperApg(preset.width, preset.side), AdmmCsNet(*preset.reconstructor))
    rig = config.model_dump(exclude_unset=True, include={"colour", "rig", "runtime", "daq", "calibration"})
    rig["simulation"] = config.simulation.model_dump(exclude_unset=True) | {"hardware_mask": False}
    rig["runtime"] = rig.get("runtime", {}) | {"model_timeout_s": 20}
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(Path(folder), *paper_bundle("paper-full", networks))
        settings = rig | {"model": folder, "rate": _RATE, "paper": {"binary": True, "fresh": True}}
        figures, _ = through_capture(Config.model_validate(settings), [scene], 1)
    frame_s, showing_s = figures["serial_frame_s"], figures["patterns"] * figures["pattern_us"] * 1e-6
    return {
        "frame_s": frame_s,
        "frames_a_second": 1 / frame_s,
        "longest_gap_s": frame_s,
        "idle_share": 1 - showing_s / frame_s,
        "patterns": figures["patterns"],
    } | with_host_work(figures)
