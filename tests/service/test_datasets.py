"""Data sets, and the requests to train that are refused at once."""

import json

import pytest

from harness.images import class_files, pattern, write_classes, zipped
from harness.processes import Deployment, assert_problem, hardshot
from tests.service.training import JOBS, ask, new_dataset, new_name, upload_dataset

FILES = class_files("abcdef", 2)
PART = dict(zip("abcdef", ["test", "test", "train", "train", "val", "val"], strict=True))
SPLIT = {"train": ["c", "d"], "val": ["e", "f"], "test": ["a", "b"]}


def test_a_data_set_is_listed_kept_apart_by_name_and_deleted_whole(service):
    http, name, before = service.http(), new_name(), service.stored_files()
    files = class_files(10, 3, seed=91) | {"README.txt": b"hi", ".DS_Store": b"x"}
    made = upload_dataset(http, files, name).json()
    assert (made["images"], made["classes"]["class03"], made["skipped"]) == (30, 3, ["README.txt"])
    assert [len(classes) for classes in made["split"].values()] == [6, 2, 2]
    assert made in http.get("/v1/admin/datasets").json()["items"]
    assert_problem(upload_dataset(http, files, name), 409, "dataset_exists")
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
def test_a_zip_may_state_its_split(embedded, files):
    form = {"archive": ("set.zip", zipped(files))}
    made = (
        embedded.http().post("/v1/admin/datasets", params={"name": new_name()}, files=form).json()
    )
    assert (made["split"], made["classes"]) == (SPLIT, dict.fromkeys("abcdef", 2))


@pytest.mark.parametrize(
    ("files", "code", "named"),
    [
        ({"notes.txt": b"hi"}, "no_images", "folder of its own"),
        (FILES | {"loose.png": pattern(0, 0)}, "misplaced_image", "loose.png"),
        (FILES | {"a/page.jpg": b"<html>"}, "unreadable_image", "a/page.jpg"),
        (FILES | {"split.json": b"{"}, "invalid_split", "split.json is not a split file"),
        (FILES | {"split.json": b'{"test": ["z"]}'}, "invalid_split", "no images: z"),
        (
            {f"{p}/{n}": c for p in ("train", "test") for n, c in FILES.items()},
            "invalid_split",
            "a, b, c",
        ),
    ],
)
def test_a_bad_data_set_names_the_cause(embedded, files, code, named):
    assert (
        named
        in assert_problem(upload_dataset(embedded.http(), files, new_name()), 422, code)["detail"]
    )


def test_a_data_sets_name_and_size_are_checked(tmp_path):
    with Deployment(tmp_path, max_dataset_bytes="20kB", max_dataset_images=13) as deployment:
        deployment.listen()
        http = deployment.http()
        assert_problem(upload_dataset(http, FILES, "a/b"), 422, "invalid_request")
        assert_problem(upload_dataset(http, FILES, "mixed"), 422, "reserved_name")
        assert_problem(upload_dataset(http, class_files(7, 2), "many"), 413, "too_many_images")
        packed_small = FILES | {"a/big.png": pattern(0, 0) + bytes(10**5)}
        assert_problem(upload_dataset(http, packed_small, "big"), 413, "dataset_too_large")


def test_dataset_add_reads_a_folder_as_an_upload_does(embedded, tmp_path):
    folder, http = write_classes(tmp_path / new_name(), 10, 3), embedded.http()
    added = hardshot("dataset", "add", folder, **embedded.settings)
    assert "30 images in 10 classes (6 train, 2 val, 2 test)" in added.stdout
    listed = {item["name"]: item for item in http.get("/v1/admin/datasets").json()["items"]}
    assert (
        listed[folder.name]["split"]
        == upload_dataset(http, class_files(10, 3), new_name()).json()["split"]
    )
    assert "already" in hardshot("dataset", "add", folder, **embedded.settings).stderr


def test_a_request_that_cannot_work_is_refused_at_once(embedded):
    http = embedded.http()
    dataset, before = new_dataset(http, 6, 6), http.get(JOBS).json()
    scratch = {"base_model": None, "backbone": "conv4"}
    for fields, code, named in [
        ({"dataset": "nothing"}, "unknown_dataset", "Choose from"),
        ({"dataset": new_dataset(http, 5, 6)}, "too_few_classes", "six or more"),
        ({"shots": 6}, "too_few_images", "at least 7 images"),
        ({"name": "conv4-r2d2"}, "reserved_name", "shipped"),
        ({"name": "a@2"}, "invalid_request", "name"),
        ({"base_model": "resnet"}, "unknown_model", "conv4-r2d2"),
        ({"base_model": None}, "invalid_training", "Give a base_model"),
        ({"backbone": "conv4"}, "invalid_training", "brings its own"),
        (scratch | {"backbone": "vgg"}, "invalid_training", "resnet12"),
        (scratch | {"strategy": "uniform", "offline": True}, "invalid_training", "needs a base"),
        ({"learner": "svm"}, "invalid_training", "metaoptnet"),
        ({"learner": "maml"}, "invalid_training", "cannot be served"),
        ({"strategy": "hardest"}, "invalid_training", "curriculum"),
        ({"strategy": "easy", "pooled": True}, "invalid_training", "at, act"),
        ({"recipe": "quick"}, "invalid_training", "finetune"),
        ({"learning_rate": 1e41}, "invalid_training", "learning_rate"),
        ({"epochs": 0}, "invalid_request", "epochs"),
    ]:
        response = ask(http, **{"dataset": dataset} | fields)
        assert named in assert_problem(response, 422, code)["detail"]
    assert http.get(JOBS).json() == before
