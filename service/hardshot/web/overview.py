"""The hardness overview."""

import functools
from datetime import date, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from hardshot.actions.episodes.overview import Overview, get_overview, user_name
from hardshot.actions.models.registry import list_models
from hardshot.actions.training.from_episodes import count_supply
from hardshot.errors import NotFoundError
from hardshot.schemas import Name
from hardshot.schemas.admin import EpisodeSelection
from hardshot.schemas.links import link
from hardshot.web.dependencies import CurrentUser, SignedInBackend
from hardshot.web.pages import every, render
from hardshot_models.spec.charts import Axis, Figure, bars, figure, guide, line, points

router = APIRouter()

_DAY = timedelta(days=1)


class Filters(BaseModel):
    min_percentile: int | None = Field(default=None, ge=0, le=100)
    name: Name | None = None
    model: Name | None = None
    shape: str | None = Field(default=None, pattern=r"^[0-9]{1,6}x[0-9]{1,6}$")
    since: date | None = None
    until: date | None = None
    user: int | None = Field(default=None, ge=1, lt=2**31)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in fields.items() if value}

    def wanted(self, user: str | None) -> EpisodeSelection:
        fields = self.model_dump() | {"shape": self.shape and self.shape.split("x"), "user": user}
        return EpisodeSelection.model_validate(fields)


@router.get("/hardness")
def show_overview(
    request: Request,
    backend: SignedInBackend,
    current_user: CurrentUser,
    filters: Annotated[Filters, Query()],
) -> Response:
    user = user_name(backend, filters.user) if filters.user and current_user.admin else None
    if filters.user and current_user.admin and user is None:
        raise NotFoundError("user_not_found", f"There is no user number {filters.user}.")
    wanted = filters.wanted(user)
    overview = get_overview(backend, current_user, wanted)
    models = every(functools.partial(list_models, backend, current_user))
    return render(
        request,
        "overview.html",
        overview=overview,
        filters=filters,
        wanted=wanted,
        supply=count_supply(backend, wanted) if current_user.admin else None,
        names=sorted({model.name for model in models}),
        charts=_charts(overview) if overview.episodes else {},
    )


def _charts(overview: Overview) -> dict[str, Figure]:
    measured, whole = overview.points, (0, 1.02)
    labels = [point.name or point.episode_id[:8] for point in measured]
    links = [link(f"/episodes/{point.episode_id}") for point in measured]
    accuracy, accuracy_axis = [p.accuracy for p in measured], Axis.share("Measured accuracy", whole)
    days = [day.isoformat() for day in overview.days]
    over_time = figure(
        Axis("Day (UTC)", "%-d %b %Y", kind="date"),
        Axis("Mean percentile", "d", (0, 102)),
        line("Uploaded", days, [round(group.percentile) for group in overview.days.values()]),
        guide(
            "Benchmark", [f"{min(overview.days) - _DAY}", f"{max(overview.days) + _DAY}"], [50, 50]
        ),
    )
    if len(days) < 5:
        over_time["layout"]["xaxis"]["tickvals"] = days
    return {
        "percentiles": figure(
            Axis("Percentile: further right is harder", "d", (0, 100)),
            Axis.share("Share of episodes"),
            bars("Uploaded", 10, [count / overview.episodes for count in overview.tenths]),
            guide("Benchmark", [0, 100], [0.1, 0.1]),
        ),
        "time": over_time,
        "loss": figure(
            Axis("Loss"),
            accuracy_axis,
            points("Episodes", [point.loss for point in measured], accuracy, labels, links),
        ),
        "forecast": figure(
            Axis.share("Forecast accuracy", whole),
            accuracy_axis,
            points("Episodes", [point.forecast for point in measured], accuracy, labels, links),
            guide("A perfect forecast", [0, 1], [0, 1]),
        ),
    }
