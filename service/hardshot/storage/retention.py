"""Removing episodes: one on request, or all that have grown old."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session, aliased

from hardshot.db.tables import UNFINISHED, EpisodeRow, JobRow, now
from hardshot.storage import references
from hardshot.storage.backend import Backend

log = logging.getLogger(__name__)

_BATCH = 20


def remove_episode(session: Session, episode_id: str) -> Sequence[str]:
    """Returns the keys of its files, to collect after the commit."""
    # The job goes first: a worker that is storing its result finishes before files are listed.
    session.execute(delete(JobRow).where(JobRow.id == episode_id))
    return references.release(session, episode_id)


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
    )
    with backend.db.read() as session:
        ids = session.scalars(expired.limit(_BATCH)).all()
    for episode_id in ids:
        with backend.db.write() as session:
            freed = remove_episode(session, episode_id)
        references.collect(backend, freed)
        log.info("Removed episode %s, which was over %g days old", episode_id, days)
    return len(ids) == _BATCH
