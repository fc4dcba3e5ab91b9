"""The database's tables. A change here needs a migration in `hardshot_migrations`."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    exists,
    false,
)
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    QueryableAttribute,
    mapped_column,
    relationship,
)

from hardshot.schemas import ModelRef, Role
from hardshot.schemas.admin import JobStatus
from hardshot_models.spec.card import Part
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.spec.setup import USUAL_FALSE_ALARMS, Setup

UNFINISHED = ("queued", "running")
"""The statuses of a job that has not ended."""

_DUE_A_UNIT_OF_WORK = timedelta(seconds=1)  # Longer than an image or a training step takes.


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return uuid.uuid4().hex


class _Instant(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no time zone, and PostgreSQL answers in the connection's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    @property
    def python_type(self) -> type[datetime]:
        return datetime

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        Role: Text,
        JobStatus: Text,
        Part: Text,
        float: Double,
        datetime: _Instant,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
    }


class UserRow(Table):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    allow_training: Mapped[bool] = mapped_column(server_default=false())
    """For their uploads that do not say."""
    last_key_at: Mapped[datetime | None]
    """When an admin last made them a key, which may have been revoked since."""


class KeyRow(Table):
    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(unique=True)
    admin: Mapped[bool]
    configured: Mapped[bool] = mapped_column(default=False)
    """True of the key that the service was started with."""
    rate_limit: Mapped[int | None]
    """Requests a minute. Null for the service's limit."""
    classifier_id: Mapped[str | None]
    """If it can do nothing but predict with this one."""
    label: Mapped[str | None]
    prefix: Mapped[str | None]
    """Its first characters. Null for the configured key, and for those of version 0.1."""
    last_used_at: Mapped[datetime | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

    user: Mapped[UserRow] = relationship(lazy="joined", innerjoin=True)


def has_access(user_id: QueryableAttribute[int]) -> ColumnElement[bool]:
    """Whether the user has a key other than a classifier's. Without one, their webhooks and their
    classifiers' keys stop."""
    keys = KeyRow.__table__.alias("own_keys").c
    return exists().where(keys.user_id == user_id, keys.classifier_id.is_(None))


class SessionRow(Table):
    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[str] = mapped_column(ForeignKey("keys.id", ondelete="CASCADE"), index=True)
    expires_at: Mapped[datetime]


class BlobRow(Table):
    """A file that is in the store, or about to be. Its key is the SHA-256 of its content."""

    __tablename__ = "blobs"

    key: Mapped[str] = mapped_column(primary_key=True)
    undeleted_at: Mapped[datetime | None] = mapped_column(index=True)
    """When it should have been deleted, but could not be."""


class BlobOwnerRow(Table):
    """Whatever refers to blobs: an episode, data set, model version or training job, or for a
    time an upload or an attempt."""

    __tablename__ = "holders"

    id: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime | None] = mapped_column(index=True)


class BlobReferenceRow(Table):
    """A blob stays in the store for as long as it has one."""

    __tablename__ = "holds"

    owner_id: Mapped[str] = mapped_column(
        "holder_id", ForeignKey("holders.id", ondelete="CASCADE"), primary_key=True
    )
    key: Mapped[str] = mapped_column(ForeignKey("blobs.key"), primary_key=True, index=True)


class OldImageRow(Table):
    """An image that release 0.1 or 0.2 stored, with whatever metadata it had."""

    __tablename__ = "old_images"

    old_key: Mapped[str] = mapped_column(primary_key=True)
    """By which that release's backups know it."""
    key: Mapped[str] = mapped_column(ForeignKey("blobs.key", ondelete="CASCADE"), index=True)
    stripped: Mapped[bool]


class EmbeddingRow(Table):
    __tablename__ = "embeddings"

    image_key: Mapped[str] = mapped_column(
        ForeignKey("blobs.key", ondelete="CASCADE"), primary_key=True
    )
    encoder_digest: Mapped[str] = mapped_column(primary_key=True)
    vector: Mapped[bytes]
    """Little-endian float32."""
    fingerprint: Mapped[bytes] = mapped_column("sketch")
    measurements: Mapped[list[Any] | None] = mapped_column(JSON)
    """Width, height and sharpness. Null in rows of version 0.1."""


