"""Draws the README's animation: python docs/make_picture.py [FILE]"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw

from spid.core.arrays import Bytes
from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.core.geometry import as_image
from spid.sim.evidence.drawing import pitch_picture
from spid.sim.evidence.gathering import PitchRecord
from spid.sim.stage import demo_scene
from spid.testing.offline import DECISION_S, OfflineCamera

FIRST_S, LAST_S = 4, 10  # of the scene: the second person arrives, and the two change places
CAPTIONS = "The scene", "The mask: dark is coarse or unlit", "The published frame"
SIDE, GAP = 256, 8


def side_by_side(*pictures: Bytes) -> Image.Image:
    page = Image.new("RGB", (len(pictures) * (SIDE + GAP) - GAP, SIDE + 26), "white")
    for n, (caption, picture) in enumerate(zip(CAPTIONS, pictures, strict=True)):
        left = n * (SIDE + GAP)
        page.paste(Image.fromarray(picture), (left, 0))
        ImageDraw.Draw(page).text((left + SIDE // 2, SIDE + 6), caption, "black", anchor="ma", font_size=14)
    return page


shots, durations_ms = [], []
with OfflineCamera(load_config(colour=True), VirtualClock(DECISION_S)) as offline:
    offline.show_scene(scene := demo_scene(colour=True))
    record, shown_s = PitchRecord(offline.simulator), 0.0
    for frame in offline.camera.watch(seconds=LAST_S):
        record.end_frame()
        before_s, shown_s = shown_s, frame.header["scene_time_s"] + frame.header["duration_s"]
        if shown_s > FIRST_S:
            shots.append(
                side_by_side(as_image(scene.picture(0) / 255), pitch_picture(record.pitches()[-1]), frame.image)
            )
            durations_ms.append(round(1000 * (shown_s - before_s)))
path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("scene-mask-frame.webp")
shots[0].save(path, save_all=True, append_images=shots[1:], duration=durations_ms, loop=0, quality=70)
print(f"{path}: {len(shots)} frames, {path.stat().st_size / 1e6:.2f} MB")
