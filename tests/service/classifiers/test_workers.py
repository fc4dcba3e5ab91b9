"""Classifiers while real workers die."""

import contextlib
import io
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.images import padded
from harness.processes import assert_problem, until
from tests.service.classifiers.line import Line, photo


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
    line, server = Line(embedded.http()), psutil.Process(embedded.server.popen.pid)

    def exporters():
        with contextlib.suppress(psutil.Error):
            return [each for each in server.children(recursive=True) if "export" in each.cmdline()]

    with ThreadPoolExecutor(1) as beside:
        exported = beside.submit(embedded.http().get, f"{line.url}/export")
        (exporter,) = until(exporters)
        exporter.suspend()
        try:
            assert line.label(line.predict()["id"], "cat").json()["learned_in"] == 2
        finally:
            exporter.resume()
    with zipfile.ZipFile(io.BytesIO(exported.result().raise_for_status().content)) as archive:
        assert "classifier.onnx" in archive.namelist()
    until(lambda: not exporter.is_running())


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
