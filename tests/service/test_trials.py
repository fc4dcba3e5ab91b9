"""Trying a stronger encoder on a hard episode's own images, before advising it."""

import json
import shutil

import numpy as np
import pytest

from hardshot.actions.models.registry import add_model
from hardshot.errors import ServiceError
from hardshot.jobs import lifecycle
from hardshot.settings import Settings
from hardshot_models import open_dataset
from hardshot_models.spec.card import CARD_FILE, FIELD
from hardshot_models.spec.errors import EncoderUnavailableError
from hardshot_worker.tasks import trial
from hardshot_worker.tasks.predictors import Predictors
from harness.images import encode, write_classes
from harness.processes import upload
from tests.models.encoders import VIT, save_encoder
from tests.models.test_devices import train_briefly
from tests.service.in_process import Service

pytestmark = pytest.mark.slow


def colours(seed):
    """Eight classes, which an encoder of two dimensions cannot tell apart."""
    rng, corners = np.random.default_rng(seed), np.indices((2, 2, 2)).reshape(3, -1).T
    return {
        f"{'query' if n else 'support'}/{way}/{n}.png": encode(
            (230 * corner + rng.integers(25, size=(32, 32, 3))).astype(np.uint8)
        )
        for way, corner in enumerate(corners)
        for n in range(4)
    }


def add_trained(service, name, width, claimed):
    """Its card reports this accuracy on `field`, and nothing in any domain."""
    folder, encoder = service.folder / name, service.folder / f"{name}-encoder"
    save_encoder(encoder, config=VIT | {"hidden_size": width})
    dataset = open_dataset(write_classes(service.folder / "patterns", 20, 24))
    model = {"backbone": "pretrained", "learner": "protonet", "encoder": str(encoder)}
    card = train_briefly("cpu", dataset, folder, "baseline", model).model_dump(mode="json")
    card["report"] = {FIELD: [each | {"accuracy": claimed} for each in card["report"]["patterns"]]}
    (folder / CARD_FILE).write_text(json.dumps(card))
    add_model(service.backend(), name, folder)


def advice(service, seed, model="weak"):
    episode = upload(service.http(), colours(seed), model=model).json()
    return [each for each in episode["result"]["findings"] if each["kind"] == "better_model"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """With `strong`, which has been used once, and before that what `weak` was told."""
    with Service(tmp_path_factory.mktemp("trials"), runtime="torch-float32") as service:
        service.listen_in_process()
        add_trained(service, "weak", 2, 0.5)
        add_trained(service, "strong", 16, 0.6)
        service.before = advice(service, 0)
        assert advice(service, 1, "strong") == []
        yield service


def test_a_model_is_tried_only_once_the_service_has_used_it(site):
    (finding,) = advice(site, 2)
    assert (site.before, finding["fix"]["model"]) == ([], "strong")
    assert "Tried on 24 of your labelled queries, it got 24 right" in finding["message"]


def test_a_model_whose_encoder_is_not_on_this_machine_is_not_tried(site):
    moved = shutil.move(site.folder / "strong-encoder", site.folder / "elsewhere")
    try:
        assert advice(site, 3) == []
    finally:
        shutil.move(moved, site.folder / "strong-encoder")


@pytest.mark.parametrize("looks", [0, 1], ids=["before", "during"])
def test_a_trial_keeps_no_other_job_waiting(site, monkeypatch, looks):
    answers = iter([False] * looks)
    monkeypatch.setattr(lifecycle, "others_wait", lambda *_: next(answers, True))
    assert advice(site, 4 + looks) == []


def test_a_setting_turns_trials_off(site, monkeypatch):
    monkeypatch.setattr(Settings, "try_other_models", property(lambda _: False), raising=False)
    assert advice(site, 9) == []


def test_a_trial_that_fails_costs_the_episode_only_the_advice(site, monkeypatch):
    def fail(*_, **__):
        raise EncoderUnavailableError("It is damaged.")

    monkeypatch.setattr(trial, "embed_images", fail)
    assert advice(site, 6) == []


def test_a_damaged_model_is_not_tried_and_fails_no_episode(site, monkeypatch):
    def damaged(*_):
        raise ServiceError("storage_damaged", "Its weights are lost.")

    monkeypatch.setattr(Predictors, "named", damaged)
    assert advice(site, 20) == []
