"""An export whose photos come with augmented copies."""

import pytest
from PIL import ImageEnhance, ImageOps

from harness.images import encode, fixed_part
from tests.service.classifiers.line import Line

CHANGES = {
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
}


def test_augmented_copies_do_not_raise_a_classifiers_accuracy(owner):
    photos = {f"support/{'abc'[n % 3]}/{n}": fixed_part(n, n) for n in range(12)}
    originals = {f"{name}.png": encode(image) for name, image in photos.items()}
    copies = {
        f"{name}-{how}.jpg": encode(change(image), "JPEG")
        for name, image in photos.items()
        for how, change in CHANGES.items()
    }
    plain, augmented = (Line(owner, files).get() for files in (originals, originals | copies))
    assert augmented["accuracy"]["value"] == pytest.approx(plain["accuracy"]["value"], abs=0.08)
    assert augmented["accuracy"]["value"] < 0.6  # Nothing tells these classes apart.
