"""The `hardshot` command and the client that it uses."""

import csv
import json
import re
import signal
import socket
import stat

import httpx
import pytest

from hardshot.cli.demo import SAMPLES
from hardshot.client import Client, Fix, HardshotError
from hardshot_models.spec.card import DEFAULT_MODEL
from harness.images import pattern, sample, tiny_episode, write_classes, write_files
from harness.processes import ADMIN_KEY, MODEL, Deployment, free_port, hardshot


def percentiles(output):
    return [float(number) for number in re.findall(r"Harder than ([\d.]+)%", output)]


@pytest.mark.usefixtures("dinov2")
def test_the_demo_ranks_the_hard_sample_above_the_easy_one(tmp_path):
    run = hardshot("demo", "--exit", "--port", 0, data_dir=tmp_path)
    assert run.returncode == 0, run.stderr
    easy, hard = percentiles(run.stdout)
    assert hard > easy + 30
    assert f"{DEFAULT_MODEL}@1" in run.stdout


def test_without_the_encoder_the_demo_says_so_uses_conv4_and_keeps_serving(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with Deployment(tmp_path, admin_key="") as deployment:
        demo = deployment.start("demo", "--port", "0")
        link = demo.wait_for(r"Sign in: (\S+)\n")[1]
        assert "could not be downloaded" in demo.log
        assert "conv4-protonet, conv4-r2d2 or conv4-metaoptnet" in demo.log
        assert "Using conv4-r2d2 instead" in demo.log
        easy, hard = percentiles(demo.log)
        assert hard > easy
        assert "hardshot_key" in httpx.get(link, trust_env=False).cookies

        # The local CLI finds the address and the key by itself.
        assert stat.S_IMODE((tmp_path / "data" / "admin-key").stat().st_mode) == 0o600
        assert "conv4-metaoptnet@1" in hardshot("models", data_dir=tmp_path / "data").stdout
        assert demo.stop(signal.SIGTERM) == 0


def test_predict_prints_a_table_json_or_csv(embedded, tmp_path):
    files = {name.replace("coat", "[bold]coat"): image for name, image in sample("hard").items()}
    folder = write_files(tmp_path, files | {"notes.txt": b"hello"})

    def predict(*flags):
        return hardshot(
            "predict", folder, "--model", MODEL, *flags, url=embedded.url, api_key=ADMIN_KEY
        )

    result, table = json.loads(predict("--json").stdout)["result"], predict()
    assert percentiles(table.stdout) == [result["hardness"]["percentile"]]
    assert all(prediction["file"] in table.stdout for prediction in result["predictions"])
    assert "notes.txt" in table.stderr
    rows = csv.DictReader(predict("--csv").stdout.splitlines())
    assert [row["label"] for row in rows] == [p["label"] for p in result["predictions"]]


def test_predict_classifies_against_a_stored_support_set_and_takes_corrections(embedded, tmp_path):
    files, key = sample("hard"), embedded.new_key("inspector")
    truth = {f"{n}.png": name for n, name in enumerate(files) if name.startswith("query")}
    write_files(tmp_path / "known", {n: c for n, c in files.items() if n.startswith("support")})
    write_files(tmp_path / "today", {file: files[name] for file, name in truth.items()})

    def predict(*arguments, status=0):
        run = hardshot("predict", *arguments, url=embedded.url, api_key=key)
        assert run.returncode == status, run.stderr
        return run.stdout + run.stderr

    assert "of new images right" in predict(tmp_path / "known", "--model", MODEL, "--name", "tops")
    assert min(truth) in predict(tmp_path / "today" / min(truth), "--support", "tops")
    shown = predict(tmp_path / "today", "--support", "tops")
    assert ("(forecast)" in shown, "hard to tell apart" in shown) == (True, True)

    file, name = next(iter(truth.items()))
    shown = predict("--support", "tops", "--label", f"{file}={name.split('/')[1]}")
    number = re.search(rf"Fix\s+(\d+):\s+move\s+{file}", shown)[1]
    episode = json.loads(predict("--support", "tops", "--fix", number, "--json"))
    assert [p["file"] for p in episode["result"]["predictions"]] == sorted(set(truth) - {file})

    rows = list(csv.DictReader(predict("--support", episode["id"], "--csv").splitlines()))
    filled = [f"{row['file']};{truth[row['file']].split('/')[1]}" for row in rows]
    (table := tmp_path / "filled.csv").write_text(
        "\n".join(["file;true_label", *filled]), "utf-8-sig"
    )
    shown = predict("--support", "tops", "--labels", table, "--model", "conv4-protonet")
    assert all(part in shown for part in ("(measured)", "of 19 labelled", "conv4-protonet@1"))

    assert "no episode named 'hats'" in predict(tmp_path / "today", "--support", "hats", status=1)
    assert "no fix 99" in predict("--support", "tops", "--fix", 99, status=2)
    assert "and no folder" in predict(tmp_path / "today", "--drop", file, status=2)


def test_the_newest_episode_of_a_name_is_ones_own_and_has_not_failed(embedded, tmp_path):
    good = write_files(tmp_path / "good", tiny_episode())
    broken = write_files(tmp_path / "broken", {"cut.png": pattern(0, 0)[:200]})
    with Client(embedded.url, ADMIN_KEY) as admin, Client(embedded.url, embedded.new_key("b")) as b:
        own = admin.predict(good, model=MODEL, name="shared name")
        b.predict(good, model=MODEL, name="shared name")
        with pytest.raises(HardshotError, match=r"cut\.png"):
            admin.add_images(own.id, broken)
        assert admin.newest_episode("shared name").id == own.id


def test_the_client_settles_fixes_that_disagree(embedded, tmp_path):
    cat, dog = "support/cat/0.png", "support/dog/0.png"
    fixes = [Fix(labels={cat: "dog", dog: "cat"}), None, Fix(drop=[cat, dog])]
    with Client(embedded.url, ADMIN_KEY) as client:
        parent = client.predict(write_files(tmp_path, tiny_episode()), model=MODEL)
        child = client.revise(parent.id, fixes=fixes, labels={dog: "dog"})
        labels = {image.file: image.label for image in client.list_images(child.id)}
    assert (cat in labels, labels[dog]) == (False, "dog")


def test_admins_manage_keys(embedded):
    def keys(*arguments, key=ADMIN_KEY):
        return hardshot("admin", "keys", *arguments, url=embedded.url, api_key=key)

    key = keys("create", "newcomer").stdout.strip()
    assert "needs an admin's key" in keys("list", key=key).stderr
    keys("revoke", re.search(r"(\w{32})\s+newcomer", keys("list").stdout)[1])
    assert embedded.http(key).get("/v1/models").status_code == 401


def test_the_client_covers_an_episodes_life(embedded, tmp_path):
    tasks = []
    with Client(embedded.url, embedded.new_key("client")) as client:
        episode = client.predict(
            SAMPLES / "easy.zip", model=MODEL, name="n", progress=lambda *task: tasks.append(task)
        )
        assert (tasks[0][0], tasks[-1]) == ("Uploading", ("Reading images", 40, 40))
        assert client.get_episode(episode.id) == episode
        assert [each.id for each in client.list_episodes(name="n")] == [episode.id]
        client.delete_episode(episode.id)
        assert list(client.list_episodes()) == []

        many = client.upload(write_files(tmp_path, tiny_episode(queries=70)), model=MODEL)
        assert len(client.list_images(many.id)) == 144
        assert client.wait(many.id).result.measured.queries == 140
        write_files(tmp_path, {"query/cut.png": pattern(0, 0)[:200]})
        with pytest.raises(HardshotError) as failure:
            client.predict(tmp_path, model=MODEL)
        assert failure.value.problem.files == ["query/cut.png"]


def test_the_local_admin_key_is_not_offered_to_another_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HARDSHOT_DATA_DIR", str(write_files(tmp_path, {"admin-key": b"secret\n"})))
    assert Client()._connection.http.headers["authorization"] == "Bearer secret"
    assert "authorization" not in Client("https://hardshot.example")._connection.http.headers


def test_train_then_evaluate_on_class_folders(tmp_path):
    data, model = write_classes(tmp_path / "parts", 8, 8), tmp_path / "model"
    short = ("--epochs", 1, "--steps-per-epoch", 2, "--validation-episodes", 10, "--image-size", 16)
    short += ("--simulated-episodes", 50)
    trained = hardshot(
        "train", data, "--out", model, "--learner", "metaoptnet", *short, "--seed", 3
    )
    assert trained.returncode == 0, trained.stderr
    figures = json.loads(hardshot("evaluate", model, data, "--json").stdout)
    assert figures == json.loads((model / "card.json").read_text())["report"]["parts"]
    assert f"{100 * figures[0]['accuracy']:.2f} ± " in trained.stdout
    assert "cannot supply" in hardshot("evaluate", model, data, "--ways", 5).stderr


@pytest.mark.parametrize(
    ("arguments", "settings", "reason"),
    [
        (
            ["predict", SAMPLES / "easy.zip"],
            {"url": f"http://127.0.0.1:{free_port()}"},
            "hardshot serve",
        ),
        (["serve", "--port", 0], {"max_queries": "many"}, "HARDSHOT_MAX_QUERIES"),
        (["serve", "--port", 0], {"device": "cuda"}, "no usable GPU"),
        (["serve", "--port", 0], {"blob_url": "ftp://files"}, "HARDSHOT_BLOB_URL"),
        (["api", "--port", 0], {}, "HARDSHOT_BROKER_URL"),
        (["migrate"], {"database_url": "mysql://db"}, "postgresql://"),
        (["migrate"], {"database_url": f"postgres://u:secret@127.0.0.1:{free_port()}/d"}, "u:***@"),
        (["evaluate", "nowhere", "."], {}, "conv4-protonet"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, settings, reason, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = hardshot(*arguments, **settings)
    assert (run.returncode, run.stderr[:7]) == (1, "Error: ")
    assert reason in run.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in hardshot("serve", "--port", port).stderr
