"""Making a classifier, from an upload, an episode or a task."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.classifiers import names
from hardshot.actions.classifiers.testing import with_uses
from hardshot.actions.episodes.records import check_may_consent, find_episode
from hardshot.actions.episodes.uploads import read_parent
from hardshot.actions.models.registry import ModelChoice, choose_model, inherited_model
from hardshot.actions.uploads import accept, new_job
from hardshot.db.classifiers import ClassifierNameRow, ClassifierRow
from hardshot.errors import InvalidError, counted
from hardshot.intake.layouts.names import in_test_folder
from hardshot.intake.manifest import Manifest
from hardshot.jobs.dispatch import Dispatcher
from hardshot.jobs.kinds import MAINTENANCE, Queue
from hardshot.schemas import Setup, SetupChanges
from hardshot.schemas.uploads import Reading
from hardshot.settings import Settings
from hardshot.storage import consent, labels, references, removals, testing
from hardshot.storage.backend import Backend
from hardshot.storage.retention import remove_classifier
from hardshot.storage.samples import new_samples
from hardshot_models.spec.catalogue import Effort

_DIGEST_IN_A_NAME = 6
_LONGEST_SUGGESTION = 190


@dataclass(frozen=True)
class Request:
    caller: Caller
    name: str | None
    model: str | None
    benchmark: str | None
    allow_training: bool
    dry_run: bool
    effort: Effort | None = None
    setup: SetupChanges = field(default_factory=SetupChanges)


@dataclass(frozen=True)
class Origin:
    """The episode or the task whose stored images a classifier starts with."""

    name: str | None
    description: str
    borrowed: bool
    check: Callable[[Session], object]
    """Raises if any of the images may have been deleted before they were referenced."""
    removed: frozenset[str] = frozenset()
    setup: Setup = field(default_factory=Setup)


def from_episode(
    backend: Backend, request: Request, episode_id: str, *, skip_unreadable: bool
) -> tuple[ModelChoice, Manifest, Origin]:
    """An episode's images with all their labels, and its model unless the request names one."""
    episode, caller = read_parent(backend, request.caller, episode_id), request.caller
    model = request.model or inherited_model(backend, episode.model)
    choice = choose_model(
        backend,
        caller,
        model,
        request.benchmark,
        episode.benchmark,
        effort=request.effort,
        preferred_effort=episode.effort,
    )
    images = [
        replace(i, test=bool(i.role == "query" and i.label and in_test_folder(i.file, i.label)))
        for i in episode.inherited(skip_unreadable=skip_unreadable)
    ]
    origin = Origin(
        episode.name,
        f"the episode {episode.name or episode.id}",
        episode.borrowed,
        lambda session: find_episode(session, caller, episode.id),
        episode.removed,
        episode.setup,
    )
    manifest = Manifest(images, sample_range=episode.sample_range)
    return choice, replace(manifest, warnings=episode.left_out(manifest)), origin


def create(
    backend: Backend,
    dispatcher: Dispatcher,
    request: Request,
    choice: ModelChoice,
    manifest: Manifest,
    origin: Origin | None = None,
) -> str | Reading:
    """Returns the classifier's id, which for a retry is the first one's, or a dry run's result."""
    settings, user_id = backend.settings, request.caller.user_id
    uploaded = sorted(manifest.images, key=lambda image: image.file)
    with backend.db.read() as session:
        divided = testing.divide(session, settings, "", uploaded)
    images, tests = divided.others, divided.tests
    setup = request.setup.applied_to(origin.setup if origin else Setup(normal=manifest.normal))
    sizes = Counter(image.label for image in images if image.label)
    labels.check_sizes(sizes, settings, Counter(), setup.normal)
    request_parts = [manifest.digest, str(choice), *(image.key for image in tests)]
    request_parts += [] if choice.effort == "auto" else [choice.effort]
    request_parts += [*setup.changes_from(Setup()), *setup.confirmed]
    digest = hashlib.sha256(" ".join(request_parts).encode()).hexdigest()
    row = ClassifierRow(
        user_id=user_id,
        model_version_id=choice.version_id,
        benchmark=choice.benchmark,
        effort=choice.effort,
        setup=setup,
        warnings=[warning.model_dump() for warning in (*manifest.warnings, *divided.warnings)],
        sample_range=manifest.sample_range and list(manifest.sample_range),
        request_digest=digest,
        borrowed=bool(origin and origin.borrowed),
    )
    check_may_consent(borrowed=request.allow_training and row.borrowed)
    freed: list[str] = []

    def check(session: Session) -> str | None:
        if origin:
            origin.check(session)
        row.name = request.name or _suggested_name(session, user_id, origin, digest)
        earlier = _earlier(session, user_id, row.name, digest)
        if earlier is None:
            _check_count(session, settings, user_id)
        elif not _never_learned(earlier):
            return earlier.id
        elif not request.dry_run:  # Before the quota is checked, since this makes room.
            freed.extend(remove_classifier(session, earlier.id))
        return None

    def add(session: Session, classifier_id: str) -> None:
        row.job = new_job(classifier_id, request.caller, len(manifest.sizes), settings, MAINTENANCE)
        session.add(row)
        session.flush()
        names.bind_for_owner(session, row)
        samples = new_samples(row.id, ((i.file, i.key, i.size) for i in images))
        session.add_all(samples)
        given = {s: image.label for s, image in zip(samples, images, strict=True) if image.label}
        row.confirmed = sorted(each.id for each in given if each.file in setup.confirmed)
        source = origin.description if origin else "an upload"
        what = f"Made from {source}, with {counted(len(given), 'label')}"
        labels.edit(session, settings, row, user_id, ("upload", what), given)
        removals.add(session, row.id, origin.removed if origin else ())
        testing.add(session, row, divided)
        if request.allow_training:
            consent.give(session, row)

    made = accept(backend, manifest, user_id, check, add, dry_run=request.dry_run)
    if isinstance(made, Reading):
        learned, tested = ([image.label for image in each] for each in (images, tests))
        return with_uses(made, learned, tested, divided.warnings)
    references.collect(backend, freed)
    dispatcher.wake(Queue.EVALUATE)
    return made


def _earlier(session: Session, user_id: int, name: str, digest: str) -> ClassifierRow | None:
    """The classifier of that name, if this request made it or may replace it."""
    if (earlier := names.lookup(session, user_id, name)) is None:
        return None
    if earlier.user_id == user_id and (earlier.request_digest == digest or _never_learned(earlier)):
        return earlier
    raise names.name_taken(earlier, user_id)


def _never_learned(row: ClassifierRow) -> bool:
    return row.job.status == "failed" and not row.version


def _suggested_name(session: Session, user_id: int, origin: Origin | None, digest: str) -> str:
    """Its origin's name, with a suffix if the user has known another classifier by it."""
    name = ((origin and origin.name) or "").replace("/", "-").strip(". ")[:_LONGEST_SUGGESTION]
    holder = names.lookup(session, user_id, name)
    is_repeat = holder and (holder.user_id, holder.request_digest) == (user_id, digest)
    if name and (is_repeat or session.get(ClassifierNameRow, (user_id, name)) is None):
        return name
    return f"{name or 'classifier'}-{digest[:_DIGEST_IN_A_NAME]}"


def _check_count(session: Session, settings: Settings, user_id: int) -> None:
    theirs = select(func.count()).where(ClassifierRow.user_id == user_id)
    if session.scalars(theirs).one() >= settings.max_classifiers:
        detail = f"You may have {settings.limit('max_classifiers')} classifiers. Delete one first."
        raise InvalidError("too_many_classifiers", detail)
