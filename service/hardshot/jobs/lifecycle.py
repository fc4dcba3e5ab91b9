"""The job protocol. A job's row is the truth; a message to a worker only says "look".

A worker claims a job with one conditional UPDATE that raises `attempt`. Everything that it writes
afterwards is conditional on that attempt, so a worker that was given up for dead can do no harm.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, and_, case, exists, func, select, true, update
from sqlalchemy.orm import Session, aliased

from hardshot.db.classifiers import ClassifierJobRow
from hardshot.db.tables import UNFINISHED, ImageRow, JobRow, TrainingRow, now
from hardshot.errors import ServiceError
from hardshot.jobs import outbox
from hardshot.jobs.kinds import BATCH, EXPORT, Queue
from hardshot.schemas.admin import JobStatus, TrainingProgress
from hardshot.schemas.webhooks import Event
from hardshot.settings import Settings
from hardshot_models.spec.catalogue import StageName

log = logging.getLogger(__name__)

MAX_CRASHES = 3
_LONGEST_PAUSE = 2  # In leases.
_REPUBLISHED_A_SWEEP = 20
_LONG_AGO = datetime.fromtimestamp(0, UTC)  # The next sweep wakes a worker for such a job.
_HEAD_START = timedelta(days=365)

SHORT_JOB = 32
"""A job with no more images or steps left is never preempted, and preempts others at once."""
_LEFT = JobRow.total - JobRow.done
_SHORT_EPISODE = and_(
    JobRow.queue == Queue.EVALUATE,
    JobRow.kind.is_(None),
    # Not by its total, in which thousands of copies of an image count once.
    ~exists().where(ImageRow.episode_id == JobRow.id, ImageRow.position == SHORT_JOB),
    JobRow.crashes == 0,
)

_EVENTS: dict[str, Event] = {
    Queue.EVALUATE: "episode.finished",
    Queue.TRAIN: "training.finished",
    BATCH: "batch.finished",
}
"""By a job's kind. The other kinds end without an event."""


@dataclass(frozen=True)
class Claim:
    job_id: str
    attempt: int
    request_id: str | None = None
    kind: str | None = None

    @property
    def is_export(self) -> bool:
        return self.kind == EXPORT


class ClaimLostError(Exception):
    """The job was deleted or cancelled, failed at its deadline, or given to another worker."""


def waiting(session: Session, user_id: int, queue: Queue, kind: str | None = None) -> int:
    theirs = select(func.count()).where(_unfinished(user_id, queue), JobRow.kind == kind)
    return session.scalar(theirs) or 0


def due_before_episodes() -> datetime:
    """The `due_at` of a job that someone is watching for. Such jobs keep their own order."""
    return now() - _HEAD_START


def short_episode_waits(session: Session, beside: Claim) -> bool:
    """A job that has crashed runs alone, so that it is the only one to be blamed next time. So does
    an export, which keeps no episode waiting."""
    if beside.is_export or session.scalar(select(JobRow.crashes).filter_by(id=beside.job_id)):
        return False
    short = select(JobRow.id).where(_is_ready(JobRow), _SHORT_EPISODE)
    return session.scalar(short.limit(1)) is not None


def export_waits(session: Session) -> bool:
    exports = select(JobRow.id).where(_is_ready(JobRow, exports=True))
    return session.scalar(exports.limit(1)) is not None


