"""The enlarged query on an episode's page says what its true label is."""

from playwright.sync_api import expect

from harness.images import pattern, tiny_episode
from tests.service.dashboard.browsing import HOSTILE, open_episode


def test_the_dialog_gives_the_true_label_of_a_query_that_has_one(page):
    files = tiny_episode(shots=5) | {
        "query/dog/cat.png": pattern(0, 7),
        "query/new.png": pattern(0, 8),
    }
    episode = open_episode(page, {name.replace("dog", HOSTILE): c for name, c in files.items()})
    seen = set()
    for given in episode["result"]["predictions"]:
        page.get_by_role("button", name=f"Why {given['file']} was").press("Enter")
        line = page.get_by_role("dialog").get_by_text("Its true label is")
        if truth := given["true_label"]:
            seen.add(verdict := "Correct" if truth == given["label"] else "Wrong")
            expect(line).to_be_visible()
            expect(line).to_have_text(f"{verdict} Its true label is {truth}.")
        else:
            expect(line).to_be_hidden()
        page.keyboard.press("Escape")
        page.wait_for_function("() => history.state === null")
    assert seen == {"Correct", "Wrong"}
