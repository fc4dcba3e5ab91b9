"""Training jobs and promotion, with real workers."""

import contextlib
import os
import re
import signal

import pytest
from sqlalchemy import select

from hardshot.db.tables import JobRow, ModelVersionRow, TrainingRow
from hardshot_models.spec.card import DEFAULT_MODEL, SHIPPED, read_card
from harness.images import sample, tiny_episode, write_classes
from harness.processes import (
    ADMIN_KEY,
    MODEL,
    Deployment,
    assert_problem,
    hardshot,
    result_of,
    until,
    upload,
)
from tests.service.training import JOBS, ended, new_dataset, new_name, promote, start, trained

LONG = {"epochs": 4, "steps_per_epoch": 8, "recipe": "slides", "shots": 1, "strategy": "act"}
LONG_CLASSES = (6, 3)


def job_row(deployment, url):
    with deployment.backend().db.read() as session:
        return session.get_one(JobRow, url.rpartition("/")[2])


def weights(deployment, job):
    named = select(ModelVersionRow.card).where(ModelVersionRow.name == job["name"])
    with deployment.backend().db.read() as session:
        (card,) = session.scalars(named)
    return card["weights"]["sha256"]


def partway(http, url):
    return until(lambda: len((job := http.get(url).json())["curves"]) > 1 and job)


def test_a_job_yields_a_version_that_serves_is_promoted_and_rolls_back(service):
    http, name = service.http(), new_name()
    dataset = new_dataset(http)
    first = trained(http, dataset, name=name, epochs=2, steps_per_epoch=8, strategy="baseline")
    assert (first["model"], first["base_model"]["name"]) == ({"name": name, "version": 1}, MODEL)
    assert (first["progress"]["step"], [point["epoch"] for point in first["curves"]]) == (
        16,
        [0, 1, 2],
    )
    assert (len(first["tracked"]), len(first["tracked"][0]["accuracy"])) == (160, 3)
    comparison = first["comparison"]
    assert (comparison["reference"]["name"], comparison["verdict"], comparison["mixed"]) == (
        MODEL,
        "better",
        None,
    )
    assert http.get(JOBS).json()["items"][0] == first | {"tracked": None}

    assert (
        "is promoted yet"
        in assert_problem(upload(http, tiny_episode(), model=name), 422, "unknown_model")["detail"]
    )
    version = promote(http, first["model"]).json()
    assert (version["benchmarks"], version["forecast_domains"]) == ([dataset], [dataset])
    assert "fitted in one domain" in version["notes"]
    episode = upload(http, sample("hard"), model=name).json()
    assert episode["result"]["hardness"]["reference"]["benchmark"] == dataset
    assert episode["result"]["forecast"]["accuracy"] > 0 < len(episode["result"]["findings"])

    ruin = {"base_model": None, "backbone": "conv4", "image_size": 16, "learning_rate": 1e-9}
    ruined = trained(http, dataset, name=name, epochs=1, steps_per_epoch=1, **ruin)
    assert (ruined["comparison"]["reference"], ruined["comparison"]["verdict"]) == (
        first["model"],
        "worse",
    )
    assert "force" in assert_problem(promote(http, ruined["model"]), 409, "worse_model")["detail"]
    heir = trained(
        http, dataset, base_model=f"{name}@2", epochs=1, steps_per_epoch=1, learning_rate=1e-9
    )
    assert heir["comparison"]["reference"] == first["model"]  # And not its ruined base.
    for model, body in ((ruined["model"], {"force": True}), (first["model"], {})):
        assert promote(http, model, **body).json()["promoted"]
        assert upload(http, tiny_episode(), model=name).json()["model"] == model
    assert_problem(promote(http, ruined["model"], default=True), 409, "worse_model")

    http.delete(f"/v1/admin/datasets/{dataset}")
    assert http.get(f"/v1/episodes/{episode['id']}").json() == episode
    assert result_of(http, sample("hard"), model=f"{name}@1") == episode["result"]
    assert_problem(promote(http, {"name": name, "version": 3}), 404, "model_not_found")


