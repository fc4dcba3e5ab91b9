import json
import shutil

import numpy as np
import pytest
import torch

from hardshot_models import ModelsError, get_recipe, open_dataset
from hardshot_models.model import Model
from hardshot_models.spec.history import Epoch
from hardshot_models.studies import dynamics, hardness
from hardshot_models.studies.corruptions import CORRUPTIONS
from hardshot_models.studies.episodes import EvaluationProtocol, draw_domains, write_episodes
from hardshot_models.studies.gains import paired_interval
from hardshot_models.studies.of_models import study_models
from hardshot_models.studies.of_training import Experiment, study_training
from hardshot_models.studies.results import EpisodeResults
from hardshot_models.training.run import RunOptions
from hardshot_models.training.trainer import Trainer
from harness.images import write_classes

MODELS = ["conv4-r2d2", "conv4-protonet"]
PROTOCOL = EvaluationProtocol(shots=(1, 5), episodes=60, images_per_class=100)


def results(folder):
    return json.loads((folder / "study.json").read_text())["results"]


def solved(loss, accuracy=None, fresh=None):
    loss = torch.as_tensor(loss).double()
    return EpisodeResults(
        loss, *(torch.as_tensor(each or loss) for each in (accuracy, fresh)), loss
    )


def test_a_study_of_models_resumes_and_replays_elsewhere(patterns, tmp_path, monkeypatch):
    other = open_dataset(write_classes(tmp_path / "other", 6, 12))
    sections = study_models(MODELS, [patterns, other], tmp_path / "a", PROTOCOL)
    first = results(tmp_path / "a")
    assert {key: len(rows) for key, rows in first.items()} == {
        "gap": 4, "loss_against_accuracy": 4, "distribution": 4,
        "transfer": 2, "corrupted": 4, "cross_domain": 8,
    }  # fmt: skip
    assert all(row["corrupted_loss"] != row["loss"] for row in first["corrupted"])
    hardest = next(each for each in sections if each.key == "pictures").episodes[0]
    queries = [picture for _, pictures in hardest.classes.values() for picture in pictures]
    right = [picture.mistaken_for is None for picture in queries]
    assert np.mean(right) == pytest.approx(first["gap"][0]["hardest"])

    moved = open_dataset(shutil.copytree(patterns.files["class00"][0].parents[1], tmp_path / "m"))
    listed = tmp_path / "a" / "episodes.json"
    study_models(MODELS, [moved], tmp_path / "b", PROTOCOL, seed=1, replay=listed, corrupt=False)
    assert results(tmp_path / "b")["gap"] == first["gap"]
    with pytest.raises(ModelsError, match="not test images here"):
        study_models(MODELS, [other], tmp_path / "c", PROTOCOL, replay=listed)
    with pytest.raises(ModelsError, match="not a study's list"):
        study_models(
            MODELS, [other], tmp_path / "c", PROTOCOL, replay=tmp_path / "a" / "study.json"
        )

    with monkeypatch.context() as patch:
        patch.delattr(Model, "embed")
        study_models(MODELS, [patterns, other], tmp_path / "a", PROTOCOL)
        assert results(tmp_path / "a") == first
        study_models(MODELS, [patterns], tmp_path / "a", PROTOCOL, seed=1, corrupt=False)
        assert results(tmp_path / "a")["gap"] != first["gap"]


def test_a_study_of_training_pairs_its_seeds_and_resumes(patterns, tmp_path, monkeypatch):
    recipe = get_recipe(
        "slides",
        epochs=2,
        steps_per_epoch=2,
        episodes_per_step=2,
        queries=2,
        validation_episodes=10,
    )
    experiments = [Experiment("tiny", RunOptions(image_size=16), recipe)]

    def study(*strategies, **options):
        protocol = EvaluationProtocol((1,), 40, 100)
        options = {"seeds": [0, 1]} | options
        study_training(experiments, strategies, [patterns], tmp_path, protocol, **options)
        return results(tmp_path)

    baseline, at, uniform = study("at+pooled", "uniform")["strategies"]
    gains = np.subtract(at["mean_by_seed"], baseline["mean_by_seed"])
    assert at["mean_gain"] == pytest.approx(gains.mean()) != 0
    assert baseline["mean_by_seed"][0] != baseline["mean_by_seed"][1]
    assert uniform["mean_gain"] == pytest.approx(0, abs=1e-3)  # Its first 100 steps are plain.
    study("resplit@1.5")
    histories = [json.loads(path.read_text()) for path in tmp_path.glob("parts/*/history.json")]
    assert sorted(each["step"] for each in histories) == [4] * 6 + [6] * 2
    monkeypatch.delattr(Trainer, "_step")
    (swapped,) = study(seeds=[0], replay=tmp_path / "episodes-1.json")["strategies"]
    assert swapped["mean"] != baseline["mean_by_seed"][0]
    monkeypatch.delattr(Trainer, "steps")
    _, turned = study("baseline", against="at+pooled")["strategies"]
    assert turned["mean_gain"] == pytest.approx(-at["mean_gain"])
    assert study("uniform")["strategies"] == [baseline, uniform]
    with pytest.raises(ModelsError, match="Two data sets are called"):
        study(further=[patterns])
    (replayed,) = study(seeds=[1], replay=tmp_path / "episodes-1.json")["strategies"]
    assert replayed["mean"] == baseline["mean_by_seed"][1]
    for mistake, reason in (("at+wide", "is no strategy"), ("hard+offline", "needs a base")):
        with pytest.raises(ModelsError, match=reason):
            study(mistake)


