"""The episode and model routes, embedded and on Celery, Redis and PostgreSQL alike."""

import csv
import io
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from PIL import Image
from sqlalchemy import func, select

from hardshot.actions.episodes.export import episode_json
from hardshot.db.tables import EmbeddingRow
from hardshot.schemas import Episode, Notice
from hardshot.storage.blobs import content_key
from hardshot_models.spec.card import DEFAULT_MODEL, shipped_models
from harness.images import pattern, sample, tiny_episode, zipped
from harness.processes import (
    MODEL,
    Deployment,
    assert_problem,
    finished,
    result_of,
    until,
    upload,
)


def test_an_upload_gets_predictions_hardness_and_a_percentile(user):
    response = upload(user, sample("hard"), name="tops")
    episode = finished(user, response.json()["id"])
    assert response.status_code == 201
    assert user.get(response.headers["location"]).json() == episode
    assert (episode["name"], episode["model"]) == ("tops", {"name": MODEL, "version": 1})
    assert episode["classes"] == ["coat", "pullover", "shirt", "t-shirt"]
    assert episode["progress"] == {"done": 40, "total": 40}
    assert abs(datetime.fromisoformat(episode["created_at"]) - datetime.now(UTC)) < timedelta(
        hours=1
    )

    result = episode["result"]
    predictions, measured = result["predictions"], result["measured"]
    assert {p["file"] for p in predictions} == {f for f in sample("hard") if f.startswith("query")}
    for prediction in predictions:
        probabilities = prediction["probabilities"]
        assert sum(probabilities.values()) == pytest.approx(1)
        assert prediction["label"] == max(probabilities, key=probabilities.get)
        likeliest = sorted(probabilities, key=probabilities.get, reverse=True)
        assert prediction["label_set"] == likeliest[: max(1, len(prediction["label_set"]))]
        assert [file.split("/")[0] for file in prediction["nearest_support"]] == ["support"] * 3
    losses = [-math.log(p["probabilities"][p["true_label"]]) for p in predictions]
    assert measured["loss"] == result["hardness"]["loss"] == pytest.approx(sum(losses) / 20)
    assert measured["accuracy"] == sum(p["label"] == p["true_label"] for p in predictions) / 20
    assert result["hardness"]["source"] == "measured"
    assert result["hardness"]["reference"] == {
        "benchmark": "cifar-fs", "split": "test", "domains": ["cifar-fs"], "ways": 4,
        "shots": [5] * 4, "queries": [5] * 4, "episodes": 1000, "exact": True,
    }  # fmt: skip
    low, high = result["forecast"]["accuracy_interval"]
    assert low < result["forecast"]["accuracy"] < high
    assert "confusable_classes" in [finding["kind"] for finding in result["findings"]]


@pytest.mark.parametrize("model", ["conv4-protonet", "conv4-r2d2", "conv4-metaoptnet"])
def test_celery_and_the_embedded_runner_give_the_same_result(embedded, scaled_out, model):
    one, other = (result_of(s.http(), sample("hard"), model=model) for s in (embedded, scaled_out))
    assert one == other


@pytest.mark.usefixtures("dinov2")
def test_the_default_model_ranks_among_the_mixed_benchmark_either_way(embedded, scaled_out):
    files = tiny_episode()
    result = result_of(embedded.http(), files, model="")
    assert result == result_of(scaled_out.http(), files, model=DEFAULT_MODEL)
    assert len(result["hardness"]["reference"]["domains"]) == 9
    other = result_of(embedded.http(), files, model="", benchmark="mini-imagenet")
    assert other["hardness"]["reference"]["domains"] == ["mini-imagenet"]
    assert other["predictions"] == result["predictions"]


def test_a_query_gets_the_same_answer_alone_and_under_other_names(user):
    files = sample("hard")
    chosen = result_of(user, files)["predictions"][6]
    renamed = {"query/it.png": files[chosen["file"]]} | {
        f"support/{name.split('/')[1][::-1]}/{99 - index}.png": content
        for index, (name, content) in enumerate(files.items())
        if name.startswith("support")
    }
    result = result_of(user, renamed)
    (alone,) = result["predictions"]
    assert {name[::-1]: p for name, p in alone["probabilities"].items()} == chosen["probabilities"]
    assert [name[::-1] for name in alone["label_set"]] == chosen["label_set"]
    assert (alone["unknown"], alone["true_label"], result["measured"]) == (
        chosen["unknown"],
        None,
        None,
    )


