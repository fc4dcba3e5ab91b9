"""Gathering one user's episodes and classifiers into tasks, and keeping each task's summary."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from statistics import fmean, harmonic_mean
from typing import NamedTuple

from sqlalchemy import Select, delete, exists, func, select, union, update
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow
from hardshot.db.scores import ScoreRow
from hardshot.db.tables import EpisodeRow, ImageRow, JobRow, now
from hardshot.db.tasks import RemedyRow, SettledLabelRow, TaskMemberRow, TaskRow
from hardshot.schemas import Result
from hardshot.schemas.tasks import TrendChange
from hardshot.storage.backend import Backend
from hardshot.storage.measurement import accuracy_of
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.diagnosis import Diagnosis
from hardshot_models.spec.estimates import Estimate, wilson_interval
from hardshot_models.spec.trend import RECENT, WINDOW, Score, find_trend, pooled

log = logging.getLogger(__name__)

ACTIVE_FOR = timedelta(days=30)
NEWEST_MEMBERS = 200
"""A task's classes, labels and history go by so many."""
NEWEST_FIRST = (TaskMemberRow.created_at.desc(), TaskMemberRow.id)
IS_LATEST = ~exists().where(ScoreRow.episode_id == TaskMemberRow.id, ScoreRow.superseded)

_LOCK = 0x7461736B
_SHARED_CLASSES = 2  # One name in common, such as "good", is chance.
_SHARED_IMAGES = 0.5
_SAMPLED_IMAGES = 50
_GOOD = 0.9
_PICTURES = 4
_CLASSES_IN_A_NAME = 3
_GATHERED_A_COMMIT = 200


class _Member(NamedTuple):
    row: TaskMemberRow
    name: str | None
    is_latest: bool
    images_digest: str | None


def lock(session: Session, user_id: int) -> None:
    """Lock all of a user's tasks, since a new member may join several. Take this lock last."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(_LOCK, user_id)))


def task_of(session: Session, member_id: str) -> TaskRow | None:
    its = select(TaskRow).join(TaskMemberRow).where(TaskMemberRow.id == member_id)
    return session.scalar(its.execution_options(populate_existing=True))


def matching(
    session: Session, user_id: int, classes: Collection[str], keys: Collection[str]
) -> list[TaskRow]:
    """The user's tasks that have two of these classes, or most of these images. Oldest first."""
    theirs = session.execute(select(TaskRow.id, TaskRow.known_classes).filter_by(user_id=user_id))
    known = {id_: len({*classes} & {*names}) >= _SHARED_CLASSES for id_, names in theirs}
    ids = {id_ for id_, fits in known.items() if fits}
    if len(ids) < len(known):
        some = sorted(keys)[:_SAMPLED_IMAGES]  # Keys are hashes, so this is a random sample.
        holders = union(
            select(TaskMemberRow.task_id, ImageRow.key)
            .join(ImageRow, ImageRow.episode_id == TaskMemberRow.id)
            .where(ImageRow.key.in_(some)),
            select(TaskMemberRow.task_id, SampleRow.key)
            .join(SampleRow, SampleRow.classifier_id == TaskMemberRow.id)
            .where(SampleRow.key.in_(some), SampleRow.classifier_id.in_(_classifiers_of(user_id))),
        )
        shared = Counter(id_ for id_, _ in session.execute(holders) if id_ in known)
        ids |= {id_ for id_, count in shared.items() if count > _SHARED_IMAGES * len(some)}
    found = select(TaskRow).where(TaskRow.id.in_(ids)).order_by(TaskRow.created_at)
    return list(session.scalars(found.execution_options(populate_existing=True)))


def _classifiers_of(user_id: int) -> Select[str]:
    return select(ClassifierRow.id).filter_by(user_id=user_id)


def add_episode(session: Session, episode: EpisodeRow) -> TaskRow | None:
    """Put a succeeded episode in its task. One with another user's images belongs to none, or they
    would reach its owner's later episodes as earlier labels. Nor does one with a normal class or a
    region, whose figures cannot be set beside the other members'."""
    if episode.borrowed or not episode.setup.is_plain:
        return None
    return summarise(session, _place_episode(session, episode))


