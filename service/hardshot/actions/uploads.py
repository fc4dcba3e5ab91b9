"""Accepting an upload, for episodes, classifiers, their batches and data sets alike.

A route first calls its kind's `admit`, which refuses what it can without the body. The intake then
reads the body, and `accept` does the rest.
"""

from collections.abc import Callable

from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.db.tables import JobRow, UserRow
from hardshot.errors import TooManyError
from hardshot.intake.manifest import Manifest
from hardshot.jobs import lifecycle
from hardshot.jobs.kinds import Queue
from hardshot.process.logs import request_id
from hardshot.schemas.uploads import Reading
from hardshot.settings import Settings
from hardshot.storage import quota, references
from hardshot.storage.backend import Backend


def accept(
    backend: Backend,
    content: Manifest,
    owner_id: int | None,
    check: Callable[[Session], str | None],
    add: Callable[[Session, str], None],
    *,
    dry_run: bool,
) -> str | Reading:
    """Store an upload's files, then commit its rows. Returns the id of what it made.

    A dry run makes the same checks, stores nothing, and returns how the upload was read.

    Args:
        owner_id: The user whose quota it counts against. A data set has none.
        check: Raises if it must be refused. For a retry, returns the id of what was made before.
        add: Adds its rows under the given id, in the same transaction as `check`.
    """
    sizes = content.sizes

    def check_all(session: Session) -> str | None:
        earlier = check(session)
        if owner_id is not None and earlier is None:
            quota.check_room(session, backend.settings, owner_id, sizes)
        return earlier

    if dry_run:
        with backend.db.read() as session:
            check_all(session)
        return content.reading()
    with references.temporary(backend, sizes) as new_id:
        backend.put_uploaded(content.uploaded)
        # One owner's uploads commit in turn, so that two cannot both pass a limit or make a twin.
        with backend.db.exclusive() if owner_id is None else backend.db.write() as session:
            if owner_id is not None:
                session.get_one(UserRow, owner_id, with_for_update={"key_share": True})
            if earlier := check_all(session):
                return earlier
            references.make_permanent(session, new_id)
            add(session, new_id)
    return new_id


def new_job(
    job_id: str, caller: Caller, images: int, settings: Settings, kind: str | None = None
) -> JobRow:
    return JobRow(
        id=job_id,
        queue=Queue.EVALUATE,
        kind=kind,
        user_id=caller.user_id,
        request_id=request_id(),
        total=images,
        allowed_seconds=settings.deadline_for(images),
    )


def check_waiting(
    session: Session, settings: Settings, caller: Caller, kind: str | None = None
) -> None:
    """Refuse a job if too many of the caller's are waiting. Each kind is counted separately."""
    waiting = lifecycle.waiting(session, caller.user_id, Queue.EVALUATE, kind)
    if waiting >= settings.max_waiting_episodes:
        raise TooManyError(
            "too_many_waiting",
            f"You have {waiting} {f'{kind} jobs' if kind else 'episodes'} waiting; the limit is "
            f"{settings.limit('max_waiting_episodes')}. Try again when some have finished.",
        )
