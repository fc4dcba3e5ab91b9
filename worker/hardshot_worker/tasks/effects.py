"""A revision's effect: a paired comparison with its parent on the queries that both classified."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError
from sqlalchemy import select, update

from hardshot.db.tables import EpisodeRow, ImageRow
from hardshot.schemas import Prediction
from hardshot.schemas.effects import Effect, sign_test
from hardshot.storage.backend import Backend
from hardshot_models.spec.estimates import paired_interval

GroupCopies = Callable[[list[str]], list[int]]
"""Gives a number for each of these queries' keys, which near copies share."""


@dataclass(frozen=True)
class Answers:
    """An episode's classes, and each query's predicted and true label by its image's key."""

    classes: frozenset[str]
    predicted: Mapping[str, str]
    truth: Mapping[str, str]
    normal: str | None = None

    @classmethod
    def of(
        cls, images: Sequence[ImageRow], predictions: Iterable[Prediction], normal: str | None
    ) -> "Answers":
        queries = {image.file: image for image in images if image.role == "query"}
        return cls(
            frozenset(image.label for image in images if image.label),
            {queries[each.file].key: each.label for each in predictions},
            {image.key: image.label for image in queries.values() if image.label},
            normal,
        )

    def right(self, keys: Iterable[str], truth: Mapping[str, str]) -> set[str]:
        """With a normal class, those that are rightly passed or flagged. If kinds counted, the
        first labelled defect would look like a loss, since `anomaly` is never the wrong kind."""

        def judged(label: str) -> str | bool:
            return label == self.normal if self.normal else label

        return {key for key in keys if judged(self.predicted[key]) == judged(truth[key])}


def compare(parent: Answers, revision: Answers, group_copies: GroupCopies) -> Effect | None:
    """A revision's effect, or None without shared labelled queries. The revision's labels judge
    both, so correcting a query's label is no gain. After a class is renamed, merged or removed,
    each is judged by its own labels."""
    parent_truth = revision.truth if parent.classes <= revision.classes else parent.truth
    shared = parent.predicted.keys() & revision.predicted.keys()
    if not (labelled := shared & parent_truth.keys() & revision.truth.keys()):
        return None
    before, after = parent.right(labelled, parent_truth), revision.right(labelled, revision.truth)
    # On the parent's mistakes alone, any change at all would look like a gain.
    representative = labelled == shared or (2 * len(labelled) >= len(shared) and bool(before))
    changed, gains = sorted(before ^ after), Counter[int]()
    for key, group in zip(changed, group_copies(changed) if changed else [], strict=True):
        gains[group] += 1 if key in after else -1
    verdict = sign_test(gained=len(+gains), lost=len(-gains))  # A burst of frames counts once.
    if not representative:
        verdict = "inconclusive"
    low, high = paired_interval([*gains.values(), *[0] * (len(labelled) - len(gains))])
    # The exact test decides, so the interval includes 0 whenever that does not rule it out.
    interval = (min(low, 0), max(high, 0)) if verdict == "inconclusive" else (low, high)
    return Effect(
        queries=len(labelled),
        before=len(before) / len(labelled),
        after=len(after) / len(labelled),
        interval=interval,
        verdict=verdict,
        representative=representative,
    )


def stored_answers(backend: Backend, episode_id: str) -> Answers | None:
    """An episode's answers, or None if it has not succeeded, has gone or is damaged."""
    with backend.db.read() as session:
        images = session.scalars(select(ImageRow).filter_by(episode_id=episode_id)).all()
        row = session.get(EpisodeRow, episode_id)
    if row and row.predictions_key:
        with (
            contextlib.suppress(FileNotFoundError, ValidationError),
            backend.blobs.open(row.predictions_key) as lines,
        ):
            return Answers.of(images, map(Prediction.model_validate_json, lines), row.normal)
    return None


def finished_revisions(backend: Backend, episode_id: str) -> Sequence[str]:
    revisions = select(EpisodeRow.id).filter_by(parent_id=episode_id)
    with backend.db.read() as session:
        return session.scalars(revisions.where(EpisodeRow.predictions_key.is_not(None))).all()


def record(backend: Backend, parent_id: str, revision_id: str, group_copies: GroupCopies) -> None:
    """Store the effect of a revision that finished before its parent did."""
    parent, revision = (stored_answers(backend, each) for each in (parent_id, revision_id))
    if parent and revision and (effect := compare(parent, revision, group_copies)):
        with backend.db.write() as session:
            row = update(EpisodeRow).filter_by(id=revision_id)
            session.execute(row.values(effect=effect.model_dump()))