class ModelVersionRow(Table):
    __tablename__ = "model_versions"
    __table_args__ = (UniqueConstraint("name", "version"),)

    id: Mapped[str] = mapped_column(ForeignKey("holders.id"), primary_key=True)
    name: Mapped[str]
    version: Mapped[int]
    digest: Mapped[str]
    card: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    promoted: Mapped[bool]
    promoted_at: Mapped[datetime | None]
    """When it last became its name's version."""
    default_at: Mapped[datetime | None]
    """When it last became the default, or gave up that place."""
    rolled_back_at: Mapped[datetime | None]
    """When an earlier version took its place, unless it has been promoted since."""
    private: Mapped[bool] = mapped_column(server_default=false())
    """For admins alone: a job made it, and it has never been promoted."""
    consent_withdrawn: Mapped[bool] = mapped_column(server_default=false())
    deleted_at: Mapped[datetime | None]
    """The row outlives its files, for its episodes and so that its number is never used again."""
    created_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def ref(self) -> ModelRef:
        return ModelRef(name=self.name, version=self.version)

    @property
    def usable(self) -> bool:
        """Whether anything new may be made with it."""
        return not (self.deleted_at or self.consent_withdrawn)


class DefaultModelRow(Table):
    """One row, with the name whose promoted version is the default."""

    __tablename__ = "default_model"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str]
    chosen: Mapped[bool] = mapped_column(server_default=false())
    """Whether an admin chose it. If not, it follows the shipped default."""


