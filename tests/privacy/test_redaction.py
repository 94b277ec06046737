import numpy as np
import pytest
from small_rig import EVERY_CELL, LADDER, VIEW, cells, small_config

from spid.bundles.loading import Bundle
from spid.bundles.manifests import AdmmStage, PaperManifest, TaskManifest
from spid.core.errors import CaptureError, Cause
from spid.core.geometry import CELL, enlarge, shrink
from spid.privacy.limits import Outcome
from spid.privacy.redaction import FrameRecord, redact

NO_CELL = ~EVERY_CELL
FILLED, BLURRED = cells(5, slice(6)), cells(5, slice(6, 16)) | cells(6)
PAPER = PaperManifest(version=1, name="paper", targets=["face"], stages=[AdmmStage()], networks={})


def ladder(name, targets):
    return LADDER.model_copy(update={"name": name, "targets": targets})


def task(auc):
    experiment = {"labels": ["yes", "no", "over"], "wanted": "a", "sensitive": "b", "analyser": "c"}
    return TaskManifest(
        version=1, name="face", optics="free-form", patterns=2, evidence_auc=auc, networks={}, **experiment
    )


def frame_of(content, filled=NO_CELL, blurred=NO_CELL, masked=NO_CELL, manifest=LADDER, finders=(LADDER,), **settings):
    bundle = Bundle("name", manifest, {}, [(None, finder) for finder in finders])
    outcome = Outcome(filled, masked, blurred, soft_patterns=30)
    return redact(
        content,
        FrameRecord(bundle, small_config(**settings), VIEW, outcome, 700, 123, 2.5),
        9,
        2.7512345678,
        1.0123456789,
    )


def picture(seed=0, channels=1):
    return np.random.default_rng(seed).random((channels, *VIEW.shape), np.float32)


def pixels_of(chosen, side=CELL):
    return enlarge(VIEW.cell_map(chosen), side)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("side", [8, 5, 2])
def test_nothing_of_a_filled_cell_reaches_any_pixel(side, colour):
    one = picture(0, 1 + 2 * colour)
    other = np.where(pixels_of(FILLED), picture(1, len(one)), one)
    config = small_config(colour=colour).model_copy(update={"size": side * 32})
    record = FrameRecord(Bundle("", LADDER, {}, []), config, VIEW, Outcome(FILLED, FILLED, BLURRED), 0, 0, 0)
    first, second = (redact(content, record, 0, 0) for content in (one, other))
    assert np.array_equal(first.image, second.image)
    assert np.array_equal(first.mask, pixels_of(FILLED, side))
    assert (first.image[first.mask] == 128).all()
    assert (first.header["simulated"], "scene_time_s" in first.header) == (False, False)


def test_a_blurred_cell_shows_only_means_and_the_rest_is_untouched():
    content = picture() * enlarge(np.random.default_rng(1).random(VIEW.grid, np.float32), CELL)
    means = enlarge(shrink(content, CELL), CELL)
    image, of_means = (frame_of(own, blurred=BLURRED).image.astype(int) for own in (content, means))
    inside = pixels_of(BLURRED)
    assert np.abs(image - of_means)[inside].max() <= 1
    assert np.abs(image - 255 * means[0])[inside].mean() < 20
    assert np.array_equal(image[~inside], np.rint(255 * content[0])[~inside])


def test_blurring_keeps_a_flat_colour_flat_beside_a_filled_cell():
    content = np.ones((3, *VIEW.shape), np.float32) * np.float32([0.8, 0.2, 0.4])[:, None, None]
    image = frame_of(content, FILLED, BLURRED, colour=True).image
    assert np.array_equal(image, np.where(pixels_of(FILLED)[..., None], 128, [204, 51, 102]))


def test_the_gain_of_a_dim_picture_does_not_depend_on_what_is_filled():
    dim = picture() / 10
    frames = [frame_of(np.where(pixels_of(FILLED), hidden, dim), FILLED) for hidden in np.float32([0, 0.1, 0.2])]
    assert frames[0].header["gain"] > 10
    assert all(frame.header == frames[0].header and np.array_equal(frame.image, frames[0].image) for frame in frames)


