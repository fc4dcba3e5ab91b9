"""The dashboard's cookie: getting it, losing it, and what it allows."""

import re

import pytest

from hardshot import web
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, upload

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
