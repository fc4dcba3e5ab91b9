"""/v1/admin: data sets, training jobs and promotion."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hardshot.actions.models import promotion
from hardshot.actions.training import datasets, jobs
from hardshot.api.bodies import dataset_body, json_body, read_dataset, read_json
from hardshot.api.dependencies import Id, TheBackend, TheCaller, ThePaging, require_admin
from hardshot.schemas import PRINTABLE, ModelVersion, Page
from hardshot.schemas.admin import Dataset, Promotion, TrainingJob, TrainingRequest

router = APIRouter(prefix="/v1/admin", tags=["training"], dependencies=[Depends(require_admin)])


@router.post("/datasets", status_code=201, openapi_extra=dataset_body())
async def upload_dataset(
    request: Request, backend: TheBackend, name: Annotated[str, Query(pattern=PRINTABLE)]
) -> Dataset:
    """Upload a zip of class folders, perhaps within train, val and test or with a split.json."""
    await run_in_threadpool(datasets.admit_dataset, backend, name)
    async with read_dataset(request, backend.settings) as content:
        return await run_in_threadpool(datasets.create_dataset, backend, name, content)


@router.get("/datasets")
def list_datasets(backend: TheBackend, paging: ThePaging) -> Page[Dataset]:
    return datasets.list_datasets(backend, paging)


@router.delete("/datasets/{name}", status_code=204)
def delete_dataset(backend: TheBackend, name: Id) -> None:
    datasets.delete_dataset(backend, name)


@router.post("/training-jobs", status_code=201, openapi_extra=json_body(TrainingRequest))
async def start_training(
    request: Request, response: Response, backend: TheBackend, caller: TheCaller
) -> TrainingJob:
    parameters, dispatcher = await read_json(request, TrainingRequest), request.app.state.dispatcher
    job_id = await run_in_threadpool(jobs.start_training, backend, dispatcher, caller, parameters)
    response.headers["Location"] = f"{router.prefix}/training-jobs/{job_id}"
    return await run_in_threadpool(jobs.get_training, backend, job_id)


@router.get("/training-jobs")
def list_training_jobs(backend: TheBackend, paging: ThePaging) -> Page[TrainingJob]:
    """Newest first, without the tracked episodes."""
    return jobs.list_training(backend, paging)


@router.get("/training-jobs/{job_id}")
def get_training_job(
    backend: TheBackend,
    job_id: Id,
    alpha: Annotated[
        float, Query(gt=0, le=1, description="The fall in accuracy that counts as forgetting.")
    ] = jobs.USUAL_ALPHA,
) -> TrainingJob:
    return jobs.get_training(backend, job_id, alpha)


@router.post("/training-jobs/{job_id}/cancel")
def cancel_training_job(backend: TheBackend, job_id: Id) -> TrainingJob:
    jobs.cancel_training(backend, job_id)
    return jobs.get_training(backend, job_id)


@router.post("/training-jobs/{job_id}/resume")
def resume_training_job(request: Request, backend: TheBackend, job_id: Id) -> TrainingJob:
    """Go on with a cancelled or failed job, from its checkpoint."""
    jobs.resume_training(backend, request.app.state.dispatcher, job_id)
    return jobs.get_training(backend, job_id)


@router.post("/models/{name}/versions/{version}/promote", openapi_extra=json_body(Promotion))
async def promote_model(
    request: Request, backend: TheBackend, name: Id, version: Annotated[int, Path(ge=0, lt=10**9)]
) -> ModelVersion:
    """Make `model=NAME` mean this version. Promoting an earlier one rolls back."""
    parameters = await read_json(request, Promotion)
    return await run_in_threadpool(promotion.promote, backend, name, version, parameters)
