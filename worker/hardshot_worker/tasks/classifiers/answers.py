"""Answering single images with a classifier's newest version."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from hardshot.db.classifiers import ClassifierRow
from hardshot.errors import NotFoundError, ServiceError, unreadable_images
from hardshot.jobs import lifecycle
from hardshot.jobs.predictions import PredictRequest
from hardshot.schemas.classifiers import Answer
from hardshot.storage import labels, states
from hardshot.storage.backend import Backend
from hardshot.storage.blobs import content_key
from hardshot_models.encoders.cache import embed_cached
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.images import Frame, in_turn_if_large
from hardshot_models.spec.errors import ImageError
from hardshot_models.task import Example, Source
from hardshot_worker.embedding.cache import DatabaseStore, Stored
from hardshot_worker.embedding.decoding import decode
from hardshot_worker.tasks.classifiers.backfill import Backfill
from hardshot_worker.tasks.classifiers.fitting import Fitted, FittedVersions, Version
from hardshot_worker.tasks.predictors import Predictors
from hardshot_worker.tasks.threads import threads_for

_IMAGES_IN_MEMORY = 8000


@dataclass(frozen=True)
class Answered:
    """A request's answer, with all that is stored if its image becomes a sample."""

    request: PredictRequest
    answer: Answer
    key: str
    embedded: Mapping[Encoder, Features]
    """By each encoder that has had to embed it."""


@dataclass(frozen=True)
class _Image:
    """A request's image, decoded for the encoder that sees it first."""

    request: PredictRequest
    key: str
    frame: Frame


class Answers:
    """Keeps recent models and versions loaded. One thread may `load`, while many `answer`."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self._predictors = backend, Predictors(backend, device)
        self._versions = FittedVersions(_IMAGES_IN_MEMORY)
        self._backfill = Backfill(DatabaseStore(backend.db))

    def load(self, classifier_id: str) -> tuple[ClassifierRow, Fitted]:
        """A classifier's row and its newest version, fitted. The row is read each time, so that no
        answer comes from an outdated version."""
        with (
            self._predictors.failing_clearly(),
            self._backend.db.read() as session,
            contextlib.suppress(lifecycle.ClaimLostError),
        ):
            if row := labels.bare_row(session, classifier_id):
                if cached := self._versions.cached(row.id, row.version):
                    return row, cached
                version = Version.read(session, row.id, row.version)
                stored = states.read(session, row.id)
                session.close()
                predictor = self._predictors.get_now(
                    version.model_version_id, version.precision, version.setup.region
                )
                # Loading solves nothing, and threads would vie with the version's assessment.
                with threads_for(0 if stored else len(version.images)):
                    fitted = self._versions.fit(
                        version, predictor, self._embed, self._embed_second, stored
                    )
                return row, self._versions.keep(fitted)
        raise classifier_deleted()

    def answer(
        self, row: ClassifierRow, fitted: Fitted, requests: Sequence[PredictRequest]
    ) -> list[Answered | ServiceError]:
        """Embed and classify these images as one batch. One that cannot be read gets its error, and
        spoils no other."""
        backend, encoder = self._backend, fitted.classifier.encoder

        def read(request: PredictRequest) -> _Image | ServiceError:
            try:
                frame = _decode(backend, encoder, request.file, request.image)
            except ServiceError as error:
                return error
            return _Image(request, content_key(request.image), frame)

        with ThreadPoolExecutor() as decoders:
            decoded = list((decoders.map if len(requests) > 1 else map)(read, requests))
        images = [each for each in decoded if isinstance(each, _Image)]
        by_key, store = {image.key: image for image in images}, _Unsaved(backend)

        def embed_later(later: Encoder, keys: Sequence[str]) -> dict[str, Features]:
            def frame(key: str) -> Frame:
                request = by_key[key].request
                return _decode(backend, later, request.file, request.image)

            self._predictors.fetch_second(None, later)
            return embed_cached(later, store, keys, frame)

        with self._predictors.failing_clearly():
            features = embed_cached(encoder, store, by_key, lambda key: by_key[key].frame)
            examples = [
                Example(each.request.file, features[each.key], source=Source(each.key, embed_later))
                for each in images
            ]
            answers = iter(fitted.answer(row, examples))
        return [
            Answered(each.request, next(answers), each.key, store.new[each.key])
            if isinstance(each, _Image)
            else each
            for each in decoded
        ]

    def _embed(self, encoder: Encoder, images: Sequence[Stored]) -> dict[str, Features]:
        """The labelled images' features. The job that learned them has cached them."""
        files = {image.key: image.file for image in images}

        def read(key: str) -> Frame:
            content = self._backend.blobs.read(key)
            return _decode(self._backend, encoder, files[key], content, stored=True)

        return self._backfill.embed(encoder, files, read)

    def _embed_second(self, encoder: Encoder, images: Sequence[Stored]) -> dict[str, Features]:
        self._predictors.fetch_second(None, encoder)
        return self._embed(encoder, images)


class _Unsaved(DatabaseStore):
    """Reads the database's cache, but holds back what is `new`, by key. An embedding enters the
    cache only with its sample."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.db)
        self.new = defaultdict[str, dict[Encoder, Features]](dict)

    def put(self, encoder: Encoder, embedded: Mapping[str, Features]) -> None:
        for key, features in embedded.items():
            self.new[key][encoder] = features


def _decode(
    backend: Backend, encoder: Encoder, file: str, content: bytes, *, stored: bool = False
) -> Frame:
    try:
        with in_turn_if_large(stream := io.BytesIO(content)):
            return encoder.frame(decode(backend, stream, encoder, stored=stored))
    except ImageError as error:
        raise unreadable_images({file: error}) from error


def classifier_deleted() -> NotFoundError:
    return NotFoundError("classifier_not_found", "The classifier has just been deleted.")
