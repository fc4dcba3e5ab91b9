"""How often is each kind of finding a false alarm, and how often does it find a planted fault?

    python -m benchmarks.findings DATA [--model NAME] [--episodes N] [--last-fold]

DATA holds the field domains. Tasks have two to five of a domain's first five classes, and half of
the planted episodes have labelled queries. A fold's own domains are taken out of the model's
benchmarks. Only a model that squeezes long frames, such as conv4-r2d2, can get `long_frames`.
Thresholds were chosen on the first four folds, and `--last-fold` runs the fifth instead.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.domains import FOLDS, open_field_domain
from benchmarks.from_banks import unranked
from benchmarks.planted_faults import Images
from hardshot_models import Predictor
from hardshot_models.analysis.outcome import Outcome
from hardshot_models.analysis.tasks.replay import predicted
from hardshot_models.spec.card import DEFAULT_MODEL, open_model
from hardshot_models.spec.results import Finding
from hardshot_models.task import Example, Task

CLASSES = 5
IMAGES = 30
SHOTS = 5
QUERIES = 12
# Faults go into the first images of the first classes, so that few have to be embedded.
ALTERED_CLASSES = 3
ALTERED_IMAGES = 7

EASY = 0.95
HARM = 0.1
LEAST_GAIN = 0.02
CLEAR_GAIN = 0.1
LEAST_CONFUSION = 0.1
FAIR_RECALL = 0.4
LOST_RECALL = 0.2

KINDS = (
    "mislabelled_support", "duplicate", "long_frames", "shortcut", "support_query_mismatch",
    "rarely_predicted", "confusable_classes", "more_shots", "unlike_benchmark",
)  # fmt: skip
MISMATCHES = {"darker": "darker", "blurrier": "blurrier", "tinted": "colour cast"}
SHORTCUTS = {
    "darker": "Brightness",
    "blurrier": "Sharpness",
    "backdrop": "Background",
    "smaller": "Image size",
}

Files = dict[str, list[str]]
"""By class."""
Record = tuple[str, float]


@dataclass(frozen=True)
class Subject:
    """A model, and one domain's images as it embeds them."""

    predictor: Predictor
    images: Images

    def take(self, files: Files, start: int, stop: int, fault: str | None = None) -> list[Example]:
        return [self.images(f, label, fault) for label in files for f in files[label][start:stop]]

    def solve(self, support: list[Example], queries: list[Example], labels: bool = True) -> Outcome:
        shown = queries if labels else [replace(query, label=None) for query in queries]
        return self.predictor.solve(support, shown)

    def confusion(self, support: list[Example], queries: list[Example]) -> dict[str, list[str]]:
        """By class, what its queries are taken for."""
        answers, taken = predicted(self.predictor.fit(Task(support)), queries), defaultdict(list)
        for query, answer in zip(queries, answers, strict=True):
            taken[str(query.label)].append(answer)
        return taken

    def score(self, files: Files, shots: int, start: int) -> float:
        taken = self.confusion(self.take(files, 0, shots), self.take(files, start, IMAGES))
        return float(np.mean([recall(taken, name) for name in taken]))


def recall(taken: dict[str, list[str]], name: str) -> float:
    return taken[name].count(name) / len(taken[name])


def rare_classes(taken: dict[str, list[str]]) -> list[str]:
    """Those that are predicted for far fewer queries than they have."""
    answers = [label for labels in taken.values() for label in labels]
    return [name for name in taken if answers.count(name) <= LOST_RECALL * len(taken[name])]


def accuracy(outcome: Outcome, queries: Sequence[Example]) -> float:
    return float(np.mean(np.array(outcome.labels) == [query.label for query in queries]))


def of_kind(outcome: Outcome, kind: str, words: str = "") -> list[Finding]:
    return [each for each in outcome.findings if each.kind == kind and words in each.message]


