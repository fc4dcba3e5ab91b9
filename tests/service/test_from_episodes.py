"""Data sets that are made from users' episodes, and taking images back out of them."""

import hashlib

import numpy as np
import pytest
from sqlalchemy import select

from benchmarks.bursts import burst
from hardshot.actions.training import from_episodes
from hardshot.db.tables import DatasetImageRow, DatasetRow
from hardshot.storage.blobs import content_key
from harness.images import fixed_part, tiny_episode
from harness.processes import assert_problem, until, upload
from tests.seeds import next_seed
from tests.service.in_process import Service
from tests.service.training import ask, ended, new_name, promote, start, trained

DATASETS = "/v1/admin/datasets"
SHORT = {"epochs": 1, "steps_per_epoch": 1, "strategy": "baseline"}


@pytest.fixture
def admin(service):
    return service.http()


@pytest.fixture
def name():
    """Of this test's episodes, and of its data set."""
    return new_name()


def images(**renamed):
    """Eight new ones of each of two classes."""
    files = tiny_episode(next_seed(), shots=4, queries=4)
    for old, new in renamed.items():
        files = {file.replace(old, new): content for file, content in files.items()}
    return files


def send(http, name, files=None, **params):
    params = {"name": name, "allow_training": True} | params
    return f"/v1/episodes/{upload(http, files or images(), **params).json()['id']}"


def make(admin, name, called=None, **filters):
    body = {"from_episodes": {"name": name} | filters}
    return admin.post(DATASETS, params={"name": called or name}, json=body)


def stored(admin, name):
    listed = admin.get(DATASETS, params={"limit": 1000}).json()["items"]
    return next(each for each in listed if each["name"] == name)


def revise(http, url, **changes):
    made = http.post(f"{url}/revisions", json=changes, headers={"Prefer": "wait=60"})
    return f"/v1/episodes/{made.json()['id']}"


def is_marked(admin, model):
    listed = admin.get("/v1/models", params={"limit": 1000}).json()["items"]
    return next(each["consent_withdrawn"] for each in listed if each["name"] == model["name"])


def test_only_labelled_images_with_consent_are_taken_and_each_once(admin, user, name):
    files, unlabelled = images(), {"query/new.png": images()["query/cat/4.png"]}
    for _ in range(2):
        send(user, name, files | unlabelled)
    send(user, name, allow_training=False)
    made = make(admin, name).json()
    assert (made["classes"], made["episodes"]) == ({"cat": 8, "dog": 8}, 2)
    assert (made["split_by"], made["part_images"]) == ("images", {"train": 8, "val": 4, "test": 4})


def test_the_frames_of_each_look_alike_part_are_in_one_part_of_the_split(admin, user, name):
    rng, first = np.random.default_rng(0), 16 * next_seed()
    files = {
        f"support/{'ab'[part % 2]}/{part}-{n}.jpg": frame
        for part in range(16)
        for n, frame in enumerate(burst(fixed_part(first + part), 3, rng))
    }
    send(user, name, files)
    assert make(admin, name).json()["part_images"] == {"train": 24, "val": 12, "test": 12}


def test_a_correction_counts_even_if_the_filter_leaves_its_episode_out(admin, user, name):
    revise(user, url := send(user, new_name()), labels={"query/cat/4.png": "dog"})
    user.patch(url, json={"name": name})
    assert make(admin, name).json()["classes"] == {"cat": 7, "dog": 9}


def test_one_name_in_two_users_episodes_is_two_classes(service, admin, user, name):
    for http in (user, service.http(service.new_key(new_name()))):
        send(http, name)
    expected = {f"{name}-{task}/{label}": 8 for task in (1, 2) for label in ("cat", "dog")}
    assert make(admin, name).json()["classes"] == expected


@pytest.mark.parametrize("field", ["min_percentile", "user", "since"])
def test_each_filter_selects(admin, user, name, field):
    episode = user.get(send(user, name)).json()
    percentile = episode["result"]["hardness"]["percentile"]
    fitting, other = {
        "min_percentile": (percentile, percentile + 0.01),
        "user": (episode["user"], "admin"),
        "since": (episode["created_at"][:10], admin.get(send(admin, "later")).json()["created_at"]),
    }[field]
    assert_problem(make(admin, name, **{field: other}), 422, "no_episodes")
    assert make(admin, name, **{field: fitting}).json()["images"] == 16


def test_too_few_images_are_explained_with_the_classes(admin, user, name):
    send(user, name, tiny_episode(next_seed()))
    assert "'cat' of 3 images" in assert_problem(make(admin, name), 422, "too_few_images")["detail"]


def test_a_job_compares_each_task_with_pictures_of_held_out_images(admin, user, name):
    urls = [send(user, name), send(user, name, images(cat="ant", dog="bee"))]
    make(admin, name)
    job = trained(admin, name, **SHORT)
    tasks = sorted(job["comparison"]["tasks"], key=lambda task: task["name"])
    assert [task["classes"] for task in tasks] == [["cat", "dog"], ["ant", "bee"]]
    assert [f"/v1/episodes/{each['id']}" for task in tasks for each in task["episodes"]] == urls
    assert admin.get(tasks[0]["images"][0]["thumbnail_url"]).content.startswith(b"\xff\xd8")
    assert promote(admin, job["model"], force=True).json()["benchmarks"] == [name]


