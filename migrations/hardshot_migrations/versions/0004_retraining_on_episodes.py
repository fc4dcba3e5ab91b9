"""Consent, data sets that are split by images, and what has become of each model version."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_FLAGS = {
    "users": ("allow_training",),
    "model_versions": ("private", "consent_withdrawn"),
    "episodes": ("allow_training", "borrowed"),
    "datasets": ("by_images",),
}
_MARK_BORROWED = """
    UPDATE episodes SET borrowed = TRUE WHERE NOT borrowed AND EXISTS (
        SELECT 1 FROM episodes AS parent WHERE parent.id = episodes.parent_id
        AND (parent.borrowed OR parent.user_id != episodes.user_id)
    )
"""


def upgrade() -> None:
    for table, names in _FLAGS.items():
        for name in names:
            op.add_column(
                table, sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)
            )
    op.add_column("episodes", sa.Column("keep", sa.Boolean()))
    op.add_column("model_versions", sa.Column("rolled_back_at", sa.DateTime(timezone=True)))
    op.add_column("model_versions", sa.Column("deleted_at", sa.DateTime(timezone=True)))
    op.add_column("datasets", sa.Column("notes", sa.JSON(), server_default="[]", nullable=False))
    op.add_column("dataset_images", sa.Column("part", sa.Text()))
    op.add_column("dataset_images", sa.Column("task", sa.Text()))
    op.add_column("dataset_images", sa.Column("user_id", sa.Integer()))
    op.add_column("training_jobs", sa.Column("default_comparison", sa.JSON()))
    op.create_index("ix_episode_images_key", "episode_images", ["key"])
    op.create_table(
        "withdrawals",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["key"], ["blobs.key"], name="fk_withdrawals_key", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_withdrawals_user_id"),
        sa.PrimaryKeyConstraint("key", "user_id", name="pk_withdrawals"),
    )
    op.create_table(
        "episode_uses",
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("episode_id", sa.Text(), nullable=False),
        sa.Column("task", sa.Text()),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["holders.id"], name="fk_episode_uses_owner_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["episode_id"], ["episodes.id"], name="fk_episode_uses_episode_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("owner_id", "episode_id", name="pk_episode_uses"),
    )
    op.create_index("ix_episode_uses_episode_id", "episode_uses", ["episode_id"])
    while op.get_bind().execute(sa.text(_MARK_BORROWED)).rowcount:  # Once for each generation.
        pass
