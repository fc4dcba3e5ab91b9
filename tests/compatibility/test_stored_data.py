"""What users stored with a release opens whole, and gives the same answers.

`record_data_folder.py` says how to add a release's data folder. Add the SHA-256 of each of its new
migrations to `released_migrations.json`.
"""

import contextlib
import csv
import hashlib
import io
import json
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

import hardshot_migrations
from hardshot_models import FittedClassifier
from tests.compatibility.record_data_folder import (
    ARCHIVES,
    CLASSIFIER,
    DATABASES,
    INSPECTOR,
    JOBS,
    answer,
    ended,
    poll,
    post_zip,
    unpack,
)

RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz"))
FROZEN_MIGRATIONS = json.loads((ARCHIVES.parent / "released_migrations.json").read_bytes())

# For numbers that are computed again, perhaps on another processor.
TOLERANCE = 0.005
PERCENTILE_TOLERANCE = 2
TRAINING_TOLERANCE = 0.02
SCORE_TOLERANCE = 0.05


def differences(old, new, tolerance=0, path=""):
    """Where `new` lacks or contradicts something in `old`. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{path}.{key} is missing" for key in old if key not in new]
        pairs = [(f"{path}.{key}", old[key], new[key]) for key in old if key in new]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        missing = []
        pairs = [(f"{path}[{n}]", old[n], new[n]) for n in range(len(old))]
    else:
        close = isinstance(old, float) and new == pytest.approx(old, abs=tolerance)
        return [] if close or old == new else [f"{path} was {old!r}, and is {new!r}"]
    return missing + [line for at, a, b in pairs for line in differences(a, b, tolerance, at)]


def assert_same_result(old, new):
    """Findings and the runtime are left out, since a later release may add or change them."""
    assert new["status"] == "succeeded", new["error"]
    assert (new["model"], new["classes"]) == (old["model"], old["classes"])
    result = {k: v for k, v in old["result"].items() if k not in ("findings", "runtime")}
    result["hardness"] = dict(result["hardness"])
    percentile = pytest.approx(result["hardness"].pop("percentile"), abs=PERCENTILE_TOLERANCE)
    assert differences(result, new["result"], TOLERANCE) == []
    assert new["result"]["hardness"]["percentile"] == percentile


def follow_the_rename(answers):
    """Release 0.2 gave a sample's predicted class its name of the time. Now it has today's."""
    for sample in answers[f"{CLASSIFIER}/samples as bob"]["body"]["items"]:
        if sample["label"] == "cat":
            sample["label"] = "chat tigré"
    table = answers[f"{CLASSIFIER}/samples.csv as alice"]
    table["body"] = table["body"].replace(",cat,", ",chat tigré,")


def forget_the_assessment(answers):
    """An upgrade assesses the current version again, on all the evidence. Earlier ones stay."""
    classifier = answers[f"{CLASSIFIER} as alice"]["body"]
    current = answers[f"{CLASSIFIER}/versions as alice"]["body"]["items"][0]
    del classifier["progress"]
    for figure in ("hardness", "forecast", "findings", "balanced_accuracy", "by_class"):
        del classifier["result"][figure], current["result"][figure]


@pytest.fixture(
    scope="module",
    params=[(release, database) for release in RELEASES for database in DATABASES],
    ids="-".join,
)
def opened(request, tmp_path_factory, start_service):
    """Today's service on a release's data folder, and its answers before any test changes it."""
    release, database = request.param
    folder = tmp_path_factory.mktemp(database)
    record = unpack(ARCHIVES / f"{release}.tar.xz", database, folder)
    settings = {"admin_key": ""}  # The service finds its own in the data folder.
    if database == "postgresql":
        settings["database_url"] = request.getfixturevalue("empty_postgresql_database")()
        with psycopg.connect(settings["database_url"]) as connection:
            connection.execute((folder / "dump.sql").read_bytes())
    with start_service(release, folder, **settings) as client_for:
        http = {name: client_for(key) for name, key in record["keys"].items()}
        old = {each["route"] + " as " + each["key"]: each for each in record["answers"]}
        for key in old["/v1/admin/keys as admin"]["body"]["items"]:
            key.pop("last_used_at", None)  # Asking with a key changes it.
        if release == "0.2.0":
            http["alice"].get(CLASSIFIER, headers={"Prefer": "wait=50"}).raise_for_status()
            forget_the_assessment(old)
            follow_the_rename(old)
        new = {
            asked: each | answer(http[each["key"]].get(each["route"]))
            for asked, each in old.items()
        }
        yield SimpleNamespace(folder=folder, record=record, http=http, old=old, new=new)


@pytest.fixture
def with_classifier(opened):
    if "frame" not in opened.record:
        pytest.skip("That release had no classifiers or webhooks.")
    return opened


@pytest.fixture
def with_inspector(opened):
    if "part" not in opened.record:
        pytest.skip("That release had no inspection or tasks.")
    return opened


def test_each_release_has_a_stored_data_folder():
    assert {"0.1.0", "0.2.0", "0.3.0"} <= {*RELEASES}


def test_old_keys_work_and_a_revoked_one_stays_revoked(opened):
    statuses = {name: http.get("/v1/episodes").status_code for name, http in opened.http.items()}
    refused = {"revoked": 401, "camera": 403}  # A classifier's key can only predict.
    assert statuses == {name: refused.get(name, 200) for name in opened.http}


def test_a_users_old_key_gives_no_more_access_than_it_did(opened):
    bobs = opened.old["/v1/episodes as bob"]["body"]["items"][0]["id"]
    assert opened.http["alice"].get(f"/v1/episodes/{bobs}").status_code == 404
    assert opened.http["alice"].get("/v1/admin/keys").status_code == 403


def assert_same_records(opened, route):
    old = {
        asked: each
        for asked, each in opened.old.items()
        if asked.startswith(route) and each["content_type"] == "application/json"
    }
    assert {each["status"] for each in old.values()} == {200}
    assert differences(old, opened.new) == []


@pytest.mark.parametrize(
    "route", ["/v1/episodes", "/v1/admin/keys", "/v1/admin/datasets", "/v1/admin/training-jobs"]
)
def test_stored_records_read_as_they_did(opened, route):
    assert_same_records(opened, route)


@pytest.mark.parametrize("route", [CLASSIFIER, "/v1/webhooks"])
def test_classifiers_and_webhooks_read_as_they_did(with_classifier, route):
    assert_same_records(with_classifier, route)


def test_a_classifier_answers_its_camera_as_it_did_and_goes_on_learning(with_classifier):
    http, old = with_classifier.http, with_classifier.record["frame"]
    frame = (with_classifier.folder / "frame.png").read_bytes()
    new = http["camera"].post(f"{CLASSIFIER}/predict", content=frame).json()
    assert differences(old | {"id": new["id"]}, new, TOLERANCE) == []
    route, wait = f"{CLASSIFIER}/samples/{new['id']}/label", {"Prefer": "wait=50"}
    http["bob"].put(route, json={"label": "fox"}, headers=wait).raise_for_status()
    later = http["camera"].post(f"{CLASSIFIER}/predict", content=frame).json()
    assert later["version"] == old["version"] + 1
    assert later["probabilities"].keys() == {*old["probabilities"], "fox"}


def test_an_inspector_reads_and_answers_as_it_did(with_inspector):
    assert_same_records(with_inspector, INSPECTOR)
    old, frame = with_inspector.record["part"], (with_inspector.folder / "part.png").read_bytes()
    new = with_inspector.http["bob"].post(f"{INSPECTOR}/predict", content=frame).json()
    assert (new["label"], new["version"]) == (old["label"], old["version"])
    assert new["anomaly_score"] == pytest.approx(old["anomaly_score"], rel=SCORE_TOLERANCE)


@pytest.mark.parametrize("user", ["alice", "bob"])
def test_tasks_keep_their_ids_and_episodes(with_inspector, user):
    old, new = (
        {
            task["id"]: (task["name"], task["classes"], task["episodes"])
            for task in answers[f"/v1/tasks as {user}"]["body"]["items"]
        }
        for answers in (with_inspector.old, with_inspector.new)
    )
    assert old
    assert old == new


def test_an_upgraded_classifier_chooses_its_threshold_again(tmp_path, start_service):
    record = unpack(ARCHIVES / "0.2.0.tar.xz", "sqlite", tmp_path)
    stale = {"threshold": 0.02, "share": 1, "source": "measured"}
    with contextlib.closing(sqlite3.connect(tmp_path / "data" / "hardshot.sqlite3")) as database:
        database.execute("UPDATE classifiers SET acceptance = ?", [json.dumps(stale)])
        database.commit()
        with start_service("0.2.0", tmp_path, admin_key="") as client_for:
            http = client_for(record["keys"]["alice"])
            assert http.get(CLASSIFIER).json()["acceptance"]["source"] == "forecast"
            version = http.get(CLASSIFIER, headers={"Prefer": "wait=50"}).json()["version"]
        assert database.execute("SELECT evidence_version FROM classifiers").fetchall() == [
            (version,)
        ]


def test_a_saved_classifier_of_the_library_answers_as_it_did(with_classifier):
    saved = FittedClassifier.load(with_classifier.folder / "saved.safetensors", device="cpu")
    new = saved.predict(with_classifier.folder / "frame.png").probabilities
    assert new == pytest.approx(with_classifier.record["saved"], abs=TOLERANCE)


def test_every_model_version_is_still_listed(opened):
    old, new = (
        {(each["name"], each["version"]): each for each in answers["body"]["items"]}
        for answers in (opened.old["/v1/models as admin"], opened.new["/v1/models as admin"])
    )
    # A later release may ship a new version of a model, which is then the promoted one.
    displaced = {name for name, _ in new.keys() - old.keys()} - {"retrained"}
    old |= {key: each | {"promoted": False} for key, each in old.items() if key[0] in displaced}
    assert differences(old, new) == []


def test_thumbnails_are_the_same_files(opened):
    old = {asked: each for asked, each in opened.old.items() if "/thumbnail" in asked}
    assert {each["status"] for each in old.values()} == {200}
    assert differences(old, opened.new) == []


def test_csv_exports_keep_their_columns_and_values(opened):
    exports = [asked for asked in opened.old if ".csv" in asked]
    assert {opened.new[asked]["status"] for asked in exports} == {200}
    for asked in exports:
        old, new = (
            list(csv.DictReader(io.StringIO(answers[asked]["body"])))
            for answers in (opened.old, opened.new)
        )
        assert differences(old, new) == []


def test_a_stored_prediction_can_be_explained(opened):
    bodies = (each["body"] for each in opened.old.values() if isinstance(each.get("body"), dict))
    episode = next(each for each in bodies if (each.get("result") or {}).get("predictions"))
    old, route = episode["result"]["predictions"][-1], f"/v1/episodes/{episode['id']}/explanations"
    queued = opened.http["admin"].post(route, json={"file": old["file"]}).json()
    new = ended(opened.http["admin"], queued["url"])
    assert (new["status"], new["label"]) == ("succeeded", old["label"])
    assert differences(old, new["prediction"]) == []


def test_the_waiting_job_runs_and_gives_the_releases_answer(opened):
    old = opened.record["waiting"]
    assert_same_result(old, ended(opened.http["carol"], f"/v1/episodes/{old['id']}"))


def test_the_promoted_retrained_model_answers_a_new_episode_as_it_did(opened):
    http = opened.http["carol"]
    queued = post_zip(http, "/v1/episodes", (opened.folder / "fresh.zip").read_bytes())
    assert queued["model"]["name"] == "retrained"
    assert_same_result(opened.record["fresh"], ended(http, f"/v1/episodes/{queued['id']}"))


def test_a_cancelled_job_resumes_from_its_checkpoint_and_ends_as_an_unbroken_one(opened):
    http, cancelled = opened.http["admin"], opened.record["cancelled"]
    http.post(f"{JOBS}/{cancelled['id']}/resume").raise_for_status()
    states = list(poll(http, f"{JOBS}/{cancelled['id']}"))
    assert states[-1]["status"] == "succeeded", states[-1]["error"]
    # A job that started again would show fewer epochs for a while.
    assert min(len(state["curves"]) for state in states) == len(cancelled["curves"])
    # Up to 0.2, `at` did not train on the augmented images that it scored, so its loss was lower.
    *earlier, last = opened.record["unbroken"]["curves"]
    unbroken = [*earlier, {name: each for name, each in last.items() if name != "train_loss"}]
    assert differences(unbroken, states[-1]["curves"], TRAINING_TOLERANCE) == []


@pytest.mark.parametrize(
    "new", [{}, {"a": []}, {"a": [{}]}, {"a": [{"b": 0.51}]}, {"a": [{"b": None}]}, {"a": None}]
)
def test_the_comparison_notices_what_is_lost_or_changed(new):
    assert len(differences({"a": [{"b": 0.5}]}, new, TOLERANCE)) == 1


def test_the_comparison_allows_new_fields():
    assert differences({"a": [{"b": 0.5}]}, {"a": [{"b": 0.5, "c": 1}], "d": 2}) == []


@pytest.mark.parametrize("name", FROZEN_MIGRATIONS)
def test_a_released_migration_is_never_edited(name):
    content = (Path(hardshot_migrations.__file__).parent / "versions" / name).read_bytes()
    digest = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
    assert digest == FROZEN_MIGRATIONS[name], "Databases have run it already. Add a new migration."
