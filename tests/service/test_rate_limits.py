"""Each key's rate limit."""

import pytest

from hardshot.actions.rate_limits import RateLimiter
from hardshot.errors import RateLimitedError
from hardshot.settings import Settings
from harness.processes import assert_problem


class Clock:
    seconds = 0.0

    def __call__(self):
        return self.seconds


def test_a_key_that_waits_as_long_as_it_is_told_is_let_in():
    limiter = RateLimiter(2, clock := Clock())
    limiter.admit("key", None)
    limiter.admit("key", None)
    for clock.seconds, wait in ((0, 30), (20.5, 10)):
        with pytest.raises(RateLimitedError, match="HARDSHOT_RATE_LIMIT") as refusal:
            limiter.admit("key", None)
        assert refusal.value.retry_after == wait
    clock.seconds += wait
    limiter.admit("key", None)


def test_an_idle_key_saves_up_no_more_than_a_minutes_requests():
    limiter = RateLimiter(1, clock := Clock())
    limiter.admit("key", None)
    clock.seconds = 3600
    limiter.admit("key", None)
    with pytest.raises(RateLimitedError):
        limiter.admit("key", None)


def test_the_default_has_room_for_a_camera_and_pages_of_thumbnails():
    limiter = RateLimiter(Settings().rate_limit, clock := Clock())
    for clock.seconds in range(600):
        for _ in range(50 + 500 * (clock.seconds % 10 == 0)):
            limiter.admit("key", None)
    assert limiter._buckets["key"][0] > 1000


def test_a_keys_own_limit_covers_the_api_and_the_dashboard_and_no_other_key(local):
    key = local.cli("admin", "keys", "create", "hasty", "--rate-limit", 1).stdout.strip()
    assert local.http().get("/v1/admin/keys").json()["items"][0]["rate_limit"] == 1
    browser = local.signed_in(key)  # Which is its one request.
    refused, page = local.http(key).get("/v1/account"), browser.get("/models")
    assert_problem(refused, 429, "rate_limited")
    assert (page.status_code, "requests a minute" in page.text) == (429, True)
    for response in (refused, page):
        assert f"Try again in {response.headers['retry-after']} s." in response.text
    assert local.http(local.new_key("hasty")).get("/v1/account").status_code == 200
