"""Making a data set from the episodes and classifiers whose owners allow training."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Select, exists, func, select, tuple_
from sqlalchemy.orm import Session

from hardshot.actions.episodes.selection import Candidate, conditions, matches
from hardshot.actions.training.datasets import add_dataset
from hardshot.db.classifiers import ClassifierRow, ClassifierUseRow, SampleRow, VersionRow
from hardshot.db.scores import ScoreRow, microseconds
from hardshot.db.tables import (
    BlobOwnerRow,
    DatasetImageRow,
    DatasetRow,
    EpisodeRow,
    EpisodeUseRow,
    ImageRow,
    WithdrawalRow,
    new_id,
)
from hardshot.db.tasks import TaskMemberRow, TaskRow
from hardshot.errors import ConflictError, InvalidError, TooLargeError, counted, listing
from hardshot.schemas.admin import Dataset, EpisodeSelection
from hardshot.schemas.overview import Supply
from hardshot.storage import references, task_labels
from hardshot.storage.backend import Backend
from hardshot.storage.datasets import assign_parts, trained_on
from hardshot.storage.labels import of_version
from hardshot_models.spec.datasets import shuffle_key
from hardshot_models.spec.splits import Split

_EPISODES_WORTH_COUNTING = 1000  # The images of more would take a page too long.
_TEST_IMAGES = select(ClassifierRow.user_id, SampleRow.key).join(SampleRow).where(SampleRow.test)
"""With their owners. They are not trained on, even if they are also in one of their episodes."""


@dataclass(frozen=True)
class _Source:
    """The training images of one task: a classifier, or episodes of the same classes."""

    user_id: int
    episode_ids: tuple[str, ...]
    images: tuple[tuple[str, str], ...]
    """Each one's label and key, with each class in a fixed shuffle."""
    classifier_id: str | None = None


def count_supply(backend: Backend, wanted: EpisodeSelection, *, in_full: bool = False) -> Supply:
    """What a data set could be made from. The images of very many episodes are counted only
    `in_full`."""
    consenting = select(func.count()).select_from(_consenting(wanted).subquery())
    with backend.db.read() as session:
        episodes, classifiers = session.scalars(consenting).one(), [*_classifiers(session, wanted)]
        counted = in_full or episodes <= _EPISODES_WORTH_COUNTING
        images = len(_all_offered(session, wanted, classifiers)) if counted else None
        return Supply(episodes, images, len(classifiers))


def create_from_episodes(backend: Backend, name: str, wanted: EpisodeSelection) -> Dataset:
    _check_supply(backend, wanted)
    with backend.db.read() as session:
        sources, notes = _sources(session, wanted)
        tasks = [f"{name}-{n + 1}" if len(sources) > 1 else None for n in range(len(sources))]
        images = [
            DatasetImageRow(
                file=f"{label}/{key}", label=label, key=key, task=task, user_id=source.user_id
            )
            for source, task in zip(sources, tasks, strict=True)
            for label, key in source.images
        ]
        _split(session, images, notes)
        seen = trained_on(session)
    row = DatasetRow(id=new_id(), name=name, split=Split().model_dump(), skipped=[], notes=notes)
    with backend.db.exclusive() as session:  # As withdrawing consent and deleting are.
        offered = _all_offered(session, wanted, classifiers := list(_classifiers(session, wanted)))
        giving = {source.classifier_id for source in sources if source.classifier_id}
        used = {
            each: task for s, task in zip(sources, tasks, strict=True) for each in s.episode_ids
        }
        gone = used.keys() - set(session.scalars(_consenting(wanted)))
        gone |= giving - {source.classifier_id for source in classifiers}
        if gone or not offered >= {(image.user_id, image.key) for image in images}:
            raise ConflictError("consent_changed", "An episode was withdrawn just now. Try again.")
        session.add(BlobOwnerRow(id=row.id))
        session.flush()
        references.add(session, row.id, (image.key for image in images))
        session.add_all(
            EpisodeUseRow(owner_id=row.id, episode_id=e, task=t) for e, t in used.items()
        )
        session.add_all(ClassifierUseRow(owner_id=row.id, classifier_id=each) for each in giving)
        try:
            return add_dataset(session, backend, row, images)
        except InvalidError as error:
            if models := [seen[image.key] for image in images if image.key in seen]:
                detail = (
                    f"{error.detail} But {len(models):,} of them cannot be held out, because these "
                    f"versions were trained on them: {listing(sorted(set(models)))}. Select more "
                    "episodes, train on the earlier data set, or delete those versions."
                )
                raise InvalidError(error.code, detail) from None
            raise InvalidError(error.code, " ".join([error.detail, *notes])) from None


def _check_supply(backend: Backend, wanted: EpisodeSelection) -> None:
    images = count_supply(backend, wanted, in_full=True).images
    if images and images > backend.settings.max_dataset_images:
        limit = backend.settings.limit("max_dataset_images")
        raise TooLargeError("too_many_images", f"A data set may have {limit} images. Filter more.")


def _consenting(wanted: EpisodeSelection) -> Select[str]:
    scored = select(ScoreRow.episode_id).where(ScoreRow.episode_id == EpisodeRow.id)
    fits = scored.where(*conditions(wanted)).exists()
    return select(EpisodeRow.id).filter_by(allow_training=True).where(fits, EpisodeRow.is_plain())


