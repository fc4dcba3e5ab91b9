"""A model with stages in the service: its effort, its second encoder, and what users see."""

import csv
import io
import threading

import pytest
import safetensors.numpy
from sqlalchemy import func, select

from hardshot.actions.models.registry import add_model
from hardshot.db.classifiers import FittedStateRow
from hardshot.db.tables import EmbeddingRow
from hardshot.schemas import Result
from hardshot.schemas.effort import describe_effort
from hardshot.storage.blobs import content_key
from hardshot.storage.samples import WINDOW_SIZE
from hardshot_models import Predictor
from hardshot_models.encoders.backbones.pretrained.checkpoint import Checkpoint
from hardshot_models.spec.card import LIGHTER_MODEL, read_card
from hardshot_models.spec.errors import EncoderUnavailableError
from hardshot_models.spec.results import NamesEffect
from hardshot_models.task import Task
from hardshot_worker.tasks import download
from hardshot_worker.tasks.classifiers import answers
from hardshot_worker.tasks.diagnosis import job as diagnosis
from hardshot_worker.tasks.second_look import CachedLook
from harness.images import tiny_episode, write_files
from harness.processes import MODEL, assert_problem, finished, until, upload
from tests.models.fusion import EASY, HARD, PROMISING, QUERIES, photos
from tests.seeds import next_seed
from tests.service.classifiers.line import WAIT, Line, files, photo, post_zip
from tests.service.in_process import Service
from tests.service.jobs import job_row, slow_motion
from tests.service.training import new_name, promote, trained

STAGED = "staged"


def serving(service, model_folder):
    http = service.listen_in_process().http()
    add_model(service.backend(), STAGED, model_folder)
    # A retrained model is compared with the default, which must need no download.
    promote(http, {"name": STAGED, "version": 1}, default=True, force=True).raise_for_status()
    return service


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny_fusion):
    with Service(tmp_path_factory.mktemp("effort"), runtime="torch-float32") as service:
        yield serving(service, tiny_fusion)


@pytest.fixture
def http(site):
    return site.http()


@pytest.fixture
def unused(tmp_path, tiny_fusion):
    """A service whose workers have yet to look for the second encoder."""
    with Service(tmp_path, runtime="torch-float32") as service:
        yield serving(service, tiny_fusion)


@pytest.fixture
def network(monkeypatch, tiny_fusion):
    """The second encoder stops at two fifths until this is set. With `fails` it is out of reach."""
    source, event = read_card(tiny_fusion).architecture.second.source, threading.Event()
    event.fails, event.asked = False, 0

    class Stalling:
        @staticmethod
        def locate(name, revision, progress, **options):
            if name == source:
                event.asked += 1
                if event.fails:
                    raise EncoderUnavailableError("Use conv4.") from OSError("No route to host")
                progress("weights", 2, 5)
                progress("a small file", 0, 1)
                event.wait()
            return Checkpoint.locate(name, revision, **options)

    monkeypatch.setattr(download, "Checkpoint", Stalling)
    yield event
    event.set()


def episode_at(http, effort, **options):
    return upload(http, tiny_episode(next_seed()), model=STAGED, effort=effort, **options).json()


def revise(http, episode, **changes):
    return http.post(f"/v1/episodes/{episode['id']}/revisions", json=changes, headers=WAIT)


def stages(episode):
    return {each["stage"] for each in episode["result"]["predictions"]}


def encoders_of(service, image):
    counted = select(func.count()).where(EmbeddingRow.image_key == content_key(image))
    with service.backend().db.read() as session:
        return session.scalar(counted)


def test_an_effort_that_the_model_lacks_is_refused(http):
    line, episode = Line(http), upload(http, tiny_episode(), effort="standard").json()
    for response in (
        upload(http, tiny_episode(), effort="thorough"),
        revise(http, episode, effort="thorough"),
        post_zip(http, "/v1/classifiers", files(), model=MODEL, effort="thorough"),
        line.patch(effort="thorough"),
        Line(http, model=STAGED).patch(model=MODEL, effort="thorough"),
    ):
        problem = assert_problem(response, 422, "unknown_effort")
        assert f"{MODEL} has no stage 'thorough'" in problem["detail"]
    assert_problem(upload(http, tiny_episode(), effort="huge"), 422, "invalid_request")
    assert (stages(episode), episode["result"]["stages"]) == ({"standard"}, {"standard": 2})


