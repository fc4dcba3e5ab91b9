"""Episodes and classifiers with a normal class or a region, through the API, pages and commands."""

import io
import uuid
import zipfile

import pytest
from PIL import Image
from sqlalchemy import select

from hardshot.actions.training.from_episodes import count_supply
from hardshot.db.classifiers import SampleRow
from hardshot.db.tables import EmbeddingRow
from hardshot.schemas.admin import EpisodeSelection
from hardshot.schemas.overview import Supply
from hardshot.storage.blobs import content_key
from hardshot.storage.tasks import gather_old
from hardshot_worker.tasks.classifiers.inspecting import review_pool
from hardshot_worker.tasks.effects import Answers, compare
from harness.images import part, write_files
from harness.processes import MODEL, assert_problem, upload
from tests.seeds import next_seed
from tests.service.classifiers.line import WAIT, Line, post_zip


def parts(folder, count, defect=None):
    return {f"{folder}/{n}.png": part(next_seed(), defect) for n in range(count)}


def stained():
    return part(next_seed(), "stain")


def revise(http, episode, **changes):
    return http.post(f"/v1/episodes/{episode['id']}/revisions", json=changes, headers=WAIT)


def size_of(response):
    return Image.open(io.BytesIO(response.raise_for_status().content)).size


@pytest.fixture
def key(local):
    return local.new_key(uuid.uuid4().hex)


@pytest.fixture
def http(local, key):
    return local.http(key)


@pytest.fixture
def line(http):
    return Line(http, parts("good", 6))


def test_mvtecs_layout_is_inspected_as_it_is(local, key, http):
    files = parts("bottle/train/good", 6) | parts("bottle/test/good", 2)
    files |= parts("bottle/test/stain", 2, "stain") | parts("bottle/test/hole", 1, "hole")
    masks = {"bottle/ground_truth/stain/0_mask.png": part(0)}
    episode = upload(http, files | masks, name="bottles").json()
    result, url = episode["result"], f"/v1/episodes/{episode['id']}"
    assert (episode["normal"], episode["classes"], result["hardness"]) == ("good", ["good"], None)
    missed, predictions = result["inspection"]["missed"], result["predictions"]
    assert (missed["value"], missed["images"], missed["source"]) == (0, 3, "measured")
    rejected = [p["label"] != "good" for p in predictions if p["true_label"] == "good"]
    assert result["inspection"]["rejected"]["value"] == sum(rejected) / 2
    assert "too_few_good" in [finding["kind"] for finding in result["findings"]]

    assert size_of(http.get(f"{url}/images/10/defect")) == (3 * 448 + 16, 299)
    assert_problem(http.get(f"{url}/images/0/defect"), 404, "not_flagged")
    asked = {"file": predictions[-1]["file"]}
    explained = http.post(f"{url}/explanations", json=asked, headers=WAIT).json()
    assert explained["heat_map"] == predictions[-1]["anomaly_map"]
    assert http.get(f"{url}/predictions.csv").text.splitlines()[0].endswith("anomaly_score")
    assert [e["id"] for e in http.get("/v1/episodes?search=bott").json()["items"]] == [
        episode["id"]
    ]
    assert http.get("/v1/tasks").json()["items"] == []
    pages = local.signed_in(key)
    assert "images/10/defect" in pages.get(f"/episodes/{episode['id']}").text
    assert "0% missed" in pages.get("/").text
    pages.get("/hardness").raise_for_status()

    made = http.post("/v1/classifiers", json={"episode": episode["id"]}, headers=WAIT).json()
    assert (made["normal"], made["test"]["inspection"]["missed"]["images"]) == ("good", 3)


def test_a_revision_keeps_or_changes_the_setup(http):
    files = parts("support/ok", 3) | parts("support/stain", 2, "stain")
    plain = upload(http, files | parts("query/stain", 2, "stain")).json()
    inspected = revise(http, plain, normal="ok", false_alarms=0.1).json()
    assert inspected["changes"] == "Set the normal class to ok and set the false alarms to 10%."
    assert inspected["effect"]["after"] == 1
    latest = http.get("/v1/episodes", params={"revisions": False}).json()["items"]
    assert [each["id"] for each in latest] == [inspected["id"]]

    renamed = revise(http, inspected, labels=dict.fromkeys(list(files)[:3], "fine")).json()
    assert (renamed["normal"], renamed["result"]["inspection"]["false_alarms"]) == ("fine", 0.1)
    assert_problem(revise(http, renamed, drop=list(files)[:3]), 422, "invalid_normal_class")
    assert revise(http, renamed, normal=None).json()["result"]["hardness"]


