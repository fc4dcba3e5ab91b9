"""Results go to standard output; progress and complaints to standard error."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated

import typer
from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hardshot_models.spec.progress import ProgressCallback

# Without markup, because file and class names may hold square brackets.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


def complain(message: str, kind: str = "Error") -> None:
    colour = "red" if kind == "Error" else "yellow"
    err.print(Text.assemble((f"{kind}: ", f"bold {colour}"), message), soft_wrap=True)


def warn_and_ask(warning: str, *, yes: bool) -> None:
    """A script is only warned, since no one is there to answer."""
    complain(warning, "Warning")
    if not yes and sys.stdin.isatty():
        typer.confirm("Go on?", abort=True, err=True)


def table(*headers: str, numeric: tuple[str, ...] = ()) -> Table:
    columns = (
        Column(header, justify="right" if header in numeric else "left", overflow="fold")
        for header in headers
    )
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


@contextlib.contextmanager
def progress_bar() -> Iterator[ProgressCallback]:
    """One bar that shows whichever task reported last."""
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        line = bar.add_task("Starting", total=None)

        def report(task: str, done: int, total: int) -> None:
            if task != bar.tasks[0].description:
                bar.reset(line, description=task, completed=done, total=total)
            bar.update(line, completed=done, total=total)

        yield report
