"""The state of the queues and the workers."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select

from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import UNFINISHED, JobRow, WorkerRow, now
from hardshot.jobs.kinds import Queue
from hardshot.schemas import Page
from hardshot.schemas.admin import Worker
from hardshot.storage.backend import Backend


@dataclass(frozen=True)
class QueueState:
    queue: Queue
    queued: int
    running: int
    workers: int
    oldest: datetime | None
    """When the job that has waited longest was accepted, gave way or was queued again."""


def queue_states(backend: Backend) -> dict[Queue, QueueState]:
    queued = JobRow.status == "queued"
    unfinished = select(
        func.count().filter(queued),
        func.count().filter(~queued),
        func.min(func.coalesce(JobRow.gave_way_at, JobRow.created_at)).filter(queued),
    ).where(JobRow.status.in_(UNFINISHED))
    alive = select(func.count()).where(WorkerRow.seen_at > _lately(backend))
    states = {}
    with backend.db.read() as session:
        for queue in Queue:
            waiting, running, oldest = session.execute(
                unfinished.where(JobRow.queue == queue)
            ).one()
            workers = session.scalars(alive.where(WorkerRow.queue == queue)).one()
            states[queue] = QueueState(queue, waiting, running, workers, oldest)
    return states


def is_alive_on(backend: Backend, host: str, queue: Queue) -> bool:
    here = select(WorkerRow.name).where(WorkerRow.name.startswith(f"{host}:", autoescape=True))
    with backend.db.read() as session:
        alive = here.where(WorkerRow.queue == queue, WorkerRow.seen_at > _lately(backend))
        return session.scalar(alive) is not None


def _lately(backend: Backend) -> datetime:
    return now() - timedelta(seconds=backend.settings.lease_seconds)


def list_workers(backend: Backend, paging: Paging) -> Page[Worker]:
    lately = _lately(backend)

    def render(row: WorkerRow) -> Worker:
        return Worker(
            name=row.name,
            queue=row.queue,
            device=row.device,
            runtime=row.runtime,
            last_seen=row.seen_at,
            alive=row.seen_at > lately,
        )

    with backend.db.read() as session:
        return page_of(session, select(WorkerRow), (WorkerRow.name,), paging, render)