def _offered(wanted: EpisodeSelection) -> Select[int, str]:
    """Users and their images. A withdrawal holds for its images in all of its owner's episodes."""
    withdrawn = exists().where(
        WithdrawalRow.key == ImageRow.key, WithdrawalRow.user_id == EpisodeRow.user_id
    )
    return (
        select(EpisodeRow.user_id, ImageRow.key)
        .join(ImageRow)
        .where(
            EpisodeRow.id.in_(_consenting(wanted).correlate(None)),
            ImageRow.label.is_not(None),
            ~withdrawn,
            tuple_(EpisodeRow.user_id, ImageRow.key).not_in(_TEST_IMAGES),
        )
        .distinct()
    )


def _all_offered(
    session: Session, wanted: EpisodeSelection, classifiers: Sequence[_Source]
) -> set[tuple[int, str]]:
    return {(user_id, key) for user_id, key in session.execute(_offered(wanted))} | _of(classifiers)


def _of(sources: Sequence[_Source]) -> set[tuple[int, str]]:
    return {(source.user_id, key) for source in sources for _, key in source.images}


def _shuffled(images: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(images, key=lambda image: (image[0], shuffle_key(image[1]))))


def _classifiers(session: Session, wanted: EpisodeSelection) -> Iterator[_Source]:
    """Each consenting classifier that fits, without the images that its owner has withdrawn.
    An image that one user has in several counts once, in the one that learned last."""
    consenting = select(ClassifierRow).filter_by(allow_training=True)
    taken: dict[int, set[str]] = {}
    for row in session.scalars(consenting.order_by(ClassifierRow.learned_at.desc())).all():
        version = session.get(VersionRow, (row.id, row.assessed_version))
        if not (version and version.setup.is_plain):  # Training classifies whole frames.
            continue
        if not matches(wanted, _as_candidate(session, row, version)):
            continue
        if row.user_id not in taken:
            withdrawn = select(WithdrawalRow.key).filter_by(user_id=row.user_id)
            tested = _TEST_IMAGES.where(ClassifierRow.user_id == row.user_id)
            tested_keys = tested.with_only_columns(SampleRow.key, maintain_column_froms=True)
            taken[row.user_id] = set(session.scalars(withdrawn.union(tested_keys)))
        images = of_version(session, row.id, None)
        if offered := {i.key: i.label for i in images if i.key not in taken[row.user_id]}:
            taken[row.user_id] |= offered.keys()
            yield _Source(row.user_id, (), _shuffled((c, k) for k, c in offered.items()), row.id)


def _as_candidate(session: Session, row: ClassifierRow, version: VersionRow) -> Candidate:
    """A classifier's latest assessed version, as the episode filter sees it."""
    assert version.result is not None
    return Candidate(
        id=row.id,
        user=row.user.name,
        name=row.name,
        title=row.name.casefold(),
        model=version.model_version.name,
        version=version.model_version.version,
        uploaded=microseconds(version.created_at),
        percentile=version.result["hardness"]["percentile"],
        ways=len(version.class_sizes),
        shots=min(version.class_sizes.values()),
        task_id=session.scalar(select(TaskMemberRow.task_id).filter_by(id=row.id)),
    )


def _sources(session: Session, wanted: EpisodeSelection) -> tuple[list[_Source], list[str]]:
    """The tasks to train on, and notes on their labels. Classifiers come first, because their
    labels are kept up to date. A correction counts even if its own episode is not selected."""
    sources = list(_classifiers(session, wanted))
    selected = set(session.scalars(_consenting(wanted)))
    offered = _all_offered(session, wanted, []) - _of(sources)
    giving = select(TaskMemberRow.task_id).where(TaskMemberRow.id.in_(_consenting(wanted)))
    conflicts = doubtful = 0
    for task in session.scalars(
        select(TaskRow).where(TaskRow.id.in_(giving)).order_by(TaskRow.created_at)
    ).all():
        known = task_labels.read(session, task, whole=True)
        own = [source for source in known.sources if source.id in selected]
        keys = {
            i.key for e in own for i in e.images if i.label and (task.user_id, i.key) in offered
        }
        copies = {key for key, kind in known.doubts.items() if kind == "label_conflicts"}
        torn = known.conflicts.keys() | copies
        taken = (keys & known.consented) - torn
        conflicts += len(keys & torn)
        doubtful += len(taken & known.doubts.keys())
        if images := _shuffled((known.labels[key], key) for key in taken):
            sources.append(_Source(task.user_id, tuple(episode.id for episode in own), images))
    notes = {
        f"It leaves out {counted(conflicts, 'image')} with conflicting labels.": conflicts,
        f"It includes {counted(doubtful, 'image')} with a doubtful label.": doubtful,
    }
    advice = "Owners can settle those on their task's page."
    return sources, [f"{note} {advice}" for note, count in notes.items() if count]


def _split(session: Session, images: Sequence[DatasetImageRow], notes: Sequence[str]) -> None:
    if notes and not images:
        raise InvalidError("no_episodes", " ".join(["The data set would be empty.", *notes]))
    if not images:
        raise InvalidError(
            "no_episodes",
            "No episode fits these filters, has labelled images, and has its owner's consent. "
            "Owners give that on an episode's page, or with ?allow_training=true. Those with a "
            "normal class or a region give no images.",
        )
    if not assign_parts(session, images):
        raise ConflictError("consent_changed", "An episode was deleted just now. Try again.")