def _place_episode(session: Session, episode: EpisodeRow) -> TaskRow:
    columns = select(ImageRow.key, ImageRow.role, ImageRow.label)
    images = session.execute(columns.filter_by(episode_id=episode.id)).all()
    sizes = Counter(image.label for image in images if image.role == "support")
    result = Result.model_validate(episode.result)
    (hardness, forecast), count = result.ranked, result.measured.queries if result.measured else 0
    accuracy = Estimate(value=result.accuracy, interval=forecast.accuracy_interval, images=0)
    if hardness.source == "measured":
        accuracy.interval, accuracy.images = wilson_interval(result.accuracy * count, count), count
    member = TaskMemberRow(
        id=episode.id,
        is_classifier=False,
        created_at=episode.created_at,
        model_version_id=episode.model_version_id,
        classes=episode.classes,
        shots=harmonic_mean(list(sizes.values())),
        support=sizes.total(),
        queries=len(images) - sizes.total(),
        accuracy=accuracy.model_dump(),
        percentile=hardness.percentile,
    )
    return _place(session, episode.user_id, member, {image.key for image in images})


def add_classifier(session: Session, classifier: ClassifierRow) -> None:
    """Put a classifier in its task, as its last assessed version is. It leaves the task for as long
    as it has a normal class or a region."""
    version = session.get(VersionRow, (classifier.id, classifier.assessed_version))
    if classifier.borrowed or not (version and version.result):
        return
    if not version.setup.is_plain:
        remove(session, classifier)
        return
    accuracy = accuracy_of(version)
    assert accuracy is not None
    samples = select(SampleRow.key).filter_by(classifier_id=classifier.id)
    lately = samples.where(SampleRow.label.is_not(None), SampleRow.created_at > now() - ACTIVE_FOR)
    predictions, last = session.execute(
        lately.with_only_columns(func.count(), func.max(SampleRow.created_at))
    ).one()
    member = TaskMemberRow(
        id=classifier.id,
        is_classifier=True,
        created_at=max(version.created_at, last or version.created_at),
        model_version_id=version.model_version_id,
        classes=sorted(version.class_sizes),
        shots=harmonic_mean(list(version.class_sizes.values())),
        support=sum(version.class_sizes.values()),
        queries=predictions,
        accuracy=accuracy.model_dump(),
        percentile=version.result["hardness"]["percentile"],
    )
    keys = set(session.scalars(samples.where(SampleRow.true_label.is_not(None))))
    summarise(session, _place(session, classifier.user_id, member, keys))


def _place(session: Session, user_id: int, member: TaskMemberRow, keys: Collection[str]) -> TaskRow:
    """A member that fits several tasks makes them one."""
    lock(session, user_id)
    fitting = [*matching(session, user_id, member.classes, keys), task_of(session, member.id)]
    tasks = list(dict.fromkeys(filter(None, fitting)))
    if not tasks:
        session.add(task := TaskRow(user_id=user_id, model_version_id=member.model_version_id))
        session.flush()
        tasks = [task]
    task, *others = tasks
    for other in others:
        _absorb(session, task, other)
    member.task_id = task.id
    session.merge(member)
    task.known_classes = sorted({*task.known_classes, *member.classes})
    session.flush()
    return task


def _absorb(session: Session, task: TaskRow, other: TaskRow) -> None:
    own = select(SettledLabelRow.key).filter_by(task_id=task.id).correlate(None)
    settled = update(SettledLabelRow).where(SettledLabelRow.key.not_in(own))
    for moving in (update(TaskMemberRow), update(RemedyRow), settled):
        session.execute(moving.filter_by(task_id=other.id).values(task_id=task.id))
    taken = {*task.merged, *task.merged.values()}  # So that no merge leads on to another.
    task.merged = {a: b for a, b in other.merged.items() if not {a, b} & taken} | task.merged
    task.known_classes = sorted({*task.known_classes, *other.known_classes})
    task.alerted_at = max(filter(None, (task.alerted_at, other.alerted_at)), default=None)
    forget_diagnosis(session, other)
    session.delete(other)


def remove(session: Session, member: EpisodeRow | ClassifierRow) -> None:
    """Take out an episode or a classifier. A task ends with its last member."""
    lock(session, member.user_id)
    if (task := task_of(session, member.id)) is None:
        return
    session.execute(delete(TaskMemberRow).filter_by(id=member.id))
    forget_diagnosis(session, task)
    if session.scalar(select(TaskMemberRow.id).filter_by(task_id=task.id).limit(1)):
        _forget_settlements(session, task)
        summarise(session, task)
    else:
        session.delete(task)
        session.flush()


def refresh(session: Session, member: EpisodeRow | ClassifierRow, *, forget: bool = False) -> None:
    """After a member's renaming or, with `forget`, the deletion of one of its images."""
    lock(session, member.user_id)
    if task := task_of(session, member.id):
        if forget:
            forget_diagnosis(session, task)
            _forget_settlements(session, task)
        summarise(session, task)


