"""Revisions, embedded and on Celery, Redis and PostgreSQL alike."""

import io

import pytest

from hardshot.actions.auth import authenticate
from hardshot.actions.episodes import uploads
from hardshot.actions.episodes.records import delete_episode
from hardshot.errors import NotFoundError
from hardshot.schemas import Revision
from hardshot.storage.blobs import content_key
from harness.images import pattern, sample, tiny_episode, zipped
from harness.processes import (
    ADMIN_KEY,
    MODEL,
    assert_problem,
    finished,
    result_of,
    until,
    upload,
)


def revise(http, parent, files=None, *, headers=None, json=None, **params):
    sent = {"Prefer": "wait=60"} | (headers or {})
    url = f"/v1/episodes/{parent['id']}/revisions"
    if files is None:
        return http.post(url, params=params, json=json or {}, headers=sent)
    sent["Content-Type"] = "application/zip"
    return http.post(url, params=params, content=zipped(files), headers=sent)


def images(http, episode):
    items = http.get(f"/v1/episodes/{episode['id']}/images").json()["items"]
    return {item["file"]: (item["role"], item["label"]) for item in items}


def queries(episode):
    return {p["file"]: p["true_label"] for p in episode["result"]["predictions"]}


def test_labels_turn_a_forecast_into_a_measurement(user):
    files = sample("hard")
    truth = {f"query/{n}.png": name for n, name in enumerate(files) if name.startswith("query")}
    blind = {n: c for n, c in files.items() if n.startswith("support")}
    parent = upload(user, blind | {n: files[name] for n, name in truth.items()}, name="tops").json()
    before = parent["result"]
    assert (before["measured"], before["hardness"]["source"]) == (None, "forecast")
    assert before["hardness"]["loss"] == before["forecast"]["loss"]
    assert before["hardness"]["reference"]["queries"] == [15] * 4

    labels = {file: name.split("/")[1] for file, name in truth.items()}
    few = revise(user, parent, json={"labels": dict(list(labels.items())[:3])}).json()["result"]
    assert (few["measured"]["queries"], few["hardness"]) == (3, before["hardness"])

    response = revise(user, parent, json={"labels": labels})
    child, direct = response.json(), result_of(user, files)
    assert (response.status_code, response.headers["location"]) == (
        201,
        f"/v1/episodes/{child['id']}",
    )
    assert (child["parent_id"], child["name"], child["model"]) == (
        parent["id"],
        "tops",
        parent["model"],
    )
    assert child["result"]["forecast"] == before["forecast"] == direct["forecast"]
    assert child["result"]["hardness"] == direct["hardness"]
    assert finished(user, parent["id"]) == parent


def test_every_fix_can_be_posted_as_it_is(user):
    files = {name: content for name, content in sample("easy").items() if "bag" not in name}
    stray, other = (min(n for n in files if f"support/{c}" in n) for c in ("sneaker", "trouser"))
    wrong = "support/trouser/stray.png"
    files |= {wrong: files.pop(stray), "query/again.png": files[other]}
    parent = upload(user, files).json()
    fixes = {f["kind"]: f["fix"] for f in parent["result"]["findings"] if f["fix"]}
    children = {kind: revise(user, parent, json=fix).json() for kind, fix in fixes.items()}
    assert {child["status"] for child in children.values()} == {"succeeded"}
    for kind in ("mislabelled_support", "duplicate"):
        assert kind not in [finding["kind"] for finding in children[kind]["result"]["findings"]]
    assert images(user, children["mislabelled_support"])[wrong] == ("support", "sneaker")


def test_changes_can_make_merge_and_remove_classes(user):
    parent = upload(user, tiny_episode() | {"query/new.png": pattern(2, 0)}).json()
    changes = {
        "labels": {"query/new.png": "bird", "query/dog/2.png": None, "support/dog/0.png": "cat"},
        "move_to_support": ["query/new.png"],
        "drop": ["support/dog/1.png"],
    }
    child = revise(user, parent, json=changes).json()
    assert child["classes"] == ["bird", "cat"]
    assert [(w["code"], w["files"]) for w in child["warnings"]] == [
        ("new_class", ["query/new.png"])
    ]
    assert queries(child) == {"query/cat/2.png": "cat", "query/dog/2.png": None}
    assert images(user, child)["query/new.png"] == ("support", "bird")


def test_uploaded_support_is_added_and_uploaded_queries_replace_or_join(user):
    parent = upload(user, tiny_episode()).json()
    old, image = queries(parent), pattern(0, 50)
    more = revise(user, parent, {"support/cat/0.png": image, "support/bird/0.png": pattern(2, 0)})
    assert (more.json()["classes"], queries(more.json())) == (["bird", "cat", "dog"], old)
    assert more.json()["warnings"][0]["files"] == ["support/cat/0-2.png"]
    for files, expected in [
        ({"query/a.png": image}, {"query/a.png": None}),
        ({"today/query/cat/a.png": image}, {"today/query/cat/a.png": "cat"}),
        ({"a.png": image, "x/dog/b.png": image}, {"a.png": None, "x/dog/b.png": "dog"}),
    ]:
        assert queries(revise(user, parent, files).json()) == expected
        assert queries(revise(user, parent, files, queries="append").json()) == old | expected

    mixed = {"x/a.png": image, "x/cat/b.png": image, "x/Dog/c.png": image}
    (warning,) = revise(user, parent, mixed).json()["warnings"]
    assert (warning["code"], warning["files"]) == ("unlabelled_folder", ["x/Dog/c.png"])
    form = user.post(f"/v1/episodes/{parent['id']}/revisions", files={"query": ("a.png", image)})
    assert queries(finished(user, form.json()["id"])) == {"query/a.png": None}
    again = revise(user, parent, tiny_episode()).json()
    assert (again["result"], again["warnings"][0]["code"]) == (parent["result"], "repeated_file")


