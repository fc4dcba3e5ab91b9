"""What the tests of retraining share."""

import uuid

from harness.images import class_files, zipped
from harness.processes import MODEL, until

JOBS = "/v1/admin/training-jobs"
DATASET = "patterns"
NAME = "tiles"
BETTER = {"name": NAME, "version": 1}
WORSE = {"name": NAME, "version": 2}
DESCENDANT = {"name": "descendant", "version": 1}
_NO_LEARNING = {"epochs": 1, "steps_per_epoch": 1, "learning_rate": 1e-9, "strategy": "baseline"}


def new_name():
    """One that sorts after the shipped models'."""
    return f"test-{uuid.uuid4().hex[:8]}"


def upload_dataset(http, files, name, split=None):
    params = {"name": name} | ({"split": split} if split else {})
    headers = {"Content-Type": "application/zip"}
    return http.post("/v1/admin/datasets", params=params, content=zipped(files), headers=headers)


def new_dataset(http, classes=20, images=12, seed=0):
    response = upload_dataset(http, class_files(classes, images, seed), new_name())
    assert response.status_code == 201, response.text
    return response.json()["name"]


def ask(http, dataset, **fields):
    short = {"name": new_name(), "base_model": MODEL, "epochs": 2, "steps_per_epoch": 3}
    return http.post(JOBS, json=short | {"dataset": dataset} | fields)


def start(http, dataset, **fields):
    response = ask(http, dataset, **fields)
    assert response.status_code == 201, response.text
    return response.headers["location"]


def ended(http, url):
    def over():
        job = http.get(url).json()
        return job["status"] not in ("queued", "running") and job

    return until(over, 300, pause=0.1)


def trained(http, dataset, **fields):
    job = ended(http, start(http, dataset, **fields))
    assert job["status"] == "succeeded", job["error"]
    return job


def promote(http, model, **body):
    return http.post(
        f"/v1/admin/models/{model['name']}/versions/{model['version']}/promote", json=body
    )


def retrain(http):
    """Leave three versions: BETTER than its base, and promoted; WORSE than that, because it is a
    random network; and that one's DESCENDANT."""
    assert upload_dataset(http, class_files(20, 12), DATASET).status_code == 201
    trained(http, DATASET, name=NAME, epochs=2, steps_per_epoch=8, strategy="baseline")
    assert promote(http, BETTER).status_code == 200
    untrained = {"base_model": None, "backbone": "conv4", "image_size": 16}
    trained(http, DATASET, name=NAME, **untrained, **_NO_LEARNING)
    trained(http, DATASET, name=DESCENDANT["name"], base_model=f"{NAME}@2", **_NO_LEARNING)


def job_that_made(http, model):
    (job,) = [job for job in http.get(JOBS).json()["items"] if job["model"] == model]
    return http.get(f"{JOBS}/{job['id']}").json()
