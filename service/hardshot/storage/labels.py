"""A classifier's labels and their history. Call what writes with the classifier's row locked."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, func, insert, select
from sqlalchemy.orm import Session, lazyload

from hardshot.db.classifiers import ClassifierRow, EditRow, LabelRow, SampleRow
from hardshot.errors import InvalidError, TooLargeError, listing
from hardshot.schemas.classifiers import EditKind
from hardshot.settings import Settings
from hardshot_models.spec.inspection import ANOMALY

_ALONE = select(ClassifierRow).filter_by(id=bindparam("id")).options(lazyload("*"))
_ALONE_AND_LOCKED = _ALONE.with_for_update(key_share=True)


class LabelledImage(NamedTuple):
    id: str
    file: str
    key: str
    label: str


def lock(session: Session, classifier_id: str) -> ClassifierRow | None:
    """The classifier as it is now, which no one else can change before the commit."""
    this = select(ClassifierRow.id).filter_by(id=classifier_id).with_for_update(key_share=True)
    if session.scalar(this) is None:
        return None
    return session.get(ClassifierRow, classifier_id, populate_existing=True)


def bare_row(session: Session, classifier_id: str, *, locked: bool = False) -> ClassifierRow | None:
    """The classifier without its job, owner and model, which is much quicker to read. It is for a
    session that has not read that row yet."""
    return session.scalar(_ALONE_AND_LOCKED if locked else _ALONE, {"id": classifier_id})


def class_sizes(session: Session, classifier_id: str) -> Counter[str]:
    counted = select(SampleRow.true_label, func.count()).filter_by(classifier_id=classifier_id)
    rows = session.execute(
        counted.where(SampleRow.true_label.is_not(None)).group_by(SampleRow.true_label)
    )
    return Counter({str(label): count for label, count in sorted(rows)})


def labelled(session: Session, classifier_id: str) -> Sequence[SampleRow]:
    theirs = select(SampleRow).filter_by(classifier_id=classifier_id)
    return session.scalars(theirs.where(SampleRow.true_label.is_not(None))).all()


def last_edits(session: Session, samples: Iterable[SampleRow]) -> dict[str, EditRow]:
    """By sample id, the edit that last gave or withdrew its label, if there is one."""
    theirs = LabelRow.sample_id.in_([sample.id for sample in samples])
    history = select(LabelRow.sample_id, EditRow).join(EditRow).where(theirs).order_by(EditRow.id)
    return dict(session.execute(history).all())


def class_edits(session: Session, classifier_id: str) -> Sequence[EditRow]:
    """The edits that may have changed what a class's name means, oldest first."""
    theirs = select(EditRow).filter_by(classifier_id=classifier_id).order_by(EditRow.id)
    return session.scalars(theirs.where(EditRow.kind.in_(("rename", "remove", "restore")))).all()


def of_version(session: Session, classifier_id: str, version: int | None) -> list[LabelledImage]:
    """A version's labelled images. With None, those that the next version will have."""
    edits = select(EditRow.id).filter_by(classifier_id=classifier_id)
    if version is not None:
        edits = edits.where(EditRow.version <= version)
    newest = (
        select(LabelRow.sample_id, func.max(LabelRow.edit_id).label("edit_id"))
        .where(LabelRow.edit_id.in_(edits))
        .group_by(LabelRow.sample_id)
        .subquery()
    )
    rows = session.execute(
        select(SampleRow.id, SampleRow.file, SampleRow.key, LabelRow.label)
        .join(LabelRow)
        .join(newest, (newest.c.sample_id == SampleRow.id) & (newest.c.edit_id == LabelRow.edit_id))
        .order_by(LabelRow.label, SampleRow.created_at, SampleRow.id)
    )
    return [LabelledImage(id_, file, key, label) for id_, file, key, label in rows if label]


def sizes_by_version(
    session: Session, classifier_id: str, versions: Collection[int]
) -> dict[int, dict[str, int]]:
    """How many labelled images each class has in these versions, without deleted samples."""
    history = select(EditRow.version, LabelRow.sample_id, LabelRow.label).join(LabelRow)
    history = history.where(EditRow.classifier_id == classifier_id, EditRow.version.is_not(None))
    changes = deque(session.execute(history.order_by(EditRow.id)))
    current: dict[str, str | None] = {}
    sizes = {}
    for version in sorted(versions):
        while changes and changes[0].version <= version:
            _, sample_id, label = changes.popleft()
            current[sample_id] = label
        sizes[version] = dict(sorted(Counter(filter(None, current.values())).items()))
    return sizes