def test_another_model_keeps_the_benchmark_if_it_has_it(user, dinov2):
    parent = upload(user, tiny_episode(), model="dinov2-r2d2", benchmark="mini-imagenet").json()
    for model, benchmark in [("dinov2-protonet", "mini-imagenet"), (MODEL, "cifar-fs")]:
        child = revise(user, parent, json={"model": model}, name="other").json()
        assert (child["model"]["name"], child["benchmark"], child["name"]) == (
            model,
            benchmark,
            "other",
        )
        assert child["result"] == result_of(user, tiny_episode(), model=model, benchmark=benchmark)


def test_a_revision_embeds_nothing_twice_and_outlives_its_parent(service, user):
    before, files = service.stored_files(), tiny_episode(seed=81)
    parent = upload(user, files).json()
    blobs, key = service.backend().blobs, content_key(files["support/cat/0.png"])
    blobs.delete([key])
    blobs.put(key, io.BytesIO(b"would fail if it were decoded again"))
    child = revise(user, parent).json()
    user.delete(f"/v1/episodes/{parent['id']}")
    grandchild = revise(user, child).json()
    assert grandchild["result"] == parent["result"]
    for episode in (child, grandchild):
        user.delete(f"/v1/episodes/{episode['id']}")
    until(lambda: service.stored_files() == before)


def test_a_parent_deleted_midway_gives_no_episode_without_images(service):
    backend, http = service.backend(), service.http()
    caller, episode_id = (
        authenticate(backend, ADMIN_KEY),
        upload(http, tiny_episode(82)).json()["id"],
    )
    request = uploads.UploadRequest(caller, parent=uploads.read_parent(backend, caller, episode_id))
    delete_episode(backend, caller, episode_id)
    with pytest.raises(NotFoundError, match=episode_id):
        uploads.change_episode(backend, None, request, Revision())


def test_dropping_a_broken_image_mends_a_failed_episode(user):
    parent = upload(user, tiny_episode() | {"query/cut.png": pattern(1, 7)[:200]}).json()
    child = revise(user, parent, json={"drop": parent["error"]["files"]}).json()
    assert child["result"] == result_of(user, tiny_episode())


def test_a_repeated_revision_makes_one_episode(user):
    parent, once = upload(user, tiny_episode()).json(), {"Idempotency-Key": "once"}
    changes = {"labels": {"query/cat/2.png": "dog"}}
    first, second = (revise(user, parent, json=changes, headers=once).json() for _ in range(2))
    assert first["id"] == second["id"]
    assert_problem(revise(user, parent, headers=once), 422, "idempotency_key_reused")


def test_only_the_owner_or_an_admin_revises(service, user):
    parent, stranger = (
        upload(user, tiny_episode()).json(),
        service.http(service.new_key("stranger")),
    )
    for files in (None, tiny_episode()):
        assert_problem(revise(stranger, parent, files), 404, "episode_not_found")
    assert revise(service.http(), parent).status_code == 201
    assert len(user.get("/v1/episodes").json()["items"]) == 1


def test_a_revision_that_cannot_work_names_the_cause(user):
    parent = upload(user, tiny_episode(shots=1) | {"query/x.png": pattern(0, 9)}).json()
    cat, loose = "support/cat/0.png", "query/x.png"
    for changes, code, named in [
        ({"drop": ["nothing.png"]}, "unknown_file", "nothing.png"),
        ({"drop": [loose], "labels": {loose: "cat"}}, "conflicting_changes", loose),
        ({"move_to_support": [loose]}, "unlabelled_support", loose),
        ({"labels": {cat: None}}, "unlabelled_support", cat),
        ({"drop": [cat]}, "too_few_classes", "only one, dog"),
        ({"labels": {loose: "bird"}}, "unknown_query_class", "bird"),
        ({"labels": {loose: ""}}, "invalid_request", "labels"),
        ({"labels": {loose: "a\0b"}}, "invalid_request", "labels"),
        ({"remove": [loose]}, "invalid_request", "remove"),
        ({"model": "resnet"}, "unknown_model", "resnet"),
    ]:
        assert named in assert_problem(revise(user, parent, json=changes), 422, code)["detail"]
    assert_problem(
        revise(user, parent, json={"model": MODEL}, model="x"), 422, "conflicting_changes"
    )
    assert_problem(revise(user, parent, {"notes.txt": b"hi"}), 422, "no_images")
    refused = user.post(f"/v1/episodes/{parent['id']}/revisions", content=b"{}")
    assert "application/json" in assert_problem(refused, 415, "unsupported_media_type")["detail"]
    assert len(user.get("/v1/episodes").json()["items"]) == 1
