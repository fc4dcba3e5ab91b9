"""Classifiers in the browser."""

import re
import uuid

from playwright.sync_api import expect

from hardshot_models.analysis.monitoring import Alert, Window
from hardshot_worker.tasks.classifiers import watching
from harness.images import pattern, zipped
from harness.processes import until
from tests.service.classifiers.line import Line, files, photo
from tests.service.dashboard.browsing import (
    HOSTILE,
    before_its_scripts,
    click,
    drop,
    expect_to_fit,
    open_episode,
)

CHARTS_HAVE_FOLLOWED = """() => [...document.querySelectorAll(".chart")].every(
  (chart) => Math.abs(chart.querySelector("svg")?.clientWidth - chart.clientWidth) < 2
)"""


def choose(scope, name, content):
    scope.set_input_files({"name": name, "mimeType": "", "buffer": content})


def shown_image(page, other_than=None):
    """The id of the image to label, once it has been there for long enough to be labelled."""
    picture = page.locator("#current img")
    expect(picture).to_be_visible()
    expect(picture).not_to_have_attribute("data-id", str(other_than))
    until(lambda: picture.evaluate("image => image.complete"))
    page.wait_for_timeout(400)
    return picture.get_attribute("data-id")


def test_an_upload_becomes_a_classifier_that_answers_and_takes_more_images(page):
    page.goto("/classifiers")
    click(page, "Upload your examples")
    choose(page.get_by_label("Choose a zip"), "pets.zip", zipped(files()))
    expect(page.locator("#reading tbody :is(b, .number)")).to_have_text(
        ["cat", "3", "–", "–", "dog", "3", "–", "–"]
    )
    page.get_by_label("Model").select_option("conv4-r2d2")
    page.get_by_role("button", name="Make the classifier").dblclick()
    page.locator("#chart-curve .trace").first.wait_for()
    choose(page.locator("#try input"), "a.png", photo())
    expect(page.locator(".answer")).to_contain_text("% sure")
    click(page, "Add many")
    choose(
        page.get_by_label("Choose a zip"), "more.zip", zipped({"b.png": photo(), "empty.png": b""})
    )
    page.refusals.append("422")
    click(page, "Go on without that file")
    expect(page.locator("#reading")).to_contain_text("Skipped what could not be read: empty.png")
    click(page, "Add them")
    page.get_by_label("The label of b.png").select_option("dog")
    expect(page.locator("#about")).to_contain_text("Version 2")
    (made,) = page.api.get("/v1/classifiers").json()["items"]
    assert (made["name"], made["labels"]) == ("pets", {"cat": 3, "dog": 4})


def test_an_image_chosen_before_the_scripts_come_is_classified(page):
    with before_its_scripts(page, f"/classifiers/{Line(page.api).id}"):
        choose(page.locator("#try input"), "a.png", photo())
    expect(page.locator(".answer")).to_contain_text("% sure")


def test_a_dropped_image_is_classified_and_several_are_sent_elsewhere(page):
    with before_its_scripts(page, f"/classifiers/{Line(page.api).id}"):
        drop(page.locator("#try"), {"a.png": photo()})
    expect(page.locator(".answer")).to_contain_text("% sure")
    drop(page.locator("#try"), {"a.png": photo(), "b.png": photo()})
    expect(page.locator(".answer")).to_contain_text("use “Add many”")


