"""Timing workloads in turn, so that whatever slows the machine slows them alike."""

import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def in_turn(rounds: int, *workloads: Callable[[int], object]) -> list[float]:
    """Each one's median seconds. It is given the round's number, from 0."""
    table = [[seconds(work, number) for work in workloads] for number in range(rounds)]
    return [statistics.median(column) for column in zip(*table, strict=True)]
