"""What every finder returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_NAMED_IN_A_SENTENCE = 3


@dataclass(frozen=True)
class Fix:
    """Changes to the episode, by file."""

    drop: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    move_to_support: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    classes: list[str]
    files: list[str]
    fix: Fix | None = None


def in_words(names: Sequence[str]) -> str:
    """`a`, `a and b`, `a, b and c`, or `a, b, c and 4 more`."""
    more = len(names) - _NAMED_IN_A_SENTENCE
    *first, last = [*names[:_NAMED_IN_A_SENTENCE], f"{more} more"] if more > 0 else names
    return f"{', '.join(first)} and {last}" if first else last


def quoted(classes: Sequence[str]) -> str:
    return in_words([f"'{name}'" for name in classes])
