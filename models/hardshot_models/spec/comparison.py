"""What helps a user choose among the shipped models."""

import functools
from typing import NamedTuple

from pydantic import TypeAdapter

from hardshot_models.spec.card import (
    DEFAULT_MODEL,
    RETIRED,
    SHIPPED,
    Metrics,
    ModelCard,
    read_card,
    read_retired_card,
    shipped_models,
)

Report = dict[str, list[Metrics]]

LATER_REPORTS = SHIPPED / "reports.json"
"""By a card's digest: its model's metrics on later benchmarks, since a card never changes."""
REPORTS_FILE = TypeAdapter(dict[str, Report])

HARD_DOMAINS = (
    "coffee-beans", "tile-defects", "pcb-defects", "leather-defects", "seedlings", "butterflies",
    "aerial-landuse", "welds",
)  # fmt: skip
"""The field domains in which `dinov2-adaptive-r2d2` does worst at one shot."""


class Family(NamedTuple):
    """The shipped models that differ only in their heads."""

    briefly: str
    suits: str


FAMILIES = {
    "fusion": Family(
        "most tasks",
        "Most tasks. Doubtful images take a second look, by a larger encoder that also reads the "
        "class names. The first hard task downloads it, which is 1.5 GB.",
    ),
    "dinov2-adaptive": Family(
        "light, with a small download",
        "Steady speed, and an 88 MB download. It adapts to colour and texture as well as objects.",
    ),
    "siglip2": Family(
        "text, species and products",
        "Text, species and products, whatever the classes are called. Every image gets the larger "
        "encoder, which is over twice as slow and a 1.5 GB download.",
    ),
    "conv4": Family(
        "tiny images, or no download", "Tiny images, speed, or no download. It sees 32 pixels."
    ),
}
"""In the order in which they are offered."""

HEADS = {
    "r2d2": "Fits a ridge regression to the examples. It is quick and accurate, so start with it.",
    "protonet": "Takes the class whose mean is nearest. It is the simplest and the quickest to "
    "fit, but gains least from many examples.",
    "metaoptnet": "Fits a support vector machine. It is about as accurate as r2d2, and slower to "
    "fit to many examples.",
}
"""Likewise."""


def family_of(name: str) -> str | None:
    """The family of a shipped model."""
    return name.rpartition("-")[0] if name in _shipped_names() else None


@functools.cache
def _shipped_names() -> frozenset[str]:
    return frozenset(shipped_models())


def full_report(card: ModelCard) -> Report:
    return card.report | _later_reports().get(card.digest, {})


def is_standard(card: ModelCard, benchmark: str) -> bool:
    """Whether a model's figures under this name are those of the shipped models' benchmark, and
    not of some data set that was given the same name."""
    expected, shipped_banks = _standard()
    if benchmark not in card.benchmarks:  # It may have been measured later.
        return benchmark in expected and benchmark in _later_reports().get(card.digest, {})
    domains, credits = card.benchmarks[benchmark], {use.name: use.credit for use in card.data}
    return set(domains) == set(expected.get(benchmark, ())) and all(
        card.banks[name].sha256 in shipped_banks or credits.get(name) for name in domains
    )


@functools.cache
def _standard() -> tuple[dict[str, list[str]], set[str]]:
    """The shipped benchmarks' domains, and the digests of every bank that has been shipped."""
    cards = [*map(read_card, shipped_models().values()), *map(read_retired_card, RETIRED)]
    banks = {file.sha256 for card in cards for file in card.banks.values()}
    return read_card(SHIPPED / DEFAULT_MODEL).benchmarks, banks


@functools.cache
def _later_reports() -> dict[str, Report]:
    return REPORTS_FILE.validate_json(LATER_REPORTS.read_bytes())
