"""Finding, counting and sorting episodes, by the filters of the list and the hardness page.

Those that have succeeded are found by their scores. The others are few, and are read whole.
"""

import heapq
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from typing import Literal

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller, list_users
from hardshot.actions.episodes.records import is_model, render_episode
from hardshot.db.database import plan_each_time
from hardshot.db.scores import ScoreRow, folded_title, microseconds
from hardshot.db.tables import UNFINISHED, EpisodeRow, JobRow, ModelVersionRow, UserRow
from hardshot.schemas import Episode
from hardshot.schemas.admin import EpisodeSelection
from hardshot.storage.backend import Backend
from hardshot.storage.scores import is_superseded

Conditions = Sequence[ColumnElement[bool]]
Sort = Literal["newest", "oldest", "hardest", "easiest", "name"]
State = Literal["succeeded", "waiting", "failed"]
"""An episode is waiting while it is queued or running."""

_ID = re.compile(r"[0-9a-f]{32}")
ORDERS = {
    "newest": (ScoreRow.uploaded.desc(),),
    "oldest": (ScoreRow.uploaded,),
    "hardest": (ScoreRow.percentile.desc(), ScoreRow.loss.desc()),
    "easiest": (ScoreRow.percentile, ScoreRow.loss),
    "name": (ScoreRow.title, ScoreRow.uploaded),
}


@dataclass(frozen=True)
class Counts:
    states: Counter[State]
    superseded: int
    """Those that fit too, and are left out because a later revision has succeeded."""


@dataclass(frozen=True)
class Choices:
    """What the caller's episodes can be filtered by."""

    shapes: list[tuple[int, int]]
    models: dict[str, list[int]]
    """Each name's versions."""
    users: list[str]


@dataclass(frozen=True)
class _Entry:
    id: str
    title: str
    uploaded: int
    state: State
    superseded: bool


def find_episodes(
    backend: Backend,
    caller: Caller,
    wanted: EpisodeSelection,
    state: State | None,
    sort: Sort,
    positions: range,
) -> tuple[list[Episode], Counts]:
    """The episodes at these positions of the sorted list, and how many there are in all."""
    with backend.db.read() as session:
        plan_each_time(session)
        where = visible_scores(caller, wanted)
        unscored = _unscored(session, caller, wanted)
        counts = _counts(session, caller, wanted, unscored, state)
        others = [each for each in unscored if _is_shown(each, wanted, state)]
        scored = select(ScoreRow.episode_id.label("id"), ScoreRow.title, ScoreRow.uploaded)
        first = scored.where(*where).order_by(*ORDERS[sort]).limit(positions.stop)
        rows = session.execute(first).all() if counts.states["succeeded"] else []

        def key(episode: _Entry) -> tuple[str, int]:
            by_time = episode.uploaded if sort in ("oldest", "name") else -episode.uploaded
            return episode.title if sort == "name" else "", by_time

        others.sort(key=key)
        found = [_Entry(*row, "succeeded", superseded=False) for row in rows]
        by_hardness = sort in ("hardest", "easiest")
        merged = [*found, *others] if by_hardness else heapq.merge(found, others, key=key)
        ids = [each.id for each in islice(merged, positions.start, positions.stop)]
        shown = {e.id: e for e in session.scalars(select(EpisodeRow).where(EpisodeRow.id.in_(ids)))}
        return [render_episode(shown[each]) for each in ids if each in shown], counts


def get_choices(backend: Backend, caller: Caller) -> Choices:
    own = [] if caller.admin else [ScoreRow.user_id == caller.user_id]
    shapes = select(ScoreRow.ways, ScoreRow.shots).where(*own).distinct()
    used = select(EpisodeRow.id).where(EpisodeRow.model_version_id == ModelVersionRow.id).exists()
    versions = select(ModelVersionRow.name, ModelVersionRow.version).where(used)
    if not caller.admin:
        versions = versions.where(~ModelVersionRow.private)
    models: dict[str, list[int]] = {}
    with backend.db.read() as session:
        for name, version in sorted(session.execute(versions)):
            models.setdefault(name, []).append(version)
        found = sorted((ways, shots) for ways, shots in session.execute(shapes))
    return Choices(found, models, list_users(backend) if caller.admin else [])


def visible_scores(caller: Caller, wanted: EpisodeSelection) -> Conditions:
    """Of the caller's own episodes, or for an admin of everyone's."""
    own = [] if caller.admin else [ScoreRow.user_id == caller.user_id]
    return [*own, *score_conditions(wanted)]


