"""One image at once, and many by a job."""

import base64
import csv
import functools
import io

import httpx
import pytest

from hardshot.settings import Settings
from hardshot.storage.blobs import content_key
from harness.processes import assert_problem, until, upload
from tests.service.classifiers.line import Line, files, photo
from tests.service.jobs import job_row, partway

CURL = {"Content-Type": "application/x-www-form-urlencoded"}


def test_every_form_of_an_image_gets_the_answer_that_an_episode_gives(user):
    content, image = files(), photo()
    line, text = Line(user, content), base64.b64encode(image).decode()
    (expected,) = upload(user, content | {"query/a.png": image}).json()["result"]["predictions"]
    for sent in (
        {"content": image, "headers": {"Content-Type": "image/png"}},
        {"content": image, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"files": {"image": ("C:\\photos\\a.png", image)}},
        {"json": {"image": text}},
        {"json": {"image": f"data:image/png;base64,{text}"}},
        {"json": {"image": base64.encodebytes(image).decode()}},
        {"json": {"image": base64.urlsafe_b64encode(image).decode().rstrip("=")}},
        {"content": image, "headers": {"Content-Type": "application/x-image"}},
        {"content": image, "headers": {"Content-Type": "binary/octet-stream"}},
        {"content": base64.encodebytes(image), "headers": {"Content-Type": "text/plain"}},
        {"content": text, "headers": CURL},
        {"content": f"image={text}&camera=3", "headers": CURL},
        {"content": f'{{"image": "{text}"}}', "headers": CURL},
        {"data": {"camera": "f" * 32, "image": f"data:image/png;base64,{text}"}},
        {"files": {"image": (None, f"data:image/png;base64,{text}")}, "data": {"camera": "3"}},
        {"files": {"event": ("e.xml", b"<a/>" * 999), "f": ("a.png", image)}, "data": {"a": "é"}},
    ):
        answer = user.post(f"/v1/classifiers/{line.name}/predict", **sent).json()
        assert answer["probabilities"] == pytest.approx(expected["probabilities"])
        assert answer["confidence"] == answer["probabilities"][answer["label"]]
        assert (answer["label_set"], answer["version"]) == (expected["label_set"], 1)
        sample = line.get(f"/samples/{answer['id']}")
        assert (sample["label"], sample["true_label"]) == (expected["label"], None)
        assert sample["file"] == ("a.png" if "a.png" in str(sent) else "image")
    assert user.get(sample["thumbnail_url"]).status_code == 200
    assert len(user.get("/v1/episodes").json()["items"]) == 1


def test_store_false_keeps_nothing(local, line):
    assert line.predict(image := photo(), store=False)["id"] is None
    assert content_key(image) not in local.stored_files()
    assert (line.get()["predictions"], line.samples(labelled=False)) == (0, [])


def test_bad_images_get_clear_errors_and_are_not_kept(owner, line):
    image, url = photo(), f"{line.url}/predict"
    for sent, status, code in (
        ({"content": b""}, 422, "unreadable_image"),
        ({"content": b"hello"}, 422, "unreadable_image"),
        ({"content": image[:-40]}, 422, "unreadable_image"),
        (
            {"content": image, "headers": {"Content-Type": "text/csv"}},
            415,
            "unsupported_media_type",
        ),
        ({"json": {"image": "http://127.0.0.1/a.png"}}, 422, "invalid_base64"),
        ({"json": {"image": "é"}}, 422, "invalid_base64"),
        ({"content": "data:image/png;base64,???"}, 422, "invalid_base64"),
        ({"data": {"image": "a.png"}}, 422, "not_one_image"),
        ({"data": dict.fromkeys("ab", base64.b64encode(image).decode())}, 422, "not_one_image"),
        ({"files": {"image": image}, "data": {"store": "false"}}, 422, "invalid_request"),
        ({"json": {"url": "a"}}, 422, "invalid_request"),
        (
            {"files": [("image", ("a.png", image)), ("image", ("b.png", image))]},
            422,
            "not_one_image",
        ),
    ):
        assert_problem(owner.post(url, **sent), status, code)
    mangled = owner.post(url, content=image.translate(None, b"\0\r\n"), headers=CURL)
    assert "--data-binary" in mangled.json()["detail"]
    cut = owner.post(url, files={"image": (None, "data:image/png")})
    assert "--form-string" in cut.json()["detail"]
    assert line.samples(labelled=False) == []
    assert line.predict(image)["id"]


def test_a_camera_is_asked_for_its_key_as_a_password_and_a_browser_is_not(local, line):
    key, url = line.http.post(f"{line.url}/keys").json()["key"], f"{local.url}{line.url}/predict"
    elsewhere = {"Origin": "https://app.example"}
    with httpx.Client() as camera:
        send = functools.partial(camera.post, url, content=photo())
        assert send().headers["www-authenticate"].startswith("Basic realm=")
        assert send(headers=elsewhere).headers["www-authenticate"] == "Bearer"
        assert send(auth=("any", key)).json()["version"] == 1
        assert_problem(send(auth=("any", "wrong")), 401, "invalid_key")
        assert_problem(send(headers={"Authorization": "Basic a"}), 401, "missing_key")
        assert_problem(send(auth=("any", key), headers=elsewhere), 403, "cross_site_request")
    assert local.signed_in().get("/v1/account", auth=("of", "a proxy")).status_code == 200


