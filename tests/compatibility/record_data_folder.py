"""Have the installed release write a small data folder, and store it with that release's answers.

    python -m tests.compatibility.record_data_folder RELEASE URL_OF_AN_EMPTY_POSTGRESQL_DATABASE

It needs `pg_dump`, and writes `data_folders/RELEASE.tar.xz`. For each database the archive holds
the data folder, and a `record.json` of keys and answers. Files that are identical to a shipped
model's are left out, and put back by `unpack`. Once such a file is no longer shipped, it moves to
`data_folders/shipped`.
"""

import contextlib
import functools
import hashlib
import io
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import httpx
import numpy as np
import psycopg
from PIL import Image

import hardshot_models
from hardshot_models import Predictor
from harness.images import part

ARCHIVES = Path(__file__).parent / "data_folders"
DATABASES = ("sqlite", "postgresql")
JOBS = "/v1/admin/training-jobs"
CLASSIFIER = "/v1/classifiers/line"
INSPECTOR = "/v1/classifiers/press"
SHIPPED_MODEL = "conv4-r2d2"
SIMULATED_EPISODES = 30
PATIENCE_SECONDS = 900
SCRUB_HOST_NAMES = "UPDATE jobs SET worker = 'worker' WHERE worker IS NOT NULL; DELETE FROM workers"


def record(release, postgresql_url):
    archive = ARCHIVES / f"{release}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists. What a release wrote is never recorded again.")
    with tempfile.TemporaryDirectory() as scratch:
        files = {}
        for database, url in zip(DATABASES, ("", postgresql_url), strict=True):
            written = _record_on(Path(scratch) / database, url)
            files |= {f"{database}/{name}": content for name, content in written.items()}
    for name, content in files.items():
        for private in (scratch, sys.prefix, f"{socket.gethostname()}:"):
            assert private.encode() not in content, f"{name} mentions {private}"
    # Files of one size are put side by side, so that compression finds what the two folders share.
    with tarfile.open(archive, "w:xz") as tar:
        for name, content in sorted(files.items(), key=lambda file: (len(file[1]), file[0])):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def unpack(archive, database, folder):
    """Write one database's half of an archive into `folder`, and return its record."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name.startswith(f"{database}/"):
                _write(folder / member.name.split("/", 1)[1], tar.extractfile(member).read())
    recorded, available = json.loads((folder / "record.json").read_bytes()), _model_files()
    for name, sha256 in recorded["shipped_files"].items():
        assert sha256 in available, (
            f"The model file {sha256} is no longer shipped, and {archive.name} needs it. "
            f"Copy it from that release into {ARCHIVES}."
        )
        _write(folder / name, available[sha256].read_bytes())
    return recorded


def answer(response):
    """A response as JSON. An image is given by its hash."""
    kind = response.headers["content-type"].split(";")[0]
    if kind.startswith("image/"):
        body = hashlib.sha256(response.content).hexdigest()
    else:
        body = response.json() if kind.endswith("json") else response.text
    return {"status": response.status_code, "content_type": kind, "body": body}


def post_zip(http, route, content, **params):
    headers = {"Content-Type": "application/zip"}
    return _checked(http.post(route, params=params, content=content, headers=headers))


def poll(http, route):
    """Yield each state of an episode or a training job, up to the one in which it has ended."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (state := _checked(http.get(route)))["status"] in ("queued", "running"):
        yield state
        assert time.monotonic() < deadline, f"{route} never ended"
        time.sleep(0.1)
    yield state


def ended(http, route):
    *_, last = poll(http, route)
    return last


