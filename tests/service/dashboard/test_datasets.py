"""Uploading a data set in the browser."""

import uuid

from playwright.sync_api import expect

from harness.images import class_files
from harness.processes import ADMIN_KEY
from tests.service.dashboard.browsing import click
from tests.service.intake import tarred


def test_a_refused_data_set_offers_its_choices_and_goes_on_without_a_bad_file(page, site):
    page.refusals, name, files = ["422", "422"], uuid.uuid4().hex, class_files(2, 12, seed=731)
    files |= {f"copy/{path}": image for path, image in files.items()}
    files[f"{next(iter(files)).partition('/')[0]}/empty.png"] = b""
    page.goto(f"/sign-in?key={ADMIN_KEY}&next=/admin/datasets")
    page.get_by_label("Name").fill(name)
    content = {"name": "a.tar", "mimeType": "", "buffer": tarred(files)}
    page.get_by_label("Zip or tar").set_input_files(content)
    click(page, "Upload")
    click(page, "Leave out copy")
    click(page, "Go on without that file")
    page.wait_for_url(f"**/admin?dataset={name}")
    expect(page.get_by_text("24 images in 2 classes")).to_be_visible()
    assert site.http().delete(f"/v1/admin/datasets/{name}").status_code == 204


def test_a_preview_stores_nothing_and_its_choice_holds_for_the_upload(page, site):
    page.refusals, name, files = ["422"], uuid.uuid4().hex, class_files(2, 12, seed=732)
    files |= {f"copy/{path}": image for path, image in files.items()}
    page.goto(f"/sign-in?key={ADMIN_KEY}&next=/admin/datasets")
    page.get_by_label("Name").fill("draft")
    content = {"name": "a.tar", "mimeType": "", "buffer": tarred(files)}
    page.get_by_label("Zip or tar").set_input_files(content)
    locked = []

    def look_meanwhile(route):
        locked.append(page.get_by_label("Zip or tar").is_disabled())
        route.continue_()

    page.route("**/v1/admin/datasets?*", look_meanwhile, times=1)
    click(page, "Preview")
    click(page, "Leave out copy")
    assert locked == [True]
    rows = page.locator("#new-dataset tbody tr")
    expect(rows).to_have_count(2)
    assert sum(map(int, rows.locator(".number").all_inner_texts())) == 24
    assert "draft" not in site.http().get("/v1/admin/datasets").text
    page.get_by_label("Name").fill(name)
    expect(rows).to_have_count(2)
    click(page, "Upload")
    expect(page.get_by_text("24 images in 2 classes")).to_be_visible()
    assert site.http().delete(f"/v1/admin/datasets/{name}").status_code == 204
