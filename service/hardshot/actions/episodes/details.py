"""One episode in detail: its images, its reference losses, its parent and other models' results."""

import contextlib
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.episodes.records import find_episode, get_episode, render_episode
from hardshot.db.tables import EpisodeRow, ImageRow, ReferenceLossesRow
from hardshot.errors import NotFoundError
from hardshot.schemas import Episode, Role
from hardshot.storage.backend import Backend

_MOST_OTHER_MODELS = 100


@dataclass(frozen=True)
class ListedImage:
    position: int
    file: str
    role: Role
    label: str | None
    key: str


@dataclass(frozen=True)
class RevisionDiff:
    """From a parent to its revision, in images."""

    parent: Episode
    added: int
    removed: int
    relabelled: int
    moved: int
    same_queries: bool


@dataclass(frozen=True)
class EpisodeDetail:
    episode: Episode
    """Its predictions keep only the probability of the predicted class."""
    images: list[ListedImage]
    reference_losses: list[float]
    change: RevisionDiff | None
    """None without a parent that the caller can see."""
    other_models: list[Episode]
    """For each other model version, the newest episode of the same images and labels."""
    may_consent: bool


def get_details(backend: Backend, caller: Caller, episode_id: str) -> EpisodeDetail:
    episode, predictions = get_episode(backend, caller, episode_id)
    if episode.result:
        episode.result.predictions = [
            each.model_copy(update={"probabilities": {each.label: each.probabilities[each.label]}})
            for each in predictions
        ]
    with backend.db.read() as session:
        images, row = _images(session, episode_id), find_episode(session, caller, episode_id)
        key = (row.model_version_id, row.reference_key)
        reference = session.get(ReferenceLossesRow, key) if row.reference_key else None
        change = None
        if row.parent_id:
            with contextlib.suppress(NotFoundError):
                parent = render_episode(find_episode(session, caller, row.parent_id))
                change = _change(parent, _images(session, parent.id), images)
        losses = reference.losses if reference else []
        return EpisodeDetail(
            episode,
            images,
            losses,
            change,
            _other_models(session, caller, row),
            row.has_only_images_of(caller.user_id),
        )


def _images(session: Session, episode_id: str) -> list[ListedImage]:
    columns = select(ImageRow.position, ImageRow.file, ImageRow.role, ImageRow.label, ImageRow.key)
    rows = session.execute(columns.where(ImageRow.episode_id == episode_id).order_by("position"))
    return [ListedImage(*row) for row in rows]


def _change(parent: Episode, old: list[ListedImage], new: list[ListedImage]) -> RevisionDiff:
    before, after = ({(i.file, i.key): i for i in images} for images in (old, new))
    common = [(before[each], after[each]) for each in before.keys() & after.keys()]
    queries, queries_now = ({i.key for i in images if i.role == "query"} for images in (old, new))
    return RevisionDiff(
        parent=parent,
        added=len(after) - len(common),
        removed=len(before) - len(common),
        relabelled=sum(was.label != now.label for was, now in common),
        moved=sum(was.role != now.role for was, now in common),
        same_queries=queries == queries_now,
    )


def _other_models(session: Session, caller: Caller, row: EpisodeRow) -> list[Episode]:
    newest = session.scalars(
        select(EpisodeRow)
        .where(EpisodeRow.user_id.in_([row.user_id, caller.user_id]))
        .where(EpisodeRow.images_digest == row.images_digest)
        .where(EpisodeRow.model_version_id != row.model_version_id)
        .order_by(EpisodeRow.created_at.desc())
        .limit(_MOST_OTHER_MODELS)
    ).all()
    by_version = {each.model_version_id: each for each in reversed(newest)}
    return [render_episode(each) for each in by_version.values()]
