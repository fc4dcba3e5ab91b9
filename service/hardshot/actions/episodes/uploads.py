"""Making an episode from an upload, or a revision from an earlier episode.

A revision is a new episode that reuses its parent's stored images and embeddings.
"""

import hashlib
import json
from dataclasses import dataclass, field, fields, replace

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.episodes import lineage
from hardshot.actions.episodes.records import check_may_consent, find_episode
from hardshot.actions.models.registry import ModelChoice, choose_model, inherited_model
from hardshot.actions.tasks.earlier import check_still_there, for_episode
from hardshot.actions.uploads import accept, check_waiting, new_job
from hardshot.db.tables import EpisodeRow, ImageRow, ModelVersionRow, UserRow
from hardshot.errors import InvalidError
from hardshot.intake import repeats
from hardshot.intake.changes import apply_changes
from hardshot.intake.manifest import Image, Manifest
from hardshot.intake.screening import skipped_unreadable
from hardshot.jobs.dispatch import Dispatcher
from hardshot.jobs.kinds import Queue
from hardshot.schemas import Notice, Revision, Setup, SetupChanges
from hardshot.schemas.uploads import Reading
from hardshot.storage import consent, removals
from hardshot.storage.backend import Backend
from hardshot.storage.labels import check_confirmed
from hardshot_models.spec.catalogue import Effort


@dataclass(frozen=True)
class Parent:
    """What a revision starts from."""

    id: str
    name: str | None
    model: str
    benchmark: str
    effort: Effort
    setup: Setup
    images: list[Image]
    borrowed: bool
    """Whether any of its images belong to someone other than the caller."""
    sample_range: tuple[float, float] | None
    removed: frozenset[str]
    """The digests of the images and labels that were removed from it or its ancestors."""
    allow_training: bool
    unreadable: dict[str, str]
    """The files that it failed for, each with its reason."""

    def inherited(self, *, skip_unreadable: bool) -> list[Image]:
        return [i for i in self.images if not (skip_unreadable and i.file in self.unreadable)]

    def left_out(self, manifest: Manifest) -> list[Notice]:
        """A warning for its unreadable files that these images go on without."""
        known = {image.file for image in manifest.images}
        known.update(*(w.files for w in manifest.warnings if w.code == "unreadable_image"))
        return skipped_unreadable({f: why for f, why in self.unreadable.items() if f not in known})


@dataclass(frozen=True)
class UploadRequest:
    caller: Caller
    model: str | None = None
    benchmark: str | None = None
    name: str | None = None
    idempotency_key: str | None = None
    allow_training: bool | None = None
    keep: bool | None = None
    parent: Parent | None = None
    if_newest: bool = False
    dry_run: bool = False
    earlier_keys: frozenset[str] = frozenset()
    """The images that it takes from other members of its parent's task."""
    withheld: bool = False
    """Whether any of those lacks consent to training, so that the parent's does not carry over."""
    effort: Effort | None = None
    setup: SetupChanges = field(default_factory=SetupChanges)

    @property
    def wanted_setup(self) -> Setup:
        """Before its images have been read, which may imply a normal class."""
        return self.setup.applied_to(self.parent.setup if self.parent else Setup())

    @property
    def normal(self) -> str | None:
        return self.wanted_setup.normal


def admit(backend: Backend, request: UploadRequest) -> ModelChoice:
    """Refuse what can be refused before the body is read."""
    if parent := request.parent:
        check_may_consent(borrowed=parent.borrowed and bool(request.allow_training))
        model = request.model or inherited_model(backend, parent.model)
        choice = choose_model(
            backend,
            request.caller,
            model,
            request.benchmark,
            parent.benchmark,
            effort=request.effort,
            preferred_effort=parent.effort,
        )
    else:
        choice = choose_model(
            backend, request.caller, request.model, request.benchmark, effort=request.effort
        )
    with backend.db.read() as session:
        if _earlier(session, request) is None:
            check_waiting(session, backend.settings, request.caller)
    return choice


