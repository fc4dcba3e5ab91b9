import re
import socket
from urllib.parse import urlsplit

import pytest

from hardshot import web
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, upload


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
    assert stranger.post(f"{url}/revisions", json={}).status_code == 404
    stranger.get("/sign-in", params={"key": service.new_key("stranger")})
    for page in ("", "/add"):
        assert stranger.get(url.removeprefix("/v1") + page).status_code == 404
    assert "Nothing to show yet" in stranger.get("/hardness").text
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
    embedded.server.wait_for("GET /sign-in 303")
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


def test_every_page_but_the_sign_in_needs_the_cookie_and_admin_pages_an_admin(embedded):
    routes = [
        r
        for pages in (web.episodes, web.overview, web.models, web.admin)
        for r in pages.router.routes
    ]
    paths = [re.sub(r"{\w+}", "0", route.path) for route in routes]
    browser = embedded.http(None)
    browser.headers["Accept"] = "text/html"
    assert all(browser.get(path).headers["location"].startswith("/sign-in") for path in paths)
    browser.get("/sign-in", params={"key": embedded.new_key("visitor")})
    refused = [path for path in paths if browser.get(path).status_code == 403]
    assert refused == [path for path in paths if path.startswith("/admin")] != []


def test_another_site_can_neither_sign_a_visitor_in_or_out_nor_be_redirected_to(embedded):
    browser, key = embedded.http(None), {"key": ADMIN_KEY}
    for response in (
        browser.post("/sign-in", data=key, headers={"Origin": "http://127.0.0.1:1"}),
        browser.post("/sign-out", headers={"Origin": "null"}),
        browser.get("/sign-in", params=key, headers={"Sec-Fetch-Site": "cross-site"}),
    ):
        assert "set-cookie" not in response.headers
    for wanted, place in [("/models?a=b", "/models?a=b"), ("//a.test", "/"), ("/\\a.test", "/")]:
        assert browser.get("/sign-in", params=key | {"next": wanted}).headers["location"] == place