def test_each_prediction_shows_its_stage(site, http):
    episode = episode_at(http, "thorough")
    assert (episode["effort"], stages(episode)) == ("thorough", {"thorough"})
    assert episode["progress"] == {"done": 6, "total": 6, "stage": "standard", "download": None}
    table = http.get(f"/v1/episodes/{episode['id']}/predictions.csv").text
    assert [row["stage"] for row in csv.DictReader(io.StringIO(table))] == ["thorough"] * 2
    page = site.signed_in().get(f"/episodes/{episode['id']}").text
    assert page.count(">Second look<") == 2
    for shown in (page, site.cli("predict", "--support", episode["id"]).stdout):
        assert "2 of 2 queries took a second look" in shown


def test_a_revision_inherits_the_effort_while_its_model_has_it(http):
    episode = episode_at(http, "thorough")
    assert stages(revise(http, episode).json()) == {"thorough"}
    assert revise(http, episode, model=MODEL).json()["effort"] == "auto"
    lighter = revise(http, episode, effort="standard").json()
    assert (lighter["changes"], stages(lighter)) == ("Set the effort to standard.", {"standard"})
    made = http.post("/v1/classifiers", json={"episode": lighter["id"]}, headers=WAIT).json()
    assert made["effort"] == "standard"


def test_a_retry_with_another_effort_is_another_request(http):
    content, once = tiny_episode(next_seed()), {"Idempotency-Key": "effort"}
    upload(http, content, model=STAGED, effort="standard", headers=once)
    again = upload(http, content, model=STAGED, effort="thorough", headers=once)
    assert_problem(again, 422, "idempotency_key_reused")


def test_the_commands_set_the_effort(site, tmp_path):
    folder, options = write_files(tmp_path, files(queries=1)), ("--model", STAGED, "--name", "cli")
    assert "thorough effort" in site.cli("predict", folder, *options, "--effort", "thorough").stdout
    revised = site.cli("predict", "--support", "cli", "--effort", "standard").stdout
    assert "No image took a second look." in revised
    site.cli("classifier", "create", "cli", "--episode", "cli", "--effort", "auto")
    site.cli("classifier", "update", "cli", "--effort", "thorough")
    answer = site.cli("classifier", "predict", "cli", folder / "query" / "cat0.png").stdout
    assert "after a second look" in answer


@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_a_heat_map_explains_the_answer_that_its_stage_gave(http, effort):
    episode = episode_at(http, effort)
    query, url = episode["result"]["predictions"][0], f"/v1/episodes/{episode['id']}/explanations"
    explanation = http.post(url, json={"file": query["file"]}, headers=WAIT).json()
    assert (explanation["status"], explanation["label"]) == ("succeeded", query["label"])


def test_a_classifier_keeps_both_embeddings_of_a_sample_until_it_is_deleted(site, http):
    line, image = Line(http, model=STAGED, effort="thorough"), photo()
    answer, (batched,) = line.predict(image), line.frames(1)
    stored = line.get(f"/samples/{answer['id']}")
    assert [each["stage"] for each in (answer, stored, batched)] == ["thorough"] * 3
    table = http.get(f"{line.url}/samples.csv").text
    assert next(csv.DictReader(io.StringIO(table)))["stage"] == "thorough"
    assert encoders_of(site, image) == 2
    line.get()
    http.delete(f"{line.url}/samples/{answer['id']}").raise_for_status()
    until(lambda: not encoders_of(site, image))


def test_the_predict_worker_decodes_no_labelled_image(http, monkeypatch):
    decoded, decode = [], answers.decode

    def counting(backend, file, encoder, **options):
        decoded.append(file.getvalue())
        return decode(backend, file, encoder, **options)

    monkeypatch.setattr(answers, "decode", counting)
    Line(http, model=STAGED, effort="thorough").predict(image := photo())
    assert decoded == [image, image]


