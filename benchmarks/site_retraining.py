"""What retraining on a site's own classes gains, in the hardest field domains.

    python -m benchmarks.site_retraining DATA RUNS [--domain NAME ...] [--strategy NAME ...]

The base is `dinov2-adaptive-r2d2`, trained and calibrated without the domain. It is retrained on
half of the domain's images, and tested on episodes of the other half, less any near copies of the
first. `all in the support` is the base, with the first half added to each episode's support.
`elsewhere` is the change over the other field domains. Pairs are for one shot and five.
"""

import argparse
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.cross_validation import IMAGES_PER_CLASS, fold_folder
from benchmarks.domains import FIELD_DOMAINS, FOLDS, open_field_domain
from benchmarks.field_accuracy import interval
from benchmarks.field_assessment import forecasts, trials
from hardshot_models import get_recipe, load_model, split_by_images, train
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.copies.splits import SplitImage, near_copies
from hardshot_models.data.datasets import load_thumbnail, read_frame
from hardshot_models.data.episodes import Episodes, Pool, Shape, sample_episodes
from hardshot_models.data.loading import Loader
from hardshot_models.data.measures import measure
from hardshot_models.devices import keep_freed_memory
from hardshot_models.evaluation.accuracy import QUERIES, SHOTS, WAYS
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import LIGHTER_MODEL, read_file
from hardshot_models.spec.comparison import HARD_DOMAINS
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.progress import silent
from hardshot_models.training.run import RunOptions, fit, prepare

EPISODES = 200
EPISODES_ELSEWHERE = 20
Figures = dict[str, list[float]]


def halves(dataset: ImageDataset) -> tuple[ImageDataset, ImageDataset]:
    listed = [(name, n, f) for name, files in dataset.files.items() for n, f in enumerate(files)]
    images = [SplitImage.of(name, read_frame(file, load_thumbnail)) for name, _, file in listed]
    groups = near_copies(images)
    copied = {listed[r][2] for g in groups if any(listed[r][1] % 2 == 0 for r in g) for r in g}
    first = {name: files[::2] for name, files in dataset.files.items()}
    second = {name: [f for f in files if f not in copied] for name, files in dataset.files.items()}
    return replace(dataset, files=first), replace(dataset, files=second)


def draw(pool: Pool, count: int) -> list[Episodes]:
    shapes = (pool.fit(WAYS, shots, QUERIES) for shots in SHOTS)
    return [sample_episodes(pool, shape, count, np.random.default_rng(0)) for shape in shapes]


def accuracies(
    model: FewShotNetwork, items: torch.Tensor, drawn: Sequence[Episodes]
) -> list[float]:
    adapted = model.adapt(items)
    return [100 * measure(model.head, adapted, each).accuracy.mean().item() for each in drawn]


def with_more_support(episodes: Episodes, fresh: Pool, sent: Pool) -> Episodes:
    """As rows of the fresh items and then the sent ones. Each class gets as many."""
    (fresh_classes,), (sent_classes,) = fresh.domains.values(), sent.domains.values()
    shape, extra = episodes.shape, min(map(len, sent_classes))
    by_class = episodes.support.unflatten(1, (shape.ways, -1))
    starts = torch.tensor([rows.start for rows in fresh_classes])
    classes = torch.searchsorted(starts, by_class[..., 0].contiguous(), right=True) - 1
    added = torch.tensor([list(rows[:extra]) for rows in sent_classes])[classes] + len(fresh.items)
    larger = Shape.even(shape.ways, shape.shots[0] + extra, shape.queries[0])
    return Episodes(larger, torch.cat([by_class, added], dim=2).flatten(1), episodes.query)


@torch.no_grad()
def elsewhere(data: Path, domain: str, base: FewShotNetwork, model: FewShotNetwork) -> list[float]:
    changes = []
    for other in set(FIELD_DOMAINS) - {domain}:
        pool = Loader(base, [open_field_domain(data, other)]).embeddings("test", IMAGES_PER_CLASS)
        drawn = draw(pool, EPISODES_ELSEWHERE)
        after, before = (accuracies(each, pool.items, drawn) for each in (model, base))
        changes.append(np.subtract(after, before))
    return list(np.mean(changes, axis=0))


def retrain(data: Path, runs: Path, domain: str, strategies: Sequence[str]) -> Figures:
    fold = next(number for number, fold in enumerate(FOLDS) if domain in fold)
    folder, out = fold_folder(data, runs, LIGHTER_MODEL, fold), runs / f"site-{domain}"
    base, (first, second) = load_model(folder), halves(open_field_domain(data, domain))
    sent, fresh = (Loader(base, [half]).embeddings("test") for half in (first, second))
    drawn, dataset = draw(fresh, EPISODES), split_by_images(first)
    shutil.rmtree(out, ignore_errors=True)

    started = time.monotonic()
    card = train([dataset], out, get_recipe("site"), base=folder, device="cpu")
    seconds, model = time.monotonic() - started, load_model(out)
    figures = {"base": accuracies(base, fresh.items, drawn)}
    figures["baseline"] = accuracies(model, fresh.items, drawn)
    for strategy in strategies:
        prepared = prepare([dataset], RunOptions(base=folder, device="cpu"), silent)
        trainer = fit(prepared, out / strategy, get_recipe("site", strategy=strategy))
        figures[strategy] = accuracies(trainer.model, fresh.items, drawn)
    enlarged = [with_more_support(each, fresh, sent) for each in drawn]
    figures["all in the support"] = accuracies(base, torch.cat([fresh.items, sent.items]), enlarged)
    figures["elsewhere"] = elsewhere(data, domain, base, model)

    assert card.site_assessor is not None
    assessor = read_assessor(read_file(out, card.site_assessor.file))
    adapted = replace(fresh, items=model.adapt(fresh.items))
    assessed = [forecasts(trials(model, [assessor], adapted, shots, WAYS)) for shots in SHOTS]
    for name in ("error", "covered", "sets cover", "ECE×100"):
        figures[name] = [each[name] for each in assessed]
    return figures | {"seconds": [seconds]}


def show(title: str, figures: Figures) -> None:
    pairs = (f"{name} {' / '.join(f'{v:.1f}' for v in each)}" for name, each in figures.items())
    print(f"{title}: {', '.join(pairs)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--domain", nargs="+", default=HARD_DOMAINS)
    parser.add_argument("--strategy", nargs="*", default=["at", "act", "uniform"])
    given, table = parser.parse_args(), defaultdict(list)
    keep_freed_memory()
    for domain in given.domain:
        show(domain, figures := retrain(given.data, given.runs, domain, given.strategy))
        for name, values in figures.items():
            table[name].append(values)
    show("Mean", {name: list(np.mean(rows, axis=0)) for name, rows in table.items()})
    for name, other in (("baseline", "base"), *((each, "baseline") for each in given.strategy)):
        gains = np.subtract(table[name], table[other]).T
        print(f"{name} over {other}: {' / '.join(map(interval, gains))}")


if __name__ == "__main__":
    main()
