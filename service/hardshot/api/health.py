"""Probes and metrics, for whatever supervises the service."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest
from sqlalchemy import select

from hardshot.actions.classifiers.progress import ClassifierMetrics
from hardshot.actions.metrics import ServiceState
from hardshot.api.dependencies import TheBackend, TheCaller

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def ready(backend: TheBackend) -> dict[str, str]:
    """Whether the database and the file store answer. Uploads do not need the broker."""
    with backend.db.read() as session:
        session.execute(select(1))
    backend.blobs.check()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(backend: TheBackend, caller: TheCaller) -> Response:
    """For Prometheus. Any key will do, since they name only the classifiers that it can see."""
    collectors = (ServiceState(backend), ClassifierMetrics(backend, caller), REGISTRY)
    content = b"".join(map(generate_latest, collectors))
    return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)
