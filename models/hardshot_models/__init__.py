"""Few-shot image classifiers: training, evaluation, and the hardness of episodes.

The names listed here are the library's public surface. Each is imported on first use, because the
service imports `spec` and `images` and must not load torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier as FittedClassifier
    from hardshot_models.data.datasets import open_dataset as open_dataset
    from hardshot_models.data.datasets import split_by_images as split_by_images
    from hardshot_models.evaluation.embeddings import evaluate_embeddings as evaluate_embeddings
    from hardshot_models.evaluation.networks import evaluate as evaluate
    from hardshot_models.heads import build_head as build_head
    from hardshot_models.images import load_image as load_image
    from hardshot_models.inspector import Inspector as Inspector
    from hardshot_models.network import load_model as load_model
    from hardshot_models.predictor import Predictor as Predictor
    from hardshot_models.spec.errors import ModelsError as ModelsError
    from hardshot_models.spec.recipe import get_recipe as get_recipe
    from hardshot_models.training.run import train as train

_HOMES = {
    "FittedClassifier": "classifier",
    "Inspector": "inspector",
    "ModelsError": "spec.errors",
    "Predictor": "predictor",
    "build_head": "heads",
    "evaluate": "evaluation.networks",
    "evaluate_embeddings": "evaluation.embeddings",
    "get_recipe": "spec.recipe",
    "load_image": "images",
    "load_model": "network",
    "open_dataset": "data.datasets",
    "split_by_images": "data.datasets",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
