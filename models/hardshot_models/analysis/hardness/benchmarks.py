"""A model's benchmarks: its own test classes, and those that it inherits from its base."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from hardshot_models.data.banks import write_bank, write_quick_bank
from hardshot_models.data.episodes import Pool
from hardshot_models.spec.card import MIXED, read_card, read_file
from hardshot_models.spec.splits import PUBLISHED

Value = TypeVar("Value")


@dataclass(frozen=True)
class Benchmarks:
    domains: dict[str, list[str]]
    """By benchmark. The first is the default."""
    banks: dict[str, list[bytes]]
    """By domain, the files of each."""

    @classmethod
    def of(
        cls, test: Pool, quick: Pool | None = None, *, compact: bool = False, together: str = MIXED
    ) -> Self:
        """The benchmarks of a test pool. Several domains form one that is named `together`. A
        published domain, or a lone one, is also a benchmark by itself. `quick` has the same images,
        as the model's stage of that name embeds them."""
        names = list(test.domains)
        alone = {name: [name] for name in names if name in PUBLISHED or len(names) == 1}
        mixed = {together: names} if len(names) > 1 else {}
        banks = {name: [write_bank(test, name, compact=compact)] for name in names}
        if quick:
            banks = {name: [*banks[name], write_quick_bank(quick, name)] for name in names}
        return cls(mixed | alone, banks)

    @classmethod
    def inherited(cls, folder: Path) -> Self:
        card = read_card(folder)
        order = dict.fromkeys([card.default_benchmark, *card.benchmarks])
        banks = {name: [read_file(folder, file) for file in card.bank(name)] for name in card.banks}
        return cls({name: card.benchmarks[name] for name in order}, banks)

    def beside(self, new: Self) -> Self:
        """These benchmarks, unchanged, with the new ones added. A new name that is taken gets a
        number."""
        banks, domains = dict(self.banks), dict(self.domains)
        renamed = {name: _add(banks, name, content) for name, content in new.banks.items()}
        for name, members in new.domains.items():
            _add(domains, name, [renamed[member] for member in members])
        return type(self)(domains, banks)


def _add(known: dict[str, Value], name: str, value: Value) -> str:
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    return next(each for each in names if known.setdefault(each, value) == value)
