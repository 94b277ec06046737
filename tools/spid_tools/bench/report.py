"""Runs the benchmarks, and gathers their figures."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from spid.bundles.loading import first_manifest, is_task
from spid.bundles.manifests import LadderManifest
from spid.core.config import Config, with_options
from spid.core.progress import progress
from spid.sim.scenes import demo_folder, open_scene, scene_files
from spid_tools.bench.interfaces import Figures, through_capture, through_client, through_daemon, through_process
from spid_tools.bench.video import through_video
from spid_tools.clips import write_moving_clip

_SMALL = 64


def _rounded(figures: Figures) -> Figures:
    return {name: round(float(value), 3) for name, value in figures.items()}


def _every_interface(config: Config, files: list[Path], frames: int) -> Figures:
    figures, frame = through_capture(config, files, frames)
    afresh = with_options(config, video={"max_age_s": 0})
    return _rounded(
        figures | through_daemon(afresh, files, frames) | through_process(config, files) | through_client(frame)
    )


def _is_video(path: Path) -> bool:
    with closing(open_scene(path, colour=False)) as scene:
        return not scene.is_still


def _variants(config: Config) -> dict[str, Config]:
    """The other colour mode, and the other end of the sizes."""
    other = config.model_copy(update={"colour": not config.colour})
    variants = {} if config.calibration.file else {"colour" if other.colour else "grey": other}
    size = _SMALL if config.size > _SMALL else config.geometry.shape[1]
    if isinstance(first_manifest(config.model), LadderManifest) and not config.privacy.zones:
        variants[f"size_{size}"] = config.model_copy(update={"size": size, "rate": max(config.rate, 0.25)})
    return variants


def _watch_videos(config: Config, videos: list[Path] | None, seconds: float) -> dict[str, Figures]:
    """By name. `None` is the demo's scene."""
    with tempfile.TemporaryDirectory() as folder:
        if videos is None:
            write_moving_clip(demo := Path(folder, "demo.mkv"))
            videos = [demo]
        return {path.name: through_video(config, path, seconds) for path in progress(videos, "Watching videos")}


def run_bench(
    config: Config, scenes: Sequence[Path] | None, frames: int, seconds: float, only: bool
) -> dict[str, object]:
    """The configuration's figures. Unless `only`, also those of its variants and of the paper's method."""
    files = scene_files(scenes or [demo_folder()])
    videos = [path for path in files if _is_video(path)]
    stills = [path for path in files if path not in videos] or scene_files([demo_folder()])
    own = _every_interface(config, stills, frames)
    watched = {} if is_task(config.model) else _watch_videos(config, videos if scenes else None, seconds)
    results: dict[str, object] = {"rig": f"{config.rig} (modelled)", **own}
    results |= {f"video {name}": _rounded(figures) for name, figures in watched.items()}
    if only:
        return results
    results["variants"] = {name: _every_interface(other, stills, frames) for name, other in _variants(config).items()}
    if not all(map(find_spec, ("torch", "onnxscript"))):
        return results | {"paper": 'not run; it needs the "train" extra'}
    from spid_tools.bench.paper import paper_method

    paper = paper_method(config, stills[0])
    ratios = {"frame": paper["frame_s"] / own["daemon_frame_s"], "work": paper["work_ms"] / own["work_ms"]}
    for name, figures in watched.items():
        ratios[f"tick {name}"] = figures["frames_a_second"] / paper["frames_a_second"]
        ratios[f"tick_work {name}"] = paper["work_ms"] / figures["work_ms"]
    return results | {"paper": _rounded(paper), "times_faster_than_paper": _rounded(ratios)}
