"""The table of episodes' scores. A change here needs a migration in `hardshot_migrations`."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from hardshot.db.tables import Table

_METRICS = ("percentile", "loss", "accuracy", "forecast")
_KINDS = ("model", "ways", "shots")


class ScoreRow(Table):
    """What the overview aggregates of a succeeded episode. It is narrow, so a scan is quick."""

    __tablename__ = "episode_scores"
    __table_args__ = (  # Each answers one of the overview's questions without sorting.
        Index("ix_episode_scores_hardness", *_METRICS, "user_id", *_KINDS, "day"),
        Index("ix_episode_scores_day", "day", "percentile", "user_id", *_KINDS),
        Index("ix_episode_scores_user_hardness", "user_id", *_METRICS, *_KINDS, "day"),
        Index("ix_episode_scores_user_day", "user_id", "day", "percentile", *_KINDS),
        Index("ix_episode_scores_shape", "ways", "shots"),
    )

    episode_id: Mapped[str] = mapped_column(
        ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True
    )
    user_id: Mapped[int]
    model: Mapped[str]
    day: Mapped[int]
    """Of the upload, in UTC, as `date.toordinal` counts."""
    ways: Mapped[int]
    shots: Mapped[int]
    """Of its smallest class."""
    percentile: Mapped[float]
    loss: Mapped[float]
    accuracy: Mapped[float | None]
    """Null unless the hardness is measured."""
    forecast: Mapped[float]
