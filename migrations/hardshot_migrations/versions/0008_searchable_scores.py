"""Scores get their episode's title, model version and time, and a mark once they are superseded."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_TABLE = "episode_scores"
_KIND = ("ways", "shots", "model", "version")
_METRICS = ("percentile", "loss", "accuracy", "forecast")
_COLUMNS = (*_METRICS, *_KIND, "uploaded", "user_id", "superseded", "title")
_INDEXES = {
    "hardness": (),
    "uploaded": ("uploaded",),
    "user_hardness": ("user_id",),
    "user_uploaded": ("user_id", "uploaded"),
    "kind": _KIND,
}
_READ = """
    SELECT episodes.id, episodes.name, episodes.created_at, model_versions.version, EXISTS (
        SELECT 1 FROM episodes AS later JOIN episode_scores ON episode_id = later.id
        WHERE later.original_id = episodes.original_id AND later.revision > episodes.revision
    ) AS superseded
    FROM episodes JOIN model_versions ON model_versions.id = episodes.model_version_id
"""
_FILL = """
    UPDATE episode_scores
    SET title = :title, version = :version, uploaded = :uploaded, superseded = :superseded
    WHERE episode_id = :id
"""


def upgrade() -> None:
    for name in ("hardness", "day", "user_hardness", "user_day", "shape"):
        op.drop_index(f"ix_{_TABLE}_{name}", _TABLE)
    op.drop_column(_TABLE, "day")
    for column in (
        sa.Column("title", sa.Text(), server_default="", nullable=False),
        sa.Column("version", sa.Integer(), server_default="0", nullable=False),
        sa.Column("uploaded", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("superseded", sa.Boolean(), server_default=sa.false(), nullable=False),
    ):
        op.add_column(_TABLE, column)
    episodes = op.get_bind().execute(sa.text(_READ).columns(created_at=sa.DateTime(timezone=True)))
    if values := [
        {
            "id": row.id,
            "title": (row.name or f"Episode {row.id[:8]}").casefold(),
            "version": row.version,
            "uploaded": _microseconds(row.created_at),
            "superseded": bool(row.superseded),
        }
        for row in episodes
    ]:
        op.get_bind().execute(sa.text(_FILL), values)
    for name, first in _INDEXES.items():
        op.create_index(f"ix_{_TABLE}_{name}", _TABLE, list(dict.fromkeys([*first, *_COLUMNS])))


def _microseconds(moment: datetime) -> int:
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return elapsed // timedelta(microseconds=1)