def test_lists_by_hardness_end_with_inspections_and_its_figures_leave_them_out(http):
    files = parts("support/ok", 2) | parts("support/stain", 2, "stain")
    older, plain, newer = (
        upload(http, files, **setup).json()["id"]
        for setup in ({"normal": "ok"}, {}, {"normal": "ok", "false_alarms": 0.1})
    )
    orders = {"oldest": [older, plain, newer], "hardest": [plain, newer, older]}
    for sort, expected in (orders | {"easiest": orders["hardest"]}).items():
        listed = http.get("/v1/episodes", params={"sort": sort}).json()["items"]
        assert [each["id"] for each in listed] == expected
    overview = http.get("/v1/hardness").json()
    assert (overview["episodes"], sum(overview["tenths"])) == (1, 1)


def test_any_episode_and_classifier_ignores_what_is_outside_its_region(http):
    support = parts("support/ok", 2) | parts("support/stain", 2, "stain")
    queries = {"query/a.png": part(seed := next_seed()), "query/b.png": part(seed, "hole", (0, 0))}
    episode = upload(http, support | queries, region="0.3,0.3,0.7,0.7").json()
    first, second = (each["probabilities"] for each in episode["result"]["predictions"])
    assert (episode["region"], first) == ([0.3, 0.3, 0.7, 0.7], second)
    line = Line(http, support)
    assert line.predict(queries["query/b.png"])["probabilities"] != pytest.approx(first)
    assert line.patch(region=episode["region"]).json()["version"] == 2
    assert line.predict(queries["query/b.png"])["probabilities"] == pytest.approx(first)
    assert http.post(f"{line.url}/versions/1/restore", headers=WAIT).json()["region"] is None


def test_a_restart_and_training_pass_over_a_normal_class_and_a_region(local, http):
    user, support = http.get("/v1/account").json()["user"], parts("support/ok", 2)
    upload(http, support, allow_training=True).raise_for_status()
    Line(http, support, allow_training=True)
    support |= parts("support/stain", 2, "stain")
    upload(http, support, region="0,0,0.9,1", allow_training=True).raise_for_status()
    gather_old(local.backend())
    assert http.get("/v1/tasks").json()["items"] == []
    assert count_supply(local.backend(), EpisodeSelection(user=user)) == Supply(0, 0, 0)


def test_a_classifier_is_in_a_task_only_while_it_classifies_whole_frames(http):
    line = Line(http, parts("ok", 2) | parts("stain", 2, "stain"))
    for setup in ({"normal": "ok"}, {"normal": None, "region": [0, 0, 0.9, 1]}):
        line.patch(**setup).raise_for_status()
        assert http.get("/v1/tasks").json()["items"] == []
    line.patch(region=None).raise_for_status()
    (task,) = http.get("/v1/tasks").json()["items"]
    history = http.get(f"/v1/tasks/{task['id']}").json()["history"]
    assert [each["version"] for each in history] == [1, 4]


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"normal": "fine"}, "invalid_normal_class"),
        ({"region": "0,0,1"}, "invalid_request"),
        ({"region": "0.5,0,0.4,1"}, "invalid_request"),
        ({"region": "0,0,nan,1"}, "invalid_request"),
        ({"false_alarms": 5}, "invalid_request"),
    ],
)
def test_a_bad_setup_is_refused(http, given, code):
    assert_problem(upload(http, parts("support/good", 1), **given), 422, code)


def test_a_classifier_starts_from_good_parts_and_learns_defects(local, key, line):
    assert (line.made["accuracy"], line.made["result"]["inspection"]["missed"]) == (None, None)
    assert "how often a defect passes" in line.made["acceptance"]["advice"]
    pages, home = local.signed_in(key), f"/classifiers/{line.id}"
    assert "No defect is labelled yet" in pages.get(home).text
    answer = line.predict(stained())
    assert (answer["label"], answer["accepted"]) == ("anomaly", False)
    assert answer["anomaly_score"] > 1 == max(map(max, answer["anomaly_map"]))
    assert line.get(f"/samples/{answer['nearest_good']}")["true_label"] == "good"

    line.predict(part(next_seed()))
    offered = next(each for each in line.get("/review")["items"] if each["id"] == answer["id"])
    assert offered["label"] == "anomaly"
    assert size_of(line.http.get(offered["defect_url"]))[0] == 3 * 448 + 16
    assert line.label(answer["id"], "stain").json()["correct"]
    assert line.predict(stained())["label"] == "stain"
    assert line.get()["result"]["inspection"]["missed"]["images"] == 1
    assert line.label(line.predict(part(0, "hole"))["id"], "anomaly").json()["new_class"] is False

    trial = line.http.post(f"{line.url}/trials", json={"model": "conv4-protonet"}, headers=WAIT)
    assert trial.json()["candidate"]["inspection"]["normal"] == "good"
    for page in ("", "/samples", "/versions", "/test", f"/settings?trial={trial.json()['id']}"):
        pages.get(home + page).raise_for_status()
    assert "0% missed" in pages.get("/classifiers").text
    assert_problem(line.http.get(f"{line.url}/plan"), 409, "no_plan")


