"""/v1/episodes/{id}/explanations"""

import functools

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from hardshot.actions.episodes import explanations
from hardshot.api.bodies import json_body, read_json
from hardshot.api.dependencies import Id, Position, TheBackend, TheCaller, WaitSeconds
from hardshot.api.downloads import JPEG, private_jpeg
from hardshot.api.waiting import wait_for_job
from hardshot.db.tables import UNFINISHED
from hardshot.schemas.explanations import Explanation, ExplanationRequest

router = APIRouter(prefix="/v1/episodes/{episode_id}/explanations", tags=["episodes"])


@router.post("", openapi_extra=json_body(ExplanationRequest))
async def explain_query(
    request: Request, backend: TheBackend, caller: TheCaller, episode_id: Id, wait: WaitSeconds
) -> Explanation:
    """Have a worker make a query's heat map. Asking again gives the same one, unless it failed."""
    wanted, dispatcher = await read_json(request, ExplanationRequest), request.app.state.dispatcher
    position = await run_in_threadpool(
        explanations.request_explanation, backend, dispatcher, caller, episode_id, wanted.file
    )
    return await get_explanation(request, backend, caller, episode_id, position, wait)


@router.get("/{position}")
async def get_explanation(
    request: Request,
    backend: TheBackend,
    caller: TheCaller,
    episode_id: Id,
    position: Position,
    wait: WaitSeconds,
) -> Explanation:
    which = (caller, episode_id, position)
    read = functools.partial(explanations.get_job, backend, request.app.state.dispatcher, *which)
    job = await run_in_threadpool(read)
    await wait_for_job(request, job.id, wait, read, lambda job: job.status not in UNFINISHED)
    return await run_in_threadpool(explanations.get_explanation, backend, *which)


@router.get("/{position}/{which}", response_class=Response, responses=JPEG)
def get_explanation_picture(
    backend: TheBackend,
    caller: TheCaller,
    episode_id: Id,
    position: Position,
    which: explanations.Picture,
) -> Response:
    """The query enlarged, either plain or under its heat map."""
    return private_jpeg(explanations.get_picture(backend, caller, episode_id, position, which))