@pytest.mark.parametrize("how", ["withdraw", "delete"])
def test_images_are_taken_back_and_the_models_that_used_them_are_marked(admin, user, name, how):
    gone, _ = send(user, name), send(user, name)
    make(admin, name)
    model = trained(admin, name, **SHORT)["model"]
    assert not is_marked(admin, model)
    user.delete(gone) if how == "delete" else user.patch(gone, json={"allow_training": False})
    left = stored(admin, name)
    assert (left["classes"], left["episodes"]) == ({"cat": 8, "dog": 8}, 1)
    assert is_marked(admin, model)
    assert_problem(promote(admin, model), 409, "consent_withdrawn")


def test_a_model_is_marked_through_its_base_and_after_its_data_set_is_gone(admin, user, name):
    url, other = send(user, name), new_name()
    send(user, other)
    make(admin, name), make(admin, other)
    base = trained(admin, name, **SHORT)["model"]
    model = trained(admin, other, base_model=f"{base['name']}@1", **SHORT)["model"]
    admin.delete(f"{DATASETS}/{name}")
    user.delete(url)
    assert (is_marked(admin, base), is_marked(admin, model)) == (True, True)


def test_what_a_version_was_trained_on_is_not_held_out_once_its_data_set_is_gone(
    service, admin, user, name
):
    def keys(part):
        ours = (
            select(DatasetImageRow.key).filter_by(part=part).join(DatasetRow).filter_by(name=name)
        )
        with service.backend().db.read() as session:
            return set(session.scalars(ours))

    url = send(user, name, files := images())
    make(admin, name)
    trained(admin, name, **SHORT)
    seen, tested = keys("train"), keys("test")
    admin.delete(f"{DATASETS}/{name}")
    # Without those, others must be held out.
    revise(user, url, drop=[file for file in files if content_key(files[file]) in tested])
    send(user, name, tiny_episode(next_seed(), shots=2, queries=0))
    make(admin, name).raise_for_status()
    assert seen <= keys("train")


def test_a_partial_withdrawal_leaves_every_part_enough_and_an_unused_data_set_pins_nothing(
    admin, user, name
):
    urls = [send(user, name, tiny_episode(next_seed(), shots=3, queries=3)) for _ in range(3)]
    revise(user, urls[0], model="conv4-protonet")
    assert make(admin, name).json()["episodes"] == 3
    for url in urls[1:]:
        user.patch(url, json={"allow_training": False})
    enough = {"train": 4, "val": 4, "test": 4}
    assert stored(admin, name)["part_images"] == enough
    assert make(admin, name, new_name()).json()["part_images"] == enough


def test_images_that_a_version_was_trained_on_test_nothing_and_the_refusal_names_it(
    service, admin, user, name
):
    url, other = send(user, name, files := images()), new_name()
    make(admin, name), make(admin, name, other)
    model = trained(admin, name, **SHORT)["model"]["name"] + "@1"
    with service.backend().db.write() as session:
        second = select(DatasetImageRow).join(DatasetRow).filter_by(name=other)
        rows = session.scalars(second).all()
        tested = {row.key for row in rows if row.part == "test"}
        for row in rows:
            row.part = {"train": "test", "test": "train"}.get(row.part, row.part)
    assert (
        model
        in assert_problem(ask(admin, other, base_model=model), 422, "too_few_images")["detail"]
    )
    revise(user, url, drop=[file for file in files if content_key(files[file]) in tested])
    assert model in assert_problem(make(admin, name, new_name()), 422, "too_few_images")["detail"]


def test_a_deleted_episodes_images_leave_the_store(service, admin, user, name):
    url = send(user, name, files := images())
    make(admin, name)
    keys = {hashlib.sha256(content).hexdigest() for content in files.values()}
    assert keys <= service.stored_files()
    user.delete(url)
    assert not keys & service.stored_files()


def test_withdrawing_a_revision_withdraws_its_images_from_its_parent_too(admin, user, name):
    url = send(user, name)
    make(admin, name)
    user.patch(
        revision := revise(user, url, model="conv4-protonet"), json={"allow_training": False}
    )
    assert stored(admin, name)["images"] == 0
    user.delete(revision)
    assert_problem(make(admin, name, new_name()), 422, "no_episodes")
    user.patch(url, json={"allow_training": True})
    assert make(admin, name, new_name()).json()["images"] == 16


def test_an_image_that_a_revision_dropped_is_left_out(admin, user, name):
    revise(user, send(user, name), drop=["query/cat/4.png"])
    assert make(admin, name).json()["classes"] == {"cat": 7, "dog": 8}


def test_a_running_job_starts_again_without_what_was_withdrawn(admin, user, name):
    url = send(user, name)
    make(admin, name)
    job = start(admin, name, **SHORT | {"epochs": 1000})
    until(lambda: admin.get(job).json()["curves"])
    user.patch(url, json={"allow_training": False})
    failed = ended(admin, job)
    assert (failed["error"]["code"], failed["curves"]) == ("training_failed", [])


def test_the_hardness_page_counts_what_can_be_trained_on(service, user, name):
    send(user, name)
    send(user, name, allow_training=False)
    page = service.signed_in().get("/hardness", params={"name": name}).text
    assert "1 of 2 episodes may be trained on, with 16 labelled images" in page


def test_the_command_makes_a_data_set(local, name):
    send(local.http(), name)
    made = local.cli("admin", "datasets", "from-episodes", name, "--episode-name", name)
    assert "16 images in 2 classes (images: 8 train, 4 val, 4 test)" in made.stdout


def test_too_many_images_are_refused_however_many_episodes_they_are_in(tmp_path, name, monkeypatch):
    monkeypatch.setattr(from_episodes, "_EPISODES_WORTH_COUNTING", 0)
    with Service(tmp_path, max_dataset_images=15) as service:
        send(admin := service.listen_in_process().http(), name)
        assert_problem(make(admin, name), 413, "too_many_images")
