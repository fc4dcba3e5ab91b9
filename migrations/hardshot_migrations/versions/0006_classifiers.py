"""Classifiers, their samples and history, and keys that can only predict."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "classifiers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("model_version_id", sa.Text(), nullable=False),
        sa.Column("benchmark", sa.Text(), nullable=False),
        sa.Column("precision", sa.Double(), nullable=False),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("request_digest", sa.Text(), nullable=False),
        sa.Column("allow_training", sa.Boolean(), nullable=False),
        sa.Column("borrowed", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("learned_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("assessed_version", sa.Integer(), nullable=False),
        sa.Column("learning_curve", sa.JSON(), nullable=True),
        sa.Column("acceptance_curve", sa.JSON(), nullable=False),
        sa.Column("acceptance", sa.JSON(), nullable=True),
        sa.Column("predictions", sa.BigInteger(), nullable=False),
        sa.Column("windows", sa.Integer(), nullable=False),
        sa.Column("needs_ranking", sa.Boolean(), nullable=False),
        sa.Column("ranked_predictions", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"], name="fk_classifiers_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["model_version_id"], ["model_versions.id"], name="fk_classifiers_model_version_id"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_classifiers_user_id"),
        sa.PrimaryKeyConstraint("id", name="pk_classifiers"),
        sa.UniqueConstraint("user_id", "name", name="uq_classifiers_user_id_name"),
    )
    op.create_index("ix_classifiers_learned_at", "classifiers", ["learned_at"])
    op.create_table(
        "classifier_jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["classifier_id"],
            ["classifiers.id"],
            name="fk_classifier_jobs_classifier_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["id"], ["jobs.id"], name="fk_classifier_jobs_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_classifier_jobs"),
    )
    op.create_index("ix_classifier_jobs_classifier_id", "classifier_jobs", ["classifier_id"])
    op.create_table(
        "classifier_uses",
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["classifier_id"],
            ["classifiers.id"],
            name="fk_classifier_uses_classifier_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["holders.id"], name="fk_classifier_uses_owner_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("owner_id", "classifier_id", name="pk_classifier_uses"),
    )
    op.create_index("ix_classifier_uses_classifier_id", "classifier_uses", ["classifier_id"])
    op.create_table(
        "classifier_versions",
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("model_version_id", sa.Text(), nullable=False),
        sa.Column("class_sizes", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["classifier_id"],
            ["classifiers.id"],
            name="fk_classifier_versions_classifier_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["model_version_id"],
            ["model_versions.id"],
            name="fk_classifier_versions_model_version_id",
        ),
        sa.PrimaryKeyConstraint("classifier_id", "number", name="pk_classifier_versions"),
    )
    op.create_table(
        "edits",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(
            ["classifier_id"], ["classifiers.id"], name="fk_edits_classifier_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_edits_user_id"),
        sa.PrimaryKeyConstraint("id", name="pk_edits"),
    )
    op.create_index("ix_edits_classifier_id_version", "edits", ["classifier_id", "version"])
    op.create_table(
        "members",
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["classifier_id"],
            ["classifiers.id"],
            name="fk_members_classifier_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_members_user_id"),
        sa.PrimaryKeyConstraint("classifier_id", "user_id", name="pk_members"),
    )
    op.create_index("ix_members_user_id", "members", ["user_id"])
    op.create_table(
        "samples",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("batch_id", sa.Text(), nullable=True),
        sa.Column("true_label", sa.Text(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("novelty", sa.Double(), nullable=True),
        sa.Column("unknown", sa.Boolean(), nullable=True),
        sa.Column("accepted", sa.Boolean(), nullable=True),
        sa.Column("window", sa.Integer(), nullable=True),
        sa.Column("correct", sa.Boolean(), nullable=True),
        sa.Column("random", sa.Boolean(), nullable=False),
        sa.Column("drawn_with", sa.Text(), nullable=True),
        sa.Column("rank", sa.Integer(), nullable=True),
        sa.Column("suggestion", sa.JSON(), nullable=True),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.Column("reserved_until", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["classifier_id"],
            ["classifiers.id"],
            name="fk_samples_classifier_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="pk_samples"),
    )
    op.create_index(
        "ix_samples_classifier_id_created_at", "samples", ["classifier_id", "created_at"]
    )
    op.create_index("ix_samples_classifier_id_key", "samples", ["classifier_id", "key"])
    op.create_index(
        "ix_samples_classifier_id_true_label", "samples", ["classifier_id", "true_label"]
    )
    op.create_index("ix_samples_classifier_id_window", "samples", ["classifier_id", "window"])
    op.create_table(
        "windows",
        sa.Column("classifier_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["classifier_id"],
            ["classifiers.id"],
            name="fk_windows_classifier_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("classifier_id", "number", name="pk_windows"),
    )
    op.create_table(
        "labels",
        sa.Column("edit_id", sa.Integer(), nullable=False),
        sa.Column("sample_id", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["edit_id"], ["edits.id"], name="fk_labels_edit_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["sample_id"], ["samples.id"], name="fk_labels_sample_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("edit_id", "sample_id", name="pk_labels"),
    )
    op.create_index("ix_labels_sample_id", "labels", ["sample_id"])
    op.add_column("keys", sa.Column("classifier_id", sa.Text(), nullable=True))
