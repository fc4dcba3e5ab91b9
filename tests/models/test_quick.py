"""The `quick` stage: which tasks take it, what it spares, and what must still work."""

import copy
import io
import json
import zipfile
from collections import defaultdict
from dataclasses import replace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

from hardshot_models import FittedClassifier, ModelsError, Predictor
from hardshot_models.calibration import quick
from hardshot_models.calibration.assessor import Assessor
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.export import export_zip
from hardshot_models.heads.site_map import Adapters
from hardshot_models.task import Task
from tests.models.fusion import EASY, KINDS, QUERIES, chances, photos, support

PLAIN = [photo for kind in KINDS for photo in photos(kind, range(50, 53), EASY)]


@pytest.fixture
def model(tiny_fusion, monkeypatch):
    monkeypatch.setenv("HARDSHOT_RUNTIME", "torch-float32")
    return Predictor.load(tiny_fusion, "cpu")


@pytest.fixture
def embedded(monkeypatch):
    """By stage, how many images its encoder has embedded."""
    counts, batches = defaultdict(int), Encoder.batches

    def counting(encoder, images):
        for batch in batches(encoder, images):
            counts[encoder.stage] += len(batch)
            yield batch

    monkeypatch.setattr(Encoder, "batches", counting)
    return counts


def easy():
    return support(EASY, 8)


def test_only_the_doubtful_queries_of_an_easy_task_are_embedded_at_full_size(model, embedded):
    outcome = model.predict(easy(), QUERIES)
    assert 0 < (again := outcome.stages["standard"]) < len(QUERIES)
    assert embedded == {"quick": 24 + len(QUERIES), "standard": 24 + again}
    assert (outcome.first_stage, outcome.names) == ("quick", None)


def test_an_episode_without_doubts_embeds_nothing_at_full_size(model, embedded, monkeypatch):
    monkeypatch.setattr(quick, "_FAMILIAR", 1)
    assert model.predict(easy(), PLAIN).stages["quick"] == len(PLAIN)
    assert embedded.keys() == {"quick"}


def test_each_answer_is_that_of_its_stage_and_depends_on_no_other_query(model):
    classifier = model.fit(easy())
    fixed = {stage: model.fit(easy(), stage).predict(QUERIES) for stage in ("quick", "standard")}
    together = classifier.predict(QUERIES)
    for expected in (
        [fixed[each.stage][n] for n, each in enumerate(together)],
        [classifier.predict(each) for each in QUERIES],
    ):
        np.testing.assert_allclose(chances(together), chances(expected), atol=1e-9)
        for ours, theirs in zip(together, expected, strict=True):
            assert (ours.stage, ours.label_set) == (theirs.stage, theirs.label_set)
            assert ours.novelty == pytest.approx(theirs.novelty)


@pytest.mark.parametrize(("shots", "tried"), [(2, 0), (4, 12)])
def test_a_task_that_is_not_easy_is_answered_as_without_the_stage(model, embedded, shots, tried):
    outcome = model.predict(support(shots=shots), QUERIES)
    assert (outcome.first_stage, embedded["quick"]) == ("standard", tried)
    model.quick = None
    assert outcome.predictions == model.fit(support(shots=shots)).assess(QUERIES).predictions


def test_copies_of_two_examples_do_not_bring_a_task_to_the_stage(model):
    def padded(count):
        return {
            kind: [each + bytes(n) for each in images[:2] for n in range(count)]
            for kind, images in easy().items()
        }

    with mock.patch.object(Assessor, "good_enough", return_value=torch.tensor([True])):
        assert model.fit(easy()).stage.name == "quick"
        assert {model.fit(padded(count)).stage.name for count in (1, 3)} == {"standard"}


@pytest.mark.parametrize(("familiarity", "stage"), [(0, "quick"), (1, "standard")])
def test_a_task_that_a_site_map_knows_keeps_its_map(model, monkeypatch, familiarity, stage):
    standard = model.stages[0]
    model.stages[0] = replace(standard, site_assessor=copy.copy(standard.assessor))
    monkeypatch.setattr(Adapters, "familiarity", lambda *_: familiarity)
    assert model.predict(easy(), PLAIN).first_stage == stage
    assert model.fit(easy(), "quick").stage.name == "quick"