def test_only_pages_of_listed_origins_may_call_the_api(fresh):
    fresh.settings["allowed_origins"] = "http://other.example, https://App.example:443/"
    http, listed = fresh.listen_in_process().http(), {"Origin": "https://app.example"}
    asks = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "prefer"}
    for answer in (
        http.options("/v1/classifiers/a/predict", headers=listed | asks),
        http.get("/v1/classifiers/absent", headers=listed),
    ):
        assert answer.headers["access-control-allow-origin"] == listed["Origin"]
        assert "access-control-allow-credentials" not in answer.headers
    assert "access-control-allow-origin" not in http.get("/", headers=listed).headers
    refused = http.options("/v1/episodes", headers={"Origin": "https://else.example"} | asks)
    assert "ALLOWED_ORIGINS" in assert_problem(refused, 403, "origin_not_allowed")["detail"]
    with pytest.raises(ValueError, match="not an origin"):
        Settings(allowed_origins="app.example")


def test_an_image_past_the_limit_is_refused(fresh):
    fresh.settings["max_image_bytes"] = 2000
    line = Line(fresh.listen_in_process().http())
    for padding in (2000, 10**6):
        assert_problem(line.send(photo() + bytes(padding)), 413, "image_too_large")


def test_a_prediction_and_a_label_pass_a_long_job(service, user):
    line = Line(user)
    with partway(service, seed=7010) as long:
        assert line.label(line.predict()["id"], "dog").json()["learned_in"] == 2
        assert job_row(service, long.id).done < long.total
        service.http().delete(f"/v1/episodes/{long.id}")


def test_a_batch_classifies_loose_images_and_learns_labelled_ones_once(user):
    line, labelled = Line(user), {"support/owl/a.png": photo("owl"), "query/cat/b.png": photo()}
    response = line.upload(labelled | {"query/c.png": (loose := photo())})
    batch = user.get(response.headers["location"]).json()
    assert (batch["status"], batch["warnings"][0]["code"]) == ("succeeded", "new_class")
    listed = user.get(batch["samples_url"]).json()["items"]
    assert [(s["file"], s["true_label"], s["version"]) for s in listed] == [
        ("query/c.png", None, 1),
        ("query/cat/b.png", "cat", None),
        ("support/owl/a.png", "owl", None),
    ]
    assert line.upload(labelled).json()["status"] == "succeeded"
    assert (line.get()["labels"], line.get()["version"]) == ({"cat": 4, "dog": 3, "owl": 1}, 2)
    assert len(line.predict(loose)["probabilities"]) == 3


def test_a_batch_with_a_damaged_image_names_it_and_changes_nothing(local, line):
    content = {"support/cat/good.png": photo(), "support/cat/cut.png": photo()[:-40]}
    batch = line.upload(content).json()
    assert (batch["status"], batch["error"]["files"]) == ("failed", ["support/cat/cut.png"])
    assert (line.get()["status"], len(line.samples())) == ("succeeded", 6)
    until(lambda: local.stored_files().isdisjoint(map(content_key, content.values())))


def test_samples_are_filtered_and_their_names_stay_text_in_the_csv(owner, line):
    answer = line.predict(file="=cmd().png")
    line.label(answer["id"], "@new")
    assert [s["id"] for s in line.samples(true_label="@new", label=answer["label"])] == [
        answer["id"]
    ]
    text = owner.get(f"{line.url}/samples.csv", params={"true_label": "@new"}).text
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["id"], row["file"], row["true_label"]) == (answer["id"], "'=cmd().png", "'@new")


def test_unlabelled_samples_stay_within_the_cap_and_the_useful_ones_stay_longest(fresh):
    fresh.settings["max_samples"] = 40
    line = Line(fresh.listen_in_process().http())
    (tested,) = line.samples(batch=line.upload({"test/cat/0.png": photo()}).json()["id"])
    early = line.frames(40)
    line.label(early[0]["id"], "cat"), line.label(early[0]["id"], None)
    late = line.frames(20)
    until(lambda: len(line.samples(labelled=False)) == 41)
    kept = {sample["id"] for sample in line.samples(labelled=False)}
    assert line.samples(test=True) == [tested]
    assert kept >= {s["id"] for s in (early[0], *late, *(s for s in early if s["random"]))}
    interest = {
        s["id"]: max(s["novelty"], 1 - s["confidence"]) for s in early[1:] if not s["random"]
    }
    gone = interest.keys() - kept
    assert max(map(interest.get, gone)) <= min(map(interest.get, interest.keys() & kept))
    until(lambda: sum(name.endswith(".thumbnail") for name in fresh.stored_files()) == 41 + 7)
    assert_problem(line.label(min(gone), "cat"), 404, "sample_not_found")


def test_the_cap_on_bytes_holds_for_single_predictions(fresh, monkeypatch):
    monkeypatch.setattr("hardshot.storage.samples.WINDOW_SIZE", 4)
    fresh.settings["max_sample_bytes"] = 2 * len(image := photo())
    line = Line(fresh.listen_in_process().http())
    ids = [line.predict(image)["id"] for _ in range(4)]
    until(lambda: len(line.samples(labelled=False)) == 2)
    assert line.http.get(line.get(f"/samples/{ids[-1]}")["picture_url"]).status_code == 200
