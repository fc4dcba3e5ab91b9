"""Listing and reading tasks. Only an admin can see another user's."""

import contextlib
from collections.abc import Iterator
from statistics import harmonic_mean
from typing import Any

from sqlalchemy import ColumnElement, Select, or_, select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.episodes.selection import conditions
from hardshot.actions.pictures import picture, thumbnail
from hardshot.actions.tasks.earlier import offered_to
from hardshot.db.classifiers import ClassifierRow, VersionRow
from hardshot.db.database import plan_each_time
from hardshot.db.paging import Paging, positions_of
from hardshot.db.scores import ScoreRow
from hardshot.db.tables import UNFINISHED, EpisodeRow, ModelVersionRow, UserRow, now
from hardshot.db.tasks import RemedyRow, SettledLabelRow, TaskMemberRow, TaskRow
from hardshot.errors import NotFoundError
from hardshot.jobs import tasks as diagnoses
from hardshot.jobs.dispatch import Dispatcher
from hardshot.jobs.kinds import Queue
from hardshot.schemas import Effect, Page, episode_title
from hardshot.schemas.admin import EpisodeSelection
from hardshot.schemas.overview import TaskCounts
from hardshot.schemas.tasks import HistoryEntry, Outcome, SettledLabel, Task, TaskDetail
from hardshot.storage import task_labels
from hardshot.storage.backend import Backend
from hardshot.storage.measurement import accuracy_of
from hardshot.storage.tasks import (
    ACTIVE_FOR,
    IS_LATEST,
    NEWEST_FIRST,
    NEWEST_MEMBERS,
    newest_episode,
)
from hardshot_models.spec.diagnosis import Change, Diagnosis

_OUTCOMES = 20
_SETTLED = 200
_MOST_RETRAINED = 100


def list_tasks(
    backend: Backend,
    caller: Caller,
    wanted: EpisodeSelection,
    paging: Paging,
    *,
    attention: bool = False,
) -> tuple[Page[Task], TaskCounts]:
    """Worst first: by their errors, with those that have not been used lately at the end. The
    counts are of all that fit the filters, whether they need attention or not."""
    positions, is_idle = positions_of(paging), TaskRow.active_at < now() - ACTIVE_FOR
    ranked = select(TaskRow.id, TaskRow.needs_attention & ~is_idle, TaskRow.trend, is_idle)
    ranked = ranked.where(*_fitting(caller, wanted))
    with backend.db.read() as session:
        plan_each_time(session)
        rows = session.execute(ranked.order_by(is_idle, TaskRow.errors.desc(), TaskRow.id)).all()
        ids = [id_ for id_, needy, *_ in rows if needy or not attention]
        shown = ids[positions.start : positions.stop]
        found = {r.id: r for r in session.scalars(select(TaskRow).where(TaskRow.id.in_(shown)))}
        items = [Task.model_validate(_fields(found[id_])) for id_ in shown if id_ in found]
    worse = sum(trend == "worse" and not idle for *_, trend, idle in rows)
    counts = TaskCounts(len(rows), sum(bool(needy) for _, needy, *_ in rows), worse)
    return Page(
        items=items, next=str(positions.stop) if positions.stop < len(ids) else None
    ), counts


def worth_retraining(backend: Backend, caller: Caller, wanted: EpisodeSelection) -> list[str]:
    """For an admin, the ids of the active tasks whose diagnosis advises retraining, and of which
    something may be trained on. Worst first."""
    if not caller.admin:
        return []
    active = TaskRow.active_at > now() - ACTIVE_FOR
    members = select(TaskMemberRow.id).where(TaskMemberRow.task_id == TaskRow.id)
    consents = or_(
        *(
            members.join(table, table.id == TaskMemberRow.id).where(table.allow_training).exists()
            for table in (EpisodeRow, ClassifierRow)
        )
    )
    helped = select(TaskRow.id).where(TaskRow.worth_retraining, active, consents)
    helped = helped.where(*_fitting(caller, wanted))
    with backend.db.read() as session:
        return list(session.scalars(helped.order_by(TaskRow.errors.desc()).limit(_MOST_RETRAINED)))


