import os
import re
import socket
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.needs import program
from tests.pictures import tiny_episode
from tests.service.processes import ADMIN_KEY, upload


def operations(service):
    paths = service.http(None).get("/openapi.json").json()["paths"]
    return [(method, re.sub(r"{\w+}", "0", path)) for path in paths for method in paths[path]]


def test_every_route_but_the_probes_needs_a_valid_key(embedded):
    for key in (None, "wrong"):
        http = embedded.http(key)
        answers = [(path, http.request(method, path)) for method, path in operations(embedded)]
        assert {path for path, r in answers if r.status_code != 401} == {"/healthz", "/readyz"}


def test_admin_routes_refuse_other_users(embedded):
    http = embedded.http(embedded.new_key("ordinary"))
    admin = [(method, path) for method, path in operations(embedded) if "/admin/" in path]
    assert {http.request(method, path).status_code for method, path in admin} == {403}


@pytest.mark.parametrize(
    ("path", "key", "status"),
    [
        ("/v1/episodes", "wrong", 401),
        ("/v1/admin/keys", "wrong", 401),
        ("/v1/episodes", ADMIN_KEY, 413),
    ],
)
def test_a_refusal_comes_before_the_body_is_sent(embedded, path, key, status):
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
        "Content-Type: application/zip\r\nContent-Length: 3000000000\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", urlsplit(embedded.url).port), 60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()


def test_another_users_episode_does_not_exist_except_for_admins(service, user):
    url = upload(user, tiny_episode()).headers["location"]
    stranger, admin = service.http(service.new_key("stranger")), service.http()
    for path in ("", "/predictions.csv", "/images", "/images/0/thumbnail"):
        assert (stranger.get(url + path).status_code, admin.get(url + path).status_code) == (
            404,
            200,
        )
    assert stranger.delete(url).status_code == 404
    assert stranger.get("/v1/episodes").json()["items"] == []
    assert user.get(url).status_code == 200


def test_keys_are_made_listed_and_revoked(service):
    admin = service.http()
    made = admin.post("/v1/admin/keys", json={"user": "second", "admin": True}).json()
    second = service.http(made["key"])
    listed = second.get("/v1/admin/keys", params={"limit": 1000}).json()["items"]
    assert listed[0] == {name: value for name, value in made.items() if name != "key"}
    assert admin.delete(f"/v1/admin/keys/{made['id']}").status_code == 204
    assert second.get("/v1/models").status_code == 401
    assert admin.delete(f"/v1/admin/keys/{listed[-1]['id']}").json()["code"] == "configured_key"
    assert "body.user" in admin.post("/v1/admin/keys", json={"user": " "}).json()["detail"]


def test_no_key_is_stored_or_logged(embedded):
    key = embedded.new_key("careful")
    assert embedded.http(None).get("/sign-in", params={"key": key}).status_code == 303
    embedded.server.wait_for("sign-in\\?key=")
    files = [path for path in embedded.folder.rglob("*") if path.is_file()]
    assert not [p for p in files for each in (key, ADMIN_KEY) if each.encode() in p.read_bytes()]


def test_the_cookie_only_writes_from_the_services_own_pages(embedded):
    browser = embedded.http(None)
    cookie = browser.get("/sign-in", params={"key": ADMIN_KEY}).headers["set-cookie"].lower()
    assert "httponly" in cookie
    assert "samesite=lax" in cookie
    assert browser.get("/v1/models").status_code == 200
    for headers, status in (
        ({}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": embedded.url}, 201),
    ):
        assert upload(browser, tiny_episode(), headers=headers).status_code == status


def test_a_browser_signs_in_and_reaches_the_api_docs_with_no_outside_request(embedded):
    chromium = os.environ.get("CHROMIUM") or program(
        "chromium", "chromium-browser", "google-chrome"
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(60_000)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(embedded.url)
        page.get_by_label("Your API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not known here")
        page.get_by_label("Your API key").fill(ADMIN_KEY)
        page.keyboard.press("Enter")
        page.get_by_text("Upload Episode").wait_for()
        assert page.evaluate("fetch('/v1/models').then(response => response.status)") == 200
        assert not page.locator(".errors-wrapper").count()
    assert [url for url in requested if not url.startswith((embedded.url, "data:"))] == []
