from dataclasses import replace

import pytest
import torch

from hardshot_models import build_head
from hardshot_models.data.episodes import Pool
from hardshot_models.evaluation.comparison import ComparedModel, compare


def compared_model(seed, classes=5, noise=1.0, layout=99):
    """A model that sees the same classes as any other, through its own draw of noise."""
    centres = 0.6 * torch.randn(classes, 1, 16, generator=torch.Generator().manual_seed(layout))
    blur = noise * torch.randn(
        classes, 30, 16, generator=torch.Generator().manual_seed(1000 + seed)
    )
    return ComparedModel(
        build_head("protonet"), Pool.of((centres + blur).flatten(0, 1), {"a": [30] * classes})
    )


def test_a_model_is_no_different_from_itself():
    result = compare(compared_model(0), compared_model(0), [1, 5])
    assert (result.verdict, result.mean.interval, result.hard_tail.difference) == (
        "inconclusive",
        (0, 0),
        0,
    )
    assert result.hard_tail.candidate < result.mean.candidate - 0.05


@pytest.mark.parametrize("classes", [2, 20])
def test_a_real_difference_is_found_either_way(classes):
    good, bad = compared_model(0, classes), compared_model(1, classes, noise=3)
    assert (compare(good, bad, [1, 5]).verdict, compare(bad, good, [1, 5]).verdict) == (
        "better",
        "worse",
    )


def test_a_large_loss_is_worse_even_if_few_classes_leave_its_interval_open():
    good = compared_model(0)
    items = good.embeddings.items.clone()
    items[:60] = items[:60][torch.randperm(60, generator=torch.Generator().manual_seed(0))]
    degraded = replace(good, embeddings=replace(good.embeddings, items=items))
    result = compare(degraded, good, [1, 5])
    assert result.mean.difference < -0.1 < 0 < result.mean.interval[1]
    assert (result.verdict, compare(good, degraded, [1, 5]).verdict) == ("worse", "inconclusive")


@pytest.mark.slow
def test_interchangeable_models_are_seldom_called_different_on_five_classes():
    results = [compare(compared_model(2 * n), compared_model(2 * n + 1), [1]) for n in range(30)]
    assert sum(result.verdict != "inconclusive" for result in results) <= 4
    # An interval over the 1,000 episodes would be about ±0.005, and most of them lie beyond that.
    assert sum(abs(result.mean.difference) > 0.01 for result in results) > 15


@pytest.mark.slow
def test_models_that_are_each_better_on_other_classes_are_seldom_called_different():
    def model(seed):
        return compared_model(seed, classes=20, layout=seed)

    results = [compare(model(2 * n), model(2 * n + 1), [1]) for n in range(25)]
    assert sum(not low <= 0 <= high for low, high in (each.mean.interval for each in results)) <= 3


def test_the_hard_tail_is_scored_on_queries_that_did_not_choose_it():
    def guess(support, labels, query):
        """At chance, but the same each time, so that bad luck on a query would be repeated."""
        return (1e4 * query @ support[:, :5].mT).sin()

    guessing = replace(compared_model(0), classify=guess)
    assert compare(guessing, guessing, [1, 5]).hard_tail.candidate == pytest.approx(0.2, abs=0.02)