def _fitting(caller: Caller, wanted: EpisodeSelection) -> Iterator[ColumnElement[bool]]:
    """A task fits if one of its episodes does. A search also finds it by its own name, or by the
    id of one of its members."""
    if not caller.admin:
        yield TaskRow.user_id == caller.user_id
    if wanted.user:
        yield TaskRow.user_id == select(UserRow.id).filter_by(name=wanted.user).scalar_subquery()
    if wanted.tasks:
        yield TaskRow.id.in_(wanted.tasks)
    rest = wanted.model_copy(update={"user": None, "tasks": []})
    if filters := rest.model_dump(exclude_defaults=True).keys() - {"latest"}:
        episodes = select(TaskMemberRow.id).join(ScoreRow, ScoreRow.episode_id == TaskMemberRow.id)
        fits = episodes.where(TaskMemberRow.task_id == TaskRow.id, *conditions(rest)).exists()
        by_name = TaskRow.name.icontains(wanted.search or "", autoescape=True)
        by_id = TaskRow.id.in_(select(TaskMemberRow.task_id).filter_by(id=wanted.search))
        yield by_name | by_id | fits if filters == {"search"} else fits


def get_task(
    backend: Backend, caller: Caller, task_id: str, dispatcher: Dispatcher | None = None
) -> TaskDetail:
    """With a dispatcher, a task that has changed is also queued for diagnosis."""
    with backend.db.read() as session:
        row = find_task(session, caller, task_id)
        detail = _detail(session, row)
    if dispatcher and diagnoses.is_due(row):
        diagnoses.schedule(backend, row.user_id, row.id)
        dispatcher.wake(Queue.EVALUATE)
        detail.diagnosis, detail.error = "pending", None
    return detail


def id_of_task(backend: Backend, member_id: str) -> str | None:
    """Of an episode or a classifier that the caller may see."""
    with backend.db.read() as session:
        return session.scalar(select(TaskMemberRow.task_id).filter_by(id=member_id))


def find_task(session: Session, caller: Caller, task_id: str) -> TaskRow:
    row = session.get(TaskRow, task_id, populate_existing=True)
    if row and (caller.admin or row.user_id == caller.user_id):
        return row
    detail = f"There is no task {task_id}. It may have joined another, or lost its last episode."
    raise NotFoundError("task_not_found", detail)


def get_image(backend: Backend, caller: Caller, task_id: str, key: str, *, large: bool) -> bytes:
    with backend.db.read() as session:
        owner = find_task(session, caller, task_id).user_id
        file = task_labels.files_of(session, owner, [key]).get(key)
    with contextlib.suppress(FileNotFoundError):
        if file and large:
            with backend.blobs.open(key) as content:
                return picture(content, file, backend.settings)
        if file:
            return thumbnail(backend, key, file)
    raise NotFoundError("image_not_found", f"The task has no image {key}.")


def _fields(row: TaskRow) -> dict[str, Any]:
    status = row.job.status if row.job else None
    is_pending = row.stale_since or status in UNFINISHED
    own = {name: getattr(row, name) for name in Task.model_fields if hasattr(TaskRow, name)}
    return (
        own
        | dict(Diagnosis.model_validate(row.diagnosis or {}))
        | {
            "user": row.user.name,
            "images": row.pictures,
            "needs_attention": row.needs_attention and row.active_at >= now() - ACTIVE_FOR,
            "diagnosis": "pending" if is_pending else "failed" if status == "failed" else "current",
        }
    )


