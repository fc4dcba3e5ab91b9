"""The overview of many episodes' hardness."""

import uuid
from datetime import date

import pytest

from hardshot.actions.auth import authenticate
from hardshot.actions.episodes.overview import Gap, Group, get_overview
from hardshot.db.scores import ScoreRow
from hardshot.schemas.admin import EpisodeSelection
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, MODEL, upload

MONDAY, TUESDAY = date(2001, 1, 1), date(2001, 1, 2)
SCORES = [(MONDAY, 0, 1.0), (MONDAY, 10, 0.9), (TUESDAY, 95, 0.4), (TUESDAY, 100, None)]


@pytest.fixture
def key(service):
    return service.new_key(uuid.uuid4().hex)


@pytest.fixture
def ids(service, key):
    """Of the key's four episodes, which have SCORES."""
    http = service.http(key)
    ids = [upload(http, tiny_episode(shots=3)).json()["id"] for _ in SCORES]
    with service.backend().db.write() as session:
        for episode_id, (day, percentile, accuracy) in zip(ids, SCORES, strict=True):
            score = session.get_one(ScoreRow, episode_id)
            score.day, score.percentile = day.toordinal(), percentile
            score.accuracy, score.forecast = accuracy, 0.7
    yield ids
    for episode_id in ids:
        http.delete(f"/v1/episodes/{episode_id}")


def overview(service, key, **wanted):
    backend = service.backend()
    return get_overview(backend, authenticate(backend, key), EpisodeSelection(**wanted))


def test_an_episodes_score_is_stored_with_its_result(service, user):
    episode = upload(user, tiny_episode(shots=3)).json()
    with service.backend().db.read() as session:
        score = session.get_one(ScoreRow, episode["id"])
    assert (score.model, score.ways, score.shots) == (MODEL, 2, 3)
    assert score.percentile == episode["result"]["hardness"]["percentile"]
    assert score.accuracy == episode["result"]["measured"]["accuracy"]


def test_the_overview_aggregates_its_callers_episodes(service, key, ids):
    seen = overview(service, key)
    assert (seen.episodes, seen.measured, seen.percentile) == (4, 3, 51.25)
    assert (seen.tenths, seen.shapes) == ([1, 1, 0, 0, 0, 0, 0, 0, 0, 2], [(2, 3)])
    assert seen.days == {MONDAY: Group(2, 5), TUESDAY: Group(2, 97.5)}
    assert (seen.gap, seen.forecast_error) == (Gap(1, 0.4, 1.0), pytest.approx(0.8 / 3))
    assert [episode.id for episode in seen.hardest] == ids[::-1]
    assert {point.episode_id for point in seen.points} == set(ids[:3])


def test_a_user_cannot_ask_for_anothers_episodes(service, key):
    upload(service.http(), tiny_episode())
    admin = authenticate(service.backend(), ADMIN_KEY).name
    assert overview(service, ADMIN_KEY, user=admin).episodes > 0
    assert overview(service, key, user=admin).episodes == 0


def test_an_admin_sees_each_users_episodes_of_a_day_but_no_deleted_one(service, key, ids):
    service.http(key).delete(f"/v1/episodes/{ids[-1]}")
    owner = authenticate(service.backend(), key)
    seen = overview(service, ADMIN_KEY, since=TUESDAY, until=TUESDAY)
    assert seen.users == {(owner.user_id, owner.name): Group(1, 95)}
