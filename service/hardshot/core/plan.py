"""What a training job is to do: settled when it is accepted, and stored with it."""

from pydantic import BaseModel

from hardshot_models.recipe import Recipe


class Plan(BaseModel):
    backbone: str
    learner: str
    image_size: int | None
    seed: int
    recipe: Recipe
