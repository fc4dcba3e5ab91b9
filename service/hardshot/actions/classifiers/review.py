"""The review queue: the images that teach most, with the random sample mixed in.

What is offered is reserved for a while, so that several reviewers get different images.
"""

import itertools
from collections.abc import Iterator, Sequence
from datetime import timedelta

from sqlalchemy import Select, func, select, update
from sqlalchemy.orm import Session

from hardshot.actions.classifiers.access import Access, check_ready
from hardshot.actions.classifiers.samples import image_urls
from hardshot.db.classifiers import ClassifierRow, SampleRow
from hardshot.db.tables import now
from hardshot.jobs import upkeep
from hardshot.schemas.classifiers import Review, ReviewItem
from hardshot.storage import labels

_RESERVED_FOR = timedelta(minutes=5)
_ONE_RANDOM_IN = 5
_RANDOM = "Chosen at random, to measure accuracy"
_UNRANKED = "Among the least confident"


def ask_for_ranking(access: Access) -> None:
    """If there have been labels or predictions since the queue was last ordered."""
    with access.reading("label") as (session, row):
        check_ready(row)
        learning = labels.newest_waiting_edit(session, row.id)
        if row.ranked_predictions == row.predictions and not learning:
            return
    with access.changing("label") as (session, row):
        row.needs_ranking = True
        upkeep.schedule(session, row)


def is_ranked(access: Access) -> bool:
    """Or will not be, since its job has failed."""
    with access.reading("label") as (session, row):
        waiting = upkeep.next_step(session, row) in (upkeep.Step.LEARN, upkeep.Step.RANK)
        return not waiting or row.job.status == "failed"


def next_to_review(access: Access, limit: int, reviewer: str | None) -> Review:
    """Asking again gives up what was reserved before. `reviewer` tells apart people who share a
    user."""
    who = f"{access.caller.user_id} {reviewer or ''}"
    with access.backend.db.write() as session:
        row = access.lock(session, "label")
        theirs = update(SampleRow).filter_by(classifier_id=row.id, reviewer=who)
        session.execute(theirs.values(reviewer=None, reserved_until=None))
        unlabelled = select(SampleRow).filter_by(classifier_id=row.id, true_label=None)
        free = unlabelled.where(
            SampleRow.label.is_not(None) | SampleRow.rank.is_not(None),
            SampleRow.reserved_until.is_(None) | (SampleRow.reserved_until < now()),
        )
        best = (SampleRow.rank.nulls_last(), SampleRow.confidence, SampleRow.id)
        useful = session.scalars(free.where(~SampleRow.random).order_by(*best).limit(limit)).all()
        # Counted on from the labels so far, so that batches of any size hold the same share.
        start = _count(session, select(SampleRow).filter_by(classifier_id=row.id))
        start -= (left := _count(session, unlabelled))
        offered = list(itertools.islice(_mixed(useful, _drawn(session, row, free), start), limit))
        for sample in offered:
            sample.reviewer, sample.reserved_until = who, now() + _RESERVED_FOR
        return Review(items=list(map(_render, offered)), unlabelled=left)


def _mixed(
    useful: Sequence[SampleRow], random: Iterator[SampleRow], start: int
) -> Iterator[SampleRow]:
    for place, sample in enumerate(useful, start + 1):
        yield sample
        if place % (_ONE_RANDOM_IN - 1) == 0:
            yield from itertools.islice(random, 1)
    yield from random


def _drawn(session: Session, row: ClassifierRow, free: Select[SampleRow]) -> Iterator[SampleRow]:
    """Those drawn before and still unlabelled, and then the newest of the random sample.

    One that already has a label takes its turn unseen. People correct mistakes more readily than
    they confirm, so counting only the labelled ones, or only the others, would bias the measure.
    """
    newest = SampleRow.created_at.desc()
    yield from session.scalars(free.where(SampleRow.drawn).order_by(newest)).all()
    waiting = select(SampleRow).filter_by(classifier_id=row.id, random=True, drawn=False)
    while sample := session.scalar(waiting.order_by(newest).limit(1)):
        sample.drawn = True
        if sample.true_label is None:
            yield sample


def _count(session: Session, samples: Select[SampleRow]) -> int:
    return session.scalars(samples.with_only_columns(func.count(SampleRow.id))).one()


def _render(sample: SampleRow) -> ReviewItem:
    suggestion = sample.suggestion or {"classes": [sample.label], "reason": None}
    label, *alternatives = suggestion["classes"]
    return ReviewItem.model_validate(
        {
            "id": sample.id,
            "file": sample.file,
            "label": label,
            "alternatives": alternatives,
            "reason": _RANDOM if sample.random else suggestion["reason"] or _UNRANKED,
            "random": sample.random,
            **image_urls(sample),
        }
    )
