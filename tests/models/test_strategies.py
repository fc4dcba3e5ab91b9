"""Each strategy selects or weights what its definition says."""

import copy
import typing

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from hardshot_models import ModelsError, build_head, get_recipe
from hardshot_models.data.episodes import Pool, Shape, sample_episodes
from hardshot_models.model import Model
from hardshot_models.spec.card import Architecture
from hardshot_models.spec.forgetting import forgetting
from hardshot_models.spec.history import Difficulty, Epoch
from hardshot_models.spec.recipe import Strategy
from hardshot_models.training import importance, trainer
from hardshot_models.training.adversarial import choose_episodes
from hardshot_models.training.importance import C, online_weights, weight, weighted_loss
from hardshot_models.training.objective import sample_losses
from hardshot_models.training.resplit import hardest_split

STANDARD = Difficulty(mean=0, variance=1)


def choose(strategy, step, pooled=False):
    """The losses of all candidates (5, 8), those of the chosen, and both sets of episodes."""
    pool, rng = (
        Pool.of(torch.zeros(200, 1), {"a": [10] * 8, "b": [10] * 12}),
        np.random.default_rng(0),
    )
    worth, seen = torch.from_numpy(rng.random(200)), []

    def loss(episodes):
        return worth[episodes.support].sum(dim=1) + worth[episodes.query].sum(dim=1)

    recipe = get_recipe("paper", strategy=strategy, pooled=pooled)
    sample = sample_episodes(pool, Shape.even(5, 2, 3), 8, rng)
    chosen = choose_episodes(recipe, step, pool, sample, lambda e: seen.append(e) or loss(e), rng)
    return loss(seen[0]).view(5, 8), loss(chosen), sample, seen[0]