def _detail(session: Session, row: TaskRow) -> TaskDetail:
    fields = _fields(row)
    settlements = select(SettledLabelRow.key, SettledLabelRow.label).filter_by(task_id=row.id)
    settled = dict(session.execute(settlements.order_by(SettledLabelRow.created_at.desc())).all())
    return TaskDetail.model_validate(
        fields
        | {
            "history": _history(session, row),
            "doubts": [doubt for doubt in fields["doubts"] if doubt.image not in settled],
            "settled": [SettledLabel(image=k, label=v) for k, v in [*settled.items()][:_SETTLED]],
            "merged": row.merged,
            "earlier_labels": len(offered_to(newest_episode(session, row.id))),
            "outcomes": _outcomes(session, row),
            "error": row.job.error if row.job and fields["diagnosis"] == "failed" else None,
        }
    )


def _episodes(task: TaskRow, *columns: Any) -> Select[*tuple[Any, ...]]:
    members = select(*columns).select_from(TaskMemberRow).filter_by(task_id=task.id)
    return members.join(EpisodeRow, EpisodeRow.id == TaskMemberRow.id).order_by(*NEWEST_FIRST)


def _history(session: Session, task: TaskRow) -> list[HistoryEntry]:
    episodes = _episodes(task, TaskMemberRow, EpisodeRow.name, EpisodeRow.revision)
    entries = [
        HistoryEntry(
            id=member.id,
            kind="episode",
            name=episode_title(name, member.id),
            version=revision,
            created_at=member.created_at,
            model=model.ref,
            ways=len(member.classes),
            shots=member.shots,
            accuracy=member.accuracy,
            percentile=member.percentile,
        )
        for member, name, revision, model in session.execute(
            episodes.add_columns(ModelVersionRow)
            .join(EpisodeRow.model_version)
            .where(IS_LATEST)
            .limit(NEWEST_MEMBERS)
        )
    ]
    own = select(TaskMemberRow.id).filter_by(task_id=task.id, is_classifier=True)
    versions = select(VersionRow, ClassifierRow.name).join(ClassifierRow)
    versions = versions.where(ClassifierRow.id.in_(own), VersionRow.is_plain())
    versions = versions.order_by(VersionRow.created_at.desc())
    entries += [
        HistoryEntry(
            id=version.classifier_id,
            kind="classifier",
            name=name,
            version=version.number,
            created_at=version.created_at,
            model=version.model_version.ref,
            ways=len(version.class_sizes),
            shots=harmonic_mean(list(version.class_sizes.values())),
            accuracy=accuracy,
            percentile=version.result["hardness"]["percentile"],
        )
        for version, name in session.execute(versions.limit(NEWEST_MEMBERS))
        if version.result and (accuracy := accuracy_of(version))
    ]
    return sorted(entries, key=lambda entry: entry.created_at)[-NEWEST_MEMBERS:]


def _outcomes(session: Session, task: TaskRow) -> list[Outcome]:
    remedies = select(RemedyRow).filter_by(task_id=task.id).order_by(RemedyRow.created_at.desc())
    outcomes = [
        Outcome(
            kind=row.kind,
            description=row.description,
            created_at=row.created_at,
            pending=not row.measured,
            change=Change.model_validate(row.change) if row.change else None,
        )
        for row in session.scalars(remedies.limit(_OUTCOMES))
    ]
    e = EpisodeRow
    revisions = _episodes(task, e.id, e.changes, e.created_at, e.effect)
    for id_, changes, created_at, stored in session.execute(
        revisions.where(e.effect.is_not(None)).limit(_OUTCOMES)
    ):
        effect = Effect.model_validate(stored)
        if effect.interval and effect.representative:
            change = Change.model_validate(dict(effect) | {"images": effect.queries})
            outcomes.append(
                Outcome(
                    kind="revision",
                    description=changes,
                    created_at=created_at,
                    episode_id=id_,
                    change=change,
                )
            )
    return sorted(outcomes, key=lambda outcome: outcome.created_at, reverse=True)[:_OUTCOMES]
