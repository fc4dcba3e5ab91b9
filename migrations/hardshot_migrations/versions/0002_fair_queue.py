"""When jobs are due and gave way, when references were last used, each worker's runtime, and the
measurements of embedded images."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("due_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column("jobs", sa.Column("gave_way_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column(
        "reference_losses", sa.Column("used_at", sa.DateTime(timezone=True), nullable=True)
    )
    op.add_column("workers", sa.Column("runtime", sa.Text(), nullable=True))
    op.add_column("embeddings", sa.Column("measurements", sa.JSON(), nullable=True))
    op.create_index(
        "ix_episodes_model_version_id_reference_key",
        "episodes",
        ["model_version_id", "reference_key"],
    )