def test_another_effort_is_a_version_that_can_be_rolled_back(http):
    line = Line(http, model=STAGED, effort="standard")
    assert line.predict()["stage"] == "standard"
    assert [line.patch(effort="thorough").json()["version"] for _ in range(2)] == [2, 2]
    assert (line.predict()["stage"], line.get()["result"]["names"] is None) == ("thorough", False)
    newest, first = line.get("/versions")["items"]
    assert (newest["effort"], first["effort"]) == ("thorough", "standard")
    assert newest["changes"][0]["description"] == "Set the effort to thorough"
    http.post(f"{line.url}/versions/1/restore", headers=WAIT).raise_for_status()
    assert (line.get()["effort"], line.predict()["stage"]) == ("standard", "standard")


def test_a_thorough_classifier_can_try_and_move_to_a_model_with_one_stage(http):
    line = Line(http, model=STAGED, effort="thorough")
    trial = http.post(f"{line.url}/trials", json={"model": MODEL}, headers=WAIT).json()
    moved = line.patch(model=MODEL).json()
    assert (trial["status"], moved["status"], moved["effort"]) == ("succeeded", "succeeded", "auto")


def test_a_renamed_class_is_fitted_under_its_new_name(site, http):
    def state():
        with site.backend().db.read() as session:
            return safetensors.numpy.load(session.get_one(FittedStateRow, line.id).content)

    line = Line(http, model=STAGED, effort="thorough")
    before = state()["names"]
    assert line.patch("/classes", rename={"cat": "a photo"}).json()["version"] == 2
    assert sorted((state()["names"] == before).all(axis=-1)[0]) == [False, True]


@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_a_classifier_is_ranked_tested_and_watched_at_its_effort(http, effort):
    content = files(queries=2) | {f"test/{name}/0.png": photo(name) for name in ("cat", "dog")}
    line = Line(http, content, model=STAGED, effort=effort)
    line.frames(WINDOW_SIZE)
    state = line.get()
    assert (state["status"], state["test"]["images"]) == ("succeeded", 2)
    assert line.get("/review")["items"]
    assert len(line.get("/monitor")["windows"]) == 1


def test_a_long_second_look_lets_a_short_episode_pass(site, http):
    content = tiny_episode(next_seed(), queries=100)
    first = upload(http, content, model=STAGED, effort="standard").json()
    with slow_motion():
        url = f"/v1/episodes/{first['id']}/revisions"
        long = http.post(url, json={"effort": "thorough"}).json()["id"]
        until(lambda: (job := job_row(site, long)).stage == "thorough" and job.done > 4)
        assert "Taking a second look" in site.signed_in().get(f"/episodes/{long}").text
        before = job_row(site, long).done
        assert upload(http, tiny_episode(next_seed(), 1, 0)).json()["status"] == "succeeded"
        job = job_row(site, long)
        assert (job.stage, before <= job.done < job.total) == ("thorough", True)
    assert finished(http, long)["result"]["stages"] == {"quick": 0, "standard": 0, "thorough": 200}


def test_the_second_encoder_downloads_once_when_it_is_first_needed(network, unused):
    http = unused.http()
    line = Line(http, model=STAGED, effort="standard")
    assert (episode_at(http, "standard")["status"], network.asked) == ("succeeded", 0)
    waiting = episode_at(http, "thorough", wait=False)["id"]
    http.patch(line.url, json={"effort": "thorough"}).raise_for_status()
    for url in (f"/v1/episodes/{waiting}", line.url):
        until(lambda url=url: http.get(url).json()["progress"]["download"] == 0.4)
    assert "second encoder" in unused.signed_in().get(f"/episodes/{waiting}").text
    assert (line.predict()["version"], network.asked) == (1, 1)
    network.set()
    assert stages(finished(http, waiting)) == {"thorough"}


def test_an_episode_asks_for_the_second_encoder_only_once_a_query_is_in_doubt(
    network, unused, tiny_fusion
):
    network.fails, http = True, unused.http()
    answers = Predictor.load(tiny_fusion, "cpu", "torch-float32").fit(PROMISING).predict(QUERIES)
    ranked = sorted(zip(answers, QUERIES, strict=True), key=lambda pair: pair[0].confidence)
    doubtful, sure = (
        next(image for each, image in pairs if each.stage == stage)
        for pairs, stage in ((ranked, "thorough"), (reversed(ranked), "standard"))
    )
    content = {"query/sure.png": sure} | {
        f"support/{kind}/{n}.png": image
        for kind, images in PROMISING.items()
        for n, image in enumerate(images)
    }
    episode = upload(http, content, model=STAGED).json()
    url = f"/v1/episodes/{episode['id']}/explanations"
    explained = http.post(url, json={"file": "query/sure.png"}, headers=WAIT).json()
    assert (stages(episode), explained["status"], network.asked) == ({"standard"}, "succeeded", 0)
    failed = upload(http, content | {"query/doubtful.png": doubtful}, model=STAGED).json()
    assert failed["error"]["code"] == "encoder_unavailable"


