"""The client against a server on loopback that answers from a script."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from hardshot.client import Client, HardshotError
from hardshot.errors import RateLimitedError, TooManyError, UnavailableError

EMPTY_PAGE = b'{"items": [], "next": null}'
PROBLEM = UnavailableError("disk_full", "The disk is full.").problem().model_dump_json().encode()
OK, CUT_SHORT = (200, {}, EMPTY_PAGE), (200, {"Content-Length": "99"}, EMPTY_PAGE)
OUTAGE = (503, {}, PROBLEM)
LIMITED, QUEUE_FULL = (
    (429, {"Retry-After": "3"}, error.problem().model_dump_json().encode())
    for error in (RateLimitedError("Slow down.", 3), TooManyError("too_many_waiting", "Too many."))
)


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body)
        )
        status, headers, content = self.server.answers.pop(0)
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(content))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = do_GET


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(server):
    with Client(server.url, "key") as client:
        yield client


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr("httpx_retries.retry.time", SimpleNamespace(sleep=pauses.append))
    return pauses


def test_a_retry_waits_as_long_as_the_service_asks(server, client, pauses):
    server.answers = [(503, {"Retry-After": "7"}, PROBLEM), OK]
    assert (client.list_models(), pauses) == ([], [7])


def test_a_lasting_outage_is_raised_after_three_growing_pauses(server, client, pauses):
    server.answers = [OUTAGE] * 4
    with pytest.raises(HardshotError, match="The disk is full"):
        client.list_models()
    assert pauses == [0.5, 1, 2]


def test_an_answer_that_is_cut_short_is_asked_for_again(server, client):
    server.answers = [CUT_SHORT, OK]
    assert (client.list_models(), len(server.requests)) == ([], 2)


def test_a_request_that_is_not_safe_to_repeat_is_sent_once(server, client):
    server.answers = [OUTAGE, OUTAGE]
    with pytest.raises(HardshotError, match="The disk is full"):
        client.create_key("ada")
    assert len(server.requests) == 1


def test_any_request_that_the_rate_limit_refuses_waits_and_is_sent_again(server, client, pauses):
    server.answers = [LIMITED, LIMITED, OK]
    client.delete_episode("any")
    assert (pauses, server.answers) == ([3, 3], [])


def test_a_lasting_rate_limit_is_raised_in_the_end(server, client, pauses):
    server.answers = [LIMITED] * 11
    with pytest.raises(HardshotError, match="Slow down"):
        client.list_models()
    assert pauses == [3] * 10


def test_a_full_queue_is_not_waited_for(server, client, pauses):
    server.answers = [QUEUE_FULL]
    with pytest.raises(HardshotError, match="Too many"):
        client.list_models()
    assert pauses == []


def test_an_upload_is_repeated_whole_and_under_the_same_key(server, client, tmp_path):
    (tmp_path / "a.png").write_bytes(b"content")
    server.answers = [LIMITED] + [OUTAGE] * 4
    with pytest.raises(HardshotError, match="The disk is full"):
        client.upload(tmp_path)
    ((_, body),) = {(each.headers["Idempotency-Key"], each.body) for each in server.requests}
    assert (zipfile.ZipFile(io.BytesIO(body)).read("a.png"), server.answers) == (b"content", [])


def test_the_environments_proxy_is_used_for_another_machine(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    server.answers = [OK]
    with Client("http://127.0.0.2:1", "key") as client:
        client.list_models()
    assert server.requests[0].path == "http://127.0.0.2:1/v1/models"