def _forget_settlements(session: Session, task: TaskRow) -> None:
    """Of images that no member has. Their files may stay, for another task or another user."""
    own = select(TaskMemberRow.id).filter_by(task_id=task.id)
    key = SettledLabelRow.key
    in_episode = exists().where(ImageRow.key == key, ImageRow.episode_id.in_(own))
    in_classifier = exists().where(SampleRow.key == key, SampleRow.classifier_id.in_(own))
    gone = delete(SettledLabelRow).filter_by(task_id=task.id).where(~in_episode, ~in_classifier)
    session.execute(gone, execution_options={"synchronize_session": False})


def newest_episode(session: Session, task_id: str) -> EpisodeRow | None:
    its = select(EpisodeRow).join(TaskMemberRow, TaskMemberRow.id == EpisodeRow.id)
    return session.scalar(its.filter_by(task_id=task_id).order_by(*NEWEST_FIRST).limit(1))


def effort_of(session: Session, task_id: str) -> Effort:
    """That of its newest member."""
    efforts = (
        select(func.coalesce(EpisodeRow.effort, ClassifierRow.effort))
        .select_from(TaskMemberRow)
        .filter_by(task_id=task_id)
        .outerjoin(EpisodeRow, EpisodeRow.id == TaskMemberRow.id)
        .outerjoin(ClassifierRow, ClassifierRow.id == TaskMemberRow.id)
    )
    return session.scalar(efforts.order_by(*NEWEST_FIRST).limit(1)) or "auto"


def forget_diagnosis(session: Session, task: TaskRow) -> None:
    """Drop what names images that may be going. A worker that is reading them loses its claim."""
    job_id, task.diagnosis, task.job = task.job_id, None, None
    session.flush()
    session.execute(delete(JobRow).filter_by(id=job_id))


def mark_changed(task: TaskRow) -> None:
    task.changed_at, task.stale_since = now(), task.stale_since or now()


def summarise(session: Session, task: TaskRow) -> TaskRow:
    """Bring a task's figures up to date with its members, and have it diagnosed again."""
    names = func.coalesce(EpisodeRow.name, ClassifierRow.name)
    newest = (
        select(TaskMemberRow, names, IS_LATEST, EpisodeRow.images_digest)
        .filter_by(task_id=task.id)
        .outerjoin(EpisodeRow, EpisodeRow.id == TaskMemberRow.id)
        .outerjoin(ClassifierRow, ClassifierRow.id == TaskMemberRow.id)
        .order_by(*NEWEST_FIRST)
    )
    members = [_Member(*each) for each in session.execute(newest.limit(NEWEST_MEMBERS))]
    latest = [each for each in members if each.is_latest] or members
    rows = [each.row for each in latest]
    task.known_classes = sorted({name for each in members for name in each.row.classes})
    task.classes = sorted({task.merged.get(name, name) for row in rows for name in row.classes})
    task.name = _name(latest, task.classes)
    task.active_at, task.model_version_id = rows[0].created_at, rows[0].model_version_id
    task.pictures = _pictures(session, rows[0])
    accuracy = _follow_accuracy(session, task, _without_repeats(latest))

    lately = TaskMemberRow.created_at > task.active_at - ACTIVE_FOR
    counts = select(
        func.count().filter(~TaskMemberRow.is_classifier),
        func.count().filter(TaskMemberRow.is_classifier),
        func.coalesce(func.sum(TaskMemberRow.queries).filter(lately), 0),
    ).where(TaskMemberRow.task_id == task.id, IS_LATEST)
    task.episodes, task.classifiers, queries = session.execute(counts).one()
    task.errors = queries * (1 - accuracy.value)
    judge_attention(task)
    mark_changed(task)
    session.flush()
    return task


def _without_repeats(members: Sequence[_Member]) -> list[TaskMemberRow]:
    """An episode that is sent again, or tried with another model, is no new evidence. The newest
    stands for all."""
    distinct: dict[str, TaskMemberRow] = {}
    for each in members:
        distinct.setdefault(each.images_digest or each.row.id, each.row)
    return list(distinct.values())


def judge_attention(task: TaskRow) -> None:
    """Set the columns that lists search by, from its figures and its diagnosis."""
    diagnosis = Diagnosis.model_validate(task.diagnosis or {})
    is_poor = task.trend == "worse" or task.accuracy["value"] < _GOOD
    task.needs_attention = is_poor or bool(diagnosis.doubts)
    task.worth_retraining = any(each.kind == "retrain" for each in diagnosis.remedies)


