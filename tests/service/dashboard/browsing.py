"""What a person does in the dashboard."""

import base64
import contextlib
import re

from playwright.sync_api import expect

from harness.processes import upload

HOSTILE = '<img src=x onerror="alert(1)"><b>&amp;\'{id}'
DROP = """(zone, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, content] of Object.entries(files)) {
    dataTransfer.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt())], name));
  }
  zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
# Words of ordinary length that lie on two lines, and boxes that scroll or spill sideways.
CUT_OR_SCROLLING = r"""() => {
  const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    if (text.parentElement.closest(".matrix th")) continue; // It is turned, and has no second line.
    for (const word of text.data.matchAll(/(?<!\S)[\p{L}\d]{2,24}(?=[\s.,:-]|$)/gu)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) found.push(word[0]);
    }
  }
  for (const box of document.querySelectorAll(".scroll, .card")) {
    if (box.scrollWidth > box.clientWidth) found.push(box.outerHTML.slice(0, 100));
  }
  return found;
}"""


def click(scope, name):
    """A page shows before its scripts have run, so this waits for them, before and after."""
    target = scope.get_by_role("button", name=name).or_(scope.get_by_role("link", name=name)).first
    target.wait_for()
    target.page.wait_for_load_state("domcontentloaded")
    target.click()
    target.page.wait_for_load_state("domcontentloaded")


@contextlib.contextmanager
def before_its_scripts(page, url):
    """Opens a page as over a slow line: its modules come only when the block ends."""
    held, modules = [], re.compile(r"(?<!/early)\.js")

    def hold(route):
        held.append(route)

    page.route(modules, hold)
    page.goto(url, wait_until="commit")
    yield
    page.route(modules, lambda route: route.continue_())
    for route in held:
        route.continue_()


def expect_to_fit(page):
    expect(page.locator(".chart:not(:has(svg))")).to_have_count(0)
    found = page.evaluate("document.documentElement.scrollWidth"), page.evaluate(CUT_OR_SCROLLING)
    assert found == (page.viewport_size["width"], []), (page.url, found)


def drop(zone, files):
    zone.evaluate(DROP, {name: base64.b64encode(data).decode() for name, data in files.items()})


def correct(page, file, choice):
    page.get_by_label(f"Correct {file}").focus()
    page.get_by_label(f"Correct {file}").select_option(label=choice)


def shown_episode(page, after=None):
    page.wait_for_url(lambda url: re.search(r"/episodes/\w{32}$", url) and url != after)
    page.locator(".verdict .chart .bars, .verdict:not(:has(.chart))").wait_for()
    return page.api.get(f"/v1/episodes/{page.url.rpartition('/')[2]}").json()


def open_episode(page, files, **params):
    page.goto(f"/episodes/{upload(page.api, files, **params).json()['id']}")
    return shown_episode(page)


def images(page, episode):
    items = page.api.get(f"/v1/episodes/{episode['id']}/images").json()["items"]
    return {item["file"]: (item["role"], item["label"]) for item in items}
