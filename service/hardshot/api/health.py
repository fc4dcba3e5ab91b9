"""Probes for whatever supervises the service. They need no key."""

from fastapi import APIRouter
from sqlalchemy import select

from hardshot.api.dependencies import TheBackend

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def ready(backend: TheBackend) -> dict[str, str]:
    """Whether the database answers. Uploads are accepted even while the broker is down."""
    with backend.db.read() as session:
        session.execute(select(1))
    return {"status": "ok"}
