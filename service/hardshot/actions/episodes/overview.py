"""The hardness of many episodes, aggregated by the database."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, time, timedelta
from itertools import pairwise

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import QueryableAttribute, Session

from hardshot.actions.auth import Caller
from hardshot.actions.episodes.records import render_episode
from hardshot.db.database import plan_each_time
from hardshot.db.scores import ScoreRow
from hardshot.db.tables import EpisodeRow, UserRow
from hardshot.schemas import Episode
from hardshot.schemas.admin import EpisodeSelection
from hardshot.storage.backend import Backend

Conditions = Sequence[ColumnElement[bool]]

_HARDEST = 10
_MOST_POINTS = 500
_HARDEST_FIRST = (ScoreRow.percentile.desc(), ScoreRow.loss.desc())


@dataclass(frozen=True)
class Group:
    episodes: int
    percentile: float
    """Their mean."""


@dataclass(frozen=True)
class Point:
    """A measured episode."""

    episode_id: str
    name: str | None
    loss: float
    accuracy: float
    forecast: float


@dataclass(frozen=True)
class Gap:
    """The mean accuracy of the hardest and the easiest tenth of the measured episodes."""

    episodes: int
    hardest: float
    easiest: float


@dataclass(frozen=True)
class Overview:
    episodes: int
    measured: int
    percentile: float | None
    forecast_error: float | None
    """The mean distance between forecast and measured accuracy."""
    tenths: list[int]
    """How many episodes lie in each tenth of the benchmark, from the easiest."""
    days: dict[date, Group]
    users: dict[tuple[int, str], Group]
    """By id and name."""
    gap: Gap | None
    points: list[Point]
    """The newest few hundred."""
    hardest: list[Episode]
    shapes: list[tuple[int, int]]
    """Those to choose from, whatever the filter."""


def get_overview(backend: Backend, caller: Caller, wanted: EpisodeSelection) -> Overview:
    """Of the caller's own episodes, or for an admin of everyone's."""
    visible = [] if caller.admin else [ScoreRow.user_id == caller.user_id]
    where = [*visible, *score_conditions(wanted)]
    with backend.db.read() as session:
        plan_each_time(session)
        episodes, measured, percentile, error, *below = session.execute(
            select(
                func.count(),
                func.count(ScoreRow.accuracy),
                func.avg(ScoreRow.percentile),
                func.avg(func.abs(ScoreRow.accuracy - ScoreRow.forecast)),
                *(func.count().filter(ScoreRow.percentile < edge) for edge in range(10, 100, 10)),
            ).where(*where)
        ).one()
        users = _groups(session, ScoreRow.user_id, where) if caller.admin else {}
        names = session.execute(select(UserRow.id, UserRow.name).where(UserRow.id.in_(users)))
        shapes = session.execute(select(ScoreRow.ways, ScoreRow.shots).where(*visible).distinct())
        return Overview(
            episodes=episodes,
            measured=measured,
            percentile=percentile,
            forecast_error=error,
            tenths=[high - low for low, high in pairwise([0, *below, episodes])],
            days={date.fromordinal(n): g for n, g in _groups(session, ScoreRow.day, where).items()},
            users={(user, name): users[user] for user, name in names},
            gap=_gap(session, where, measured),
            points=_points(session, where),
            hardest=_hardest(session, where),
            shapes=sorted((ways, shots) for ways, shots in shapes),
        )


def score_conditions(wanted: EpisodeSelection) -> Iterator[ColumnElement[bool]]:
    if wanted.min_percentile:
        yield ScoreRow.percentile >= wanted.min_percentile
    if wanted.model:
        yield ScoreRow.model == wanted.model
    if wanted.shape:
        yield (ScoreRow.ways == wanted.shape[0]) & (ScoreRow.shots == wanted.shape[1])
    if wanted.until:
        yield ScoreRow.day <= wanted.until.toordinal()
    if wanted.user:
        named = select(UserRow.id).where(UserRow.name == wanted.user)
        yield ScoreRow.user_id == named.scalar_subquery()
    episodes = select(EpisodeRow.id).correlate(None)
    if wanted.name:
        yield ScoreRow.episode_id.in_(episodes.where(EpisodeRow.name == wanted.name))
    if wanted.since:
        since = wanted.since.replace(tzinfo=UTC) - (wanted.since.utcoffset() or timedelta())
        yield ScoreRow.day >= since.toordinal()
        if since.time() != time.min:
            yield ScoreRow.episode_id.in_(episodes.where(EpisodeRow.created_at >= since))


def user_name(backend: Backend, user_id: int) -> str | None:
    with backend.db.read() as session:
        return session.scalar(select(UserRow.name).where(UserRow.id == user_id))


def _groups(session: Session, by: QueryableAttribute[int], where: Conditions) -> dict[int, Group]:
    groups = select(by, func.count(), func.avg(ScoreRow.percentile)).where(*where)
    return {key: Group(*rest) for key, *rest in session.execute(groups.group_by(by).order_by(by))}


def _gap(session: Session, where: Conditions, measured: int) -> Gap | None:
    if measured < 2:
        return None
    count = -(-measured // 10)
    scored = select(ScoreRow.accuracy).where(ScoreRow.accuracy.is_not(None), *where).limit(count)
    hardest, easiest = (
        session.scalars(select(func.avg(scored.order_by(*order).subquery().c.accuracy))).one()
        for order in (_HARDEST_FIRST, (ScoreRow.percentile, ScoreRow.loss))
    )
    return Gap(count, hardest, easiest)


def _points(session: Session, where: Conditions) -> list[Point]:
    newest = (
        select(ScoreRow)
        .where(ScoreRow.accuracy.is_not(None), *where)
        .order_by(ScoreRow.day.desc())
        .limit(_MOST_POINTS)
        .subquery()
    )
    metrics = (newest.c.loss, newest.c.accuracy, newest.c.forecast)
    named = select(EpisodeRow.id, EpisodeRow.name, *metrics).join(newest)
    return [Point(*row) for row in session.execute(named)]


def _hardest(session: Session, where: Conditions) -> list[Episode]:
    ranked = select(ScoreRow.episode_id).where(*where).order_by(*_HARDEST_FIRST).limit(_HARDEST)
    ids = session.scalars(ranked).all()
    rows = session.scalars(select(EpisodeRow).where(EpisodeRow.id.in_(ids)))
    return [render_episode(row) for row in sorted(rows, key=lambda row: ids.index(row.id))]