def create_episode(
    backend: Backend,
    dispatcher: Dispatcher,
    request: UploadRequest,
    choice: ModelChoice,
    manifest: Manifest,
) -> str | Reading:
    """Returns the episode's id, which for a retry is the first attempt's, or a dry run's result."""
    caller, parent = request.caller, request.parent
    if parent:
        manifest = replace(manifest, warnings=[*parent.left_out(manifest), *manifest.warnings])
    # These take long for thousands of images, so they come before the transaction.
    digest = _request_digest(request, manifest)
    removed = _removed(parent, manifest) if parent else set()
    ordered = sorted(manifest.images, key=lambda image: (image.role != "support", image.file))
    setup = _setup_of(request, manifest)
    episode = EpisodeRow(
        user_id=caller.user_id,
        name=request.name,
        keep=request.keep,
        changes=parent and _changes(backend, parent, choice, setup, manifest),
        model_version_id=choice.version_id,
        benchmark=choice.benchmark,
        effort=choice.effort,
        setup=setup,
        classes=manifest.classes,
        warnings=[warning.model_dump() for warning in manifest.warnings],
        stored_bytes=sum(manifest.sizes.values()),
        idempotency_key=request.idempotency_key,
        request_digest=digest,
        images_digest=manifest.digest,
        sample_range=manifest.sample_range and list(manifest.sample_range),
        borrowed=bool(parent and parent.borrowed),
    )

    def check(session: Session) -> str | None:
        if first := _earlier(session, request):
            return _replayed(first, digest)
        if parent:  # If it still exists, none of its images was deleted before we referenced it.
            before = find_episode(session, caller, parent.id)
            if request.if_newest:
                lineage.check_newest(session, before)
            check_still_there(session, before.user_id, request.earlier_keys)
        check_waiting(session, backend.settings, caller)
        return None

    def add(session: Session, episode_id: str) -> None:
        episode.id, episode.original_id, episode.revision = episode_id, episode_id, 1
        episode.allow_training = session.get_one(UserRow, caller.user_id).allow_training
        if parent:
            lineage.inherit(session, episode, find_episode(session, caller, parent.id))
        if request.allow_training is not None or request.withheld:
            episode.allow_training = False  # Until `consent.give`, below.
        episode.job = new_job(episode_id, caller, len(manifest.sizes), backend.settings)
        session.add(episode)
        session.flush()
        _add_images(session, episode, ordered)
        removals.add(session, episode_id, removed)
        if request.allow_training:
            consent.give(session, episode)

    made = accept(backend, manifest, caller.user_id, check, add, dry_run=request.dry_run)
    if not request.dry_run:
        dispatcher.wake(Queue.EVALUATE)
    return made


def _setup_of(request: UploadRequest, manifest: Manifest) -> Setup:
    """A good part stays confirmed for as long as its file holds that image, with that label."""
    setup, normal = request.wanted_setup, manifest.normal
    good = {i.file: i.key for i in manifest.images if i.role == "support" and i.label == normal}
    check_confirmed(request.setup.confirm, good, normal)
    before = request.parent.images if request.parent else []
    kept = {image.file for image in before if good.get(image.file) == image.key}
    confirmed = sorted(kept.intersection(setup.confirmed).union(request.setup.confirm))
    return setup.model_copy(update={"normal": normal, "confirmed": confirmed})


def _changes(
    backend: Backend, parent: Parent, choice: ModelChoice, setup: Setup, manifest: Manifest
) -> str:
    with backend.db.read() as session:
        model = str(session.get_one(ModelVersionRow, choice.version_id).ref)
    other = [f"switched to {model}"] if model != parent.model else []
    if not other and choice.benchmark != parent.benchmark:
        other = [f"ranked it in {choice.benchmark}"]
    if choice.effort != parent.effort:
        other.append(f"set the effort to {choice.effort}")
    return lineage.describe(
        parent.images, manifest.images, other + setup.changes_from(parent.setup)
    )


def _removed(parent: Parent, manifest: Manifest) -> set[str]:
    """The digests of dropped images and corrected labels. Replaced queries do not count."""
    if manifest.added is not None:
        return set(parent.removed) - repeats.digests(manifest.added)
    left = {image.file: image.label for image in manifest.images}
    dropped = [image for image in parent.images if image.file not in left]
    corrected = [i for i in parent.images if i.file in left and i.label != left[i.file]]
    return repeats.digests(dropped) | repeats.label_digests(corrected) | parent.removed


def _add_images(session: Session, episode: EpisodeRow, ordered: list[Image]) -> None:
    rows = [
        {
            "episode_id": episode.id,
            "position": position,
            "file": image.file,
            "role": image.role,
            "label": image.label,
            "key": image.key,
            "size": image.size,
            "added_in": min(image.added_in or episode.revision, episode.revision),
        }
        for position, image in enumerate(ordered)
    ]
    session.execute(insert(ImageRow), rows)


