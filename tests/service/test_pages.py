"""Each of the dashboard's pages, as the server renders it. dashboard/ runs their scripts."""

import re

import pytest

from harness.images import pattern, sample, tiny_episode
from harness.processes import MODEL, upload
from tests.service.in_process import NoWorkers
from tests.service.training import BETTER, DATASET, NAME, job_that_made


def text_of(browser, path):
    response = browser.get(path)
    assert response.status_code == 200, response.text
    return " ".join(re.sub(r"<[^>]*>", "", response.text).split())


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/new", "Try a hard sample"),
        ("/models", f"{MODEL}@1"),
        (f"/models/{MODEL}@1", "65.2%"),
        ("/admin/keys", "Make a key"),
        ("/admin/workers", "Queues and workers"),
    ],
)
def test_a_page_shows_its_subject(service, path, shown):
    assert shown in text_of(service.signed_in(), path)


@pytest.mark.parametrize("path", ["/", "/hardness", "/episodes/{id}/add"])
def test_a_page_names_the_users_episode(service, path):
    key = service.new_key(f"reader of {path}")
    episode = upload(service.http(key), tiny_episode(), name="week 12").json()
    assert "week 12" in text_of(service.signed_in(key), path.format(**episode))


def test_an_episodes_page_gives_its_score_and_findings(service):
    episode = upload(service.http(), sample("hard")).json()
    shown, result = text_of(service.signed_in(), f"/episodes/{episode['id']}"), episode["result"]
    assert f"{round(20 * result['measured']['accuracy'])} of 20 correct" in shown
    assert "More support images would help" in shown
    assert f"the mean recall, is {result['balanced_accuracy']:.0%}" in shown


def test_a_failed_episodes_page_names_the_file(service):
    files = tiny_episode() | {"query/cut.png": pattern(7, 7)[:200]}
    path = f"/episodes/{upload(service.http(), files).json()['id']}"
    assert "query/cut.png is damaged or cut short" in text_of(service.signed_in(), path)


def test_a_waiting_episodes_page_says_that_there_is_no_worker(fresh):
    episode = upload(fresh.listen_in_process(NoWorkers).http(), tiny_episode(), wait=False).json()
    assert "No worker has reported in" in text_of(fresh.signed_in(), f"/episodes/{episode['id']}")


@pytest.mark.parametrize("path", ["/admin", "/admin/datasets"])
def test_an_admin_page_names_the_data_set(retrained, path):
    assert DATASET in text_of(retrained.signed_in(), path)


def test_a_jobs_page_gives_its_comparison(retrained):
    path = f"/admin/jobs/{job_that_made(retrained.http(), BETTER)['id']}"
    assert f"{NAME}@1 is better than {MODEL}@1" in text_of(retrained.signed_in(), path)


def test_the_static_files_that_a_page_names_may_be_kept_for_good(local):
    browser = local.signed_in()
    urls = re.findall(r'"(/static/[^"]+\.css)"', browser.get("/new").text)
    caching = {browser.get(url).headers["cache-control"] for url in urls}
    assert caching == {"public, max-age=31536000, immutable"}
