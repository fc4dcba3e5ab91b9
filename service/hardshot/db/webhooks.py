"""The tables of webhooks. A change here needs a migration in `hardshot_migrations`."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from hardshot.db.tables import Table, new_id, now
from hardshot.schemas.webhooks import Event


class WebhookRow(Table):
    __tablename__ = "webhooks"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    url: Mapped[str]
    events: Mapped[list[Any]]
    secret: Mapped[bytes]
    """Not hashed, because signing needs it."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    lease_ends_at: Mapped[datetime] = mapped_column(default=now)
    """In the future while a process is sending to it. Otherwise, when its last turn ended."""


class DeliveryRow(Table):
    """The outbox: one event for one webhook, with the outcome of its latest attempt."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index(None, "webhook_id", "created_at"),
        Index(None, "webhook_id", "next_attempt_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    event: Mapped[Event] = mapped_column(Text)
    data: Mapped[dict[str, Any]]
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    last_attempt_at: Mapped[datetime | None]
    next_attempt_at: Mapped[datetime | None] = mapped_column(default=now)
    """Null once it has succeeded or been given up."""
    response_status: Mapped[int | None]
    error: Mapped[str | None]

    @property
    def status(self) -> str:
        if self.next_attempt_at:
            return "pending"
        return "failed" if self.error else "succeeded"
