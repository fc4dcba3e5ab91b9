"""The dashboard's cookie: getting it, losing it, and what it allows."""

import re

import pytest

from hardshot import web
from hardshot.actions.auth import digest_of
from hardshot.actions.sessions import COOKIE
from hardshot.db.tables import SessionRow, now
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, upload
from tests.service.in_process import NoWorkers, Service

PAGES = [
    re.sub(r"{\w+}", "0", route.path)
    for pages in (web.episode_list, web.episodes, web.overview, web.models, web.admin)
    for route in pages.router.routes
]
OTHER_SITE = "http://127.0.0.1:1"


def test_the_cookie_is_hidden_from_scripts_and_other_sites(local):
    cookie = local.http(None).get("/sign-in", params={"key": ADMIN_KEY}).headers["set-cookie"]
    assert "httponly" in cookie.lower()
    assert "samesite=lax" in cookie.lower()


def test_the_form_signs_in(local):
    browser = local.http(None)
    browser.post("/sign-in", data={"key": ADMIN_KEY}, headers={"Origin": local.url})
    assert browser.get("/v1/models").status_code == 200


def test_signing_out_takes_the_cookie_away(local):
    browser = local.signed_in()
    browser.post("/sign-out", headers={"Origin": local.url})
    assert browser.get("/models").headers["location"].startswith("/sign-in")


def test_the_cookie_only_writes_from_the_services_own_pages(local):
    browser = local.signed_in()
    assert browser.get("/v1/models").status_code == 200
    origins = [{}, {"Origin": OTHER_SITE}, {"Origin": local.url}]
    answers = [upload(browser, tiny_episode(), headers=each) for each in origins]
    assert [answer.status_code for answer in answers] == [403, 403, 201]


@pytest.mark.parametrize("path", PAGES)
def test_every_page_but_the_sign_in_needs_the_cookie(local, path):
    response = local.http(None).get(path, headers={"Accept": "text/html"})
    assert response.headers["location"].startswith("/sign-in")


def test_only_the_admin_pages_need_an_admin(local):
    browser = local.signed_in(local.new_key("ordinary"))
    refused = [path for path in PAGES if browser.get(path).status_code == 403]
    assert refused == [path for path in PAGES if path.startswith("/admin")] != []


def test_another_site_can_sign_nobody_in_or_out(local):
    browser, key = local.http(None), {"key": ADMIN_KEY}
    answers = [
        browser.post("/sign-in", data=key, headers={"Origin": OTHER_SITE}),
        browser.post("/sign-out", headers={"Origin": "null"}),
        browser.get("/sign-in", params=key, headers={"Sec-Fetch-Site": "cross-site"}),
    ]
    assert [answer.status_code for answer in answers] == [403, 403, 200]
    assert not any("set-cookie" in answer.headers for answer in answers)


@pytest.mark.parametrize(
    ("wanted", "place"), [("/models?a=b", "/models?a=b"), ("//a.test", "/"), ("/\\a.test", "/")]
)
def test_signing_in_leads_only_to_the_services_own_pages(local, wanted, place):
    response = local.http(None).get("/sign-in", params={"key": ADMIN_KEY, "next": wanted})
    assert response.headers["location"] == place


def test_a_session_ends_at_sign_out_at_its_time_and_with_its_key(local):
    made = local.http().post("/v1/admin/keys", json={"user": "leaver"}).json()
    tokens = [local.signed_in(made["key"]).cookies[COOKIE] for _ in range(3)]

    def working():
        asked = [{"Cookie": f"{COOKIE}={token}"} for token in tokens]
        return [local.http(None).get("/v1/models", headers=each).is_success for each in asked]

    assert local.http(tokens[0]).get("/v1/models").status_code == 401  # It is no key.
    headers = {"Origin": local.url, "Cookie": f"{COOKIE}={tokens[0]}"}
    local.http(None).post("/sign-out", headers=headers)
    assert working() == [False, True, True]
    with local.backend().db.write() as session:
        session.get_one(SessionRow, digest_of(tokens[1])).expires_at = now()
    assert working() == [False, False, True]
    local.http().delete(f"/v1/admin/keys/{made['id']}")
    assert working() == [False, False, False]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, 303),
        ({"X-Forwarded-Proto": "https"}, 303),
        ({"Sec-Fetch-Site": "same-site", "X-Forwarded-Proto": "https"}, 403),
        ({}, 403),
    ],
)
def test_a_proxy_may_take_the_port_off_the_host_header(local, headers, status):
    headers = headers | {"Host": "hardshot.test", "Origin": "https://hardshot.test:8443"}
    answer = local.http(None).post("/sign-in", data={"key": ADMIN_KEY}, headers=headers)
    assert answer.status_code == status
    assert ("Secure" in answer.headers.get("set-cookie", "")) == (status == 303)


@pytest.mark.parametrize(("trusted", "scheme"), [("127.0.0.0/8", "https"), ("192.0.2.1", "http")])
def test_only_a_trusted_proxy_says_how_the_service_was_reached(tmp_path, trusted, scheme):
    with Service(tmp_path, trusted_proxies=trusted) as service:
        http = service.listen_in_process(NoWorkers).http()
        moved = http.get("/v1/models/", headers={"X-Forwarded-Proto": "https"})
        assert moved.headers["location"].startswith(f"{scheme}://")


def test_the_apis_reference_has_the_policy_of_every_page(local):
    answers = [local.http(None).get(path) for path in ("/docs", "/sign-in")]
    assert len({each.headers["content-security-policy"] for each in answers}) == 1
