"""`hardshot models`."""

from typing import Annotated

import typer

from hardshot.cli.terminal import out, table
from hardshot.client import Client
from hardshot.schemas import ModelVersion, comparison


def models(
    benchmark: Annotated[str | None, typer.Option(show_default="field")] = None,
) -> None:
    """List the service's models, what each suits, and their accuracy on one benchmark."""
    with Client() as client:
        versions = list(client.list_models())
    benchmarks = comparison.benchmarks_of(versions)
    if (benchmark := benchmark or benchmarks[0]) not in benchmarks:
        raise typer.BadParameter(
            f"No model has that benchmark. Choose from: {', '.join(benchmarks)}."
        )

    figures = ("1-shot", "5-shot", "Hard domains")
    rows, by_use = table("Model", *figures, "", numeric=figures), dict[str, list[str]]()
    for row in comparison.compare_on(benchmark, versions):
        model = row.model
        rows.add_row(
            f"{model.name}@{model.version}",
            *(f"{each.accuracy:.1%}" if each else "–" for each in row.metrics),
            " / ".join(f"{each:.0%}" if each else "–" for each in row.hard_domains),
            _marks(model),
        )
        if row.suits and model.promoted:
            by_use.setdefault(row.suits, []).append(model.name)
    out.print(f"On {benchmark}. {comparison.BENCHMARKS.get(benchmark, '')}\n", rows, "", sep="\n")
    for use, names in by_use.items():
        out.print(f"{', '.join(sorted(names))}: {use}")
    out.print()
    for term, meaning in comparison.EXPLANATIONS.items():
        out.print(f"{term}: {meaning}")
    out.print(f"--benchmark takes: {', '.join(benchmarks)}.")


def _marks(model: ModelVersion) -> str:
    marks = {
        "default": model.default,
        "not promoted": not model.promoted,
        "rolled back": model.rolled_back,
        "consent withdrawn": model.consent_withdrawn,
    }
    return ", ".join(mark for mark, applies in marks.items() if applies)
