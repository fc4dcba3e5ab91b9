"""A fusion model's accuracy in each field domain, after training without that domain.

    python -m benchmarks.field_accuracy RUNS [MODEL] [--strategy NAME ...] [--folds N]

Everything solves the same episodes of up to five ways, from the shipped banks. The model runs as it
is served, and `quick` and `standard` are those stages alone. Logistic regression sees an encoder's
own summary of an image. The hardest episodes are the 3% with the highest mean rank in loss under
the model and `standard`, scored on other queries. Intervals are paired, over domains.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from benchmarks.baselines import logistic_regression, zero_shot
from benchmarks.domains import FOLDS
from benchmarks.from_banks import banks, first_stage, fold_folder, fold_network, served_bank
from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.meta_features import FittedHead
from hardshot_models.calibration.quick import worth_trying
from hardshot_models.calibration.serving import quick_answers
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.data.episodes import Episodes, Pool, sample_episodes
from hardshot_models.data.measures import HARD_SHARE, Measures, batches, measure
from hardshot_models.devices import keep_freed_memory
from hardshot_models.encoders.names import embed_names
from hardshot_models.evaluation.accuracy import WAYS
from hardshot_models.heads.fusion import Cascade
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import DEFAULT_MODEL, open_model

EPISODES = {1: 300, 5: 150, 20: 30}
"""In each domain, by shots."""
QUERIES = 20  # Half of them choose the hardest episodes, and the others score them.
Table = Mapping[str, Mapping[str, float]]
"""By domain and by column."""


@torch.no_grad()
def solve(
    model: FewShotNetwork, assessor: Assessor, pool: Pool, episodes: Episodes
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Logits (episodes, queries, ways) by each way of running it, and masks of the queries that
    took each path. `pool` is a `served_bank`."""
    head, second = model.head, model.architecture.second
    assert isinstance(head, Cascade)
    assert second
    fusion, width, both, rows = head.fusion, head.fusion.widths[0], sum(head.fusion.widths), []
    numbered = embed_names(second, [f"class {n + 1}" for n in range(episodes.shape.ways)])
    for support, labels, query, names in batches(pool.items, episodes, pool.names):
        first = FittedHead.of(fusion.first, support[..., :width], labels)
        small = FittedHead.of(fusion.first, support[..., both:], labels)
        standard = first.adaptation(query[..., :width])
        quick, doubted = quick_answers(assessor, small(query[..., both:]))
        easy = (assessor.good_enough(small.features) & worth_trying(episodes.shape.shots))[:, None]
        goes_on = head.doubts(standard) & ~assessor.good_enough(first.features)[:, None] & ~easy
        own, meaningless, swapped = (
            fusion.extend(first.adaptation, support[..., :both], labels, each)(query[..., :both])
            for each in (names, numbered.expand_as(names), names.roll(1, dims=1))
        )
        early = quick.where((easy & ~doubted)[..., None], standard)
        served = [each.where(goes_on[..., None], early) for each in (own, meaningless, swapped)]
        rows.append(
            (quick, standard, own, *served, goes_on, easy.expand_as(doubted), easy & ~doubted)
        )
    *logits, went_on, started, stayed = map(torch.cat, zip(*rows, strict=True))
    columns = ("quick", "standard", "every stage", "model", "meaningless names", "swapped names")
    paths = {"went on": went_on, "started on quick": started, "stayed on quick": stayed}
    return dict(zip(columns, logits, strict=True)), paths


def rivals(model: FewShotNetwork, pool: Pool, episodes: Episodes) -> Iterator[tuple[str, Measures]]:
    first, second = (own[:, : b.encoder.widths[0]] for b, own in model.by_branch(pool.items))
    yield "logistic regression on DINOv2", measure(logistic_regression, first, episodes)
    yield "logistic regression on SigLIP 2", measure(logistic_regression, second, episodes)
    yield "SigLIP 2 zero-shot", measure(zero_shot, second, episodes, pool.names)