def test_long_class_names_stay_whole(page):
    def expect_to_fit_any_screen():
        for width in (1000, 360):
            page.set_viewport_size({"width": width, "height": 740})
            until(lambda: page.evaluate(CHARTS_HAVE_FOLLOWED))
            expect_to_fit(page)

    names = ("Pseudopestalotiopsis", "Leiterplattenbestückung")
    content = {
        f"{split}/{name}/{n}.png": pattern(kind if n else 1 - kind, 10 * seed + n)
        for seed, split in enumerate(("train", "test"))
        for kind, name in enumerate(names)
        for n in range(3)
    }
    page.goto("/classifiers/new")
    drop(page.locator("#whole"), {"leaves.zip": zipped(content)})
    expect(page.locator("#reading tbody b")).to_have_text(sorted(names))
    expect_to_fit_any_screen()
    line = Line(page.api, content)
    line.frames(100)
    line.patch("/classes", rename={names[0]: "Neopestalotiopsis"})
    until(lambda: line.get("/monitor")["windows"] and line.get()["test"])
    for end in ("", "/monitor", "/samples?show=test", "/test", "/versions", "/settings"):
        page.goto(f"/classifiers/{line.id}{end}")
        expect_to_fit_any_screen()
    open_episode(page, content)
    expect_to_fit_any_screen()


def test_a_member_corrects_an_answer_waits_for_images_to_review_and_leaves(page, site):
    long = "Pseudopestalotiopsis"
    line = Line(site.http(site.new_key(uuid.uuid4().hex)))
    line.patch("/classes", rename={"dog": long})
    member = f"{line.url}/members/{page.api.get('/v1/account').json()['user']}"
    line.http.put(member, json={"role": "label"}).raise_for_status()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(home := f"/classifiers/{line.id}")
    choose(page.locator("#try input"), "a.png", photo())
    for label in ("cat", long):
        page.get_by_label("Its true class").select_option(label)
        click(page, "Save the label")
        expect(page.locator(".answer")).to_contain_text(f"Labelled “{label}”.")
    assert line.get()["labels"] == {"cat": 3, long: 4}
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    line.predict(file="held.png"), line.get("/review")
    page.clock.install()
    page.goto(f"{home}/review")
    expect(page.locator("#finished")).to_contain_text("Other reviewers hold 1 image.")
    expect(page.locator("#reserved")).to_be_visible()
    fresh = line.predict(photo("dog"), file="fresh.png")
    page.clock.fast_forward(5000)
    assert shown_image(page) == fresh["id"]
    page.goto(f"{home}/samples?show=unlabelled")
    with page.expect_download() as download:
        click(page, "Download CSV")
    rows = download.value.path().read_text().splitlines()[1:]
    assert [row.split(",")[1] for row in rows] == ["fresh.png", "held.png"]

    line.http.put(member, json={"role": "predict"})
    page.goto(f"{home}/add")
    expect(page.get_by_role("button", name="Add a class")).to_have_count(0)
    expect(page.get_by_label("in the test set")).to_have_count(0)
    drop(page.locator("#queries"), {"b.png": photo()})
    click(page, "Add them")
    expect(page.get_by_label("Which samples").get_by_role("link")).to_have_text(
        ["All", "Doubtful", "Unknown"]
    )
    click(page, "Overview")
    click(page, "Leave it")
    page.wait_for_url("/classifiers")
    assert line.get("/members")["items"] == []


def test_an_episodes_button_makes_one_whose_classes_and_versions_can_be_changed(page):
    open_episode(page, files(classes=("cat", "dog", "owl")))
    click(page, "Make a classifier")
    page.locator("#rename select").select_option("cat")
    page.get_by_label("New name").fill("a\tb")
    page.refusals.append("422")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text(re.compile("^It must be one line"))
    page.get_by_label("New name").fill("dog")
    page.keyboard.press("Enter")
    expect(page.locator("#classes-table tbody tr")).to_have_count(2)
    click(page, "Versions")
    expect(page.locator("#version-2")).to_contain_text("Merged cat into dog")
    click(page.locator("#version-1"), "Restore")
    expect(page.locator("#about")).to_contain_text("Version 3 · 3 classes")


