"""`hardshot admin`, and the commands that add to the store without HTTP."""

import json
import re

import pytest

from hardshot_models.spec.card import DEFAULT_MODEL, SHIPPED
from harness.images import class_files, tiny_episode, write_classes
from harness.processes import (
    MODEL,
    result_of,
    until,
)
from tests.service.in_process import NoWorkers, cli
from tests.service.jobs import job_row
from tests.service.training import (
    BETTER,
    NAME,
    job_that_made,
    new_dataset,
    new_name,
    start,
    upload_dataset,
)


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def waiting(fresh):
    """The id of a training job that no worker will take."""
    http = fresh.listen_in_process(NoWorkers).http()
    return start(http, new_dataset(http, 6, 6)).rpartition("/")[2]


def test_a_created_key_is_an_ordinary_users(local):
    key = local.cli("admin", "keys", "create", "newcomer").stdout.strip()
    assert "needs an admin's key" in local.cli("admin", "keys", "list", key=key, status=1).stderr


def test_a_key_is_revoked_by_its_listed_id(local):
    http = local.http(local.new_key("leaver"))
    assert http.get("/v1/models").status_code == 200
    listed = local.cli("admin", "keys", "list").stdout
    local.cli("admin", "keys", "revoke", re.search(r"(\w{32})\s+leaver", listed)[1])
    assert http.get("/v1/models").status_code == 401


def test_workers_are_listed(local):
    until(lambda: len(local.http().get("/v1/admin/workers").json()["items"]) == 3)
    assert re.search(r"train\s+cpu", local.cli("admin", "workers").stdout)


def test_an_uploaded_data_sets_split_is_printed(local, tmp_path):
    folder = write_classes(tmp_path / new_name(), 6, 6)
    assert "(2 train, 2 val, 2 test)" in local.cli("admin", "datasets", "upload", folder).stdout


def test_a_data_set_is_listed_until_it_is_deleted(local):
    name = new_dataset(local.http(), 6, 2)
    assert name in local.cli("admin", "datasets", "list").stdout
    local.cli("admin", "datasets", "delete", name)
    assert name not in local.cli("admin", "datasets", "list").stdout


def test_train_follows_its_job_and_prints_the_report(fresh):
    dataset = new_dataset(fresh.listen_in_process().http(), 6, 6)
    short = ("--epochs", 1, "--steps-per-epoch", 2, "--learner", "anil")
    run = fresh.cli("admin", "train", NAME, "--dataset", dataset, "--base-model", MODEL, *short)
    shown = run.stdout + run.stderr
    for part in ("Succeeded", "2 ways and not 5", "hardest 3%", "Forgetting"):
        assert part in shown
    job_id = re.search(r"job (\w{32})", shown)[1]
    assert re.search(rf"{job_id}\s+{NAME}@1", fresh.cli("admin", "jobs", "list").stdout)


def test_a_job_is_shown_as_the_api_gives_it(retrained):
    job = job_that_made(retrained.http(), BETTER)
    assert json.loads(retrained.cli("admin", "jobs", "show", job["id"], "--json").stdout) == job


def test_a_job_is_cancelled_and_resumed(fresh, waiting):
    fresh.cli("admin", "jobs", "cancel", waiting)
    assert job_row(fresh, waiting).status == "cancelled"
    fresh.cli("admin", "jobs", "resume", waiting, "--no-wait")
    assert job_row(fresh, waiting).status == "queued"


def test_a_finished_job_cannot_be_cancelled(retrained):
    job_id = job_that_made(retrained.http(), BETTER)["id"]
    assert "has succeeded" in retrained.cli("admin", "jobs", "cancel", job_id, status=1).stderr


def test_a_worse_version_is_promoted_by_force(retrained):
    shown = retrained.cli("admin", "promote", f"{NAME}@2", "--force").stdout
    assert f"now means {NAME}@2" in shown


def test_dataset_add_reads_a_folder_as_an_upload_does(local, tmp_path):
    folder, http = write_classes(tmp_path / new_name(), 10, 3), local.http()
    added = cli("dataset", "add", folder, **local.settings)
    assert "30 images in 10 classes (6 train, 2 val, 2 test)" in added.stdout
    listed = {item["name"]: item for item in http.get("/v1/admin/datasets").json()["items"]}
    uploaded = upload_dataset(http, class_files(10, 3), new_name()).json()
    assert listed[folder.name]["split"] == uploaded["split"]


def test_dataset_add_refuses_a_name_that_is_taken(local, tmp_path):
    folder = write_classes(tmp_path / new_dataset(local.http(), 6, 2), 6, 2)
    assert "already" in cli("dataset", "add", folder, status=1, **local.settings).stderr


def add_model(service, folder, name, status=0):
    return cli("model", "add", SHIPPED / folder, "--name", name, status=status, **service.settings)


def test_adding_a_model_twice_makes_one_version(local):
    name = new_name()
    runs = [add_model(local, MODEL, name) for _ in range(2)]
    assert [run.stdout + run.stderr for run in runs] == [f"Added {name}@1.\n"] * 2


def test_an_added_model_serves_and_a_later_one_does_not_displace_it(local):
    name, http = new_name(), local.http()
    add_model(local, MODEL, name)
    assert f"admin promote {name}@2" in add_model(local, "conv4-protonet", name).stdout
    assert result_of(http, tiny_episode(), model=name) == result_of(http, tiny_episode())


@pytest.mark.parametrize(
    ("folder", "name", "reason"),
    [(MODEL, DEFAULT_MODEL, "kept for the shipped model"), ("banks", "mine", "holds no card.json")],
)
def test_model_add_says_why_it_refuses(local, folder, name, reason):
    assert reason in add_model(local, folder, name, status=1).stderr
