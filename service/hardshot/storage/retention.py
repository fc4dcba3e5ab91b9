"""Removing episodes, on request or when they are old, and the references that none needs."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, exists, select, tuple_
from sqlalchemy.orm import Session, aliased

from hardshot.db.tables import (
    UNFINISHED,
    EpisodeRow,
    ExplanationRow,
    JobRow,
    ReferenceLossesRow,
    now,
)
from hardshot.storage import consent, references
from hardshot.storage.backend import Backend

log = logging.getLogger(__name__)

_BATCH = 20
_SPARE_REFERENCES = 500
_IN_USE_FOR = timedelta(hours=1)  # A job that has read a reference stores its result in less.


def lock_episode(session: Session, episode_id: str) -> None:
    """Until the commit, no other transaction removes the episode or gives it an explanation."""
    session.execute(select(JobRow.id).where(JobRow.id == episode_id).with_for_update())


def remove_episode(session: Session, episode_id: str, *, expired: bool = False) -> Sequence[str]:
    """Call in an exclusive transaction. Returns the keys of its files, to collect after that."""
    lock_episode(session, episode_id)
    episode = session.get(EpisodeRow, episode_id)
    taken_back = consent.forget(session, episode, expired=expired) if episode else []
    # The jobs go first: a worker that is storing its result finishes before files are listed.
    explanations = select(ExplanationRow.id).where(ExplanationRow.episode_id == episode_id)
    session.execute(delete(JobRow).where(JobRow.id.in_(explanations)))
    session.execute(delete(JobRow).where(JobRow.id == episode_id))
    return [*taken_back, *references.release(session, episode_id)]


def remove_some_expired(backend: Backend, days: float) -> bool:
    """Returns whether there may be more. A named episode stays until a newer one of its user's
    with that name has succeeded, so that the name always means something."""
    newer = aliased(EpisodeRow)
    superseded = exists().where(
        newer.user_id == EpisodeRow.user_id,
        newer.name == EpisodeRow.name,
        newer.created_at > EpisodeRow.created_at,
        newer.result.is_not(None),
    )
    expired = select(EpisodeRow.id).where(
        EpisodeRow.created_at < now() - timedelta(days=days),
        EpisodeRow.job.has(JobRow.status.not_in(UNFINISHED)),
        EpisodeRow.name.is_(None) | superseded,
        ~EpisodeRow.keep,
    )
    with backend.db.read() as session:
        ids = session.scalars(expired.limit(_BATCH)).all()
    for episode_id in ids:
        with backend.db.exclusive() as session:
            if session.scalar(expired.where(EpisodeRow.id == episode_id)) is None:
                continue  # Its owner has just asked to keep it.
            freed = remove_episode(session, episode_id, expired=True)
        references.collect(backend, freed)
        log.info("Removed episode %s, which was over %g days old", episode_id, days)
    return len(ids) == _BATCH


def remove_spare_references(backend: Backend) -> None:
    """An episode's page shows the reference that it was ranked in. Of those that no episode was
    ranked in, only the most recently used are kept."""
    row = ReferenceLossesRow
    needed = exists().where(
        EpisodeRow.model_version_id == row.model_version_id, EpisodeRow.reference_key == row.key
    )
    spare = (
        select(row.model_version_id, row.key)
        .where(~needed)
        .order_by(row.used_at.desc().nulls_last())
    )
    with backend.db.write() as session:
        session.execute(
            delete(row).where(
                tuple_(row.model_version_id, row.key).in_(
                    spare.offset(_SPARE_REFERENCES).correlate(None)
                ),
                row.used_at.is_(None) | (row.used_at < now() - _IN_USE_FOR),
            )
        )
