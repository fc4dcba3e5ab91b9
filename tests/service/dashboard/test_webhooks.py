"""The page of webhooks. Its user has no event, so nothing is sent."""

from playwright.sync_api import expect

from tests.service.dashboard.browsing import HOSTILE, click


def test_a_webhook_is_added_with_its_chosen_events_and_deleted(page):
    url = f"https://hooks.example/{HOSTILE}"
    click(page, "Webhooks")
    page.get_by_label("URL").fill(url)
    for event in ("training.finished", "batch.finished", "classifier.version"):
        page.get_by_label(event).uncheck()
    click(page, "Add the webhook")
    expect(page.locator(".notice code")).to_contain_text("whsec_")
    expect(page.locator("#webhooks a")).to_have_text(url)
    (webhook,) = page.api.get("/v1/webhooks").json()["items"]
    assert webhook["events"] == ["episode.finished", "classifier.alert"]
    click(page, "Delete")
    expect(page.locator("#webhooks")).to_contain_text("no webhooks")
