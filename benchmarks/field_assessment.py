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
from benchmarks.from_banks import banks, fold_folder
from hardshot_models import load_model
from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.forecast import pooled_features
from hardshot_models.calibration.observation import Observation
from hardshot_models.calibration.simulation import Batch
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.data.episodes import Pool
from hardshot_models.devices import keep_freed_memory
from hardshot_models.evaluation.accuracy import QUERIES, SHOTS, WAYS
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import DEFAULT_MODEL, open_model

EPISODES = 120
BATCH = 10
BINS = 15
Figures = dict[str, float]
Rows = dict[str, Tensor]
"""Each with one row an episode."""


def judged(assessor: Assessor, seen: Observation) -> Rows:
    logits = assessor.temperature.logits(seen.support, seen.queries, seen.scores)
    pooled = pooled_features(seen.queries, seen.transductive, logits)
    low, middle, high = assessor.forecast_with_queries.quantiles(seen.support | pooled)[:, 0].T
    right = (logits.argmax(dim=-1) == seen.truth).float()
    accuracy, sets = right.mean(dim=1), assessor.label_sets(seen.support, logits)
    return {
        "accuracy": right,
        "confidence": logits.softmax(dim=-1).amax(dim=-1),
        "error": (middle - accuracy).abs(),
        "covered": (low <= accuracy) & (accuracy <= high),
        "width": high - low,
        "sets cover": sets[:, torch.arange(len(seen.truth)), seen.truth],
        "ordinary flagged": assessor.ood(seen.support, seen.queries) > 0.5,
        "withheld flagged": assessor.ood(seen.support, seen.ood) > 0.5,
    }


def served(model: FewShotNetwork, assessors: Sequence[Assessor], batch: Batch, seed: int) -> Rows:
    first, width = model.branches[0], model.branches[0].encoder.dimension
    support, query, ood = (each[..., :width] for each in (batch.support, batch.query, batch.ood))
    narrow = replace(batch, support=support, query=query, ood=ood)
    seen = Observation.of(first.head, narrow, "", np.random.default_rng(seed))
    rows = judged(assessors[0], seen)
    if len(assessors) > 1:
        further = judged(
            assessors[1], Observation.of(model.head, batch, "", np.random.default_rng(seed))
        )
        hard = ~assessors[0].good_enough(seen.support)
        for name, values in further.items():
            rows[name][hard] = values[hard]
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
            pool = banks(given.model, [domain])
            found = figures(model, assessors, replace(pool, items=model.adapt(pool.items)))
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
