"""Where a webhook may go, on a stubbed resolver and transport; and how, on a loopback receiver."""

import socket
from types import SimpleNamespace
from unittest import mock

import anyio
import httpx
import pytest

from hardshot.db.tables import now
from hardshot.jobs import receivers
from hardshot.jobs.outbox import Message, Outcome
from hardshot.settings import Settings
from harness.receiver import receiving

PUBLIC, PUBLIC_V6 = "11.22.33.44", "2a00:1:2::3"
NOT_PUBLIC = (
    "127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.1.2", "192.168.1.2", "169.254.7.7", "100.64.1.2",
    "192.0.0.100", "224.1.2.3", "240.1.2.3", "::1", "::", "fe80::7", "fe80::7%1", "fd12::7",
    "fec0::7", "ff0e::7", "::ffff:127.0.0.1", "::ffff:100.64.1.2", "::10.1.2.3",
    "64:ff9b::10.1.2.3", "64:ff9b:1::7", "2002:a01:203::7",
)  # fmt: skip


def send(url="https://hooks.example:8443/in?token=1", **settings):
    message = Message("id", "webhook", now(), url, b"secret", b"{}")
    return anyio.run(receivers.send, message, Settings(**settings))


@pytest.fixture
def network(monkeypatch):
    """No name is resolved and nothing is sent."""
    stub = SimpleNamespace(resolve=mock.Mock(), answer=mock.Mock(return_value=httpx.Response(204)))
    monkeypatch.setattr(receivers, "resolve", stub.resolve)
    monkeypatch.setattr(receivers, "open_transport", lambda: httpx.MockTransport(stub.answer))
    return stub


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_a_name_with_any_address_that_is_not_public_gets_no_request(network, address):
    network.resolve.return_value = [PUBLIC, address]
    assert "hooks.example is not a public address" in send().error
    network.answer.assert_not_called()


def test_an_admin_can_allow_private_addresses(network):
    network.resolve.return_value = ["10.1.2.3"]
    assert send(allow_private_webhooks=True) == Outcome(204)


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_V6, "64:ff9b::b16:212c"])
def test_the_request_goes_to_the_checked_address_under_the_receivers_name(network, address):
    network.resolve.side_effect = [[address], ["127.0.0.1"]]
    assert send() == Outcome(204)
    (request,) = network.answer.call_args.args
    url = request.url
    assert (url.host, url.port, url.raw_path) == (address, 8443, b"/in?token=1")
    assert request.headers["host"] == "hooks.example:8443"
    assert request.extensions["sni_hostname"] == "hooks.example"


def test_the_next_address_is_tried_when_one_takes_no_connection(network):
    network.resolve.return_value = [PUBLIC_V6, PUBLIC]
    network.answer.side_effect = [httpx.ConnectError("No route"), httpx.Response(200)]
    assert send() == Outcome(200)
    assert network.answer.call_args.args[0].url.host == PUBLIC


def test_a_name_that_does_not_resolve_is_an_outcome(network):
    network.resolve.side_effect = socket.gaierror
    assert send() == Outcome(error="The receiver's name could not be resolved.")


def test_a_redirect_is_a_failure_and_is_not_followed(receiver):
    outcome = send(f"{receiver.url}/307", allow_private_webhooks=True)
    assert outcome == Outcome(307, "The receiver answered 307. Redirects are not followed.")
    assert len(receiver.requests) == 1


def test_the_environments_proxy_is_not_used(receiver, monkeypatch):
    with receiving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert send(f"{receiver.url}/200", allow_private_webhooks=True) == Outcome(200)
    assert (len(receiver.requests), proxy.requests) == (1, [])


def test_an_endless_body_is_not_read(receiver):
    assert send(f"{receiver.url}/endless", allow_private_webhooks=True) == Outcome(200)


def test_the_timeout_covers_a_receiver_that_never_falls_silent(receiver):
    outcome = send(f"{receiver.url}/drip", allow_private_webhooks=True, webhook_timeout_seconds=0.3)
    assert outcome == Outcome(error="The receiver did not answer in time.")
