"""The real app and workers in one process, each job running to its end in the request that starts
it. That makes a seeded life repeat exactly."""

import contextlib
import hashlib
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from fastapi.testclient import TestClient

from hardshot.actions.models.registry import add_model
from hardshot.app import create_app
from hardshot.jobs.kinds import Queue
from hardshot.jobs.predictions import PredictRequest
from hardshot.jobs.waiters import Waiters
from hardshot.settings import Settings
from hardshot.storage.backend import Backend, open_backend
from hardshot_models import Predictor
from hardshot_models.analysis.hardness import reference
from hardshot_models.encoders.cache import EmbeddingFolder
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.images import Pixels
from hardshot_models.spec.card import find_model
from hardshot_models.spec.files import default_cache
from hardshot_worker.runtime.pipeline import Pipeline
from hardshot_worker.runtime.replies import Replies
from hardshot_worker.runtime.runner import Runner
from harness.images import zipped
from harness.processes import ADMIN_KEY

_batches = Encoder.batches


class InlineDispatcher:
    def __init__(self, backend: Backend) -> None:
        self.waiters, self.seconds_to_start_worker = Waiters(), 0.0
        self._runner = Runner(backend.settings, Queue.EVALUATE, threading.Event(), lambda _: None)
        self._pipeline = Pipeline(backend, Replies(self.waiters.wake))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.closing(self._pipeline):
            yield

    def wake(self, queue: Queue) -> None:
        while self._runner.run_next():
            pass

    def check(self) -> None:
        pass

    def ask(self, request: PredictRequest) -> Callable[[], bool]:
        self._pipeline.submit([request])
        return lambda: True


class Service:
    """A service with one model, which is also loaded as a library to find the truth."""

    def __init__(self, backend: Backend, model: str | Path) -> None:
        app = create_app(backend, InlineDispatcher(backend), ADMIN_KEY)
        self.http = TestClient(app, headers={"Authorization": f"Bearer {ADMIN_KEY}"})
        self.model = add_model(backend, "played", find_model(model)).name
        self.predictor = Predictor.load(model, "cpu")

    def request(self, method: str, url: str, **options: Any) -> Any:
        response = self.http.request(method, url, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def upload(self, url: str, files: dict[str, bytes], **params: Any) -> Any:
        headers, content = {"Content-Type": "application/zip"}, zipped(files, compression=0)
        made = self.request("POST", url, content=content, headers=headers, params=params)
        assert made["status"] == "succeeded", made["error"]
        return made

    @contextlib.contextmanager
    def classifier(
        self, files: dict[str, bytes], rng: np.random.Generator, one_random_in: int | None = None
    ) -> Iterator[str]:
        """The address of a new classifier. Its samples' ids, and so its random sample, follow from
        `rng`."""
        ids = rng.spawn(1)[0]
        changes: dict[str, Any] = {"new_id": lambda: ids.bytes(16).hex()}
        if one_random_in:
            changes["_ONE_RANDOM_IN"] = one_random_in
        with mock.patch.multiple("hardshot.storage.samples", **changes):
            made = self.upload("/v1/classifiers", files, name=ids.bytes(4).hex(), model=self.model)
            yield (url := f"/v1/classifiers/{made['id']}")
        self.request("DELETE", url)


@contextlib.contextmanager
def served(model: str | Path) -> Iterator[Service]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Encoder, "batches", _cached_batches),
        # Nothing reads a percentile, which would take half of the time.
        mock.patch.object(reference, "REFERENCE_EPISODES", 1),
        mock.patch("hardshot_models.model.adjust", side_effect=lambda losses, *_: losses),
        mock.patch("os.fsync"),
    ):
        backend = open_backend(Settings(data_dir=Path(folder), device="cpu", rate_limit=10**9))
        backend.prepare()
        yield Service(backend, model)
        backend.db.engine.dispose()


def _cached_batches(
    encoder: Encoder, images: Iterable[tuple[Any, Pixels]]
) -> Iterator[dict[Any, Features]]:
    """`Encoder.batches`, with the embeddings kept on disk between runs."""
    pixels = dict(images)
    keys = {name: hashlib.sha256(each.tobytes()).hexdigest() for name, each in pixels.items()}
    store = EmbeddingFolder(default_cache() / "features", encoder.dimension)
    found = store.get(encoder.digest, list(keys.values()))
    missing = {key: pixels[name] for name, key in keys.items() if key not in found}
    for batch in _batches(encoder, missing.items()):
        store.put(encoder, batch)
        found |= batch
    yield {name: replace(found[key], widths=encoder.widths) for name, key in keys.items()}
