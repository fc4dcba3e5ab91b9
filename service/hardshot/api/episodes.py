"""/v1/episodes: reading, updating and deleting them."""

import functools
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from hardshot.actions.auth import Caller
from hardshot.actions.episodes import records, search
from hardshot.actions.episodes.export import episode_json, predictions_csv
from hardshot.api.bodies import json_body, read_json
from hardshot.api.dependencies import (
    Id,
    Position,
    TheBackend,
    TheCaller,
    ThePaging,
    WaitSeconds,
)
from hardshot.api.downloads import CSV, JPEG, ForExcel, excel_download, private_jpeg
from hardshot.api.filters import Revisions, TheSelection
from hardshot.api.waiting import wait_for_job
from hardshot.schemas import Episode, EpisodeImage, EpisodeUpdate, Page, Status, episode_title
from hardshot.schemas.overview import Sort
from hardshot.storage.backend import Backend

router = APIRouter(prefix="/v1/episodes", tags=["episodes"])


@router.get("")
def list_episodes(
    backend: TheBackend,
    caller: TheCaller,
    paging: ThePaging,
    wanted: TheSelection,
    status: Literal[Status, "waiting"] | None = None,
    revisions: Revisions = True,
    sort: Sort = "newest",
) -> Page[Episode]:
    """Without predictions. `name` is a whole name, and `search` a part of one in any case."""
    wanted.latest = not revisions
    return search.page_of_episodes(backend, caller, wanted, status, sort, paging)


@router.get("/{episode_id}", response_model=Episode)
async def get_episode(
    request: Request,
    backend: TheBackend,
    caller: TheCaller,
    episode_id: Id,
    wait: WaitSeconds,
    predictions: bool = True,
) -> Response:
    return await answer_when_ended(
        request, backend, caller, episode_id, wait, predictions=predictions
    )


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
def delete_episode(
    backend: TheBackend, caller: TheCaller, episode_id: Id, revisions: bool = False
) -> None:
    """Delete an episode, and every image, thumbnail and embedding that nothing else uses. With
    `revisions`, its earlier and later revisions go too."""
    records.delete_episode(backend, caller, episode_id, revisions=revisions)


@router.get("/{episode_id}/predictions.csv", response_class=Response, responses=CSV)
def get_predictions_csv(
    backend: TheBackend, caller: TheCaller, episode_id: Id, excel: ForExcel = False
) -> Response:
    episode, predictions = records.get_episode(backend, caller, episode_id)
    learned = records.learned_queries(backend, caller, episode_id) if excel else {}
    table = predictions_csv(episode, predictions, learned)
    if excel:
        ending = f" (revision {episode.revision})" if episode.revision > 1 else ""
        return excel_download([table], episode_title(episode.name, episode.id), ending)
    headers = {"Content-Disposition": f'attachment; filename="predictions-{episode.id}.csv"'}
    return Response(table, headers=headers, media_type="text/csv")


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


@router.get("/{episode_id}/images/{position}/picture", response_class=Response, responses=JPEG)
def get_image_picture(
    backend: TheBackend, caller: TheCaller, episode_id: Id, position: Position
) -> Response:
    """The image, larger than its thumbnail and in its own proportions."""
    return private_jpeg(records.get_picture(backend, caller, episode_id, position))


@router.get("/{episode_id}/images/{position}/defect", response_class=Response, responses=JPEG)
def get_image_defect(
    backend: TheBackend, caller: TheCaller, episode_id: Id, position: Position
) -> Response:
    """A flagged query, the map of its defect and the nearest good part, side by side."""
    return private_jpeg(records.get_defect(backend, caller, episode_id, position))


async def answer_when_ended(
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
