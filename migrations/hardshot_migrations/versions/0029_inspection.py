"""A normal class, a share of false alarms and a region; and what an inspector said of a sample."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    for table in ("episodes", "classifiers", "classifier_versions"):
        op.add_column(table, sa.Column("normal", sa.Text()))
        op.add_column(
            table, sa.Column("false_alarms", sa.Double(), nullable=False, server_default="0.05")
        )
        op.add_column(table, sa.Column("region", sa.JSON()))
    op.create_index("ix_episodes_normal", "episodes", ["normal"])
    op.add_column("samples", sa.Column("anomaly_score", sa.Double()))
    op.add_column("samples", sa.Column("anomaly_map", sa.JSON()))
    op.add_column("samples", sa.Column("nearest_good", sa.Text()))
