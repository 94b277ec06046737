"""Rules of the layout that `lint-imports` cannot state, since they are about calls."""

import ast
import dataclasses
from pathlib import Path

import pytest

from spid.core.tuning import Tuning

ROOT = Path(__file__).parents[1]
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8"))
    for folder in ("spid", "drivers", "tools")
    for path in (ROOT / folder).rglob("*.py")
}


def nodes(kind):
    return [(name, node) for name, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)]


CALLS = [(name, f".{ast.unparse(node.func)}") for name, node in nodes(ast.Call)]


@pytest.mark.parametrize(
    ("callee", "callers"),
    [
        ("Frame", ["spid/client/wire.py"]),
        ("make_frame", ["spid/privacy/redaction.py"]),
        ("make_prediction", ["spid/privacy/redaction.py"]),
        ("FrameRecord", ["spid/privacy/gate.py"]),
        ("MaskGuard", ["spid/privacy/gate.py"]),
        ("DeviceRig", ["spid/camera/assembly.py"]),
        ("rig.start", ["spid/privacy/mask.py"]),
        ("rig.set_mask", ["spid/privacy/mask.py"]),
        ("dmd.start", ["drivers/spid_drivers/player.py"]),
        ("dmd.set_mask", ["drivers/spid_drivers/player.py"]),
    ],
)
def test_only_the_gate_lights_the_rig_and_only_redaction_makes_frames(callee, callers):
    assert sorted({name for name, called in CALLS if called.endswith(f".{callee}")}) == callers


def test_no_policy_reaches_behind_its_access():
    private = [
        (name, ast.unparse(node))
        for name, node in nodes(ast.Attribute)
        if name.startswith("spid/policies") and node.attr.startswith("_") and ast.unparse(node.value) != "self"
    ]
    assert private == []


def test_every_tuned_number_is_used():
    used = {node.attr for _, node in nodes(ast.Attribute) if ast.unparse(node.value) == "TUNING"}
    assert used == {field.name for field in dataclasses.fields(Tuning)}
