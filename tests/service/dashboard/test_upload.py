"""Making an episode in the browser."""

import re

from playwright.sync_api import expect

from harness.images import (
    pattern,
    tiny_episode,
    write_files,
    zipped,
)
from harness.processes import MODEL, upload
from tests.service.dashboard.browsing import (
    HOSTILE,
    click,
    drop,
    images,
    shown_episode,
)


def test_a_folder_shows_its_errors_beside_the_files_and_goes_on_without_them(page, tmp_path):
    page.refusals = ["422"]
    files = tiny_episode() | {"support/cat/page.jpg": b"<html>", ".DS_Store": b"x"}
    page.goto("/new")
    page.get_by_label("Model").select_option(MODEL)
    page.get_by_label("Choose a folder").set_input_files(write_files(tmp_path / "pets", files))
    expect(page.locator("#chosen img")).to_have_count(6)
    click(page, "Classify")
    expect(page.locator(".fault p")).to_have_text("page.jpg is a web page, not an image.")
    click(page, "Remove page.jpg")
    click(page, "Classify")
    episode = shown_episode(page)
    assert (episode["name"], episode["classes"]) == ("pets", ["cat", "dog"])
    assert episode["result"]["measured"]["queries"] == 2


def test_a_dropped_zip_with_a_cut_image_fails_and_offers_the_way_on(page):
    page.goto("/new")
    page.get_by_label("Model").select_option(MODEL)
    files = tiny_episode() | {"query/cut.png": pattern(7, 7)[:200]}
    drop(page.locator("#whole"), {"pets.zip": zipped(files)})
    expect(page.locator("#chosen h2")).to_have_text("pets.zip: 7 files")
    expect(page.locator("#chosen img").nth(5)).to_be_visible()
    click(page, "Classify")
    expect(page.get_by_role("alert")).to_contain_text("query/cut.png is damaged or cut short")
    click(page, "Go on without that file")
    assert images(page, shown_episode(page)).keys() == tiny_episode().keys()


def test_of_two_files_of_one_name_the_faulty_one_is_marked(page):
    page.refusals = ["422"]
    page.goto("/new")
    for name, box in zip("ab", page.locator("#classes .box").all(), strict=True):
        box.get_by_label("Class name").fill(name)
        drop(box, {"image.png": pattern(0, 0)})
    drop(box, {"image.png": b"<html>"})
    click(page, "Classify")
    expect(page.locator(".fault")).to_have_count(1)
    expect(page.locator(".previews li:not(.fault) img")).to_have_count(2)


def test_classes_are_made_by_dropping_and_need_names(page):
    page.goto("/new")
    page.get_by_label("Model").select_option(MODEL)
    page.get_by_label("Name (optional)").fill(HOSTILE)
    for kind, box in enumerate(page.locator("#classes .box").all()):
        drop(box, {f"{HOSTILE}{n}.png": pattern(kind, n) for n in range(2)})
    click(page, "Classify")
    expect(page.get_by_role("alert")).to_have_text("Give each class a name.")
    for field, name in zip(page.get_by_label("Class name").all(), (HOSTILE, "10"), strict=True):
        field.fill(name)
    drop(page.locator("#queries"), {"a.png": pattern(0, 9), "b.png": pattern(1, 9)})
    click(page, "Classify")
    episode = shown_episode(page)
    assert (episode["classes"], episode["name"]) == (["10", HOSTILE], HOSTILE)
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"Forecast.*expect \d+–\d+%", re.S))


def test_images_are_added_to_an_episode(page):
    files = tiny_episode()
    first = upload(page.api, files).json()
    page.goto(f"/episodes/{first['id']}")
    click(page, "Add images")
    drop(page.locator("#classes .box").first, {"new.png": pattern(3, 3)})
    drop(page.locator("#queries"), {"more.png": pattern(3, 4)})
    click(page, "Classify")
    added = images(page, shown_episode(page)).keys() - files.keys()
    assert added == {f"support/{first['classes'][0]}/new.png", "query/more.png"}
