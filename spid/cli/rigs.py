"""The commands that set a rig up."""

import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spid.cli.common import Colour, ConfigFile, Json, Model, Rig, printable, refuse_without_sim, report
from spid.core.clock import VirtualClock
from spid.core.config import Config, RigName, load_config
from spid.core.errors import InputError
from spid.core.files import write_whole
from spid.service.system import forbid_core_dumps

if TYPE_CHECKING:
    from spid.sim.scenes import Scene
    from spid.sim.simulator import Simulator

app = typer.Typer()
Sim = Annotated[bool, typer.Option("--sim", help="Use the simulated rig.")]
SceneFile = Annotated[Path | None, typer.Argument(metavar="SCENE", help="What it looks at. Default: a white target.")]


def _simulate(config: Config, sim: bool, path: Path | None, rig: RigName | None) -> tuple[Simulator, Scene] | None:
    forbid_core_dumps()
    if not sim:
        refuse_without_sim(rig=rig)
        if path:
            raise InputError("a scene needs the simulated rig; put --sim before it")
        return None
    from spid.sim.scenes import open_scene, scene_files, white_target
    from spid.sim.simulator import Simulator

    simulator = Simulator(config, VirtualClock())
    view = config.colour, simulator.config.geometry
    return simulator, open_scene(scene_files([path])[0], *view) if path else white_target(*view)


@app.command()
def doctor(
    scene: SceneFile = None,
    sim: Sim = False,
    config: ConfigFile = None,
    model: Model = None,
    colour: Colour = None,
    rig: Rig = None,
    as_json: Json = False,
) -> None:
    """Check the model, the devices, the wiring and the mask, and say how to mend what fails."""
    from spid.camera.doctor import Doctor

    settings = load_config(config, model=model, colour=colour, rig=rig)
    examiner = Doctor(settings, None)
    if simulated := _simulate(settings, sim, scene, rig):
        simulator, view = simulated
        simulator.start_planned_faults()
        examiner = Doctor(simulator.config, simulator.vendors, lambda: simulator.show_scene(view))
    checks = []
    for check in examiner.checks():
        checks.append(check)
        if not as_json:
            print(f"{check.verdict:8} {check.name:12} {printable(check.detail)}", flush=True)
    passed = all(check.verdict != "failed" for check in checks)
    if as_json:
        report({"ok": passed, "checks": [asdict(check) for check in checks]}, as_json)
    raise typer.Exit(not passed)


@app.command()
def calibrate(
    scene: SceneFile = None,
    sim: Sim = False,
    blank: Annotated[bool, typer.Option("--blank", help="A blank white target fills the view; do not ask.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the file that the camera reads.")] = None,
    config: ConfigFile = None,
    colour: Colour = None,
    rig: Rig = None,
    as_json: Json = False,
) -> None:
    """Measure the timing, lag, noise and flat field against a blank white target, and draw a report."""
    from spid.camera.assembly import make_calibrator
    from spid.camera.calibration_report import draw_report, in_words, summarise
    from spid.core.files import make_folder
    from spid.core.images import image_bytes
    from spid.core.rig import Library
    from spid_drivers.calibration_file import calibration_path, refuse_to_replace_real
    from spid_drivers.devices import Devices, Vendors, with_dmd_format

    settings = load_config(config, colour=colour, rig=rig)
    path = out or calibration_path(settings, simulated=sim)
    if simulated := _simulate(settings, sim, scene, rig):
        simulator, view = simulated
        simulator.show_scene(view)
        settings, vendors = simulator.config, simulator.vendors
        refuse_to_replace_real(path)
    else:
        vendors = Vendors.real(settings)
        question = "Does a blank white target, lit as the scene will be, fill the view?"
        if not blank and not (sys.stdin.isatty() and typer.confirm(question, err=True)):
            raise InputError(
                "calibration needs a blank white target that fills the view; put one there, and add --blank"
            )
    make_folder(path.parent)
    settings = with_dmd_format(settings, vendors.alp)
    with closing(Devices(vendors, settings, Library())) as devices:
        devices.connect()
        calibrator = make_calibrator(devices, settings)
        calibration = calibrator.run()
    picture = path.with_name(f"{path.stem}-report.png")
    write_whole(path, calibration.model_dump_json(indent=2).encode() + b"\n")
    summary = summarise(calibration, calibrator.findings, settings.calibration)
    write_whole(picture, image_bytes(draw_report(calibration, calibrator.findings, summary)))
    if as_json:
        report(summary | {"file": str(path), "report": str(picture)}, as_json)
        return
    verdict, figures = in_words(summary)
    print(*verdict, "", *figures, "", *map(printable, (f"Saved as {path}", f"Its report is {picture}")), sep="\n")


@app.command("install-service")
def install_service(
    root: Annotated[Path, typer.Option(metavar="DIR", help="Write under this folder instead.")] = Path("/"),
) -> None:
    """Write the systemd units, the sysusers and udev rules, and a first configuration."""
    from spid.service.install import install

    for path in install(root):
        print(printable(str(path)))
