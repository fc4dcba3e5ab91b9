"""The kinds of job, and what each is told to do."""

from enum import StrEnum

from pydantic import BaseModel

from hardshot_models.spec.recipe import Recipe


class Queue(StrEnum):
    """Each kind has its own queue and workers, so that none waits behind another kind."""

    EVALUATE = "evaluate"
    TRAIN = "train"


class Plan(BaseModel):
    """What a training job is to do: settled when it is accepted, and stored with it."""

    backbone: str
    learner: str
    image_size: int | None
    seed: int
    recipe: Recipe
