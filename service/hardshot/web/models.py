"""The pages of model versions."""

import functools
from collections.abc import Sequence
from itertools import cycle

from fastapi import APIRouter, Request, Response

from hardshot.actions.models.details import get_version_detail
from hardshot.actions.models.registry import list_models
from hardshot.web.dependencies import Id, PageText, SignedInBackend
from hardshot.web.pages import every, render
from hardshot_models.spec.card import Metrics
from hardshot_models.spec.charts import BLUE, RED, Axis, Figure, figure, line

router = APIRouter()


@router.get("/models")
def list_versions(request: Request, backend: SignedInBackend) -> Response:
    versions = every(functools.partial(list_models, backend))
    ordered = sorted(versions, key=lambda each: (not each.default, each.name, -each.version))
    return render(request, "models.html", versions=ordered)


@router.get("/models/{model}")
def show_version(
    request: Request, backend: SignedInBackend, model: Id, on: PageText = ""
) -> Response:
    detail = get_version_detail(backend, model)
    report = detail.card.report
    on = on if on in report else detail.card.default_benchmark
    return render(request, "model.html", detail=detail, on=on, losses=_losses(report[on]))


def _losses(report: Sequence[Metrics]) -> Figure:
    """As densities, because each number of shots has bins of its own width."""
    traces = []
    for row, colour in zip(report, cycle((RED, BLUE))):
        heights = [count / row.episodes / row.losses.width for count in row.losses.counts]
        middles = [(n + 0.5) * row.losses.width for n in range(len(heights))]
        traces.append(line(f"{row.shots}-shot", middles, heights, colour) | {"fill": "tozeroy"})
    return figure(Axis("Loss: further right is harder"), Axis("Density of episodes"), *traces)
