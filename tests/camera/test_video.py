"""The shipped `face` bundle on generated clips, with the simulator's record as the witness."""

import numpy as np
import pytest
from helpers import ROCKET, psnr
from PIL import Image, ImageDraw

from spid.core.clock import VirtualClock
from spid.core.config import load_config
from spid.core.geometry import SQUARE, enlarge, shrink
from spid.sim.cutouts import ASTRONAUT
from spid.sim.evidence.gathering import PitchRecord
from spid.sim.scenes import Animation, as_picture
from spid.testing.offline import DECISION_S, OfflineCamera

ROOM = Image.open(ROCKET).resize(SQUARE.shape).point(lambda grey: 70 + grey * 0.7)


class Drawn(Animation):
    """A scene whose picture is a function of the time."""

    def __init__(self, draw, colour):
        super().__init__(1000)
        self._draw, self._mode = draw, "RGB" if colour else "L"

    def pose(self, moment):
        return moment / self.PICTURES_PER_S

    def draw(self, pose):
        return as_picture(self._draw(pose).convert(self._mode))


def watch(draw, seconds, **settings):
    """Each frame's start, the frame, and the pitches that the mirrors showed in it."""
    with OfflineCamera(config := load_config(runtime={"threads": 1}, **settings), VirtualClock(DECISION_S)) as offline:
        offline.show_scene(Drawn(draw, config.colour))
        record, frames = PitchRecord(offline.simulator), []
        for frame in offline.camera.watch(seconds=seconds):
            record.end_frame()
            frames.append(frame)
    return [(f.header["scene_time_s"], f, own) for f, own in zip(frames, record.pitches(), strict=True)]


def with_person(x, y, face=32, room=ROOM, head_only=False):
    """The picture with the middle of a face here."""
    cutout, picture = ASTRONAUT.cut_out(face), room.copy()
    if head_only:
        cutout = cutout.crop((0, 0, cutout.width, round(1.9 * face)))
    picture.paste(cutout, (round(x - cutout.width / 2), round(y - 1.33 * face)), cutout)
    return picture


def features(x, y, face=32):
    """The cells over the eyes, nose and mouth."""
    return SQUARE.cells_under([np.rint(np.array([x, y, x, y]) + np.array([-1, -1, 1, 1]) * face / 4).astype(int)])


def samples_across(pitches, face=32):
    return face / np.median(np.where(pitches == 0, np.inf, pitches))


def detail(picture):
    """What the cells' means do not show."""
    return picture - enlarge(shrink(picture.astype(float), 8), 8)


@pytest.mark.parametrize("settings", [{}, {"colour": True, "model": "face+plate"}])
def test_a_walker_is_kept_and_their_face_is_not(settings):
    def across(seconds):
        return np.interp(seconds, (1, 3, 4, 6), (-90, 128, 128, 350))

    zones = {"zones": [{"box": (0, 0, 48, 24)}]}
    shots = watch(lambda seconds: with_person(across(seconds), 130), 7.2, privacy=zones, **settings)
    assert np.diff([seconds for seconds, *_ in shots]).max() < 0.125
    assert not any(pitches[:3, :6].any() for *_, pitches in shots)
    covered, gains, mode = [], [], "RGB" if settings else "L"
    for seconds, frame, pitches in shots:
        if 2.3 < seconds < 4.7:
            face = features(x := across(seconds + 0.04), 130)
            assert samples_across(pitches[face]) <= 10
            assert frame.mask.mean() < 0.1
            covered.append(frame.mask[::8, ::8][face].mean())
            body = slice(160, 224), slice(round(x) - 40, round(x) + 24)
            person, room = (np.asarray(own.convert(mode))[body] for own in (with_person(x, 130), ROOM))
            gains.append(psnr(frame.image[body], person) - psnr(room, person))
    assert np.mean(covered) > 0.8
    assert np.mean(gains) > 5, "the body is far more like the truth than the empty room is"
    assert not shots[-1][1].mask[24:].any(), "nothing is left of the patch"


def test_a_head_that_jumps_is_followed():
    """Nothing can foresee a jump in the middle of a tick, so a few ticks measure it, and show some of its detail."""

    def down(seconds):
        return 100 + 64 * (int(max(seconds - 1, 0) / 0.8) % 2)

    wall, samples, shares = Image.new("RGB", SQUARE.shape, (170, 170, 170)), [], []
    for seconds, frame, pitches in watch(lambda seconds: with_person(128, down(seconds), 60, wall, True), 4):
        y = down(seconds + frame.header["duration_s"])
        samples.append(samples_across(pitches[features(128, y, 60)], 60))
        truth = np.asarray(with_person(128, y, 60, wall, True).convert("L"))
        true, shown = (detail(own)[y - 15 : y + 30, 108:148] for own in (truth, frame.image))
        shares.append((true * shown).sum() / (true * true).sum())  # a blend of the cells' means gives 0.18
    assert np.greater(samples, 10).sum() <= 4  # one for each jump
    assert np.mean(shares) < 0.06
    assert max(shares) < 0.25


def test_things_that_move_are_not_masked():
    def draw(seconds):
        pen = ImageDraw.Draw(picture := ROOM.copy())
        for n, (x, y) in enumerate([(20, 30), (180, 40), (30, 140), (170, 150)]):
            x += 18 * max(seconds - 1.5, 0) * (-1) ** n
            pen.rectangle((x, y, x + 40, y + 52), (150 + 20 * n,) * 3)
        return picture

    assert np.mean([frame.mask.mean() for seconds, frame, _ in watch(draw, 4) if seconds > 1.5]) < 0.01


def test_a_lamp_a_bump_or_another_scene_never_stops_the_stream():
    scenes = [ROOM.point(lambda grey: grey * 0.3), ROOM, ROOM.rotate(3), ROOM.transpose(Image.Transpose.ROTATE_90)]
    shots = watch(lambda seconds: scenes[min(int(seconds / 1.5), 3)], 6)
    assert np.diff([seconds for seconds, *_ in shots]).max() < 0.3
    for number, scene in enumerate(scenes):
        last = [frame for seconds, frame, _ in shots if seconds < 1.5 * number + 1.4][-1]
        assert psnr(last.image, np.asarray(scene.convert("L"))) > 25