def test_reviewing_by_keyboard_confirms_corrects_skips_and_undoes(page):
    line = Line(page.api, files(queries=3))
    page.goto(f"/classifiers/{line.id}/review")
    seen, expected = [shown_image(page)], {}
    expected[seen[0]] = re.search("“(.*)”", page.locator("#confirm").inner_text())[1]
    for key in ("Enter", "2", "s", "1"):
        page.keyboard.press(key)
        seen.append(shown_image(page, other_than=seen[-1]))
    page.keyboard.press("u")
    assert shown_image(page, other_than=seen[-1]) == seen[3]
    page.keyboard.press("n")
    page.keyboard.type(HOSTILE)
    page.keyboard.press("Enter")
    assert shown_image(page, other_than=seen[3]) == seen[4]
    expected |= {seen[1]: "dog", seen[3]: HOSTILE}
    until(
        lambda: (
            {s["id"]: s["true_label"] for s in line.samples(labelled=True) if s["label"]}
            == expected
        )
    )


def test_on_a_phone_a_double_tap_labels_one_image_and_a_refused_label_comes_back(page):
    line = Line(page.api, files(queries=2))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"/classifiers/{line.id}/review")
    first = shown_image(page)
    expect(page.locator("#choices button").last).to_be_in_viewport()
    page.locator("#confirm").evaluate("button => { button.click(); button.click(); }")
    second = shown_image(page, other_than=first)
    until(lambda: len(line.samples(labelled=True)) == 7)
    refusal = {"detail": "No room.", "files": [], "reasons": {}}
    page.route("**/label", lambda route: route.fulfill(status=413, json=refusal))
    page.refusals.append("413")
    page.locator("#confirm").click()
    expect(page.get_by_role("alert")).to_contain_text("was not labelled. No room.")
    assert shown_image(page) == second
    expect(page.locator("#tally")).to_contain_text("1 labelled")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_settings_share_make_a_key_and_move_to_a_model_that_was_tried(page, site):
    line, _ = Line(page.api), site.new_key(colleague := f"a/{uuid.uuid4().hex}")
    page.goto(f"/classifiers/{line.id}/settings")
    page.get_by_label("User").fill(colleague)
    page.keyboard.press("Enter")
    expect(page.locator("#members")).to_contain_text(colleague)
    click(page, "Make a key")
    key = re.search(r"hs_\S+", page.locator("#keys [role=status]").inner_text())[0]
    assert line.send(photo(), site.http(key)).status_code == 200
    page.get_by_label("Precision, from").fill("0.8")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Saved.")).to_be_visible()
    page.get_by_label("Another model").select_option("conv4-protonet")
    click(page, "See how it would do")
    click(page, "Move to conv4-protonet@1")
    expect(page.locator("#about")).to_contain_text("Version 2")
    assert (line.get()["model"]["name"], line.get()["precision"]) == ("conv4-protonet", 0.8)


def test_one_click_makes_a_cluster_a_class_and_ends_its_alert(page, monkeypatch):
    cluster = Alert("new_class", "Something new.", [0, 1, 2])
    monkeypatch.setattr(
        watching, "assess_window", lambda *_: Window(0.8, 0.7, 0.9, 50, {}, [cluster])
    )
    line = Line(page.api)
    frames = line.frames(100)
    until(lambda: line.get("/monitor")["alerts"])
    page.goto("/classifiers")
    click(page, "Something new has appeared")
    page.get_by_label("Image 2").uncheck()
    click(page, "Make it a class")
    expect(page.locator(".card.alert")).to_have_count(0)
    assert {s["id"] for s in line.samples(true_label="new class")} == {
        frames[0]["id"],
        frames[2]["id"],
    }


def test_confirming_a_class_that_was_just_renamed_does_not_bring_it_back(page):
    line = Line(page.api, files(queries=1))
    page.goto(f"/classifiers/{line.id}/review")
    shown_image(page)
    line.patch("/classes", rename={"cat": "lion", "dog": "wolf"})
    page.refusals.append("422")
    page.keyboard.press("Enter")
    expect(page.locator("#choices")).to_contain_text("lion")
    assert line.get()["labels"] == {"lion": 3, "wolf": 3}
