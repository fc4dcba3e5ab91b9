"""Classifying one image at once, or many by a job."""

import asyncio
import contextlib
import functools
from datetime import timedelta
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hardshot.actions.classifiers import jobs
from hardshot.actions.classifiers.access import Access, check_ready
from hardshot.actions.episodes.uploads import stored_range
from hardshot.api.bodies import image_body, read_image, read_upload, upload_body
from hardshot.api.classifiers.dependencies import ONE, PREFIX, PredictAccess, TheAccess, wait_until
from hardshot.api.dependencies import MAX_WAIT_SECONDS, Id, Text, WaitSeconds, turn_of
from hardshot.api.upload_options import DRY_RUN, DepthParameter, DryRun, TheOptions, shown
from hardshot.db.tables import new_id, now
from hardshot.errors import ServiceError, UnavailableError
from hardshot.intake.single import on_scale
from hardshot.jobs.dispatch import Dispatcher
from hardshot.jobs.predictions import PredictRequest, PredictResponse, no_worker
from hardshot.process.logs import request_id
from hardshot.schemas.classifiers import Answer, Batch
from hardshot.schemas.uploads import Reading

router = APIRouter(prefix=ONE)

_PATIENCE = timedelta(seconds=MAX_WAIT_SECONDS)
_SECONDS_BETWEEN_CHECKS = 0.5
_SMALL_IMAGE_BYTES = 500_000


@router.post("/predict", openapi_extra=image_body())
async def predict(
    request: Request,
    access: PredictAccess,
    store: Annotated[bool, Query(description="If false, nothing of it is kept.")] = True,
    file: Text = None,
    depth: DepthParameter = None,
) -> Answer:
    """One image: the body itself, a field of a form, or `image` in JSON. It may be in base64."""
    classifier_id, sample_range = await run_in_threadpool(_ready, access)
    image = await read_image(request, access.backend.settings, file)
    if image.needs_range:
        image = await run_in_threadpool(
            on_scale, image, access.backend.settings, depth, sample_range
        )
    sent = PredictRequest(
        id=new_id(),
        classifier_id=classifier_id,
        file=image.file,
        image=image.content,
        store=store,
        expires_at=now() + _PATIENCE,
        request_id=request_id(),
    )
    is_small = len(image.content) <= _SMALL_IMAGE_BYTES  # A user may have few others in memory.
    turn = turn_of(request)
    async with turn.waiting() if is_small else contextlib.nullcontext(), turn.predicting():
        response = await _ask(access.dispatcher, sent)
    if response.has_work:
        access.wake()
    if response.problem:
        raise ServiceError.of(response.problem)
    assert response.answer is not None
    return response.answer.model_copy(update={"warnings": image.warnings})


@router.post(
    "/samples",
    status_code=201,
    response_model=Batch,
    responses=DRY_RUN,
    openapi_extra=upload_body(),
)
async def upload_samples(
    request: Request,
    response: Response,
    access: TheAccess,
    wait: WaitSeconds,
    options: TheOptions,
    dry_run: DryRun = False,
    test: Annotated[
        bool, Query(description="Whether its labelled images join the test set.")
    ] = False,
) -> Batch | Response:
    """Many images, as for an episode's revision. Those in `support/<class>/`, in a folder that is
    named after a class, or in a label table are learned, unless they are under `test/`. The
    others are classified.
    """
    before, normal = await run_in_threadpool(jobs.admit_batch, access)
    upload = read_upload(request, access.backend.settings, options, lambda: before, normal)
    async with upload as manifest:
        made = await run_in_threadpool(
            jobs.start_batch, access, before, manifest, dry_run=dry_run, test=test
        )
    if isinstance(made, Reading):
        return shown(made)
    response.headers["Location"] = f"{PREFIX}/{quote(access.named)}/batches/{made}"
    return await get_batch(request, access, made, wait)


@router.get("/batches/{batch_id}")
async def get_batch(request: Request, access: TheAccess, batch_id: Id, wait: WaitSeconds) -> Batch:
    ended = functools.partial(jobs.has_ended, job_id=batch_id)
    await wait_until(request, access, wait, ended, batch_id)
    return await run_in_threadpool(jobs.get_batch, access, batch_id)


def _ready(access: Access) -> tuple[str, tuple[float, float] | None]:
    with access.reading("predict") as (_, row):
        check_ready(row)
        return row.id, stored_range(row.sample_range)


async def _ask(dispatcher: Dispatcher, sent: PredictRequest) -> PredictResponse:
    with dispatcher.waiters.watching(sent.id) as replied:
        is_alive = await run_in_threadpool(dispatcher.ask, sent)
        while now() < sent.expires_at:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(replied.wait(), _SECONDS_BETWEEN_CHECKS)
                return PredictResponse.model_validate_json(replied.message)
            if not await run_in_threadpool(is_alive):
                raise no_worker()
    detail = f"No predict worker answered within {_PATIENCE.seconds} seconds. Try again."
    raise UnavailableError("predict_timeout", detail)
