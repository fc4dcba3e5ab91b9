"""What a worker does for a GPU's sake. The CPU stands in, and faults are injected."""

import threading
from unittest import mock

import pytest
import torch
from sqlalchemy import func, select

from hardshot.db.tables import EmbeddingRow
from hardshot.jobs import lifecycle
from hardshot.jobs.kinds import Queue
from hardshot.process import device
from hardshot_models import devices
from hardshot_models.encoders.runtimes.eager import EagerRuntime
from hardshot_models.spec import chosen_device
from hardshot_worker.runtime.check_device import device_type
from hardshot_worker.runtime.heartbeat import heartbeat
from hardshot_worker.runtime.runner import DeviceLostError, Runner
from harness.images import pattern, tiny_episode
from harness.processes import until, upload
from tests.service.in_process import NoWorkers
from tests.service.jobs import job_row

FAULT = RuntimeError("CUDA error: an illegal memory access was encountered")


@pytest.fixture
def http(fresh):
    return fresh.listen_in_process(NoWorkers).http()


def new_runner(service):
    return Runner(service.backend().settings, Queue.EVALUATE, threading.Event(), lambda _: None)


def send(http, files):
    return upload(http, files, wait=False).json()["id"]


def run_into_a_fault(runner):
    runner.warm_up()
    with (
        mock.patch("torch.nn.functional.conv2d", side_effect=FAULT),
        pytest.raises(DeviceLostError),
    ):
        runner.run_next()


def test_after_a_fault_the_job_is_given_back_and_no_other_is_touched(fresh, http):
    ids = [send(http, tiny_episode(seed)) for seed in range(3)]
    run_into_a_fault(new_runner(fresh))
    rows = [job_row(fresh, each) for each in ids]
    assert [(row.status, row.attempt) for row in rows] == [
        ("queued", 1),
        ("queued", 0),
        ("queued", 0),
    ]
    replacement = new_runner(fresh)
    while replacement.run_next():
        pass
    assert {job_row(fresh, each).status for each in ids} == {"succeeded"}


def test_a_job_that_always_causes_a_fault_fails_in_the_end(fresh, http):
    doomed = send(http, tiny_episode())
    for _ in range(3):
        run_into_a_fault(new_runner(fresh))
    assert job_row(fresh, doomed).error["code"] == "worker_crashed"


def test_a_device_that_is_broken_from_the_start_costs_no_job(fresh, http):
    waiting = send(http, tiny_episode())
    for _ in range(4):
        with (
            mock.patch("torch.nn.functional.conv2d", side_effect=FAULT),
            pytest.raises(DeviceLostError),
        ):
            new_runner(fresh).run_next()
    assert (job_row(fresh, waiting).status, job_row(fresh, waiting).crashes) == ("queued", 0)


def test_a_fault_that_leaves_the_device_working_fails_only_its_job(fresh, http):
    failed = send(http, tiny_episode())
    with mock.patch.object(EagerRuntime, "start", side_effect=FAULT):
        assert new_runner(fresh).run_next()
    assert job_row(fresh, failed).error["code"] == "internal_error"


def test_a_worker_frees_its_memory_once_its_queue_is_empty(fresh, http):
    runner = new_runner(fresh)
    for seed in range(2):
        send(http, tiny_episode(seed))
    with mock.patch.object(devices, "release_memory") as release:
        calls = [(runner.run_next(), release.call_count) for _ in range(4)]
    assert calls == [(True, 0), (True, 0), (False, 1), (False, 1)]


@pytest.fixture
def card(monkeypatch):
    """A GPU that is there, but fails whatever is computed on it. Gives the attempts."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", attempts := mock.Mock(side_effect=FAULT))
    monkeypatch.setattr(chosen_device, "_chosen", [])
    monkeypatch.setattr(device, "_ask_torch", device_type)
    device._likely_device.cache_clear()
    yield attempts
    device._likely_device.cache_clear()


def beating(service, wanted):
    changes = {"device": wanted, "lease_seconds": 0.1}
    return heartbeat(service.backend().settings.model_copy(update=changes), Queue.TRAIN)


def listed_devices(http):
    return [each["device"] for each in http.get("/v1/admin/workers").json()["items"]]


@pytest.mark.parametrize(
    ("wanted", "has_driver", "listed"),
    [("cuda", True, "cuda"), ("auto", True, "cuda"), ("auto", False, "cpu")],
)
def test_the_heartbeat_computes_nothing(fresh, http, card, monkeypatch, wanted, has_driver, listed):
    monkeypatch.setattr(device, "_has_gpu_driver", lambda: has_driver)
    with beating(fresh, wanted):
        assert (until(lambda: listed_devices(http)), card.call_count) == ([listed], 0)


def test_a_worker_that_passes_over_its_gpu_is_listed_with_the_cpu(fresh, http, card, monkeypatch):
    monkeypatch.setattr(device, "_has_gpu_driver", lambda: True)
    with beating(fresh, "auto"):
        assert until(lambda: listed_devices(http)) == ["cuda"]
        devices.choose_device("auto")
        until(lambda: listed_devices(http) == ["cpu"])


@pytest.fixture
def batches(monkeypatch):
    """The sizes of the batches that are embedded, on a device that has room for sixteen images."""
    sizes, start = [], EagerRuntime.start
    monkeypatch.setattr(
        EagerRuntime, "start", lambda self, p: sizes.append(len(p)) or start(self, p)
    )
    monkeypatch.setattr(EagerRuntime, "batch_size", property(lambda _: 16, lambda *_: None), False)
    monkeypatch.setattr("hardshot_worker.tasks.evaluate._shares_batches", lambda *_: True)
    return sizes


def test_waiting_episodes_share_a_batch(fresh, http, batches):
    ids, runner = [send(http, tiny_episode(seed)) for seed in range(3)], new_runner(fresh)
    runner.run_next()
    assert (job_row(fresh, ids[0]).done, batches) == (6, [16])
    while runner.run_next():
        pass
    assert batches == [16, 2]
    assert {job_row(fresh, each).status for each in ids} == {"succeeded"}


def test_a_batch_is_not_filled_from_an_episode_that_has_given_way(fresh, http, batches):
    send(http, tiny_episode(queries=50))
    with fresh.backend().db.write() as session:
        lifecycle.preempt(session, lifecycle.claim_next(session, Queue.EVALUATE, "worker", 600))
    send(http, tiny_episode(1))
    new_runner(fresh).run_next()
    assert batches == [6]


def test_a_waiting_episodes_broken_image_fails_only_that_episode(fresh, http, batches):
    sound = send(http, tiny_episode())
    broken = send(http, tiny_episode(1) | {"query/cut.png": pattern(0, 999)[:-40]})
    runner = new_runner(fresh)
    while runner.run_next():
        pass
    assert [job_row(fresh, each).status for each in (sound, broken)] == ["succeeded", "failed"]


def test_deleting_an_episode_whose_images_filled_a_batch_leaves_nothing(fresh, http, batches):
    before = fresh.stored_files()
    ids = [send(http, tiny_episode(seed)) for seed in range(2)]
    new_runner(fresh).run_next()
    for each in ids:
        http.delete(f"/v1/episodes/{each}")
    with fresh.backend().db.read() as session:
        assert session.scalar(select(func.count()).select_from(EmbeddingRow)) == 0
    assert (batches, fresh.stored_files()) == ([12], before)
