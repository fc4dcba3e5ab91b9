"""Strategies: which episodes a step trains on, and how much each of them counts."""

from hardshot_models.spec.recipe import Recipe
from hardshot_models.training.objective import Objective
from hardshot_models.training.sources import EpisodeSource
from hardshot_models.training.strategies.adversarial import Adversarial
from hardshot_models.training.strategies.baseline import Baseline
from hardshot_models.training.strategies.importance import Offline, Online, Scorer
from hardshot_models.training.strategies.resplit import Resplit


def build_strategy(
    recipe: Recipe, source: EpisodeSource, objective: Objective, scorer: Scorer | None
) -> Baseline:
    if scorer:
        return Offline(recipe, source, objective, scorer)
    if recipe.weighted:
        return Online(recipe, source, objective)
    if recipe.adversarial:
        return Adversarial(recipe, source, objective)
    return (Resplit if recipe.strategy == "resplit" else Baseline)(recipe, source, objective)
