"""The state of the queues and the workers, for admins and for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import UNFINISHED, JobRow, ScoreRow, WorkerRow, now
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


_MINUTES = 15
_QUANTILES = (0.1, 0.5, 0.9, 0.99)


class ServiceState(Collector):
    """It is read from the database, so every API process reports the same."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        yield from self._recent_episodes()

    def _queues(self) -> Iterator[Metric]:
        jobs = gauge("jobs", "Jobs that have not ended.", "queue", "status")
        age = gauge("queue_age_seconds", "How long the oldest waiting job has waited.", "queue")
        workers = gauge("workers", "Workers that were seen within a lease's time.", "queue")
        for queue, state in queue_states(self._backend).items():
            jobs.add_metric([queue, "queued"], state.queued)
            jobs.add_metric([queue, "running"], state.running)
            age.add_metric([queue], (now() - state.oldest).total_seconds() if state.oldest else 0)
            workers.add_metric([queue], state.workers)
        yield from (jobs, age, workers)

    def _recent_episodes(self) -> Iterator[Metric]:
        recent = (
            select(JobRow.status, JobRow.created_at, JobRow.finished_at, ScoreRow.percentile)
            .outerjoin(ScoreRow, ScoreRow.episode_id == JobRow.id)
            .where(JobRow.finished_at > now() - timedelta(minutes=_MINUTES))
            .where(JobRow.queue == Queue.EVALUATE, JobRow.kind.is_(None))
        )
        with self._backend.db.read() as session:
            rows = session.execute(recent).all()
        counts = Counter(row.status for row in rows)
        ended = gauge(
            "recent_episodes", f"Those that ended in the last {_MINUTES} minutes.", "status"
        )
        for status in ("succeeded", "failed"):
            ended.add_metric([status], counts[status])
        yield ended
        scored = [row for row in rows if row.percentile is not None]
        seconds = [(row.finished_at - row.created_at).total_seconds() for row in scored]
        yield _spread("recent_episode_seconds", "Their time from upload to result.", seconds)
        percentiles = [row.percentile for row in scored]
        yield _spread("recent_episode_percentile", "Their hardness, from 0 to 100.", percentiles)


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"hardshot_{name}", meaning, labels=labels)


def _spread(name: str, meaning: str, values: Sequence[float]) -> Metric:
    spread = gauge(name, meaning, "quantile")
    for quantile in _QUANTILES if values else ():
        spread.add_metric([str(quantile)], float(np.quantile(values, quantile)))
    return spread
