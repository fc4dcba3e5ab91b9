"""Mirrored, turned, cropped and relit copies count once, unless that is what the classes are."""

import functools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from hardshot_models import FittedClassifier, Predictor
from hardshot_models.analysis.hardness import reference
from hardshot_models.analysis.tasks.doubts import contradictory_copies
from hardshot_models.analysis.tasks.earlier_labels import choose
from hardshot_models.copies import augmented
from hardshot_models.encoders.features import Measurements
from hardshot_models.heads.fit_cache import FitCache
from hardshot_models.stage import Stage
from hardshot_models.task import Task, features_by
from harness.images import encode, fixed_part

PHOTOS = 9


@pytest.fixture(autouse=True)
def _small_references(monkeypatch):
    monkeypatch.setattr(reference, "REFERENCE_EPISODES", 20)


@functools.cache
def predictor():
    return Predictor.load("conv4-r2d2", "cpu")


def photos(change=lambda image: image, name="photo", label=None):
    """Unlike one another, so that nothing tells their three classes apart."""
    return predictor().examples(
        (change(fixed_part(n, n)), f"{n}-{name}", label or "abc"[n % 3]) for n in range(PHOTOS)
    )


def darker(image):
    return ImageEnhance.Brightness(image).enhance(0.5)


def rotated(image):
    """Mirrored too, or it would be a near copy."""
    return ImageOps.mirror(image).rotate(12, Image.Resampling.BICUBIC)


def numbers(task):
    return sorted("".join(file[0] for file in files) for files in task.copies.values())


