"""The state of the service, for Prometheus."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from hardshot.actions.health import get_health
from hardshot.actions.monitoring import queue_states
from hardshot.db.scores import ScoreRow
from hardshot.db.tables import JobRow, now
from hardshot.db.tasks import TaskRow
from hardshot.errors import StorageError
from hardshot.jobs.dispatch import Dispatcher
from hardshot.jobs.kinds import Queue
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot.storage.tasks import ACTIVE_FOR

_MINUTES = 15
_QUANTILES = (0.1, 0.5, 0.9, 0.99)


class ServiceState(Collector):
    """Prometheus metrics. All but health come from the database, so every API process agrees."""

    def __init__(self, backend: Backend, dispatcher: Dispatcher) -> None:
        self._backend, self._dispatcher = backend, dispatcher

    def collect(self) -> Iterator[Metric]:
        yield from self._health()
        yield from self._queues()
        yield from self._recent_episodes()
        yield self._tasks()

    def _tasks(self) -> Metric:
        active = select(TaskRow.trend, func.count()).where(TaskRow.active_at > now() - ACTIVE_FOR)
        with self._backend.db.read() as session:
            counts = dict(session.execute(active.group_by(TaskRow.trend)).all())
        tasks = gauge("tasks", f"Those used in the last {ACTIVE_FOR.days} days.", "trend")
        for trend in ("better", "worse", "steady", None):
            tasks.add_metric([trend or "unknown"], counts.get(trend, 0))
        return tasks

    def _health(self) -> Iterator[Metric]:
        health = get_health(self._backend, self._dispatcher)
        failing = gauge("check_failing", "1 while one of the checks of /readyz fails.", "check")
        for check, fault in (health.vital | health.other).items():
            failing.add_metric([check], fault is not None)
        undeleted = gauge("undeleted_files", "Deleted files that the store still has.")
        undeleted.add_metric([], references.count_undeleted(self._backend))
        spare = gauge("store_spare_bytes", "What uploads may still take, in a folder store.")
        with contextlib.suppress(StorageError, OSError):
            if (room := self._backend.blobs.spare_bytes()) is not None:
                spare.add_metric([], max(room, 0))
        yield from (failing, undeleted, spare)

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
        done = [row for row in rows if row.status == "succeeded"]
        seconds = [(row.finished_at - row.created_at).total_seconds() for row in done]
        yield _spread("recent_episode_seconds", "Their time from upload to result.", seconds)
        percentiles = [row.percentile for row in done if row.percentile is not None]
        yield _spread("recent_episode_percentile", "Their hardness, from 0 to 100.", percentiles)


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"hardshot_{name}", meaning, labels=labels)


def _spread(name: str, meaning: str, values: Sequence[float]) -> Metric:
    spread = gauge(name, meaning, "quantile")
    for quantile in _QUANTILES if values else ():
        spread.add_metric([str(quantile)], float(np.quantile(values, quantile)))
    return spread
