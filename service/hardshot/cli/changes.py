"""Changes to a stored episode, from the command line's words."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import typer

from hardshot.cli.terminal import complain
from hardshot.client import Episode, EpisodeImage, Fix
from hardshot.intake.encodings import encoding_warnings
from hardshot.intake.spreadsheet import decode, read_rows
from hardshot_models.spec.image_files import SUFFIXES


def file_finder(images: Iterable[EpisodeImage]) -> Callable[[str], str]:
    """Finds a file by its name in the episode, or by an end of it that no other file has."""
    endings: dict[str, list[str]] = {}
    for image in images:
        parts = image.file.split("/")
        for start in range(len(parts)):
            endings.setdefault("/".join(parts[start:]), []).append(image.file)

    def find(given: str) -> str:
        name = unicodedata.normalize("NFC", given)
        matches = endings.get(name, [name])  # The service says what is wrong with an unknown one.
        if name in matches:
            return name
        if len(matches) > 1:
            raise typer.BadParameter(f"{name} could be {' or '.join(matches[:3])}. Say which.")
        return matches[0]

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


def given_labels(pairs: list[str], table: Path | None) -> Iterator[tuple[str, str | None]]:
    """Files and their classes: from a table, and then from FILE=CLASS, where no class unlabels."""
    if table:
        yield from _table_labels(table)
    for pair in pairs:
        file, _, label = pair.rpartition("=")
        if not file:
            raise typer.BadParameter(f"'{pair}' is not FILE=CLASS.", param_hint="--label")
        yield file, label.strip() or None


def _table_labels(table: Path) -> list[tuple[str, str]]:
    """From a label table, such as what --csv printed once `true_label` has been filled in."""
    text, encoding = decode(table.read_bytes())
    for warning in encoding_warnings(encoding, [table.name]):
        complain(warning.message, "Warning")
    rows = read_rows(text, table.name, lambda cell: Path(cell).suffix.lower() in SUFFIXES)
    if labels := [(row.file, row.label) for row in rows if row.label]:
        return labels
    raise typer.BadParameter(f"{table} has no label filled in.", param_hint="--labels")
