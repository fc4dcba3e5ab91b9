"""Data sets: uploading, splitting and deleting them."""

import json

import numpy as np
import pytest

from benchmarks.bursts import burst
from harness.images import class_files, fixed_part, pattern, zipped
from harness.processes import assert_problem
from tests.service.in_process import NoWorkers, Service
from tests.service.training import new_dataset, new_name, upload_dataset

FILES = class_files("abcdef", 2)
PART = dict(zip("abcdef", ["test", "test", "train", "train", "val", "val"], strict=True))
SPLIT = {"train": ["c", "d"], "val": ["e", "f"], "test": ["a", "b"]}


def test_a_data_set_is_counted_split_and_listed(service):
    http, files = service.http(), class_files(10, 3) | {"README.txt": b"hi", ".DS_Store": b"x"}
    made = upload_dataset(http, files, new_name()).json()
    assert (made["images"], made["classes"]["class03"], made["skipped"]) == (30, 3, ["README.txt"])
    assert [len(classes) for classes in made["split"].values()] == [6, 2, 2]
    assert made in http.get("/v1/admin/datasets").json()["items"]


def test_a_name_that_is_taken_is_refused(service):
    http = service.http()
    assert_problem(upload_dataset(http, FILES, new_dataset(http, 6, 2)), 409, "dataset_exists")


def test_a_data_set_is_deleted_whole(service):
    http, before = service.http(), service.stored_files()
    name = new_dataset(http, 10, 3, seed=91)
    assert len(service.stored_files() - before) >= 30
    assert http.delete(f"/v1/admin/datasets/{name}").status_code == 204
    assert service.stored_files() == before
    assert_problem(http.delete(f"/v1/admin/datasets/{name}"), 404, "dataset_not_found")


@pytest.mark.parametrize(
    "files",
    [
        {f"{PART[name[0]]}/{name}": content for name, content in FILES.items()},
        {f"my/set/{PART[name[0]]}/{name}": content for name, content in FILES.items()},
        {f"set/{n.replace('/', '/monday/')}": c for n, c in FILES.items()}
        | {"set/split.json": json.dumps(SPLIT).encode("utf-8-sig")},
    ],
)
def test_a_zip_may_state_its_split(local, files):
    form = {"archive": ("set.zip", zipped(files))}
    made = local.http().post("/v1/admin/datasets", params={"name": new_name()}, files=form).json()
    assert (made["split"], made["classes"]) == (SPLIT, dict.fromkeys("abcdef", 2))


@pytest.mark.parametrize(
    ("files", "code", "named"),
    [
        ({"notes.txt": b"hi"}, "no_images", "folder of its own"),
        (FILES | {"loose.png": pattern(0, 0)}, "misplaced_image", "loose.png"),
        (FILES | {"a/page.jpg": b"<html>"}, "unreadable_image", "a/page.jpg"),
        (FILES | {"split.json": b"{"}, "invalid_split", "split.json is not a split file"),
        (FILES | {"split.json": b'{"test": ["z"]}'}, "invalid_split", "no images: z"),
        (class_files(["photos"], 9), "too_few_classes", "'photos' of 9 images"),
        (class_files("ab", 5), "too_few_images", "'b' of 5 images"),
        (class_files("abcdef", 1), "too_few_images", "at least 2 images"),
    ],
)
def test_a_bad_data_set_names_the_cause(local, files, code, named):
    assert (
        named
        in assert_problem(upload_dataset(local.http(), files, new_name()), 422, code)["detail"]
    )


@pytest.mark.parametrize(("name", "code"), [("a/b", "invalid_request"), ("mixed", "reserved_name")])
def test_a_data_sets_name_is_checked(local, name, code):
    assert_problem(upload_dataset(local.http(), FILES, name), 422, code)


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (class_files(7, 2), "too_many_images"),
        (FILES | {"a/big.png": pattern(0, 0) + bytes(10**5)}, "dataset_too_large"),
    ],
)
def test_a_data_sets_unpacked_size_is_checked(tmp_path, files, code):
    with Service(tmp_path, max_dataset_bytes="20kB", max_dataset_images=13) as service:
        http = service.listen_in_process(NoWorkers).http()
        assert_problem(upload_dataset(http, files, "large"), 413, code)


@pytest.mark.parametrize(
    ("classes", "asked", "by"), [(2, None, "images"), (6, None, "classes"), (6, "images", "images")]
)
def test_under_six_classes_are_split_by_images_and_more_on_request(local, classes, asked, by):
    made = upload_dataset(local.http(), class_files(classes, 6), new_name(), asked).json()
    assert (made["split_by"], len(made["split"]["test"])) == (by, classes if by == "images" else 2)


def test_the_frames_of_each_look_alike_part_are_in_one_part_of_the_split(local):
    rng = np.random.default_rng(0)
    files = {
        f"{'ab'[part % 2]}/{part}-{n}.jpg": frame
        for part in range(16)
        for n, frame in enumerate(burst(fixed_part(part), 3, rng))
    }
    made = upload_dataset(local.http(), files, new_name()).json()
    assert made["part_images"] == {"train": 24, "val": 12, "test": 12}


def test_five_classes_cannot_be_split_by_classes(local):
    response = upload_dataset(local.http(), class_files(5, 6), new_name(), "classes")
    assert "six or more" in assert_problem(response, 422, "too_few_classes")["detail"]


def test_train_valid_and_test_folders_are_parts_and_not_classes(local):
    files = {
        f"{part}/{name}": content
        for seed, part in enumerate(("train", "valid", "test"))
        for name, content in class_files("ab", 4 - seed, seed).items()
    }
    made = upload_dataset(local.http(), files, new_name()).json()
    assert made["classes"] == {"a": 9, "b": 9}
    assert (made["part_images"], made["notes"]) == ({"train": 8, "val": 6, "test": 4}, [])


def test_a_missing_validation_part_is_made(local):
    files = {f"{'test' if name < 'c' else 'train'}/{name}": c for name, c in FILES.items()}
    made = upload_dataset(local.http(), files, new_name()).json()
    assert (len(made["split"]["val"]), made["split"]["test"]) == (2, ["a", "b"])
    assert made["split"]["val"][0] in made["notes"][0]


def test_an_image_that_is_cut_short_is_skipped_with_a_note(local):
    made = upload_dataset(
        local.http(), FILES | {"a/cut.png": pattern(0, 9)[:200]}, new_name()
    ).json()
    assert (made["images"], made["skipped"]) == (12, ["a/cut.png"])
    assert "a/cut.png" in made["notes"][0]
