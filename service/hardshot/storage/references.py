"""Which files are in use, and deleting the ones that are not.

A file is held before it is written, and only files that nothing holds are collected. So deleting
an episode cannot take a file from under an upload or a running job that shares it.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from hardshot.db.database import allow_long_pause, insert
from hardshot.db.tables import BlobRow, EmbeddingRow, HolderRow, HoldRow, new_id, now
from hardshot.process.outages import as_outage, cause
from hardshot.storage.backend import Backend
from hardshot.storage.blobs import thumbnail_key

log = logging.getLogger(__name__)

# How long the files of an upload or job outlive a process that dies without letting go of them.
_ABANDONED_AFTER = timedelta(days=1)
_BATCH = 200
_UNHELD = ~exists().where(HoldRow.key == BlobRow.key)


def hold(session: Session, holder: str, keys: Iterable[str]) -> None:
    rows = [{"key": key} for key in sorted(set(keys))]  # Locks taken in order cannot deadlock.
    # The update changes nothing, but waits for a collector that is deleting this very file.
    upsert = insert(session, BlobRow)
    locking = upsert.on_conflict_do_update(index_elements=["key"], set_={"key": BlobRow.key})
    session.execute(locking, rows)
    holds = [{"holder_id": holder, **row} for row in rows]
    session.execute(insert(session, HoldRow).on_conflict_do_nothing(), holds)


@contextlib.contextmanager
def holding(backend: Backend, keys: Iterable[str]) -> Iterator[str]:
    """Hold files for the length of the block, under a new id that `keep` can make permanent."""
    holder = new_id()
    with backend.db.write() as session:
        session.add(HolderRow(id=holder, expires_at=now() + _ABANDONED_AFTER))
        session.flush()
        hold(session, holder, keys)
    try:
        yield holder
    finally:
        with _or_later():
            with backend.db.write() as session:
                expiry = select(HolderRow.expires_at).where(HolderRow.id == holder)
                freed = release(session, holder) if session.scalar(expiry) else []
            collect(backend, freed)


def keep(session: Session, holder: str) -> None:
    session.get_one(HolderRow, holder).expires_at = None


def replace(session: Session, holder: str, keys: Sequence[str]) -> Sequence[str]:
    """Hold these instead. Returns the keys let go of, to `collect` after the commit."""
    hold(session, holder, keys)
    others = delete(HoldRow).where(HoldRow.holder_id == holder, HoldRow.key.not_in(keys))
    return session.scalars(others.returning(HoldRow.key)).all()


def release(session: Session, holder: str) -> Sequence[str]:
    """Remove a holder. Returns the keys that it held, to `collect` after the commit."""
    keys = session.scalars(select(HoldRow.key).where(HoldRow.holder_id == holder)).all()
    session.execute(delete(HolderRow).where(HolderRow.id == holder))
    return keys


def collect(backend: Backend, keys: Sequence[str]) -> None:
    """Delete those of these files that nothing holds, with their thumbnails and embeddings."""
    with _or_later():
        for start in range(0, len(keys), _BATCH):
            _collect(backend, keys[start : start + _BATCH])


def _collect(backend: Backend, keys: Sequence[str]) -> None:
    candidates = select(BlobRow.key).where(_UNHELD, BlobRow.key.in_(keys))
    with backend.db.read() as session:
        if not session.scalar(candidates.limit(1)):
            return
    # In a commit of their own: an embedding stands for a thumbnail, so it must never outlast one.
    with backend.db.write() as session:
        session.execute(delete(EmbeddingRow).where(EmbeddingRow.image_key.in_(candidates)))
    with backend.db.write() as session:
        locked = session.scalars(candidates.with_for_update(skip_locked=True)).all()
        # Asked again in a new statement, which sees holds committed before the lock was ours.
        doomed = delete(BlobRow).where(_UNHELD, BlobRow.key.in_(locked))
        gone = session.scalars(doomed.returning(BlobRow.key)).all()
        # Files go before the commit: whoever holds one next waits for it, then writes it anew.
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
        session.execute(delete(HolderRow).where(HolderRow.expires_at < now()))
    with backend.db.read() as session:
        keys = session.scalars(select(BlobRow.key).where(_UNHELD)).all()
    collect(backend, keys)
