"""How a classifier does: its plan for more labels, and its recent predictions."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.classifiers.access import Access, allows, check_ready, role_in, visible
from hardshot.actions.metrics import gauge
from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow, WindowRow
from hardshot.errors import ConflictError, counted
from hardshot.schemas import Result
from hardshot.schemas.classifiers import (
    Alert,
    Classifier,
    ClassPlan,
    LabelsNeeded,
    Monitor,
    Plan,
    Proportion,
    TradeoffPoint,
    Window,
)
from hardshot.storage import labels
from hardshot.storage.backend import Backend
from hardshot.storage.class_names import ClassNames
from hardshot.storage.evidence import measuring
from hardshot.storage.measurement import acceptance_of, accuracy_of, wanted_of
from hardshot.storage.samples import WINDOW_SIZE
from hardshot_models.spec.acceptance import Tradeoff
from hardshot_models.spec.estimates import Estimate, wilson_interval
from hardshot_models.spec.learning_curve import Point, labels_needed

_ALERTING_WINDOWS = 3
_PLOTTED_VERSIONS = 200
_PRECISIONS = (
    0.7,
    0.75,
    0.8,
    0.85,
    0.88,
    0.9,
    0.92,
    0.94,
    0.95,
    0.96,
    0.97,
    0.98,
    0.99,
    0.995,
    0.999,
)


def get_plan(access: Access, target: float) -> Plan:
    with access.reading("label") as (session, row):
        check_ready(row, assessed=True)
        version = session.get_one(VersionRow, (row.id, row.assessed_version))
        result, curve = Result.model_validate(version.result), row.learning_curve or {}
        if (accuracy := accuracy_of(version)) is None:
            raise ConflictError(
                "no_plan",
                f"{row.name} has a normal class, so it has no accuracy to plan for. Its findings "
                "say which images would help.",
            )
        points = [Point(**point) for point in curve["points"]]
        ahead = list(itertools.dropwhile(lambda point: not point.current, points))
        if history := _history(session, version, ahead[0].labels):
            points = [*history, *ahead]
        found = labels_needed(points, target)
        needed = LabelsNeeded(labels=found.more, interval=found[1:]) if found else None
        return Plan(
            version=version.number,
            accuracy=accuracy,
            target=target,
            curve=points,
            labels_needed=needed,
            levelled_off=curve["levelled_off"],
            message=_advice(target, needed, levelled_off=curve["levelled_off"]),
            by_class={
                name: ClassPlan(**each.model_dump(), labels=version.class_sizes[name])
                for name, each in result.by_class.items()
            },
            precision=row.precision,
            acceptance=acceptance_of(row),
            tradeoff=list(_tradeoff(session, row)),
            measured=_measured(accuracy),
        )


def _history(session: Session, newest: VersionRow, labels_now: int) -> list[Point]:
    """Earlier versions with the same classes and model, and ever fewer labels. They say more than
    cross-validation on today's labels does, which may have been chosen for being hard."""
    earlier = select(VersionRow).filter_by(
        classifier_id=newest.classifier_id, model_version_id=newest.model_version_id
    )
    earlier = earlier.where(VersionRow.number < newest.number).order_by(VersionRow.number.desc())
    points: list[Point] = []
    for version in session.scalars(earlier.limit(_PLOTTED_VERSIONS)):
        count, accuracy = sum(version.class_sizes.values()), accuracy_of(version)
        fewer = count < (points[-1].labels if points else labels_now)
        if accuracy and fewer and version.class_sizes.keys() == newest.class_sizes.keys():
            points.append(Point(count, accuracy.value, *accuracy.interval, accuracy.source))
    return points[::-1]


def _tradeoff(session: Session, row: ClassifierRow) -> Iterator[TradeoffPoint]:
    if row.tradeoff:
        tradeoff, wanted = Tradeoff.model_validate(row.tradeoff), wanted_of(session, row)
        for precision in sorted({*_PRECISIONS, wanted.precision}):
            chosen = tradeoff.choose(replace(wanted, precision=precision))
            yield TradeoffPoint(precision=precision, share=chosen.share, threshold=chosen.threshold)


def _advice(target: float, needed: LabelsNeeded | None, *, levelled_off: bool) -> str:
    goal = f"{100 * target:g}%"
    if needed is None:
        advice = f"{goal} is out of reach with this model."
    elif needed.labels == 0:
        advice = f"It is expected to reach {goal} already."
    else:
        fewest, most = needed.interval
        doubt = f"It may take {fewest:,} to {most:,}." if most else "It may prove out of reach."
        advice = f"{goal} should take about {counted(needed.labels, 'more label')}. {doubt}"
    return f"{advice} More labels no longer pay." if levelled_off else advice


def get_monitor(access: Access, limit: int) -> Monitor:
    with access.reading("label") as (session, row):
        windows = _windows(session, row, max(limit, _ALERTING_WINDOWS))
        names, scored = (
            ClassNames(session, row.id),
            select(SampleRow).where(measuring(session, row)),
        )
        oldest = windows[-1].number if windows else 0
        drawn = session.scalars(scored.where(SampleRow.window >= oldest)).all()
        for window in windows:
            own = [sample for sample in drawn if sample.window == window.number]
            window.measured = _proportion(map(names.correct, own))
            window.class_mix = names.counts(window.class_mix, window.version)
        return Monitor(
            windows=windows[:limit],
            alerts=_alerts(session, windows),
            accuracy=(accuracy := _accuracy(session, row)),
            measured=_measured(accuracy),
            window_size=WINDOW_SIZE,
            waiting=row.predictions - row.windows * WINDOW_SIZE,
        )


