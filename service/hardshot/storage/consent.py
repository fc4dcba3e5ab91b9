"""Which data sets and model versions hold an episode's images, and taking those back."""

from collections.abc import Sequence

from sqlalchemy import Select, delete, insert, literal, select, update
from sqlalchemy.orm import Session

from hardshot.db.tables import (
    UNFINISHED,
    DatasetImageRow,
    DatasetRow,
    EpisodeRow,
    EpisodeUseRow,
    ImageRow,
    JobRow,
    ModelVersionRow,
    TrainingRow,
    WithdrawalRow,
)
from hardshot.storage import references
from hardshot.storage.datasets import count_images, images_of
from hardshot_models.spec.history import History


def give(session: Session, episode: EpisodeRow) -> None:
    """For all of its images, even those that were withdrawn."""
    episode.allow_training = True
    _clear_withdrawals(session, episode)


def withdraw(session: Session, episode: EpisodeRow) -> list[str]:
    """Take an episode's images out of every data set, even where they came by another episode of
    its owner's, such as a revision. Call in an exclusive transaction.

    Returns the keys to collect after the commit.
    """
    _clear_withdrawals(session, episode)  # So that none is listed twice.
    episode.allow_training = False
    keys = _keys(episode).add_columns(literal(episode.user_id)).distinct()
    session.execute(insert(WithdrawalRow).from_select(["key", "user_id"], keys))
    sharing = (
        select(ImageRow.episode_id)
        .join(EpisodeRow)
        .where(EpisodeRow.user_id == episode.user_id, ImageRow.key.in_(_keys(episode)))
    )
    _mark_models(session, sharing)
    return _take_back(session, episode, sharing)


def forget(session: Session, episode: EpisodeRow, *, expired: bool) -> list[str]:
    """As `withdraw`, for an episode that is deleted: only from what was made from it. Expiry is
    no one's change of mind, so it marks no model."""
    if not expired:
        _mark_models(session, [episode.id])
    return _take_back(session, episode, [episode.id])


def note_training(session: Session, version: ModelVersionRow, job: TrainingRow) -> None:
    """A new version holds the episodes of its data set, and those of its base."""
    sources = EpisodeUseRow.owner_id.in_([job.dataset_id, job.base_version_id])
    used = select(literal(version.id), EpisodeUseRow.episode_id).where(sources).distinct()
    session.execute(insert(EpisodeUseRow).from_select(["owner_id", "episode_id"], used))
    if job.base_version_id:
        base = session.get_one(ModelVersionRow, job.base_version_id)
        version.consent_withdrawn = base.consent_withdrawn


def _clear_withdrawals(session: Session, episode: EpisodeRow) -> None:
    theirs = delete(WithdrawalRow).filter_by(user_id=episode.user_id)
    session.execute(theirs.where(WithdrawalRow.key.in_(_keys(episode))))


def _owners(episodes: Select[str] | Sequence[str]) -> Select[str]:
    return select(EpisodeUseRow.owner_id).where(EpisodeUseRow.episode_id.in_(episodes))


def _mark_models(session: Session, episodes: Select[str] | Sequence[str]) -> None:
    trained = update(ModelVersionRow).where(ModelVersionRow.id.in_(_owners(episodes)))
    session.execute(trained.values(consent_withdrawn=True))


def _take_back(
    session: Session, episode: EpisodeRow, through: Select[str] | Sequence[str]
) -> list[str]:
    freed: list[str] = []
    for dataset in session.scalars(
        select(DatasetRow).where(DatasetRow.id.in_(_owners(through)))
    ).all():
        session.execute(delete(EpisodeUseRow).filter_by(owner_id=dataset.id, episode_id=episode.id))
        theirs = delete(DatasetImageRow).filter_by(dataset_id=dataset.id, user_id=episode.user_id)
        taken = theirs.where(DatasetImageRow.key.in_(_keys(episode))).returning(DatasetImageRow.key)
        if keys := set(session.scalars(taken)):
            keys -= {image.key for image in images_of(session, dataset.id)}
            freed += references.remove(session, dataset.id, keys)
            count_images(session, dataset)
            freed += _start_again(session, dataset.id)
    return freed


def _start_again(session: Session, dataset_id: str) -> list[str]:
    """Drop what the data set's unfinished jobs have learned. A running one loses its claim."""
    freed: list[str] = []
    jobs = select(TrainingRow).filter_by(dataset_id=dataset_id, model_version_id=None)
    for job in session.scalars(jobs).all():
        running = update(JobRow).where(JobRow.id == job.id, JobRow.status.in_(UNFINISHED))
        session.execute(running.values(status="queued"))
        session.refresh(job)  # Its worker may have saved a checkpoint until just now.
        freed += references.remove(session, job.id, filter(None, [job.checkpoint_key]))
        job.checkpoint_key, job.history = None, History().model_dump()
        job.progress = {"steps": job.job.total}
    return freed


def _keys(episode: EpisodeRow) -> Select[str]:
    return select(ImageRow.key).where(ImageRow.episode_id == episode.id).correlate(None)
