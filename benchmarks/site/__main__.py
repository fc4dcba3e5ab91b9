"""How well are a site's troubled tasks found and explained?

    python -m benchmarks.site DATA [PART ...] [--model NAME] [--sites N] [--folds N ...]

A site has 30 tasks of up to five classes, from the field domains in turn. An episode has ten
labelled queries a class. `--model` may have `{fold}` in it, to give each domain a model that was
trained without its fold. Thresholds were chosen on the first four folds.
"""

import argparse
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.domains import FOLDS
from benchmarks.site.users import (
    QUERIES,
    Domain,
    User,
    draw,
    history_of,
    open_domains,
    troubled,
)
from hardshot_models.analysis.tasks.diagnosis import diagnose
from hardshot_models.analysis.tasks.earlier_labels import earlier_labels
from hardshot_models.spec.card import DEFAULT_MODEL
from hardshot_models.spec.comparison import HARD_DOMAINS
from hardshot_models.spec.trend import RECENT, Score, find_trend, pooled

TASKS = 30
TROUBLES = (
    "label_conflicts", "mislabelled_support", "confusable_classes", "more_shots",
    "support_query_mismatch",
)  # fmt: skip
FALL = 0.15
BEFORE, AFTER = 10, 5
_DRAWN = 30
_LIVES = 20
_TRIALS = 5


def tasks_of(domains: Sequence[Domain], sites: int) -> Iterator[User]:
    return map(User, itertools.islice(itertools.cycle(domains), TASKS * sites))


def changes(domains: Sequence[Domain], sites: int, rng: np.random.Generator) -> None:
    """A task's lives are made of the same 30 episodes of each shape, drawn with replacement. It is
    looked at after every episode. A fall spoils right answers at random."""
    flagged = defaultdict(list)
    for user in tasks_of(domains, sites):
        classes, scores = user.classes, {}
        for shots in (1, 5):
            episodes = [draw(classes, shots, rng) for _ in range(_DRAWN)]
            scores[shots] = [
                Score(user.run(each), len(each.queries), len(classes), shots) for each in episodes
            ]
        for _, (first, then) in itertools.product(range(_LIVES), [(5, 5), (1, 1), (5, 1), (1, 5)]):
            before, after = (
                [scores[shots][n] for n in rng.integers(_DRAWN, size=count)]
                for shots, count in ((first, BEFORE), (then, AFTER))
            )
            shape = f"{first} shots" if first == then else f"{first} shots, then {then}"
            flagged[f"Steady, {shape}"].append(_is_flagged(before + after, 1))
            if first == then:
                kept = 1 - FALL / fmean(each.accuracy for each in scores[then])
                fallen = [
                    replace(
                        s, accuracy=rng.binomial(round(s.accuracy * s.queries), kept) / s.queries
                    )
                    for s in after
                ]
                flagged[f"A fall, {shape}"].append(_is_flagged(before + fallen, BEFORE + 1))
    for name, each in sorted(flagged.items()):
        print(f"{name}: {fmean(each):.1%} flagged")


def _is_flagged(scores: Sequence[Score], first_look: int) -> bool:
    looks = range(first_look, len(scores) + 1)
    return any(find_trend(scores[:count]).direction == "worse" for count in looks)


def intervals(domains: Sequence[Domain], sites: int, rng: np.random.Generator) -> None:
    """Supports come from ten images a class, and queries are drawn with replacement from the rest,
    so the truth is known. A task has new queries in each episode, or the same in all."""
    covered = defaultdict(list)
    for user, shots in itertools.product(map(User, domains), (1, 5)):
        tested = [image for each in user.classes for image in each[QUERIES:]]
        supports = [draw([e[:QUERIES] for e in user.classes], shots, rng) for _ in range(_DRAWN)]
        right = np.array([user.marks(replace(each, queries=tested)) for each in supports])
        count = QUERIES * len(user.classes)
        for _, same in itertools.product(range(_LIVES * sites), (False, True)):
            queries = rng.integers(len(tested), size=(1 if same else RECENT, count))
            marks = right[rng.integers(_DRAWN, size=(RECENT, 1)), queries]
            scores = [Score(each.mean(), count, len(user.classes), shots) for each in marks]
            low, high = pooled(scores, [RECENT] * count * same).interval
            name = f"{'The same' if same else 'New'} queries, {shots} shots"
            covered[name].append(low <= right.mean() <= high)
    for name, each in sorted(covered.items()):
        print(f"{name}: 90% intervals cover {fmean(each):.1%}")


