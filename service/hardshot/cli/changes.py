"""Changes to a stored episode, from the command line's words."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import typer

from hardshot.cli.upload_flags import warn
from hardshot.client import Episode, Fix, UploadOptions
from hardshot.intake.entries import Entry, clean_path
from hardshot.intake.tables.matching import Finder, NotThereError
from hardshot.intake.tables.search import parsed, search
from hardshot.intake.tables.sheet import Budget, Reader
from hardshot.intake.tables.sources import Source


def file_finder(files: Iterable[str]) -> Callable[[str], str]:
    """Finds a file as a label table's cell does."""
    finder = Finder(files)

    def find(given: str) -> str:
        try:
            return finder.find(given)
        except NotThereError:
            return given  # The service says what is wrong with it.
        except ValueError as fault:
            raise typer.BadParameter(f"The command {fault}. Say which.") from None

    return find


def chosen_fixes(episode: Episode, numbers: list[str]) -> list[Fix]:
    findings = episode.result.findings if episode.result else []
    fixes = {str(n): finding.fix for n, finding in enumerate(findings, 1) if finding.fix}
    if not fixes and numbers:
        raise typer.BadParameter("None of the episode's findings has a fix.", param_hint="--fix")
    if wrong := [number for number in numbers if number not in (*fixes, "all")]:
        detail = f"There is no fix {wrong[0]}. Choose from: {', '.join(fixes)}, all."
        raise typer.BadParameter(detail, param_hint="--fix")
    return [fix for number, fix in fixes.items() if number in numbers or "all" in numbers]


def given_labels(pairs: list[str]) -> Iterator[tuple[str, str | None]]:
    """Parse FILE=CLASS pairs. An empty class removes the label."""
    for pair in pairs:
        file, _, label = pair.rpartition("=")
        if not file:
            raise typer.BadParameter(f"'{pair}' is not FILE=CLASS.", param_hint="--label")
        yield file, label.strip() or None


def table_labels(
    table: Path, files: list[str], classes: list[str], options: UploadOptions
) -> dict[str, str]:
    """Read labels from a table, such as the output of --csv with `true_label` filled in."""
    labels = dict[str, str]()
    sources = [Source(name := clean_path(table.name), [Entry.of_file(name, table)])]
    named = options.model_copy(update={"table": [name]})
    reader = Reader(Finder(files), named, Budget(), set(classes))
    with parsed(sources, reader):
        found = search(sources, reader)
    for listed in found:
        if listed.fault:
            raise listed.fault
        for warning in listed.warnings:
            warn(warning)
        labels |= {file: row.label for file, row in listed.rows.items() if row.label}
    if labels:
        return labels
    raise typer.BadParameter(f"{table} has no label filled in.", param_hint="--labels")
