"""A model of two stages: which images reach the second encoder, and what must still work."""

import io
import json
import os
import shutil
import time
import zipfile
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from PIL import Image, ImageOps

from hardshot_models import (
    FittedClassifier,
    ModelsError,
    Predictor,
    evaluate,
    get_recipe,
    load_model,
    open_dataset,
    train,
)
from hardshot_models.calibration import cascade, meta_features
from hardshot_models.calibration.serving import as_served
from hardshot_models.encoders import names as text
from hardshot_models.encoders.backbones.pretrained import checkpoint
from hardshot_models.export import export_zip
from hardshot_models.spec.card import LIGHTER_MODEL
from hardshot_models.spec.name_cache import UNUSED_NAMES_KEPT, remove_unused_names
from hardshot_models.stage import SecondEncoder
from hardshot_models.task import Source, Task
from hardshot_models.training import packaging
from hardshot_models.training.strategies import importance
from tests.models.fusion import (
    EASY,
    KINDS,
    PROMISING,
    QUERIES,
    chances,
    photos,
    support,
    write_classes,
)


@pytest.fixture(scope="module")
def model(tiny_fusion):
    return Predictor.load(tiny_fusion, "cpu", "torch-float32")


def watched(model, images, asked, labels=None):
    """Examples that note their file in `asked` when the second encoder is given them."""
    named = [(each, f"{n}", labels and labels[n]) for n, each in enumerate(images)]
    examples = model.examples(named)
    files, embed = {each.source.key: each.file for each in examples}, examples[0].source.embed

    def noting(encoder, keys):
        asked.extend(files[key] for key in keys if encoder.stage == "thorough")
        return embed(encoder, keys)

    return [replace(each, source=Source(each.source.key, noting)) for each in examples]


def test_only_the_doubtful_images_of_a_hard_task_reach_the_second_encoder(model):
    classifier, asked = model.fit(support()), []
    predictions = classifier.predict(watched(model, QUERIES, asked))
    assert asked == [each.file for each in predictions if each.stage == "thorough"]
    assert 0 < len(asked) < len(QUERIES)
    plain = model.fit(support(), "standard").predict(QUERIES)
    pairs = zip(predictions, plain, strict=True)
    assert all(one.label == other.label for one, other in pairs if one.stage == "standard")


def test_an_easy_task_needs_neither_the_second_encoder_nor_the_names(model, monkeypatch):
    monkeypatch.setattr(text, "_path", None)
    images, asked = [each for kind in support(EASY, 8).values() for each in kind], []
    task = Task(watched(model, images, asked, np.repeat(KINDS, 8).tolist()))
    outcome = model.fit(task).assess(watched(model, QUERIES, asked))
    assert (asked, outcome.names) == ([], None)
    assert outcome.stages["thorough"] == 0


def sure_queries(classifier):
    pairs = zip(QUERIES, classifier.predict(QUERIES), strict=True)
    return [image for image, each in pairs if each.stage == "standard"]


def test_an_episode_without_a_doubt_needs_neither_and_answers_as_one_with_doubts(
    model, monkeypatch
):
    classifier, mixed = model.fit(PROMISING), model.predict(PROMISING, QUERIES)
    sure = sure_queries(classifier)
    assert 0 < len(sure) < len(QUERIES)
    monkeypatch.setattr(text, "_path", None)
    monkeypatch.setattr(SecondEncoder, "features", None)
    alone = model.predict(PROMISING, sure)
    monkeypatch.undo()
    assert (alone.names, alone.stages["standard"]) == (None, len(sure))
    assert alone == classifier.assess(sure)
    among = [each for each in mixed.predictions if each.stage == "standard"]
    np.testing.assert_allclose(chances(alone.predictions), chances(among), atol=1e-9)
    np.testing.assert_allclose(alone.novelty, [each.novelty for each in among], atol=1e-9)
    assert alone.label_sets == [each.label_set for each in among]


def test_a_hard_task_goes_on_however_sure_its_queries_are_and_so_does_one_without_any(model):
    assert model.predict(support(), sure_queries(model.fit(support()))).names
    assert model.predict(PROMISING, []).names


