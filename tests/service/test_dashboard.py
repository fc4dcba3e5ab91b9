"""The dashboard's paths, in Chromium. Every test fails on a console error or an outside request."""

import base64
import os
import re
import uuid

import pytest
from playwright.sync_api import expect, sync_playwright

from hardshot_models.spec.card import DEFAULT_MODEL
from harness.images import (
    class_files,
    pattern,
    sample,
    tiny_episode,
    write_classes,
    write_files,
    zipped,
)
from harness.processes import ADMIN_KEY, MODEL, Deployment, hardshot, upload
from harness.servers import program

HOSTILE = '<img src=x onerror="alert(1)"><b>&amp;\'{id}'
DROP = """(zone, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, content] of Object.entries(files)) {
    dataTransfer.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt())], name));
  }
  zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("dashboard")) as deployment:
        deployment.listen()
        yield deployment


@pytest.fixture(scope="module")
def chromium():
    path = os.environ.get("CHROMIUM") or program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(site, chromium):
    """Signed in as a new user. A test lists in `refusals` the 4xx answers that it provokes."""
    page, errors, requested = chromium.new_page(base_url=site.url), [], []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requested.append(request.url))
    page.on("dialog", lambda d: d.accept() if d.type == "confirm" else errors.append(d.message))
    page.key, page.refusals = site.new_key(uuid.uuid4().hex), []
    page.api = site.http(page.key)
    page.goto(f"/sign-in?key={page.key}")
    yield page
    page.close()
    own = (site.url, "data:", f"blob:{site.url}")
    assert [url for url in requested if not url.startswith(own)] == []
    refused = r"Failed to load resource: the server responded with a status of (4\d\d) .*"
    assert [re.sub(refused, r"\1", error) for error in errors] == page.refusals


def click(scope, name):
    scope.get_by_role("button", name=name).or_(scope.get_by_role("link", name=name)).first.click()


def drop(zone, files):
    zone.evaluate(DROP, {name: base64.b64encode(data).decode() for name, data in files.items()})


def shown_episode(page, after=None):
    page.wait_for_url(lambda url: re.search(r"/episodes/\w{32}$", url) and url != after)
    page.locator(".verdict .chart .bars").wait_for()
    return page.api.get(f"/v1/episodes/{page.url.rpartition('/')[2]}").json()


def open_episode(page, files, **params):
    page.goto(f"/episodes/{upload(page.api, files, **params).json()['id']}")
    return shown_episode(page)


def images(page, episode):
    items = page.api.get(f"/v1/episodes/{episode['id']}/images").json()["items"]
    return {item["file"]: (item["role"], item["label"]) for item in items}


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
    expect(page.get_by_role("row", name="1-shot")).to_contain_text("65.2%")
    click(page, "API")
    page.get_by_text("Upload Episode").wait_for()


def test_a_sample_is_tried_and_read_by_keyboard_alone(page):
    page.goto("/new")
    page.get_by_label("Model").select_option(MODEL)
    while page.evaluate("document.activeElement.textContent") != "Try a hard sample":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    result = shown_episode(page)["result"]
    wrong = [p for p in result["predictions"] if p["label"] != p["true_label"]]
    percentile = min(int(result["hardness"]["percentile"]), 99)
    expect(page.locator(".verdict h2")).to_have_text(
        f"Harder than {percentile}% of benchmark tasks of this shape; "
        f"{20 - len(wrong)} of 20 correct"
    )
    expect(page.locator(".verdict .pill").last).to_have_text("Measured")
    assert sum(map(int, page.locator(".matrix td.wrong").all_inner_texts())) == len(wrong) > 0

    page.get_by_role("link", name="Wrong").press("Enter")
    expect(page.locator(".queries li")).to_have_count(len(wrong))
    tile = page.locator("li.wrong", has=page.get_by_alt_text(wrong[0]["file"]))
    nearest = [image.get_attribute("alt") for image in tile.locator(".nearest img").all()]
    assert nearest == [f"Like {file}" for file in wrong[0]["nearest_support"]]
    with page.expect_download() as download:
        click(page, "Download CSV")
    assert len(download.value.path().read_text().splitlines()) == 21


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


def test_classes_are_made_by_dropping_and_their_names_stay_text_everywhere(page):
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
    assert shown_episode(page)["classes"] == ["10", HOSTILE]
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"Forecast.*expect \d+–\d+%", re.S))

    before = page.url
    for file, label in (("query/a.png", HOSTILE), ("query/b.png", "10")):
        page.get_by_label(f"Correct {file}").focus()
        page.get_by_label(f"Correct {file}").select_option(label=label)
        page.reload()  # Corrections outlast a change of page.
    click(page, "Save as a new revision")
    assert shown_episode(page, before)["result"]["measured"]["queries"] == 2
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator(".matrix th[scope=row]")).to_have_text(["10", HOSTILE])

    page.goto("/hardness")
    page.locator("#chart-loss .point").hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(HOSTILE)
    page.locator("#chart-loss .point").click(force=True)
    assert shown_episode(page)["name"] == HOSTILE


def test_a_fix_is_applied_images_are_added_models_compared_and_the_episode_deleted(page):
    files = sample("easy")
    original = next(name for name in files if name.startswith("support/"))
    first = open_episode(page, files | {"query/copy.png": files[original]}, name="shop")
    before = page.url
    finding = page.locator(".finding", has_text="The same image appears twice")
    finding.get_by_role("button", name="Apply the fix").dblclick()
    fixed = shown_episode(page, before)
    assert (fixed["parent_id"], images(page, fixed).keys()) == (first["id"], files.keys())
    expect(page.get_by_text("1 image removed.")).to_be_visible()

    click(page, "Add images")
    drop(page.locator("#classes .box").first, {"new.png": pattern(3, 3)})
    drop(page.locator("#queries"), {"more.png": pattern(3, 4)})
    click(page, "Classify")
    added = images(page, shown_episode(page)).keys() - files.keys()
    assert added == {f"support/{first['classes'][0]}/new.png", "query/more.png"}

    row = page.locator("#other-models").get_by_role("row", name="conv4-protonet")
    click(row, "Run it")
    expect(row).to_contain_text("measured")
    other = page.api.get("/v1/episodes").json()["items"][0]
    assert other["name"] == "shop (conv4-protonet)"
    expect(row).to_contain_text(f"{other['result']['measured']['accuracy']:.0%} measured")
    click(page, "Delete")
    expect(page.locator("#list tbody tr")).to_have_count(3)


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


def test_a_large_class_is_shown_a_page_at_a_time(page):
    result = open_episode(page, tiny_episode(queries=130))["result"]
    labels = [prediction["label"] for prediction in result["predictions"]]
    name = max(("cat", "dog"), key=labels.count)
    assert page.locator(".queries li").count() <= 36
    click(page, f"Show all of {name}")
    expect(page.locator(".queries li")).to_have_count(120)
    click(page, "Next")
    expect(page.locator(".queries li")).to_have_count(min(labels.count(name) - 120, 120))


def test_the_overview_is_filtered(page):
    click(page, "Hardness")
    expect(page.get_by_text("Nothing to show yet")).to_be_visible()
    upload(page.api, tiny_episode(), name="two")
    upload(page.api, tiny_episode(shots=3), name="three")
    upload(page.api, tiny_episode(shots=3), name="other", model="conv4-protonet")
    page.reload()
    expect(page.locator(".chart .main-svg .cartesianlayer")).to_have_count(4)
    expect(page.locator(".named a")).to_have_count(3)
    page.get_by_role("combobox", name="Model").select_option(MODEL)
    page.get_by_role("combobox", name="Shape").select_option("2x3")
    click(page, "Filter")
    expect(page.locator(".named a")).to_have_text(["three"])
    page.get_by_label("To", exact=True).fill("2020-01-01")
    click(page, "Filter")
    click(page, "Clear the filters")
    expect(page.locator(".named a")).to_have_count(3)


def test_an_admin_retrains_promotes_rolls_back_and_manages_keys(page, site):
    def default():
        items = page.api.get("/v1/models").json()["items"]
        return next(f"{m['name']}@{m['version']}" for m in items if m["default"])

    def retrain(start, **settings):
        page.get_by_label("Start from").select_option(start)
        page.get_by_label("Strategy").select_option("baseline")
        page.get_by_text("More settings").click()
        for label, value in settings.items():
            page.get_by_label(label).fill(str(value))
        click(page, "Start retraining")

    page.refusals = ["409"]
    page.goto(f"/sign-in?key={ADMIN_KEY}&next=/admin")
    click(page, "Upload a data set")
    page.get_by_label("Name").fill("patterns")
    content = {"name": "a.zip", "mimeType": "", "buffer": zipped(class_files(20, 12))}
    page.get_by_label("Zip").set_input_files(content)
    click(page, "Upload")
    retrain(f"{MODEL}@1", Epochs=2, Steps=8)
    expect(page.locator("#comparison h2")).to_have_text(f"retrained@1 is better than {MODEL}@1")
    expect(page.locator("#chart-accuracy .point")).to_have_count(3)
    expect(page.locator("#forgetting")).to_contain_text("The 15 hardest")
    click(page, "Make it the default")
    expect(page.get_by_text("Default", exact=True)).to_be_visible()
    assert default() == "retrained@1"
    click(page, f"Roll back to {DEFAULT_MODEL}@1")
    expect(page.get_by_text("Promoted", exact=True)).to_be_visible()
    assert default() == f"{DEFAULT_MODEL}@1"

    page.goto("/admin")
    retrain("conv4-protonet@1", **{"Epochs": 1, "Steps": 1, "Learning rate": "0.000000001"})
    click(page, "Promote")
    expect(page.get_by_role("alert")).to_contain_text("retrained@2 is worse than retrained@1")
    click(page, "Force it")
    expect(page.get_by_role("button", name="Roll back to retrained@1")).to_be_visible()

    click(page, "Workers")
    expect(page.get_by_text("Alive")).to_have_count(2)
    click(page, "Keys")
    page.get_by_label("User").fill("the lab")
    click(page, "Make a key")
    lab = site.http(page.get_by_text("shown this once").inner_text().split()[-1])
    assert lab.get("/v1/models").status_code == 200
    click(page.get_by_role("row", name="the lab"), "Revoke")
    expect(page.get_by_role("row", name="the lab")).to_have_count(0)
    assert lab.get("/v1/models").status_code == 401


def test_a_studys_report_draws_from_its_one_file(page, tmp_path):
    data, out = write_classes(tmp_path / HOSTILE, 6, 8), tmp_path / "study"
    run = hardshot("study", "models", data, "--model", MODEL, "--episodes", 20, "--out", out)
    assert (run.returncode, "Easiest" in run.stdout) == (0, True), run.stderr
    page.goto("about:blank")
    page.set_content((out / "report.html").read_text())
    expect(page.locator("h1")).to_have_text(f"Hard episodes of {HOSTILE}")
    expect(page.locator("[data-figure] .cartesianlayer")).to_have_count(6)
    expect(page.locator("img.wrong").first).to_be_visible()


def test_no_page_is_wider_than_a_phone(page):
    long = "a-long-name-" * 15
    files = {name.replace("cat", long): content for name, content in tiny_episode().items()}
    episode = f"/episodes/{open_episode(page, files, name=long)['id']}"
    page.set_viewport_size({"width": 360, "height": 720})
    page.emulate_media(color_scheme="dark")
    page.goto(f"/sign-in?key={ADMIN_KEY}")
    admin = [f"/admin{path}" for path in ("", "/datasets", "/workers", "/keys")]
    others = ["/?everyone=1", "/new", "/hardness", "/models", f"/models/{MODEL}@1"]
    for path in (episode, f"{episode}/add", *others, *admin):
        page.goto(path)
        expect(page.locator(".chart:not(:has(svg))")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
