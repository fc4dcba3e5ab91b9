"""Explanations of predictions, and each job's kind and download."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("kind", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("download", sa.Double(), nullable=True))
    op.create_table(
        "explanations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("episode_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("against", sa.Text(), nullable=False),
        sa.Column("heat_map", sa.JSON(), nullable=False),
        sa.Column("picture_key", sa.Text(), nullable=True),
        sa.Column("overlay_key", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"], name="fk_explanations_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["episode_id"], ["episodes.id"], name="fk_explanations_episode_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_explanations"),
        sa.UniqueConstraint("episode_id", "position", name="uq_explanations_episode_id_position"),
    )
