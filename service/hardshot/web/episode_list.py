"""The list of episodes."""

from fastapi import APIRouter, Request, Response

from hardshot.actions.account import get_account
from hardshot.actions.episodes import search
from hardshot.web.dependencies import CurrentUser, SignedInBackend
from hardshot.web.filters import TheFilters
from hardshot.web.pages import render, viewer_zone

router = APIRouter()

_EPISODES_A_PAGE = 25


@router.get("/")
def list_episodes(
    request: Request, backend: SignedInBackend, current_user: CurrentUser, filters: TheFilters
) -> Response:
    if current_user.admin and not (filters.everyone or filters.user):
        filters.user = current_user.name
    wanted = filters.selection(current_user, viewer_zone(request))
    positions = range((filters.page - 1) * _EPISODES_A_PAGE, filters.page * _EPISODES_A_PAGE)
    episodes, counts = search.find_episodes(
        backend, current_user, wanted, filters.status, filters.sort or "newest", positions
    )
    return render(
        request,
        "episodes.html",
        episodes=episodes,
        counts=counts,
        positions=positions,
        filters=filters,
        choices=search.get_choices(backend, current_user),
        account=get_account(backend, current_user),
    )