def test_a_predict_worker_that_lacks_the_second_encoder_serves_other_classifiers(network, unused):
    network.set()
    line = Line(unused.http(), model=STAGED, effort="thorough")
    unused.stop_in_process()
    network.clear()
    line.http = unused.listen_in_process().http()
    refused = assert_problem(line.send(photo()), 503, "encoder_unavailable")
    assert "40% has arrived" in refused["detail"]
    assert Line(line.http).predict()["stage"] == "standard"
    network.set()
    assert until(lambda: line.send(photo()).json().get("stage")) == "thorough"


def test_without_the_second_encoder_the_error_says_how_to_go_on(network, unused):
    network.fails = True
    failed = episode_at(http := unused.http(), "thorough")
    assert failed["error"]["code"] == "encoder_unavailable"
    for part in (LIGHTER_MODEL, "effort=standard", "No route to host"):
        assert part in failed["error"]["detail"]
    assert revise(http, failed, effort="standard").json()["status"] == "succeeded"


def test_an_estimate_from_the_cache_never_starts_the_second_encoder(site, http, tiny_fusion):
    content = tiny_episode(next_seed())
    keys = [*map(content_key, content.values())]
    encoder = Predictor.load(tiny_fusion, "cpu").stages[-1].second.encoder
    for effort, expected in (("standard", set()), ("thorough", set(keys))):
        upload(http, content, model=STAGED, effort=effort)
        assert CachedLook(site.backend()).embed(encoder, keys).keys() == expected
    assert "runtime" not in vars(encoder)


def colours(spread, shots, queries=8, kinds=("red", "green")):
    """An episode whose images no other test has."""
    seeds = [next_seed() for _ in range(shots + queries)]
    return {
        f"{'support' if n < shots else 'query'}/{name}/{n}.png": image
        for name in kinds
        for n, image in enumerate(photos(name, seeds, spread))
    }


def test_only_a_hard_episode_takes_a_second_look_by_itself(http):
    result = upload(http, colours(HARD, 3), model=STAGED).json()["result"]
    assert (result["first_stage"], result["stages"]["quick"]) == ("standard", 0)
    assert result["stages"]["thorough"] > 0


def test_an_easy_episode_and_its_diagnosis_embed_only_doubtful_queries_at_full_size(
    tmp_path, tiny_fusion
):
    odd = {f"query/odd{n}.png": each for n, each in enumerate(photos("blue", range(4), HARD))}
    content = colours(EASY, 10) | odd
    with Service(tmp_path, runtime="torch-float32") as service:
        http = serving(service, tiny_fusion).http()
        episode = upload(http, content, model=STAGED).json()
        assert stages(episode) == {"quick", "standard"}
        assert episode["progress"]["done"] == episode["progress"]["total"]
        (task,) = http.get("/v1/tasks").json()["items"]
        until(lambda: http.get(f"/v1/tasks/{task['id']}").json()["diagnosis"] == "current")
        for each in episode["result"]["predictions"]:
            expected = 1 if each["stage"] == "quick" else 2
            assert encoders_of(service, content[each["file"]]) == expected
        page = service.signed_in().get(f"/episodes/{episode['id']}").text
    assert page.count(">Quick look<") == episode["result"]["stages"]["quick"]
    assert "the rest went on to full size" in page


