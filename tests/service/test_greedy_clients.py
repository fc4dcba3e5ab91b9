"""What one client sends, and how much at once, is bounded."""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from hardshot.actions import concurrency
from hardshot.actions.concurrency import Shares
from hardshot.actions.episodes import records
from hardshot.settings import Settings
from hardshot_worker.tasks.classifiers.answers import Answers
from harness.images import pattern, tiny_episode
from harness.processes import ADMIN_KEY, assert_problem, until, upload
from tests.service.in_process import NoWorkers, Service


@contextlib.contextmanager
def stalled(service, path="/v1/episodes"):
    head = (
        f"POST {path} HTTP/1.1\r\nHost: a\r\nOrigin: http://a\r\nContent-Length: 1000\r\n"
        f"Authorization: Bearer {ADMIN_KEY}\r\nContent-Type: application/zip\r\n\r\nPK"
    )
    with socket.create_connection(("127.0.0.1", urlsplit(service.url).port), 60) as connection:
        connection.sendall(head.encode())
        yield connection


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"drop": [1] * 10**6}, 413),
        ({"drop": [1] * 40_000}, 422),
        ({"x" * 5000 + str(n): 1 for n in range(1000)}, 422),
        ({"drop": ["x" * 5000 + str(n) for n in range(1000)]}, 422),
    ],
    ids=["many values", "many faults", "long fields", "long files"],
)
def test_an_error_is_short_however_much_was_wrong(local, body, status):
    url = upload(local.http(), tiny_episode()).headers["location"]
    answer = local.http().post(f"{url}/revisions", json=body)
    assert (answer.status_code, len(answer.content) < 50_000) == (status, True)


def test_a_warning_is_short_and_counts_the_files_that_it_leaves_out(local):
    skipped = {f"{n}{'x' * 30_000}.txt": b"text" for n in range(100)}
    answer = upload(local.http(), tiny_episode() | skipped)
    (warning,) = answer.json()["warnings"]
    assert (len(warning["files"]) + warning["more_files"], len(answer.content) < 30_000) == (
        100,
        True,
    )


@pytest.mark.parametrize(("kilobytes", "status"), [(200, 200), (300, 400)])
def test_a_long_url_may_arrive_in_pieces_up_to_a_limit(local, kilobytes, status):
    with socket.create_connection(("127.0.0.1", urlsplit(local.url).port), 60) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"GET /healthz?")
            for _ in range(kilobytes // 20):
                connection.sendall(b"x" * 20_000)
                local.http().get("/healthz")  # Meanwhile the server reads the piece.
            connection.sendall(b" HTTP/1.1\r\nHost: a\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 %d" % status


def test_stalled_uploads_are_capped_for_their_user_alone(tmp_path):
    with Service(tmp_path, max_concurrent_uploads=6) as service, contextlib.ExitStack() as stack:
        http = service.listen_in_process(NoWorkers).http()
        other = service.http(service.new_key("other"))
        for _ in range(7):
            stack.enter_context(stalled(service))
        until(lambda: upload(http, tiny_episode(), wait=False).is_error)
        assert_problem(upload(http, tiny_episode(), wait=False), 429, "rate_limited")
        assert http.get("/v1/episodes").status_code == 200
        assert upload(other, tiny_episode(), wait=False).status_code == 201
        stack.close()
        until(lambda: upload(http, tiny_episode(), wait=False).is_success)


def test_a_stalled_body_is_given_up(tmp_path):
    with Service(tmp_path, upload_timeout_seconds=0.2) as service:
        service.listen_in_process(NoWorkers)
        for path in ("/v1/episodes", "/v1/admin/keys", "/sign-in"):
            with stalled(service, path) as connection, connection.makefile("rb") as answer:
                assert answer.read().startswith(b"HTTP/1.1 408")  # Which returns once it is closed.


def test_an_answer_that_no_one_reads_is_given_up(tmp_path, monkeypatch, caplog):
    large = bytes(range(256)) * 100_000
    monkeypatch.setattr(records, "get_thumbnail", lambda *_: large)
    path = "/v1/episodes/any/images/0/thumbnail"
    head = f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\n\r\n"
    with Service(tmp_path, upload_timeout_seconds=3) as service:
        http = service.listen_in_process(NoWorkers).http()
        assert http.get(path).content == large
        with socket.create_connection(("127.0.0.1", http.base_url.port), 60) as connection:
            connection.sendall(head.encode())
            until(lambda: "stopped reading" in caplog.text)
            with connection.makefile("rb") as answer:
                assert len(answer.read()) < len(large)  # Which returns once it is closed.


def test_one_users_many_predictions_leave_room_for_anothers(tmp_path, monkeypatch):
    monkeypatch.setattr("hardshot_worker.runtime.answering.MOST_UNANSWERED", 3)
    monkeypatch.setattr(concurrency, "_PREDICTING_AT_ONCE", 2)
    may_answer, answer = threading.Event(), Answers.answer
    monkeypatch.setattr(Answers, "answer", lambda *a: may_answer.wait(120) and answer(*a))

    def classifier_of(user):
        http = service.http(service.new_key(user))
        source = {"episode": upload(http, tiny_episode()).json()["id"]}
        made = http.post("/v1/classifiers", json=source, headers={"Prefer": "wait=55"})
        url, files = f"{made.headers['location']}/predict", {"image": pattern(0, 99)}
        return lambda: http.post(url, files=files).status_code

    with Service(tmp_path) as service, ThreadPoolExecutor(12) as clients:
        dispatcher, asked = service.listen_in_process().dispatcher, set()
        greedy, modest, ask = classifier_of("greedy"), classifier_of("modest"), dispatcher.ask
        dispatcher.ask = lambda question: (ask(question), asked.add(question.classifier_id))[0]
        answers = [clients.submit(greedy) for _ in range(11)]
        until(lambda: asked)
        answers.append(clients.submit(modest))
        until(lambda: len(asked) == 2)
        may_answer.set()
        assert [each.result() for each in answers] == [200] * 12


def test_a_users_requests_take_turns_and_hold_up_no_one_elses():
    async def started(shares, users, heavy):
        async def request(user):
            async with (
                shares.turn(user) as turn,
                turn.heavy() if heavy else contextlib.nullcontext(),
            ):
                working.append(user)
                await finish.wait()

        working, finish = [], asyncio.Event()
        async with asyncio.TaskGroup() as requests:
            for user in users:
                requests.create_task(request(user))
            for _ in range(100):
                await asyncio.sleep(0)
            at_once = sorted(working)
            finish.set()
        assert len(working) == len(users)
        return at_once

    shares = Shares(Settings())
    assert asyncio.run(started(shares, [1] * 60 + [2], heavy=True)) == [1, 2]
    assert asyncio.run(started(shares, [1] * 60 + [2], heavy=False)) == [1, 1, 1, 1, 2]
