"""A classifier's test set."""

import io
import re
import uuid
import zipfile

import pytest
from PIL import Image

from hardshot.actions.training.from_episodes import count_supply
from hardshot.schemas.admin import EpisodeSelection
from hardshot.storage import testing
from harness.images import write_files
from harness.processes import MODEL, upload
from tests.service.classifiers.line import WAIT, Line, plain, post_zip

PETS = ("cat", "dog")


def folder(name, count, classes=PETS, spread=0):
    """Images that every version gets right."""
    return {
        f"{name}/{c}/{n}.png".lstrip("/"): plain(c, spread) for c in classes for n in range(count)
    }


def as_jpeg(png):
    Image.open(io.BytesIO(png)).save(output := io.BytesIO(), "JPEG", quality=98, subsampling=0)
    return output.getvalue()


def add(line, content, **params):
    return post_zip(line.http, f"{line.url}/samples", content, **params)


def codes(answer):
    return {warning["code"]: warning["files"] for warning in answer["warnings"]}


def labels_in_test_set(line):
    return {sample["file"]: sample["true_label"] for sample in line.samples(test=True)}


def test_a_test_folder_is_scored_by_every_version_and_never_learned_or_reviewed(owner):
    content = folder("train", 2) | folder("test", 2) | {"test/cat/wrong.png": plain("dog")}
    line = Line(owner, content | {"test/loose.png": plain("cat")})
    assert (line.made["labels"], line.made["test_images"]) == ({"cat": 2, "dog": 2}, 5)
    score = line.made["test"]
    assert (score["images"], score["accuracy"]) == (5, 0.8)
    assert score["interval"] == pytest.approx([0.435, 0.954], abs=1e-3)
    assert score["confusion"] == {"cat": {"cat": 2, "dog": 1}, "dog": {"cat": 0, "dog": 2}}
    assert score["by_class"]["cat"]["recall"] == score["by_class"]["dog"]["precision"] == 2 / 3
    (mistake,) = line.get("/test")["mistakes"]
    assert (mistake["file"], mistake["label"]) == ("test/cat/wrong.png", "dog")
    assert owner.get(mistake["thumbnail_url"]).is_success

    line.predict(content["test/cat/0.png"])
    (offered,) = line.get("/review")["items"]
    assert offered["file"] == "test/loose.png"
    line.label(offered["id"], "cat")
    line.get()
    second, first = (version["test"] for version in line.get("/versions")["items"])
    assert (second["version"], second["against_current"]) == (2, None)
    assert first["against_current"]["images"] == 5

    assert line.label(mistake["id"], "owl").json()["code"] == "unknown_class"
    assert line.label(mistake["id"], "dog").json()["true_label"] == "dog"
    assert [each["test"]["accuracy"] for each in line.get("/versions")["items"]] == [1, 1]
    assert owner.delete(f"{line.url}/samples/{mistake['id']}").status_code == 204
    assert (line.get()["test"]["images"], line.get()["version"]) == (4, 2)


def test_a_later_test_set_compares_earlier_versions_and_other_models(owner, monkeypatch):
    monkeypatch.setattr(testing, "SCORED_VERSIONS", 2)
    line = Line(owner, folder("train", 2))
    assert owner.get(f"{line.url}/test").json()["code"] == "no_test_set"
    swapped = {s["id"]: PETS[s["true_label"] == "cat"] for s in line.samples()}
    for change in (swapped, {line.predict(plain("cat"))["id"]: "dog"}):
        line.patch("/labels", labels=change).raise_for_status()
    line.label(line.predict(plain("dog"))["id"], "cat")
    # Beside the swapped images of their classes, plainer ones would be noisy copies of each other.
    add(line, folder("", 3, spread=30), test=True).raise_for_status()
    assert (line.get()["version"], line.get()["test"]["accuracy"]) == (4, 0)
    _, third, second, first = (version["test"] for version in line.get("/versions")["items"])
    assert (third["against_current"]["verdict"], second) == ("inconclusive", None)
    assert first["against_current"]["message"] == (
        "Better than the current version: 100% against 0%."
    )
    assert owner.get(f"{line.url}/test?version=2").json()["code"] == "not_scored"
    trial = owner.post(f"{line.url}/trials", json={"model": "conv4-protonet"}, headers=WAIT).json()
    assert trial["candidate"]["test"]["against_current"]["images"] == 6
    assert trial["current"]["test"]["accuracy"] == 0