def _record_on(folder, database_url):
    data, keys = folder / "data", {}
    settings = {"DATA_DIR": data, "DATABASE_URL": database_url}
    with _running("serve", folder, keys, settings) as http:
        keys["admin"] = (data / "admin-key").read_text().strip()
        training = _fill(http, keys)
        _fill_classifier(http, keys)
        _fill_inspection(http("bob"))
        answers = _read_everything(http)

    # The two episodes that a later release computes again have a single class with several support
    # images. With more, the cross-validation folds would depend on how the processor rounds.
    # The API alone has no worker, so what it accepts stays in the queue.
    alone = {"ADMIN_KEY": keys["admin"], "BROKER_URL": f"redis+socket://{folder}/no-broker"}
    with _running("api", folder, keys, settings | alone) as http:
        upload = _episode(seed=4, shots=(3, 1))
        waiting = post_zip(http("carol"), "/v1/episodes", upload, model=SHIPPED_MODEL)
        assert waiting["status"] == "queued"

    files, shipped_files = _copy(folder, database_url)

    # What the release does next with the folder is what a later release must do too.
    files["fresh.zip"], files["frame.png"] = _episode(seed=5, shots=(4, 1)), _image(0, seed=800)
    with _running("serve", folder, keys, settings) as http:
        waiting = ended(http("carol"), f"/v1/episodes/{waiting['id']}")
        fresh = post_zip(http("carol"), "/v1/episodes", files["fresh.zip"])
        fresh = ended(http("carol"), f"/v1/episodes/{fresh['id']}")
        assert waiting["status"] == fresh["status"] == "succeeded"
        frame = _checked(http("camera").post(f"{CLASSIFIER}/predict", content=files["frame.png"]))
        files["part.png"] = part(100, "stain")
        inspected = _checked(http("bob").post(f"{INSPECTOR}/predict", content=files["part.png"]))
    support = {"cat": [_image(0, 900 + n) for n in range(3)], "dog": [_image(1, 900)]}
    saved = Predictor.load(SHIPPED_MODEL, "cpu").fit(support)
    saved.save(folder / "saved.safetensors")
    files["saved.safetensors"] = (folder / "saved.safetensors").read_bytes()
    recorded = {"keys": keys, "answers": answers, "waiting": waiting, "fresh": fresh}
    recorded |= {"frame": frame, "saved": saved.predict(files["frame.png"]).probabilities}
    recorded |= {"part": inspected}
    recorded |= training | {"shipped_files": shipped_files}
    return files | {"record.json": json.dumps(recorded, indent=1).encode()}


def _fill(http, keys):
    """Use the service as its users would. Returns the two training jobs."""
    admin = http("admin")
    users = {"alice": "alice", "alice-2": "alice", "bob": "bob", "carol": "carol", "revoked": "bob"}
    for name, user in users.items():
        made = _checked(admin.post("/v1/admin/keys", json={"user": user}))
        keys[name] = made["key"]
    admin.delete(f"/v1/admin/keys/{made['id']}").raise_for_status()

    def evaluated(user, content, **params):
        episode = post_zip(http(user), "/v1/episodes", content, **{"model": SHIPPED_MODEL} | params)
        return ended(http(user), f"/v1/episodes/{episode['id']}")

    first = evaluated("alice", _episode(seed=1, extra={"notes.txt": b"Skipped."}), name="données")
    changes = {"move_to_support": ["query/cat/2.png"], "labels": {"query/dog/2.png": None}}
    revision = _checked(http("alice").post(f"/v1/episodes/{first['id']}/revisions", json=changes))
    assert ended(http("alice"), f"/v1/episodes/{revision['id']}")["status"] == "succeeded"
    truncated = {"query/cat/cut.png": _image(0, seed=99)[:-300]}
    assert evaluated("bob", _episode(seed=2, extra=truncated))["status"] == "failed"

    classes = enumerate(["train"] * 3 + ["val"] * 2 + ["test"] * 2)
    images = {f"{split}/c{c}/{n}.png": _image(c, n) for c, split in classes for n in range(6)}
    post_zip(admin, "/v1/admin/datasets", _zipped(images), name="patterns")
    request = {"dataset": "patterns", "base_model": SHIPPED_MODEL, "shots": 1}
    request |= {"epochs": 2, "steps_per_epoch": 20, "learning_rate": 0.001}
    job = _checked(admin.post(JOBS, json=request | {"name": "retrained"}))
    unbroken = ended(admin, f"{JOBS}/{job['id']}")
    assert unbroken["status"] == "succeeded", unbroken["error"]
    promotion = {"default": True, "force": True}
    _checked(admin.post("/v1/admin/models/retrained/versions/1/promote", json=promotion))
    assert evaluated("bob", _episode(seed=3), model="retrained")["status"] == "succeeded"

    # The same job again, cancelled once its first trained epoch is in a checkpoint.
    job = _checked(admin.post(JOBS, json=request | {"name": "interrupted"}))
    while len(job["curves"]) < 2:
        assert job["status"] in ("queued", "running"), job["error"]
        time.sleep(0.01)
        job = _checked(admin.get(f"{JOBS}/{job['id']}"))
    cancelled = _checked(admin.post(f"{JOBS}/{job['id']}/cancel"))
    assert len(cancelled["curves"]) == 2, "The job was cancelled too late. Record again."
    return {"unbroken": unbroken, "cancelled": cancelled}