def test_a_test_set_may_hold_kinds_that_it_has_never_seen(local, key, line):
    tests = parts("good", 3) | parts("stain", 8, "stain")
    post_zip(line.http, f"{line.url}/samples", tests, test=True).raise_for_status()
    score = line.get("/test")
    assert (score["inspection"]["missed"]["value"], score["by_class"]["stain"]["recall"]) == (0, 1)
    assert not [each for each in score["mistakes"] if each["true_label"] == "stain"]
    assert line.get()["classes"] == ["good"]
    assert line.get()["acceptance"]["advice"] != line.made["acceptance"]["advice"]
    for page in ("/test", "/samples?show=test"):
        assert "stain" in local.signed_in(key).get(f"/classifiers/{line.id}{page}").text
    originals = line.http.get(f"{line.url}/originals").raise_for_status().content
    with zipfile.ZipFile(io.BytesIO(originals)) as archive:
        again = Line(line.http, {name: archive.read(name) for name in archive.namelist()})
    assert again.get("/test")["confusion"] == score["confusion"]


def test_a_test_upload_may_be_one_folder_of_an_unseen_kind(line):
    def upload_tests(folder, **more):
        return post_zip(line.http, f"{line.url}/samples", parts(folder, 2, "hole"), **more)

    for folder in ("images", "test", "unsorted", "OK"):
        assert_problem(upload_tests(folder, test=True), 422, "no_labels")
    assert upload_tests("week/hole", test=True, dry_run=True).json()["test"] == {"hole": 2}
    upload_tests("hole", test=True).raise_for_status()
    assert line.get("/test")["inspection"]["missed"]["source"] == "measured"
    assert line.get()["classes"] == ["good"]


def doubted(result):
    return [each["files"][0] for each in result["findings"] if "discounts" in each["message"]]


def test_a_discounted_image_is_named_and_an_episode_can_confirm_it(local, key, http):
    episode = upload(http, parts("good", 6) | {"good/odd.png": stained()}, name="odd").json()
    assert "good/odd.png" in doubted(episode["result"])
    page = local.signed_in(key).get(f"/episodes/{episode['id']}").text
    assert ("It discounts" in page, """{"confirm": ["good/odd.png"]}""" in page) == (True, True)
    assert """{"drop": ["good/odd.png"]}""" in page
    assert_problem(revise(http, episode, confirm=["good/7.png"]), 422, "not_a_good_part")
    refused = local.cli("predict", "--support", "odd", "--fix", "all", key=key, status=2)
    assert "None of the episode's findings has a fix" in refused.stderr

    local.cli("predict", "--support", "odd", "--confirm", "odd.png", key=key)
    newest = http.get("/v1/episodes").json()["items"][0]
    assert (newest["changes"], newest["confirmed"]) == ("Confirmed 1 good part.", ["good/odd.png"])
    later = revise(http, newest, false_alarms=0.1).json()
    assert (later["confirmed"], doubted(later["result"])) == (["good/odd.png"], [])
    assert revise(http, later, drop=["good/odd.png"]).json()["confirmed"] == []

    made = http.post("/v1/classifiers", json={"episode": later["id"]}, headers=WAIT).json()
    (sample,) = (http.get(f"/v1/classifiers/{made['id']}/samples/{s}") for s in made["confirmed"])
    assert (sample.json()["file"], doubted(made["result"])) == ("good/odd.png", [])


def test_confirming_another_part_makes_another_classifier(http):
    episode = upload(http, parts("good", 2)).json()
    revisions = [revise(http, episode, confirm=[f"good/{n}.png"]).json()["id"] for n in range(2)]
    made = [http.post("/v1/classifiers", json={"episode": x}, headers=WAIT) for x in revisions]
    assert made[0].json()["id"] != made[1].json()["id"]


