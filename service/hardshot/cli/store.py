"""Commands that add to the configured database and file store, without HTTP.

The server's modules are imported where they are used, so that other commands start quickly.
"""
# ruff: noqa: PLC0415

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hardshot.cli.terminal import out
from hardshot.cli.training_report import describe_dataset
from hardshot.cli.upload_flags import UploadFlags, print_reading, with_upload_flags
from hardshot.schemas.uploads import Reading
from hardshot.settings import load_settings

if TYPE_CHECKING:
    from hardshot.storage.backend import Backend

dataset = typer.Typer(help="Add a data set from this machine.", no_args_is_help=True)
model = typer.Typer(help="Add a model from this machine.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(exists=True, file_okay=False)]
NameOption = Annotated[str | None, typer.Option(show_default="the folder's")]


@dataset.command("add")
@with_upload_flags
def add_dataset(
    folder: Folder,
    name: NameOption = None,
    split: Annotated[
        str | None, typer.Option(help="A split file, a published split, or 'images'.")
    ] = None,
    *,
    flags: UploadFlags,
) -> None:
    """Copy a folder of labelled images into the service's store, to train on."""
    from hardshot.actions.training.datasets import admit_dataset, create_dataset
    from hardshot.intake.dataset import read_dataset_folder
    from hardshot.intake.spool import Spool
    from hardshot.storage.scratch import scratch_folder

    backend, name = _backend(), name or folder.resolve().name
    admit_dataset(backend, name)
    with scratch_folder() as scratch:
        spool = Spool(scratch, backend.settings, flags.options)
        content = read_dataset_folder(folder, split, spool)
        made = create_dataset(backend, name, content, flags.dry_run)
    if isinstance(made, Reading):
        print_reading(made)
    else:
        out.print(describe_dataset(made), *made.notes, sep="\n")


@model.command("add")
def add_model(folder: Folder, name: NameOption = None) -> None:
    """Register a model that `hardshot train` made, as its name's next version."""
    from hardshot.actions.models import registry

    added = registry.add_model(_backend(), name or folder.resolve().name, folder)
    version = f"{added.name}@{added.version}"
    advice = "" if added.promoted else f" To serve it by its name: hardshot admin promote {version}"
    out.print(f"Added {version}.{advice}", soft_wrap=True)


def _backend() -> "Backend":
    from hardshot.storage.backend import open_backend

    backend = open_backend(load_settings())
    backend.prepare()
    return backend
