"""The service behind a real nginx, with TLS and under a sub-path, as the manual sets it up."""

import re
import socket
import ssl
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from hardshot.client import Client
from harness import servers
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, MODEL, free_port, upload
from tests.service.dashboard.browsing import click
from tests.service.in_process import Service

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[3] / "docs" / "operations.md"


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxied"), free_port()
    public = f"https://127.0.0.1:{port}/hardshot"
    with Service(folder, public_url=public) as service:
        location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.S)[1]
        location = location.replace("http://127.0.0.1:8000", service.listen_in_process().url)
        with servers.nginx(folder, port, location) as service.certificate:
            service.public = public
            yield service


def test_a_browser_signs_in_works_and_never_leaves_the_sub_path(proxied, chromium):
    episode = upload(proxied.http(), tiny_episode()).json()
    page, answers = chromium.new_page(ignore_https_errors=True), {}
    page.set_default_timeout(120_000)
    page.on("response", lambda response: answers.update({response.url: response.status}))
    page.goto(f"{proxied.public}/episodes/{episode['id']}")
    page.get_by_label("Your API key").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    page.locator(".verdict .chart .bars").wait_for()
    (cookie,) = (each for each in page.context.cookies() if each["httpOnly"])
    assert (cookie["secure"], cookie["path"], ADMIN_KEY in cookie["value"]) == (
        True,
        "/hardshot",
        False,
    )
    click(page, "Make a classifier")
    page.wait_for_url(f"{proxied.public}/classifiers/*")
    click(page, "API")
    expect(page.get_by_text("/v1/episodes").first).to_be_visible()
    page.go_back()
    click(page, "Sign out")
    page.wait_for_url(f"{proxied.public}/sign-in")
    page.close()
    astray = [url for url in answers if not url.startswith((proxied.public, "blob:", "data:"))]
    assert (astray, [url for url, status in answers.items() if status >= 400]) == ([], [])


def test_every_link_of_every_page_stays_under_the_sub_path(proxied):
    trust = ssl.create_default_context(cafile=proxied.certificate)
    origin, headers = proxied.public.removesuffix("/hardshot"), {"Accept": "text/html"}
    with httpx.Client(base_url=origin, verify=trust, trust_env=False, headers=headers) as browser:
        episode = upload(proxied.http(), tiny_episode(1)).json()
        made = {"json": {"episode": episode["id"]}, "headers": {"Prefer": "wait=55"}}
        proxied.http().post("/v1/classifiers", **made).raise_for_status()
        browser.get("/hardshot/sign-in", params={"key": ADMIN_KEY})
        waiting, seen = ["/hardshot/"], set()
        while waiting:
            path = waiting.pop()
            answer = browser.get(path, follow_redirects=True, timeout=120)
            assert (path, answer.status_code) == (path, 200)
            links = re.findall(r'\b(href|src|action)="(/[^"#?]*)', answer.text)
            assert [link for _, link in links if not link.startswith("/hardshot/")] == [], path
            pages = {
                link
                for kind, link in links
                if kind == "href" and not re.search("/v1/|/static/", link)
            }
            waiting += pages - seen
            seen |= pages
        assert len(seen) > 20


def test_the_client_follows_the_links_of_the_api(proxied, monkeypatch):
    monkeypatch.setattr("certifi.where", lambda: str(proxied.certificate))
    response = upload(proxied.http(), tiny_episode(2))
    assert response.headers["location"].startswith("/hardshot/v1/episodes/")
    with Client(proxied.public, ADMIN_KEY) as client:
        episode = client.revise(response.json()["id"], model=MODEL)
        assert client.overlay(client.explain(episode.id, episode.result.predictions[0].file))
        assert client.list_images(episode.id)[0].thumbnail_url.startswith("/hardshot/v1/")


def test_a_body_is_refused_before_the_proxy_has_stored_it(proxied):
    head = "POST /hardshot/v1/episodes HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\nPK"
    trust = ssl.create_default_context(cafile=proxied.certificate)
    with (
        socket.create_connection(("127.0.0.1", httpx.URL(proxied.public).port), 50) as plain,
        trust.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 401")