def test_confirming_a_good_part_makes_a_version_that_can_be_undone(local, key, http):
    line = Line(http, parts("good", 6) | {"good/odd.png": stained()})
    (odd,) = doubted(line.made["result"])
    assert "This is a good part" in local.signed_in(key).get(f"/classifiers/{line.id}").text
    assert f"--confirm {odd}" in local.cli("classifier", "show", line.id, key=key).stdout
    flagged = line.predict(image := stained())
    assert_problem(line.patch(confirm=[flagged["id"]]), 422, "not_a_good_part")

    local.cli("classifier", "update", line.id, "--confirm", odd, key=key)
    again = line.patch(confirm=[odd]).json()
    assert (again["version"], again["confirmed"], doubted(again["result"])) == (2, [odd], [])
    assert line.predict(image)["anomaly_score"] < flagged["anomaly_score"]
    http.post(f"{line.url}/versions/1/restore", headers=WAIT).raise_for_status()
    restored = line.get()
    assert (restored["confirmed"], doubted(restored["result"])) == ([], [odd])


def test_a_part_is_confirmed_only_while_it_is_of_the_normal_class(line):
    ids = sorted(each["id"] for each in line.samples())[:3]
    relabelled, deleted, kept = ids
    assert line.patch(confirm=ids).json()["confirmed"] == ids
    line.label(relabelled, "stain").raise_for_status()
    assert_problem(line.patch(confirm=[relabelled]), 422, "not_a_good_part")
    line.label(relabelled, "good").raise_for_status()
    line.http.delete(f"{line.url}/samples/{deleted}").raise_for_status()
    assert line.patch("/classes", rename={"good": "ok"}).json()["confirmed"] == [kept]
    assert all(deleted not in each["confirmed"] for each in line.get("/versions")["items"])
    restored = line.http.post(f"{line.url}/versions/2/restore", headers=WAIT).json()
    assert restored["confirmed"] == [relabelled, kept]
    line.label(kept, "stain").raise_for_status()
    assert line.patch(normal="stain").json()["confirmed"] == []


def test_a_labeller_is_offered_to_drop_a_doubted_part_but_not_to_confirm_it(local, http):
    line = Line(http, parts("good", 6) | {"good/odd.png": stained()})
    (odd,) = doubted(line.made["result"])
    key = local.new_key(user := uuid.uuid4().hex)
    http.put(f"{line.url}/members/{user}", json={"role": "label"}).raise_for_status()
    page = local.signed_in(key).get(f"/classifiers/{line.id}").text
    assert ("This part is defective" in page, "This is a good part" in page) == (True, False)
    assert f'src="{line.url}/samples/{odd}/picture"' in page
    shown = local.cli("classifier", "show", line.id, key=key).stdout
    assert (f"label {line.id} {odd}=" in shown, "--confirm" in shown) == (True, False)
    assert local.http(key).patch(line.url, json={"confirm": [odd]}).status_code == 403


def test_an_inspectors_stage_is_told_in_patches(local, key, http, tmp_path):
    episode = upload(http, parts("support/good", 2) | parts("query", 1)).json()
    line = Line(http, parts("good", 2))
    stages = [each["stage"] for each in (*episode["result"]["predictions"], line.predict(part(0)))]
    assert stages == ["quick", "quick"]
    write_files(tmp_path, {"new.png": part(1)})
    pages, home = local.signed_in(key), f"/classifiers/{line.id}"
    told = [pages.get(each).text for each in (f"/episodes/{episode['id']}", home)]
    told.append(local.cli("classifier", "show", line.id, key=key).stdout)
    assert all("the quick stage, of about 256 patches" in each for each in told)
    told.append(pages.get(f"{home}/samples").text)
    told.append(local.cli("classifier", "predict", line.id, tmp_path / "new.png", key=key).stdout)
    assert not any("quick look" in each.lower() for each in told)


def test_a_flagged_defect_of_the_wrong_kind_is_no_loss_to_a_revision():
    truth, classes = {"a": "hole", "b": "hole"}, frozenset({"good", "hole"})
    before = Answers(classes, {"a": "anomaly", "b": "good"}, truth, "good")
    after = Answers(classes | {"stain"}, {"a": "stain", "b": "stain"}, truth, "good")
    effect = compare(before, after, lambda keys: list(range(len(keys))))
    assert (effect.before, effect.after) == (0.5, 1)


