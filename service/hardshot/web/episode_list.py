"""The list of episodes."""

from fastapi import APIRouter, Request, Response

from hardshot.actions.account import get_account
from hardshot.actions.episodes import records
from hardshot.db.paging import Paging
from hardshot.web.dependencies import CurrentUser, PageText, SignedInBackend
from hardshot.web.pages import render

router = APIRouter()

_EPISODES_A_PAGE = 25


@router.get("/")
def list_episodes(
    request: Request,
    backend: SignedInBackend,
    current_user: CurrentUser,
    everyone: bool = False,
    cursor: PageText = "",
) -> Response:
    wanted, paging = records.EpisodeFilter(mine=not everyone), Paging(_EPISODES_A_PAGE, cursor)
    page = records.list_episodes(backend, current_user, wanted, paging)
    return render(
        request,
        "episodes.html",
        page=page,
        everyone=everyone,
        cursor=cursor,
        account=get_account(backend, current_user),
    )
