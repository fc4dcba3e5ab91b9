"""Training recipes: everything about a run but its model, data and seed. Free of torch."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from hardshot_models.errors import TrainingError

SIMULATED_EPISODES = 10_800
"""From how many a trained model's assessor is fitted."""


class Recipe(BaseModel):
    """How to meta-train.

    Each step draws `episodes_per_step` samples of `ways` classes with `max(shots) + queries`
    images a class, and embeds them once. A sample is split into support and queries `views` times
    for each entry of `shots`, and the loss is the mean over those episodes. With one entry and one
    view this is the usual episodic training; more get more signal from each embedded image.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    optimizer: Literal["sgd", "adam"]
    learning_rate: PositiveFloat
    head_learning_rate: PositiveFloat | None = None
    schedule: Literal["constant", "steps", "one-cycle"]
    weight_decay: float = Field(default=0.0, ge=0)
    epochs: int = Field(ge=0)
    steps_per_epoch: PositiveInt
    episodes_per_step: PositiveInt
    ways: int = Field(default=5, ge=2)
    shots: tuple[PositiveInt, ...] = Field(default=(5,), min_length=1)
    queries: PositiveInt
    views: PositiveInt = 1
    augment: bool = True
    initial_scale: PositiveFloat | None = None
    """The logit scale of a new head. None fits the head to the encoder on validation episodes."""
    validation_episodes: PositiveInt = 2000

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate_factor(self, step: int) -> float:
        """The share of the learning rate that applies at `step`."""
        done = step / self.steps
        if self.schedule == "steps":
            drops = ((50 / 60, 0.0024), (40 / 60, 0.012), (20 / 60, 0.06))
            return next((factor for start, factor in drops if done >= start), 1.0)
        if self.schedule == "one-cycle":
            warm_up = 0.1
            if done < warm_up:
                return 0.04 + 0.96 * done / warm_up
            return (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2
        return 1.0


RECIPES = {
    recipe.name: recipe
    for recipe in (
        # Lee et al., 2019, as used by "On Hard Episodes in Meta-Learning".
        Recipe(
            name="paper", optimizer="sgd", learning_rate=0.1, schedule="steps", weight_decay=5e-4,
            epochs=60, steps_per_epoch=1000, episodes_per_step=8, queries=6, initial_scale=1,
        ),
        # Arnold et al., 2021, "Uniform Sampling over Episode Difficulty".
        Recipe(
            name="slides", optimizer="adam", learning_rate=1e-3, schedule="constant",
            epochs=20, steps_per_epoch=1000, episodes_per_step=16, queries=15, initial_scale=1,
        ),
        # From scratch on a CPU: one wide episode a step learns most from each image.
        Recipe(
            name="wide", optimizer="sgd", learning_rate=0.12, schedule="one-cycle",
            weight_decay=5e-4, epochs=10, steps_per_epoch=1000, episodes_per_step=1,
            ways=32, shots=(1, 5), queries=1, views=6, initial_scale=8,
        ),
        # From a trained backbone, possibly under a new head.
        Recipe(
            name="finetune", optimizer="sgd", learning_rate=0.02, schedule="one-cycle",
            weight_decay=5e-4, epochs=5, steps_per_epoch=500, episodes_per_step=2,
            ways=10, shots=(1, 5), queries=3, views=8,
        ),
        # The adapter and head over a frozen encoder, on kept embeddings. A higher rate gained
        # more on the training domains, but lost on validation domains that were left out.
        Recipe(
            name="adapter", optimizer="adam", learning_rate=2e-4, head_learning_rate=0.02,
            schedule="one-cycle", epochs=4, steps_per_epoch=250, episodes_per_step=4,
            shots=(1, 5), queries=5, augment=False,
        ),
    )
}  # fmt: skip


def get_recipe(name: str, **changes: Any) -> Recipe:
    """The built-in recipe `name`, with any of its fields changed."""
    if name not in RECIPES:
        raise TrainingError(f"There is no recipe '{name}'. Choose from: {', '.join(RECIPES)}.")
    try:
        return Recipe.model_validate(RECIPES[name].model_dump() | changes)
    except ValidationError as error:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise TrainingError(f"The recipe cannot be changed like that ({faults}).") from None
