"""The tables of classifiers. A change here needs a migration in `hardshot_migrations`."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, Text, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from hardshot.db.tables import JobRow, ModelVersionRow, SetupColumns, Table, UserRow, new_id, now
from hardshot.schemas.classifiers import USUAL_PRECISION, EditKind, MemberRole
from hardshot_models.spec.catalogue import Effort, StageName


def _of_classifier(**options: Any) -> Mapped[str]:
    return mapped_column(ForeignKey("classifiers.id", ondelete="CASCADE"), **options)


class ClassifierRow(SetupColumns, Table):
    """Shares its id with the owner of its images, and with the one job that keeps it up to date.

    Whoever changes a classifier or its samples locks this row first, and its job's after it.
    """

    __tablename__ = "classifiers"
    __table_args__ = (UniqueConstraint("user_id", "name"),)

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    name: Mapped[str]
    former_names: Mapped[list[Any]] = mapped_column(
        default=list, server_default="[]", deferred=True
    )
    """Its keys go on working at these."""
    model_version_id: Mapped[str] = mapped_column(ForeignKey("model_versions.id"))
    """For its next version."""
    effort: Mapped[Effort] = mapped_column(Text, server_default="auto")
    """Likewise."""
    benchmark: Mapped[str]
    precision: Mapped[float] = mapped_column(default=USUAL_PRECISION)
    class_precision: Mapped[list[Any]] = mapped_column(server_default="[]")
    """Each class that needs more: its name, the count of class edits then, and the value."""
    min_confidence: Mapped[float] = mapped_column(server_default="0")
    warnings: Mapped[list[Any]]
    sample_range: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    """The pixel values that are black and white in its deep images."""
    request_digest: Mapped[str]
    allow_training: Mapped[bool] = mapped_column(default=False)
    borrowed: Mapped[bool] = mapped_column(default=False)
    """An admin made it from another user's images, for which the admin cannot consent."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    version: Mapped[int] = mapped_column(default=0)
    """The newest, or 0."""
    learned_at: Mapped[datetime | None] = mapped_column(index=True)
    assessed_version: Mapped[int] = mapped_column(default=0)
    new_evidence: Mapped[int] = mapped_column(server_default="0")
    """How often images have come or gone since its accuracy was estimated."""
    learning_curve: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    evidence_version: Mapped[int] = mapped_column(server_default="0")
    """The version that was last assessed for a `tradeoff`, or 0."""
    tradeoff: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """The precision and the accepted share at each threshold. Null while it is out of date."""
    acceptance: Mapped[dict[str, Any] | None]
    test_edits: Mapped[int] = mapped_column(server_default="0")
    """How often its test set has changed."""
    predictions: Mapped[int] = mapped_column(BigInteger, default=0)
    windows: Mapped[int] = mapped_column(default=0)
    """How many have been assessed."""
    needs_ranking: Mapped[bool] = mapped_column(default=False)
    ranked_predictions: Mapped[int | None] = mapped_column(BigInteger)
    """`predictions` when the review queue was ordered. Null if this version has not ordered it."""

    job: Mapped[JobRow] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[UserRow] = relationship(lazy="joined", innerjoin=True)
    model_version: Mapped[ModelVersionRow] = relationship(lazy="joined", innerjoin=True)


class MemberRow(Table):
    __tablename__ = "members"

    classifier_id: Mapped[str] = _of_classifier(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True, index=True)
    role: Mapped[MemberRole] = mapped_column(Text)

    user: Mapped[UserRow] = relationship(lazy="joined", innerjoin=True)


class ClassifierNameRow(Table):
    """The classifier that a name means to a user, or null once that has been deleted."""

    __tablename__ = "classifier_names"

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    classifier_id: Mapped[str | None] = mapped_column(
        ForeignKey("classifiers.id", ondelete="SET NULL"), index=True
    )


