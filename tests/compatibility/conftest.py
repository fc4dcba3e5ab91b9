"""What the tests of stored data and stored outputs share."""

import contextlib
import io
import os
import zipfile
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from hardshot.cli.demo import SAMPLES
from hardshot_models.spec.card import shipped_models
from harness.processes import Deployment
from harness.servers import PostgreSQL
from tests.service.shortcuts import sitecustomize


def pytest_itemcollected(item):
    if "dinov2" in item.name or "siglip2" in item.name:
        item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption(
        "--record-outputs",
        action="store_true",
        help="Store the outputs of each shipped model that has none.",
    )
    parser.addoption(
        "--record-openapi",
        action="store_true",
        help="Rewrite docs/openapi.json.",
    )


@pytest.fixture(scope="session")
def shipped_model_names():
    return list(shipped_models())


@pytest.fixture(scope="session")
def episode():
    """Support images, queries and true labels, from the shipped Fashion-MNIST sample.

    The last support image of `trouser` is a sneaker. The last two queries are a pullover in
    colour, so that the order of the channels matters, and an unlabelled bag, which has no class.

    Only one class has several support images. Cross-validation folds take one image from each such
    class in the order of their embeddings' bytes, so with two the outcome depends on rounding.
    """
    images = {}
    with zipfile.ZipFile(SAMPLES / "easy.zip") as archive:
        for name in sorted(archive.namelist()):
            images.setdefault(name.split("/")[1], []).append(archive.read(name))
    classes = ["pullover", "sneaker", "trouser"]
    support = {name: images[name][:1] for name in classes}
    support["trouser"] = [*images["trouser"][:5], images["sneaker"][4]]
    grey = Image.open(io.BytesIO(images["pullover"][6])).convert("L")
    ImageOps.colorize(grey, "navy", "orange").save(coloured := io.BytesIO(), "PNG")
    query = [*(images[name][5] for name in classes), coloured.getvalue(), images["bag"][0]]
    return support, query, [*classes, "pullover", None]


@pytest.fixture(scope="session")
def start_service():
    """A context manager that runs `hardshot serve` on a release's data folder, `folder / "data"`,
    with any further settings. It gives a function from a key to an HTTP client."""

    @contextlib.contextmanager
    def start(release, folder, **settings):
        with pytest.MonkeyPatch.context() as patch, Deployment(folder, **settings) as deployment:
            patch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent), prepend=os.pathsep)
            patch.setenv(sitecustomize.RELEASE_VARIABLE, release)
            deployment.listen("serve")
            yield deployment.http

    return start


@pytest.fixture(scope="module")
def empty_postgresql_database():
    """A function that makes a database and returns its URL."""
    with PostgreSQL() as server:
        yield server.new_database
