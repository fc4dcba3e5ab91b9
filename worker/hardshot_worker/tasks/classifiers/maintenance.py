"""The steps of a classifier's own job. Each computes first, and then gives what to write."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence

from sqlalchemy import event, select, update
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, EditRow, SampleRow, VersionRow
from hardshot.db.tables import now
from hardshot.jobs import lifecycle
from hardshot.jobs.maintenance import Step, next_step, notify
from hardshot.storage import labels, samples, states
from hardshot_models.analysis import review
from hardshot_models.inspection import review as inspection_review
from hardshot_models.inspector import Inspector
from hardshot_models.task import Example
from hardshot_worker.tasks.classifiers import inspecting
from hardshot_worker.tasks.classifiers.assessing import (
    assess,
    drop_outdated_thresholds,
    score_version,
)
from hardshot_worker.tasks.classifiers.fitting import Fitted, Version, Work
from hardshot_worker.tasks.classifiers.watching import watch
from hardshot_worker.tasks.threads import threads_for

Write = Callable[[Session, ClassifierRow], None]
"""Called with the classifier locked."""

_REVIEW_POOL = 1000
_RANKED = 200
_LIKELIEST = 4


def maintain(work: Work) -> None:
    database, claim = work.attempt.backend.db, work.attempt.claim
    with database.read() as session:
        step = next_step(session, row := work.classifier(session))
        images = labels.class_sizes(session, row.id).total()
    # The first version embeds all of its images, perhaps in PyTorch.
    with threads_for(images) if row.version else contextlib.nullcontext():
        write = _STEPS[step](work, row) if step else None
    with database.write() as session:
        row = work.lock(session)
        lifecycle.enter_stage(session, claim, "standard")
        lifecycle.advance(session, claim, row.job.total)
        lifecycle.forgive_crashes(session, claim)
        if write:
            write(session, row)
        if next_step(session, row):
            lifecycle.preempt(session, claim)
        else:
            lifecycle.succeed(session, claim)


def _learn(work: Work, _: ClassifierRow) -> Write:
    """Fit the next version to every edit so far. The first also classifies the upload's queries."""
    with work.attempt.backend.db.write() as session:
        before = work.lock(session)
        newest, images = (
            labels.newest_waiting_edit(session, before.id),
            labels.of_version(session, before.id, None),
        )
        queries = [] if before.version else _unlabelled(session, before)
        tests = [] if before.version else samples.test_set(session, before.id)
        kept = _kept_precision(work, session, before)
        reviewed = labels.reviewed(session, before.id, images, before.normal)
        # An inspector's state holds for as long as its good images do.
        stored = states.read(session, before.id) if before.normal else None
    model = before.model_version_id
    precision = kept or work.predictors.own_precision(model)
    version = Version(
        before.id,
        before.version + 1,
        model,
        before.effort,
        images,
        precision,
        before.setup,
        reviewed,
    )
    fitted = work.fit(version, stored)
    work.examples(fitted, tests)  # So that a damaged one fails the upload, as any other does.
    state = fitted.state()
    answers = fitted.answer(before, work.examples(fitted, queries))
    by_id = {sample.id: answer for sample, answer in zip(queries, answers, strict=True)}

    def write(session: Session, row: ClassifierRow) -> None:
        session.add(
            VersionRow(
                classifier_id=row.id,
                number=version.number,
                model_version_id=version.model_version_id,
                effort=version.effort,
                precision=version.precision,
                setup=version.setup,
                class_sizes=Counter(image.label for image in images),
            )
        )
        if version.setup.normal and state != stored:
            inspecting.drop_old_readings(session, row.id, fitted.classifier.encoder)
        states.replace(session, row.id, state, [image.id for image in images])
        taken = update(EditRow).filter_by(classifier_id=row.id, version=None)
        session.execute(taken.where(EditRow.id <= newest).values(version=version.number))
        row.version, row.learned_at, row.ranked_predictions = version.number, now(), None
        drop_outdated_thresholds(session, row, version)
        for sample in session.scalars(select(SampleRow).where(SampleRow.id.in_(list(by_id)))):
            samples.note_answer(sample, by_id[sample.id])
        notify(session, row, "classifier.version", {"version": version.number})
        event.listen(session, "after_commit", lambda _: work.versions.keep(fitted))

    return write