def _fill_classifier(http, keys):
    """A shared classifier with a key, samples, a test set and three versions; and a webhook."""
    alice = http("alice")

    def learned(response):
        _checked(response)
        _wait_until_assessed(alice, CLASSIFIER)

    headers, params = {"Content-Type": "application/zip"}, {"name": "line", "model": SHIPPED_MODEL}
    # As in the episodes that are computed again, only one class has several labels.
    files = {f"support/cat/{n}.png": _image(0, 600 + n) for n in range(3)}
    files |= {"support/dog/0.png": _image(1, 600), "query/0.png": _image(1, 601)}
    files |= {"test/cat/0.png": _image(0, 650), "test/dog/0.png": _image(1, 650)}
    upload = _zipped(files)
    learned(alice.post("/v1/classifiers", params=params, content=upload, headers=headers))
    keys["camera"] = _checked(alice.post(f"{CLASSIFIER}/keys"))["key"]
    _checked(alice.put(f"{CLASSIFIER}/members/bob", json={"role": "label"}))
    frame = _checked(http("camera").post(f"{CLASSIFIER}/predict", content=_image(0, seed=700)))
    learned(http("bob").put(f"{CLASSIFIER}/samples/{frame['id']}/label", json={"label": "cat"}))
    learned(alice.patch(f"{CLASSIFIER}/classes", json={"rename": {"cat": "chat tigré"}}))
    # She starts no training job, so nothing is ever sent.
    webhook = {"url": "https://example.com/hook", "events": ["training.finished"]}
    _checked(alice.post("/v1/webhooks", json=webhook))


def _fill_inspection(bob):
    """An episode and a classifier with a normal class, a region and a confirmed part."""
    files = {f"support/good/{n}.png": part(n) for n in range(5)}
    files |= {"support/stain/0.png": part(30, "stain"), "query/0.png": part(31, "hole")}
    params = {"name": "press", "model": SHIPPED_MODEL, "normal": "good", "false_alarms": 0.1}
    params |= {"region": "0,0,0.9,1", "effort": "standard"}
    episode = post_zip(bob, "/v1/episodes", _zipped(files), **params)
    assert ended(bob, f"/v1/episodes/{episode['id']}")["status"] == "succeeded"
    post_zip(bob, "/v1/classifiers", _zipped(files), **params)
    _wait_until_assessed(bob, INSPECTOR)
    samples = _checked(bob.get(f"{INSPECTOR}/samples"))["items"]
    good = next(each["id"] for each in samples if each["true_label"] == "good")
    _checked(bob.patch(INSPECTOR, json={"confirm": [good]}))
    _wait_until_assessed(bob, INSPECTOR)


def _wait_until_assessed(http, route):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (
        (now := _checked(http.get(route, headers={"Prefer": "wait=50"})))["learning"]
        or not now["version"]
        or (now["assessed_version"] != now["version"])
    ):
        assert time.monotonic() < deadline, now
        time.sleep(0.1)


