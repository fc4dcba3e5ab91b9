"""Careful users. Each notes what the service acknowledged, and audits it once the faults end."""

import contextlib
import functools
import itertools
import json
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import httpx

from benchmarks.soak.services import Service
from hardshot.storage.blobs import content_key
from hardshot_models import Predictor
from harness.images import class_files, pattern, tiny_episode, zipped
from harness.processes import ADMIN_KEY, MODEL, until
from harness.receiver import Receiver

Audit = Iterator[tuple[bool, str]]
PATIENCE_SECONDS = 900
PAUSE_SECONDS = 0.5
TOLERANCE = 1e-3
DELETE_EVERY = 4
CLASSES = 3
ZIP, WAIT = {"Content-Type": "application/zip"}, {"Prefer": "wait=10"}
NAMED_FAILURES = ("storage_damaged", "worker_crashed")


class User:
    def __init__(self, service: Service, key: str) -> None:
        self._service, self._http = service, service.deployment.http(key)
        self._rng = random.Random(key)

    def send(self, method: str, path: str, *, also: int = 0, **options: Any) -> Any:
        """The same request again, until it is acknowledged. Damage is an answer too."""

        def answered() -> httpx.Response | None:
            url = f"http://127.0.0.1:{self._rng.choice(self._service.ports)}{path}"
            with contextlib.suppress(httpx.TransportError):
                response = self._http.request(method, url, **options)
                return None if response.status_code == 503 else response
            return None

        answer = until(answered, PATIENCE_SECONDS, PAUSE_SECONDS)
        assert "json" in answer.headers.get("content-type", "json"), answer.text
        content = answer.json() if answer.content else {}
        is_named = content.get("code") == "storage_damaged" or answer.status_code == also
        assert answer.is_success or is_named, content
        return content

    def ended(self, path: str) -> Any:
        def state() -> Any:
            found = self.send("GET", path, headers=WAIT)
            return found["status"] not in ("queued", "running") and found

        return until(state, PATIENCE_SECONDS, PAUSE_SECONDS)


class Uploader(User):
    """Uploads episodes, revises an earlier one now and then, and deletes some."""

    def __init__(self, service: Service, number: int, receiver: Receiver) -> None:
        super().__init__(service, service.deployment.new_key(f"uploader-{number}"))
        self._number, self._receiver = number, receiver
        self._kept, self._deleted = dict[str, tuple[int, Any]](), dict[str, int]()
        self._failures = Counter[str]()
        self.send("POST", "/v1/webhooks", json={"url": f"{receiver.url}/200"})

    def work(self, stop: threading.Event) -> None:
        for count in itertools.count(1):
            if stop.wait(PAUSE_SECONDS):
                return
            seed, once = self._number * 10**4 + count, WAIT | {"Idempotency-Key": str(count)}
            if self._kept and count % DELETE_EVERY == 1:  # Another model reads its files again.
                parent, (seed, _) = self._rng.choice(list(self._kept.items()))
                changes = {"model": "conv4-protonet"}
                made = self.send(
                    "POST", f"/v1/episodes/{parent}/revisions", json=changes, headers=once
                )
            else:
                content = zipped(_files(seed))
                made = self.send(
                    "POST", f"/v1/episodes?model={MODEL}", content=content, headers=once | ZIP
                )
            if "id" not in made:
                self._failures[made["code"]] += 1
            elif "id" not in (episode := self.ended(f"/v1/episodes/{made['id']}")):
                self._failures[episode["code"]] += 1
            elif count % DELETE_EVERY:
                self._kept[episode["id"]] = seed, episode
            else:
                self.send("DELETE", f"/v1/episodes/{episode['id']}", also=404)
                self._deleted[episode["id"]] = seed

    def audit(self) -> Audit:
        kept = self._kept.items()
        self._failures.update(e["error"]["code"] for _, (_, e) in kept if e["error"])
        changed = sum(self.send("GET", f"/v1/episodes/{id_}") != e for id_, (_, e) in kept)
        wrong = sum(not _is_right(*each) for _, each in kept if each[1]["result"])
        yield (
            bool(kept) and not changed + wrong and set(self._failures) <= set(NAMED_FAILURES),
            f"Of {len(kept)} episodes, {changed} are lost or changed, and {wrong} differ from the "
            f"library's. Named failures: {dict(self._failures)}",
        )

        def left() -> set[str]:
            contents = (each for seed in self._deleted.values() for each in _files(seed).values())
            return self._service.deployment.stored_files() & set(map(content_key, contents))

        def unheard() -> set[str]:
            events = (json.loads(each.body)["data"]["id"] for each in self._receiver.requests)
            return {*self._kept, *self._deleted}.difference(events)

        deadline = time.monotonic() + PATIENCE_SECONDS / 3
        while (left() or unheard()) and time.monotonic() < deadline:
            time.sleep(1)
        yield not left(), f"{len(left())} files of {len(self._deleted)} deleted episodes are left"
        yield not unheard(), f"{len(unheard())} episodes' webhooks never came"


