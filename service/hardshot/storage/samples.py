"""A classifier's samples: adding them with their predictions, and keeping them within the cap."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import timedelta

from sqlalchemy import Select, case, delete, exists, func, select
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, LabelRow, SampleRow
from hardshot.db.tables import new_id, now
from hardshot.schemas.classifiers import Answer
from hardshot.storage import labels, references
from hardshot.storage.backend import Backend

WINDOW_SIZE = 100
COPY_RANK = -1
"""The rank of a near copy of an older sample, which is never offered for review."""
_ONE_RANDOM_IN = 10
_FIRST_ESTIMATES_EVERY = 10
_REMOVED_AT_ONCE = 500


def new_samples(
    classifier_id: str, images: Iterable[tuple[str, str, int]], batch_id: str | None = None
) -> list[SampleRow]:
    """Make rows from each image's name, key and size, timed so that they keep this order."""
    start = now()
    return [
        SampleRow(
            id=new_id(),
            classifier_id=classifier_id,
            file=file,
            key=key,
            size=size,
            batch_id=batch_id,
            created_at=start + place * timedelta.resolution,
        )
        for place, (file, key, size) in enumerate(images)
    ]


def note_answer(sample: SampleRow, answer: Answer) -> None:
    """Store a prediction in its sample. A hash of the id puts one in ten in the random sample."""
    sample.version, sample.label = answer.version, answer.label
    sample.confidence, sample.novelty = answer.confidence, answer.novelty
    sample.unknown, sample.accepted, sample.stage = answer.unknown, answer.accepted, answer.stage
    sample.anomaly_score, sample.anomaly_map = answer.anomaly_score, answer.anomaly_map
    sample.nearest_good = answer.nearest_good
    digest = hashlib.sha256(sample.id.encode()).digest()
    sample.random = int.from_bytes(digest) % _ONE_RANDOM_IN == 0


def add_predicted(session: Session, classifier: ClassifierRow, new: Sequence[SampleRow]) -> bool:
    """Count them into the locked classifier's windows. Returns whether that gives its job work: a
    window to assess, or short of that, an estimate to bring up to date."""
    before = classifier.predictions
    full = before // WINDOW_SIZE
    for sample in new:
        sample.window = classifier.predictions // WINDOW_SIZE + 1
        classifier.predictions += 1
    session.add_all(new)
    references.add(session, classifier.id, (sample.key for sample in new))
    if classifier.predictions // WINDOW_SIZE > full:
        return True
    is_upload = len(new) > 1 and new[0].batch_id is not None
    is_next = classifier.predictions // _FIRST_ESTIMATES_EVERY > before // _FIRST_ESTIMATES_EVERY
    is_due = is_upload or (is_next and not full)
    classifier.new_evidence += is_due
    return is_due


def unlabelled(classifier_id: str) -> Select[SampleRow]:
    """The samples that wait for a label. A test image does not, even if it is sent again."""
    theirs = select(SampleRow).filter_by(classifier_id=classifier_id)
    tested = theirs.filter_by(test=True).with_only_columns(SampleRow.key).correlate(None)
    return theirs.filter_by(true_label=None).where(SampleRow.key.not_in(tested))


def reviewable(classifier_id: str) -> Select[SampleRow]:
    """Those of them that are not known to be near copies."""
    return unlabelled(classifier_id).where(SampleRow.rank.is_distinct_from(COPY_RANK))


def test_set(session: Session, classifier_id: str) -> Sequence[SampleRow]:
    """Oldest first."""
    theirs = select(SampleRow).filter_by(classifier_id=classifier_id, test=True)
    return session.scalars(theirs.order_by(SampleRow.created_at, SampleRow.id)).all()


def remove(session: Session, classifier_id: str, ids: Sequence[str]) -> list[str]:
    """Delete samples. Returns the keys to collect after the commit."""
    doomed = delete(SampleRow).where(SampleRow.id.in_(ids))
    keys = set(session.scalars(doomed.returning(SampleRow.key)))
    shared = select(SampleRow.key).filter_by(classifier_id=classifier_id)
    keys -= set(session.scalars(shared.where(SampleRow.key.in_(keys))))
    return references.remove(session, classifier_id, keys)


def keep_within_cap(backend: Backend, classifier_id: str) -> None:
    """Remove samples that never had a label. Half of the cap is for the newest, and half for
    older ones: the random sample first, and then the most doubtful or novel."""
    while spare := _spare(backend, classifier_id):
        with backend.db.write() as session:
            labels.lock(session, classifier_id)
            still = select(SampleRow.id).where(SampleRow.id.in_(spare), _NEVER_LABELLED)
            freed = remove(session, classifier_id, session.scalars(still).all())
        references.collect(backend, freed)
        if len(spare) < _REMOVED_AT_ONCE:
            return


_NEVER_LABELLED = ~SampleRow.test & ~exists().where(LabelRow.sample_id == SampleRow.id)


def _spare(backend: Backend, classifier_id: str) -> Sequence[str]:
    most, room = backend.settings.max_samples, int(backend.settings.max_sample_bytes)
    theirs = (SampleRow.classifier_id == classifier_id) & _NEVER_LABELLED
    doubt, newest = 1 - SampleRow.confidence, (SampleRow.created_at.desc(), SampleRow.id)
    by_age = (
        select(
            SampleRow.id,
            SampleRow.size,
            SampleRow.random,
            case((SampleRow.novelty > doubt, SampleRow.novelty), else_=doubt).label("interest"),
            func.row_number().over(order_by=newest).label("place"),
            func.sum(SampleRow.size).over(order_by=newest).label("bytes"),
        )
        .where(theirs)
        .subquery()
    )
    recent = (by_age.c.place <= most // 2) & (by_age.c.bytes <= room // 2)
    # The random sample gives up its oldest, and takes no more than half of the older ones' room.
    sampled = by_age.c.random & (by_age.c.place <= most * _ONE_RANDOM_IN // 4)
    worth = (
        case((recent, 0), (sampled, 1), else_=2),
        case((recent | sampled, 0), else_=by_age.c.interest).desc(),
        by_age.c.place,
    )
    by_worth = select(
        by_age.c.id,
        func.row_number().over(order_by=worth).label("place"),
        func.sum(by_age.c.size).over(order_by=worth).label("bytes"),
    ).subquery()
    over = select(by_worth.c.id).where((by_worth.c.place > most) | (by_worth.c.bytes > room))
    with backend.db.read() as session:
        totals = select(func.count(), func.coalesce(func.sum(SampleRow.size), 0)).where(theirs)
        count, size = session.execute(totals).one()
        if count <= most and size <= room:
            return []
        return session.scalars(over.limit(_REMOVED_AT_ONCE)).all()
