"""The embeddings of stored images: from the cache, or made now."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from hardshot.db.database import insert
from hardshot.db.tables import EmbeddingRow, JobRow, WorkerRow
from hardshot.errors import UnavailableError, unreadable_images
from hardshot_models.embedding.cache import STORED_FLOAT, Fill, embed_cached
from hardshot_models.embedding.embedder import Embedded, Embedder
from hardshot_models.images import Pixels
from hardshot_models.spec.errors import EncoderUnavailableError, ImageError
from hardshot_worker.attempt import Attempt, GivingWayError
from hardshot_worker.embedding.decoding import decode_stored

_KEYS_A_QUERY = 5000


class Stored(Protocol):
    @property
    def file(self) -> str: ...

    @property
    def key(self) -> str: ...


Record = Callable[[Session, int, int], None]
"""Notes, in the transaction that saves some, how many images are done and how many are new."""


def embed_images(
    attempt: Attempt,
    embedder: Embedder,
    images: Sequence[Stored],
    record: Record,
    *,
    slice_seconds: float | None = None,
    fill: Fill | None = None,
) -> dict[str, Embedded]:
    """By image key. Raises one error that names the images that cannot be decoded.

    With `slice_seconds`, the job may give way whenever it has saved some.
    """
    own, faults = {image.key for image in images}, dict[str, ImageError]()

    def decode(key: str) -> Pixels | None:
        if key not in own:  # Whatever is wrong with it is for its own job to report.
            with contextlib.suppress(FileNotFoundError):
                pixels = decode_stored(attempt, key, embedder.image_size)
                return None if isinstance(pixels, ImageError) else pixels
            return None
        if faults and slice_seconds is not None and attempt.has_lasted(slice_seconds):
            attempt.give_way_if_due(slice_seconds)
        if isinstance(pixels := decode_stored(attempt, key, embedder.image_size), ImageError):
            faults[key] = pixels
            return None
        return None if faults else pixels  # After a fault the rest are only searched for others.

    def saved() -> None:
        if slice_seconds is not None and not faults:
            attempt.give_way_if_due(slice_seconds)

    store = _DatabaseStore(attempt, own, record, saved)
    try:
        embedded = embed_cached(embedder, store, (image.key for image in images), decode, fill)
    except EncoderUnavailableError as error:
        raise UnavailableError("encoder_unavailable", str(error)) from error
    except GivingWayError:
        if not faults:  # The search for faults saves nothing, so it ends instead of giving way.
            raise
    if faults:
        raise unreadable_images({i.file: faults[i.key] for i in images if i.key in faults})
    return embedded


class _DatabaseStore:
    def __init__(
        self, attempt: Attempt, own: set[str], record: Record, saved: Callable[[], None]
    ) -> None:
        self._db, self._job_id = attempt.backend.db, attempt.claim.job_id
        self._own, self._record, self._saved, self._done = own, record, saved, 0

    def get(self, embedder: Embedder, keys: Sequence[str]) -> dict[str, Embedded]:
        columns = select(EmbeddingRow.image_key, EmbeddingRow.vector, EmbeddingRow.fingerprint)
        ours = columns.where(EmbeddingRow.encoder_digest == embedder.digest)
        with self._db.read() as session:
            found = {
                key: Embedded(np.frombuffer(vector, STORED_FLOAT), fingerprint)
                for start in range(0, len(keys), _KEYS_A_QUERY)
                for key, vector, fingerprint in session.execute(
                    ours.where(EmbeddingRow.image_key.in_(keys[start : start + _KEYS_A_QUERY]))
                )
            }
        self._done += len(found)
        return found

    def put(self, embedder: Embedder, embedded: Mapping[str, Embedded]) -> None:
        rows = [
            {
                "image_key": key,
                "encoder_digest": embedder.digest,
                "vector": embedded[key].vector.astype(STORED_FLOAT).tobytes(),
                "fingerprint": embedded[key].fingerprint,
            }
            for key in sorted(embedded)
        ]
        self._done += len(self._own.intersection(embedded))
        worker = select(JobRow.worker).where(JobRow.id == self._job_id).scalar_subquery()
        with self._db.write() as session:
            self._record(session, self._done, len(rows))
            if rows:
                session.execute(insert(session, EmbeddingRow).on_conflict_do_nothing(), rows)
            listed = update(WorkerRow).where(WorkerRow.name == worker)
            session.execute(listed.values(runtime=embedder.runtime.name))
        self._saved()