class SampleRow(Table):
    __tablename__ = "samples"
    __table_args__ = (
        Index(None, "classifier_id", "created_at"),
        Index(None, "classifier_id", "true_label"),
        Index(None, "classifier_id", "window"),
        Index(None, "classifier_id", "key"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    classifier_id: Mapped[str] = _of_classifier()
    file: Mapped[str]
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime] = mapped_column(default=now)
    batch_id: Mapped[str | None]
    true_label: Mapped[str | None]
    """The label from the newest edit, which no version may have learned yet."""
    test: Mapped[bool] = mapped_column(default=False, server_default=false())
    """A test image has no prediction, no `true_label` and no edits, so nothing learns it."""
    test_label: Mapped[str | None]
    """A test image's label, as it was given. `ClassNames` has the class's current name."""
    test_class_edits: Mapped[int | None]
    """How many edits of classes had been made when it was given."""

    version: Mapped[int | None]
    label: Mapped[str | None]
    confidence: Mapped[float | None]
    novelty: Mapped[float | None]
    unknown: Mapped[bool | None]
    accepted: Mapped[bool | None]
    stage: Mapped[StageName | None] = mapped_column(Text)
    anomaly_score: Mapped[float | None]
    anomaly_map: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    nearest_good: Mapped[str | None]
    """The id of a sample, which may have been deleted since."""
    window: Mapped[int | None]

    random: Mapped[bool] = mapped_column(default=False)
    drawn_with: Mapped[str | None]
    """Id of the sample shown for review when this one was drawn. It may be its own."""
    rank: Mapped[int | None]
    """Its place in the review queue."""
    suggestion: Mapped[dict[str, Any] | None]
    """Why it has its rank in the review queue, and its likeliest classes at that time."""
    reviewer: Mapped[str | None]
    """Who it is offered to, or was when it got its label."""
    reserved_until: Mapped[datetime | None]


class EditRow(Table):
    """One person's change to a classifier. A version takes in all that came since the last."""

    __tablename__ = "edits"
    __table_args__ = (Index(None, "classifier_id", "version"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    classifier_id: Mapped[str] = _of_classifier()
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    kind: Mapped[EditKind] = mapped_column(Text)
    description: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    version: Mapped[int | None]
    renamed: Mapped[dict[str, Any] | None]
    """The new name of each class that it renamed or merged, or null for one that it removed."""
    restored: Mapped[int | None]
    """The version that it restored."""

    user: Mapped[UserRow] = relationship(lazy="joined", innerjoin=True)


class LabelRow(Table):
    """The label that an edit gave a sample, or null if it took one away."""

    __tablename__ = "labels"

    edit_id: Mapped[int] = mapped_column(
        ForeignKey("edits.id", ondelete="CASCADE"), primary_key=True
    )
    sample_id: Mapped[str] = mapped_column(
        ForeignKey("samples.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    label: Mapped[str | None]


class VersionRow(SetupColumns, Table):
    """A classifier's version. A sample's label in it comes from the newest edit up to it."""

    __tablename__ = "classifier_versions"

    classifier_id: Mapped[str] = _of_classifier(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    model_version_id: Mapped[str] = mapped_column(ForeignKey("model_versions.id"))
    effort: Mapped[Effort] = mapped_column(Text, server_default="auto")
    precision: Mapped[str | None]
    """Of its embeddings, on every worker. None if it was learned by release 0.2 or earlier."""
    class_sizes: Mapped[dict[str, Any]]
    test_edits: Mapped[int] = mapped_column(server_default="0")
    """The classifier's `test_edits` when this version was last scored on the test set."""
    test_predictions: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """By sample id, the predicted class and its confidence, for each test image that counts."""
    result: Mapped[dict[str, Any] | None]
    scored_images: Mapped[int] = mapped_column(server_default="0")
    """How many of the random sample and the test set bear on its result's forecast."""
    gain: Mapped[dict[str, Any] | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

    model_version: Mapped[ModelVersionRow] = relationship(lazy="joined", innerjoin=True)


class FittedStateRow(Table):
    """What fitting a classifier's newest version found. Without it, a worker fits that again."""

    __tablename__ = "fitted_states"

    classifier_id: Mapped[str] = _of_classifier(primary_key=True)
    content: Mapped[bytes]
    """A safetensors file."""


class WindowRow(Table):
    """The metrics of a run of predictions, which outlive its images."""

    __tablename__ = "windows"

    classifier_id: Mapped[str] = _of_classifier(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    metrics: Mapped[dict[str, Any]]


class ClassifierJobRow(Table):
    """A batch, trial or export. Shares its id with its job and with the owner of its files."""

    __tablename__ = "classifier_jobs"

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    classifier_id: Mapped[str] = _of_classifier(index=True)
    digest: Mapped[str]
    """A hash of the payload, by which a repeated request finds this job."""
    payload: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    warnings: Mapped[list[Any]] = mapped_column(JSON, default=list)
    result: Mapped[dict[str, Any] | None]

    job: Mapped[JobRow] = relationship(lazy="joined", innerjoin=True)


class ClassifierUseRow(Table):
    """A classifier that gave images to a data set, or through one to a model version."""

    __tablename__ = "classifier_uses"

    owner_id: Mapped[str] = mapped_column(
        ForeignKey("holders.id", ondelete="CASCADE"), primary_key=True
    )
    classifier_id: Mapped[str] = _of_classifier(primary_key=True, index=True)
