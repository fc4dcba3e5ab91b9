"""Embedding a job's own images for a further stage, as the classifier asks for them."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy.orm import Session

from hardshot.jobs import lifecycle
from hardshot.storage.backend import Backend
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.task import Source
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.cache import DatabaseStore, Stored, embed_images
from hardshot_worker.tasks.predictors import SLICE_SECONDS, Predictors


class SecondLook:
    """For images that the job holds blob references to. The job's progress counts those that go on
    to `thorough`."""

    def __init__(self, attempt: Attempt, predictors: Predictors, images: Sequence[Stored]) -> None:
        self._attempt, self._predictors, self._images = attempt, predictors, images
        self.known = defaultdict[StageName, dict[str, Features]](dict)

    def source(self, key: str) -> Source:
        return Source(key, self.embed)

    def embed(self, encoder: Encoder, keys: Sequence[str]) -> dict[str, Features]:
        attempt, known = self._attempt, {} if encoder.inspects else self.known[encoder.stage]
        before, is_counted = len(known), encoder.stage == "thorough"

        def record(session: Session, done: int, fresh: int) -> None:
            if fresh and is_counted:  # An earlier attempt may have gone beyond these.
                lifecycle.advance(session, attempt.claim, before + done, "thorough")
            elif fresh:
                lifecycle.forgive_crashes(session, attempt.claim)

        if missing := set(keys) - known.keys():
            images = [image for image in self._images if image.key in missing]
            with attempt.embedding():
                if is_counted:
                    self._predictors.fetch_second(attempt, encoder)
                    with attempt.backend.db.write() as session:
                        lifecycle.enter_stage(session, attempt.claim, "thorough")
                known |= embed_images(attempt, encoder, images, record, slice_seconds=SLICE_SECONDS)
        return {key: known[key] for key in keys}


class CachedLook:
    """For estimates that must cost no embedding. An image whose features the cache lacks stays at
    the first stage. It never starts the encoder, which may take a download, so it uses the
    precision in which the cache has the first images that it is asked for."""

    def __init__(self, backend: Backend, effort: Effort = "auto") -> None:
        self._store, self._effort = DatabaseStore(backend.db), effort
        self._digest: str | None = None

    def source(self, key: str) -> Source | None:
        return None if self._effort in ("quick", "standard") else Source(key, self.embed)

    def embed(self, encoder: Encoder, keys: Sequence[str]) -> dict[str, Features]:
        if encoder.stage != "thorough":  # The cache may have the support, and lack the queries.
            return {}
        if self._digest is None:
            backbone = encoder.backbone
            digests = map(
                backbone.identity, dict.fromkeys([backbone.precision, "float32", "float16"])
            )
            self._digest = next((each for each in digests if self._store.get(each, keys)), None)
        return self._store.get(self._digest, keys) if self._digest else {}
