"""The pages of classifiers."""

import contextlib
import functools
from collections import Counter
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from hardshot.actions.classifiers import (
    jobs,
    labelling,
    progress,
    records,
    samples,
    sharing,
    testing,
)
from hardshot.actions.classifiers.access import Access, allows
from hardshot.actions.tasks.records import id_of_task
from hardshot.db.paging import Paging
from hardshot.errors import NotFoundError
from hardshot.schemas.classifiers import Classifier, Monitor, Plan, TradeoffPoint
from hardshot.web import gallery
from hardshot.web.dependencies import CurrentUser, Id, PageText, SignedInBackend
from hardshot.web.episodes import model_choices
from hardshot.web.pages import every, render
from hardshot_models.spec import charts
from hardshot_models.spec.percentages import percent

router = APIRouter(prefix="/classifiers")

_ROWS_A_PAGE = 50
_SAMPLES_A_PAGE = 120
_WINDOWS = 100
_FLAGGED_SHOWN = 4
_VIEWS: dict[str, dict[str, Any]] = {
    "all": {},
    "unlabelled": {"labelled": False, "test": False},
    "labelled": {"labelled": True, "test": False},
    "doubtful": {"accepted": False, "labelled": False},
    "unknown": {"unknown": True, "labelled": False},
    "test": {"test": True},
}


async def _access(
    request: Request, backend: SignedInBackend, current_user: CurrentUser, classifier_id: Id
) -> Access:
    return Access(backend, request.app.state.dispatcher, current_user, classifier_id)


TheAccess = Annotated[Access, Depends(_access)]


@router.get("")
def list_classifiers(
    request: Request,
    backend: SignedInBackend,
    current_user: CurrentUser,
    everyone: bool = False,
    cursor: PageText = "",
) -> Response:
    paging = Paging(_ROWS_A_PAGE, cursor)
    page = records.list_classifiers(backend, current_user, paging, mine=not everyone)
    alerts = progress.current_alerts(backend, page.items)
    return render(
        request, "classifiers.html", page=page, alerts=alerts, everyone=everyone, cursor=cursor
    )


@router.get("/new")
def new_classifier(
    request: Request, backend: SignedInBackend, current_user: CurrentUser
) -> Response:
    models = model_choices(backend, current_user)
    return render(request, "classifier/upload.html", parent=None, models=models)


@router.get("/{classifier_id}")
def show_classifier(
    request: Request, access: TheAccess, target: Annotated[float, Query(gt=0, lt=100)] = 95
) -> Response:
    classifier = records.get_classifier(access)
    values: dict[str, Any] = {"plan": None, "alerts": [], "flagged": [], "target": target}
    if classifier.result and allows(classifier.role, "label"):
        if classifier.result.inspection:
            values["flagged"] = samples.newest_flagged(access, _FLAGGED_SHOWN)
        else:
            plan = progress.get_plan(access, target / 100)
            values |= {"plan": plan, "curve": _learning_curve(plan), "tradeoff": _tradeoff(plan)}
        values["alerts"] = progress.get_monitor(access, 1).alerts
        values["fixes"] = _label_fixes(access, classifier)
    values["is_member"] = sharing.is_member(access)
    return _page(request, "overview", classifier, origin=_address(request), **values)


@router.get("/{classifier_id}/add")
def add_images(request: Request, access: TheAccess, test: bool = False) -> Response:
    parent = records.get_classifier(access)
    return render(request, "classifier/upload.html", parent=parent, for_testing=test)


@router.get("/{classifier_id}/review")
def review(request: Request, access: TheAccess) -> Response:
    return _page(request, "review", records.get_classifier(access, "label"))


@router.get("/{classifier_id}/monitor")
def show_monitor(request: Request, access: TheAccess) -> Response:
    monitor = progress.get_monitor(access, _WINDOWS)
    classifier = records.get_classifier(access)
    chart = _flagged(monitor, classifier.false_alarms) if classifier.normal else _accuracy(monitor)
    return _page(request, "monitor", classifier, monitor=monitor, chart=chart)


@router.get("/{classifier_id}/samples")
def show_samples(
    request: Request,
    access: TheAccess,
    show: Literal["all", "unlabelled", "labelled", "doubtful", "unknown", "test"] = "all",
    only: PageText = "",
    batch: PageText = "",
    window: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
    cursor: PageText = "",
) -> Response:
    by_label = show in ("labelled", "test")
    classes: dict[str, Any] = {"true_label" if by_label else "label": only or None}
    wanted = samples.SampleFilter(batch_id=batch or None, window=window, **classes | _VIEWS[show])
    asked = {"excel": "true", "batch": batch or None, "window": window} | classes | _VIEWS[show]
    return _page(
        request,
        "samples",
        records.get_classifier(access),
        batch=jobs.get_batch(access, batch) if batch else None,
        page=samples.list_samples(access, wanted, Paging(_SAMPLES_A_PAGE, cursor)),
        views=list(_VIEWS),
        csv_query={name: value for name, value in asked.items() if value is not None},
        show=show,
        only=only,
        window=window,
        cursor=cursor,
    )


@router.get("/{classifier_id}/test")
def show_test(
    request: Request,
    access: TheAccess,
    version: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
) -> Response:
    classifier, score, confusion = records.get_classifier(access, "label"), None, None
    with contextlib.suppress(NotFoundError):
        score = testing.get_score(access, version)
        rows = score.confusion.items()
        pairs = Counter({(true, given): n for true, row in rows for given, n in row.items()})
        confusion = gallery.matrix(list(score.confusion), pairs)
    return _page(
        request,
        "test",
        classifier,
        version=version,
        score=score,
        confusion=confusion,
        most_shown=_SAMPLES_A_PAGE,
        versions=labelling.scored_versions(access),
    )


