"""The embeddings of stored images: from the cache, or made now."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.database import insert
from hardshot.db.tables import EmbeddingRow
from hardshot.errors import UnavailableError, unreadable_images
from hardshot_models.images import Pixels
from hardshot_models.inference.embedding import Embedded, Embedder
from hardshot_models.spec.errors import EncoderUnavailableError, ImageError
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.decoding import decoded

# New embeddings are committed this often: it is what a crash loses, and how progress is seen.
_SECONDS_BETWEEN_SAVES = 0.5
_KEYS_A_QUERY = 5000


class Stored(Protocol):
    @property
    def file(self) -> str: ...

    @property
    def key(self) -> str: ...


Record = Callable[[Session, int, int], None]
"""Notes, in the transaction that saves some, how many images are done and how many are new."""


def embed_images(
    attempt: Attempt, embedder: Embedder, images: Sequence[Stored], record: Record
) -> dict[str, Embedded]:
    """By image key. Raises one error that names every image that cannot be decoded."""
    keys = list(dict.fromkeys(image.key for image in images))
    embeddings = _cached(attempt, embedder.digest, keys)
    faults: dict[str, ImageError] = {}
    fresh: dict[str, Embedded] = {}

    def save() -> None:
        with attempt.backend.db.write() as session:
            record(session, len(embeddings) + len(fresh), len(fresh))
            _insert(session, embedder.digest, fresh)
        embeddings.update(fresh)
        fresh.clear()

    saved_at = time.monotonic()
    for batch in decoded(attempt, embedder, [k for k in keys if k not in embeddings], faults):
        if not faults:  # After a fault the rest are only decoded, to find any others.
            fresh |= zip(batch, _embed(embedder, list(batch.values())), strict=True)
        if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            save()
            saved_at = time.monotonic()
    save()
    if faults:
        raise unreadable_images({i.file: faults[i.key] for i in images if i.key in faults})
    return embeddings


def _cached(attempt: Attempt, digest: str, keys: list[str]) -> dict[str, Embedded]:
    columns = select(EmbeddingRow.image_key, EmbeddingRow.vector, EmbeddingRow.fingerprint)
    ours = columns.where(EmbeddingRow.encoder_digest == digest)
    with attempt.backend.db.read() as session:
        return {
            key: Embedded(np.frombuffer(vector, "<f4"), fingerprint)
            for start in range(0, len(keys), _KEYS_A_QUERY)
            for key, vector, fingerprint in session.execute(
                ours.where(EmbeddingRow.image_key.in_(keys[start : start + _KEYS_A_QUERY]))
            )
        }


def _embed(embedder: Embedder, pixels: list[Pixels]) -> list[Embedded]:
    try:
        return embedder(pixels)
    except EncoderUnavailableError as error:
        raise UnavailableError("encoder_unavailable", str(error)) from error


def _insert(session: Session, digest: str, fresh: dict[str, Embedded]) -> None:
    rows = [
        {
            "image_key": key,
            "encoder_digest": digest,
            "vector": fresh[key].vector.astype("<f4").tobytes(),
            "fingerprint": fresh[key].fingerprint,
        }
        for key in sorted(fresh)
    ]
    if rows:
        session.execute(insert(session, EmbeddingRow).on_conflict_do_nothing(), rows)
