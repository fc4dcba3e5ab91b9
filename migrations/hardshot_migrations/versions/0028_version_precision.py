"""The precision in which every worker embeds a classifier's images."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"


def upgrade() -> None:
    op.add_column("classifier_versions", sa.Column("precision", sa.Text()))