def claim_next(
    session: Session,
    queue: Queue,
    worker: str,
    lease_seconds: float,
    *,
    only_short: bool = False,
    exports: bool = False,
) -> Claim | None:
    """Users take turns, and each one's jobs go in the order in which they are due. A process claims
    either `exports` or the queue's other jobs."""
    theirs = aliased(JobRow)
    last_served = select(func.max(theirs.started_at)).where(
        theirs.user_id == JobRow.user_id, theirs.queue == queue
    )
    first = (
        select(JobRow.id)
        .where(_is_ready(JobRow, exports=exports), JobRow.queue == queue)
        .where(_SHORT_EPISODE if only_short else true())
        .order_by(last_served.scalar_subquery().nulls_first(), _due(JobRow))
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    claimed = session.execute(
        update(JobRow)
        .where(JobRow.id == first.scalar_subquery(), JobRow.status == "queued")
        .values(
            status="running",
            attempt=JobRow.attempt + 1,
            worker=worker,
            started_at=now(),
            lease_ends_at=now() + timedelta(seconds=lease_seconds),
        )
        .returning(JobRow.id, JobRow.attempt, JobRow.request_id, JobRow.kind)
    ).first()
    return Claim(*claimed) if claimed else None


def renew(session: Session, claim: Claim, lease_seconds: float) -> None:
    _update(session, claim, lease_ends_at=now() + timedelta(seconds=lease_seconds))


def advance(session: Session, claim: Claim, done: int, stage: StageName = "standard") -> None:
    """Record work that a later attempt will not have to repeat. An attempt that passes through a
    stage that the job has left behind makes no progress."""
    current = JobRow.stage == stage
    crashes, outages = (
        case((current & (JobRow.done < done), 0), else_=n) for n in (JobRow.crashes, JobRow.outages)
    )
    count = case((current, done), else_=JobRow.done)
    _update(session, claim, done=count, crashes=crashes, outages=outages)


def enter_stage(session: Session, claim: Claim, stage: StageName) -> None:
    """Start counting the images of one of the model's stages, unless the job is in it already."""
    current = JobRow.stage == stage
    done, download = case((current, JobRow.done), else_=0), case((current, JobRow.download))
    _update(session, claim, stage=stage, done=done, download=download)


def expect(session: Session, claim: Claim, done: int, total: int, allowed_seconds: float) -> None:
    """Update the total of a job that has found new work. With much left, it is due as a new job
    is."""
    due = {"due_at": now() + timedelta(seconds=total - done)} if total - done > SHORT_JOB else {}
    _update(session, claim, done=done, total=total, allowed_seconds=allowed_seconds, **due)


def note_download(session: Session, claim: Claim, stage: StageName, share: float) -> None:
    """The share never falls, though the job may go to a worker that has less of the encoder."""
    enter_stage(session, claim, stage)
    _update(session, claim, download=case((JobRow.download > share, JobRow.download), else_=share))


def end_download(session: Session, claim: Claim, stage: StageName) -> None:
    _update(session, claim, download=case((JobRow.stage != stage, JobRow.download)))


def forgive_crashes(session: Session, claim: Claim) -> None:
    """Reset the counts of crashes and outages, for progress that `advance` cannot count."""
    _update(session, claim, crashes=0, outages=0)


def succeed(session: Session, claim: Claim) -> None:
    """Mark the job as succeeded. Call in the transaction that stores its result."""
    if not _end(session, _held(claim), "succeeded"):
        raise ClaimLostError


def fail(session: Session, claim: Claim, error: ServiceError) -> None:
    """A training job that has made its model only came back for another comparison. It keeps the
    error, and has succeeded as before."""
    made = select(TrainingRow).filter_by(id=claim.job_id)
    training = session.scalar(made.where(TrainingRow.model_version_id.is_not(None)))
    status: JobStatus = "succeeded" if training else "failed"
    if not _end(session, _held(claim), status, error.problem().model_dump()):
        raise ClaimLostError
    if training:
        training.progress = TrainingProgress.finished(training.job.total).model_dump()


def others_wait(session: Session, claim: Claim) -> bool:
    queue = session.scalar(select(JobRow.queue).where(JobRow.id == claim.job_id))
    ready = _is_ready(JobRow, exports=claim.is_export)
    queued = select(JobRow.id).where(ready, JobRow.queue == queue)
    return session.scalar(queued.limit(1)) is not None


def should_preempt(session: Session, claim: Claim, *, slice_is_over: bool) -> bool:
    """Whether a running job keeps another user's waiting, or one of its own user's that is due
    earlier. Until its slice is over, only a short job that is its user's next counts."""
    this = select(JobRow.queue, JobRow.user_id, _due(JobRow)).where(JobRow.id == claim.job_id)
    if (long_job := session.execute(this.where(_LEFT > SHORT_JOB)).first()) is None:
        return False
    queue, user_id, due_at = long_job
    others = select(JobRow.id).where(
        _is_ready(JobRow, exports=claim.is_export),
        JobRow.queue == queue,
        (JobRow.user_id != user_id) | (due_at > _due(JobRow)),
    )
    if not slice_is_over:
        ahead = aliased(JobRow)
        behind_another = exists().where(
            (ahead.user_id == JobRow.user_id) & (ahead.queue == queue),
            _is_ready(ahead, exports=claim.is_export),
            _due(ahead) < _due(JobRow),
        )
        others = others.where(_LEFT <= SHORT_JOB, ~behind_another)
    return session.scalar(others.limit(1)) is not None


def preempt(session: Session, claim: Claim) -> None:
    """Requeue a job between two slices. It keeps its place in its user's queue."""
    _update(session, claim, status="queued", published_at=_LONG_AGO, requeued_at=now())


def give_back(session: Session, claim: Claim) -> None:
    """Requeue a job that must wait, or whose worker is stopping: no crash."""
    _update(session, claim, status="queued", published_at=_LONG_AGO, requeued_at=now())
    _send_to_back(session, claim.job_id)


def back_off(
    session: Session, claim: Claim, error: ServiceError, tries: int | None, settings: Settings
) -> None:
    """Requeue a job that the database or the store has failed, with a pause that doubles. It fails
    with `error` if that has happened so many times without progress. With None it never does."""
    before = session.scalar(select(JobRow.outages).where(JobRow.id == claim.job_id)) or 0
    if tries and before + 1 >= tries:
        fail(session, claim, error)
        return
    lease = timedelta(seconds=settings.lease_seconds)
    pause = min(timedelta(seconds=settings.tick_seconds * 2**before), _LONGEST_PAUSE * lease)
    _update(
        session,
        claim,
        status="queued",
        outages=before + bool(tries),
        not_before=now() + pause,
        published_at=now() + pause - lease,  # So the sweeper wakes a worker for it just then.
    )
    _send_to_back(session, claim.job_id)


def crash(session: Session, claim: Claim) -> bool:
    """Requeue a job whose worker or GPU died on it, or fail it if that keeps happening. Returns
    whether it was requeued."""
    crashes = session.scalar(select(JobRow.crashes).where(JobRow.id == claim.job_id)) or 0
    if crashes + 1 < MAX_CRASHES:
        _update(session, claim, crashes=crashes + 1)
        give_back(session, claim)
        return True
    detail = (
        f"A worker died {MAX_CRASHES} times on this job without making progress. It may be "
        "short of memory: try smaller images, or ask whoever runs the service."
    )
    fail(session, claim, ServiceError("worker_crashed", detail))
    return False


def cancel(session: Session, job_id: str, status: JobStatus = "cancelled") -> None:
    """Does nothing to a job that has ended."""
    _end(session, (JobRow.id == job_id) & JobRow.status.in_(UNFINISHED), status)


def requeue(session: Session, job_id: str, ended: Sequence[str] = ("cancelled", "failed")) -> None:
    """Give a job that has ended in one of these ways a fresh start. Does nothing to any other."""
    this = update(JobRow).where(JobRow.id == job_id, JobRow.status.in_(ended))
    fresh = this.values(
        status="queued",
        crashes=0,
        outages=0,
        error=None,
        finished_at=None,
        published_at=now(),
        requeued_at=now(),
    )
    if session.scalar(fresh.returning(JobRow.id)):
        _send_to_back(session, job_id)


def sweep(session: Session, lease_seconds: float) -> list[Queue]:
    """Recover the jobs of dead workers and of lost messages. Returns the queues to wake."""
    running = select(JobRow).where(JobRow.status == "running").with_for_update(skip_locked=True)
    wake = [Queue(job.queue) for job in session.scalars(running).all() if _recover(session, job)]
    stale = (
        select(JobRow)
        .where(JobRow.status == "queued")
        .where(JobRow.published_at < now() - timedelta(seconds=lease_seconds))
        .order_by(JobRow.published_at)
        .limit(_REPUBLISHED_A_SWEEP)
        .with_for_update(skip_locked=True)
    )
    for job in session.scalars(stale).all():
        job.published_at = now()
        wake.append(Queue(job.queue))
    return wake


def _recover(session: Session, job: JobRow) -> bool:
    """Fail or requeue a running job if it needs it. Returns whether it was requeued."""
    assert job.started_at is not None
    assert job.lease_ends_at is not None
    claim = Claim(job.id, job.attempt)
    if job.lease_ends_at < now():
        log.warning("Job %s lost its worker %s", job.id, job.worker)
        requeued = crash(session, claim)
        job.published_at = now()  # The caller wakes a worker.
        return requeued
    if now() - job.started_at > timedelta(seconds=job.allowed_seconds):
        detail = (
            f"The job was stopped after {job.allowed_seconds:.0f} seconds "
            "(HARDSHOT_DEADLINE_SECONDS). Upload or resume it: the work done so far is kept."
        )
        fail(session, claim, ServiceError("deadline_exceeded", detail))
    return False


def _unfinished(user_id: int, queue: str) -> ColumnElement[bool]:
    return (JobRow.user_id == user_id) & (JobRow.queue == queue) & JobRow.status.in_(UNFINISHED)


def _is_ready(job: type[JobRow], *, exports: bool = False) -> ColumnElement[bool]:
    """Exports run in a process of their own, so they and the other jobs never wait for each
    other."""
    kind = job.kind == EXPORT if exports else job.kind.is_distinct_from(EXPORT)
    return (job.status == "queued") & kind & (job.not_before.is_(None) | (job.not_before <= now()))


def _due(job: type[JobRow]) -> ColumnElement[datetime]:
    return func.coalesce(job.due_at, job.created_at)


def _send_to_back(session: Session, job_id: str) -> None:
    """A retried job goes to the back of its user's queue, so one that cannot be done holds up no
    other."""
    job = session.get_one(JobRow, job_id)
    theirs = _unfinished(job.user_id, job.queue)
    last = session.scalars(select(func.max(_due(JobRow))).where(theirs)).one()
    job.due_at = last + timedelta.resolution


def _end(
    session: Session,
    which: ColumnElement[bool],
    status: JobStatus,
    error: dict[str, Any] | None = None,
) -> bool:
    """Every job ends here, with its event in the same transaction. Returns whether one did."""
    ending = update(JobRow).where(which).values(status=status, finished_at=now(), error=error)
    # An ended job counts the images of the first stage, which a later stage has all behind it.
    done = case((JobRow.stage == "standard", JobRow.done), else_=JobRow.total)
    ending = ending.values(stage="standard", done=done, download=None)
    job = session.execute(
        ending.returning(JobRow.id, JobRow.user_id, JobRow.queue, JobRow.kind)
    ).first()
    if job and (event := _EVENTS.get(job.kind or job.queue)):
        data = {"id": job.id, "status": status, "error": error}
        if job.kind == BATCH:
            data["classifier"] = session.scalar(
                select(ClassifierJobRow.classifier_id).filter_by(id=job.id)
            )
        outbox.emit(session, [job.user_id], event, data)
    return job is not None


def _held(claim: Claim) -> ColumnElement[bool]:
    return and_(
        JobRow.id == claim.job_id, JobRow.attempt == claim.attempt, JobRow.status == "running"
    )


def _update(session: Session, claim: Claim, **values: Any) -> None:
    ours = update(JobRow).where(_held(claim))
    if session.scalar(ours.values(**values).returning(JobRow.id)) is None:
        raise ClaimLostError
