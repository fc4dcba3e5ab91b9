"""Near copies, such as the frames of a burst, are found and count once."""

import functools
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance
from scipy.ndimage import gaussian_filter

from benchmarks.bursts import burst
from hardshot_models import Predictor
from hardshot_models.analysis.hardness import reference
from hardshot_models.analysis.learning_curve import learning_curve
from hardshot_models.analysis.monitoring import assess_window
from hardshot_models.analysis.review import review_order
from hardshot_models.copies import neighbours
from hardshot_models.encoders.features import Measurements
from hardshot_models.task import Task, copy_groups
from harness.images import encode, sample

HARD = sample("hard")
FRAMES = 8


@pytest.fixture(autouse=True)
def _small_references(monkeypatch):
    monkeypatch.setattr(reference, "REFERENCE_EPISODES", 20)


@functools.cache
def predictor():
    return Predictor.load("conv4-r2d2", "cpu")


@functools.cache
def photos(role):
    named = [(HARD[file], file, file.split("/")[1]) for file in HARD if file.startswith(role)]
    return predictor().examples(named)


def frames(photo, count=FRAMES, shake=1.0, light=1.0):
    image = Image.open(io.BytesIO(HARD[photo.file])).convert("RGB").resize((96, 96))
    files = burst(
        ImageEnhance.Brightness(image).enhance(light), count, np.random.default_rng(0), shake
    )
    return predictor().examples((f, f"{photo.file}#{n}", photo.label) for n, f in enumerate(files))


@functools.cache
def bursts():
    """One for each class."""
    return [frames(photo) for photo in {each.label: each for each in photos("support")}.values()]


def joined(groups):
    return [image for group in groups for image in group]


def test_each_burst_is_one_group_and_other_photos_are_in_none(monkeypatch):
    monkeypatch.setattr(neighbours, "ROWS_AT_ONCE", 7)
    images = joined(bursts())
    expected = [row - row % FRAMES for row in range(len(images))]
    assert copy_groups(images) == expected
    others = photos("query")[::5]
    assert copy_groups(images + others) == expected + list(range(len(images), len(images + others)))


def test_parts_in_a_fixture_are_no_copies_though_their_defects_are_small():
    def part(seed, defect):
        rng, image = np.random.default_rng(seed), Image.new("RGB", (96, 96), "white")
        draw = ImageDraw.Draw(image)
        draw.ellipse((8, 8, 88, 88), "black")
        for x, y in rng.integers(24, 64, (3, 2)).tolist():
            draw.ellipse((x, y, x + 8, y + 8), (40, 40, 40))
        if defect:
            draw.ellipse((x, y, x + 6, y + 6), "grey")
        return image, f"{seed}", "defect" if defect else "good"

    parts = predictor().examples(part(seed, seed % 4 == 0) for seed in range(24))
    assert copy_groups(parts) == list(range(24))


def test_fine_textures_are_no_copies_for_having_flat_fingerprints():
    stripes = np.indices((96, 96, 1))[0] % 2
    cloths = [(stripes * colour).astype(np.uint8) for colour in np.eye(3) * 200]
    images = photos("support") + predictor().examples((each, "", None) for each in cloths)
    assert copy_groups(images) == list(range(len(images)))


def test_bursts_of_a_fine_texture_are_found_though_their_fingerprints_are_flat():
    rng = np.random.default_rng(0)

    def leather():
        grain = gaussian_filter(rng.normal(size=(224, 224)), 2)
        return Image.fromarray((90 + 6 * grain / grain.std()).astype(np.uint8))

    files = [(f, "", label) for label in "aabb" for f in burst(leather(), FRAMES, rng)]
    pieces = [(leather(), "", label) for label in "ab" * 4]
    expected = [row - row % FRAMES for row in range(len(files))]
    expected += range(len(files), len(files + pieces))
    assert copy_groups(predictor().examples(files + pieces)) == expected


def test_a_burst_is_found_though_a_dark_border_moves_in_and_out_of_its_frames():
    rng = np.random.default_rng(0)

    def cell():
        grain = gaussian_filter(rng.normal(size=(220, 220)), 2)
        return Image.fromarray(np.pad(170 + 4 * grain / grain.std(), 2).astype(np.uint8))

    files = [(f, "", label) for label in "abc" for f in burst(cell(), FRAMES, rng)]
    expected = [row - row % FRAMES for row in range(len(files))]
    assert copy_groups(predictor().examples(files)) == expected


def test_a_burst_takes_in_a_frame_that_is_cropped_by_a_tenth():
    rng = np.random.default_rng(0)

    def scene():
        ground = sum(s * gaussian_filter(rng.normal(size=(120, 120)), s) for s in (2, 4, 8))
        image = Image.fromarray((128 + 30 * ground / ground.std()).clip(0, 255).astype(np.uint8))
        return [*burst(image, FRAMES - 1, rng, 0.5), image.crop((6, 6, 114, 114))]

    files = [(frame, "", label) for label in "abcd" for frame in scene()]
    expected = [row - row % FRAMES for row in range(len(files))]
    assert copy_groups(predictor().examples(files)) == expected