def score_conditions(wanted: EpisodeSelection) -> Iterator[ColumnElement[bool]]:
    yield from _on_the_result(wanted)
    if wanted.latest:
        yield ~ScoreRow.superseded
    if wanted.model:
        yield is_model(ScoreRow.model, ScoreRow.version, wanted.model)
    if wanted.user:
        yield ScoreRow.user_id == _id_of(wanted.user)
    if wanted.name:
        named = select(EpisodeRow.id).where(EpisodeRow.name == wanted.name)
        yield ScoreRow.episode_id.in_(named.correlate(None))
    if text := (wanted.search or "").casefold():
        in_title = ScoreRow.title.contains(text, autoescape=True)
        yield (in_title | (ScoreRow.episode_id == text)) if _ID.fullmatch(text) else in_title
    start, stop = _period(wanted)
    if start is not None:
        yield ScoreRow.uploaded >= start
    if stop is not None:
        yield ScoreRow.uploaded < stop


def _on_the_result(wanted: EpisodeSelection) -> Iterator[ColumnElement[bool]]:
    if wanted.min_percentile:
        yield ScoreRow.percentile >= wanted.min_percentile
    if wanted.below_percentile is not None:
        yield ScoreRow.percentile < wanted.below_percentile
    if wanted.shape:
        yield (ScoreRow.ways == wanted.shape[0]) & (ScoreRow.shots == wanted.shape[1])
    if wanted.measured:
        yield ScoreRow.accuracy.is_not(None)


def _period(wanted: EpisodeSelection) -> tuple[int | None, int | None]:
    stops = [microseconds(wanted.before)] if wanted.before else []
    if wanted.until:
        stops.append(microseconds(datetime.combine(wanted.until, time.max)) + 1)
    return microseconds(wanted.since) if wanted.since else None, min(stops, default=None)


def _id_of(user: str) -> ColumnElement[int]:
    return select(UserRow.id).where(UserRow.name == user).scalar_subquery()


def _unscored(session: Session, caller: Caller, wanted: EpisodeSelection) -> list[_Entry]:
    if list(_on_the_result(wanted)):
        return []
    # The jobs are read first, by their status: few of the episodes are wanted.
    jobs = select(JobRow.id, JobRow.status).where(JobRow.status.in_([*UNFINISHED, "failed"]))
    if not caller.admin:
        jobs = jobs.where(JobRow.user_id == caller.user_id)
    if wanted.user:
        jobs = jobs.where(JobRow.user_id == _id_of(wanted.user))
    query = jobs.join(EpisodeRow).add_columns(
        EpisodeRow.name, EpisodeRow.created_at, is_superseded()
    )
    if wanted.model:
        model = is_model(ModelVersionRow.name, ModelVersionRow.version, wanted.model)
        query = query.where(EpisodeRow.model_version.has(model))
    text, (start, stop), found = (wanted.search or "").casefold(), _period(wanted), []
    for id_, status, name, created_at, superseded in session.execute(query):
        title, uploaded = folded_title(name, id_), microseconds(created_at)
        if (
            (text in title or text == id_)
            and wanted.name in (None, name)
            and (start is None or start <= uploaded)
            and (stop is None or uploaded < stop)
        ):
            state: State = "failed" if status == "failed" else "waiting"
            found.append(_Entry(id_, title, uploaded, state, superseded))
    return found


def _is_shown(episode: _Entry, wanted: EpisodeSelection, state: State | None) -> bool:
    return state in (None, episode.state) and not (wanted.latest and episode.superseded)


def _counts(
    session: Session,
    caller: Caller,
    wanted: EpisodeSelection,
    unscored: Sequence[_Entry],
    state: State | None,
) -> Counts:
    states = Counter(each.state for each in unscored if _is_shown(each, wanted, state))
    superseded = sum(state in (None, each.state) for each in unscored) - states.total()
    if state in (None, "succeeded"):
        where = visible_scores(caller, wanted.model_copy(update={"latest": False}))
        scored = select(func.count(), func.count().filter(ScoreRow.superseded)).where(*where)
        fitting, earlier = session.execute(scored).one()
        hidden = earlier if wanted.latest else 0
        states["succeeded"], superseded = fitting - hidden, superseded + hidden
    return Counts(+states, superseded)