def test_candidates_are_the_sample_and_four_more_from_its_classes():
    _, _, sample, seen = choose("at", 0)
    rows = torch.cat([seen.support, seen.query], dim=1).view(5, 8, 25)
    assert rows[0].equal(torch.cat([sample.support, sample.query], dim=1))
    for other in rows[1:]:
        assert (other // 10).equal(rows[0] // 10)
        assert not other.equal(rows[0])
        assert {len(set(images)) for images in other.tolist()} == {25}


@pytest.mark.parametrize(
    ("strategy", "step", "hardest"),
    [("at", 0, True), ("act", 0, False), ("act", 29_999, False), ("act", 30_000, True)],
)
def test_at_takes_the_hardest_and_act_the_easiest_for_half_of_the_epochs(strategy, step, hardest):
    losses, chosen, *_ = choose(strategy, step)
    assert chosen.equal(losses.amax(dim=0) if hardest else losses.amin(dim=0))
    losses, chosen, *_ = choose(strategy, step, pooled=True)
    assert chosen.equal(losses.flatten().sort(descending=hardest).values[:8])


def test_resplit_finds_the_hardest_split_of_the_same_images():
    head, embeddings = build_head("protonet"), torch.randn(6, 2, 2, 3, requires_grad=True)
    recipe = get_recipe("finetune", strategy="resplit", shots=[1])
    chosen = hardest_split(head, embeddings, recipe)
    assert chosen.requires_grad
    assert chosen.sort(dim=2).values.equal(embeddings.sort(dim=2).values)
    first, second = ([each, each.flip(1)] for each in embeddings.unbind(dim=1))
    all_four = torch.stack(
        [sample_losses(head, torch.stack([a, b], dim=1), recipe) for a in first for b in second]
    )
    assert (all_four.amax(dim=0) > all_four.mean(dim=0) + 1e-3).all()
    torch.testing.assert_close(sample_losses(head, chosen, recipe), all_four.amax(dim=0))


def test_uniform_has_the_published_weights():
    weights = [weight("uniform", z, STANDARD, 0) for z in (0, 1, -2, 2.58, 2.59, -9)]
    assert weights == pytest.approx([0.481, 0.793, 3.554, 13.41, 1, 1], rel=1e-3)
    assert weight("uniform", 7, Difficulty(mean=3, variance=4), 0) == pytest.approx(3.554, rel=1e-3)


@pytest.mark.parametrize(
    ("strategy", "done", "target"),
    [
        ("uniform", 0.3, stats.uniform(-C, 2 * C)),
        ("easy", 0.3, stats.uniform(-C, C)),
        ("hard", 0.3, stats.uniform(0, C)),
        ("curriculum", 0, stats.truncnorm(0, 2 * C, loc=-C)),
        ("curriculum", 0.5, stats.truncnorm(-C, C)),
        ("curriculum", 1, stats.truncnorm(-2 * C, 0, loc=C)),
    ],
)
def test_weighted_samples_have_the_target_distribution(strategy, done, target):
    def density(z):
        return weight(strategy, z, STANDARD, done) * stats.truncnorm(-C, C).pdf(z)

    for upto in (-1, 0, 1, C):
        assert integrate.quad(density, -C, upto, points=[0])[0] == pytest.approx(
            target.cdf(upto), abs=1e-4
        )


def test_online_weights_come_before_the_update_and_after_a_hundred_steps():
    difficulty = Difficulty(mean=0, variance=1)
    first, second = online_weights("uniform", [1.0, 0.1], difficulty, 100, 0)
    assert (first, second) == pytest.approx((0.793, 0.481), rel=1e-3)
    assert (difficulty.mean, difficulty.variance) == pytest.approx((0.1, 0.9 * (0.9 + 0.081)))
    assert online_weights("uniform", [1.0, 2.0], difficulty, 99, 0) == [1, 1]
    assert difficulty.mean == pytest.approx(0.371)


def test_the_weighted_loss_is_divided_by_the_effective_sample_size():
    losses = torch.tensor([1.0, 2.0, 4.0])
    assert weighted_loss(losses, [1, 1, 1]) == pytest.approx(7 / 3)
    assert weighted_loss(losses, [3, 1, 0]) == pytest.approx(5 / 1.6)
    assert weighted_loss(losses, [0, 0, 0]) == 0


def new_trainer(learner="protonet", backbone="conv4", **changes):
    torch.manual_seed(0)
    pool = Pool.of(torch.randint(256, (36, 16, 16, 3), dtype=torch.uint8), {"noise": [6] * 6})
    model = Model(Architecture(backbone=backbone, learner=learner, image_size=16))
    recipe = get_recipe(
        "slides", ways=3, shots=[2], episodes_per_step=3, validation_episodes=1, **changes
    )
    return trainer.Trainer(
        model, pool, pool, recipe, 0, (build_head("protonet"), torch.randn(36, 8))
    )


@pytest.mark.parametrize("learner", ["r2d2", "feat", "maml"])
def test_scoring_candidates_changes_no_weight_and_no_statistic(learner):
    training = new_trainer(learner, strategy="at")
    training._step()
    before = copy.deepcopy(training.model.state_dict())
    sample = sample_episodes(training.train, training.shape, 3, np.random.default_rng(0))
    assert training._test_losses(sample).equal(training._test_losses(sample))
    torch.testing.assert_close(training.model.state_dict(), before, rtol=0, atol=0)


def test_every_strategy_and_option_trains_in_its_own_way(monkeypatch):
    monkeypatch.setattr(importance, "WARM_UP_STEPS", 2)
    options = [{"strategy": name} for name in typing.get_args(Strategy)]
    options += [{"strategy": "at", "pooled": True}, {"strategy": "uniform", "offline": True}]

    def digest(changes):
        training = new_trainer(**changes)
        for _ in range(5):
            training._step()
        return training.model.encoder.digest()

    digests = [digest(changes) for changes in options]
    assert len(set(digests)) == 10
    assert digest(options[0]) == digests[0]  # Otherwise any two runs would differ.


def test_offline_weights_come_from_the_frozen_model_alone():
    training = new_trainer(strategy="hard", offline=True)
    sample = sample_episodes(training.train, training.shape, 400, np.random.default_rng(1))
    weights = np.array(training._weights(sample, torch.zeros(400)))
    losses = training._scorer_losses(sample).numpy()
    assert 0.35 < np.mean(weights == 0) < 0.65
    assert losses[weights == 0].max() < losses.mean() + 0.2 * losses.std()
    assert training.history.difficulty == Difficulty()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"strategy": "hardest"}, "'baseline', 'at', 'act', 'resplit'"),
        ({"strategy": "uniform", "pooled": True}, "pooled only goes with at, act"),
        ({"strategy": "at", "offline": True}, "offline only goes with uniform"),
    ],
)
def test_an_option_of_another_strategy_is_refused(changes, reason):
    with pytest.raises(ModelsError, match=reason):
        get_recipe("paper", **changes)


def test_forgetting_events_are_as_defined():
    curves = [[0.5, 0.7, 0.65, 0.7, 0.6], [0.5, 0.46, 0.42, 0.6, 0.58]]
    epochs = [
        Epoch(
            epoch=j, train_loss=1, validation_loss=1, validation_accuracy=1, tracked_loss=[1, 1],
            tracked_accuracy=list(accuracies), tracked_hardness=[j, -j],
        )
        for j, accuracies in enumerate(zip(*curves, strict=True))
    ]  # fmt: skip
    events = [(e.hardness, e.local_events, e.global_event) for e in forgetting(epochs, 0.05)]
    assert events == [(4, [2, 4], True), (-4, [], False)]
    assert forgetting(epochs, 0.03)[1].local_events == [1, 2]
