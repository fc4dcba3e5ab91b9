"""Dry runs, choices, unreadable images and depth, on every route that takes an upload."""

import uuid

import numpy as np
import pytest

from hardshot.storage.blobs import content_key
from hardshot_models import load_image
from harness.images import class_files, encode, pattern, tiny_episode, zipped
from harness.processes import MODEL, assert_problem, upload
from tests.service.intake import tarred
from tests.service.training import new_name

DATASETS = "/v1/admin/datasets"
RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))


@pytest.fixture
def http(local):
    return local.http(local.new_key(uuid.uuid4().hex))


def send(http, route, files, **params):
    kind = "zip" if isinstance(files, dict) else "gzip"
    headers = {"Content-Type": f"application/{kind}", "Prefer": "wait=50"}
    content = zipped(files) if isinstance(files, dict) else files
    return http.post(route, params=params, content=content, headers=headers)


def warned(body):
    return {warning["code"]: warning["files"] for warning in body["warnings"]}


def test_a_dry_run_shows_the_reading_and_stores_nothing(local, http):
    parent = upload(http, tiny_episode(4101)).json()["id"]
    send(http, "/v1/classifiers", tiny_episode(4101), name="pets", model=MODEL).raise_for_status()
    files = tiny_episode(4102) | {"query/new.png": pattern(0, 4103), "notes.txt": b"hi"}
    files = {f"day 2/{name}": content for name, content in files.items()}
    revisions = f"/v1/episodes/{parent}/revisions"
    for route in ("/v1/episodes", revisions, "/v1/classifiers", "/v1/classifiers/pets/samples"):
        model = {} if route.endswith("samples") else {"model": MODEL}
        response = send(http, route, files, dry_run=True, **model)
        reading = response.json()
        assert (response.status_code, reading["classes"]) == (200, ["cat", "dog"])
        counts = [reading[field] for field in ("support", "queries", "unlabelled")]
        assert counts == [{"cat": 2, "dog": 2}, {"cat": 1, "dog": 1}, 1]
        assert {"file": "day 2/query/new.png", "role": "query", "label": None} in reading["images"]
        assert all("day 2/support" in reading[field] for field in ("folders", "layout"))
        assert warned(reading) == {"skipped_file": ["day 2/notes.txt"]}
    changes = {"drop": ["support/cat/0.png"]}
    assert http.post(revisions, params={"dry_run": 1}, json=changes).json()["support"]["cat"] == 1
    listed = [http.get(route).json()["items"] for route in ("/v1/episodes", "/v1/classifiers")]
    assert list(map(len, listed)) == [1, 1]
    assert local.stored_files().isdisjoint(map(content_key, files.values()))
    taken = send(http, "/v1/classifiers", files, dry_run=True, name="pets", model=MODEL)
    assert_problem(taken, 409, "name_taken")


def test_a_refusals_choices_work_when_they_are_sent_again(http):
    files = {f"{day}/{name}": c for day in "ab" for name, c in class_files("xy", 1, 4104).items()}
    form = [("folder", each) for each in files.items()]
    refusal = http.post("/v1/episodes", params={"dry_run": True}, files=form)
    problem = assert_problem(refusal, 422, "ambiguous_layout")
    assert (problem["folders"][:2], len(problem["choices"])) == (["a", "a/x"], 4)
    for choice, classes in zip(problem["choices"][:2], ("ab", "xy"), strict=True):
        made = http.post(
            "/v1/episodes", params={"model": MODEL, **choice["parameters"]}, files=form
        )
        assert (made.status_code, made.json()["classes"]) == (201, list(classes))


def test_unreadable_images_are_skipped_on_request_even_if_their_headers_are_sound(http):
    bad = {"query/cut.png": pattern(1, 4105)[:200], "support/cat/empty.png": b""}
    files = tiny_episode(4106) | bad
    assert (
        "skip_unreadable" in assert_problem(upload(http, files), 422, "unreadable_image")["detail"]
    )
    episode = send(http, "/v1/episodes", files, skip_unreadable=True, model=MODEL).json()
    assert (episode["status"], sorted(warned(episode)["unreadable_image"])) == ("succeeded", [*bad])
    emptied = send(http, "/v1/episodes", files | {"support/owl/0.png": b""}, skip_unreadable=True)
    assert "owl/0.png is empty" in assert_problem(emptied, 422, "empty_class")["detail"]
    only_bad = send(http, f"/v1/episodes/{episode['id']}/revisions", bad, skip_unreadable=True)
    assert_problem(only_bad, 422, "unreadable_image")