def test_a_paired_interval_is_students():
    assert paired_interval([1, 2, 3, 4, 5]) == pytest.approx((3, 1.9632, 2.6286), abs=1e-3)
    assert paired_interval([1]) == (1, None, None)


def test_the_extremes_go_by_loss_and_are_scored_again_on_fresh_queries():
    summary = solved([0.5, 2, 0.1], [0.1, 0.3, 0.9], [0.0, 0.6, 0.8]).summary()
    wanted = {"gap": 0.6, "fresh_gap": 0.2, "hard_tail": 0.3, "fresh_hard_tail": 0.6}
    assert {name: summary[name] for name in wanted} == pytest.approx(wanted)


def test_rivals_are_scored_on_the_episodes_that_were_hardest_for_both():
    first, second = solved([2, 0, 1.5], fresh=[0.1, 0.2, 0.3]), solved([0, 2, 1.5])
    assert first.summary(second)["fresh_hard_tail"] == pytest.approx(0.3)


def test_a_study_needs_fresh_queries_and_replays_with_its_lists_shots(tmp_path):
    small = [open_dataset(write_classes(tmp_path / "small", 5, 6))]
    with pytest.raises(ModelsError, match="at least 7 images"):
        draw_domains(small, PROTOCOL, 0)
    (domain,) = draw_domains(small, EvaluationProtocol((2,), 10, 100), 0)
    write_episodes(tmp_path / "list.json", domain.images, domain.by_shots)
    (again,) = draw_domains(small, PROTOCOL, 1, tmp_path / "list.json")
    assert {n: each.digest for n, each in again.by_shots.items()} == {2: domain.by_shots[2].digest}


def test_each_fit_wins_on_losses_of_its_own_kind():
    rng = np.random.default_rng(0)
    drawn = {"gamma": rng.gamma(3, size=5000), "normal": rng.normal(5, 1, 5000)}
    gamma, normal = hardness.distribution({(n, 1): solved(x) for n, x in drawn.items()}).rows
    assert gamma["log_likelihood_ratio"] > 0 > normal["log_likelihood_ratio"]
    assert gamma["gamma_shape"] == pytest.approx(3, abs=0.15)


def test_forgetting_is_counted_by_thirds_for_the_hard_and_the_easy():
    def epoch(number, hard):
        return Epoch(
            epoch=number, train_loss=0, validation_loss=0, validation_accuracy=0,
            tracked_loss=[0] * 30, tracked_accuracy=[0.9] * 15 + [hard] * 15,
            tracked_hardness=list(range(30)),
        )  # fmt: skip

    epochs = [epoch(*each) for each in enumerate((0.5, 0.46, 0.6, 0.5))]
    rows = dynamics.forgetting_events({"run": [epochs]}).rows
    counts = {
        (r["alpha"], r["episodes"]): (r["first_third"], r["last_third"], r["global"]) for r in rows
    }
    assert [counts[alpha, "hardest"] for alpha in dynamics.ALPHAS] == [
        (1, 1, 1),
        (0, 1, 1),
        (0, 1, 1),
        (0, 0, 0),
    ]
    assert counts[0.03, "easiest"] == (0, 0, 0)

    falling = [epoch(number, 0.9 - 0.2 * number) for number in range(5)]
    steady = dynamics.forgetting_events({"run": [falling]}).rows[0]
    assert (steady["local"], steady["first_third"], steady["last_third"]) == (4, 1, 1)


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_a_corruption_changes_an_image_but_leaves_it_recognisable(kind):
    rng = np.random.default_rng(0)
    image = np.kron(rng.random((4, 4, 3)), np.ones((8, 8, 1)))
    damaged = CORRUPTIONS[kind](image, rng)
    assert (np.abs(damaged - image).mean() > 0.01) == (kind != "none")
    assert np.corrcoef(damaged.flat, image.flat)[0, 1] > 0.6
