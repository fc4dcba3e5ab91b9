import functools
import json
import shutil

import numpy as np
import pytest
import torch

from hardshot_models import ModelsError, Predictor, evaluate, get_recipe, load_model, open_dataset
from hardshot_models.backbones.pretrained import PretrainedEncoder
from hardshot_models.data.episodes import Pool, Shape, sample_episodes
from hardshot_models.model import Model
from hardshot_models.spec.card import Architecture, read_card
from hardshot_models.spec.errors import DataError, ModelFileError, TrainingError
from hardshot_models.spec.recipe import RECIPES
from hardshot_models.training import importance, packaging, run
from hardshot_models.training.new_head import tune_head
from harness.images import write_classes

train = functools.partial(run.train, simulated_episodes=30)


def brief(name="wide", **changes):
    short = {"epochs": 2, "steps_per_epoch": 4, "episodes_per_step": 1, "validation_episodes": 20}
    return get_recipe(name, **short | changes)


def epochs(folder):
    return json.loads((folder / "history.json").read_text())["epochs"]


@pytest.fixture(scope="module")
def trained(patterns, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    recipe = brief(epochs=3, steps_per_epoch=30, augment=False, validation_episodes=100)
    train([patterns], folder, recipe, image_size=16, notes="Brief.")
    return folder


def test_training_improves_accuracy_on_unseen_classes(trained):
    first, *_, last = epochs(trained)
    assert last["validation_accuracy"] > first["validation_accuracy"] + 0.2


def test_160_episodes_are_tracked_every_epoch(trained):
    history = epochs(trained)
    assert [(len(e["tracked_loss"]), len(e["tracked_accuracy"])) for e in history] == [
        (160, 160)
    ] * 4
    assert sum(history[-1]["tracked_loss"]) < sum(history[0]["tracked_loss"])


def test_the_card_says_how_the_model_was_made_and_how_it_does(trained, patterns):
    card = read_card(trained)
    (phase,) = card.training
    best = max(epochs(trained)[1:], key=lambda epoch: epoch["validation_accuracy"])
    assert (phase.kept_epoch, phase.recipe.ways, phase.images_seen) == (best["epoch"], 10, 5400)
    assert (card.notes, card.benchmarks) == (
        "Brief. Its forecast was fitted in one domain, and is less sure in any other.",
        {"patterns": ["patterns"]},
    )
    assert card.report["patterns"] == evaluate(load_model(trained), [patterns])


def test_test_classes_change_no_weight(patterns, tmp_path):
    copy = shutil.copytree(next(iter(patterns.files.values()))[0].parents[1], tmp_path / "patterns")
    for name in patterns.split.test:
        for path in list((copy / name).iterdir())[:3]:
            path.unlink()
    one = train([patterns], tmp_path / "one", brief(), image_size=16)
    other = train([open_dataset(copy)], tmp_path / "other", brief(), image_size=16)
    assert one.weights == other.weights
    assert one.banks != other.banks


@pytest.mark.parametrize(
    ("recipe", "backbone", "learner", "strategy"),
    [
        ("paper", "conv4-wide", "r2d2", "baseline"),
        ("slides", "conv4", "metaoptnet", "act"),
        ("slides", "conv4", "feat", "uniform"),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(
    patterns, tmp_path, monkeypatch, recipe, backbone, learner, strategy
):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(importance, "WARM_UP_STEPS", 2)
    monkeypatch.setattr(run, "package", lambda loader, *_, **__: loader.model.encoder.digest())
    steps = []

    def go(folder, stop_at=None):
        def progress(task, done, total):
            steps.append((task, done))
            if (task, done) == ("Training", stop_at):
                raise KeyboardInterrupt

        options = {"backbone": backbone, "learner": learner, "image_size": 16}
        return train(
            [patterns],
            folder,
            brief(recipe, queries=2, strategy=strategy),
            progress=progress,
            **options,
        )

    unbroken = go(tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        go(tmp_path / "broken", stop_at=5)
    steps.clear()
    assert go(tmp_path / "broken") == unbroken
    assert min(done for task, done in steps if task == "Training") == 6
    assert epochs(tmp_path / "broken") == epochs(tmp_path / "unbroken")


def test_another_runs_folder_is_not_overwritten(patterns, trained, tmp_path):
    with pytest.raises(TrainingError, match="another recipe and seed"):
        train([patterns], trained, brief(), image_size=16, seed=1)
    shutil.copy(trained / "card.json", tmp_path)
    with pytest.raises(TrainingError, match="already holds a model"):
        train([patterns], tmp_path, brief())


def test_a_trained_backbone_can_take_a_new_head(patterns, trained, tmp_path):
    card = train([patterns], tmp_path, brief("finetune", epochs=0), base=trained, learner="r2d2")
    assert [phase.learner for phase in card.training] == ["protonet", "r2d2"]
    before, after = (phase.validation_accuracy for phase in card.training)
    assert after == pytest.approx(before, abs=0.1)
    assert epochs(tmp_path)[0]["validation_loss"] < 1


def test_a_frozen_encoder_embeds_each_image_once(patterns, tiny_encoder, tmp_path, monkeypatch):
    other = write_classes(tmp_path / "held-out", 5, 24)  # Images that `patterns` has too.
    datasets = [patterns, open_dataset(other)]
    embedded, forward = [], PretrainedEncoder.forward
    monkeypatch.setattr(
        PretrainedEncoder, "forward", lambda self, x: embedded.append(len(x)) or forward(self, x)
    )
    options = {"encoder": str(tiny_encoder), "image_size": 16}
    card = train(datasets, tmp_path / "a", brief("adapter"), **options)
    train(datasets, tmp_path / "b", brief("adapter"), learner="r2d2", **options)
    assert sum(embedded) == 20 * 24
    assert card.benchmarks == {"mixed": ["patterns", "held-out"]}
    assert card.training[0].data == ["patterns"]
    assert card.assessor.domains == ["patterns", "held-out"]
    assert card.banks == read_card(tmp_path / "b").banks


@pytest.mark.parametrize("learner", ["anil", "feat"])
def test_the_other_learners_train_and_serve(patterns, trained, tmp_path, learner):
    recipe = brief("finetune", strategy="hard", offline=True, learning_rate=0.002)
    card = train([patterns], tmp_path, recipe, base=trained, learner=learner)
    assert card.report["patterns"][1].accuracy > 0.6
    first, second = list(patterns.part("test", 6).values())[:2]
    outcome = Predictor.load(tmp_path).predict(
        {"a": first[1:], "b": second[1:]}, [first[0], second[0]]
    )
    assert outcome.labels == ["a", "b"]


def test_maml_learns_and_is_evaluated_but_not_served(patterns, tmp_path, monkeypatch):
    monkeypatch.setattr(packaging, "EPISODES", 10)
    monkeypatch.setattr("hardshot_models.training.trainer.TRACKED_EPISODES", 4)
    recipe = brief(
        "inner-loop",
        epochs=1,
        steps_per_epoch=30,
        augment=False,
        strategy="at",
        validation_episodes=10,
    )
    card = train([patterns], tmp_path, recipe, learner="maml", image_size=16)
    before, after = epochs(tmp_path)
    assert after["validation_loss"] < before["validation_loss"] - 0.1
    assert card.report["patterns"] == evaluate(load_model(tmp_path), [patterns], episodes=10)
    with pytest.raises(ModelsError, match="evaluated but not served"):
        Predictor.load(tmp_path)


def test_an_unchanged_encoder_keeps_its_bases_benchmarks(patterns, trained, tiny_encoder, tmp_path):
    base = train(
        [patterns], tmp_path / "base", brief("adapter"), encoder=str(tiny_encoder), image_size=16
    )
    namesake = open_dataset(write_classes(tmp_path / "other" / "patterns", 8, 8))
    card = train([namesake], tmp_path / "frozen", brief("specialise"), base=tmp_path / "base")
    assert card.benchmarks == {"patterns": ["patterns"], "patterns-2": ["patterns-2"]}
    assert (card.banks["patterns"], card.notes) == (base.banks["patterns"], None)
    assert card.assessor.domains == list(card.report) == ["patterns", "patterns-2"]
    card = train([namesake], tmp_path / "changed", brief("finetune"), base=trained)
    assert (list(card.benchmarks), "fitted in one domain" in card.notes) == (["patterns"], True)


def test_forecast_data_only_fits_the_assessor(patterns, tmp_path):
    more = open_dataset(write_classes(tmp_path / "more", 3, 6))
    plain, card = (
        train(
            [patterns], tmp_path / f"model-{len(data)}", brief(), image_size=16, forecast_data=data
        )
        for data in ([], [more])
    )
    assert (card.weights, card.banks, card.report) == (plain.weights, plain.banks, plain.report)
    assert card.assessor.domains == [use.name for use in card.data] == ["patterns", "more"]
    with pytest.raises(DataError, match="Two data sets are called patterns"):
        train([patterns], tmp_path / "twice", brief(), forecast_data=[patterns])


def test_divergence_is_reported(patterns, tmp_path):
    with pytest.raises(TrainingError, match="diverged at step"):
        train([patterns], tmp_path, brief("paper", learning_rate=1e20), image_size=16)


def test_too_few_classes_and_broken_images_are_named_before_training(tmp_path):
    with pytest.raises(DataError, match="fewer than two train classes in few"):
        train([open_dataset(write_classes(tmp_path / "few", 4, 8))], tmp_path / "out", brief())
    dataset = open_dataset(write_classes(tmp_path / "six", 6, 8))
    (broken := dataset.files[dataset.split.test[0]][0]).write_bytes(b"<html>")
    with pytest.raises(DataError, match=f"{broken} is a web page"):
        train([dataset], tmp_path / "out", brief())
    assert not (tmp_path / "out").exists()


def test_the_paper_recipe_has_the_papers_rates():
    recipe = RECIPES["paper"]
    rates = [recipe.learning_rate * recipe.rate_factor(1000 * e) for e in (0, 19, 20, 40, 50, 59)]
    assert rates == pytest.approx([0.1, 0.1, 0.006, 0.0012, 0.00024, 0.00024])


def test_a_bad_recipe_names_the_field():
    with pytest.raises(TrainingError, match="ways: Input should be greater than or equal to 2"):
        get_recipe("paper", ways=1)


def test_damaged_and_future_models_are_refused(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    (folder / "weights.safetensors").write_bytes(b"junk")
    with pytest.raises(ModelFileError, match="is damaged"):
        Predictor.load(folder)
    (folder / "card.json").write_text('{"format_version": 99}')
    with pytest.raises(ModelFileError, match="Upgrade Hardshot"):
        Predictor.load(folder)


@pytest.mark.parametrize(("learner", "shortened"), [("protonet", False), ("r2d2", True)])
def test_a_new_head_shortens_embeddings_only_if_it_needs_more_regularisation(learner, shortened):
    # With about as many support images as dimensions, an unregularised ridge head is at its worst.
    generator = torch.Generator().manual_seed(0)
    centres = 0.4 * torch.randn(10, 1, 25, generator=generator)
    embeddings = 8 * (centres + torch.randn(10, 30, 25, generator=generator)).flatten(0, 1)
    pool = Pool.of(embeddings, {"blobs": [30] * 10})
    episodes = sample_episodes(pool, Shape.even(5, 5, 15), 50, np.random.default_rng(0))
    model = Model(Architecture(backbone="conv4", learner=learner, image_size=16))
    before = model.encoder.digest()
    tune_head(model, embeddings, episodes)
    assert (model.encoder.digest() != before) == shortened