def test_the_effort_quick_needs_no_other_encoder_however_hard_the_task(model, embedded, tmp_path):
    classifier = model.fit(support(shots=1), "quick")
    assert classifier.assess(QUERIES).stages["quick"] == len(QUERIES)
    classifier.save(tmp_path / "pets.safetensors")
    classifier.state()
    assert embedded.keys() == {"quick"}


def test_a_fitted_classifier_no_longer_needs_its_supports_files(model, tmp_path):
    paths = {kind: [tmp_path / f"{kind}{n}.png" for n in range(8)] for kind in KINDS}
    for kind, images in easy().items():
        for path, image in zip(paths[kind], images, strict=True):
            path.write_bytes(image)
    classifier = model.fit(paths)
    for path in tmp_path.iterdir():
        path.unlink()
    assert {each.stage for each in classifier.predict(QUERIES)} == {"quick", "standard"}


def test_features_of_one_size_are_never_taken_for_those_of_the_other(model):
    classifier, large = model.fit(easy()), model.examples((q, "large", None) for q in QUERIES)
    np.testing.assert_allclose(*(chances(classifier.predict(each)) for each in (large, QUERIES)))
    with pytest.raises(ModelsError, match="query/0 was embedded for another stage"):
        classifier.predict(large[0].features)
    bare = [replace(each, source=None) for each in classifier.task.given]
    assert {each.stage for each in model.fit(Task(bare)).predict(QUERIES)} == {"quick"}
    with pytest.raises(ModelsError, match="'standard' needs the support's images themselves"):
        model.fit(Task(bare, effort="standard"))


@pytest.mark.parametrize("effort", ["auto", "quick"])
def test_a_file_and_a_state_give_the_same_answers(model, effort, tmp_path, monkeypatch):
    (fitted := model.fit(easy(), effort)).save(tmp_path / "pets.safetensors")
    state = safetensors.torch.load(safetensors.torch.save(fitted.state()))
    loaded = FittedClassifier.load(tmp_path / "pets.safetensors", device="cpu").predict(QUERIES)
    monkeypatch.setattr(torch.linalg, "cholesky", None)  # So nothing can be fitted.
    restored = FittedClassifier(model, fitted.task, state).predict(QUERIES)
    for found in (loaded, restored):
        np.testing.assert_allclose(chances(found), chances(fitted.predict(QUERIES)), atol=1e-5)


def test_it_sees_only_the_region(model):
    def masked(photo):
        pixels = model.encoder.load(photo).pixels.copy()
        pixels[:, 24:] = 0
        return pixels

    classifier = model.within((0, 0, 0.5, 1)).fit(easy(), "quick")
    whole, hidden = classifier.predict(QUERIES), classifier.predict([*map(masked, QUERIES)])
    np.testing.assert_allclose(chances(whole), chances(hidden), atol=1e-9)


def test_a_heat_map_explains_the_stage_that_answered(model):
    classifier = model.fit(easy())
    by_stage = {classifier.predict(each).stage: each for each in QUERIES}
    for stage in ("quick", "standard"):
        maps = (
            each.explain(by_stage[stage], "cat", "dog").heat_map
            for each in (classifier, model.fit(easy(), stage))
        )
        np.testing.assert_allclose(*maps, atol=1e-6)


@pytest.mark.slow
def test_the_export_goes_on_only_if_in_doubt_and_holds_the_encoder_once(model):
    classifier = model.fit(easy())
    archive = zipfile.ZipFile(io.BytesIO(export_zip(classifier)))
    assert json.loads(archive.read("classifier.json"))["stages"] == ["quick", "standard"]
    graph = archive.read("classifier.onnx")
    weights = max(model.encoder.backbone.network().parameters(), key=torch.Tensor.std)
    assert graph.count(weights.numpy().tobytes()) == 1
    session, expected = onnxruntime.InferenceSession(graph), classifier.predict(QUERIES)
    outputs = [session.run(None, {"pixels": model.encoder.load(q).pixels}) for q in QUERIES]
    np.testing.assert_allclose([each[1] for each in outputs], chances(expected), atol=1e-3)
    np.testing.assert_allclose([o[2] for o in outputs], [p.novelty for p in expected], atol=1e-3)