def _kept_precision(work: Work, session: Session, row: ClassifierRow) -> str | None:
    """The last version's, so that no image is embedded again. It is chosen anew for another model,
    and by a worker whose runtime is set."""
    if work.attempt.backend.settings.runtime != "auto":
        return None
    last = session.get(VersionRow, (row.id, row.version))
    return last.precision if last and last.model_version_id == row.model_version_id else None


def _rank(work: Work, before: ClassifierRow) -> Write:
    fitted = work.fitted(before.version)
    with work.attempt.backend.db.read() as session:
        newest = samples.reviewable(before.id).order_by(SampleRow.created_at.desc())
        recent = session.scalars(newest.limit(_REVIEW_POOL)).all()[::-1]
    if fitted.version.setup.normal:
        recent = inspecting.review_pool(recent)
    # A scene's oldest frame stands for it, so that a long scene is no likelier to be a random one.
    embedded = work.examples(fitted, recent, comparable=True)
    kept = {*_worth_reviewing(fitted, embedded)}
    kept |= {at for at, sample in enumerate(recent) if sample.drawn_with}
    copies = [sample.id for at, sample in enumerate(recent) if at not in kept]
    places = sorted(kept, key=lambda at: (recent[at].random, -at))  # Those have their own order.
    pool, examples = [recent[at] for at in places], [embedded[at] for at in places]
    predictions = fitted.classifier.predict(examples) if pool else []
    candidates = examples[: sum(not sample.random for sample in pool)]
    reasons = {s.index: s.reason for s in _review_order(fitted, candidates)}
    rest = sorted(set(range(len(pool))) - reasons.keys(), key=lambda at: predictions[at].confidence)

    def likeliest(at: int) -> list[str]:
        chances = predictions[at].probabilities
        others = sorted(chances.keys() - {predictions[at].label}, key=lambda c: (-chances[c], c))
        return [predictions[at].label, *others][:_LIKELIEST]

    ranked = [
        {
            "id": pool[at].id,
            "rank": rank,
            "suggestion": {"reason": reasons.get(at), "classes": likeliest(at)},
        }
        for rank, at in enumerate([*reasons, *rest])
    ]

    def write(session: Session, row: ClassifierRow) -> None:
        earlier = update(SampleRow).filter_by(classifier_id=row.id).where(SampleRow.rank >= 0)
        session.execute(earlier.values(rank=None, suggestion=None))
        there = set(
            session.scalars(select(SampleRow.id).where(SampleRow.id.in_([s.id for s in pool])))
        )
        session.execute(update(SampleRow), [each for each in ranked if each["id"] in there])
        spare = update(SampleRow).filter_by(true_label=None, drawn_with=None)
        spare = spare.where(SampleRow.id.in_(copies))
        session.execute(spare.values(rank=samples.COPY_RANK, random=False))
        row.needs_ranking, row.ranked_predictions = False, before.predictions

    return write


def _worth_reviewing(fitted: Fitted, pool: Sequence[Example]) -> list[int]:
    if isinstance(fitted.classifier, Inspector):
        return inspection_review.worth_reviewing(fitted.classifier, pool)
    return review.worth_reviewing(fitted.classifier, pool)


def _review_order(fitted: Fitted, pool: Sequence[Example]) -> list[review.Suggestion]:
    if isinstance(fitted.classifier, Inspector):
        return inspection_review.review_order(fitted.classifier, pool, _RANKED)
    return review.review_order(fitted.classifier, pool, _RANKED)


def _unlabelled(session: Session, row: ClassifierRow) -> Sequence[SampleRow]:
    newest = samples.unlabelled(row.id).order_by(SampleRow.created_at.desc())
    return session.scalars(newest).all()


_STEPS: dict[Step, Callable[[Work, ClassifierRow], Write]] = {
    Step.LEARN: _learn,
    Step.RANK: _rank,
    Step.ASSESS: assess,
    Step.TEST: score_version,
    Step.WATCH: watch,
}