def reviewed(
    session: Session, classifier_id: str, images: Iterable[LabelledImage], normal: str | None
) -> frozenset[str]:
    """The ids of those of an inspector's images that were labelled because of its answers: those
    that the review queue chose, and the defects among its predictions, which people label more
    readily if they were flagged. The random sample's are typical."""
    if normal is None:
        return frozenset()
    theirs = select(SampleRow.id, SampleRow.reviewer).filter_by(classifier_id=classifier_id)
    answered = theirs.where(SampleRow.label.is_not(None), SampleRow.true_label.is_not(None))
    reviewers = dict(session.execute(answered.filter_by(drawn_with=None)).all())
    return frozenset(
        image.id
        for image in images
        if image.id in reviewers and (reviewers[image.id] or image.label != normal)
    )


def newest_waiting_edit(session: Session, classifier_id: str) -> int | None:
    """The id of the newest edit that no version has learned."""
    waiting = select(func.max(EditRow.id)).filter_by(classifier_id=classifier_id, version=None)
    return session.scalar(waiting)


def edit(
    session: Session,
    settings: Settings,
    classifier: ClassifierRow,
    user_id: int,
    what: tuple[EditKind, str],
    labels: Mapping[SampleRow, str | None],
) -> EditRow:
    """Give samples these labels, unless no classifier could be fitted to the outcome."""
    sizes = class_sizes(session, classifier.id)
    after = sizes + Counter(filter(None, labels.values()))
    after -= Counter(sample.true_label for sample in labels if sample.true_label)
    check_sizes(after, settings, sizes, classifier.normal)
    row = EditRow(classifier_id=classifier.id, user_id=user_id, kind=what[0], description=what[1])
    session.add(row)
    for sample, label in labels.items():
        sample.true_label = label
    session.flush()
    if labels:
        history = [{"edit_id": row.id, "sample_id": s.id, "label": s.true_label} for s in labels]
        session.execute(insert(LabelRow), history)
    if classifier.confirmed:  # A part stays confirmed for as long as it is of the normal class.
        good = good_parts(session, classifier.id, classifier.normal)
        classifier.confirmed = [each for each in classifier.confirmed if each in good]
    return row


def good_parts(session: Session, classifier_id: str, normal: str | None) -> set[str]:
    """The ids of its samples of the normal class."""
    if normal is None:
        return set()
    good = select(SampleRow.id).filter_by(classifier_id=classifier_id, true_label=normal)
    return set(session.scalars(good))


def check_normal(normal: str, classes: Collection[str]) -> None:
    if normal == ANOMALY:
        detail = f"'{ANOMALY}' is the label of a defect, so the good parts need another name."
        raise InvalidError("invalid_normal_class", detail)
    if normal not in classes:
        others = f" The classes with some are {listing(sorted(classes))}." if classes else ""
        detail = f"The normal class, {normal}, would have no labelled images to learn from.{others}"
        raise InvalidError("invalid_normal_class", detail)


def check_confirmed(given: Iterable[str], good: Iterable[str], normal: str | None) -> None:
    """Refuse to confirm any image but the `good` ones, which it learns as the normal class."""
    if others := sorted({*given}.difference(good)):
        why = (
            f"These are not among its examples of {normal}" if normal else "It has no normal class"
        )
        detail = f"{why}, so it cannot confirm them as good parts: {listing(others)}."
        raise InvalidError("not_a_good_part", detail, others)


def check_sizes(
    sizes: Counter[str], settings: Settings, before: Counter[str], normal: str | None
) -> None:
    """A limit that has been lowered refuses only what would take a classifier further past it."""
    if normal:
        check_normal(normal, sizes)
    elif len(sizes) < 2:
        left = f"only {listing(list(sizes))}" if sizes else "none"
        detail = f"A classifier needs labels of two or more classes, and this would leave {left}."
        raise InvalidError("too_few_classes", detail)
    if len(sizes) > max(settings.max_classes, len(before)):
        detail = f"A classifier may have {settings.limit('max_classes')} classes. Merge some."
        raise InvalidError("too_many_classes", detail)
    if sizes.total() > max(settings.max_support_images, before.total()):
        raise TooLargeError(
            "too_many_images",
            f"A classifier may have {settings.limit('max_support_images')} labelled images, and "
            f"this would make {sizes.total():,}. Withdraw some labels from its largest classes.",
        )
