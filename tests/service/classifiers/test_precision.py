"""A classifier has one precision, whichever hardware its workers have."""

import contextlib
import io
import json
import threading
import zipfile

import pytest
from sqlalchemy import delete, select, update

from hardshot.db.classifiers import VersionRow
from hardshot.db.tables import EmbeddingRow
from hardshot.errors import UnavailableError
from hardshot_models import Predictor
from hardshot_models.encoders import runtimes
from hardshot_models.encoders.cache import EmbeddingMemory
from hardshot_worker.tasks import predictors
from hardshot_worker.tasks.classifiers import backfill
from harness.images import part
from harness.processes import MODEL, assert_problem, until
from tests.service.classifiers.line import Line, files, photo

ON_A_GPU = ["torch-float16", "torch-float32"]


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def start(fresh):
    """Starts the service again, on workers that take themselves for GPUs or for what they are."""
    with pytest.MonkeyPatch.context() as patch:

        def start(line=None, *, gpu, content=None):
            if line:
                line.get()
                fresh.stop_in_process()
            patch.undo()
            for module in (runtimes, predictors) if gpu else ():
                patch.setattr(module, "candidates", lambda *_: ON_A_GPU)
            http = fresh.listen_in_process().http()
            line = line or Line(http, content)
            line.http = http
            return line

        yield start


def precisions(service):
    with service.backend().db.read() as session:
        return session.scalars(select(VersionRow.precision).order_by(VersionRow.number)).all()


def identities(service):
    with service.backend().db.read() as session:
        return len(set(session.scalars(select(EmbeddingRow.encoder_digest))))


@pytest.mark.parametrize(("gpu", "precision"), [(True, "float16"), (False, "float32")])
def test_other_hardware_embeds_nothing_twice_and_answers_alike(fresh, start, gpu, precision):
    line, image = start(gpu=gpu), photo()
    (in_a_batch,) = line.frames(1, lambda: image)
    start(line, gpu=not gpu)
    answer = line.predict(image, store=False)
    assert answer["label"] == in_a_batch["label"]
    assert answer["confidence"] == pytest.approx(in_a_batch["confidence"], abs=0.005)
    line.label(line.predict()["id"], "cat")
    line.frames(1)
    assert (precisions(fresh), identities(fresh)) == ([precision] * 2, 1)


@pytest.mark.parametrize("change", ["runtime", "model", "release"])
def test_the_next_version_takes_its_workers_precision_after_a_change(fresh, start, change):
    line = start(gpu=True)
    if change == "runtime":
        fresh.settings["runtime"] = "torch-float32"
    start(line, gpu=False)
    if change == "release":
        with fresh.backend().db.write() as session:
            session.execute(update(VersionRow).values(precision=None))
    if change == "model":
        line.patch(model="conv4-protonet").raise_for_status()
    else:
        line.label(line.predict()["id"], "cat")
    assert (line.predict()["version"], precisions(fresh)[1:]) == (2, ["float32"])


def test_an_inspector_of_another_precision_is_fitted_anew_for_its_export(fresh, start):
    line = start(gpu=True, content={f"good/{n}.png": part(n) for n in range(4)})
    before = line.predict(part(9, "stain"), store=False)
    exported = line.http.get(f"{line.url}/export").raise_for_status()
    with zipfile.ZipFile(io.BytesIO(exported.content)) as archive:
        assert json.loads(archive.read("classifier.json"))["normal"] == "good"
    assert (precisions(fresh), line.predict(part(9, "stain"), store=False)) == (["float16"], before)


@pytest.mark.parametrize("fails_once", [False, True])
def test_a_support_that_must_be_embedded_again_holds_up_no_other(
    fresh, start, monkeypatch, fails_once
):
    large, image = start(gpu=False), photo()
    small, expected = Line(large.http, files(shots=1)), large.predict(image, store=False)
    go_on, run, faults = threading.Event(), backfill.Backfill._run, [fails_once]

    def held(self, encoder, keys, read):
        def unreadable(_):
            raise UnavailableError("storage_unavailable", "The store is down.")

        go_on.wait()
        run(self, encoder, keys, unreadable if faults and faults.pop() else read)

    def code():
        return large.send(image, store=False).json().get("code")

    monkeypatch.setattr(backfill.Backfill, "_run", held)
    monkeypatch.setattr(backfill, "_MOST_WITHIN_A_REQUEST", 2)
    small.get()
    large.get()
    with fresh.backend().db.write() as session:
        session.execute(delete(EmbeddingRow))
    small.http = start(large, gpu=False).http
    assert_problem(large.send(image), 503, "predict_busy")
    assert small.predict()["version"] == 1
    go_on.set()
    until(lambda: code() == ("storage_unavailable" if fails_once else None))
    until(lambda: code() is None)
    assert large.predict(image, store=False) == expected


def test_an_image_that_is_deleted_while_it_waits_to_be_embedded_fails_no_request(monkeypatch):
    monkeypatch.setattr(backfill, "_MOST_WITHIN_A_REQUEST", 2)
    encoder, filling = Predictor.load(MODEL, "cpu").encoder, backfill.Backfill(EmbeddingMemory())
    kept = {"a": photo(), "b": photo()}

    def embed(keys):
        with contextlib.suppress(UnavailableError):
            return filling.embed(encoder, keys, lambda key: encoder.load(kept[key]))

    assert embed([*kept, "deleted"]) is None
    assert until(lambda: embed(kept)).keys() == kept.keys()
