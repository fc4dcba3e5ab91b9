"""Giving consent to training, and what an episode's owner may change."""

import uuid

import pytest

from harness.images import tiny_episode
from harness.processes import assert_problem, upload


def url(episode):
    return f"/v1/episodes/{episode['id']}"


def revised(http, episode, **params):
    return http.post(f"{url(episode)}/revisions", json={"model": "conv4-protonet"}, params=params)


@pytest.mark.parametrize(
    ("default", "params", "allowed"),
    [
        (False, {}, False),
        (False, {"allow_training": True}, True),
        (True, {}, True),
        (True, {"allow_training": False}, False),
    ],
)
def test_an_upload_has_its_accounts_consent_unless_it_says(user, default, params, allowed):
    user.patch("/v1/account", json={"allow_training": default})
    assert user.get("/v1/account").json()["allow_training"] is default
    assert upload(user, tiny_episode(), **params).json()["allow_training"] is allowed


def test_a_new_default_leaves_earlier_episodes_and_their_revisions_alone(user):
    episode = upload(user, tiny_episode()).json()
    user.patch("/v1/account", json={"allow_training": True})
    assert not user.get(url(episode)).json()["allow_training"]
    assert not revised(user, episode).json()["allow_training"]


def test_a_revision_has_its_parents_consent(user):
    episode = upload(user, tiny_episode(), allow_training=True).json()
    assert revised(user, episode).json()["allow_training"]


def test_an_update_changes_only_what_it_names(user):
    episode = upload(user, tiny_episode(), name="old", allow_training=True).json()
    user.patch(url(episode), json={"keep": True})
    changed = user.patch(url(episode), json={"name": "new"}).json()
    assert (changed["name"], changed["keep"], changed["allow_training"]) == ("new", True, True)
    assert user.patch(url(episode), json={"name": None}).json()["name"] is None


def test_another_users_episode_cannot_be_updated(service, user):
    episode, other = upload(user, tiny_episode()).json(), service.new_key(uuid.uuid4().hex)
    response = service.http(other).patch(url(episode), json={"keep": True})
    assert_problem(response, 404, "episode_not_found")


def test_an_admin_cannot_consent_for_a_user_even_by_way_of_revisions(service, user):
    admin, consent = service.http(), {"allow_training": True}
    episode = upload(user, tiny_episode(), **consent).json()
    borrowed = revised(admin, revised(admin, episode).json()).json()
    assert not borrowed["allow_training"]
    for each in (episode, borrowed):
        assert_problem(admin.patch(url(each), json=consent), 403, "not_owner")
        assert_problem(revised(admin, each, **consent), 403, "not_owner")


def test_the_command_gives_and_withdraws_consent(local):
    key = local.new_key(uuid.uuid4().hex)
    local.cli("consent", "give", key=key)
    episodes = [upload(local.http(key), tiny_episode(n), name="pets").json() for n in (1, 2)]
    assert all(episode["allow_training"] for episode in episodes)
    assert "2 episodes" in local.cli("consent", "withdraw", "pets", key=key).stdout
    assert not any(local.http(key).get(url(each)).json()["allow_training"] for each in episodes)
