"""/v1/episodes"""

import functools
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hardshot.actions.auth import Caller
from hardshot.actions.episodes import records, uploads
from hardshot.actions.episodes.export import episode_json, predictions_csv
from hardshot.api.bodies import is_json, json_body, read_json, read_upload, upload_body
from hardshot.api.dependencies import (
    Id,
    Position,
    Text,
    TheBackend,
    TheCaller,
    ThePaging,
    WaitSeconds,
)
from hardshot.api.downloads import JPEG, private_jpeg
from hardshot.api.waiting import wait_for_job
from hardshot.intake.files import Inheritance
from hardshot.schemas import Episode, EpisodeImage, EpisodeUpdate, Page, Revision, Status
from hardshot.storage.backend import Backend

router = APIRouter(prefix="/v1/episodes", tags=["episodes"])


def _upload_request(
    caller: TheCaller,
    model: Text = None,
    benchmark: Text = None,
    name: Text = None,
    allow_training: Annotated[
        bool | None,
        Query(
            description="Whether admins may train on its labelled images. The default is the "
            "account's, or for a revision its parent's."
        ),
    ] = None,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> uploads.UploadRequest:
    return uploads.UploadRequest(
        caller,
        model or None,
        benchmark or None,
        name or None,
        idempotency_key or None,
        allow_training,
    )


UploadParameters = Annotated[uploads.UploadRequest, Depends(_upload_request)]


@router.post("", status_code=201, response_model=Episode, openapi_extra=upload_body())
async def upload_episode(
    request: Request, backend: TheBackend, parameters: UploadParameters, wait: WaitSeconds
) -> Response:
    """Upload a zip of `support/<class>/…` and `query/<class>/…` or unlabelled `query/…`; or a form
    with that zip as `archive`, or with images in `support[<class>]`, `query[<class>]` and `query`.
    """
    episode_id = await _accept_upload(request, backend, parameters)
    return await _created(request, backend, parameters.caller, episode_id, wait)


@router.post(
    "/{episode_id}/revisions",
    status_code=201,
    response_model=Episode,
    openapi_extra=upload_body(Revision),
)
async def revise_episode(
    request: Request,
    backend: TheBackend,
    parameters: UploadParameters,
    episode_id: Id,
    wait: WaitSeconds,
    queries: Literal["replace", "append"] = "replace",
) -> Response:
    """A new episode from this one's images, name, model version and benchmark. The body is JSON
    changes, such as a finding's `fix`; or an upload, whose support is added and whose queries, if
    it has any, replace the old ones.
    """
    parent = await run_in_threadpool(uploads.read_parent, backend, parameters.caller, episode_id)
    parameters = replace(parameters, parent=parent)
    if is_json(request):
        changes, dispatcher = await read_json(request, Revision), request.app.state.dispatcher
        new = await run_in_threadpool(
            uploads.change_episode, backend, dispatcher, parameters, changes
        )
    else:
        inheritance = Inheritance(parent.images, append_queries=queries == "append")
        new = await _accept_upload(request, backend, parameters, inheritance)
    return await _created(request, backend, parameters.caller, new, wait)


@router.get("")
def list_episodes(
    backend: TheBackend,
    caller: TheCaller,
    paging: ThePaging,
    name: Text = None,
    status: Status | None = None,
    model: Text = None,
    mine: Annotated[bool, Query(description="For an admin: only their own.")] = False,
) -> Page[Episode]:
    """Newest first, without predictions."""
    wanted = records.EpisodeFilter(name, status, model, mine)
    return records.list_episodes(backend, caller, wanted, paging)


@router.get("/{episode_id}", response_model=Episode)
async def get_episode(
    request: Request,
    backend: TheBackend,
    caller: TheCaller,
    episode_id: Id,
    wait: WaitSeconds,
    predictions: bool = True,
) -> Response:
    return await _wait_for(request, backend, caller, episode_id, wait, predictions=predictions)


@router.patch("/{episode_id}", openapi_extra=json_body(EpisodeUpdate))
async def update_episode(
    request: Request, backend: TheBackend, caller: TheCaller, episode_id: Id
) -> Episode:
    """Rename or keep an episode, or give or withdraw consent. Withdrawing takes its images out of
    every data set, and marks the models that were trained on them.
    """
    changes = await read_json(request, EpisodeUpdate)
    return await run_in_threadpool(records.update_episode, backend, caller, episode_id, changes)


@router.delete("/{episode_id}", status_code=204)
def delete_episode(backend: TheBackend, caller: TheCaller, episode_id: Id) -> None:
    """Also deletes every image, thumbnail and embedding that no other episode uses."""
    records.delete_episode(backend, caller, episode_id)


@router.get(
    "/{episode_id}/predictions.csv",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
)
def get_predictions_csv(backend: TheBackend, caller: TheCaller, episode_id: Id) -> Response:
    episode, predictions = records.get_episode(backend, caller, episode_id)
    headers = {"Content-Disposition": f'attachment; filename="predictions-{episode.id}.csv"'}
    return Response(predictions_csv(episode, predictions), headers=headers, media_type="text/csv")


@router.get("/{episode_id}/images")
def list_images(
    backend: TheBackend, caller: TheCaller, episode_id: Id, paging: ThePaging
) -> Page[EpisodeImage]:
    return records.list_images(backend, caller, episode_id, paging)


@router.get("/{episode_id}/images/{position}/thumbnail", response_class=Response, responses=JPEG)
def get_thumbnail(
    backend: TheBackend, caller: TheCaller, episode_id: Id, position: Position
) -> Response:
    return private_jpeg(records.get_thumbnail(backend, caller, episode_id, position))


async def _accept_upload(
    request: Request,
    backend: Backend,
    parameters: uploads.UploadRequest,
    parent: Inheritance | None = None,
) -> str:
    choice = await run_in_threadpool(uploads.admit, backend, parameters)
    async with read_upload(request, backend.settings, parent) as manifest:
        return await run_in_threadpool(
            uploads.create_episode,
            backend,
            request.app.state.dispatcher,
            parameters,
            choice,
            manifest,
        )


async def _created(
    request: Request, backend: Backend, caller: Caller, episode_id: str, wait: float
) -> Response:
    response = await _wait_for(request, backend, caller, episode_id, wait, predictions=True)
    response.status_code, response.headers["Location"] = 201, f"{router.prefix}/{episode_id}"
    return response


async def _wait_for(
    request: Request,
    backend: Backend,
    caller: Caller,
    episode_id: str,
    seconds: float,
    *,
    predictions: bool,
) -> Response:
    read = functools.partial(records.get_episode, backend, caller, episode_id)
    episode, stored = await wait_for_job(
        request, episode_id, seconds, read, lambda r: r[0].finished
    )
    content = (
        await run_in_threadpool(episode_json, episode, stored)
        if predictions
        else episode.model_dump_json()
    )
    return Response(content, media_type="application/json")