def test_copies_do_not_count_and_no_upload_makes_an_image_both_learned_and_tested(owner):
    learned, tested = folder("train", 2), folder("test", 2)
    copies = {
        "test/cat/same.png": learned["train/cat/0.png"],
        "test/cat/near.jpg": as_jpeg(learned["train/cat/1.png"]),
        "test/dog/twin.jpg": as_jpeg(tested["test/dog/0.png"]),
    }
    line = Line(owner, learned | tested | copies)
    assert codes(line.made) == {"already_learned": ["test/cat/same.png"]}
    assert (line.made["test_images"], line.made["test"]["images"]) == (6, 4)
    again = add(line, learned | tested | {"train/dog/moved.png": tested["test/dog/1.png"]}).json()
    assert codes(again) == {"in_test_set": ["train/dog/moved.png"]}
    assert (line.get()["version"], line.get()["test_images"]) == (1, 6)


def test_a_defect_too_small_to_tell_from_a_good_part_counts_as_a_mistake(owner):
    learned, tested = folder("train", 3), folder("test", 2)
    defects = {
        "test/dog/of_learned.jpg": as_jpeg(learned["train/cat/0.png"]),
        "test/dog/of_tested.jpg": as_jpeg(tested["test/cat/0.png"]),
    }
    made = Line(owner, learned | tested | defects).get()
    assert made["test"]["confusion"]["dog"] == {"cat": 2, "dog": 2}
    assert (made["test"]["images"], made["accuracy"]["images"]) == (6, 6)


def test_labels_of_test_images_follow_merges_renames_removals_and_restores(owner):
    classes = ("cat", "dog", "owl")
    line = Line(owner, folder("train", 2, classes) | folder("test", 1, classes))

    def labels():
        return [label for _, label in sorted(labels_in_test_set(line).items())]

    line.patch("/classes", rename={"cat": "dog", "dog": "cat"})
    assert labels() == ["dog", "cat", "owl"]
    line.patch("/classes", rename={"owl": "cat"})
    add(line, {"test/cat/z.png": plain("owl")}).raise_for_status()
    assert labels() == ["dog", "cat", "cat", "cat"]
    line.get()
    assert {each["test"]["accuracy"] for each in line.get("/versions")["items"]} == {1}
    line.http.post(f"{line.url}/versions/1/restore", headers=WAIT).raise_for_status()
    assert labels() == ["cat", None, "dog", "owl"]  # No one has said which half it belongs to.
    line.patch("/classes", remove=["owl"])
    assert (labels(), line.get()["test"]["images"]) == (["cat", None, "dog", None], 2)
    assert len(line.samples(test=True, labelled=False)) == 2
    line.http.post(f"{line.url}/versions/3/restore", headers=WAIT).raise_for_status()
    assert (labels(), line.get()["test"]["images"]) == (["dog", "cat", "cat", "cat"], 4)
    assert len(line.samples(test=True, true_label="cat")) == 3


TABLE = "file,label,split\na.png,cat,train\nb.png,dog,train\nc.png,cat,{}\n"
TWO_TABLES = {"train.csv": "file,label\na.png,cat\nb.png,dog", "test.csv": "file,label\nc.png,cat"}
LOOSE = ["a.png", "b.png", "c.png"]


