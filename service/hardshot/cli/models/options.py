"""The options that these commands share, and opening the data that they name."""
# ruff: noqa: PLC0415

from pathlib import Path
from typing import Annotated

import typer

from hardshot_models.spec.card import find_model, read_card
from hardshot_models.spec.catalogue import PRETRAINED
from hardshot_models.spec.datasets import ImageDataset, open_dataset
from hardshot_models.spec.progress import ProgressCallback
from hardshot_models.spec.recipe import Recipe, get_recipe, usual_recipe

_CIFAR_FS = "cifar-fs"
MODEL = "Model"
RECIPE = "Changes to the recipe"
DATA = "Data"

Data = Annotated[
    list[Path],
    typer.Argument(
        help=f"Folders of class folders, each one domain. '{_CIFAR_FS}' downloads CIFAR-100."
    ),
]
Splits = Annotated[
    list[str] | None,
    typer.Option(
        "--split",
        help="A split file or published split, once for each data folder; 'auto' finds it.",
        rich_help_panel=DATA,
    ),
]
Device = Annotated[str, typer.Option(envvar="HARDSHOT_DEVICE", help="auto, cpu, cuda or mps.")]
SolverOption = Annotated[
    str | None, typer.Option(help="MetaOptNet's: admm or qpth.", rich_help_panel=MODEL)
]
Seed = Annotated[int, typer.Option(min=0)]
RecipeChange = Annotated[int | None, typer.Option(rich_help_panel=RECIPE)]


def open_data(
    data: list[Path], splits: list[str] | None, progress: ProgressCallback
) -> list[ImageDataset]:
    from hardshot_models.spec.files import default_cache

    if splits and len(splits) != len(data):
        raise typer.BadParameter("Give --split once for each data folder, in the same order.")
    datasets = []
    for path, split in zip(data, splits or ["auto"] * len(data), strict=True):
        folder = path
        if str(path) == _CIFAR_FS and not path.exists():
            from hardshot_models.data.cifar import fetch_cifar_fs

            folder = fetch_cifar_fs(default_cache(), progress)
        # A seeded split ignores --seed, so `evaluate` never tests on classes that `train` used.
        datasets.append(open_dataset(folder, None if split == "auto" else split))
    return datasets


def choose_recipe(
    name: str | None,
    base: str | None,
    backbone: str | None,
    learner: str | None,
    outputs: list[str] | None,
    **changes: object,
) -> Recipe:
    """The named one, or else the one that suits the start, with the changes that are not None."""
    start = read_card(find_model(base)).architecture if base else None
    usual = usual_recipe(
        learner or (start.learner if start else None),
        pretrained=(start.backbone if start else backbone) == PRETRAINED,
        from_base=bool(base),
        adaptive=start.adaptive if start else bool(outputs),
    )
    return get_recipe(name or usual, **{key: v for key, v in changes.items() if v is not None})