def clean(subject: Subject, files: Files, shots: int) -> Iterator[Record]:
    """One untouched support set, with two draws of queries. A finding is false if all the other
    images of its classes refute it. One that claims a fault is always taken for false."""
    support, start = subject.take(files, 0, shots), IMAGES - 2 * QUERIES
    draws = [subject.take(files, first, first + QUERIES) for first in (start, start + QUERIES)]
    taken = subject.confusion(support, subject.take(files, shots, IMAGES))
    score = np.mean([recall(taken, name) for name in taken])
    gains = {
        "more_shots": subject.score(files, shots + SHOTS, 2 * SHOTS)
        - subject.score(files, shots, 2 * SHOTS)
    }

    def is_false(finding: Finding) -> bool:
        if finding.kind == "confusable_classes":
            a, b = finding.classes
            return taken[a].count(b) + taken[b].count(a) < LEAST_CONFUSION * len(
                taken[a] + taken[b]
            )
        if finding.kind == "rarely_predicted":
            return recall(taken, finding.classes[0]) >= FAIR_RECALL
        return gains.get(finding.kind, 0) < LEAST_GAIN

    for labels in (True, False):
        outcomes = [subject.solve(support, queries, labels) for queries in draws]
        for kind in KINDS:
            found = [of_kind(outcome, kind) for outcome in outcomes]
            yield f"{kind}|comes and goes", bool(found[0]) != bool(found[1])
            for each in found:
                yield f"{kind}|given at {shots}", bool(each)
                yield f"{kind}|false alarm", any(map(is_false, each))
                if score >= EASY:
                    yield f"{kind}|when easy", bool(each)
                if kind in gains and each:
                    yield f"Points gained by following {kind}", gains[kind]
                if gains.get(kind, 0) >= CLEAR_GAIN:
                    yield f"Found: {kind} where it gains 10 points", bool(each)
        for outcome in outcomes:
            if score >= EASY:
                yield "Easy clean episodes with any finding", bool(outcome.findings)
            yield from found_rare(outcome, taken, "in a clean episode")
    yield from forecast_errors(outcomes[0], subject.solve(support, draws[0]), f"{shots}-shot")
    one = subject.solve(support, draws[0][:1], labels=False)
    yield "One query with more than three findings", len(one.findings) > 3


def found_rare(outcome: Outcome, taken: dict[str, list[str]], where: str) -> Iterator[Record]:
    named = [name for each in of_kind(outcome, "rarely_predicted") for name in each.classes]
    for name in rare_classes(taken):
        yield f"Found: a rarely predicted class, {where}", name in named
        yield f"Found: a rarely predicted class, if {outcome.hardness.source}", name in named


def forecast_errors(forecast: Outcome, measured: Outcome, when: str) -> Iterator[Record]:
    """Beside the error of giving every class the forecast accuracy."""
    assert forecast.balanced_accuracy is not None
    assert measured.balanced_accuracy is not None
    yield (
        f"Forecast error at {when}: balanced accuracy",
        abs(forecast.balanced_accuracy - measured.balanced_accuracy),
    )
    for name, truth in measured.by_class.items():
        for metric in ("recall", "precision"):
            true, expected = getattr(truth, metric), getattr(forecast.by_class[name], metric)
            if None not in (true, expected):
                yield f"Forecast error at {when}: {metric}", abs(expected - true)
                yield (
                    f"Forecast error at {when}: {metric}, if all classes were alike",
                    abs(forecast.forecast.accuracy - true),
                )


