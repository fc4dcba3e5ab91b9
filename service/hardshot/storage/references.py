"""Blob references: which blobs are in use, and collecting the ones that are not.

A blob is referenced before it is written, and only unreferenced blobs are collected. So deleting an
episode cannot take a file from under an upload or a running job that shares it.
"""

import contextlib
import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from hardshot.db.database import allow_long_pause, insert
from hardshot.db.tables import BlobOwnerRow, BlobReferenceRow, BlobRow, EmbeddingRow, new_id, now
from hardshot.process.outages import as_outage, cause
from hardshot.storage.backend import Backend
from hardshot.storage.blobs import content_key, thumbnail_key

log = logging.getLogger(__name__)

# How long the files of an upload or job outlive a process that dies without letting go of them.
_ABANDONED_AFTER = timedelta(days=1)
_BATCH = 200
_UNREFERENCED = ~exists().where(BlobReferenceRow.key == BlobRow.key)


def add(session: Session, owner: str, keys: Iterable[str]) -> None:
    rows = [{"key": key} for key in sorted(set(keys))]  # Locks taken in order cannot deadlock.
    # The update changes nothing, but waits for a collector that is deleting this very file.
    upsert = insert(session, BlobRow)
    locking = upsert.on_conflict_do_update(index_elements=["key"], set_={"key": BlobRow.key})
    session.execute(locking, rows)
    references = [{"owner_id": owner, **row} for row in rows]
    session.execute(insert(session, BlobReferenceRow).on_conflict_do_nothing(), references)


@contextlib.contextmanager
def temporary(backend: Backend, keys: Iterable[str]) -> Iterator[str]:
    """Refer to blobs until the block ends. Gives the new owner's id, for `make_permanent`."""
    owner = new_id()
    with backend.db.write() as session:
        session.add(BlobOwnerRow(id=owner, expires_at=now() + _ABANDONED_AFTER))
        session.flush()
        add(session, owner, keys)
    try:
        yield owner
    finally:
        with _or_later():
            with backend.db.write() as session:
                expiry = select(BlobOwnerRow.expires_at).where(BlobOwnerRow.id == owner)
                freed = release(session, owner) if session.scalar(expiry) else []
            collect(backend, freed)


def put(backend: Backend, owner: str, content: bytes) -> str:
    """Refer to a new blob, and then write it. Returns its key."""
    key = content_key(content)
    with backend.db.write() as session:
        add(session, owner, [key])
    backend.blobs.put(key, io.BytesIO(content))
    return key


def make_permanent(session: Session, owner: str) -> None:
    session.get_one(BlobOwnerRow, owner).expires_at = None


def replace(session: Session, owner: str, keys: Sequence[str]) -> Sequence[str]:
    """Refer to these instead. Returns the other keys, to `collect` after the commit."""
    add(session, owner, keys)
    others = delete(BlobReferenceRow).where(
        BlobReferenceRow.owner_id == owner, BlobReferenceRow.key.not_in(keys)
    )
    return session.scalars(others.returning(BlobReferenceRow.key)).all()


def remove(session: Session, owner: str, keys: Iterable[str]) -> list[str]:
    """Stop referring to these. Returns them, to `collect` after the commit."""
    listed = list(keys)
    theirs = delete(BlobReferenceRow).where(BlobReferenceRow.owner_id == owner)
    session.execute(theirs.where(BlobReferenceRow.key.in_(listed)))
    return listed


def release(session: Session, owner: str) -> Sequence[str]:
    """Remove an owner. Returns the keys of its blobs, to `collect` after the commit."""
    keys = session.scalars(
        select(BlobReferenceRow.key).where(BlobReferenceRow.owner_id == owner)
    ).all()
    session.execute(delete(BlobOwnerRow).where(BlobOwnerRow.id == owner))
    return keys


def collect(backend: Backend, keys: Sequence[str]) -> None:
    """Delete those of these blobs that nothing refers to, with their thumbnails and embeddings."""
    with _or_later():
        for start in range(0, len(keys), _BATCH):
            _collect(backend, keys[start : start + _BATCH])


def _collect(backend: Backend, keys: Sequence[str]) -> None:
    candidates = select(BlobRow.key).where(_UNREFERENCED, BlobRow.key.in_(keys))
    with backend.db.read() as session:
        if not session.scalar(candidates.limit(1)):
            return
    # In a commit of their own: an embedding stands for a thumbnail, so it must never outlast one.
    with backend.db.write() as session:
        session.execute(delete(EmbeddingRow).where(EmbeddingRow.image_key.in_(candidates)))
    with backend.db.write() as session:
        locked = session.scalars(candidates.with_for_update(skip_locked=True)).all()
        # Asked again in a new statement, which sees references committed before the lock was ours.
        doomed = delete(BlobRow).where(_UNREFERENCED, BlobRow.key.in_(locked))
        gone = session.scalars(doomed.returning(BlobRow.key)).all()
        # Files go before the commit: whoever refers to one next waits for it, then writes it anew.
        allow_long_pause(session)
        backend.blobs.delete([*gone, *map(thumbnail_key, gone)])


@contextlib.contextmanager
def _or_later() -> Iterator[None]:
    """Tidying up must not fail work that is done. `collect_abandoned` finishes it."""
    try:
        yield
    except Exception as error:
        if as_outage(error) is None:
            raise
        log.warning("Some files are left for later collection: %s", cause(error))


def collect_abandoned(backend: Backend) -> None:
    """Delete what crashed processes left behind."""
    with backend.db.write() as session:
        session.execute(delete(BlobOwnerRow).where(BlobOwnerRow.expires_at < now()))
    with backend.db.read() as session:
        keys = session.scalars(select(BlobRow.key).where(_UNREFERENCED)).all()
    collect(backend, keys)
