"""Which episodes and classifiers are one task, who sees it, and how it is doing."""

from datetime import UTC, datetime, timedelta
from statistics import fmean

import pytest
from sqlalchemy import delete, select

from hardshot.db.tables import JobRow, UserRow
from hardshot.db.tasks import TaskRow
from hardshot.db.webhooks import DeliveryRow, WebhookRow
from hardshot.jobs.kinds import Queue
from hardshot.jobs.tasks import schedule_quiet
from hardshot.storage.tasks import gather_old
from harness.processes import assert_problem, until
from tests.service.tasks.site import CLASSES, User, files_of, mislabelled


def test_two_classes_in_common_make_one_task_and_a_bridge_joins_two(ann):
    for classes in (("ant", "bee"), ("ant", "bee", "eel"), ("cat", "dog"), ("ant", "fox")):
        ann.send(files_of(2, 1, classes))
    assert sorted(task["episodes"] for task in ann.tasks()) == [1, 1, 2]
    ann.send(files_of(2, 1, ("ant", "bee", "cat", "dog")))
    joined = max(ann.tasks(), key=lambda task: task["episodes"])
    assert (len(ann.tasks()), joined["episodes"]) == (2, 4)
    assert joined["name"] == "ant, bee, cat and 2 more"
    listed = ann.http.get("/v1/episodes", params={"task": joined["id"]}).json()["items"]
    assert len(listed) == 4


def test_revisions_classifiers_and_renamed_classes_stay_in_their_task(ann):
    episode = ann.send(files := files_of(), name="bugs")
    ann.post(f"/v1/episodes/{episode['id']}/revisions", {"drop": ["query/ant/3.png"]})
    ann.post("/v1/classifiers", {"episode": episode["id"]})
    until(lambda: ann.tasks()[0]["classifiers"])
    ann.send({file.replace("/", "/big-", 1): content for file, content in files.items()})
    task = ann.diagnosed()
    assert (task["name"], task["episodes"], task["classifiers"]) == ("bugs", 2, 1)
    history = [(each["kind"], each["version"]) for each in task["history"]]
    assert history == [("episode", 2), ("classifier", 1), ("episode", 1)]
    assert task["doubts"] == []


def test_a_task_is_its_owners_and_the_admins(service, ann):
    episode, other, admin = ann.send(), User(service), service.http()
    image = f"{ann.url}/images/{ann.tasks()[0]['images'][0]}"
    assert other.tasks() == other.tasks(user=ann.name) == []
    for url in (ann.url, f"{image}/thumbnail", f"{image}/picture"):
        assert_problem(other.http.get(url), 404, "task_not_found")
        assert admin.get(url).status_code == ann.http.get(url).status_code == 200
    for route, body in {"merges": {"merge": "ant", "into": "bee"}, "classifier": None}.items():
        assert_problem(other.post(f"{ann.url}/{route}", body), 404, "task_not_found")
    other.send()
    theirs = image.replace(ann.url, other.url)
    assert_problem(other.http.get(f"{theirs}/thumbnail"), 404, "image_not_found")

    headers = {"Prefer": "wait=55"}
    borrowed = admin.post(f"/v1/episodes/{episode['id']}/revisions", json={}, headers=headers)
    assert admin.get("/v1/tasks", params={"search": borrowed.json()["id"]}).json()["items"] == []
    assert len(admin.get("/v1/tasks", params={"user": ann.name}).json()["items"]) == 1


def test_tasks_are_ranked_by_their_errors_and_filtered_by_their_episodes(ann):
    ann.send(name="easy")
    alike = {"x": "ant", "y": "ant"}
    ann.send(files_of(1, 3, "xy", alike), name="small")
    ann.send(files_of(2, 30, "vw"), name="large")
    assert [task["name"] for task in ann.tasks()] == ["large", "small", "easy"]
    large = ann.tasks()[0]
    assert round(large["errors"]) == round(60 * (1 - large["accuracy"]["value"]))
    assert "easy" not in [task["name"] for task in ann.tasks(attention=True)]
    assert [task["name"] for task in ann.tasks(shape="2x1")] == ["small"]
    first = ann.http.get("/v1/tasks", params={"limit": 2}).json()
    assert [task["name"] for task in ann.tasks(cursor=first["next"])] == ["easy"]
    assert ann.http.get("/v1/hardness").json()["tasks"]["total"] == 3


