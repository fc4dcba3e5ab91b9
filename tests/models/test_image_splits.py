"""Holding out images of every class."""

import io
import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.bursts import burst
from hardshot.cli.demo import SAMPLES
from hardshot_models import ModelsError, open_dataset, split_by_images
from hardshot_models.copies import near, neighbours
from hardshot_models.spec.splits import PARTS, Split, completed
from harness.images import class_files, encode, fixed_part, write_files


def split(folder, files):
    return split_by_images(open_dataset(write_files(folder, files)))


def sizes(dataset):
    return [{name: len(files) for name, files in dataset.part(part).items()} for part in PARTS]


def side_of(dataset):
    return {f: part for part in PARTS for files in dataset.part(part).values() for f in files}


@pytest.mark.parametrize(
    ("images", "expected"), [(6, (2, 2, 2)), (20, (13, 2, 5)), (40, (26, 4, 10))]
)
def test_every_class_is_in_every_part(tmp_path, images, expected):
    dataset = split(tmp_path, class_files("ab", images))
    assert sizes(dataset) == [dict.fromkeys("ab", count) for count in expected]
    assert len(side_of(dataset)) == 2 * images


def test_a_small_class_is_only_trained_on(tmp_path):
    files = {n: c for n, c in class_files("abc", 8).items() if n[0] != "c" or int(n[2]) < 5}
    assert [list(part) for part in sizes(split(tmp_path, files))] == [[*"abc"], [*"ab"], [*"ab"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: image.resize((48, 48)),
        lambda image: ImageEnhance.Brightness(image).enhance(0.8),
        ImageOps.mirror,
        lambda image: image.rotate(90),
        lambda image: image.rotate(10, Image.Resampling.BICUBIC),
    ],
)
def test_a_near_copy_stays_on_the_side_of_its_original(tmp_path, change):
    images = {
        n: Image.open(io.BytesIO(c)).resize((96, 96)) for n, c in class_files("ab", 12).items()
    }
    files = {name: encode(image) for name, image in images.items()}
    copies = {f"{name}.jpg": encode(change(image), "JPEG") for name, image in images.items()}
    sides = side_of(split(tmp_path, files | copies))
    assert all(sides[tmp_path / name] == sides[tmp_path / f"{name}.jpg"] for name in files)
    assert Counter(sides.values()) == {"train": 28, "val": 8, "test": 12}


@pytest.mark.parametrize("at_once", [1000, 60])
def test_the_frames_of_each_look_alike_part_stay_on_one_side(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(near, "_MOST_AT_ONCE", at_once)
    monkeypatch.setattr(neighbours, "ROWS_AT_ONCE", 10)
    rng = np.random.default_rng(0)
    files = {
        f"{'ab'[part % 2]}/{part}-{n}.jpg": frame
        for part in range(16)
        for n, frame in enumerate(burst(fixed_part(part), 4, rng))
    }
    sides = side_of(split(tmp_path, files))
    assert len({(file.name.partition("-")[0], side) for file, side in sides.items()}) == 16
    assert Counter(sides.values()) == {"train": 32, "val": 16, "test": 16}


def test_a_class_of_identical_parts_is_still_held_out(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.png": encode(fixed_part(n, n % 2, 2)) for n in range(24)}
    assert sizes(split(tmp_path, files)) == [dict.fromkeys("ab", count) for count in (7, 2, 3)]


def test_folders_that_share_classes_split_the_images_and_a_missing_part_is_made(tmp_path):
    files = class_files("ab", 12)
    layout = {f"{'Testing' if int(n[2:-4]) < 3 else 'train'}/{n}": c for n, c in files.items()}
    dataset = split(tmp_path, layout)
    assert sizes(dataset) == [dict.fromkeys("ab", count) for count in (7, 2, 3)]
    assert all("Testing" in file.parts for file in dataset.part("test")["a"])


def test_a_damaged_image_is_named(tmp_path):
    files = class_files("ab", 6)
    with pytest.raises(ModelsError, match=r"b/3\.png"):
        split(tmp_path, files | {"b/3.png": files["b/3.png"][:200]})


def test_a_missing_validation_part_is_made_of_training_classes():
    made = completed(Split(train=tuple("abcde"), test=("x", "y")))
    assert (len(made.train), len(made.val), made.test) == (3, 2, ("x", "y"))
    assert sorted(made.train + made.val) == [*"abcde"]


def test_a_copy_whose_highlights_are_clipped_stays_with_its_original(tmp_path):
    with zipfile.ZipFile(SAMPLES / "easy.zip") as archive:
        photos = {
            name.split("/", 1)[1]: Image.open(io.BytesIO(archive.read(name))).resize((96, 96))
            for name in archive.namelist()
        }
    files = {name: encode(photo) for name, photo in photos.items()}
    copies = {
        f"{name}.jpg": encode(ImageEnhance.Brightness(photo).enhance(1.4), "JPEG")
        for name, photo in photos.items()
    }
    sides = side_of(split(tmp_path, files | copies))
    assert [n for n in files if sides[tmp_path / n] != sides[tmp_path / f"{n}.jpg"]] == []
    assert {*sides.values()} == {"train", "val", "test"}
