"""Deleting episodes, which may share their images with others."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import func, select

from hardshot.db.tables import EmbeddingRow
from hardshot.storage.blobs import content_key
from harness.images import pattern, tiny_episode, zipped
from harness.processes import (
    assert_problem,
    finished,
    result_of,
    until,
    upload,
)
from tests.service.jobs import partway


def test_deleting_removes_what_nothing_else_uses(service, user):
    files = tiny_episode(seed=71)
    own = pattern(0, 710_099)
    result = result_of(user, files)
    kept = user.get("/v1/episodes").json()["items"][0]["id"]
    before = service.stored_files()
    doomed = upload(user, files | {"query/own.png": own}).json()["id"]
    assert len(service.stored_files() - before) == 3  # The image, its thumbnail, the predictions.
    count = select(func.count()).where(EmbeddingRow.image_key == content_key(own))
    with service.backend().db.read() as session:
        assert session.scalar(count) == 1

    assert user.delete(f"/v1/episodes/{doomed}").status_code == 204
    assert_problem(user.get(f"/v1/episodes/{doomed}"), 404, "episode_not_found")
    until(lambda: service.stored_files() == before)  # The job may not have let go yet.
    assert finished(user, kept)["result"] == result
    with service.backend().db.read() as session:
        assert session.scalar(count) == 0


def test_deleting_a_running_episode_leaves_nothing_behind(service, user):
    before = service.stored_files()
    with partway(service, seed=72) as job:
        assert service.http().delete(f"/v1/episodes/{job.id}").status_code == 204
    until(lambda: service.stored_files() == before)
    assert result_of(user, tiny_episode())["measured"]["queries"] == 2


def test_deleting_never_breaks_an_upload_of_the_same_images(service):
    content = zipped(tiny_episode(seed=55))

    def upload_check_and_delete(http):
        for _ in range(12):
            episode = upload(http, content).json()
            assert episode["status"] == "succeeded", episode
            url = f"/v1/episodes/{episode['id']}"
            thumbnails = [
                image["thumbnail_url"] for image in http.get(f"{url}/images").json()["items"]
            ]
            assert {http.get(each).status_code for each in thumbnails} == {200}
            assert http.delete(url).status_code == 204

    with ThreadPoolExecutor(2) as users:
        list(users.map(upload_check_and_delete, [service.http(service.new_key(n)) for n in "ab"]))
    keys = set(map(content_key, tiny_episode(seed=55).values()))
    until(lambda: not keys & service.stored_files())
