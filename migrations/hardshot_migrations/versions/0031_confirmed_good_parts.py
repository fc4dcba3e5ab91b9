"""The images that a person has confirmed as good parts."""

import sqlalchemy as sa
from alembic import op

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    for table in ("episodes", "classifiers", "classifier_versions"):
        op.add_column(table, sa.Column("confirmed", sa.JSON(), nullable=False, server_default="[]"))