def _follow_accuracy(session: Session, task: TaskRow, rows: Sequence[TaskMemberRow]) -> Estimate:
    """Set its trend, accuracy and percentile from its members, given newest first. They are those
    of measured episodes while there is a recent one, and otherwise the recent members' own."""
    measured = [r for r in rows if not r.is_classifier and r.accuracy["images"]][:WINDOW][::-1]
    trend = find_trend(list(map(_score, measured)))
    since, recent = measured[trend.since :], rows[:RECENT]
    task.trend, task.change = trend.direction, None
    if trend.before is not None and trend.after is not None:
        task.change = TrendChange(
            since=since[0].created_at,
            episodes=len(since),
            before=trend.before,
            after=trend.after,
        ).model_dump(mode="json")
    if measured and measured[-1] in recent:
        recent = since[-RECENT:]
        accuracy = pooled(list(map(_score, recent)), _recurring_queries(session, recent))
    else:
        own = [Estimate.model_validate(row.accuracy) for row in recent]
        weights = [row.queries + 1 for row in recent]
        ends = zip(*((each.value, *each.interval) for each in own), strict=True)
        value, low, high = (fmean(each, weights) for each in ends)
        accuracy = Estimate(value=value, interval=(low, high), images=sum(e.images for e in own))
    task.accuracy, task.percentile = accuracy.model_dump(), fmean(row.percentile for row in recent)
    return accuracy


def _score(episode: TaskMemberRow) -> Score:
    accuracy = episode.accuracy
    return Score(accuracy["value"], accuracy["images"], len(episode.classes), episode.shots)


def _recurring_queries(session: Session, episodes: Sequence[TaskMemberRow]) -> Sequence[int]:
    """For each file that is a labelled query of these more than once, how many times."""
    times = select(func.count()).where(
        ImageRow.episode_id.in_([each.id for each in episodes]),
        ImageRow.role == "query",
        ImageRow.label.is_not(None),
    )
    return session.scalars(times.group_by(ImageRow.key).having(func.count() > 1)).all()


def _name(members: Sequence[_Member], classes: Sequence[str]) -> str:
    ((name, count),) = Counter(each.name for each in members).most_common(1)
    if name and 2 * count > len(members):
        return name
    more = len(classes) - _CLASSES_IN_A_NAME
    return ", ".join(classes[:_CLASSES_IN_A_NAME]) + (f" and {more} more" if more > 0 else "")


def _pictures(session: Session, member: TaskMemberRow) -> list[str]:
    if member.is_classifier:
        firsts = select(func.min(SampleRow.key)).filter_by(classifier_id=member.id)
        label = SampleRow.true_label
    else:
        firsts = select(func.min(ImageRow.key)).filter_by(episode_id=member.id)
        label = ImageRow.label
    by_class = firsts.where(label.is_not(None)).group_by(label).order_by(label)
    return list(session.scalars(by_class.limit(_PICTURES)))


def gather_old(backend: Backend) -> None:
    """Call at start-up, for the episodes and classifiers of a release that had no tasks."""
    placed = select(TaskMemberRow.id)
    episodes = select(EpisodeRow.id).where(~EpisodeRow.borrowed, EpisodeRow.result.is_not(None))
    is_placed = placed.where(TaskMemberRow.id == EpisodeRow.id).exists()
    episodes = episodes.where(~is_placed, EpisodeRow.is_plain())
    classifiers = select(ClassifierRow).where(~ClassifierRow.borrowed)
    classifiers = classifiers.where(~placed.where(TaskMemberRow.id == ClassifierRow.id).exists())
    with backend.db.read() as session:
        ids = session.scalars(episodes.order_by(EpisodeRow.user_id, EpisodeRow.created_at)).all()
    if ids:
        log.info("Gathering %d episodes of an earlier release into tasks.", len(ids))
    for start in range(0, len(ids), _GATHERED_A_COMMIT):
        some = select(EpisodeRow).where(EpisodeRow.id.in_(ids[start : start + _GATHERED_A_COMMIT]))
        with backend.db.exclusive() as session:
            rows = session.scalars(some.order_by(EpisodeRow.created_at)).all()
            for task in {_place_episode(session, row) for row in rows}:
                if task in session:  # It may have joined another since.
                    summarise(session, task)
    with backend.db.exclusive() as session:
        for row in session.scalars(classifiers).all():
            add_classifier(session, row)