def test_later_images_inherit_the_scale_of_deep_ones(local, http):
    def frame(peak):
        return encode((RAMP * peak).round().astype(np.uint16))

    def brightest(peak):
        """Of the stored file that begins with this frame's bytes."""
        blobs, sent = local.backend().blobs, frame(peak)
        keys = (key for key in local.stored_files() - before if len(key) == len(content_key(sent)))
        (stored,) = (content for content in map(blobs.read, keys) if content.startswith(sent))
        return load_image(stored, 16).max()

    before = local.stored_files()
    files = {
        f"support/{c}/{n}.png": frame(p + n) for c, p in (("a", 900), ("b", 500)) for n in (0, 1)
    }
    episode = send(http, "/v1/episodes", files, depth=12, model=MODEL).json()
    again = http.post(f"/v1/episodes/{episode['id']}/revisions", json={}).json()
    added = send(
        http, f"/v1/episodes/{again['id']}/revisions", files | {"query/q.png": frame(1010)}
    )
    assert warned(added.json()) == {"repeated_file": sorted(files)}
    made = http.post(
        "/v1/classifiers", json={"episode": again["id"]}, headers={"Prefer": "wait=50"}
    )
    url = made.headers["location"]
    send(http, f"{url}/samples", {"r.png": frame(1011)}).raise_for_status()
    assert http.post(f"{url}/predict", content=frame(1012)).json()["warnings"] == []
    assert [brightest(peak) for peak in (1010, 1011, 1012)] == [63] * 3
    clipped = http.post(f"{url}/predict", content=frame(9000)).json()
    assert list(warned(clipped)) == ["clipped_values"]


def test_a_data_set_is_read_as_an_episode_is(local):
    parts = {"seg_train/seg_train": 4, "seg_val": 3, "seg_test/seg_test": 2}
    files = {"seg_pred/new.png": pattern(0, 4107)}
    for seed, (folder, count) in enumerate(parts.items(), 4108):
        images = class_files("ab", count, seed)
        files |= {f"{folder}/{name.replace('/', '')}": image for name, image in images.items()}
        rows = [f"{name.replace('/', '')},{name[0]}" for name in images]
        files[f"{folder}/metadata.csv"] = "\n".join(["file_name,label", *rows]).encode()
    files |= {
        "seg_val/empty.png": b"",
        "seg_val/metadata.csv": files["seg_val/metadata.csv"] + b"\nempty,a",
    }
    http, packed, name = local.http(), tarred(files, "gz"), new_name()
    assert_problem(send(http, DATASETS, packed, name=name), 422, "unreadable_image")
    reading = send(http, DATASETS, packed, name=name, skip_unreadable=True, dry_run=True).json()
    assert (reading["support"], reading["queries"]) == ({"a": 4, "b": 4}, {"a": 5, "b": 5})
    made = send(http, DATASETS, packed, name=name, skip_unreadable=True).json()
    assert made["part_images"] == {"train": 8, "val": 6, "test": 4}
    assert made["skipped"] == ["seg_pred/new.png", "seg_val/empty.png"]
    too_small = send(http, DATASETS, class_files("ab", 5, 4111), name=new_name(), dry_run=True)
    assert_problem(too_small, 422, "too_few_images")


def test_a_data_set_lists_only_the_first_of_many_skipped_files(local):
    files = class_files(6, 2, 4112) | {f"{'x' * 200}{n}.bin": b"x" for n in range(500)}
    response = send(local.http(), DATASETS, files, name=new_name())
    assert len(response.content) < 12_000
    assert "500 files were skipped" in " ".join(response.json()["notes"])
