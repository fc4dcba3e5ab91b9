"""Forecasts, probabilities and novelty, in each field domain, left out of every fit.

    python -m benchmarks.field_assessment RUNS [MODEL] [--folds N]

The model and its assessors are fitted without each fold in turn, from the shipped banks, and each
episode gets the stages that would serve it. Episodes have up to five ways and 15 queries a class.
Where a class is withheld they have one way fewer, if need be.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.domains import FOLDS
from benchmarks.from_banks import fold_folder, served_bank
from hardshot_models import load_model
from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.forecast import pooled_features
from hardshot_models.calibration.meta_features import FittedHead
from hardshot_models.calibration.observation import Observation
from hardshot_models.calibration.quick import doubts, worth_trying
from hardshot_models.calibration.serving import quick_answers
from hardshot_models.calibration.simulation import Batch
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.data.episodes import Pool
from hardshot_models.devices import keep_freed_memory
from hardshot_models.evaluation.accuracy import QUERIES, SHOTS, WAYS
from hardshot_models.heads.base import Head
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import DEFAULT_MODEL, open_model

EPISODES = 120
BATCH = 10
BINS = 15
Figures = dict[str, float]
Rows = dict[str, Tensor]
"""Each with one row an episode."""


def answers(assessor: Assessor, seen: Observation) -> Rows:
    """For each ordinary query, and for each of the withheld class."""
    logits = assessor.logits(seen.support, seen.queries, seen.scores)
    return {
        "logits": logits,
        "sets": assessor.plausible(seen.support, seen.queries, logits),
        "novelty": assessor.novelty(seen.support, seen.queries),
        "withheld": assessor.novelty(seen.support, seen.ood),
    }


def judged(assessor: Assessor, seen: Observation, given: Rows) -> Rows:
    logits = given["logits"]
    pooled = pooled_features(seen.queries, seen.transductive, logits)
    low, middle, high = assessor.forecast_with_queries.quantiles(seen.support | pooled)[:, 0].T
    right = (logits.argmax(dim=-1) == seen.truth).float()
    accuracy, sets = right.mean(dim=1), given["sets"]
    return {
        "accuracy": right,
        "confidence": logits.softmax(dim=-1).amax(dim=-1),
        "error": (middle - accuracy).abs(),
        "covered": (low <= accuracy) & (accuracy <= high),
        "width": high - low,
        "sets cover": sets[:, torch.arange(len(seen.truth)), seen.truth],
        "ordinary flagged": given["novelty"] > 0.5,
        "withheld flagged": given["withheld"] > 0.5,
    }


def served(model: FewShotNetwork, assessors: Sequence[Assessor], batch: Batch, seed: int) -> Rows:
    """`batch` is from a `served_bank`."""
    first, standard, trained = model.branches[0], assessors[0], model.encoder.dimension

    def observed(head: Head, columns: slice) -> Observation:
        support, query, ood = (x[..., columns] for x in (batch.support, batch.query, batch.ood))
        own = replace(batch, support=support, query=query, ood=ood)
        return Observation.of(head, own, "", np.random.default_rng(seed))

    def overrule(episodes: Tensor, others: Rows) -> None:
        for name, values in others.items():
            rows[name][episodes] = values[episodes]

    seen = observed(first.head, slice(first.encoder.dimension))
    rows = judged(standard, seen, later := answers(standard, seen))
    if len(assessors) > 1 and (hard := ~standard.good_enough(seen.support)).any():
        seen = observed(model.head, slice(trained))
        hard &= ~standard.promising(seen.support) | (seen.queries["went_on"] > 0).any(dim=1)
        thorough = assessors[1].after(standard, seen.support)
        overrule(hard, judged(thorough, seen, answers(thorough, seen)))
    if model.architecture.quick and worth_trying(batch.shape.shots):
        small = FittedHead.of(first.head, batch.support[..., trained:], batch.labels)
        if (easy := standard.good_enough(small.features)).any():
            own = answers(standard, seen := observed(first.head, slice(trained, None)))
            on = doubts(own["logits"], own["novelty"])
            withheld_on = quick_answers(standard, small(batch.ood[..., trained:]))[1]
            masks = {
                "logits": on[..., None],
                "sets": on[..., None],
                "novelty": on,
                "withheld": withheld_on,
            }
            merged = {name: later[name].where(mask, own[name]) for name, mask in masks.items()}
            overrule(easy, judged(standard, seen, merged))
    return rows


def trials(
    model: FewShotNetwork, assessors: Sequence[Assessor], pool: Pool, shots: int, ways: int
) -> Rows:
    rng, shape = np.random.default_rng(2026), pool.fit(ways, shots, QUERIES)
    parts = [
        served(model, assessors, Batch.draw(pool, shape, BATCH, rng), n)
        for n in range(EPISODES // BATCH)
    ]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def calibration_error(confidence: Tensor, right: Tensor) -> float:
    bins = (confidence * BINS).long().clamp_max(BINS - 1).flatten()
    return bins.bincount((confidence - right).flatten()).abs().sum().item() / len(bins)


def forecasts(rows: Rows) -> Figures:
    found = _percent({name: each for name, each in rows.items() if "flagged" not in name})
    return found | {"ECE×100": 100 * calibration_error(rows["confidence"], rows["accuracy"])}


def _percent(shares: Mapping[str, Tensor]) -> Figures:
    return {name: 100 * values.float().mean().item() for name, values in shares.items()}


@torch.no_grad()
def figures(model: FewShotNetwork, assessors: Sequence[Assessor], pool: Pool) -> Iterator[Figures]:
    """For each number of shots."""
    (classes,) = pool.domains.values()
    for shots in SHOTS:
        rows = trials(model, assessors, pool, shots, WAYS)
        found = forecasts(rows)
        if shots > 1 and len(classes) > 2:
            if len(classes) <= WAYS:
                rows = trials(model, assessors, pool, shots, len(classes) - 1)
            found |= _percent({name: each for name, each in rows.items() if "flagged" in name})
        yield found


def summary(title: str, rows: Sequence[Figures]) -> str:
    names = dict.fromkeys(name for row in rows for name in row)
    means = (f"{n} {np.mean([row[n] for row in rows if n in row]):.1f}" for n in names)
    return f"{title}: {', '.join(means)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--folds", type=int, default=len(FOLDS), help="4 leaves the last unseen.")
    given, tables = parser.parse_args(), {shots: dict[str, Figures]() for shots in SHOTS}
    keep_freed_memory()
    for number, fold in enumerate(FOLDS[: given.folds]):
        card, read = open_model(folder := fold_folder(given.runs, number, given.model))
        stages = card.architecture.trained_stages
        assessors = [read_assessor(read(card.served_assessor(each).file)) for each in stages]
        model = load_model(folder)
        for domain in fold:
            found = figures(model, assessors, served_bank(model, given.model, domain))
            for shots, row in zip(SHOTS, found, strict=True):
                tables[shots][domain] = row
                print(summary(f"{domain}, {shots}-shot", [row]), flush=True)
    for shots, table in tables.items():
        print(summary(f"All, {shots}-shot", list(table.values())))
        if given.folds == len(FOLDS):
            print(summary("  The last fold", [table[domain] for domain in FOLDS[-1]]))
        short = {name: round(row["covered"]) for name, row in table.items() if row["covered"] < 80}
        print(f"  Intervals cover under 80% in: {short}")


if __name__ == "__main__":
    main()