@pytest.mark.usefixtures("dinov2")
def test_a_frozen_encoder_keeps_the_benchmarks_and_mixed_only_gates_the_default(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.listen()
        http = deployment.http()
        dataset = new_dataset(http, 6, 4)
        job = trained(
            http, dataset, base_model=DEFAULT_MODEL, shots=1, learning_rate=0.05, steps_per_epoch=20
        )
        assert "2 ways and not 5" in " ".join(job["notes"])
        assert (job["comparison"]["dataset"]["ways"], job["comparison"]["mixed"]["verdict"]) == (
            2,
            "worse",
        )
        with deployment.backend().db.write() as session:  # Twelve images can go either way.
            row = session.get_one(TrainingRow, job["id"])
            row.comparison = row.comparison | {
                "dataset": row.comparison["dataset"] | {"verdict": "better"}
            }

        assert (
            "'mixed'"
            in assert_problem(promote(http, job["model"], default=True), 409, "worse_model")[
                "detail"
            ]
        )
        version = promote(http, job["model"]).json()
        assert version["benchmarks"] == [*read_card(SHIPPED / DEFAULT_MODEL).benchmarks, dataset]
        assert (len(version["forecast_domains"]), version["default"]) == (10, False)
        shipped = {"name": DEFAULT_MODEL, "version": 1}
        for model, body in ((job["model"], {"force": True}), (shipped, {}), (job["model"], {})):
            assert promote(http, model, default=True, **body).json()["default"]
            episode = upload(http, tiny_episode(), model="").json()
            assert (episode["model"], episode["status"]) == (model, "succeeded")
        thumbnail = http.get(f"/v1/episodes/{episode['id']}/images/0/thumbnail")
        assert thumbnail.status_code == 200  # Though training embedded that image first.


def test_cancelling_frees_the_worker_and_the_data_set_while_evaluation_goes_on(service):
    http = service.http()
    dataset = new_dataset(http, *LONG_CLASSES, seed=92)
    url = start(http, dataset, **LONG | {"epochs": 1000, "steps_per_epoch": 2})
    running = partway(http, url)
    assert (running["status"], running["progress"]["steps"]) == ("running", 2000)
    until(lambda: http.get(url).json()["progress"]["seconds_left"])
    assert result_of(http, tiny_episode())["measured"]["queries"] == 2
    assert_problem(http.delete(f"/v1/admin/datasets/{dataset}"), 409, "dataset_in_use")

    assert http.post(f"{url}/cancel").json()["status"] == "cancelled"
    diverged = ended(http, start(http, dataset, recipe="paper", shots=1, learning_rate=1e20))
    assert (diverged["error"]["code"], diverged["model"]) == ("training_failed", None)
    assert "learning rate below" in diverged["error"]["detail"]
    assert_problem(http.post(f"{JOBS}/{diverged['id']}/cancel"), 409, "job_finished")

    with service.backend().db.read() as session:
        checkpoint = session.get_one(TrainingRow, running["id"]).checkpoint_key
    assert checkpoint in service.stored_files()
    assert http.delete(f"/v1/admin/datasets/{dataset}").status_code == 204
    until(lambda: checkpoint not in service.stored_files())
    assert_problem(http.post(f"{url}/resume"), 409, "dataset_deleted")


@pytest.mark.parametrize("mode", ["embedded", "celery"])
def test_a_job_that_is_killed_cancelled_and_restarted_ends_with_the_same_weights(
    mode, request, tmp_path
):
    with contextlib.ExitStack() as stack:
        if mode == "celery":
            deployment = request.getfixturevalue("celery")
            stack.enter_context(deployment.redis())
            deployment.listen("api")
            process = deployment.start("worker", "--queue", "train")
        else:
            deployment = stack.enter_context(Deployment(tmp_path, lease_seconds=3))
            process = deployment.listen()
        http = deployment.http()
        dataset = new_dataset(http, *LONG_CLASSES)
        url = start(http, dataset, **LONG)

        partway(http, url)
        os.kill(int(job_row(deployment, url).worker.rpartition(":")[2]), signal.SIGKILL)
        until(lambda: len(http.get(url).json()["curves"]) > 2)
        http.post(f"{url}/cancel")
        assert http.post(f"{url}/resume").json()["status"] in ("queued", "running")
        until(lambda: len(http.get(url).json()["curves"]) > 3)
        assert process.stop() == 0
        assert job_row(deployment, url).status == "queued"
        if mode == "celery":
            deployment.start("worker", "--queue", "train")
        else:
            deployment.listen()
            http = deployment.http()

        broken, unbroken = ended(http, url), trained(http, dataset, **LONG)
        assert job_row(deployment, url).attempt >= 4
        assert weights(deployment, broken) == weights(deployment, unbroken)
        assert broken["curves"] == unbroken["curves"]
        assert_problem(http.post(f"{url}/resume"), 409, "job_finished")


def test_workers_are_listed_with_their_queue_and_device(service):
    def listed():
        items = service.http().get("/v1/admin/workers").json()["items"]
        return sorted((item["queue"], item["device"], item["alive"]) for item in items)

    assert until(lambda: len(listed()) == 2 and listed()) == [
        ("evaluate", "cpu", True),
        ("train", "cpu", True),
    ]


def test_the_cli_retrains_and_promotes(embedded, tmp_path):
    def admin(*arguments, status=0):
        run = hardshot("admin", *arguments, url=embedded.url, api_key=ADMIN_KEY)
        assert run.returncode == status, run.stderr
        return run.stdout + run.stderr

    name = new_name()
    assert "(2 train, 2 val, 2 test)" in admin(
        "datasets", "upload", write_classes(tmp_path / name, 6, 6)
    )
    short = ("--epochs", 1, "--steps-per-epoch", 2, "--learner", "anil")
    shown = admin("train", name, "--dataset", name, "--base-model", MODEL, *short)
    assert all(
        part in shown for part in ("Succeeded", "2 ways and not 5", "hardest 3%", "Forgetting")
    )
    job_id = re.search(r"job (\w{32})", shown)[1]
    assert re.search(rf"{job_id}\s+{name}@1", admin("jobs", "list"))
    assert "has succeeded" in admin("jobs", "cancel", job_id, status=1)
    assert f"now means {name}@1" in admin("promote", f"{name}@1", "--force")
    assert re.search(r"train\s+cpu", admin("workers"))
    admin("datasets", "delete", name)
    assert name not in admin("datasets", "list")


def test_model_add_registers_a_folder_and_displaces_nothing(embedded):
    def add(folder, name):
        run = hardshot("model", "add", SHIPPED / folder, "--name", name, **embedded.settings)
        return run.stdout + run.stderr

    name, http = new_name(), embedded.http()
    assert add(MODEL, name) == add(MODEL, name) == f"Added {name}@1.\n"
    assert f"admin promote {name}@2" in add("conv4-protonet", name)
    assert result_of(http, tiny_episode(), model=name) == result_of(http, tiny_episode())
    assert "kept for the shipped model" in add(MODEL, DEFAULT_MODEL)
    assert "holds no card.json" in add("banks", name)