def test_a_remedy_for_a_task_on_quick_is_measured_as_its_episodes_are_served(http, monkeypatch):
    could_go_on, replay = [], diagnosis.replay

    def watching(fit, episodes):
        could_go_on.extend(bool(fit(Task(each.support)).standard) for each in episodes)
        return replay(fit, episodes)

    monkeypatch.setattr(diagnosis, "replay", watching)
    episode = upload(http, colours(EASY, 10, 4, ("fly", "moth")), model=STAGED).json()
    (task,) = http.get("/v1/tasks", params={"search": episode["id"]}).json()["items"]
    http.post(f"/v1/tasks/{task['id']}/classifier", params={"model": STAGED}, headers=WAIT)
    assert until(lambda: http.get(f"/v1/tasks/{task['id']}") and could_go_on)[0]


@pytest.mark.parametrize("damaged", [False, True])
def test_the_labels_of_an_episode_on_quick_are_offered_to_a_hard_one(
    site, http, monkeypatch, damaged
):
    monkeypatch.setattr("hardshot_worker.tasks.diagnosis.earlier._MOST_READ", 400)
    kinds = (f"ant {damaged}", f"bee {damaged}")
    earlier, hard = colours(EASY, 10, 0, kinds), colours(EASY, 0, 6, kinds)
    hard |= {f"support/{a}/0.png": photos(b, [0])[0] for a, b in (kinds, kinds[::-1])}
    assert upload(http, earlier, model=STAGED).json()["result"]["first_stage"] == "quick"
    keys = [*map(content_key, earlier.values())]
    if damaged:
        site.backend().blobs.delete(keys[:1])
    findings = upload(http, hard, model=STAGED).json()["result"]["findings"]
    offered = [each["fix"]["add_earlier"] for each in findings if each["kind"] == "earlier_labels"]
    assert [set(each) <= set(keys) for each in offered] == ([] if damaged else [True])


def test_a_support_that_tries_the_quick_stage_hides_no_unreadable_query(http):
    content = colours(EASY, 3, 1)
    for name in (broken := ["support/red/0.png", "query/red/3.png"]):
        content[name] = content[name][: len(content[name]) // 2]
    assert set(upload(http, content, model=STAGED).json()["error"]["files"]) == set(broken)


def test_an_easy_classifier_answers_on_the_quick_stage_until_its_effort_is_changed(site, http):
    line = Line(http, colours(EASY, 10, 2), model=STAGED)
    assert line.get()["result"]["first_stage"] == "quick"
    images = [*photos("red", range(4), EASY), *photos("blue", range(4), HARD)]
    seen = {(line.predict(image)["stage"], encoders_of(site, image)) for image in images}
    assert seen == {("quick", 1), ("standard", 2)}
    for effort in ("quick", "standard"):
        line.patch(effort=effort).raise_for_status()
        assert {line.predict(image)["stage"] for image in images} == {effort}


@pytest.mark.parametrize("strategy", ["at", pytest.param("act", marks=pytest.mark.slow)])
def test_it_is_retrained_on_users_episodes_and_keeps_its_stages(site, http, strategy):
    name, content = new_name(), tiny_episode(next_seed(), shots=8, queries=4)
    upload(http, content, model=STAGED, effort="standard", name=name, allow_training=True)
    body = {"from_episodes": {"name": name}}
    http.post("/v1/admin/datasets", params={"name": name}, json=body).raise_for_status()
    job = trained(http, name, base_model=STAGED, strategy=strategy)
    assert job["comparison"]["dataset"]["ways"] == 2
    offered = promote(http, job["model"], force=True).json()["stages"]
    assert offered == ["quick", "standard", "thorough"]
    for effort in ("quick", "thorough"):
        assert stages(upload(http, content, model=job["name"], effort=effort).json()) == {effort}


@pytest.mark.parametrize(
    ("counts", "names", "expected"),
    [
        ({"standard": 5}, None, None),
        ({"standard": 5, "thorough": 0}, None, "No image took a second look."),
        ({"standard": 3, "thorough": 2}, ("helped", 1), "helped, and changed 1 prediction."),
        ({"standard": 3, "thorough": 2}, ("no_effect", 0), "names did not help."),
        ({"standard": 0, "thorough": 0}, ("contradicted", 0), "check that none are swapped."),
    ],
)
def test_the_sentence_says_what_the_names_did(counts, names, expected):
    effect = names and NamesEffect(verdict=names[0], changed=names[1])
    said = describe_effort(Result.model_construct(stages=counts, names=effect))
    assert (said and said[-len(expected) :]) == expected