@pytest.mark.parametrize(
    ("names", "tables", "tested"),
    [
        (["train/cat/a.png", "train/dog/b.png", "Test/cat/c.png"], {}, True),
        (["seg_train/cat/a.png", "seg_train/dog/b.png", "seg_test/cat/c.png"], {}, True),
        (["cat/train/a.png", "dog/train/b.png", "cat/test/c.png"], {}, True),
        (["cat/a.png", "dog/b.png", "test/cat/c.png"], {}, True),
        (["train/cat/a.png", "train/dog/b.png", "val/cat/c.png"], {}, False),
        (["test/support/cat/a.png", "test/support/dog/b.png", "test/query/cat/c.png"], {}, False),
        (LOOSE, {"labels.csv": TABLE.format("test")}, True),
        (LOOSE, {"labels.csv": TABLE.format("query")}, False),
        (LOOSE, TWO_TABLES, True),
    ],
)
def test_the_dry_run_says_what_is_learned_and_what_tested(owner, names, tables, tested):
    content = {name: plain("cat") for name in names} | {n: t.encode() for n, t in tables.items()}
    reading = post_zip(owner, "/v1/classifiers", content, model=MODEL, dry_run=True).json()
    assert reading["learned"] == {"cat": 2 - tested, "dog": 1}
    assert reading["test"] == ({"cat": 1} if tested else {})
    assert f"{3 - tested} images will be learned, and {tested:d} will join" in reading["layout"]


def test_what_cannot_join_the_test_set_is_refused(local, line, monkeypatch):
    monkeypatch.setitem(vars(local.backend().settings), "max_test_images", 3)
    assert add(line, folder("", 1), test=True, dry_run=True).json()["test"] == {"cat": 1, "dog": 1}
    for content, code in (
        ({"a.png": plain("cat")}, "no_labels"),
        (folder("support", 1, ["owl"]), "unknown_class"),
        (folder("", 2), "too_many_images"),
    ):
        assert add(line, content, test=True).json()["code"] == code
    guest = line.share(local, "predict")
    assert post_zip(guest, f"{line.url}/samples", folder("test", 1)).status_code == 403
    assert guest.get(f"{line.url}/test").status_code == 403


def test_the_originals_bring_the_test_set_back_even_beside_a_class_named_test(owner):
    classes = ("cat", "test")
    line = Line(owner, folder("support", 2, classes))
    add(line, folder("support", 1, classes), test=True).raise_for_status()
    with zipfile.ZipFile(io.BytesIO(owner.get(f"{line.url}/originals").content)) as archive:
        copy = Line(owner, {name: archive.read(name) for name in archive.namelist()})
    assert copy.made["labels"] == {"cat": 2, "test": 2}
    assert sorted(labels_in_test_set(copy).values()) == list(classes)


def test_an_episodes_test_folder_stays_out_of_learning_and_of_retraining(local, owner):
    name, content = uuid.uuid4().hex, folder("train", 3) | folder("test", 1)
    episode = upload(owner, content, name=name, allow_training=True).json()

    def supply():
        return count_supply(local.backend(), EpisodeSelection(name=name)).images

    assert supply() == 8
    params = {"allow_training": True}
    made = owner.post(
        "/v1/classifiers", json={"episode": episode["id"]}, params=params, headers=WAIT
    )
    assert (made.json()["labels"], made.json()["test_images"]) == ({"cat": 3, "dog": 3}, 2)
    assert supply() == 6


def test_the_command_and_the_page_show_the_score_and_the_mistakes(local, tmp_path):
    key = local.new_key(uuid.uuid4().hex)
    line = Line(local.http(key), folder("train", 2))
    write_files(tmp_path, folder("test", 1) | {"test/cat/wrong.png": plain("dog")})

    def run(*arguments):
        return local.cli("classifier", *arguments, key=key).stdout

    assert re.search(r"cat +0 +2", run("upload", line.name, tmp_path / "test", "--dry-run"))
    assert "cat (test)" in run("upload", line.name, tmp_path / "test")
    shown = run("test", line.name)
    assert ("2 of 3 test images" in shown, "dog (1)" in shown, "wrong.png" in shown) == (True,) * 3
    page = local.signed_in(key).get(f"/classifiers/{line.id}/test").raise_for_status().text
    assert ("2 of 3 test images correct" in page, "cat/wrong.png" in page) == (True, True)
