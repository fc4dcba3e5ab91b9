"""Probes and metrics, for whatever supervises the service."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest

from hardshot.actions.classifiers.progress import ClassifierMetrics
from hardshot.actions.health import get_health
from hardshot.actions.metrics import ServiceState
from hardshot.api.dependencies import TheBackend, TheCaller
from hardshot.errors import UnavailableError

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def ready(request: Request, backend: TheBackend) -> dict[str, str]:
    """503 unless the database and the file store take writes, the broker answers and the default
    model has its files. With a lesser fault, the status is `degraded`, and the fault is named."""
    health = get_health(backend, request.app.state.dispatcher)
    if faults := list(filter(None, health.vital.values())):
        raise UnavailableError(faults[0].code, " ".join(dict.fromkeys(f.detail for f in faults)))
    lesser = {check: fault.detail for check, fault in health.other.items() if fault}
    return {"status": "degraded" if lesser else "ok"} | lesser


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request, backend: TheBackend, caller: TheCaller) -> Response:
    """For Prometheus. Any key will do, since they name only the classifiers that it can see."""
    state = ServiceState(backend, request.app.state.dispatcher)
    content = b"".join(map(generate_latest, (state, ClassifierMetrics(backend, caller), REGISTRY)))
    return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)
