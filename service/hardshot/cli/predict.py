"""Commands that use a service over HTTP."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hardshot.cli.report import print_episode
from hardshot.cli.terminal import complain, out, progress_bar, table
from hardshot.client import Client


def predict(
    episode: Annotated[
        Path,
        typer.Argument(
            exists=True,
            metavar="FOLDER_OR_ZIP",
            help="Holds support/<class>/, and query/ or query/<class>/.",
        ),
    ],
    model: Annotated[str | None, typer.Option(help="NAME or NAME@VERSION.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="What to rank the episode in.")] = None,
    name: Annotated[str | None, typer.Option(help="A name to find the episode by.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole episode as JSON.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the predictions as CSV.")] = False,
) -> None:
    """Classify an episode's queries, and say how hard it is."""
    if as_json and as_csv:
        raise typer.BadParameter("Choose one of --json and --csv.")
    with Client() as client:
        with progress_bar() as bar:
            done = client.predict(
                episode, model=model, benchmark=benchmark, name=name, progress=bar
            )
        for warning in done.warnings:
            complain(warning.message, "Warning")
        if as_json:
            sys.stdout.buffer.write(f"{done.model_dump_json(indent=2)}\n".encode())
        elif as_csv:
            sys.stdout.buffer.write(client.predictions_csv(done.id).encode())
        else:
            print_episode(done)


def models() -> None:
    """List the service's models."""
    rows = table("Model", "Benchmarks", "")
    with Client() as client:
        for model in client.list_models():
            state = "default" if model.default else "" if model.promoted else "not promoted"
            rows.add_row(f"{model.name}@{model.version}", ", ".join(model.benchmarks), state)
    out.print(rows)
