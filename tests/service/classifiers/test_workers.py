"""Classifiers while real workers die."""

import contextlib
import errno
import io
import signal
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from sqlalchemy import select

from hardshot.db.tables import JobRow
from hardshot_worker.runtime import exporting
from harness.images import padded
from harness.processes import assert_problem, until
from tests.service.classifiers.line import Line, photo


def exporters(process):
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(process.popen.pid).children(recursive=True)
        return [each for each in children if "export" in each.cmdline()]


def names_in(export):
    with zipfile.ZipFile(io.BytesIO(export.raise_for_status().content)) as archive:
        return archive.namelist()


def test_the_embedded_predict_worker_takes_large_images_and_is_replaced(embedded):
    line = Line(embedded.http())
    first = line.predict(padded(image := photo(), 5 * 10**6))
    children = psutil.Process(embedded.server.popen.pid).children()
    (worker,) = (child for child in children if "predict" in child.cmdline())
    worker.kill()
    assert_problem(line.send(image), 503, "no_worker")
    until(lambda: line.send(image).is_success)
    assert line.predict(image)["probabilities"] == first["probabilities"]


def test_an_export_has_a_process_of_its_own_and_holds_up_no_label(embedded):
    line = Line(embedded.http())
    with ThreadPoolExecutor(1) as beside:
        exported = beside.submit(embedded.http().get, f"{line.url}/export")
        (exporter,) = until(lambda: exporters(embedded.server))
        exporter.suspend()
        try:
            assert line.label(line.predict()["id"], "cat").json()["learned_in"] == 2
        finally:
            exporter.resume()
    assert "classifier.onnx" in names_in(exported.result())
    until(lambda: not exporter.is_running())


def test_an_exports_process_that_cannot_start_is_tried_again(local, monkeypatch):
    stopping, tries = threading.Event(), []

    def refuse(work, _):
        tries.append(work)
        if len(tries) == 2:
            stopping.set()
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(exporting, "Child", refuse)
    monkeypatch.setattr(exporting, "_SECONDS_BETWEEN_LOOKS", 0)
    exporting.export_until(local.backend().settings, lambda: True, print, stopping)
    assert tries == ["export", "export"]


@pytest.mark.slow
def test_a_celery_workers_export_outlives_its_process_and_leaves_none_behind(celery):
    def has_been_claimed():
        with celery.backend().db.read() as session:
            return session.scalar(select(JobRow.attempt).filter_by(kind="export"))

    with celery.redis(), ThreadPoolExecutor(1) as beside:
        worker = celery.start("worker", "--queue", "evaluate")
        celery.listen("api")
        line = Line(celery.http())
        exported = beside.submit(celery.http().get, f"{line.url}/export")
        until(has_been_claimed)  # It has yet to load torch.
        (exporter,) = until(lambda: exporters(worker))
        exporter.kill()
        assert "classifier.onnx" in names_in(exported.result())
        assert has_been_claimed() == 2
        until(lambda: exporters(worker) == [])
        assert worker.stop(signal.SIGTERM) == 0


@pytest.mark.slow
def test_no_id_that_cameras_were_given_is_lost_with_the_predict_worker(embedded):
    line, given, killed = Line(embedded.http()), [], threading.Event()

    def camera():
        while not killed.is_set():
            if (response := line.send(photo())).is_success:
                given.append(response.json()["id"])
            else:
                assert_problem(response, 503, "no_worker")

    until(lambda: line.send(photo(), store=False).is_success)
    children = psutil.Process(embedded.server.popen.pid).children()
    (worker,) = (child for child in children if "predict" in child.cmdline())
    with ThreadPoolExecutor(4) as cameras:
        running = [cameras.submit(camera) for _ in range(4)]
        try:
            until(lambda: len(given) >= 40)
            worker.kill()
        finally:
            killed.set()
    for each in running:
        each.result()
    assert set(given) <= {sample["id"] for sample in line.samples(labelled=False)}
    for sample in given[-8:]:
        assert line.http.get(f"{line.url}/samples/{sample}/picture").is_success


@pytest.mark.slow
def test_no_label_is_lost_with_its_workers_and_predicting_says_when_it_has_none(celery):
    with celery.redis():
        learner = celery.start("worker", "--queue", "evaluate")
        celery.listen("api")
        line = Line(celery.http())
        refusal = assert_problem(line.send(photo()), 503, "no_worker")
        assert "--queue predict" in refusal["detail"]
        predictor = celery.start("worker", "--queue", "predict")
        until(lambda: line.send(photo()).is_success)
        ids = [line.predict()["id"] for _ in range(4)]
        for sample in ids:
            assert line.label(sample, "owl", headers={}).status_code == 200
            learner.kill()
        assert line.predict()["version"] < 5
        celery.start("worker", "--queue", "evaluate")
        assert not line.get()["learning"]
        assert line.get("/versions")["items"][0]["labels"]["owl"] == 4
    assert_problem(line.send(photo()), 503, "broker_unavailable")
    with celery.redis():
        assert "owl" in until(lambda: line.send(photo()).json().get("probabilities"))
        assert predictor.stop(signal.SIGTERM) == 0
        assert_problem(line.send(photo()), 503, "no_worker")