CHANGES = {
    **{way.name: lambda image, way=way: image.transpose(way) for way in Image.Transpose},
    "darker": darker,
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "flatter": lambda image: ImageEnhance.Contrast(image).enhance(0.6),
    "tinted": lambda image: ImageOps.colorize(image.convert("L"), "black", "orange"),
    "rotated": lambda image: image.rotate(12, Image.Resampling.BICUBIC),
    "cropped": lambda image: image.crop((4, 10, 100, 106)),
    "all": lambda image: darker(ImageOps.mirror(image)).rotate(-7).crop((5, 5, 107, 107)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_photo_and_its_augmented_copy_are_forecast_as_one_image(change):
    task = Task(photos() + photos(lambda image: encode(CHANGES[change](image), "JPEG"), "copy"))
    assert numbers(task) == [str(n) * 2 for n in range(PHOTOS)]
    forecast, expected = (
        predictor().fit(each).assessment([]).forecast.accuracy for each in (task, Task(photos()))
    )
    assert forecast == pytest.approx(expected, abs=0.15)


def test_every_encoder_sees_the_mean_of_a_photos_copies(tmp_path):
    originals, mirrored = photos(), photos(ImageOps.mirror, "mirrored")
    task = Task(originals + mirrored)
    again = features_by(predictor().encoder, task.averaged)
    for image, features in zip(task.averaged, again, strict=True):
        both = [each[int(image.file[0])].features.vector for each in (originals, mirrored)]
        assert image.features.vector == pytest.approx(sum(both) / 2, abs=1e-5)
        assert features.vector == pytest.approx(sum(both) / 2, abs=1e-5)
    classifier = predictor().fit(task)
    assert classifier.embeddings.equal(classifier.stage.adapt(task.averaged))
    classifier.save(tmp_path / "saved")
    assert FittedClassifier.load(tmp_path / "saved").embeddings.equal(classifier.embeddings)


@pytest.mark.parametrize("change", [ImageOps.mirror, ImageOps.flip, darker])
def test_an_orientation_or_a_light_may_be_the_class(change):
    plain, changed = photos(label="plain"), photos(change, "changed", "changed")
    assert Task(plain + changed).shots == (PHOTOS, PHOTOS)
    assert contradictory_copies(plain + changed) == {}
    support, queries = plain[:5] + changed[5:], plain[5:] + changed[:5]
    assert Task(support).fresh(queries) == queries
    assert choose(support, [], queries) == queries
    for given in (queries, [replace(each, label=None) for each in queries]):
        kinds = {each.kind for each in predictor().solve(support, given).findings}
        assert not kinds & {"duplicate", "near_copies"}


def test_a_labelled_query_that_mirrors_an_example_of_its_class_is_no_fresh_image():
    support, queries = photos(), photos(ImageOps.mirror, "mirrored")[:2]
    assert Task(support).fresh(queries) == choose(support, [], queries) == []
    (finding,) = (f for f in predictor().solve(support, queries).findings if f.kind == "duplicate")
    assert finding.fix.drop == ["0-mirrored", "1-mirrored"]


def test_a_query_is_a_duplicate_of_any_copy_in_the_support():
    support = photos() + photos(ImageOps.mirror, "mirrored")
    queries = [replace(each, file=f"query {each.file}", label=None) for each in support]
    task = Task(support)
    assert [task.support[n].file[0] for n in task.copy_groups(queries)] == [*"012345678"] * 2
    (finding,) = (f for f in predictor().solve(support, queries).findings if f.kind == "duplicate")
    assert sorted(finding.fix.drop) == sorted(each.file for each in queries)


def test_parts_that_differ_only_in_their_grain_are_no_augmented_copies():
    def part(n):
        return fixed_part(n, n % 2, 16).transpose(Image.Transpose(n % 7)), f"{n}", "ab"[n % 2]

    assert Task(predictor().examples(map(part, range(14)))).shots == (7, 7)


def test_mirrors_are_found_in_one_class():
    images = photos(label="good") + photos(ImageOps.mirror, "mirrored", "good")
    assert numbers(Task(images)) == [str(n) * 2 for n in range(PHOTOS)]


def test_images_that_release_0_2_embedded_are_fitted_as_it_did_and_hinder_no_others():
    images, measured = photos() + photos(ImageOps.mirror, "mirrored"), Measurements(112, 112, 0.1)
    old = [replace(i, features=replace(i.features, measurements=measured)) for i in images]
    assert len(Task(old).support) == len(images)
    assert len(Task([*old[:1], *photos(rotated, "rotated"), *images[1:PHOTOS]]).support) == 10


def test_a_rare_look_alike_is_an_image_of_its_own_but_a_rare_mirror_is_a_copy():
    alike, mirrored = photos(rotated, "rotated")[:1], photos(ImageOps.mirror, "mirrored")[1:2]
    assert numbers(Task(photos() + alike)) == [*"0012345678"]
    assert numbers(Task(photos() + mirrored)) == ["0", "11", *"2345678"]
    assert [Task(photos()).fresh(each) for each in (alike, mirrored)] == [alike, []]


def test_one_augmented_class_among_many_is_found_beyond_its_sample_and_in_any_order(monkeypatch):
    monkeypatch.setattr(augmented, "_SAMPLE", 6)
    others = predictor().examples((fixed_part(n, n), f"x{n}", f"{n % 4}") for n in range(20, 44))
    images = photos(label="rare") + photos(rotated, "rotated", "rare") + others
    for given in (images, images[::-1]):
        assert sorted(Task(given).shots) == [6, 6, 6, 6, PHOTOS]


def test_noisy_copies_of_tiny_images_count_once():
    def tiny(image):
        return image.resize((28, 28))

    rng = np.random.default_rng(0)

    def noisy(image):
        pixels = np.array(tiny(image))
        hit = rng.random(pixels.shape[:2]) < 0.02
        pixels[hit] = 255 * rng.integers(2, size=(hit.sum(), 1))
        return pixels

    task = Task(photos(tiny) + photos(noisy, "noisy"))
    assert numbers(task) == [str(n) * 2 for n in range(PHOTOS)]


def test_the_next_label_adapts_no_mean_again():
    images, cache = photos() + photos(ImageOps.mirror, "mirrored"), FitCache()
    FittedClassifier(predictor(), Task(images), cache=cache)
    more = Task(images + predictor().examples([(fixed_part(20, 20), "new", "a")]))
    with mock.patch.object(Stage, "adapt", autospec=True, side_effect=Stage.adapt) as adapt:
        updated = FittedClassifier(predictor(), more, cache=cache)
    assert [image.file for call in adapt.call_args_list for image in call.args[1]] == ["new"]
    assert updated.embeddings.allclose(predictor().fit(more).embeddings)
