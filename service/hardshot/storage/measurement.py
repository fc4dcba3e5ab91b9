"""What a classifier's random sample measures: its accuracy, and which predictions to accept."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import Session, aliased

from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow
from hardshot.schemas.classifiers import Acceptance
from hardshot_models.spec.acceptance import (
    Operating,
    choose_threshold,
    measured_curve,
    wilson_interval,
)

_MOST_MEASURED = 1000


def measuring(classifier_id: str) -> ColumnElement[bool]:
    """The samples that count: those whose draw has been completed by a reviewer's label."""
    offered = aliased(SampleRow)
    completed = select(offered.id).where(
        offered.classifier_id == classifier_id, offered.true_label.is_not(None)
    )
    return and_(
        SampleRow.classifier_id == classifier_id,
        SampleRow.true_label.is_not(None),
        SampleRow.correct.is_not(None),
        SampleRow.drawn_with.in_(completed),
    )


def settle_acceptance(session: Session, classifier: ClassifierRow) -> Acceptance:
    """The forecast's threshold stands until the random sample proves one, or contradicts it."""
    wanted, sample = classifier.precision, _outcomes(session, classifier)
    point = choose_threshold(measured_curve([c for c, _ in sample], [r for _, r in sample]), wanted)
    forecast = choose_threshold([Operating(**each) for each in classifier.acceptance_curve], wanted)
    passed = [right for sure, right in sample if forecast and sure >= forecast.threshold]
    measured = bool(point or (passed and wilson_interval(sum(passed), len(passed))[1] < wanted))
    point = point if measured else forecast
    settled = Acceptance(
        threshold=point.threshold if point else None,
        share=point.share if point else 0,
        source="measured" if measured else "forecast",
    )
    classifier.acceptance = settled.model_dump()
    return settled


def threshold(classifier: ClassifierRow) -> float | None:
    return (classifier.acceptance or {}).get("threshold")


def _outcomes(session: Session, classifier: ClassifierRow) -> Sequence[tuple[float, bool]]:
    """Each confidence by the model in use, or 0 for an unknown image, and whether it was right."""
    model = session.get_one(VersionRow, (classifier.id, classifier.version)).model_version_id
    alike = select(VersionRow.number).filter_by(classifier_id=classifier.id, model_version_id=model)
    scored = select(SampleRow).where(measuring(classifier.id), SampleRow.version.in_(alike))
    rows = session.scalars(scored.order_by(SampleRow.created_at.desc()).limit(_MOST_MEASURED))
    return [(0 if row.unknown else row.confidence or 0, bool(row.correct)) for row in rows]