class ReferenceLossesRow(Table):
    """The losses of a model version's benchmark episodes of one shape."""

    __tablename__ = "reference_losses"

    model_version_id: Mapped[str] = mapped_column(ForeignKey("model_versions.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    losses: Mapped[list[Any]]
    used_at: Mapped[datetime | None] = mapped_column(default=now)


def _due(context: Any) -> datetime:
    work: int = context.get_current_parameters()["total"]
    return now() + work * _DUE_A_UNIT_OF_WORK


class JobRow(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "status", "queue"),
        Index(None, "user_id", "queue", "started_at"),
        Index(None, "user_id", "status"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    kind: Mapped[str | None]
    """Null for the kind that its queue is named after."""
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    status: Mapped[JobStatus] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    """How many attempts have crashed since the job last made progress."""
    outages: Mapped[int] = mapped_column(server_default="0")
    """How many attempts an outage has ended since the job last made progress."""
    not_before: Mapped[datetime | None]
    done: Mapped[int] = mapped_column(default=0)
    total: Mapped[int]
    stage: Mapped[StageName] = mapped_column(Text, server_default="standard")
    """The model's stage whose encoder `done` and `download` are about."""
    download: Mapped[float | None]
    """The share of its encoder that has arrived, while it waits for the rest."""
    allowed_seconds: Mapped[float]
    """The time limit of each attempt."""
    error: Mapped[dict[str, Any] | None]
    worker: Mapped[str | None]
    request_id: Mapped[str | None]
    """The id of the HTTP request that made it, for the worker's log."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    published_at: Mapped[datetime] = mapped_column(default=now)
    due_at: Mapped[datetime | None] = mapped_column(default=_due)
    """Orders one user's jobs. A small job passes a large one, unless that has waited long."""
    started_at: Mapped[datetime | None]
    """When its latest attempt started."""
    requeued_at: Mapped[datetime | None] = mapped_column("gave_way_at")
    """When it was last preempted, or queued again after it had ended."""
    lease_ends_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)


def _own_id(context: Any) -> str:
    return str(context.get_current_parameters()["id"])


class SetupColumns:
    """For the tables of what looks at images."""

    normal: Mapped[str | None]
    false_alarms: Mapped[float] = mapped_column(
        default=USUAL_FALSE_ALARMS, server_default=str(USUAL_FALSE_ALARMS)
    )
    region: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    confirmed: Mapped[list[Any]] = mapped_column(JSON, default=list, server_default="[]")

    @property
    def setup(self) -> Setup:
        return Setup.model_validate(self)

    @setup.setter
    def setup(self, setup: Setup) -> None:
        self.normal, self.false_alarms = setup.normal, setup.false_alarms
        self.region = list(setup.region) if setup.region else None
        self.confirmed = setup.confirmed

    @classmethod
    def is_plain(cls) -> ColumnElement[bool]:
        """`Setup.is_plain`, in SQL."""
        return cls.normal.is_(None) & cls.region.is_(None)


class EpisodeRow(SetupColumns, Table):
    """Shares its id with its job and with the owner of its files."""

    __tablename__ = "episodes"
    __table_args__ = (
        UniqueConstraint("user_id", "idempotency_key"),
        Index(None, "user_id", "created_at"),
        Index(None, "user_id", "images_digest"),
        Index(None, "user_id", "name", "created_at"),
        Index(None, "model_version_id", "reference_key"),
        Index(None, "original_id", "revision"),
        Index(None, "allow_training", "id"),
    )

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    name: Mapped[str | None]
    parent_id: Mapped[str | None] = mapped_column(index=True)
    """The episode that it revises. This is no foreign key, since a revision outlives its parent."""
    original_id: Mapped[str] = mapped_column(server_default="", default=_own_id)
    """Shared by an episode and all that its user has derived from it. No foreign key either."""
    revision: Mapped[int] = mapped_column(server_default="1")
    """Its number among those, from 1."""
    changes: Mapped[str | None]
    """How it differs from its parent, in a sentence."""
    sample_range: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    """The samples that are black and white in its deep images, where their files do not say."""
    model_version_id: Mapped[str] = mapped_column(ForeignKey("model_versions.id"))
    benchmark: Mapped[str]
    effort: Mapped[Effort] = mapped_column(Text, server_default="auto")
    classes: Mapped[list[Any]]
    warnings: Mapped[list[Any]]
    stored_bytes: Mapped[int] = mapped_column(BigInteger)
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str]
    images_digest: Mapped[str]
    """Equal for episodes that differ only in their model, benchmark or name."""
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
    result: Mapped[dict[str, Any] | None]
    """The result without its predictions, which are stored as a JSON Lines file."""
    predictions_key: Mapped[str | None]
    reference_key: Mapped[str | None]
    effect: Mapped[dict[str, Any] | None]
    """How it did against its parent, on the labelled queries that they share."""
    allow_training: Mapped[bool] = mapped_column(server_default=false())
    borrowed: Mapped[bool] = mapped_column(server_default=false())
    """An admin's revision of another user's images, for which the admin cannot consent."""
    keep: Mapped[bool] = mapped_column(server_default=false())
    """Whether it stays when old episodes are removed."""

    job: Mapped[JobRow] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[UserRow] = relationship(lazy="joined", innerjoin=True)
    model_version: Mapped[ModelVersionRow] = relationship(lazy="joined", innerjoin=True)

    def has_only_images_of(self, user_id: int) -> bool:
        """Whether this user uploaded all its images, and so may consent to training on it."""
        return self.user_id == user_id and not self.borrowed


class ImageRow(Table):
    __tablename__ = "episode_images"
    __table_args__ = (Index(None, "key"),)

    episode_id: Mapped[str] = mapped_column(
        ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True
    )
    position: Mapped[int] = mapped_column(primary_key=True)
    file: Mapped[str]
    role: Mapped[Role]
    label: Mapped[str | None]
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    added_in: Mapped[int | None]
    """The number of the revision that brought it. Null in rows of version 0.1."""


class RemovedImageRow(Table):
    """An image or a label that must not come back when its folder is sent again."""

    __tablename__ = "removed_images"

    owner_id: Mapped[str] = mapped_column(
        ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
    )
    """The episode or classifier that it was removed from. A revision inherits its parent's."""
    digest: Mapped[str] = mapped_column(primary_key=True)
    """Of the image's content with its path or its label, so that none of them is kept."""


class ExplanationRow(Table):
    """Why one query got its label. Shares its id with its job; its files are its episode's."""

    __tablename__ = "explanations"
    __table_args__ = (UniqueConstraint("episode_id", "position"),)

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    episode_id: Mapped[str] = mapped_column(ForeignKey("episodes.id", ondelete="CASCADE"))
    position: Mapped[int]
    """The query's position among the episode's images."""
    label: Mapped[str]
    against: Mapped[str]
    heat_map: Mapped[list[Any]] = mapped_column(default=list)
    """Empty until the job has succeeded."""
    picture_key: Mapped[str | None]
    """The query, enlarged."""
    overlay_key: Mapped[str | None]
    """The enlarged query under its heat map."""

    job: Mapped[JobRow] = relationship(lazy="joined", innerjoin=True)


class DatasetRow(Table):
    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(ForeignKey("holders.id"), primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    split: Mapped[dict[str, Any]]
    class_sizes: Mapped[dict[str, Any]]
    skipped: Mapped[list[Any]]
    by_images: Mapped[bool] = mapped_column(server_default=false())
    notes: Mapped[list[Any]] = mapped_column(server_default="[]")
    created_at: Mapped[datetime] = mapped_column(default=now)


class DatasetImageRow(Table):
    __tablename__ = "dataset_images"

    dataset_id: Mapped[str] = mapped_column(
        ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True
    )
    position: Mapped[int] = mapped_column(primary_key=True)
    file: Mapped[str]
    label: Mapped[str]
    key: Mapped[str]
    part: Mapped[Part | None]
    """Null in a data set that is split by classes."""
    task: Mapped[str | None]
    """Null unless the data set has several, whose classes no episode mixes."""
    user_id: Mapped[int | None]
    """Whose episode it came from, if from one."""


class TrainedImageRow(Table):
    """An image that a model version or its base was trained on. It outlives the data set."""

    __tablename__ = "trained_images"

    model_version_id: Mapped[str] = mapped_column(ForeignKey("model_versions.id"), primary_key=True)
    key: Mapped[str] = mapped_column(
        ForeignKey("blobs.key", ondelete="CASCADE"), primary_key=True, index=True
    )


class WithdrawalRow(Table):
    """An image that its user has withdrawn from training, whichever of their episodes has it."""

    __tablename__ = "withdrawals"

    key: Mapped[str] = mapped_column(ForeignKey("blobs.key", ondelete="CASCADE"), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)


class GrantRow(Table):
    """A grant that some backup holds. If it no longer stands, it has been withdrawn."""

    __tablename__ = "backed_up_grants"

    kind: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column("user_name", primary_key=True)


class EpisodeUseRow(Table):
    """An episode that gave images to a data set, or through one to a model version."""

    __tablename__ = "episode_uses"

    owner_id: Mapped[str] = mapped_column(
        ForeignKey("holders.id", ondelete="CASCADE"), primary_key=True
    )
    episode_id: Mapped[str] = mapped_column(
        ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    task: Mapped[str | None]


class TrainingRow(Table):
    """Shares its id with its job and with the owner of its checkpoint."""

    __tablename__ = "training_jobs"

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str]
    dataset_id: Mapped[str | None] = mapped_column(ForeignKey("datasets.id", ondelete="SET NULL"))
    dataset_name: Mapped[str]
    base_version_id: Mapped[str | None] = mapped_column(ForeignKey("model_versions.id"))
    plan: Mapped[dict[str, Any]]
    notes: Mapped[list[Any]]
    progress: Mapped[dict[str, Any]]
    history: Mapped[dict[str, Any]]
    """The training curves up to the checkpoint."""
    checkpoint_key: Mapped[str | None]
    model_version_id: Mapped[str | None] = mapped_column(ForeignKey("model_versions.id"))
    comparison: Mapped[dict[str, Any] | None]
    default_comparison: Mapped[dict[str, Any] | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

    job: Mapped[JobRow] = relationship(lazy="joined", innerjoin=True)
    base_version: Mapped[ModelVersionRow | None] = relationship(
        lazy="joined", foreign_keys=base_version_id
    )
    model_version: Mapped[ModelVersionRow | None] = relationship(
        lazy="joined", foreign_keys=model_version_id
    )


class WorkerRow(Table):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    device: Mapped[str]
    runtime: Mapped[str | None]
    slowdown: Mapped[str | None]
    seen_at: Mapped[datetime]
