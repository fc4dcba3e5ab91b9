"""Getting from page to page, on any screen."""

import pytest
from playwright.sync_api import expect

from harness.images import (
    tiny_episode,
)
from harness.processes import ADMIN_KEY, MODEL
from tests.service.dashboard.browsing import click, expect_to_fit, open_episode
from tests.service.in_process import Service


@pytest.fixture
def site(tmp_path):
    """An empty one, so that no other test decides what its lists hold."""
    with Service(tmp_path) as service:
        yield service.listen_in_process()


def test_signing_out_and_in_again_leads_to_the_page_that_was_asked_for(page):
    page.refusals = ["401"]
    click(page, "Sign out")
    page.wait_for_url("/sign-in")
    page.goto("/models")
    for key in ("wrong", page.key):
        page.get_by_label("Your API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_count(int(key == "wrong"))
    click(page, f"{MODEL}@1")
    expect(page.locator(".chart .trace")).to_have_count(2)
    expect(page.get_by_role("row", name="cifar-fs 5-way 1-shot")).to_contain_text("65.2%")
    click(page, "API")
    page.get_by_text("Upload Episode").wait_for()


def test_no_page_is_wider_than_a_phone_or_cuts_a_word(page, site):
    long = "a-long-name-" * 15
    files = {name.replace("cat", long): content for name, content in tiny_episode().items()}
    episode = f"/episodes/{open_episode(page, files, name=long)['id']}"
    site.new_key("Maximiliane Oberhuber")
    made = page.api.post(
        "/v1/classifiers",
        params={"name": "Leiterplattenbestückung Nachtschicht"},
        json={"episode": episode.rpartition("/")[2]},
    )
    assert made.status_code == 201
    page.set_viewport_size({"width": 360, "height": 720})
    page.emulate_media(color_scheme="dark")
    page.goto(f"/sign-in?key={ADMIN_KEY}")
    admin = [f"/admin{path}" for path in ("", "/datasets", "/workers", "/keys")]
    others = ["/?everyone=1", "/new", "/hardness", "/models", f"/models/{MODEL}@1"]
    others += ["/classifiers?everyone=1", "/webhooks"]
    for path in (episode, f"{episode}/add", *others, *admin):
        response = page.goto(path)
        assert (response.status, response.request.redirected_from) == (200, None), path
        expect_to_fit(page)


def test_with_no_data_set_the_retraining_page_leads_to_the_upload(page):
    page.goto(f"/sign-in?key={ADMIN_KEY}&next=/admin")
    click(page, "Upload a data set")
    expect(page.get_by_label("Zip")).to_be_visible()
