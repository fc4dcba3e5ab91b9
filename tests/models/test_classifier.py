"""Fit once, predict many."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from PIL import ExifTags, Image

from hardshot_models import FittedClassifier, ModelsError, Predictor, load_image, load_model
from hardshot_models.analysis.hardness import reference
from hardshot_models.calibration.meta_features import FittedHead
from hardshot_models.spec.card import SHIPPED, open_model
from hardshot_models.task import Task
from harness.images import encode, pattern
from tests.models import banked
from tests.models.test_shipped import episode

MODEL = "conv4-r2d2"
SUPPORT, QUERY, TRUTH = episode("hard")


@pytest.fixture(autouse=True)
def _small_references(monkeypatch):
    monkeypatch.setattr(reference, "REFERENCE_EPISODES", 20)


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load(MODEL, "cpu")


@pytest.fixture(scope="module")
def classifier(predictor):
    return predictor.fit(SUPPORT)


def answer(classifier, image):
    return classifier.predict(image).model_dump(exclude={"file"})


def test_a_prediction_is_that_of_the_whole_episode(predictor, classifier):
    outcome = predictor.predict(SUPPORT, QUERY, TRUTH)
    for row in (0, 17, -1):
        one = classifier.predict(QUERY[row])
        assert list(one.probabilities) == outcome.classes == classifier.classes
        assert list(one.probabilities.values()) == pytest.approx(
            outcome.probabilities[row], abs=1e-9
        )
        assert (one.label, one.confidence) == (outcome.labels[row], max(one.probabilities.values()))
        assert (one.label_set, one.unknown) == (outcome.label_sets[row], outcome.unknown[row])
        assert one.nearest_support == outcome.nearest_support[row]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_list_of_images_gets_a_list_of_predictions(classifier, count):
    labels = [each.label for each in classifier.predict(QUERY[:count])]
    assert labels == [classifier.predict(image).label for image in QUERY[:count]]


def test_assessing_leaves_the_classifier_as_it_was(classifier):
    before = classifier.predict(QUERY[0]), classifier.assess().forecast
    assert classifier.assess(QUERY, TRUTH).hardness.source == "measured"
    assert (classifier.predict(QUERY[0]), classifier.assess().forecast) == before


def test_every_form_of_an_image_gets_the_same_prediction(predictor, classifier, tmp_path):
    (path := tmp_path / "a.png").write_bytes(content := pattern(1, 1, 48))
    image = Image.open(path)
    (embedded,) = predictor.encoder([load_image(content, 32)])
    forms = [
        path,
        str(path),
        io.BytesIO(content),
        image,
        image.convert("RGBA"),
        np.asarray(image),
        embedded,
    ]
    assert [answer(classifier, form) for form in forms] == [answer(classifier, content)] * len(
        forms
    )
    assert len(classifier.predict(np.stack([image] * 2))) == 2


@pytest.mark.parametrize("mode", ["L", "P", "1", "LA", "CMYK", "I;16"])
def test_a_pil_image_is_read_as_its_file_is_and_is_not_changed(mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = Image.open(io.BytesIO(pattern(1, 1, 48))).crop((0, 0, 48, 20))
    image = image.convert("L").convert(mode) if mode == "I;16" else image.convert(mode)
    content = encode(image, "JPEG" if mode == "CMYK" else "PNG", exif=exif)
    opened = Image.open(io.BytesIO(content))
    np.testing.assert_array_equal(load_image(opened, 32), load_image(content, 32))
    assert (opened.size, opened.mode) == ((48, 20), mode)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "query/0 is a float64 array .* give uint8"),
        (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "query/0 has no pixels"),
        (torch.zeros(3, 8, 8), "query/0 is of the type Tensor"),
        ("nowhere.png", r"nowhere.png cannot be read \(No such file"),
        (bytearray(b"<html>"), "query/0 is a web page"),
        (None, "query/0 is of the type NoneType"),
        (io.StringIO("text"), "query/0 is of the type StringIO"),
    ],
)
def test_an_image_that_could_be_misread_is_refused(classifier, image, message):
    with pytest.raises(ModelsError, match=message):
        classifier.predict([image])


def test_one_image_where_a_list_belongs_is_refused(predictor, classifier):
    with pytest.raises(ModelsError, match="The class cat must be a list of images"):
        predictor.fit({"cat": "cat.png", "dog": [QUERY[0]]})
    with pytest.raises(ModelsError, match="must be a list"):
        classifier.assess(QUERY[0])


def test_classes_may_be_numbers_and_images_may_come_from_generators(predictor):
    support = {number: iter(images) for number, images in enumerate(SUPPORT.values())}
    outcome = predictor.predict(support, iter(QUERY[:2]), np.array([0, 1]))
    assert (outcome.classes, outcome.measured.queries) == (["0", "1", "2", "3"], 2)


@pytest.mark.parametrize(
    ("support", "message"),
    [(QUERY, "must be a mapping"), ({1: QUERY, "1": QUERY}, "have one name")],
)
def test_a_support_whose_classes_are_unclear_is_refused(predictor, support, message):
    with pytest.raises(ModelsError, match=message):
        predictor.fit(support)


def test_a_pil_image_whose_file_is_closed_is_refused(classifier, tmp_path):
    (path := tmp_path / "a.png").write_bytes(QUERY[0])
    with Image.open(path) as image:
        pass
    with pytest.raises(ModelsError, match="closed"):
        classifier.predict(image)


def test_saving_where_no_file_can_be_is_refused(classifier, tmp_path):
    with pytest.raises(ModelsError, match="cannot be written"):
        classifier.save(tmp_path)


def test_no_image_is_embedded_twice(monkeypatch):
    predictor, counts = Predictor.load(MODEL, "cpu"), []
    start = predictor.encoder.runtime.start
    monkeypatch.setattr(
        predictor.encoder.runtime, "start", lambda p: counts.append(len(p)) or start(p)
    )
    predictor.predict(SUPPORT, QUERY[:1])
    assert sum(counts) == 21
    predictor.predict(SUPPORT | {"coat": [*SUPPORT["coat"], QUERY[1]]}, QUERY[:3])
    assert sum(counts) == 23


def test_a_file_that_has_changed_is_read_again(classifier, tmp_path):
    for content in QUERY[:2]:
        (path := tmp_path / "frame.png").write_bytes(content)
        assert answer(classifier, path) == answer(classifier, content)


def test_a_saved_classifier_answers_as_it_did(classifier, tmp_path):
    classifier.save(path := tmp_path / "tops.safetensors")
    loaded = FittedClassifier.load(path)
    assert loaded.predict(QUERY) == classifier.predict(QUERY)
    assert loaded.assess(QUERY, TRUTH) == classifier.assess(QUERY, TRUTH)


def test_a_cpu_does_not_imitate_the_half_precision_of_a_saved_classifier(tmp_path):
    fitted = Predictor.load(MODEL, "cpu", "torch-float16").fit(SUPPORT)
    fitted.save(path := tmp_path / "tops.safetensors")
    FittedClassifier.load(path, device="cpu").save(path)
    loaded = FittedClassifier.load(path, device="cpu")
    encoder, expected = loaded.model.encoder, fitted.predict(QUERY[0]).probabilities
    assert (encoder.runtime.name, encoder.precision) == ("torch-float32", "float16")
    assert loaded.predict(QUERY[0]).probabilities == pytest.approx(expected, abs=0.005)


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(SHIPPED / "banks", tmp_path / "banks")
    return shutil.copytree(SHIPPED / MODEL, tmp_path / "model")


def test_a_saved_classifier_follows_its_model_and_refuses_another(folder, tmp_path):
    Predictor.load(folder).fit(SUPPORT).save(path := tmp_path / "tops.safetensors")
    assert FittedClassifier.load(path).classes == list(SUPPORT)
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(ModelsError, match="holds no card"):
        FittedClassifier.load(path)
    assert FittedClassifier.load(path, moved).classes == list(SUPPORT)
    with pytest.raises(ModelsError, match="another version of the model conv4-protonet"):
        FittedClassifier.load(path, "conv4-protonet")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a saved classifier"),
        ((SHIPPED / MODEL / "weights.safetensors").read_bytes(), "not a saved classifier"),
        (safetensors.numpy.save({}, {"format_version": "2"}), "newer Hardshot"),
    ],
    ids=["empty", "weights", "newer"],
)
def test_another_file_is_refused(tmp_path, content, message):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(ModelsError, match=message):
        FittedClassifier.load(path)


def test_a_card_that_does_not_describe_its_encoder_is_refused(folder):
    card = json.loads((folder / "card.json").read_text())
    card["architecture"]["image_size"] = 40
    (folder / "card.json").write_text(json.dumps(card))
    with pytest.raises(ModelsError, match="`encoder_digest` does not match"):
        load_model(folder)


def test_rounding_in_the_embeddings_barely_moves_a_new_models_probabilities():
    card, read = open_model(MODEL)
    predictor = Predictor(card.model_copy(update={"format_version": 2}), read, torch.device("cpu"))
    support = {
        name: predictor.encoder([load_image(i, 32) for i in images])
        for name, images in SUPPORT.items()
    }
    rounded = {
        name: [replace(each, vector=each.vector * np.float32(1 + 1e-6)) for each in images]
        for name, images in support.items()
    }
    one, other = (predictor.predict(each, QUERY).probabilities for each in (support, rounded))
    np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "domain", "shots"),
    [
        ("dinov2-adaptive-r2d2", "textures", (1, 4, 9)),
        ("dinov2-adaptive-protonet", "textures", (1, 4, 9)),
        ("conv4-metaoptnet", "cifar-fs", (90, 95, 80)),  # More images than dimensions.
    ],
)
def test_a_stored_state_gives_the_same_answers_without_fitting(model, domain, shots, monkeypatch):
    classes = banked.classes_of(domain, model)
    support = [image for each, count in zip(classes, shots, strict=False) for image in each[:count]]
    fitted, queries = banked.fit(support, model), banked.part(classes[:5], -2)
    state = safetensors.torch.load(safetensors.torch.save(fitted.state()))
    monkeypatch.delattr(FittedHead, "of")
    loaded = FittedClassifier(fitted.model, Task(reversed(support)), state=state)
    found, expected = (each.assessment(queries) for each in (loaded, fitted))
    for name in ("logits", "novelty", "label_sets", "label_issue_scores"):
        torch.testing.assert_close(getattr(found, name), getattr(expected, name))
    assert found.forecast.accuracy == pytest.approx(expected.forecast.accuracy)


def test_the_state_of_other_embeddings_is_ignored(classifier):
    first, *rest = classifier.task.given
    moved = replace(first.features, vector=first.features.vector + 1)
    task = Task([replace(first, features=moved), *rest])
    given = FittedClassifier(classifier.model, task, state=classifier.state())
    assert answer(given, QUERY[0]) == answer(FittedClassifier(classifier.model, task), QUERY[0])
    assert answer(given, QUERY[0]) != answer(classifier, QUERY[0])
