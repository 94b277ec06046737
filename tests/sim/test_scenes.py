"""Scene files as people save them."""

from contextlib import closing
from itertools import product
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import COFFEE, offline_camera, psnr, spid
from PIL import Image
from structlog.testing import capture_logs

from spid.core.errors import InputError
from spid.sim.scenes import Still, open_scene, scene_files
from spid.testing import free_endpoint

PHOTO = Image.open(COFFEE).crop((0, 50, 400, 350))
GREY = PHOTO.convert("L")


def turned(path, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.rotate(90, expand=True).save(path, exif=exif.tobytes(), quality=98, **options)


SAVERS = {
    "turned.JPG": (turned, 38),
    "turned.png": (turned, None),
    "tiled.heic": (lambda path: PHOTO.save(path, quality=98, tile_size=256), 38),
    "turned and tiled.HEIC": (lambda path: turned(path, tile_size=256), 38),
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


def save_clip(path, images, kind=None, matrix=None, options=None):
    with av.open(path, "w", kind, options=options) as movie:
        stream = movie.add_stream("libx264", 25, width=images[0].width, height=images[0].height, options={"crf": "5"})
        stream.set_display_matrix(matrix)
        for image in images:
            movie.mux(stream.encode(av.VideoFrame.from_image(image)))
        movie.mux(stream.encode())
    return path


@pytest.mark.parametrize(("swapped", "across", "down"), list(product((False, True), (1, -1), (1, -1))))
def test_a_video_is_shown_as_its_display_matrix_says(tmp_path, swapped, across, down):
    """The matrix puts a stored (p, q) at (a p + c q, b p + d q)."""
    a, b, c, d = (0, down, across, 0) if swapped else (across, 0, 0, down)
    stored = np.asarray(PHOTO)[::down, ::across]
    image = Image.fromarray(stored.swapaxes(0, 1) if swapped else stored)
    save_clip(tmp_path / "phone.MOV", [image], "mov", [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30])
    with closing(open_scene(tmp_path / "phone.MOV", False)) as video:
        assert psnr(video.picture(0), Still(PHOTO, False).pixels) > 35


def fade(path, first=20):
    """Two seconds in which the grey rises by 4 a frame. Noise gives each frame some bytes."""
    rng = np.random.default_rng(0)
    images = [
        Image.fromarray(rng.integers(-9, 10, (64, 64)).astype(np.uint8) + np.uint8(first + 4 * n)) for n in range(50)
    ]
    return save_clip(path, images, options={"movflags": "faststart"} if path.suffix == ".mp4" else None)


def greys(video, seconds):
    return np.array([video.picture(moment).mean() for moment in video.moments(np.asarray(seconds))])


def cut_off(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv"])
@pytest.mark.parametrize("share", [0.31, 0.62])
def test_a_video_that_is_cut_off_loops_over_the_frames_that_are_there(tmp_path, suffix, share):
    with closing(open_scene(cut_off(fade(tmp_path / f"clip.{suffix}"), share), False)) as video:
        seen = greys(video, np.arange(0.02, 4, 0.04))
    assert seen[:10] == pytest.approx(20 + 4 * np.arange(10), abs=3)
    assert seen.max() == pytest.approx(20 + 200 * share, abs=25)
    assert seen[50:].min() == seen[0]


def test_a_video_plays_on_after_damage_in_its_middle(tmp_path):
    data = bytearray(fade(path := tmp_path / "clip.mp4").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 9000] = b"\xff" * 9000
    path.write_bytes(data)
    with closing(open_scene(path, False)) as video, capture_logs() as logs:
        assert greys(video, np.arange(0.02, 4, 0.04)).max() > 190
    assert [entry["file"] for entry in logs] == [str(path)]


def test_the_daemon_plays_a_video_that_is_cut_off(tmp_path, stand_in):
    options = "--model", stand_in, "--rate", 0.03, "--rig", "ideal", "--endpoint", free_endpoint(), "--frames", 4
    result = spid("run", "--sim", cut_off(fade(tmp_path / "clip.mp4"), 0.15), *options)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("cut short") == 1


def test_a_video_that_is_replaced_plays_from_the_next_loop(tmp_path):
    with closing(open_scene(fade(tmp_path / "clip.mp4"), False)) as video:
        fade(tmp_path / "new.mp4", first=40).replace(tmp_path / "clip.mp4")
        assert greys(video, [1.02, 3.02]) == pytest.approx([120, 140], abs=3)


@pytest.mark.parametrize(
    ("spoil", "words"), [(Path.unlink, "No such file"), (lambda path: path.write_bytes(b"?"), "not an image or video")]
)
def test_a_video_that_is_lost_while_it_loops_gives_one_error(tmp_path, stand_in, spoil, words):
    with offline_camera(stand_in, rate=0.03) as rig:
        rig.show_scene(open_scene(path := fade(tmp_path / "clip.mp4"), False))
        spoil(path)
        rig.simulator.clock.sleep(2)
        with pytest.raises(InputError, match=f"clip.mp4: {words}"):
            rig.take()
        assert rig.simulator.board.is_dark
    assert rig.simulator.alp.device is None


def cut_heic(path):
    PHOTO.save(path, "HEIF", tile_size=256)
    cut_off(path, 0.7)


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda path: path.write_bytes(COFFEE.read_bytes()[:9000]), "cut short"),
        (cut_heic, "cut short"),
        (lambda path: PHOTO.save(path, "TIFF", tiffinfo={254: 1}), "only a preview"),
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


def test_no_picture_in_a_folder_is_passed_over_in_silence(tmp_path):
    for name in ("a.heic", "b.odd", "c", "d.txt", ".hidden.png", "a.thm"):
        PHOTO.save(tmp_path / name, "HEIF" if name == "a.heic" else "PNG")
    for name in ("e.3gp", "f.insv"):
        save_clip(tmp_path / name, [PHOTO], "mp4")
    PHOTO.save(tmp_path / "unknown format.pcx")
    (tmp_path / "more").mkdir()
    (tmp_path / "lost.jpg").symlink_to("nowhere")
    for name in ("a.json", "b.TXT", "a.AAE", "Thumbs.db", "desktop.ini", ".DS_Store", "._a.heic"):
        (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(5000))
    with capture_logs() as logs:
        assert [path.name for path in scene_files([tmp_path])] == ["a.heic", "b.odd", "c", "d.txt", "e.3gp", "f.insv"]
    named = {Path(entry["file"]).name for entry in logs}
    assert named == {".hidden.png", "a.thm", "unknown format.pcx", "more", "lost.jpg"}
