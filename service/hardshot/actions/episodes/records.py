"""Reading, updating and deleting episodes. Only an admin can see another user's."""

from collections.abc import Iterator
from typing import IO

from pydantic_core import to_json
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.episodes import lineage, selection
from hardshot.actions.pictures import defect_picture, not_flagged, picture, thumbnail
from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import EpisodeRow, ImageRow, JobRow
from hardshot.errors import ForbiddenError, NotFoundError
from hardshot.schemas import (
    Episode,
    EpisodeImage,
    EpisodeUpdate,
    Page,
    Prediction,
    Progress,
    Status,
)
from hardshot.schemas.admin import EpisodeSelection
from hardshot.storage import consent, references
from hardshot.storage.backend import Backend
from hardshot.storage.retention import remove_episode


def get_episode(
    backend: Backend, caller: Caller, episode_id: str
) -> tuple[Episode, Iterator[Prediction]]:
    """The episode, and its predictions to read one by one: together they may hold half a million
    probabilities."""
    with backend.db.read() as session:
        row = find_episode(session, caller, episode_id)

    def predictions() -> Iterator[Prediction]:
        if row.predictions_key is None:
            return
        with open_own_file(backend, caller, episode_id, row.predictions_key) as file:
            yield from map(Prediction.model_validate_json, file)

    return render_episode(row), predictions()


def find_prediction(backend: Backend, caller: Caller, episode_id: str, file: str) -> Prediction:
    """One query's prediction, from a succeeded episode. Only the lines that name it are parsed."""
    with backend.db.read() as session:
        key, name = find_episode(session, caller, episode_id).predictions_key, to_json(file)
    assert key is not None
    with open_own_file(backend, caller, episode_id, key) as lines:
        candidates = (Prediction.model_validate_json(line) for line in lines if name in line)
        return next(each for each in candidates if each.file == file)


def open_own_file(backend: Backend, caller: Caller, episode_id: str, key: str) -> IO[bytes]:
    try:
        return backend.blobs.open(key)
    except FileNotFoundError:
        with backend.db.read() as session:
            find_episode(session, caller, episode_id)  # Not found, if it was deleted just now.
        raise


def list_episodes(
    backend: Backend,
    caller: Caller,
    wanted: EpisodeSelection,
    status: Status | None,
    paging: Paging,
) -> Page[Episode]:
    query = _visible(caller).join(EpisodeRow.model_version)
    query = query.where(*selection.conditions(wanted, selection.EPISODE_COLUMNS))
    if status:
        query = query.where(EpisodeRow.job.has(JobRow.status == status))
    with backend.db.read() as session:
        order = (EpisodeRow.created_at, EpisodeRow.id)
        return page_of(session, query, order, paging, render_episode, descending=True)


def list_images(
    backend: Backend, caller: Caller, episode_id: str, paging: Paging
) -> Page[EpisodeImage]:
    with backend.db.read() as session:
        find_episode(session, caller, episode_id)
        query = select(ImageRow).where(ImageRow.episode_id == episode_id)
        return page_of(session, query, (ImageRow.position,), paging, render_image)


def get_thumbnail(backend: Backend, caller: Caller, episode_id: str, position: int) -> bytes:
    image = _find_image(backend, caller, episode_id, position)
    try:
        return thumbnail(backend, image.key, image.file)
    except FileNotFoundError:
        detail = f"No worker has read {image.file} yet, so it has no thumbnail."
        raise NotFoundError("thumbnail_not_ready", detail, [image.file]) from None


def get_picture(backend: Backend, caller: Caller, episode_id: str, position: int) -> bytes:
    image = _find_image(backend, caller, episode_id, position)
    with open_own_file(backend, caller, episode_id, image.key) as content:
        return picture(content, image.file, backend.settings)


def get_defect(backend: Backend, caller: Caller, episode_id: str, position: int) -> bytes:
    image = _find_image(backend, caller, episode_id, position)
    with backend.db.read() as session:
        row = find_episode(session, caller, episode_id)
    is_predicted = row.predictions_key and image.role == "query"
    prediction = find_prediction(backend, caller, episode_id, image.file) if is_predicted else None
    if not (prediction and prediction.anomaly_map):
        raise not_flagged(image.file)
    nearest = select(ImageRow).filter_by(episode_id=episode_id, file=prediction.nearest_support[0])
    with backend.db.read() as session:
        good = session.scalar(nearest)
    try:
        return defect_picture(backend, image, prediction.anomaly_map, good, row.setup.region)
    except FileNotFoundError:
        _find_image(backend, caller, episode_id, position)  # Not found, if it was deleted just now.
        raise


