"""Few-shot image classifiers: training, evaluation, and the hardness of episodes.

The names listed here are the library's public surface. Each is imported on first use, because the
service imports this package's torch-free modules and must not load torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hardshot_models.data.folders import open_dataset as open_dataset
    from hardshot_models.errors import ModelsError as ModelsError
    from hardshot_models.evaluation import evaluate as evaluate
    from hardshot_models.images import load_image as load_image
    from hardshot_models.learners import build_head as build_head
    from hardshot_models.model import load_model as load_model
    from hardshot_models.predictor import Predictor as Predictor
    from hardshot_models.recipe import get_recipe as get_recipe
    from hardshot_models.training.run import train as train

_HOMES = {
    "ModelsError": "errors",
    "Predictor": "predictor",
    "build_head": "learners",
    "evaluate": "evaluation",
    "get_recipe": "recipe",
    "load_image": "images",
    "load_model": "model",
    "open_dataset": "data.folders",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
