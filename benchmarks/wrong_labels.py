"""How often the finding `mislabelled_support` is right, in domains that are left out of every fit.

    python -m benchmarks.wrong_labels RUNS [MODEL]

Each episode has up to five classes of five images, from the shipped banks, and no queries. It is
solved as it is, and again with one image replaced by one of another class. The data's own wrong
labels count as false alarms.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.domains import FIELD_DOMAINS, FOLDS
from benchmarks.from_banks import banks, examples, fold_folder, give_names, unranked
from hardshot_models import Predictor
from hardshot_models.evaluation.accuracy import WAYS
from hardshot_models.spec.card import DEFAULT_MODEL, open_model
from hardshot_models.task import Example

EPISODES = 40
SHOTS = 5


def named(predictor: Predictor, support: list[Example]) -> set[str]:
    findings = predictor.solve(support, []).findings
    return {file for each in findings if each.kind == "mislabelled_support" for file in each.files}


def trial(
    predictor: Predictor, classes: list[list[Example]], rng: np.random.Generator
) -> tuple[bool, bool]:
    """Whether the planted label is found, and whether the clean episode is told of one."""
    chosen = [classes[way] for way in rng.permutation(len(classes))[:WAYS]]
    drawn = [[each[n] for n in rng.permutation(len(each))] for each in chosen]
    clean = [image for each in drawn for image in each[:SHOTS]]
    planted = replace(drawn[1][SHOTS], label=clean[0].label)
    return planted.file in named(predictor, [planted, *clean[1:]]), bool(named(predictor, clean))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    given, rates = parser.parse_args(), {}
    for number, fold in enumerate(FOLDS):
        predictor = unranked(*open_model(fold_folder(given.runs, number, given.model)))
        for domain in fold:
            bank, rng = banks(given.model, [domain]), np.random.default_rng(0)
            ways = {f"class {way}": rows for way, rows in enumerate(bank.domains[domain])}
            if bank.names is not None:
                give_names(predictor, {name: bank.names[rows.start] for name, rows in ways.items()})
            quick = banks(given.model, [domain], quick=True) if predictor.quick else None
            classes = [examples(bank, rows, name, quick) for name, rows in ways.items()]
            rates[domain] = np.mean([trial(predictor, classes, rng) for _ in range(EPISODES)], 0)
            print("{}: {:.0%} found, {:.0%} told".format(domain, *rates[domain]), flush=True)
    for title, domains in (("All", FIELD_DOMAINS), ("The last fold", FOLDS[-1])):
        found, told = np.mean([rates[domain] for domain in domains], axis=0)
        print(f"{title}: {found:.1%} of planted labels found, {told:.1%} of clean episodes told")


if __name__ == "__main__":
    main()