def hardest(halves: list[list[list[Measures]]]) -> str:
    """Accuracy on the hardest episodes, from measures by domain, model and half of the queries."""
    models = range(len(halves[0]))
    losses = [torch.cat([domain[model][0].loss for domain in halves]) for model in models]
    ranks = torch.stack([each.argsort().argsort() for each in losses]).sum(dim=0)
    rows = ranks.topk(round(HARD_SHARE * len(ranks))).indices
    fresh = (torch.cat([domain[model][1].accuracy for domain in halves]) for model in models)
    return " to ".join(f"{100 * each[rows].mean():.1f}" for each in fresh)


def interval(differences: np.ndarray) -> str:
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.2f} ({low:+.2f} to {high:+.2f}; worst {differences.min():+.1f})"


def report(title: str, table: Table, strategies: list[str]) -> None:
    names = next(iter(table.values()))
    columns = {name: np.array([row[name] for row in table.values()]) for name in names}
    print(f"  {title}: " + ", ".join(f"{name} {each.mean():.1f}" for name, each in columns.items()))
    pairs = [
        ("model", "standard"),
        ("meaningless names", "standard"),
        ("swapped names", "meaningless names"),
        ("model", "every stage"),
        *((strategy, "baseline") for strategy in strategies if strategy != "baseline"),
    ]
    for one, other in pairs:
        print(f"    {one} over {other}: {interval(columns[one] - columns[other])}")


def report_quick(title: str, gains: Mapping[str, list[float]]) -> None:
    """By domain, the gain over `standard` of each episode that started on `quick`."""
    every = [gain for each in gains.values() for gain in each]
    means = {name: round(100 * fmean(each), 2) for name, each in gains.items() if len(each) >= 10}
    print(f"{title}: {len(every)} episodes on quick gain {100 * fmean(every):+.2f}; {means}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--strategy", nargs="*", default=[])
    parser.add_argument("--folds", type=int, default=len(FOLDS), help="4 leaves the last unseen.")
    given = parser.parse_args()
    keep_freed_memory()

    strategies = ["baseline", *given.strategy] if given.strategy else []
    tables: dict[int, dict[str, dict[str, float]]] = {shots: {} for shots in EPISODES}
    halves: dict[int, list[list[list[Measures]]]] = {shots: [] for shots in EPISODES}
    on_quick = defaultdict[str, list[float]](list)
    for number, fold in enumerate(FOLDS[: given.folds]):
        model = fold_network(given.runs, given.model, number)
        others = {name: fold_network(given.runs, given.model, number, name) for name in strategies}
        card, read = open_model(fold_folder(given.runs, number, first_stage(given.model)))
        assessor = read_assessor(read(card.served_assessor().file))
        for domain in fold:
            pool, served = banks(given.model, [domain]), served_bank(model, given.model, domain)
            for shots, count in EPISODES.items():
                shape = pool.fit(WAYS, shots, QUERIES)
                episodes = sample_episodes(pool, shape, count, np.random.default_rng(0))
                logits, paths = solve(model, assessor, served, episodes)
                truth = shape.query_labels()
                found = {name: Measures.of(each, truth) for name, each in logits.items()}
                found |= rivals(model, pool, episodes)
                for name, each in others.items():
                    found[name] = measure(each.head, each.adapt(pool.items), episodes, pool.names)
                shares = {name: each.accuracy for name, each in found.items()} | paths
                gains = found["model"].accuracy - found["standard"].accuracy
                on_quick[domain] += gains[paths["started on quick"][:, 0]].tolist()
                tables[shots][domain] = {
                    n: 100 * v.float().mean().item() for n, v in shares.items()
                }
                halves[shots].append(
                    [
                        [
                            Measures.of(logits[name][:, half], truth[half])
                            for half in shape.query_halves()
                        ]
                        for name in ("standard", "model")
                    ]
                )
            cells = (
                f"{t[domain]['standard']:.1f} to {t[domain]['model']:.1f}" for t in tables.values()
            )
            print(f"{domain:18} {' | '.join(cells)}", flush=True)

    report_quick("All", on_quick)
    if given.folds == len(FOLDS):
        report_quick("The last fold", {name: on_quick[name] for name in FOLDS[-1]})
    for shots, table in tables.items():
        print(f"{shots}-shot; the hardest episodes on fresh queries: {hardest(halves[shots])}")
        report("All", table, strategies)
        if given.folds == len(FOLDS):
            report("The last fold", {name: table[name] for name in FOLDS[-1]}, strategies)


if __name__ == "__main__":
    main()
