"""Draws the README's picture: python docs/make_picture.py"""

from pathlib import Path

from PIL import Image, ImageDraw

from spid.core.config import load_config
from spid.sim.evidence.drawing import pitch_picture
from spid.sim.scenes import demo_folder, open_scene
from spid.testing.offline import OfflineCamera

with OfflineCamera(load_config(colour=True)) as offline:
    offline.show_scene(scene := open_scene(demo_folder() / "1-astronaut.jpg", colour=True))
    evidence, frame = offline.gather_evidence(), offline.take()
panels = {
    "The scene": scene.pixels.transpose(1, 2, 0).astype("uint8"),
    "The mask: orange is held coarse": pitch_picture(evidence.pitches()),
    "The published frame": frame.image,
}
page = Image.new("RGB", (3 * 264 - 8, 282), "white")
for n, (caption, picture) in enumerate(panels.items()):
    page.paste(Image.fromarray(picture), (264 * n, 0))
    ImageDraw.Draw(page).text((264 * n + 128, 262), caption, "black", anchor="ma", font_size=14)
page.save(Path(__file__).with_name("scene-mask-frame.png"), optimize=True)