class Line(User):
    """Predicts with a classifier, and labels some of its predictions."""

    URL = "/v1/classifiers/line"

    def __init__(self, service: Service) -> None:
        super().__init__(service, service.deployment.new_key("line"))
        files = {f"support/{name}": each for name, each in class_files(CLASSES, 4, 5000).items()}
        self.send(
            "POST", f"/v1/classifiers?name=line&model={MODEL}", content=zipped(files), headers=ZIP
        )
        self._first = Counter(self.ended(self.URL)["labels"])
        self._said, self._labels = dict[str, str](), dict[str, str]()
        self._probes = defaultdict[int, list[float]](list)

    def work(self, stop: threading.Event) -> None:
        for count in itertools.count():
            if stop.wait(PAUSE_SECONDS):
                return
            image = pattern(count % CLASSES, 10**9 + count)
            answer = self.send("POST", f"{self.URL}/predict", content=image)
            probe = self.send("POST", f"{self.URL}/predict?store=false", content=pattern(0, 1))
            if "id" not in answer or "version" not in probe:
                continue
            self._said[answer["id"]] = answer["label"]
            self._probes[probe["version"]].append(probe["probabilities"]["class00"])
            if count % 5 == 0:
                label, url = (
                    f"class{count % CLASSES:02d}",
                    f"{self.URL}/samples/{answer['id']}/label",
                )
                self.send("PUT", url, json={"label": label})
                self._labels[answer["id"]] = label

    def audit(self) -> Audit:
        self.send("PATCH", self.URL, json={})  # Which tries again after a failure.
        until(lambda: not self.send("GET", self.URL, headers=WAIT)["learning"], PATIENCE_SECONDS)
        samples = {
            id_: self.send("GET", f"{self.URL}/samples/{id_}", also=404) for id_ in self._said
        }
        lost = sum(
            (each.get("label"), each.get("true_label")) != (self._said[id_], self._labels.get(id_))
            for id_, each in samples.items()
        )
        learned = Counter(self.send("GET", f"{self.URL}/versions")["items"][0]["labels"])
        unlearned = (self._first + Counter(self._labels.values()) - learned).total()
        unsteady = sum(max(each) - min(each) > TOLERANCE for each in self._probes.values())
        yield (
            bool(self._labels) and not lost + unlearned + unsteady,
            f"Of {len(samples)} predictions, {lost} are lost or changed. Of {len(self._labels)} "
            f"labels, {unlearned} are not learned. Of {len(self._probes)} versions, {unsteady} "
            "gave one image two answers",
        )


class Admin(User):
    """Has a model retrained."""

    def __init__(self, service: Service) -> None:
        super().__init__(service, ADMIN_KEY)
        content = zipped(class_files(20, 12, 6000))
        self.send("POST", "/v1/admin/datasets?name=patterns", content=content, headers=ZIP)
        wanted = {"name": "own", "dataset": "patterns", "base_model": MODEL}
        job = self.send(
            "POST", "/v1/admin/training-jobs", json=wanted | {"epochs": 20, "steps_per_epoch": 3}
        )
        self._url, self._failures = f"/v1/admin/training-jobs/{job['id']}", Counter[str]()

    def work(self, stop: threading.Event) -> None:
        while not stop.wait(PAUSE_SECONDS * 20):
            self._resume_if_failed()

    def audit(self) -> Audit:
        self._resume_if_failed()
        job, content = self.ended(self._url), zipped(_files(0))
        made = self.send("POST", "/v1/episodes?model=own@1", content=content, headers=ZIP)
        status = self.ended(f"/v1/episodes/{made['id']}")["status"]
        yield (
            job["status"] == status == "succeeded" and set(self._failures) <= set(NAMED_FAILURES),
            f"The retraining {job['status']}, and so did an episode with its model. It was "
            f"resumed after: {dict(self._failures)}",
        )

    def _resume_if_failed(self) -> None:
        if error := self.send("GET", self._url)["error"]:
            self._failures[error["code"]] += 1
            self.send("POST", f"{self._url}/resume", also=409)


def _files(seed: int) -> dict[str, bytes]:
    return tiny_episode(seed, shots=3, queries=3)


def _is_right(seed: int, episode: Any) -> bool:
    files, support = _files(seed), defaultdict[str, list[bytes]](list)
    for name in sorted(name for name in files if name.startswith("support")):
        support[name.split("/")[1]].append(files[name])
    classifier = _predictor(episode["model"]["name"]).fit(support)
    predictions = episode["result"]["predictions"]
    return len(predictions) == len(files) // 2 and all(
        abs(
            classifier.predict(files[each["file"]]).probabilities["cat"]
            - each["probabilities"]["cat"]
        )
        < TOLERANCE
        for each in predictions
    )


_predictor = functools.cache(Predictor.load)