def planted_labels(subject: Subject, files: Files, labels: bool) -> Iterator[Record]:
    (first, own), (second, _), *_ = files.items()
    support, queries = subject.take(files, 0, SHOTS), subject.take(files, -QUERIES, IMAGES)
    wrong = replace(support[0], label=second)
    found = of_kind(subject.solve([wrong, *support[1:]], queries, labels), "mislabelled_support")
    yield "Found: a wrong label", any(wrong.file in each.files for each in found)

    copy = subject.images(own[0], first, "recompressed")
    found = of_kind(subject.solve(support, [*queries, copy], labels), "duplicate")
    yield "Found: a recompressed copy", any(copy.file in each.files for each in found)

    twins = files | {first: own[::2], "twin": own[1::2]}
    outcome = subject.solve(
        subject.take(twins, 0, SHOTS), subject.take(twins, SHOTS, IMAGES // 2), labels
    )
    yield "Found: one class under two names", bool(of_kind(outcome, "confusable_classes", "'twin'"))
    blamed = of_kind(outcome, "mislabelled_support", "'twin'")
    yield "False alarm: a wrong label, for one class under two names", bool(blamed)

    rest = {name: each for name, each in files.items() if name != first}
    outcome = subject.solve(support, subject.take(rest, -QUERIES, IMAGES), labels)
    named = [name for each in of_kind(outcome, "rarely_predicted") for name in each.classes]
    yield "False alarm: rarely_predicted of a class with no queries", first in named

    if len(rest) > 1:
        outcome = subject.solve(subject.take(rest, 0, SHOTS), queries, labels=False)
        yield "Found: queries of a missing class", bool(of_kind(outcome, "support_query_mismatch"))

    lopsided = subject.take({first: own}, 0, 2) + subject.take(rest, 0, IMAGES - QUERIES)
    taken = subject.confusion(lopsided, queries)
    yield from found_rare(subject.solve(lopsided, queries, labels), taken, "beside larger ones")


def planted_pixels(subject: Subject, altered: Files, rest: Files, labels: bool) -> Iterator[Record]:
    support, queries = subject.take(rest, 0, SHOTS), subject.take(altered, 0, ALTERED_IMAGES)
    before = accuracy(subject.solve(support, queries), queries)
    for fault in (*MISMATCHES, "strip"):
        outcome = subject.solve(support, subject.take(altered, 0, ALTERED_IMAGES, fault), labels)
        loss = before - accuracy(outcome, queries)
        found = of_kind(outcome, "support_query_mismatch", MISMATCHES.get(fault, "shape"))
        found += (squeezed := of_kind(outcome, "long_frames"))
        if fault == "strip" and not subject.predictor.encoder.tiles:
            yield "Found: long_frames, of strip queries", bool(squeezed)
            if loss >= HARM:
                yield "Found: long_frames, of strip queries that lose 10 points", bool(squeezed)
        yield f"Points lost by {fault} queries", loss
        yield f"Found and named: {fault} queries", bool(found)
        if loss >= HARM:
            yield f"Found and named: {fault} queries that lose 10 points", bool(found)

    first = min(altered)
    others = [image for image in support if image.label != first]
    for fault, cue in SHORTCUTS.items():
        marked = subject.take({first: altered[first]}, 0, SHOTS, fault)
        found = of_kind(subject.solve(marked + others, []), "shortcut", cue)
        yield f"Found and named: a shortcut, one class {fault}", bool(found)
        fresh = subject.take(rest, SHOTS, SHOTS + QUERIES)
        outcome, taken = (
            subject.solve(marked + others, fresh, labels),
            subject.confusion(marked + others, fresh),
        )
        yield from found_rare(outcome, taken, "whose support is spoilt")


def domain_records(subject: Subject, classes: Files, episodes: int) -> Iterator[Record]:
    rng = np.random.default_rng(0)

    def shuffled(names: Sequence[str], part: slice) -> Files:
        return {n: rng.permutation(classes[n][part]).tolist() for n in names}

    for episode in range(episodes):
        names = rng.permutation(list(classes))[: rng.integers(2, CLASSES + 1)].tolist()
        files, labels = shuffled(names, slice(None)), episode % 2 == 0
        for shots in (1, SHOTS):
            yield from clean(subject, files, shots)
        yield from planted_labels(subject, files, labels)
        few = list(classes)[:ALTERED_CLASSES]
        altered, rest = (
            shuffled(few, part) for part in (slice(ALTERED_IMAGES), slice(ALTERED_IMAGES, None))
        )
        yield from planted_pixels(subject, altered, rest, labels)
    outcome = subject.solve(subject.take(dict(list(classes.items())[:2]), 0, 2, "noise"), [])
    yield (
        "Found: images of pure noise, as unlike_benchmark",
        bool(of_kind(outcome, "unlike_benchmark")),
    )


def without(name: str, fold: Sequence[str]) -> Predictor:
    """A model whose benchmarks lack a fold's domains."""
    card, read = open_model(name)
    banks = {domain: file for domain, file in card.banks.items() if domain not in fold}
    card = card.model_copy(
        update={"banks": banks, "benchmarks": {card.default_benchmark: list(banks)}}
    )
    return unranked(card, read)


def report(records: dict[str, list[float]]) -> None:
    columns = ("given at 1", f"given at {SHOTS}", "false alarm", "when easy", "comes and goes")
    count, easy = (len(records[f"{KINDS[0]}|{column}"]) for column in ("false alarm", "when easy"))
    print(f"In % of {count} clean episodes, of which {easy} are easy:")
    print(" " * 22, *(f"{column:>15}" for column in columns))
    for kind in KINDS:
        print(f"{kind:22}", *(f"{100 * np.mean(records[f'{kind}|{c}']):15.1f}" for c in columns))
    for name in sorted(name for name in records if "|" not in name):
        print(f"{name:72} {100 * np.mean(records[name]):5.1f} of {len(records[name])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--episodes", type=int, default=6)
    parser.add_argument("--last-fold", action="store_true")
    options = parser.parse_args()
    records = defaultdict(list)
    for fold in FOLDS[-1:] if options.last_fold else FOLDS[:-1]:
        predictor = without(options.model, fold)
        for domain in fold:
            found = open_field_domain(options.data, domain).part("test", IMAGES)
            classes = {name: list(map(str, found[name])) for name in list(found)[:CLASSES]}
            subject = Subject(predictor, Images(predictor.encoder))
            for name, value in domain_records(subject, classes, options.episodes):
                records[name].append(value)
    report(records)


if __name__ == "__main__":
    main()