def test_a_hard_classifier_assesses_sure_queries_without_fitting_again(model, monkeypatch):
    classifier = model.fit(support())
    sure = sure_queries(classifier)
    monkeypatch.setattr(SecondEncoder, "names", None)
    assert classifier.assess(sure).names


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
def test_a_fixed_effort_holds_for_every_image_and_has_its_own_reference(model, effort):
    fixed, auto = (model.predict(support(), QUERIES, effort=each) for each in (effort, "auto"))
    assert {each.stage for each in fixed.predictions} == {effort}
    assert fixed.reference_key != auto.reference_key


def test_a_model_refuses_an_effort_that_it_lacks():
    with pytest.raises(ModelsError, match=r"no effort 'thorough'. Choose from: auto, standard\."):
        Predictor.load("conv4-r2d2", "cpu").fit(support(), "thorough")


def test_a_prediction_depends_on_no_other_query(model):
    classifier = model.fit(support())
    together, alone = classifier.predict(QUERIES), [classifier.predict(each) for each in QUERIES]
    np.testing.assert_allclose(chances(together), chances(alone), atol=1e-9)
    for field in ("stage", "label_set", "unknown"):
        assert [getattr(p, field) for p in together] == [getattr(p, field) for p in alone]


@pytest.mark.parametrize("effort", ["auto", "quick", "standard", "thorough"])
@pytest.mark.parametrize("images", [support(EASY, 8), PROMISING, support(1.2, 8)])
def test_benchmark_episodes_are_solved_as_a_users_are(model, effort, images):
    full, served = (model.fit(images, each) for each in ("thorough", effort))
    queries = model.examples((each, "", None) for each in QUERIES)
    assessors = [each.assessor for each in model.stages]
    first = model.first_stage(effort, full.task.shots)
    quick = first.assessor if first is model.quick else None
    classify = as_served(model.stages[1].head, assessors, effort, quick)
    labelled, asked = (
        torch.cat([wide, model.quick.adapt(model.embedded_for(model.quick, own))], dim=1)[None]
        for wide, own in ((full.embeddings, full.task.averaged), (full.adapt(queries), queries))
    )
    logits = classify(labelled, full.task.labels, asked, full.names)
    torch.testing.assert_close(logits[0], served.calibrated(queries).logits)


