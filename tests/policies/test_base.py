import re
from pathlib import Path

from helpers import ASTRONAUT, psnr

from spid.sim.scenes import open_scene


def test_the_policy_in_the_docs_takes_a_frame_and_hides_the_face():
    (code,) = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs/code.md").read_text("utf-8"))
    exec(code, names := {})
    frame, truth = names["frame"], open_scene(ASTRONAUT, colour=False).pixels[0]
    assert frame.header["anonymized"]
    assert frame.mask[52:72, 104:122].all()
    assert psnr(frame.image[128:], truth[128:]) > 20