def test_the_normal_class_follows_its_name_and_cannot_go(line):
    assert line.patch("/classes", rename={"good": "ok"}).json()["normal"] == "ok"
    assert "ok" in line.predict(stained())["probabilities"]
    assert_problem(line.patch("/classes", remove=["ok"]), 422, "invalid_normal_class")
    assert_problem(line.patch("/classes", rename={"ok": "anomaly"}), 422, "invalid_normal_class")
    assert_problem(line.patch(normal=None), 422, "too_few_classes")
    assert line.http.post(f"{line.url}/versions/1/restore", headers=WAIT).json()["normal"] == "good"


def test_more_good_images_leave_no_old_readings_behind(local, line):
    line.predict(image := stained())
    line.upload(parts("support/good", 1))
    line.get()
    digests = select(EmbeddingRow.encoder_digest).filter_by(image_key=content_key(image))
    with local.backend().db.read() as session:
        assert sum(each.startswith("readings") for each in session.scalars(digests)) == 1


def test_review_looks_at_flagged_and_random_frames_and_the_few_nearest_to_being_flagged():
    frames = [SampleRow(anomaly_score=n / 200, random=n in (0, 60)) for n in range(150)]
    frames[1].anomaly_map = [[1.0]]
    assert review_pool(frames) == [frames[1], frames[60], *frames[130:]]


def test_a_run_of_defects_raises_an_alert(local, key, line):
    line.frames(100, stained)
    monitor = line.get("/monitor")
    assert (monitor["windows"][0]["flagged"], monitor["windows"][0]["forecast"]) == (1, None)
    assert [alert["kind"] for alert in monitor["alerts"]] == ["many_flagged"]
    assert "being flagged" in local.signed_in(key).get(f"/classifiers/{line.id}/monitor").text
    assert "many_flagged" in local.cli("classifier", "monitor", line.id, key=key).stdout


def test_the_commands_inspect(local, key, tmp_path):
    write_files(tmp_path, parts("set/train/ok", 4) | parts("set/train/stain", 1, "stain"))
    write_files(tmp_path, {"set/test/hole/0.png": part(0, "hole"), "new.png": stained()})
    setup = (tmp_path / "set", "--model", MODEL, "--normal", "ok", "--region", "0,0,0.9,1")
    assert "1 of 1 are flagged" in local.cli("predict", *setup, key=key).stdout
    assert "Defects missed: 0%" in local.cli("classifier", "create", "qa", *setup, key=key).stdout
    local.cli("classifier", "update", "qa", "--false-alarms", "0.2", key=key)
    predict = ("classifier", "predict", "qa", tmp_path / "new.png", "--maps", tmp_path / "maps")
    assert "stain (score" in local.cli(*predict, key=key).stdout
    assert len(list((tmp_path / "maps").glob("new-*.jpg"))) == 1
    assert "false alarms to 20%" in local.cli("classifier", "versions", "qa", key=key).stdout


@pytest.mark.parametrize(
    ("folder", "given", "classes"),
    [
        ("good", {}, ["good"]),
        ("train/boards", {}, ["boards"]),
        ("boards", {"normal": "boards"}, ["boards"]),
        ("boards", {}, ["early", "late"]),
    ],
)
def test_the_names_of_good_parts_are_not_read_as_classes(http, folder, given, classes):
    files = {f"{folder}/{shift}_{n}.png": part(n) for shift in ("early", "late") for n in range(3)}
    assert upload(http, files, dry_run=True, **given).json()["classes"] == classes


@pytest.mark.parametrize(
    ("folders", "other", "said"),
    [
        ("good test", None, ["unlabelled_folder"]),
        ("defect_free", "labels.txt", ["skipped_file"]),
        ("support/scans query", "README.md", ["skipped_file", "one_class"]),
        ("train/scans test", None, ["one_class"]),
        ("scans", "labels.txt", None),
        ("cat", "dog.7z", None),
        ("cat", "dog/0.psd", None),
        ("defects", None, None),
        ("not_ok", None, None),
        ("valid", None, None),
    ],
)
def test_one_class_is_taken_for_good_parts_unless_the_upload_says_otherwise(
    http, folders, other, said
):
    files = {name: image for each in folders.split() for name, image in parts(each, 2).items()}
    files |= {other: b"a\nb\n"} if other else {}
    response = upload(http, files, dry_run=True)
    if said is None:
        assert "as the normal class" in assert_problem(response, 422, "too_few_classes")["detail"]
        response = upload(http, files, dry_run=True, normal=folders)
    else:
        assert [warning["code"] for warning in response.json()["warnings"]] == said
    assert "counts as a defect" in response.json()["layout"]
