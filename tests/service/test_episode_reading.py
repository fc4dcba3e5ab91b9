"""Reading stored episodes: lists, JSON, CSV and thumbnails."""

import csv
import io

import pytest
from PIL import Image

from hardshot.actions.episodes.export import episode_json
from hardshot.schemas import Episode, Notice
from harness.images import tiny_episode
from harness.processes import (
    MODEL,
    finished,
    upload,
)


def test_a_list_is_newest_first_and_its_cursor_outlives_a_deletion(user):
    ids = [upload(user, tiny_episode()).json()["id"] for _ in range(5)]
    first = user.get("/v1/episodes", params={"limit": 3}).json()
    assert user.delete(f"/v1/episodes/{ids[2]}").status_code == 204
    second = user.get("/v1/episodes", params={"limit": 3, "cursor": first["next"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None


def test_a_list_leaves_out_the_predictions(user):
    url = upload(user, tiny_episode()).headers["location"]
    (item,) = user.get("/v1/episodes").json()["items"]
    assert item["result"]["predictions"] is None
    assert user.get(f"{url}?predictions=false").json() == item


def test_a_list_is_filtered(user):
    def listed(**params):
        return [item["id"] for item in user.get("/v1/episodes", params=params).json()["items"]]

    ids = [upload(user, tiny_episode(), name=name).json()["id"] for name in "aba"]
    assert listed(name="a", status="succeeded", model=MODEL) == [ids[2], ids[0]]
    assert listed(status="failed") == listed(model="conv4-protonet") == []
    assert listed(model=f"{MODEL}@1") == ids[::-1]
    assert listed(model=f"{MODEL}@2") == listed(model=f"{MODEL}@{10**30}") == []


def test_the_csv_has_a_row_a_query_and_no_formula(user):
    files = {name.replace("cat", "=1+1"): content for name, content in tiny_episode().items()}
    episode = upload(user, files).json()
    rows = list(
        csv.DictReader(io.StringIO(user.get(f"/v1/episodes/{episode['id']}/predictions.csv").text))
    )
    assert [row["true_label"] for row in rows] == ["'=1+1", "dog"]
    assert (
        rows[0]["label_set"].removeprefix("'").split(" | ")
        == episode["result"]["predictions"][0]["label_set"]
    )
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert float(rows[1]["p(dog)"]) == episode["result"]["predictions"][1]["probabilities"]["dog"]


def test_a_semicolon_starts_no_formula_either(user):
    files = {name.replace("cat", "a; =1"): content for name, content in tiny_episode().items()}
    table = user.get(upload(user, files).headers["location"] + "/predictions.csv").text
    assert table.count("a;' =1") == table.count("=1") > 0


@pytest.mark.parametrize("queries", [0, 1, 3])
def test_json_written_in_parts_is_that_of_the_whole_episode(user, queries):
    response = upload(user, tiny_episode(queries=queries), name='"predictions":null')
    whole = Episode.model_validate(finished(user, response.json()["id"]))
    assert user.get(response.headers["location"]).text == whole.model_dump_json()
    predictions, whole.result.predictions = whole.result.predictions, None
    assert len(predictions) == queries * len(whole.classes)

    whole.warnings = [Notice(code="odd", message="", files=['"predictions":'])]
    written = Episode.model_validate_json(episode_json(whole, predictions))
    assert (written.warnings, written.result.predictions) == (whole.warnings, predictions)


def test_images_are_listed_with_thumbnails(user):
    episode = upload(user, tiny_episode(shots=1)).json()
    items = user.get(f"/v1/episodes/{episode['id']}/images").json()["items"]
    assert [(item["role"], item["label"]) for item in items] == [
        ("support", "cat"), ("support", "dog"), ("query", "cat"), ("query", "dog"),
    ]  # fmt: skip
    thumbnail = Image.open(io.BytesIO(user.get(items[3]["thumbnail_url"]).content))
    assert (thumbnail.format, thumbnail.size) == ("JPEG", (160, 160))