def test_a_tiny_image_and_its_jpeg_are_copies():
    def saved(photo):
        image = Image.open(io.BytesIO(HARD[photo.file])).convert("RGB")
        return encode(image, "JPEG", quality=50), "", None

    originals = photos("support")
    groups = copy_groups(originals + predictor().examples(map(saved, originals)))
    assert groups == 2 * list(range(len(originals)))


def test_centred_products_with_similar_outlines_are_seldom_taken_for_copies():
    def product(number):
        rng, image = np.random.default_rng(number), Image.new("L", (112, 112))
        left, top = (16, 32) if number % 2 else (32, 16)
        outline = np.array([left, top, 112 - left, 112 - top]) + rng.integers(-4, 5, 4)
        ImageDraw.Draw(image).ellipse(outline.tolist(), 1)
        cloth = gaussian_filter(rng.normal(size=(112, 112)), 3)
        pixels = np.asarray(image) * (160 + 16 * cloth / cloth.std())
        return Image.fromarray(pixels.astype(np.uint8)).resize((28, 28)), "", f"{number % 2}"

    assert len(set(copy_groups(predictor().examples(map(product, range(30)))))) >= 28


def test_objects_before_one_background_are_no_copies():
    def at_site(site, number):
        ground = np.random.default_rng(site).integers(256, size=(12, 12, 3), dtype=np.uint8)
        image = Image.fromarray(ground).resize((96, 96))
        animal = Image.open(io.BytesIO(HARD[photos("query")[5 * number].file]))
        image.paste(animal, (20 * number, 68 * (number % 2)))
        return image, "", f"site {site}"

    images = predictor().examples(at_site(site, n) for site in range(3) for n in range(4))
    assert copy_groups(images) == list(range(len(images)))


def test_steady_bursts_are_found_among_images_that_were_stored_without_their_speckle():
    def as_released(image):
        measured = Measurements(*image.features.measurements[:3])
        return replace(image, features=replace(image.features, measurements=measured))

    steady = joined(frames(photo, shake=0.5) for photo in photos("support")[::5])
    images = [as_released(f) if n % 2 else f for n, f in enumerate(steady)]
    assert copy_groups(images) == [row - row % FRAMES for row in range(len(images))]


def test_a_support_of_bursts_is_judged_as_one_frame_of_each_would_be():
    whole = predictor().fit(Task(joined(bursts())))
    single = predictor().fit(Task(each[0] for each in bursts()))
    for queries in ([], photos("query")):
        forecast, expected = (each.assessment(queries).forecast for each in (whole, single))
        assert forecast.accuracy == pytest.approx(expected.accuracy, abs=0.05)
    assert whole.held_out.rows == []
    assert learning_curve(whole, whole.estimate().accuracy).points[0].labels == len(bursts())
    (finding,) = (each for each in whole.assess().findings if each.kind == "near_copies")
    assert f"The {FRAMES * len(bursts())} support images" in finding.message
    assert f"count as {len(bursts())}," in finding.message
    assert "near_copies" not in [each.kind for each in single.assess().findings]


def test_repeated_queries_do_not_move_the_forecast():
    classifier, queries = predictor().fit(Task(photos("support"))), photos("query")[::4]
    expected = classifier.assessment(queries).forecast
    forecast = classifier.assessment(queries + queries[:5] * 6).forecast
    assert forecast.accuracy_interval == pytest.approx(expected.accuracy_interval)


def test_a_fix_for_a_burst_covers_all_of_its_frames():
    support = photos("support")
    scene = frames(support[0], 6, shake=0)
    right, wrong = scene[:3], [replace(each, label=support[-1].label) for each in scene[3:]]
    outcome = predictor().solve(support[1:] + right + wrong, [])
    (fix,) = (each.fix for each in outcome.findings if each.kind == "duplicate")
    assert sorted(fix.drop) in [[each.file for each in side] for side in (right, wrong)]


def test_review_offers_each_scene_once_and_none_that_is_learned():
    scenes = [frames(photo, 6) for photo in photos("query")[::10]]
    classifier = predictor().fit(Task(each[0] for each in bursts()))
    pool = joined(scenes) + bursts()[0][1:]
    offered = [each.index for each in review_order(classifier, pool, 16)]
    assert sorted(offered) == [6 * n for n in range(len(scenes))]


def test_a_still_scene_raises_no_alert_until_it_goes_dark_or_blank():
    classifier = predictor().fit(Task(photos("support")))

    def alerts(images):
        return [each.kind for each in assess_window(classifier, images, "cifar-fs", [0.9]).alerts]

    for photo in photos("query")[::6]:
        assert alerts(frames(photo, 20, shake=0)) == []
    assert alerts(frames(photo, 20, shake=0, light=0.05)) == ["darker"]
    grey = predictor().examples([(Image.new("RGB", (32, 32), "grey"), "", None)])
    assert alerts(photos("query")[::3] + grey * 20) == ["unfamiliar"]
