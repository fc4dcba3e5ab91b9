"""Webhooks as their users meet them. Events go only to a receiver on loopback."""

import base64
import hmac
import json
import uuid
from datetime import timedelta

import pytest

from hardshot.client import Client
from hardshot.db.webhooks import WebhookRow
from hardshot.jobs import outbox, sender
from harness.images import tiny_episode
from harness.processes import assert_problem, until, upload
from harness.receiver import receiving
from tests.service.in_process import Service


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = {"allow_private_webhooks": True, "max_webhooks": 2, "webhook_timeout_seconds": 600}
    with (
        pytest.MonkeyPatch.context() as patch,
        Service(tmp_path_factory.mktemp("webhooks"), **settings) as service,
    ):
        patch.setattr(sender, "_SECONDS_BETWEEN_LOOKS", 0.02)
        patch.setattr(outbox, "BACK_OFF", (timedelta(),))
        yield service.listen_in_process()


@pytest.fixture
def key(site):
    return site.new_key(uuid.uuid4().hex)


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def webhooks(site, key, receiver):
    """A new user's, which are deleted while their receiver is still there."""
    with Client(site.url, key) as client:
        yield client.webhooks
        for webhook in client.webhooks.list():
            client.webhooks.delete(webhook.id)


def alert(site, webhook):
    with site.backend().db.write() as session:
        owner = session.get_one(WebhookRow, webhook.id).user_id
        outbox.emit(session, [owner], "classifier.alert", {})


def ended(webhooks, webhook):
    return [each for each in webhooks.deliveries(webhook.id) if each.status != "pending"]


def test_a_finished_episode_arrives_signed(site, key, webhooks, receiver):
    webhook = webhooks.create(f"{receiver.url}/204", ["episode.finished"])
    episode = upload(site.http(key), tiny_episode()).json()
    (delivery,) = until(lambda: ended(webhooks, webhook))
    assert (delivery.status, delivery.response_status, delivery.attempts) == ("succeeded", 204, 1)
    ((headers, body),) = ((each.headers, each.body) for each in receiver.requests)
    event = json.loads(body)
    assert (event["type"], headers["webhook-id"]) == ("episode.finished", delivery.id)
    assert event["data"] == {"id": episode["id"], "status": "succeeded", "error": None}
    secret = base64.b64decode(webhook.secret.removeprefix("whsec_"))
    signed = f"{delivery.id}.{headers['webhook-timestamp']}.{body.decode()}"
    expected = base64.b64encode(hmac.digest(secret, signed.encode(), "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"


def test_a_refused_event_is_sent_again_and_its_failure_is_shown(site, key, webhooks, receiver):
    webhook = webhooks.create(f"{receiver.url}/500")
    alert(site, webhook)
    (delivery,) = until(lambda: ended(webhooks, webhook))
    assert [each.headers["webhook-id"] for each in receiver.requests] == [delivery.id] * 2
    browser = site.signed_in(key)
    assert "Failed" in browser.get("/webhooks").text
    assert "The receiver answered 500." in browser.get(f"/webhooks/{webhook.id}").text
    assert "answered 500" in site.cli("webhooks", "deliveries", webhook.id, key=key).stdout


def test_a_slow_receiver_holds_up_no_other(site, webhooks, receiver):
    slow = webhooks.create(f"{receiver.url}/drip")
    alert(site, slow)
    until(lambda: receiver.requests)
    quick = webhooks.create(f"{receiver.url}/200")
    alert(site, quick)
    until(lambda: ended(webhooks, quick))
    assert [each.path for each in receiver.requests] == ["/drip", "/200"]
    assert [each.attempts for each in webhooks.deliveries(slow.id)] == [0, 0]


def test_the_commands_add_list_and_delete_and_show_the_secret_once(site, key, webhooks, receiver):
    url = f"{receiver.url}/200"
    secret = site.cli("webhooks", "create", url, "--event", "batch.finished", key=key).stdout
    assert secret.startswith("whsec_")
    (listed,) = site.http(key).get("/v1/webhooks").json()["items"]
    assert (listed["events"], "secret" in listed) == (["batch.finished"], False)
    assert url in site.cli("webhooks", "list", key=key).stdout
    site.cli("webhooks", "delete", listed["id"], key=key)
    assert webhooks.list() == []


def test_not_even_an_admin_reaches_another_users_webhook(site, webhooks, receiver):
    path, admin = f"/v1/webhooks/{webhooks.create(receiver.url).id}", site.http()
    assert admin.get("/v1/webhooks").json()["items"] == []
    assert_problem(admin.get(f"{path}/deliveries"), 404, "webhook_not_found")
    assert_problem(admin.delete(path), 404, "webhook_not_found")


def test_a_user_has_only_so_many_webhooks(site, key, webhooks, receiver):
    for _ in range(2):
        webhooks.create(receiver.url)
    refused = site.http(key).post("/v1/webhooks", json={"url": receiver.url})
    assert "HARDSHOT_MAX_WEBHOOKS" in assert_problem(refused, 409, "too_many_webhooks")["detail"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"url": "hooks.example/in"}, "invalid_url"),
        ({"url": "ftp://hooks.example"}, "invalid_url"),
        ({"url": "https://"}, "invalid_url"),
        ({"url": "https://hooks..example"}, "invalid_url"),
        ({"url": "https://hooks example"}, "invalid_url"),
        ({"url": "https://xn--.example"}, "invalid_url"),
        ({"url": "https://hooks.example:99999"}, "invalid_url"),
        ({"url": "https://ada:secret@hooks.example"}, "invalid_url"),
        ({"url": "http://localhost/in"}, "private_address"),
        ({"url": "http://[::ffff:127.0.0.1]/in"}, "private_address"),
        ({"url": "https://hooks.example", "events": []}, "invalid_request"),
        ({"url": "https://hooks.example", "events": ["episode.started"]}, "invalid_request"),
    ],
)
def test_a_webhook_that_cannot_work_is_refused(local, body, code):
    """This user never has an event, so nothing would be sent even if one were accepted."""
    user = local.http(local.new_key(uuid.uuid4().hex))
    assert_problem(user.post("/v1/webhooks", json=body), 422, code)


def test_two_apis_send_each_event_of_a_celery_worker_once(celery, receiver):
    celery.settings["allow_private_webhooks"] = True
    with celery.redis():
        celery.start("worker", "--queue", "evaluate")
        celery.listen("api")
        celery.listen("api")
        with Client(celery.url, key := celery.new_key("ada")) as client:
            webhook = client.webhooks.create(f"{receiver.url}/200")
            ids = [upload(celery.http(key), tiny_episode(n)).json()["id"] for n in range(4)]
            until(lambda: len(ended(client.webhooks, webhook)) == len(ids))
    assert [json.loads(each.body)["data"]["id"] for each in receiver.requests] == ids
