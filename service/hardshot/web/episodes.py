"""The pages of episodes: a new one, and one in full."""

import functools
import math
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from hardshot.actions.account import get_account
from hardshot.actions.auth import Caller
from hardshot.actions.episodes import records
from hardshot.actions.episodes.details import EpisodeDetail, get_details
from hardshot.actions.models import registry
from hardshot.actions.monitoring import queue_states
from hardshot.actions.tasks.records import id_of_task
from hardshot.jobs.kinds import Queue
from hardshot.schemas import ModelVersion
from hardshot.storage.backend import Backend
from hardshot.web import gallery
from hardshot.web.dependencies import CurrentUser, Id, PageText, SignedInBackend
from hardshot.web.pages import HEADERS, every, render
from hardshot_models.spec import charts

router = APIRouter()


@router.get("/new")
def new_episode(request: Request, backend: SignedInBackend, current_user: CurrentUser) -> Response:
    models, account = model_choices(backend, current_user), get_account(backend, current_user)
    days = backend.settings.retention_days
    return render(request, "upload.html", parent=None, models=models, account=account, days=days)


@router.get("/episodes/{episode_id}/add")
def add_images(
    request: Request, backend: SignedInBackend, current_user: CurrentUser, episode_id: Id
) -> Response:
    parent, _ = records.get_episode(backend, current_user, episode_id)
    return render(request, "upload.html", parent=parent)


@router.get("/episodes/{episode_id}/summary")
def summarise(backend: SignedInBackend, current_user: CurrentUser, episode_id: Id) -> Response:
    """What a script needs to revise an episode, of whose images its page shows only some."""
    details = get_details(backend, current_user, episode_id)
    result = details.episode.result
    predicted = {each.file: each.label for each in (result and result.predictions) or []}
    images = [
        {"file": i.file, "role": i.role, "label": i.label, "predicted": predicted.get(i.file)}
        for i in details.images
    ]
    newer = details.newer and {"id": details.newer.id, "number": details.newer.number}
    return JSONResponse({"images": images, "newer": newer}, headers=HEADERS)


@router.get("/episodes/{episode_id}")
def show_episode(
    request: Request,
    backend: SignedInBackend,
    current_user: CurrentUser,
    episode_id: Id,
    show: gallery.Show = "all",
    only: PageText = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    details = get_details(backend, current_user, episode_id)
    episode = details.episode
    shared = {
        "details": details,
        "episode": episode,
        "task_id": id_of_task(backend, episode.id),
        "models": model_choices(backend, current_user),
    }
    if episode.result is None:
        queue = queue_states(backend)[Queue.EVALUATE]
        return render(request, "episode/no_result.html", 200, queue=queue, **shared)
    predictions, answers = episode.result.predictions or [], episode.answers(episode.classes)
    return render(
        request,
        "episode/result.html",
        200,
        result=episode.result,
        reference=None if episode.normal else _reference_figure(details),
        by_file={image.file: image for image in details.images},
        gallery=gallery.arrange(
            answers, details.images, predictions, show, only or None, page, episode.normal
        ),
        confusion=gallery.confusion(answers, predictions),
        show=show,
        only=only,
        page=page,
        **shared,
    )


def model_choices(backend: Backend, caller: Caller) -> list[ModelVersion]:
    """The promoted versions."""
    listed = every(functools.partial(registry.list_models, backend, caller))
    return [each for each in listed if each.promoted]


def _reference_figure(details: EpisodeDetail) -> charts.Figure:
    assert details.episode.result is not None
    (hardness, _), ways = details.episode.result.ranked, len(details.episode.classes)
    as_ranked = hardness.loss * math.log(hardness.reference.ways) / math.log(ways)
    return charts.losses_with_one_marked(details.reference_losses, as_ranked, "This episode")
