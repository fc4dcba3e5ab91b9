"""A program that was written against a release keeps working: the surface may only grow.

At a release, add what is new to the snapshot:

    pytest tests/compatibility/test_public_surface.py --record-surface
"""

from pathlib import Path

import pytest
import torch

import hardshot.client
import hardshot_models
from hardshot.cli import app
from hardshot_models import Predictor, build_head, evaluate, get_recipe, load_model, open_dataset
from tests.compatibility.surface import (
    broken_promises,
    class_facts,
    cli_facts,
    http_facts,
    metric_facts,
    setting_facts,
    signature_facts,
    value_facts,
)

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
KEY = "the-key-of-the-surface-tests"
MODEL = "conv4-r2d2"


@pytest.fixture
def of_service(start_service, tmp_path):
    # The API alone starts quickly, and needs its broker only once it has a job.
    broker_url = f"redis+socket://{tmp_path}/no-broker"
    with start_service("api", tmp_path, admin_key=KEY, broker_url=broker_url) as client_for:
        http = client_for(KEY)
        return {
            *http_facts(http.get("/openapi.json").json()),
            *metric_facts(http.get("/metrics").text),
        }


@pytest.fixture
def of_settings(settings_class, find_cache_folder, monkeypatch, tmp_path):
    facts = set(setting_facts(settings_class))
    monkeypatch.setenv("HARDSHOT_CACHE_DIR", str(tmp_path))
    if find_cache_folder() == tmp_path:
        facts.add("settings > HARDSHOT_CACHE_DIR: accepts string")
    return facts


@pytest.fixture
def of_client():
    facts = set(signature_facts("client Fix()", hardshot.client.Fix))
    for name in hardshot.client.__all__:
        member = getattr(hardshot.client, name)
        describe = class_facts if isinstance(member, type) else signature_facts
        facts.update(describe(f"client {name}", member))
    with hardshot.client.Client("http://127.0.0.1", KEY) as client:  # It sends no request.
        instances = {"Client": client, "HardshotError": hardshot.client.HardshotError("a", "b")}
    for name in ("classifiers", "webhooks"):
        facts.update(class_facts(f"client Client.{name}", type(getattr(client, name)), made=False))
    for name, instance in instances.items():
        facts.update(f"client {name} > {each}: exists" for each in vars(instance) if each[0] != "_")
    return facts


@pytest.fixture
def of_library(choices):
    facts = {f"choice of {kind}: accepts {name}" for kind in choices for name in choices[kind]}
    callables = {"Predictor.load": Predictor.load, "Predictor.predict": Predictor.predict}
    callables["Predictor.fit"] = Predictor.fit
    for name in ("predict", "assess", "explain", "save", "load"):
        callables[f"FittedClassifier.{name}"] = getattr(hardshot_models.FittedClassifier, name)
    callables["build_head().forward"] = build_head("protonet").forward
    for name in dir(hardshot_models):
        facts.add(f"library {name}: exists")
        if not isinstance(member := getattr(hardshot_models, name), type):
            callables[name] = member
    for name, function in callables.items():
        facts.update(signature_facts(f"library {name}", function))
    for name, module in {"load_model": load_model(MODEL), "build_head": build_head("r2d2")}.items():
        if isinstance(module, torch.nn.Module):
            facts.add(f"returned by {name}: is a torch.nn.Module")
    return facts


@pytest.fixture
def of_returned_values(episode, tmp_path):
    support, query, _ = episode
    for label in range(6):
        (folder := tmp_path / "classes" / str(label)).mkdir(parents=True)
        for n, image in enumerate(support["trouser"]):
            (folder / f"{n}.png").write_bytes(image)
    dataset = open_dataset(tmp_path / "classes")
    returned = {
        "Predictor.predict": Predictor.load(MODEL, "cpu").predict(*episode),
        "Predictor.card and train": Predictor.load("dinov2-r2d2", "cpu").card,
        "evaluate": evaluate(load_model(MODEL), [dataset], shots=[1], episodes=5),
        "get_recipe": get_recipe("finetune"),
        "load_image": hardshot_models.load_image(query[0], 16),
        "open_dataset": dataset,
    }
    return {
        fact for name in returned for fact in value_facts(f"returned by {name}", returned[name])
    }


@pytest.fixture
def today(of_service, of_settings, of_client, of_library, of_returned_values):
    return (
        of_service | of_settings | of_client | of_library | of_returned_values | {*cli_facts(app)}
    )


def test_the_public_surface_has_not_shrunk(today, pytestconfig):
    released = set(SNAPSHOT.read_text("utf-8").splitlines())
    broken = broken_promises(released, today)
    assert not broken, "\n".join(broken)
    if pytestconfig.getoption("record_surface", default=False):
        SNAPSHOT.write_text("".join(f"{fact}\n" for fact in sorted(today)), "utf-8", newline="\n")
    else:
        assert released, "The snapshot is empty."


def changes_to_a_function(new):
    old = set(signature_facts("f", lambda a, b=1, *, c=2: None))
    return broken_promises(old, set(signature_facts("f", new)))


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        (lambda a, b=1: None, "lost: f > c: by keyword"),
        (lambda a, b=3, *, c=2: None, "lost: f > b: defaults to 1"),
        (lambda a, d=0, b=1, *, c=2: None, "lost: f > b: at position 1"),
        (lambda a, b=1, *, c=2, d: None, "new: f > d: required"),
    ],
    ids=["removed", "another default", "another position", "newly required"],
)
def test_a_change_that_breaks_a_caller_is_noticed(new, complaint):
    assert complaint in changes_to_a_function(new)


def test_a_function_may_gain_optional_parameters_and_defaults():
    assert changes_to_a_function(lambda a=0, b=1, c=2, d=3, *, e=4: None) == []


def route(component="Thing", required=(), **fields):
    """The facts of a route that takes and returns an object with these fields."""
    properties = {name: {"type": kind} for name, kind in fields.items()}
    schemas = {component: {"type": "object", "properties": properties, "required": required}}
    body = {"content": {"json": {"schema": {"$ref": f"#/schemas/{component}"}}}}
    operation = {"requestBody": body, "responses": {"200": body}}
    return set(http_facts({"paths": {"/a": {"post": operation}}, "schemas": schemas}))


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        (route(), "lost: http POST /a > 200 > json > x: is string"),
        (route(x="number"), "lost: http POST /a > body > json > x: accepts string"),
        (route(x="string", required=["x"]), "new: http POST /a > body > json > x: required"),
    ],
    ids=["removed", "another type", "newly required"],
)
def test_a_change_that_breaks_an_http_client_is_noticed(new, complaint):
    assert complaint in broken_promises(route(x="string"), new)


def test_a_route_may_gain_fields_and_rename_its_components():
    assert broken_promises(route(x="string"), route("Renamed", x="string", y="number")) == []


def test_a_new_route_may_have_required_fields():
    assert broken_promises(set(), route(x="string", required=["x"])) == []
