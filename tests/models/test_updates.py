"""Updating a fit: it gives what a fresh fit does, without redoing the work."""

import functools
import random
import weakref
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from hardshot_models import FittedClassifier, Predictor
from hardshot_models.encoders.features import Features
from hardshot_models.fitted_stage import stored_groupings
from hardshot_models.heads import algebra
from hardshot_models.heads.fit_cache import FitCache
from hardshot_models.stage import SecondEncoder
from hardshot_models.task import Example, Task, copy_groups, sources_of


@functools.cache
def load(name):
    return Predictor.load(name, "cpu")


@pytest.fixture(autouse=True)
def _without_a_text_encoder(monkeypatch):
    def names(self, classes):
        return torch.eye(768)[[ord(name) for name in classes]]

    monkeypatch.setattr(SecondEncoder, "names", names)


@pytest.fixture
def inversions(monkeypatch):
    """The sizes of the systems that have been solved from nothing."""
    sizes, by_lu = [], algebra._by_lu

    def counted(function, matrices, *others):
        sizes.append(matrices.shape[-1])
        return by_lu(function, matrices, *others)

    monkeypatch.setattr(algebra, "_by_lu", counted)
    return sizes


def made_up(model, count, spread=2.0):
    """Images of the classes a, b and c in turn, with embeddings for every stage."""
    rng, ways = np.random.default_rng(0), np.arange(count) % 3

    def embedded():
        means = rng.normal(size=(3, model.encoder.dimension))
        vectors = means[ways] + spread * rng.normal(size=(count, model.encoder.dimension))
        return [Features(each) for each in vectors.astype(np.float32)]

    first, sources = embedded(), sources_of({"quick": embedded(), "thorough": embedded()}, count)
    return [Example(str(n), first[n], "abc"[ways[n]], sources[n]) for n in range(count)]


def assert_same(updated, fresh, queries):
    ours, theirs = updated.state(), fresh.state()
    torch.testing.assert_close(ours, theirs, rtol=1e-7, atol=1e-8)
    ours, theirs = updated.calibrated(queries), fresh.calibrated(queries)
    torch.testing.assert_close(ours.logits, theirs.logits)
    torch.testing.assert_close(ours.novelty, theirs.novelty)


@pytest.mark.parametrize(
    ("name", "effort", "spread", "stage"),
    [
        ("fusion-r2d2", "auto", 0.5, "quick"),
        ("fusion-r2d2", "standard", 2, "standard"),
        ("fusion-r2d2", "thorough", 2, "thorough"),
        ("dinov2-adaptive-metaoptnet", "auto", 2, "standard"),
        ("conv4-r2d2", "auto", 2, "standard"),
    ],
)
def test_any_labels_in_any_order_give_what_a_fresh_fit_does(
    name, effort, spread, stage, inversions, monkeypatch
):
    for module in ("heads.adaptive", "calibration.geometry"):
        monkeypatch.setattr(f"hardshot_models.{module}.LARGE_SUPPORT", 60)
    model, rng, cache = load(name), random.Random(0), FitCache()
    images = made_up(model, 200, spread)
    support, unlabelled, queries = images[:150], images[150:190], images[190:]
    stages, updates = set(), 0
    for step in range(12):
        rng.shuffle(support)
        for edit in rng.choices(["add", "change", "remove"], k=rng.choice([1, 1, 1, 3])):
            if edit == "add":
                support.append(unlabelled.pop())
            elif edit == "change":
                support[0] = replace(support[0], label=rng.choice("abc"))
            else:
                unlabelled.append(support.pop())
        if step == 9:  # One image under two labels, of which one is a new class.
            support.append(replace(support[0], file="twin", label="d"))
        inversions.clear()
        updated = FittedClassifier(model, Task(support, effort=effort), cache=cache)
        updates += sum(size > len(updated.task.support) for size in inversions) == 0
        stages.add(updated.stage.name)
        assert_same(updated, model.fit(Task(reversed(support), effort=effort)), queries)
    assert stage in stages
    assert 0 < updates < 11  # Some of the labels have changed the metric, and some have not.


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
def test_a_label_costs_a_small_part_of_a_fit_and_inverts_no_kernel(effort, inversions):
    model, cache = load("fusion-r2d2"), FitCache()
    images = made_up(model, 400)

    def operations(support):
        inversions.clear()
        with FlopCounterMode(display=False) as counter:
            fitted = FittedClassifier(model, Task(support, effort=effort), cache=cache)
        return counter.get_total_flops(), max(inversions), fitted.task.support[-1].file

    fresh, largest, last = operations(images)
    assert largest >= len(images)
    # The last of a class is not among the first images, which decide the metric.
    without = [each for each in images if each.file != last]
    for support in (without, images):
        update, largest, _ = operations(support)
        assert update < fresh / 20
        assert largest <= 3


def test_a_cache_lets_go_of_the_second_encoders_part_once_a_fit_does_without_it():
    model, cache = load("fusion-r2d2"), FitCache()
    images = made_up(model, 30)
    thorough = FittedClassifier(model, Task(images, effort="thorough"), cache=cache)
    embeddings = weakref.ref(thorough.embeddings)
    del thorough
    assert embeddings() is not None
    FittedClassifier(model, Task(images[1:], effort="standard"), cache=cache)
    assert embeddings() is None


def test_a_stored_state_spares_the_search_for_copies_only_in_the_same_images():
    model = load("fusion-r2d2")
    images = made_up(model, 30, spread=0.5)
    images.append(replace(images[0], file="copy"))

    def searches(support, state):
        with mock.patch("hardshot_models.task.copy_groups", wraps=copy_groups) as search:
            task = Task(support, groupings=stored_groupings(state))
            fitted = FittedClassifier(model, task, state)
            state = fitted.state()
        return search.call_count, fitted.standard.task.copies["0"], state

    *first, state = searches(images, {})
    assert first == [2, ["0", "copy"]]  # Once for each of `quick` and `standard`.
    assert searches(images[::-1], state)[:2] == (0, ["0", "copy"])
    assert searches([*images[:-1], replace(images[-1], label="b")], state)[:2] == (2, ["0"])


def test_a_thousand_updates_keep_an_inverse_exact_without_computing_it_again():
    rng, cache = random.Random(0), FitCache()
    points = list(torch.from_numpy(np.random.default_rng(0).normal(1, size=(80, 100))))
    with mock.patch.object(algebra, "inverse", wraps=algebra.inverse) as from_nothing:
        for _ in range(1000):
            out, new = rng.randrange(60), rng.randrange(60, 80)
            points[out], points[new] = points[new], points[out]
            support, part = torch.stack(points[:60])[None], cache.part("stage", points[:60])
            kernel = algebra.regularised(part.products(support), torch.tensor(1.0))
            inverse = part.inverse("ridge", kernel)
    expected = torch.linalg.inv(support @ support.mT + torch.eye(60))
    torch.testing.assert_close(inverse, expected, rtol=0, atol=1e-11)
    assert from_nothing.call_count == 1
