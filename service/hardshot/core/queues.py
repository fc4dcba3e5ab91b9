"""The kinds of job. Each has its own workers, so that none waits behind another kind."""

from enum import StrEnum


class Queue(StrEnum):
    EVALUATE = "evaluate"
    TRAIN = "train"
