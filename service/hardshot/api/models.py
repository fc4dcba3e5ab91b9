"""/v1/models"""

from fastapi import APIRouter

from hardshot.actions.models import registry
from hardshot.api.dependencies import TheBackend, TheCaller, ThePaging
from hardshot.schemas import ModelVersion, Page

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.get("")
def list_models(backend: TheBackend, caller: TheCaller, paging: ThePaging) -> Page[ModelVersion]:
    """Every version of every model, by name. One that a job made is for admins until promoted."""
    return registry.list_models(backend, caller, paging)
