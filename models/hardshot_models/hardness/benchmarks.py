"""A model's benchmarks: its own test classes, and those that it inherits from its base.

A bank is an encoder's embeddings of one domain's test classes. Benchmark episodes are drawn from
the banks.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import safetensors.torch
import torch

from hardshot_models.data.episodes import Pool
from hardshot_models.model import serialise
from hardshot_models.spec.card import MIXED, read_card, read_file
from hardshot_models.spec.splits import PUBLISHED

IMAGES_PER_CLASS = 100


def write_bank(embeddings: Pool, domain: str) -> bytes:
    classes = [rows[:IMAGES_PER_CLASS] for rows in embeddings.domains[domain]]
    embedded = torch.cat([embeddings.items[rows.start : rows.stop] for rows in classes])
    return serialise(
        {
            "embeddings": embedded.half(),
            "class_sizes": torch.tensor([len(rows) for rows in classes]),
        }
    )


def read_banks(banks: Mapping[str, bytes]) -> Pool:
    """One pool of the embeddings in these banks, given by domain."""
    loaded = {domain: safetensors.torch.load(content) for domain, content in banks.items()}
    return Pool.of(
        torch.cat([bank["embeddings"] for bank in loaded.values()]).float(),
        {domain: bank["class_sizes"].tolist() for domain, bank in loaded.items()},
    )


Value = TypeVar("Value")


@dataclass(frozen=True)
class Benchmarks:
    domains: dict[str, list[str]]
    """By benchmark. The first is the default."""
    banks: dict[str, bytes]
    """By domain."""

    @classmethod
    def of(cls, test: Pool) -> Self:
        """One domain is its own benchmark. Several are `mixed`, and each published one besides."""
        names = list(test.domains)
        alone = {name: [name] for name in names if name in PUBLISHED or len(names) == 1}
        mixed = {MIXED: names} if len(names) > 1 else {}
        return cls(mixed | alone, {name: write_bank(test, name) for name in names})

    @classmethod
    def inherited(cls, folder: Path) -> Self:
        card = read_card(folder)
        order = dict.fromkeys([card.default_benchmark, *card.benchmarks])
        banks = {domain: read_file(folder, file) for domain, file in card.banks.items()}
        return cls({name: card.benchmarks[name] for name in order}, banks)

    def beside(self, new: Self) -> Self:
        """These, unchanged, and the new ones. A new name that is taken gets a number."""
        banks, domains = dict(self.banks), dict(self.domains)
        renamed = {name: _add(banks, name, content) for name, content in new.banks.items()}
        for name, members in new.domains.items():
            _add(domains, name, [renamed[member] for member in members])
        return type(self)(domains, banks)


def _add(known: dict[str, Value], name: str, value: Value) -> str:
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    return next(each for each in names if known.setdefault(each, value) == value)