def current_alerts(backend: Backend, classifiers: Iterable[Classifier]) -> dict[str, list[Alert]]:
    """By id, for those of these classifiers whose monitor the caller's role may read."""
    with backend.db.read() as session:
        ids = (each.id for each in classifiers if allows(each.role, "label"))
        rows = session.scalars(select(ClassifierRow).where(ClassifierRow.id.in_(ids))).all()
        return {row.id: _alerts(session, _windows(session, row, _ALERTING_WINDOWS)) for row in rows}


def _windows(session: Session, row: ClassifierRow, limit: int) -> list[Window]:
    theirs = select(WindowRow.metrics).filter_by(classifier_id=row.id)
    newest = session.scalars(theirs.order_by(WindowRow.number.desc()).limit(limit))
    return list(map(Window.model_validate, newest))


def _alerts(session: Session, windows: Sequence[Window]) -> list[Alert]:
    """The current alerts, without deleted samples. A `new_class` alert ends once it is labelled."""
    newest: dict[str, Alert] = {}
    for window in windows[:_ALERTING_WINDOWS]:
        newest = {alert.kind: alert for alert in window.alerts} | newest
    alerts = []
    for alert in newest.values():
        there: Select[str] = select(SampleRow.id).where(SampleRow.id.in_(alert.samples))
        cluster = alert.kind == "new_class"
        left = set(session.scalars(there.filter_by(true_label=None) if cluster else there))
        if not cluster or 2 * len(left) > len(alert.samples):
            alerts.append(
                alert.model_copy(update={"samples": [s for s in alert.samples if s in left]})
            )
    return alerts


def _accuracy(session: Session, row: ClassifierRow) -> Estimate | None:
    return accuracy_of(session.get(VersionRow, (row.id, row.assessed_version)))


def _measured(accuracy: Estimate | None) -> Proportion | None:
    if not (accuracy and accuracy.images):
        return None
    return Proportion(images=accuracy.images, accuracy=accuracy.value, interval=accuracy.interval)


def _proportion(outcomes: Iterable[bool | None]) -> Proportion | None:
    correct = [each for each in outcomes if each is not None]
    if not (images := len(correct)):
        return None
    right = sum(correct)
    return Proportion(
        images=images, accuracy=right / images, interval=wilson_interval(right, images)
    )


class ClassifierMetrics(Collector):
    """For Prometheus: the classifiers whose monitor the caller may see."""

    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._backend, self._caller = backend, caller

    def collect(self) -> Iterator[Metric]:
        names = ("classifier", "id")
        predictions = CounterMetricFamily(
            "hardshot_classifier_predictions", "Predictions that were stored.", labels=names
        )
        alerts = gauge("classifier_alert", "1 for each current alert.", *names, "kind")
        gauges = {
            name: gauge(f"classifier_{name}", meaning, *names)
            for name, meaning in {
                "version": "The version that answers.",
                "labels": "Labelled images.",
                "accuracy": "Of the version that answers, on fresh images.",
                "forecast_accuracy": "Of the last window.",
                "hardness_percentile": "Of the last window, from 0 to 100.",
                "accepted_share": "Of the last window.",
                "flagged_share": "Of the last window, with a normal class.",
                "missed_share": "Of defective parts, with a normal class.",
                "rejected_share": "Of good parts, with a normal class.",
                "measured_accuracy": "The same as accuracy, once labelled images bear on that.",
            }.items()
        }
        with self._backend.db.read() as session:
            for row in session.scalars(visible(self._caller)).all():
                if not allows(role_in(session, self._caller, row), "label"):
                    continue
                which, windows = [row.name, row.id], _windows(session, row, _ALERTING_WINDOWS)
                predictions.add_metric(which, row.predictions)
                for name, value in _values(session, row, windows).items():
                    gauges[name].add_metric(which, value)
                for alert in _alerts(session, windows):
                    alerts.add_metric([*which, alert.kind], 1)
        yield from (predictions, alerts, *gauges.values())


def _values(session: Session, row: ClassifierRow, windows: Sequence[Window]) -> dict[str, float]:
    values: dict[str, float | None] = {
        "version": row.version,
        "labels": labels.class_sizes(session, row.id).total(),
    }
    if windows:
        values["forecast_accuracy"] = windows[0].forecast
        values["hardness_percentile"] = windows[0].percentile
        values["accepted_share"] = windows[0].accepted
        values["flagged_share"] = windows[0].flagged
    version = session.get(VersionRow, (row.id, row.assessed_version))
    rates = (version and version.result and version.result.get("inspection")) or {}
    for name in ("missed", "rejected"):
        values[f"{name}_share"] = rates[name]["value"] if rates.get(name) else None
    if accuracy := _accuracy(session, row):
        values["accuracy"] = accuracy.value
    if measured := _measured(accuracy):
        values["measured_accuracy"] = measured.accuracy
    return {name: value for name, value in values.items() if value is not None}
