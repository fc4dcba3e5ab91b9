"""Another model that does clearly better on the benchmark domains most like the episode."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from hardshot_models.findings.evidence import GOOD, Evidence
from hardshot_models.findings.finding import Finding, Fix, quoted
from hardshot_models.spec.card import Metrics, ModelCard

_NEAREST = 3
_CLEAR_GAIN = 0.05


@dataclass(frozen=True)
class Alternative:
    """A model that beats the episode's in each of these domains, with both mean accuracies."""

    name: str
    card: ModelCard
    domains: list[str]
    shots: int
    own: float
    other: float
    nearest: tuple[float, float]
    """The same two in the first domain alone."""


def better_model(evidence: Evidence) -> Iterator[Finding]:
    if evidence.accuracy >= GOOD or not (better := alternatives(evidence)):
        return
    best = better[0]
    # An easy domain that is only third nearest must not make the case by itself.
    errors_avoided = min((b - a) / (1 - a) for a, b in ((best.own, best.other), best.nearest))
    if evidence.expected_error * errors_avoided < _CLEAR_GAIN:
        return
    own, other = best.nearest
    where = (
        "benchmark domain most like these images"
        if len(best.domains) > 1
        else "benchmark domain that both were tested in"
    )
    message = (
        f"{best.name} should do better. On the {where}, {quoted(best.domains[:1])}, it gets "
        f"{other:.0%} of {best.shots}-shot queries right, and this model {own:.0%}. "
        "Your images may differ, so compare the two results."
    )
    if best.card.encoder_digest != evidence.card.encoder_digest:
        message += f" {best.name} has another encoder, which may be slower and need a download."
    yield Finding("better_model", message, [], [], Fix(model=best.name))


def alternatives(evidence: Evidence) -> list[Alternative]:
    """By their cards' reports, from the best. One that was not tested there is left out."""
    domains = [name for _, name in evidence.nearest_domains if evidence.card.report.get(name)]
    domains, shots = domains[:_NEAREST], float(evidence.geometry.shots.mean())
    own = [
        min(evidence.card.report[domain], key=lambda each: abs(math.log(each.shots / shots)))
        for domain in domains
    ]
    found = []
    for name, card in sorted(evidence.other_models.items()):
        other = [_accuracy(card, domain, like) for domain, like in zip(domains, own, strict=True)]
        if own and all(a > b.accuracy for a, b in zip(other, own, strict=True)):
            before = fmean(each.accuracy for each in own)
            nearest = (own[0].accuracy, other[0])
            found.append(
                Alternative(name, card, domains, own[0].shots, before, fmean(other), nearest)
            )
    return sorted(found, key=lambda each: -each.other)


def _accuracy(card: ModelCard, domain: str, like: Metrics) -> float:
    """On episodes of the same shape, or else 0."""
    report = {(each.ways, each.shots): each.accuracy for each in card.report.get(domain, [])}
    return report.get((like.ways, like.shots), 0)