def test_a_fall_raises_one_event_for_the_owner_and_admins_and_shows_everywhere(fresh):
    ann, other = (User(fresh.listen_in_process()), User(fresh))
    with (db := fresh.backend().db).write() as session:
        hooks = {"url": "https://example.invalid", "events": ["task.worse"], "secret": b""}
        idle = datetime.now(UTC) + timedelta(days=1)  # While it is leased, nothing is sent.
        users = session.scalars(select(UserRow)).all()
        session.add_all(
            WebhookRow(id=u.name, user_id=u.id, lease_ends_at=idle, **hooks) for u in users
        )
    for _ in range(6):
        ann.send()
    assert ann.tasks()[0]["trend"] == "steady"
    for _ in range(3):
        ann.send(
            mislabelled(files_of(), *(f"query/{c}/{n}.png" for c in CLASSES for n in (3, 4)))[0]
        )
    (task,) = ann.tasks()
    assert (task["trend"], task["change"]["episodes"]) == ("worse", 3)
    assert (task["change"]["before"], task["change"]["after"]) == (1, task["accuracy"]["value"])
    since = ann.diagnosed()["history"][-3:]
    assert task["percentile"] == pytest.approx(fmean(each["percentile"] for each in since))
    with db.read() as session:
        events = session.scalars(select(DeliveryRow)).all()
    assert sorted(each.webhook_id for each in events) == sorted(["admin", ann.name])
    assert (events[0].data["id"], events[0].data["user"]) == (task["id"], ann.name)
    assert other.tasks() == []
    assert 'hardshot_tasks{trend="worse"} 1.0' in fresh.http().get("/metrics").text
    assert "1 getting worse" in fresh.signed_in().get("/hardness").text
    assert "fell from 100% to 50%" in fresh.signed_in(ann.key).get(ann.url[3:]).text


def test_an_episode_that_is_sent_again_is_no_new_evidence(ann):
    files = files_of()
    for _ in range(6):
        ann.send(files)
    (task,) = ann.tasks()
    assert (task["episodes"], task["accuracy"]["images"], task["trend"]) == (6, 12, None)


def test_a_quiet_task_is_diagnosed_unasked_and_older_episodes_are_gathered(fresh, monkeypatch):
    ann = User(fresh.listen_in_process())
    ann.post("/v1/classifiers", {"episode": ann.send()["id"]})
    ann.send()
    until(lambda: ann.tasks()[0]["classifiers"])
    before = ann.tasks()[0]
    with fresh.backend().db.write() as session:
        session.execute(delete(TaskRow))
    gather_old(fresh.backend())
    assert ann.tasks()[0] | {"id": before["id"]} == before
    assert not schedule_quiet(fresh.backend())
    monkeypatch.setattr("hardshot.jobs.tasks.QUIET_SECONDS", 0)
    schedule_quiet(fresh.backend())
    fresh.dispatcher.wake(Queue.EVALUATE)
    until(lambda: ann.tasks()[0]["diagnosis"] == "current")
    assert not schedule_quiet(fresh.backend())


def test_what_is_deleted_leaves_its_task_and_the_last_takes_the_task_along(service, ann):
    first, second = ann.send(), ann.send(files_of(classes=(*CLASSES, "secret")), name="secret")
    url = f"/v1/tasks/{ann.diagnosed()['id']}"
    ann.http.delete(f"/v1/episodes/{second['id']}")
    assert "secret" not in str(ann.tasks()) + str(ann.diagnosed())
    with service.backend().db.read() as session:
        job_id = session.get_one(TaskRow, url.rsplit("/", maxsplit=1)[-1]).job_id
    ann.http.delete(f"/v1/episodes/{first['id']}")
    assert_problem(ann.http.get(url), 404, "task_not_found")
    with service.backend().db.read() as session:
        assert session.get(JobRow, job_id) is None


def test_queries_that_come_again_with_other_examples_count_once(ann):
    queries = {file: content for file, content in files_of().items() if file.startswith("query")}
    seen = []
    for _ in range(3):
        ann.send(files_of(queries=0) | queries)
        seen.append(ann.tasks()[0]["accuracy"])
    assert [each["images"] for each in seen] == [12] * 3
    assert seen[2]["interval"] == pytest.approx(seen[0]["interval"], abs=0.03)