def test_a_large_episode_is_solved_in_parts_to_the_same_result(model, monkeypatch):
    whole = model.predict(support(), QUERIES)
    text._tokenizer(model.card.architecture.second)
    monkeypatch.setattr(meta_features, "QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(cascade, "QUERIES_AT_ONCE", 7)
    monkeypatch.setattr("hardshot_models.analysis.outcome._MANY_IMAGES", 7)
    parted = model.predict(support(), QUERIES)
    np.testing.assert_allclose(parted.probabilities, whole.probabilities, atol=1e-9)
    assert text._tokenizer.cache_info().currsize == 0


def test_cross_validation_gives_the_same_logits_whether_or_not_it_has_been_calibrated(model):
    plain, calibrated = (model.fit(support()).held_out for _ in range(2))
    torch.testing.assert_close(plain.logits, calibrated.calibrated.raw_logits)


def test_an_image_that_is_gone_stays_at_the_first_stage(model):
    classifier, queries = model.fit(support()), model.examples((q, "", None) for q in QUERIES)
    gone = [replace(each, source=Source("", lambda *_: {})) for each in queries]
    assert {each.stage for each in classifier.predict(gone)} == {"standard"}
    bare = [replace(each, source=None) for each in classifier.task.given]
    assert model.fit(Task(bare)).stage.name == "standard"
    with pytest.raises(ModelsError, match="needs the image itself of support/"):
        model.fit(Task(bare, effort="thorough"))


def test_a_state_gives_the_same_answers_without_the_text_encoder(model, monkeypatch):
    fitted = model.fit(PROMISING)
    state = safetensors.torch.load(safetensors.torch.save(fitted.state()))
    monkeypatch.setattr(text, "_path", None)
    monkeypatch.setattr(torch.linalg, "cholesky", None)  # So nothing can be fitted either.
    restored = FittedClassifier(model, fitted.task, state)
    np.testing.assert_allclose(
        *(chances(c.predict(QUERIES)) for c in (restored, fitted)), atol=1e-8
    )


def test_a_state_is_not_used_for_other_features_of_the_second_encoder(model):
    fitted = model.fit(support())
    first = fitted.task.given[0]
    changed = [replace(first, source=fitted.task.given[-1].source), *fitted.task.given[1:]]
    given, fresh = (FittedClassifier(model, Task(changed), each) for each in (fitted.state(), None))
    assert given.predict(QUERIES) == fresh.predict(QUERIES) != fitted.predict(QUERIES)


def test_a_file_that_is_in_two_classes_and_has_a_copy_can_be_saved(model, tmp_path):
    cat, dog = (photos(kind, [0], EASY)[0] for kind in ("cat", "dog"))
    named = [(cat, "both", "cat"), (cat, "copy", "cat"), (cat, "both", "dog"), (dog, "own", "dog")]
    model.fit(Task(model.examples(named), effort="thorough")).save(tmp_path / "pets.safetensors")
    assert len(FittedClassifier.load(tmp_path / "pets.safetensors").task.given) == len(named)


@pytest.mark.parametrize("effort", ["auto", "standard", "thorough"])
def test_a_saved_classifier_keeps_its_stages(model, effort, tmp_path, monkeypatch):
    monkeypatch.setenv("HARDSHOT_RUNTIME", "torch-float32")
    images = support()
    images["cat"].append(images["cat"][0])
    images["dog"].append(ImageOps.mirror(Image.open(io.BytesIO(images["dog"][0]))))
    (fitted := model.fit(images, effort)).save(tmp_path / "pets.safetensors")
    assert fitted.task.shots == (4, 4, 4)
    loaded = FittedClassifier.load(tmp_path / "pets.safetensors", device="cpu").predict(QUERIES)
    np.testing.assert_allclose(chances(loaded), chances(fitted.predict(QUERIES)), atol=1e-5)


def test_a_heat_map_explains_the_stage_that_answered(model):
    maps = {}
    for effort in ("auto", "standard", "thorough"):
        classifier = model.fit(support(), effort)
        if effort == "auto":
            by_stage = {classifier.predict(each).stage: each for each in QUERIES}
        maps[effort] = {
            s: classifier.explain(q, "cat", "dog").heat_map for s, q in by_stage.items()
        }
    for stage, other in (("standard", "thorough"), ("thorough", "standard")):
        np.testing.assert_allclose(maps["auto"][stage], maps[stage][stage], atol=1e-6)
        assert not np.allclose(maps["auto"][stage], maps[other][stage], atol=1e-3)


@pytest.mark.slow
def test_the_export_of_a_task_that_goes_on_answers_alike(model):
    classifier = model.fit(PROMISING)
    archive = zipfile.ZipFile(io.BytesIO(export_zip(classifier)))
    assert json.loads(archive.read("classifier.json"))["stages"] == ["standard", "thorough"]
    graph = archive.read("classifier.onnx")
    session, expected = onnxruntime.InferenceSession(graph), classifier.predict(QUERIES)
    outputs = [session.run(None, {"pixels": model.encoder.load(q).pixels}) for q in QUERIES]
    np.testing.assert_allclose([each[1] for each in outputs], chances(expected), atol=1e-3)
    np.testing.assert_allclose([o[2] for o in outputs], [p.novelty for p in expected], atol=1e-3)


@pytest.mark.parametrize(
    ("split", "recipe", "options"),
    [
        ("images", "site", {"strategy": "at"}),
        ("images", "site", {"strategy": "act", "pooled": True}),
        ("images", "site", {"strategy": "resplit"}),
        (None, "reweigh", {"strategy": "uniform", "offline": True}),
    ],
)
@pytest.mark.slow
def test_it_can_be_retrained_and_then_served(
    tiny_fusion, tmp_path, monkeypatch, split, recipe, options
):
    monkeypatch.setenv("HARDSHOT_RUNTIME", "torch-float32")
    monkeypatch.setattr(packaging, "EPISODES", 4)
    monkeypatch.setattr(importance, "_SCORED_EPISODES", 8)
    classes = write_classes(tmp_path / "site", [*KINDS, *"abcdefg"], 1.2)
    recipe = get_recipe(recipe, epochs=1, steps_per_epoch=2, validation_episodes=4, **options)
    dataset, out = open_dataset(classes, split), tmp_path / "out"
    card = train([dataset], out, recipe, base=tiny_fusion, simulated_episodes=40, device="cpu")
    assert (card.thorough_site_assessor is not None) == (split == "images")
    moved = shutil.move(out, tmp_path / "moved")
    outcome = Predictor.load(moved, "cpu").predict(
        support(), QUERIES, benchmark="site", effort="thorough"
    )
    assert outcome.stages["thorough"] == len(QUERIES)
    quick = Predictor.load(moved, "cpu").predict(support(), QUERIES, None, "site", "quick")
    assert (quick.stages["quick"], quick.hardness.reference.benchmark) == (len(QUERIES), "site")
    own = {kind: sorted((classes / kind).iterdir()) for kind in KINDS}
    tried = Predictor.load(moved, "cpu").fit(own, "quick")
    assert tried.model.site_map_knows(tried.task.given) == (split == "images")
    assert evaluate(load_model(moved), dataset, shots=1, episodes=5)[0].episodes == 5


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("rolled-in_scale", "rolled in scale"),
        ("RolledInScale", "rolled in scale"),
        ("001.Black_footed_Albatross", "001 black footed albatross"),
        ("NG", "ng"),
        ("A\u0308pfel", "äpfel"),
        ("苹果", "苹果"),
    ],
)
def test_names_are_read_as_people_write_them(name, words):
    assert text.prompt(name) == f"this is a photo of {words}."