def _earlier(session: Session, request: UploadRequest) -> EpisodeRow | None:
    if request.idempotency_key is None:
        return None
    mine = select(EpisodeRow).where(EpisodeRow.user_id == request.caller.user_id)
    return session.scalar(mine.where(EpisodeRow.idempotency_key == request.idempotency_key))


def _replayed(earlier: EpisodeRow, digest: str) -> str:
    if earlier.request_digest != digest:
        raise InvalidError(
            "idempotency_key_reused",
            f"This Idempotency-Key made the episode {earlier.id} from a different request. "
            "Use a new key for each new episode.",
        )
    return earlier.id


def _request_digest(request: UploadRequest, manifest: Manifest) -> str:
    """A digest of the parameters and images. It ignores packing, so a retry may zip them again."""
    parent = request.parent and request.parent.id
    given = [request.model, request.benchmark, request.name, parent, manifest.digest]
    given += [request.effort] if request.effort else []
    given += [json.dumps(request.setup.setup_given)] if request.setup.setup_given else []
    return hashlib.sha256(json.dumps([*given, bool(request.allow_training)]).encode()).hexdigest()


def made_from_deleted(backend: Backend, request: UploadRequest, parent_id: str) -> str | None:
    """The id of the revision that this request made before its parent was deleted."""
    with backend.db.read() as session:
        earlier = _earlier(session, request)
    return earlier.id if earlier and earlier.parent_id == parent_id else None


def read_parent(
    backend: Backend, caller: Caller, episode_id: str, *, images: bool = True
) -> Parent:
    with backend.db.read() as session:
        columns = (getattr(ImageRow, each.name) for each in fields(Image) if each.name != "test")
        its_images = select(*columns).where(ImageRow.episode_id == episode_id)
        rows = session.execute(its_images).all() if images else []
        removed = removals.read(session, episode_id) if images else frozenset()
        # Last, so that a deletion meanwhile is an error and not a list with images missing.
        row = find_episode(session, caller, episode_id)
        error = row.job.error or {}
    return Parent(
        id=row.id,
        name=row.name,
        model=f"{row.model_version.name}@{row.model_version.version}",
        benchmark=row.benchmark,
        effort=row.effort,
        setup=row.setup,
        images=[
            Image(file, role, label, key, size, n or 1) for file, role, label, key, size, n in rows
        ],
        borrowed=not row.has_only_images_of(caller.user_id),
        sample_range=stored_range(row.sample_range),
        removed=removed,
        allow_training=row.allow_training,
        unreadable=error.get("reasons", {}) if error.get("code") == "unreadable_image" else {},
    )


def stored_range(column: list[float] | None) -> tuple[float, float] | None:
    return (column[0], column[1]) if column else None


def changed(
    backend: Backend, request: UploadRequest, changes: Revision, *, skip_unreadable: bool = False
) -> tuple[UploadRequest, Manifest]:
    """The request and the images of a revision that uploads nothing."""
    assert request.parent is not None
    for what in ("model", "effort"):
        ours, theirs = getattr(request, what), getattr(changes, what)
        if ours and theirs and ours != theirs:
            detail = f"The URL names the {what} {ours} and the body {theirs}. Name one."
            raise InvalidError("conflicting_changes", detail)
    parent, added, consented = request.parent, list[Image](), True
    if changes.add_earlier:
        added, consented = for_episode(backend, parent.id, parent.images, changes.add_earlier)
    in_url, in_body = request.setup.setup_given, changes.setup_given
    if both := [name for name in in_url if in_url[name] != in_body.get(name, in_url[name])]:
        detail = f"The URL and the body give different values for {both[0]}. Give one."
        raise InvalidError("conflicting_changes", detail)
    request = replace(request, setup=SetupChanges(**in_url | in_body))
    if skip_unreadable:
        changes = changes.model_copy(update={"drop": [*changes.drop, *parent.unreadable]})
    manifest = apply_changes([*parent.images, *added], changes, backend.settings, request.normal)
    if not consented and parent.allow_training and request.allow_training is None:
        message = "Some of the earlier images may not be trained on, so neither may this revision."
        manifest.warnings.append(Notice(code="training_not_allowed", message=message, files=[]))
    keys = frozenset(image.key for image in added)
    request = replace(request, earlier_keys=keys, withheld=not consented)
    manifest = replace(manifest, sample_range=parent.sample_range)
    model, effort = request.model or changes.model, request.effort or changes.effort
    return replace(request, model=model, effort=effort), manifest