def causes(domains: Sequence[Domain], sites: int, rng: np.random.Generator) -> None:
    named: dict[str, Counter[str]] = defaultdict(Counter)
    for number, user in enumerate(tasks_of(domains, sites)):
        trouble = TROUBLES[(number % len(domains) + number // len(domains)) % len(TROUBLES)]
        found = diagnose(user.fit, history_of(troubled(user, trouble, rng))).causes
        named[trouble][found[0].kind if found else "nothing"] += 1
    for trouble, first in named.items():
        print(f"{trouble}: {dict(first.most_common())}")
    right = sum(first[trouble] for trouble, first in named.items())
    print(f"The planted cause is named first in {right} of {TASKS * sites} tasks")
    unchanged = [
        diagnose(user.fit, history_of(troubled(user, "new_images", rng))).causes
        for user in map(User, domains)
    ]
    false = sum(any(c.kind == "support_query_mismatch" for c in each) for each in unchanged)
    print(f"New images that are unchanged are called changed in {false} of {len(domains)} tasks")


def labels(domains: Sequence[Domain], sites: int, rng: np.random.Generator) -> None:
    planted = named = found = in_clean = images = 0
    for user in tasks_of(domains, sites):
        truth = {image.file: image.label for each in user.classes for image in each}
        clean = history_of(troubled(user, "nothing", rng))
        in_clean += len(diagnose(user.fit, clean).doubts)
        history = history_of(troubled(user, "mislabelled_support", rng))
        wrong = {image.file for image in history.labelled if image.label != truth[image.file]}
        doubts = {doubt.image for doubt in diagnose(user.fit, history).doubts}
        planted, named = planted + len(wrong), named + len(doubts)
        found, images = found + len(doubts & wrong), images + len(clean.labelled)
    print(f"Of {planted} wrong labels {found / planted:.1%} are found")
    print(f"Of {named} named {found / named:.1%} are wrong")
    print(f"With none planted, {in_clean / images:.1%} of the labels are named")


def earlier(domains: Sequence[Domain], sites: int, rng: np.random.Generator) -> None:
    """A one-shot episode follows eight others. Its finding is made without its queries' labels,
    which then score the fix."""
    gains, errors = [], []
    for domain in (each for each in domains if each.name in HARD_DOMAINS):
        own = []
        for user in map(User, [domain] * _TRIALS * sites):
            others = {i.file: i for i in history_of(troubled(user, "more_shots", rng)).labelled}
            before = user.run(episode := draw(user.classes, 1, rng))
            support, queries = episode.support, [replace(q, label=None) for q in episode.queries]
            finding = earlier_labels(user.fit, support, queries, others.values(), measured=False)
            added = [others[f] for f in finding.fix.add_earlier] if finding and finding.fix else []
            after = user.run(replace(episode, support=[*support, *added]))
            own.append((before, after))
            if finding and finding.gain:
                errors.append(100 * (finding.gain - (after - before)))
        print(f"{domain.name}: {' to '.join(f'{each:.1%}' for each in np.mean(own, axis=0))}")
        gains += own
    before, after = np.mean(gains, axis=0)
    print(f"Earlier labels take one shot from {before:.1%} to {after:.1%}")
    print(f"Offered in {len(errors)} of {len(gains)} episodes")
    print(
        f"The gain is foretold within {np.abs(errors).mean():.1f}, with bias {fmean(errors):+.1f}"
    )


PARTS = {each.__name__: each for each in (changes, intervals, causes, labels, earlier)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"Of {', '.join(PARTS)}. The default is all.")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--sites", type=int, default=1)
    parser.add_argument("--folds", type=int, nargs="+", default=range(len(FOLDS)))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    names = sorted(name for fold in given.folds for name in FOLDS[fold])
    domains = open_domains(given.data, given.model, names)
    with torch.inference_mode():
        for part in given.parts or PARTS:
            PARTS[part](domains, given.sites, np.random.default_rng(given.seed))


if __name__ == "__main__":
    main()
