"""The workers that have shown signs of life."""

from datetime import timedelta

from sqlalchemy import select

from hardshot.actions.paging import Paging, page_of
from hardshot.core.backend import Backend
from hardshot.core.tables import WorkerRow, now
from hardshot.schemas import Page
from hardshot.schemas.admin import Worker


def list_workers(backend: Backend, paging: Paging) -> Page[Worker]:
    lately = now() - timedelta(seconds=backend.settings.lease_seconds)

    def render(row: WorkerRow) -> Worker:
        return Worker(
            name=row.name,
            queue=row.queue,
            device=row.device,
            last_seen=row.seen_at,
            alive=row.seen_at > lately,
        )

    with backend.db.read() as session:
        return page_of(session, select(WorkerRow), (WorkerRow.name,), paging, render)
