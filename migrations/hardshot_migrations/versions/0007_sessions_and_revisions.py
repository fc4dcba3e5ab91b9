"""Sessions, what tells keys apart, numbered revisions, deep images' range, and retries."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_FIND_ORIGINALS = """
    UPDATE episodes SET original_id = (
        SELECT parent.original_id FROM episodes AS parent WHERE parent.id = episodes.parent_id
    ) WHERE EXISTS (
        SELECT 1 FROM episodes AS parent WHERE parent.id = episodes.parent_id
        AND parent.user_id = episodes.user_id AND parent.original_id != episodes.original_id
    )
"""
# Revisions of an episode that has been deleted still belong together.
_START = """
    UPDATE episodes SET original_id = CASE
        WHEN parent_id IS NULL OR borrowed THEN id ELSE parent_id
    END
"""
_NUMBER = """
    UPDATE episodes SET revision = numbered.revision FROM (
        SELECT id, row_number() OVER (PARTITION BY original_id ORDER BY created_at, id) AS revision
        FROM episodes
    ) AS numbered WHERE numbered.id = episodes.id
"""
# Version 0.1 misread some TIFFs, so what may be one is embedded again. Its row stays, because
# splitting a data set needs the fingerprint.
_RETIRE_EMBEDDINGS = """
    UPDATE embeddings SET encoder_digest = 'retired-' || encoder_digest WHERE image_key IN (
        SELECT key FROM (
            SELECT key, lower(file) AS file FROM episode_images
            UNION SELECT key, lower(file) FROM dataset_images
        ) AS named WHERE file NOT LIKE '%.jpg' AND file NOT LIKE '%.jpeg' AND file NOT LIKE '%.png'
    )
"""


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["key_id"], ["keys.id"], name="fk_sessions_key_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
    )
    op.create_index("ix_sessions_key_id", "sessions", ["key_id"])
    op.add_column("keys", sa.Column("label", sa.Text()))
    op.add_column("keys", sa.Column("prefix", sa.Text()))
    op.add_column("keys", sa.Column("last_used_at", sa.DateTime(timezone=True)))

    op.add_column("jobs", sa.Column("not_before", sa.DateTime(timezone=True)))
    op.add_column("jobs", sa.Column("outages", sa.Integer(), server_default="0", nullable=False))
    op.add_column("blobs", sa.Column("undeleted_at", sa.DateTime(timezone=True)))
    op.create_index("ix_blobs_undeleted_at", "blobs", ["undeleted_at"])

    for table in ("episodes", "classifiers"):
        op.add_column(table, sa.Column("sample_range", sa.JSON()))
    op.add_column("episode_images", sa.Column("added_in", sa.Integer()))
    op.add_column("episodes", sa.Column("changes", sa.Text()))
    op.add_column(
        "episodes", sa.Column("original_id", sa.Text(), server_default="", nullable=False)
    )
    op.add_column(
        "episodes", sa.Column("revision", sa.Integer(), server_default="1", nullable=False)
    )
    op.execute(_RETIRE_EMBEDDINGS)
    op.execute(_START)
    while op.get_bind().execute(sa.text(_FIND_ORIGINALS)).rowcount:  # Once for each generation.
        pass
    op.execute(_NUMBER)
    op.create_index("ix_episodes_original_id_revision", "episodes", ["original_id", "revision"])
