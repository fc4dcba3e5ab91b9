"""Assessing a classifier's next full window of predictions."""

from collections import Counter
from collections.abc import Callable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, SampleRow, WindowRow
from hardshot.jobs.maintenance import notify
from hardshot.schemas.classifiers import Alert, Window
from hardshot.storage.class_names import ClassNames
from hardshot.storage.samples import WINDOW_SIZE
from hardshot_models.analysis.monitoring import assess_window
from hardshot_models.inspector import Inspector
from hardshot_worker.tasks.classifiers import inspecting
from hardshot_worker.tasks.classifiers.estimating import estimate
from hardshot_worker.tasks.classifiers.fitting import Work

_EARLIER_WINDOWS = 50
_FEWEST_IMAGES = WINDOW_SIZE // 4


def watch(work: Work, before: ClassifierRow) -> Callable[[Session, ClassifierRow], None]:
    number = before.windows + 1
    with work.attempt.backend.db.read() as session:
        theirs = select(SampleRow).filter_by(classifier_id=before.id, window=number)
        samples = session.scalars(theirs.order_by(SampleRow.created_at)).all()
        newest = select(WindowRow.metrics).filter_by(classifier_id=before.id)
        stored = session.scalars(newest.order_by(WindowRow.number.desc()).limit(_EARLIER_WINDOWS))
        earlier = [Window.model_validate(each) for each in stored][::-1]
    window = _assess(work, before, samples, earlier)

    def write(session: Session, row: ClassifierRow) -> None:
        row.windows = number
        # Once the backlog is cleared, the accuracy is estimated for the images that come now.
        row.new_evidence += number == row.predictions // WINDOW_SIZE
        if window is None:
            return
        metrics = window.model_dump(mode="json")
        session.add(WindowRow(classifier_id=row.id, number=number, metrics=metrics))
        lasting = {alert.kind for last in earlier[-1:] for alert in last.alerts}
        for alert in window.alerts:
            if alert.kind not in lasting:
                notify(session, row, "classifier.alert", alert.model_dump())

    return write


def _assess(
    work: Work, row: ClassifierRow, samples: Sequence[SampleRow], earlier: Sequence[Window]
) -> Window | None:
    """Assess a window on its unlabelled images, since the labelled ones are in the support. Returns
    None if they are too few."""
    unseen = [sample for sample in samples if sample.true_label is None]
    if len(samples if row.normal else unseen) < _FEWEST_IMAGES:
        return None
    fitted, number = work.fitted(row.version), row.windows + 1
    found = flagged = None
    if isinstance(fitted.classifier, Inspector):
        unseen = list(samples)  # The labelled ones are mostly those that were flagged.
        alerts = inspecting.alerts(work, fitted, fitted.classifier, unseen, earlier)
        flagged = sum(bool(sample.anomaly_map) for sample in samples) / len(samples)
    else:
        forecasts = [each.forecast for each in earlier if each.forecast is not None]
        forecast, images = estimate(work, fitted, samples).forecast, work.examples(fitted, unseen)
        found = assess_window(fitted.classifier, images, fitted.benchmark(row), forecasts, forecast)
        alerts = found.alerts
    with work.attempt.backend.db.read() as session:
        names = ClassNames(session, row.id, as_of=row.version)
        mix = Counter(filter(None, map(names.predicted, samples)))
    return Window(
        number=number,
        started_at=samples[0].created_at,
        ended_at=samples[-1].created_at,
        predictions=len(samples),
        version=row.version,
        forecast=found.accuracy if found else None,
        forecast_interval=(found.low, found.high) if found else None,
        percentile=found.percentile if found else None,
        flagged=flagged,
        accepted=sum(bool(sample.accepted) for sample in samples) / len(samples),
        class_mix=dict(mix.most_common()),
        alerts=[
            Alert(
                kind=alert.kind,
                message=alert.message,
                samples=[unseen[at].id for at in alert.indices],
                window=number,
            )
            for alert in alerts
        ],
    )