def _find_image(backend: Backend, caller: Caller, episode_id: str, position: int) -> ImageRow:
    with backend.db.read() as session:
        find_episode(session, caller, episode_id)
        if image := session.get(ImageRow, (episode_id, position)):
            return image
    raise NotFoundError("image_not_found", f"The episode has no image number {position}.")


def learned_queries(backend: Backend, caller: Caller, episode_id: str) -> dict[str, str]:
    """By file, the labels of the support images that an earlier revision has as queries."""
    with backend.db.read() as session:
        row = find_episode(session, caller, episode_id)
        earlier = select(EpisodeRow.id).where(
            EpisodeRow.original_id == row.original_id, EpisodeRow.revision < row.revision
        )
        queries = select(ImageRow.file, ImageRow.key).filter_by(role="query")
        were = set(map(tuple, session.execute(queries.where(ImageRow.episode_id.in_(earlier)))))
        support = select(ImageRow).filter_by(episode_id=row.id, role="support")
        images = session.scalars(support.order_by(ImageRow.position))
        return {i.file: i.label for i in images if i.label and (i.file, i.key) in were}


def delete_episode(
    backend: Backend, caller: Caller, episode_id: str, *, revisions: bool = False
) -> None:
    """Delete the episode, and every image, thumbnail and embedding that nothing else uses."""
    with backend.db.exclusive() as session:
        row = find_episode(session, caller, episode_id)
        family = select(EpisodeRow.id).filter_by(original_id=row.original_id, user_id=row.user_id)
        ids = session.scalars(family.order_by(EpisodeRow.revision)).all() if revisions else [row.id]
        freed = [key for each in ids for key in remove_episode(session, each)]
    references.collect(backend, freed)


def update_episode(
    backend: Backend, caller: Caller, episode_id: str, changes: EpisodeUpdate
) -> Episode:
    given, freed = changes.model_dump(exclude_unset=True), list[str]()
    with backend.db.exclusive() as session:  # As making a data set is.
        row = find_episode(session, caller, episode_id)
        row.keep = given.get("keep", row.keep)
        if "name" in given:
            lineage.rename(session, row, changes.name)
        if changes.allow_training:
            check_may_consent(borrowed=not row.has_only_images_of(caller.user_id))
            consent.give(session, row)
        elif "allow_training" in given:
            freed = consent.withdraw(session, row)
        session.flush()
        updated = render_episode(row)
    references.collect(backend, freed)
    return updated


def check_may_consent(*, borrowed: bool) -> None:
    if borrowed:
        raise ForbiddenError("not_owner", "Only whoever uploaded these images can allow training.")


def find_episode(session: Session, caller: Caller, episode_id: str) -> EpisodeRow:
    if row := session.scalar(_visible(caller).where(EpisodeRow.id == episode_id)):
        return row
    raise NotFoundError("episode_not_found", f"There is no episode {episode_id}.")


def _visible(caller: Caller) -> Select[EpisodeRow]:
    query = select(EpisodeRow)
    return query if caller.admin else query.where(EpisodeRow.user_id == caller.user_id)


def render_image(row: ImageRow) -> EpisodeImage:
    url = f"/v1/episodes/{row.episode_id}/images/{row.position}/thumbnail"
    return EpisodeImage(
        file=row.file, role=row.role, label=row.label, added_in=row.added_in, thumbnail_url=url
    )


def render_episode(row: EpisodeRow) -> Episode:
    return Episode.model_validate(
        {
            "id": row.id,
            "name": row.name,
            "user": row.user.name,
            "parent_id": row.parent_id,
            "revision": row.revision,
            "changes": row.changes,
            "effect": row.effect,
            "created_at": row.created_at,
            "status": row.job.status,
            "progress": Progress.model_validate(row.job, from_attributes=True),
            "model": {"name": row.model_version.name, "version": row.model_version.version},
            "effort": row.effort,
            **row.setup.model_dump(),
            "benchmark": row.benchmark,
            "classes": row.classes,
            "warnings": row.warnings,
            "error": row.job.error,
            "result": row.result,
            "allow_training": row.allow_training,
            "keep": row.keep,
        }
    )
