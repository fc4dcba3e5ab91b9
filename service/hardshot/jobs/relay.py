"""Passing a request from the API to a predict worker through Redis, which never stores it.

Redis may write any key to its disk, but not a published message. So the queue holds only tickets,
and the request stays in the memory of its HTTP handler. A worker that takes a ticket asks that API
process to publish the request, a part at a time, because Redis cuts off a subscriber with more
than a few megabytes unread.
"""

import logging
import time
import weakref
from datetime import datetime
from typing import cast

from pydantic import BaseModel
from redis import Redis, RedisError

from hardshot.db.tables import new_id, now
from hardshot.jobs.predictions import MOST_UNANSWERED, PredictRequest, too_busy

log = logging.getLogger(__name__)

TICKETS = "hardshot.tickets"
PREDICT_WORKERS = "predict_workers"
"""A silent channel. Each predict worker subscribes, so Redis knows at once when one has gone."""
_PART_BYTES = 2**20
_SECONDS_FOR_A_PART = 10


def shared_channel(redis: Redis, name: str) -> str:
    """Channels ignore the database number, which keeps deployments on one Redis apart."""
    return f"hardshot.{redis.get_connection_kwargs().get('db', 0)}.{name}"


class _Ticket(BaseModel):
    predict_id: str
    api_channel: str
    image_bytes: int
    expires_at: datetime


class _PartRequest(BaseModel):
    predict_id: str
    worker_channel: str
    offset: int


class _Part(BaseModel):
    predict_id: str
    request: PredictRequest | None
    """With one part of its image. None if its sender has gone."""


class Sender:
    """An API process's end. Each message on its `channel` must be passed to `send_part`."""

    def __init__(self, redis: Redis) -> None:
        self._redis, self.channel = redis, f"hardshot.api.{new_id()}"
        self._waiting = weakref.WeakValueDictionary[str, PredictRequest]()

    def offer(self, request: PredictRequest) -> None:
        """A worker can fetch it for as long as the caller keeps it."""
        if self._redis.llen(TICKETS) >= MOST_UNANSWERED:
            raise too_busy()
        self._waiting[request.id] = request
        ticket = _Ticket(
            predict_id=request.id,
            api_channel=self.channel,
            image_bytes=len(request.image),
            expires_at=request.expires_at,
        )
        with self._redis.pipeline() as offering:
            offering.rpush(TICKETS, ticket.model_dump_json())
            offering.expireat(TICKETS, request.expires_at)
            offering.execute()

    def send_part(self, message: bytes) -> None:
        wanted = _PartRequest.model_validate_json(message)
        if request := self._waiting.get(wanted.predict_id):
            image = request.image[wanted.offset : wanted.offset + _PART_BYTES]
            request = request.model_copy(update={"image": image})
        part = _Part(predict_id=wanted.predict_id, request=request)
        self._redis.publish(wanted.worker_channel, part.model_dump_json())


class Receiver:
    """A predict worker's end."""

    def __init__(self, redis: Redis) -> None:
        self._redis, self._channel = redis, f"hardshot.worker.{new_id()}"
        self._messages = redis.pubsub()

    def take(self, seconds: float) -> PredictRequest | None:
        """The next request, or None if none comes in that time or its sender has gone."""
        try:
            if not self._messages.subscribed:
                workers = shared_channel(self._redis, PREDICT_WORKERS)
                self._messages.subscribe(self._channel, workers)
                self._messages.get_message(timeout=_SECONDS_FOR_A_PART)  # The confirmation.
            self._messages.get_message()  # It fails if the connection has been lost.
            if ticket := self._pop(seconds):
                return self._fetch(_Ticket.model_validate_json(ticket))
        except RedisError:
            self._messages.reset()
            raise
        return None

    def _pop(self, seconds: float) -> bytes | None:
        if not seconds:  # For BLPOP that would mean for ever.
            return cast(bytes | None, self._redis.lpop(TICKETS))
        taken = self._redis.blpop([TICKETS], seconds)
        return cast(bytes, taken[1]) if taken else None

    def _fetch(self, ticket: _Ticket) -> PredictRequest | None:
        image = bytearray()
        while ticket.expires_at > now() and (part := self._fetch_part(ticket, len(image))):
            image += part.image
            if len(image) == ticket.image_bytes:
                return part.model_copy(update={"image": bytes(image)})
        return None

    def _fetch_part(self, ticket: _Ticket, offset: int) -> PredictRequest | None:
        wanted = _PartRequest(
            predict_id=ticket.predict_id, worker_channel=self._channel, offset=offset
        )
        if not self._redis.publish(ticket.api_channel, wanted.model_dump_json()):
            return None  # That process has ended.
        deadline = time.monotonic() + _SECONDS_FOR_A_PART
        while (left := deadline - time.monotonic()) > 0:
            if message := self._messages.get_message(ignore_subscribe_messages=True, timeout=left):
                part = _Part.model_validate_json(message["data"])
                if part.predict_id == ticket.predict_id:  # Or it came late for an earlier one.
                    return part.request
        log.warning("The API did not send an image within %s seconds", _SECONDS_FOR_A_PART)
        return None