def _read_everything(http):
    answers = []

    def read(key, route):
        answers.append({"key": key, "route": route} | answer(http(key).get(route)))
        return answers[-1]["body"]

    for user in ("alice", "bob"):
        for episode in read(user, "/v1/episodes")["items"]:
            route = f"/v1/episodes/{episode['id']}"
            read(user, route)
            images = read(user, f"{route}/images")["items"]
            if episode["status"] == "succeeded":
                read(user, f"{route}/predictions.csv")
                for image in images:
                    read(user, image["thumbnail_url"])
        read(user, "/v1/tasks")
    for route in ("", "/versions", "/members", "/keys", "/samples.csv", "/test"):
        read("alice", CLASSIFIER + route)
    for route in ("", "/versions", "/samples"):
        read("bob", INSPECTOR + route)
    for sample in read("bob", f"{CLASSIFIER}/samples")["items"]:
        http("bob").get(sample["thumbnail_url"])  # A camera frame's is made when first asked for.
        read("bob", sample["thumbnail_url"])
    read("alice", "/v1/webhooks")
    for route in ("/v1/models", "/v1/admin/keys", "/v1/admin/datasets"):
        read("admin", route)
    for job in read("admin", JOBS)["items"]:
        read("admin", f"{JOBS}/{job['id']}")
    return answers


def _copy(folder, database_url):
    """The files to store, and the hashes of those that the release ships."""
    files, shipped_files, shipped = {}, {}, _model_files()
    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute(SCRUB_HOST_NAMES)
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", database_url]
        dump = subprocess.run(command, check=True, capture_output=True).stdout
        # Only psql understands the lines that start with a backslash.
        files["dump.sql"] = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)
    else:
        with contextlib.closing(sqlite3.connect(folder / "data/hardshot.sqlite3")) as connection:
            connection.executescript(f"{SCRUB_HOST_NAMES}; VACUUM")
    for path in filter(Path.is_file, sorted((folder / "data").rglob("*"))):
        name, sha256 = path.relative_to(folder).as_posix(), _sha256(path)
        if sha256 in shipped:
            shipped_files[name] = sha256
        elif path.suffix != ".ballast":  # Random bytes that hold space, and are made again.
            files[name] = path.read_bytes()
    return files, shipped_files


@contextlib.contextmanager
def _running(command, folder, keys, settings):
    """Run `hardshot COMMAND`. Gives a function from a key's name to an HTTP client."""
    folder.mkdir(exist_ok=True)
    settings = settings | {"DEVICE": "cpu", "SIMULATED_EPISODES": SIMULATED_EPISODES}
    variables = {name: value for name, value in os.environ.items() if "HARDSHOT_" not in name}
    variables |= {f"HARDSHOT_{name}": str(value) for name, value in settings.items()}
    arguments = [sys.executable, "-m", "hardshot", command, "--port", "0"]
    with contextlib.ExitStack() as stack:
        output = stack.enter_context((log := folder / "log").open("wb"))
        process = subprocess.Popen(arguments, env=variables, stdout=output, stderr=output)
        stack.enter_context(process)
        stack.callback(process.terminate)
        while not (address := re.search(r"serving at (http://[\d.:]+\d)", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)

        @functools.cache
        def http(key):
            headers = {"Authorization": f"Bearer {keys[key]}"}
            options = {"timeout": PATIENCE_SECONDS, "trust_env": False}
            return stack.enter_context(
                httpx.Client(base_url=address[1], headers=headers, **options)
            )

        yield http


def _model_files():
    folders = (Path(hardshot_models.__file__).parent, ARCHIVES)
    return {_sha256(path): path for folder in folders for path in folder.rglob("*.safetensors")}


def _episode(seed, shots=(2, 2), extra=None):
    images = {
        f"{'support' if n < shots[kind] else 'query'}/{name}/{n}.png": _image(kind, 100 * seed + n)
        for kind, name in enumerate(("cat", "dog"))
        for n in range(shots[kind] + 2)
    }
    return _zipped(images | (extra or {}))


def _image(kind, seed):
    """The coloured blocks of class `kind`, under noise that `seed` chooses."""
    blocks = np.random.default_rng(kind).normal(0, 25, (4, 4, 3))
    noise = np.random.default_rng([kind, seed]).normal(0, 40, (16, 16, 3))
    pixels = (128 + np.kron(blocks, np.ones((4, 4, 1))) + noise).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def _zipped(files):
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return output.getvalue()


def _checked(response):
    assert response.is_success, response.text
    return response.json()


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    record(*sys.argv[1:])