def test_forms_give_the_same_result_as_a_zip(user):
    files = tiny_episode() | {"query/9.png": pattern(0, 9)}
    fields = []
    for name, content in files.items():
        role, *label, filename = name.split("/")
        fields.append((f"{role}[{label[0]}]" if label else role, (filename, content)))
    for form in (fields, {"archive": ("episode.zip", zipped(files))}):
        episode = user.post("/v1/episodes", params={"model": MODEL}, files=form).json()
        assert finished(user, episode["id"])["result"] == result_of(user, files)


def test_support_alone_is_an_episode(user):
    result = result_of(user, tiny_episode(queries=0))
    assert (result["predictions"], result["measured"]) == ([], None)
    assert (result["hardness"]["source"], result["hardness"]["loss"]) == (
        "forecast",
        result["forecast"]["loss"],
    )


def test_a_shape_beyond_the_benchmark_is_ranked_among_the_nearest(user):
    files = {f"{r}/{c}/0.png": pattern(c, len(r)) for c in range(23) for r in ("support", "query")}
    reference = result_of(user, files)["hardness"]["reference"]
    assert (reference["ways"], reference["exact"]) == (20, False)


def test_images_that_fail_to_decode_are_all_named(user):
    cut = {"support/cat/cut.png": pattern(0, 7)[:200], "query/cut.png": pattern(1, 7)[:200]}
    episode = finished(user, upload(user, tiny_episode() | cut).json()["id"])
    assert (episode["status"], episode["result"]) == ("failed", None)
    assert (episode["error"]["code"], episode["error"]["files"]) == ("unreadable_image", list(cut))
    assert_problem(user.get(f"/v1/episodes/{episode['id']}/predictions.csv"), 409, "no_result")