@router.get("/{classifier_id}/versions")
def show_versions(request: Request, access: TheAccess, cursor: PageText = "") -> Response:
    page = labelling.list_versions(access, Paging(_ROWS_A_PAGE, cursor))
    return _page(request, "versions", records.get_classifier(access), page=page, cursor=cursor)


@router.get("/{classifier_id}/settings")
def show_settings(request: Request, access: TheAccess, trial: PageText = "") -> Response:
    classifier = records.get_classifier(access, "manage")
    typical = samples.SampleFilter(true_label=classifier.normal)
    own, models = classifier.model, model_choices(access.backend, access.caller)
    return _page(
        request,
        "settings",
        classifier,
        members=list(every(functools.partial(sharing.list_members, access))),
        keys=list(every(functools.partial(sharing.list_keys, access))),
        others=[each for each in models if (each.name, each.version) != (own.name, own.version)],
        stages=records.stages_of(access),
        example=next(iter(samples.list_samples(access, typical, Paging(1)).items), None),
        trial=jobs.get_trial(access, trial) if trial else None,
    )


def _page(request: Request, name: str, classifier: Classifier, **values: Any) -> Response:
    return render(
        request,
        f"classifier/{name}.html",
        classifier=classifier,
        home=f"/classifiers/{classifier.id}",
        api=f"/v1/classifiers/{classifier.id}",
        may=functools.partial(allows, classifier.role),
        task_id=id_of_task(request.app.state.backend, classifier.id),
        **values,
    )


def _label_fixes(access: Access, classifier: Classifier) -> dict[int, dict[str, Any]]:
    """By a finding's position, the request that applies its fix to the labels that it saw, or that
    drops the good part that it doubts."""
    result = classifier.result
    assert result is not None
    assert classifier.assessed_version is not None
    fixes: dict[int, dict[str, str | None]] = {}
    for position, finding in enumerate(result.findings):
        if result.doubts_a_good_part(finding):
            fixes[position] = dict.fromkeys(finding.files)
        elif (fix := finding.fix) and (fix.drop or fix.labels):
            fixes[position] = dict.fromkeys(fix.drop) | fix.labels
    assessed = labelling.labels_of_version(access, classifier.assessed_version) if fixes else {}
    return {
        position: {
            "labels": labels,
            "expected": {
                "labels": {sample_id: assessed.get(sample_id) for sample_id in labels},
                "new_classes": [],
                "class_edits": classifier.class_edits,
            },
        }
        for position, labels in fixes.items()
    }


def _learning_curve(plan: Plan) -> charts.Figure:
    labels = [point.labels for point in plan.curve]
    today = [point for point in plan.curve if point.current]
    drawn = charts.figure(
        charts.Axis("Labelled images", ",d", kind="log"),
        charts.Axis.share("Accuracy"),
        charts.band("90% band", labels, [(point.low, point.high) for point in plan.curve]),
        charts.curve("Expected", labels, [point.accuracy for point in plan.curve], charts.BLUE),
        charts.line("Today", [p.labels for p in today], [p.accuracy for p in today], charts.RED),
        charts.guide("Target", [labels[0], labels[-1]], [plan.target] * 2),
    )
    drawn["layout"]["xaxis"]["dtick"] = "D2"  # At 1, 2 and 5 in each decade.
    return drawn


def _tradeoff(plan: Plan) -> charts.Figure:
    def trace(name: str, points: list[TradeoffPoint], colour: str) -> charts.Trace:
        drawn = charts.line(name, [p.precision for p in points], [p.share for p in points], colour)
        thresholds = [percent(p.threshold, 1) if p.threshold else "none" for p in points]
        hover = "%{y} pass for %{x}. Threshold: %{text}<extra></extra>"
        return drawn | {"text": thresholds, "hovertemplate": hover}

    asked = [point for point in plan.tradeoff if point.precision == plan.precision]
    return charts.figure(
        charts.Axis("Precision", ".1~%"),
        charts.Axis.share("Needs no review", (-0.02, 1.02)),
        trace("If you ask for it", plan.tradeoff, charts.BLUE),
        trace("As asked", asked, charts.RED),
    )


def _accuracy(monitor: Monitor) -> charts.Figure:
    windows = [window for window in monitor.windows[::-1] if window.forecast_interval]
    numbers = [window.number for window in windows]
    measured = [window.measured.accuracy if window.measured else None for window in windows]
    return charts.figure(
        charts.Axis(f"Window of {monitor.window_size} predictions", "d"),
        charts.Axis.share("Accuracy"),
        charts.band(
            "90% band", numbers, [w.forecast_interval for w in windows if w.forecast_interval]
        ),
        charts.line("Forecast", numbers, [window.forecast for window in windows]),
        charts.line("Random sample", numbers, measured, charts.GREEN) | {"mode": "markers"},
    )


def _flagged(monitor: Monitor, false_alarms: float) -> charts.Figure:
    windows = monitor.windows[::-1]
    numbers = [window.number for window in windows]
    return charts.figure(
        charts.Axis(f"Window of {monitor.window_size} predictions", "d"),
        charts.Axis.share("Flagged"),
        charts.line("Flagged", numbers, [window.flagged for window in windows]),
        charts.guide("False alarms allowed", numbers, [false_alarms] * len(numbers)),
    )


def _address(request: Request) -> str:
    return str(request.app.state.backend.settings.public_url or request.base_url).rstrip("/")