def test_the_header_comes_from_the_record():
    frame = frame_of(picture(), filled=cells(0), masked=cells(1), name="hall")
    assert np.array_equal(frame.mask, pixels_of(cells(1)))
    del frame.header["mask"]
    assert frame.header == {
        "schema": 1,
        "gain": 1,
        "dtype": "uint8",
        "shape": [96, 128],
        "msg": "hall",
        "seq": 9,
        "model": "name",
        "time_ns": 123,
        "monotonic_ns": 2_500_000_000,
        "duration_s": 0.251235,
        "patterns": 730,
        "anonymized": True,
        "targets": ["face"],
        "simulated": True,
        "scene_time_s": 1.487654,
    }


@pytest.mark.parametrize(
    ("finders", "targets", "anonymized"),
    [
        ([], [], False),
        ([ladder("plate", None)], ["plate"], False),
        ([ladder("face", None)], ["face"], True),
        ([ladder("my-face", None)], ["my-face"], False),
        ([ladder("face", ["screen"])], ["screen"], False),
        ([ladder("a", ["plate"]), ladder("b", ["face", "plate"])], ["plate", "face"], True),
        ([PAPER], ["face"], False),
    ],
)
def test_a_frame_is_anonymized_only_where_limits_hide_faces(finders, targets, anonymized):
    header = frame_of(picture(), manifest=(finders or [LADDER])[0], finders=finders).header
    assert (header["targets"], header["anonymized"]) == (targets, anonymized)


@pytest.mark.parametrize(("auc", "anonymized"), [(None, False), (0.675, True), (0.68, False)])
def test_a_prediction_is_rounded_and_anonymized_only_if_that_was_measured(auc, anonymized):
    frame = frame_of(np.array([0.12745, -0.5, 1.5]), manifest=task(auc), finders=[])
    assert frame.predictions == {"yes": 0.13, "no": 0, "over": 1}
    assert (frame.header["anonymized"], frame.header["targets"], frame.image.size) == (anonymized, [], 0)


@pytest.mark.parametrize(
    ("content", "manifest"),
    [
        (picture(channels=3), LADDER),
        (picture()[:, :8], LADDER),
        (np.where(pixels_of(FILLED), np.nan, picture()), LADDER),
        (np.zeros(3), LADDER),
        (picture(), task(0.5)),
        (np.zeros(1024), task(0.5)),
    ],
)
def test_what_is_not_the_bundles_kind_of_result_makes_no_frame(content, manifest):
    with pytest.raises(CaptureError, match="the policy's result") as raised:
        frame_of(content, manifest=manifest)
    assert raised.value.cause == Cause.POLICY


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("side", [8, 5])
def test_a_silhouette_is_an_oval_that_depends_on_nothing_under_it_or_in_a_zone(side, colour):
    heads, zone = cells(5) | cells(3, slice(4)), cells(6)
    one = np.where(pixels_of(heads | zone), picture(0, 1 + 2 * colour), np.float32(0.8))
    other = np.where(pixels_of(heads | zone), picture(1, len(one)), one)
    config = small_config(colour=colour).model_copy(update={"size": side * 32})
    outcome = Outcome(heads | zone, heads | zone, NO_CELL, silhouettes=heads)
    record = FrameRecord(Bundle("", LADDER, {}, []), config, VIEW, outcome, 0, 0, 0)
    first, second = (redact(content, record, 0, 0).image for content in (one, other))
    assert np.array_equal(first, second)
    assert (first[pixels_of(zone, side)] == 128).all()
    if side == CELL:
        y, x = np.indices(VIEW.shape) + 0.5
        ovals = (np.hypot(y - 48, x - 48) <= 0.9 * 16) | (np.hypot(y - 8, x - 104) <= 0.9 * 8)
        assert (np.atleast_3d(first) == np.select([ovals, pixels_of(zone)], [45, 128], 204)[..., None]).all()