def test_lists_are_newest_first_filtered_and_paged(user):
    ids = [upload(user, tiny_episode(), name=name).json()["id"] for name in "abaca"]
    first = user.get("/v1/episodes", params={"limit": 3}).json()
    user.delete(f"/v1/episodes/{ids[2]}")
    second = user.get("/v1/episodes", params={"limit": 3, "cursor": first["next"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    assert first["items"][0]["result"]["predictions"] is None
    assert user.get(f"/v1/episodes/{ids[4]}?predictions=false").json() == first["items"][0]

    def listed(**params):
        return [item["id"] for item in user.get("/v1/episodes", params=params).json()["items"]]

    assert listed(name="a", status="succeeded", model=MODEL) == [ids[4], ids[0]]
    assert listed(status="failed") == listed(model="conv4-protonet") == []


def test_the_csv_has_a_row_a_query_and_no_formula(user):
    files = {name.replace("cat", "=1+1"): content for name, content in tiny_episode().items()}
    episode = upload(user, files).json()
    rows = list(
        csv.DictReader(io.StringIO(user.get(f"/v1/episodes/{episode['id']}/predictions.csv").text))
    )
    assert [row["true_label"] for row in rows] == ["'=1+1", "dog"]
    assert (
        rows[0]["label_set"].removeprefix("'").split(" | ")
        == episode["result"]["predictions"][0]["label_set"]
    )
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert float(rows[1]["p(dog)"]) == episode["result"]["predictions"][1]["probabilities"]["dog"]


@pytest.mark.parametrize("queries", [0, 1, 3])
def test_json_written_in_parts_is_that_of_the_whole_episode(user, queries):
    response = upload(user, tiny_episode(queries=queries), name='"predictions":null')
    whole = Episode.model_validate(finished(user, response.json()["id"]))
    assert user.get(response.headers["location"]).text == whole.model_dump_json()
    predictions, whole.result.predictions = whole.result.predictions, None
    assert len(predictions) == queries * len(whole.classes)

    whole.warnings = [Notice(code="odd", message="", files=['"predictions":'])]
    written = Episode.model_validate_json(episode_json(whole, predictions))
    assert (written.warnings, written.result.predictions) == (whole.warnings, predictions)


def test_a_semicolon_starts_no_formula_either(user):
    files = {name.replace("cat", "a; =1"): content for name, content in tiny_episode().items()}
    table = user.get(upload(user, files).headers["location"] + "/predictions.csv").text
    assert table.count("a;' =1") == table.count("=1") > 0


def test_a_chunked_body_is_refused_at_the_limit(tmp_path):
    with Deployment(tmp_path, max_episode_bytes="1MB") as deployment:
        deployment.listen()
        chunks, headers = (bytes(10**5) for _ in range(50)), {"Content-Type": "application/zip"}
        response = deployment.http().post("/v1/episodes", content=chunks, headers=headers)
        assert (
            "HARDSHOT_MAX_EPISODE_BYTES"
            in assert_problem(response, 413, "episode_too_large")["detail"]
        )
        assert list(deployment.temporary.glob("hardshot-*")) == []


def test_images_are_listed_with_thumbnails(user):
    episode = upload(user, tiny_episode(shots=1)).json()
    items = user.get(f"/v1/episodes/{episode['id']}/images").json()["items"]
    assert [(item["role"], item["label"]) for item in items] == [
        ("support", "cat"), ("support", "dog"), ("query", "cat"), ("query", "dog"),
    ]  # fmt: skip
    thumbnail = Image.open(io.BytesIO(user.get(items[3]["thumbnail_url"]).content))
    assert (thumbnail.format, thumbnail.size) == ("JPEG", (160, 160))


def test_an_idempotency_key_makes_one_episode_for_each_user(service, user):
    once = {"Idempotency-Key": "monday"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: upload(user, tiny_episode(), headers=once), range(4)))
    (episode_id,) = {reply.json()["id"] for reply in replies}
    assert len(user.get("/v1/episodes").json()["items"]) == 1
    assert_problem(upload(user, tiny_episode(1), headers=once), 422, "idempotency_key_reused")
    assert upload(service.http(), tiny_episode(), headers=once).json()["id"] != episode_id


def test_deleting_removes_what_nothing_else_uses(service, user):
    files = tiny_episode(seed=71)
    own = pattern(0, 710_099)
    result = result_of(user, files)
    kept = user.get("/v1/episodes").json()["items"][0]["id"]
    before = service.stored_files()
    doomed = upload(user, files | {"query/own.png": own}).json()["id"]
    assert len(service.stored_files() - before) == 3  # The image, its thumbnail, the predictions.

    assert user.delete(f"/v1/episodes/{doomed}").status_code == 204
    assert_problem(user.get(f"/v1/episodes/{doomed}"), 404, "episode_not_found")
    until(lambda: service.stored_files() == before)  # The job may not have let go yet.
    assert finished(user, kept)["result"] == result
    count = select(func.count()).where(EmbeddingRow.image_key == content_key(own))
    with service.backend().db.read() as session:
        assert session.scalar(count) == 0


def test_deleting_a_running_episode_leaves_nothing_behind(service, user):
    before = service.stored_files()
    url = upload(user, tiny_episode(seed=72, queries=400), wait=False).headers["location"]
    until(lambda: user.get(url).json()["progress"]["done"])
    user.delete(url)
    until(lambda: service.stored_files() == before)
    assert result_of(user, tiny_episode())["measured"]["queries"] == 2


def test_an_image_is_embedded_once_for_each_encoder(service, user):
    files = tiny_episode(seed=73)
    first = result_of(user, files)
    blobs, key = service.backend().blobs, content_key(files["support/cat/0.png"])
    blobs.delete([key])
    blobs.put(key, io.BytesIO(b"would fail if it were decoded again"))
    assert result_of(user, files) == first
    assert upload(user, files, model="conv4-protonet").json()["status"] == "failed"


def test_the_shipped_models_are_listed(user):
    first = user.get("/v1/models", params={"limit": 4}).json()
    models = (
        first["items"] + user.get("/v1/models", params={"cursor": first["next"]}).json()["items"]
    )
    assert [model["name"] for model in models][:6] == list(shipped_models())
    (default,) = [model for model in models if model["default"]]
    assert (default["name"], default["version"]) == (DEFAULT_MODEL, 1)
    assert default["benchmarks"] == ["mixed", "cifar-fs", "mini-imagenet"]
    assert [figures["shots"] for figures in default["report"]["mixed"]] == [1, 5]


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"model": "resnet"}, "unknown_model"),
        ({"model": f"{MODEL}@2"}, "unknown_model"),
        ({"model": f"{MODEL}@{10**30}"}, "unknown_model"),
        ({"benchmark": "mixed"}, "unknown_benchmark"),
        ({"name": "a\0b"}, "invalid_request"),
    ],
)
def test_bad_parameters_are_refused(user, params, code):
    assert_problem(upload(user, tiny_episode(), **params), 422, code)


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/nothing", 404, "not_found"),
        ("PUT", "/v1/episodes", 405, "method_not_allowed"),
        ("POST", "/v1/episodes", 415, "unsupported_media_type"),
        ("GET", "/v1/episodes?limit=0", 422, "invalid_request"),
        ("GET", "/v1/episodes/%00", 422, "invalid_request"),
        ("GET", "/v1/episodes?cursor=ü", 422, "invalid_cursor"),
        ("GET", "/v1/episodes?cursor=WzFd", 422, "invalid_cursor"),
    ],
)
def test_every_error_is_a_problem_document(user, method, path, status, code):
    assert_problem(user.request(method, path), status, code)