def test_a_name_is_embedded_once_however_long_or_odd(model, monkeypatch):
    second, names = model.card.architecture.second, ["x" * 500, "苹果", "<pad>", "a_b", "A-B"]
    first = text.embed_names(second, names)
    monkeypatch.setattr(text, "_embed", None)
    assert text.embed_names(second, names[::-1]).equal(first.flip(0))
    torch.testing.assert_close(first.norm(dim=1), torch.ones(5))
    assert first[3].equal(first[4])


@pytest.mark.parametrize("kept", [0, 7, 8])
def test_a_damaged_name_is_embedded_again(model, monkeypatch, tmp_path, kept):
    monkeypatch.setenv("HARDSHOT_CACHE_DIR", str(tmp_path))
    second = model.card.architecture.second
    first, (path,) = text.embed_names(second, ["cat"]), tmp_path.glob("names/*/*")
    path.write_bytes((whole := path.read_bytes())[:kept])
    assert text.embed_names(second, ["cat"]).equal(first)
    assert path.read_bytes() == whole


def test_names_are_embedded_though_the_cache_cannot_be_written(model, monkeypatch, tmp_path):
    expected = text.embed_names(second := model.card.architecture.second, KINDS)
    (tmp_path / "a file").touch()
    monkeypatch.setenv("HARDSHOT_CACHE_DIR", str(tmp_path / "a file"))
    torch.testing.assert_close(text.embed_names(second, KINDS), expected)


def test_only_names_that_are_still_used_stay_in_the_cache(model, monkeypatch, tmp_path):
    monkeypatch.setenv("HARDSHOT_CACHE_DIR", str(tmp_path))
    text.embed_names(second := model.card.architecture.second, KINDS)
    long_ago = time.time() - 2 * UNUSED_NAMES_KEPT.total_seconds()
    for path in tmp_path.glob("names/*/*"):
        os.utime(path, (long_ago, long_ago))
    text.embed_names(second, ["owl"])
    remove_unused_names()
    assert list(tmp_path.glob("names/*/*")) == [text._path(second, text.prompt("owl"))]


@pytest.mark.parametrize("lacking", ["image encoder", "text encoder"])
def test_offline_the_error_says_how_to_do_without_the_second_encoder(model, monkeypatch, lacking):
    def unreachable(*_, **__):
        raise OSError("No route to host")

    def download(*_):
        return checkpoint.Checkpoint.locate("an/encoder", None)

    def second_only(encoder, _):
        return download() if encoder.stage == "thorough" else {}

    monkeypatch.setattr(checkpoint, "hf_hub_download", unreachable)
    monkeypatch.setattr(text, "_embed", download)
    images = [
        replace(each, label=f"new {each.label}")
        for each in model.fit(support(), "standard").task.given
    ]
    if lacking == "image encoder":
        images = [replace(each, source=Source("", second_only)) for each in images]
    with pytest.raises(ModelsError, match=f"effort='standard'.*{LIGHTER_MODEL}.*No route to host"):
        model.fit(Task(images))
