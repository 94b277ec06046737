"""Scene files as people save them."""

import av
import numpy as np
import pytest
from helpers import COFFEE, psnr
from PIL import Image

from spid.core.errors import InputError
from spid.sim.scenes import open_scene, scene_files

PHOTO = Image.open(COFFEE).crop((0, 50, 400, 350))
GREY = PHOTO.convert("L")


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.rotate(90, expand=True).save(path, exif=exif, quality=98)


SAVERS = {
    "turned.JPG": (turned, 38),
    "turned.png": (turned, None),
    "palette.png": (lambda path: PHOTO.quantize().save(path), 33),
    "alpha.png": (lambda path: PHOTO.convert("RGBA").save(path), None),
    "grey alpha.png": (lambda path: GREY.convert("LA").save(path), 45),
    "16 bits.png": (lambda path: Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257).save(path), 45),
    "16 bits.TIFF": (lambda path: Image.fromarray((np.asarray(GREY).astype(int) * 257).astype(">u2")).save(path), 45),
    "cmyk.jpeg": (lambda path: PHOTO.convert("CMYK").save(path, quality=98), 38),
    "фото $1 [a].WebP": (lambda path: PHOTO.save(path, lossless=True), None),
    "really a png.jpg": (lambda path: PHOTO.save(path, "PNG"), None),
    "no suffix": (lambda path: PHOTO.save(path, "BMP"), None),
}


@pytest.mark.parametrize("name", SAVERS)
def test_the_same_scene_however_it_is_saved(tmp_path, name):
    save, least_db = SAVERS[name]
    save(tmp_path / name)
    PHOTO.save(tmp_path / "clean.png")
    found, clean = (open_scene(tmp_path / file, False).pixels for file in (name, "clean.png"))
    assert np.array_equal(found, clean) or psnr(found, clean) > least_db


def test_a_scene_is_centre_cropped_and_grey_is_luma(tmp_path):
    wide = np.zeros((100, 300, 3), np.uint8)
    wide[:, 90:210] = (200, 100, 50)
    Image.fromarray(wide).save(tmp_path / "wide.png")
    assert (open_scene(tmp_path / "wide.png", False).pixels == round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)).all()


def test_a_video_from_a_phone_is_turned_upright(tmp_path):
    with av.open(tmp_path / "phone.MOV", "w", "mov") as movie:
        stream = movie.add_stream("libx264", 25, width=300, height=400, options={"crf": "5"})
        stream.set_display_rotation(-90)
        movie.mux(stream.encode(av.VideoFrame.from_image(PHOTO.rotate(90, expand=True))) + stream.encode())
    PHOTO.save(tmp_path / "clean.png")
    video = open_scene(tmp_path / "phone.MOV", False)
    assert psnr(video.picture(0), open_scene(tmp_path / "clean.png", False).pixels) > 35
    video.close()


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda path: path.write_bytes(COFFEE.read_bytes()[:9000]), "cut short"),
        (lambda path: path.write_bytes(b""), "not an image or video"),
        (lambda path: path.write_text("#EXTM3U\n#EXTINF:1,\nother.ts\n"), "not an image or video"),
        (lambda path: Image.new("1", (9000, 9000)).save(path), "megapixels"),
        (lambda path: Image.new("1", (20_000, 20_000)).save(path), "megapixels"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, save, words):
    save(tmp_path / "bad.png")
    with pytest.raises(InputError, match=f"bad.png: .*{words}"):
        open_scene(tmp_path / "bad.png", False)


def test_a_folder_gives_its_pictures_in_order_without_the_clutter(tmp_path):
    for name in ("Thumbs.db", "._b.JPG", "notes.txt"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="holds no image"):
        scene_files([tmp_path])
    for name in ("b.JPG", "a.mp4"):
        (tmp_path / name).touch()
    assert [path.name for path in scene_files([tmp_path])] == ["a.mp4", "b.JPG"]
