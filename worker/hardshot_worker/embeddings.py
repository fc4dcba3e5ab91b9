"""The embeddings of an episode's images: from the cache, or made now along with thumbnails."""

import io
import time
from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import select

from hardshot.core import jobs
from hardshot.core.blobs import thumbnail_key
from hardshot.core.database import insert
from hardshot.core.errors import UnavailableError, unreadable_images
from hardshot.core.tables import EmbeddingRow, ImageRow
from hardshot_models.errors import EncoderUnavailableError, ImageError
from hardshot_models.examples import Embedded
from hardshot_models.images import Pixels, decode_image
from hardshot_models.predictor import Predictor
from hardshot_worker.attempt import Attempt

# New embeddings are committed this often: it is what a crash loses, and how progress is seen.
_SECONDS_BETWEEN_SAVES = 0.5


def embed_images(
    attempt: Attempt, predictor: Predictor, images: Sequence[ImageRow]
) -> dict[str, Embedded]:
    """By image key. Raises one error that names every image that cannot be decoded."""
    digest = predictor.card.encoder_digest
    embeddings = _cached(attempt, digest)
    missing = list(dict.fromkeys(image.key for image in images if image.key not in embeddings))
    faults: dict[str, ImageError] = {}
    fresh: dict[str, Embedded] = {}
    saved_at = time.monotonic()
    for batch in _decoded(attempt, predictor, missing, faults):
        if not faults:  # After a fault the rest are only decoded, to find any others.
            fresh |= zip(batch, _embed(predictor, list(batch.values())), strict=True)
        if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            _save(attempt, digest, fresh, embeddings)
            saved_at = time.monotonic()
    _save(attempt, digest, fresh, embeddings)
    if faults:
        raise unreadable_images({i.file: faults[i.key] for i in images if i.key in faults})
    return embeddings


def _cached(attempt: Attempt, digest: str) -> dict[str, Embedded]:
    keys = select(ImageRow.key).where(ImageRow.episode_id == attempt.claim.job_id)
    query = select(EmbeddingRow.image_key, EmbeddingRow.vector, EmbeddingRow.sketch).where(
        EmbeddingRow.encoder_digest == digest, EmbeddingRow.image_key.in_(keys)
    )
    with attempt.backend.db.read() as session:
        return {
            key: Embedded(np.frombuffer(vector, "<f4"), sketch)
            for key, vector, sketch in session.execute(query)
        }


def _decoded(
    attempt: Attempt, predictor: Predictor, keys: list[str], faults: dict[str, ImageError]
) -> Iterator[dict[str, Pixels]]:
    """Batches of pixels by key. Stores each image's thumbnail, or else its fault in `faults`."""
    blobs, limits = attempt.backend.blobs, attempt.backend.settings.pixel_limits
    size = predictor.card.architecture.image_size
    for start in range(0, len(keys), predictor.batch_size):
        attempt.stop_if_asked()
        batch = {}
        for key in keys[start : start + predictor.batch_size]:
            try:
                with blobs.open(key) as file:
                    image = decode_image(file, size, limits)
            except ImageError as error:
                faults[key] = ImageError(str(error))  # Without the frames that hold its pixels.
            else:
                blobs.put(thumbnail_key(key), io.BytesIO(image.thumbnail()))
                batch[key] = image.pixels(size)
        yield batch


def _embed(predictor: Predictor, pixels: list[Pixels]) -> list[Embedded]:
    try:
        return predictor.embed(pixels)
    except EncoderUnavailableError as error:
        raise UnavailableError("encoder_unavailable", str(error)) from error


def _save(
    attempt: Attempt, digest: str, fresh: dict[str, Embedded], saved: dict[str, Embedded]
) -> None:
    """Commit the fresh embeddings as the job's progress, and move them to `saved`."""
    rows = [
        {
            "image_key": key,
            "encoder_digest": digest,
            "vector": fresh[key].vector.astype("<f4").tobytes(),
            "sketch": fresh[key].sketch,
        }
        for key in sorted(fresh)
    ]
    with attempt.backend.db.write() as session:
        jobs.advance(session, attempt.claim, len(saved) + len(fresh))
        if rows:
            session.execute(insert(session, EmbeddingRow).on_conflict_do_nothing(), rows)
    saved |= fresh
    fresh.clear()
