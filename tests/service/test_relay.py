"""Predicted images pass through a real Redis, which persists all that it can, and stores none."""

import base64
import contextlib
import os
from datetime import timedelta

import pytest
from redis import Redis

from hardshot.db.tables import new_id, now
from hardshot.errors import UnavailableError
from hardshot.jobs import relay
from hardshot.jobs.dispatch import CeleryDispatcher
from hardshot.jobs.predictions import PredictRequest
from hardshot.settings import Settings
from harness import servers
from harness.processes import free_port

pytestmark = pytest.mark.slow

MOMENT = 0.01
PATIENCE = 60


@pytest.fixture
def port(tmp_path):
    persistent = ("--appendonly", "yes", "--appendfsync", "always", "--rdbcompression", "no")
    with servers.redis(tmp_path, port := free_port(), *persistent):
        yield port


@pytest.fixture
def redis(port):
    with Redis("127.0.0.1", port) as client:
        yield client


@pytest.fixture
def worker(redis):
    receiver = relay.Receiver(redis)
    assert receiver.take(MOMENT) is None  # Now it is subscribed.
    return receiver


@pytest.fixture
def api(port):
    with running_api(port) as dispatcher:
        yield dispatcher


@contextlib.contextmanager
def running_api(port, database=0):
    dispatcher = CeleryDispatcher(Settings(broker_url=f"redis://127.0.0.1:{port}/{database}"))
    with dispatcher.running():
        yield dispatcher


def ask(api, image=b"pixels"):
    request = PredictRequest(
        id=new_id(),
        classifier_id="line",
        file="jane-doe.png",
        image=image,
        store=False,
        expires_at=now() + timedelta(seconds=PATIENCE),
        request_id=None,
    )
    api.ask(request)
    return request


def test_a_deployment_on_another_database_does_not_see_this_ones_workers(port, api, worker):
    ask(api)
    with running_api(port, database=1) as other, pytest.raises(UnavailableError) as refusal:
        ask(other)
    assert refusal.value.problem().code == "no_worker"


def test_neither_a_taken_nor_a_waiting_image_reaches_the_disk(api, worker, redis, tmp_path):
    taken, waiting = (ask(api, os.urandom(3000)) for _ in range(2))
    assert worker.take(PATIENCE) == taken
    redis.save()
    snapshot = (tmp_path / "dump.rdb").read_bytes()
    journal = b"".join(path.read_bytes() for path in tmp_path.rglob("*.aof"))
    for written in (snapshot, journal):
        assert waiting.id.encode() in written
        assert b"jane-doe" not in written
        for start in (taken.image[:30], waiting.image[:30]):
            assert start not in written
            assert base64.urlsafe_b64encode(start) not in written


def test_the_largest_image_arrives_whole_though_redis_limits_a_subscriber(api, worker):
    request = ask(api, os.urandom(Settings().max_image_bytes))
    arrived_whole = worker.take(PATIENCE) == request
    assert arrived_whole


def test_each_api_process_sends_its_own_images(api, worker, port):
    with running_api(port) as other:
        requests = [ask(each, os.urandom(10)) for each in (api, other, api)]
        assert [worker.take(PATIENCE) for _ in requests] == requests


def test_a_batch_takes_those_that_wait_and_waits_for_no_more(api, worker):
    requests = [ask(api), ask(api)]
    assert [worker.take(0) for _ in range(3)] == [*requests, None]


def test_a_request_is_skipped_once_its_handler_or_its_process_has_ended(api, worker, port):
    ask(api)
    with running_api(port) as stopped:
        _orphan = ask(stopped)
    waiting = ask(api)
    assert [worker.take(PATIENCE) for _ in range(3)] == [None, None, waiting]


def test_a_late_part_is_not_taken_for_the_next_request(api, worker, monkeypatch):
    late, following = ask(api, b"first"), ask(api, b"other")
    with monkeypatch.context() as patch:
        patch.setattr(relay, "_SECONDS_FOR_A_PART", 0)
        assert worker.take(PATIENCE) is None
    assert worker.take(PATIENCE) == following != late


def test_tickets_are_limited_and_expire(api, worker, redis, monkeypatch):
    monkeypatch.setattr(relay, "MOST_UNANSWERED", 1)
    ask(api)
    with pytest.raises(UnavailableError, match="waiting for a predict worker"):
        ask(api)
    assert 0 < redis.ttl(relay.TICKETS) <= PATIENCE
