"""A classifier of made-up images, and what people and cameras do with it."""

import uuid

import numpy as np

from harness.images import encode, pattern, zipped
from harness.processes import MODEL
from tests.seeds import next_seed

WAIT = {"Prefer": "wait=60"}
KINDS = {"cat": 0, "dog": 1, "owl": 2}


def photo(name="cat"):
    """One that no other test has."""
    return pattern(KINDS[name], next_seed())


def plain(name, spread=0):
    """An image of a class that is easy to tell from the others. Without a `spread` of its blocks,
    only noise tells it from the rest of its class."""
    blocks = np.random.default_rng(list(name.encode())).uniform(30, 220, (4, 4, 3))
    noise = (own := np.random.default_rng(next_seed())).normal(0, 12, (16, 16, 3))
    blocks += own.normal(0, spread, blocks.shape)
    return encode((np.kron(blocks, np.ones((4, 4, 1))) + noise).clip(0, 255).astype(np.uint8))


def files(shots=3, queries=0, classes=("cat", "dog")):
    support = {f"support/{c}/{n}.png": photo(c) for c in classes for n in range(shots)}
    return support | {f"query/{c}{n}.png": photo(c) for c in classes for n in range(queries)}


def post_zip(http, url, content, headers=WAIT, **params):
    sent = {"Content-Type": "application/zip"} | headers
    return http.post(url, params=params, content=zipped(content), headers=sent)


class Line:
    def __init__(self, http, content=None, **params):
        params = {"model": MODEL, "name": uuid.uuid4().hex} | params
        response = post_zip(http, "/v1/classifiers", content or files(), **params)
        assert response.status_code == 201, response.text
        self.http, self.made = http, response.json()
        self.id, self.name, self.url = (
            self.made["id"],
            self.made["name"],
            response.headers["location"],
        )

    def get(self, path="", **params):
        return self.http.get(self.url + path, params=params, headers=WAIT).raise_for_status().json()

    def patch(self, path="", **body):
        return self.http.patch(self.url + path, json=body, headers=WAIT)

    def send(self, image, http=None, **params):
        headers = {"Content-Type": "image/png"}
        return (http or self.http).post(
            f"{self.url}/predict", content=image, headers=headers, params=params
        )

    def predict(self, image=None, **params):
        return self.send(image or photo(), **params).raise_for_status().json()

    def label(self, sample_id, label, http=None, headers=WAIT):
        url = f"{self.url}/samples/{sample_id}/label"
        return (http or self.http).put(url, json={"label": label}, headers=headers)

    def upload(self, content, http=None):
        return post_zip(http or self.http, f"{self.url}/samples", content)

    def frames(self, count, make=photo):
        """Sends a batch, and gives its samples."""
        batch = self.upload({f"{n:04d}.png": make() for n in range(count)}).json()
        assert batch["status"] == "succeeded", batch
        return self.samples(batch=batch["id"])

    def samples(self, **params):
        return self.get("/samples", limit=1000, **params)["items"]

    def share(self, service, role):
        """An HTTP client of a new member."""
        http = service.http(service.new_key(user := uuid.uuid4().hex))
        self.http.put(f"{self.url}/members/{user}", json={"role": role}).raise_for_status()
        http.user = user
        return http
