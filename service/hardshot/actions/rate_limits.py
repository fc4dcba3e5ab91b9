"""Each key's rate limit: a token bucket in this process's memory, so it costs no write."""

import math
import threading
import time
from collections.abc import Callable

from hardshot.errors import RateLimitedError

_MINUTE = 60


class RateLimiter:
    """A key's bucket holds a minute's requests, and refills evenly."""

    def __init__(self, default: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._default, self._clock = default, clock
        self._buckets: dict[str, tuple[float, float]] = {}  # Tokens, and when they were counted.
        self._lock = threading.Lock()

    def admit(self, key_id: str, own_limit: int | None) -> None:
        """Count one request, or refuse it. One that is refused does not count."""
        limit = own_limit or self._default
        with self._lock:
            now = self._clock()
            tokens, counted_at = self._buckets.get(key_id, (limit, now))
            tokens = min(limit, tokens + (now - counted_at) * limit / _MINUTE)
            if tokens >= 1:
                self._buckets[key_id] = (tokens - 1, now)
                return
        seconds = math.ceil((1 - tokens) * _MINUTE / limit)
        source = "its own limit" if own_limit else "HARDSHOT_RATE_LIMIT"
        raise RateLimitedError(
            f"This key has used up its {limit:,} requests a minute ({source}). "
            f"Try again in {seconds} s.",
            seconds,
        )
