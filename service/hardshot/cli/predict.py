"""Commands that use a service over HTTP."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import typer

from hardshot.cli.changes import chosen_fixes, file_finder, given_labels, table_labels
from hardshot.cli.report import print_episode, print_next_steps
from hardshot.cli.terminal import out, progress_bar, visible
from hardshot.cli.upload_flags import (
    EffortOption,
    FalseAlarmsOption,
    NormalOption,
    RegionOption,
    UploadFlags,
    edges_of,
    print_reading,
    warn,
    with_upload_flags,
)
from hardshot.client import Client, Episode, HardshotError
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.progress import ProgressCallback

_STORED = "With --support"


class _Options(TypedDict):
    model: str | None
    benchmark: str | None
    effort: Effort | None
    normal: str | None
    false_alarms: float | None
    region: list[float] | None
    name: str | None
    allow_training: bool | None
    keep: bool | None
    progress: ProgressCallback


def _change(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=_STORED)


@with_upload_flags
def predict(
    folder: Annotated[
        Path | None,
        typer.Argument(
            exists=True,
            metavar="FOLDER_OR_ARCHIVE",
            help="Holds support/<class>/ and query/, train and test folders, or a label table. "
            "With --support, plain images will do.",
        ),
    ] = None,
    support: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Start from your newest episode of this name, or from an episode's id. "
            "Alone, it shows that episode again.",
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="NAME or NAME@VERSION.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="What to rank the episode in.")] = None,
    effort: EffortOption = None,
    normal: NormalOption = None,
    false_alarms: FalseAlarmsOption = None,
    region: RegionOption = None,
    name: Annotated[str | None, typer.Option(help="A name to find the episode by.")] = None,
    allow_training: Annotated[
        bool | None,
        typer.Option(help="Let admins train on its labelled images.", show_default="your default"),
    ] = None,
    keep: Annotated[
        bool | None,
        typer.Option(help="Spare it when old episodes are removed.", show_default=False),
    ] = None,
    append: Annotated[
        bool, typer.Option("--append", help="Keep the old queries too.", rich_help_panel=_STORED)
    ] = False,
    fix: Annotated[list[str] | None, _change("Apply a finding's fix.", "NUMBER|all")] = None,
    label: Annotated[list[str] | None, _change("Label an image.", "FILE=CLASS")] = None,
    labels: Annotated[Path | None, _change("The same from a label table.", "TABLE")] = None,
    drop: Annotated[list[str] | None, _change("Leave an image out.", "FILE")] = None,
    move_to_support: Annotated[list[str] | None, _change("Learn from a query.", "FILE")] = None,
    confirm: Annotated[list[str] | None, _change("Confirm a good part.", "FILE")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole episode as JSON.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the predictions as CSV.")] = False,
    *,
    flags: UploadFlags,
) -> None:
    """Classify images, and say how hard the task is, why, and what to do."""
    changes = any([fix, label, labels, drop, move_to_support, confirm])
    for wrong, advice in (
        (as_json and as_csv, "Choose one of --json and --csv."),
        (not (folder or support), "Give a folder or zip, or --support NAME."),
        (
            changes and (folder or not support),
            "Change a stored episode with --support NAME, and no folder.",
        ),
        (append and not (folder and support), "--append needs a folder and --support NAME."),
        (flags.dry_run and (as_csv or not folder), "--dry-run needs a folder, and has no --csv."),
    ):
        if wrong:
            raise typer.BadParameter(advice)

    with Client() as client:
        parent = _stored(client, support) if support else None
        if folder and flags.dry_run:
            with progress_bar() as bar:
                reading = client.preview(
                    folder,
                    episode_id=parent.id if parent else None,
                    append=append,
                    model=model,
                    benchmark=benchmark,
                    normal=normal,
                    options=flags.options,
                    progress=bar,
                )
            print_reading(reading, as_json=as_json)
            return
        by_name = parent is not None and parent.id != support
        with progress_bar() as bar:
            options = _Options(
                model=model,
                benchmark=benchmark,
                effort=effort,
                normal=normal,
                false_alarms=false_alarms,
                region=edges_of(region),
                name=name,
                allow_training=allow_training,
                keep=keep,
                progress=bar,
            )
            if folder and parent:
                done = client.add_images(
                    parent.id,
                    folder,
                    append=append,
                    if_newest=by_name,
                    options=flags.options,
                    **options,
                )
            elif folder:
                done = client.predict(folder, options=flags.options, **options)
            elif parent and any(
                [changes, model, benchmark, effort, name, normal, false_alarms, region]
            ):
                files = [image.file for image in client.list_images(parent.id)]
                find = file_finder(files)
                listed = (
                    table_labels(labels, files, parent.classes, flags.options) if labels else {}
                )
                done = client.revise(
                    parent.id,
                    fixes=chosen_fixes(parent, fix or []),
                    labels={**listed, **{find(file): to for file, to in given_labels(label or [])}},
                    drop=map(find, drop or []),
                    move_to_support=map(find, move_to_support or []),
                    confirm=map(find, confirm or []),
                    if_newest=by_name,
                    **options,
                )
            else:
                assert parent is not None
                if allow_training is not None or keep is not None:
                    client.update_episode(parent.id, allow_training=allow_training, keep=keep)
                done, parent = client.wait(parent.id, progress=bar), None
                if done.error:
                    raise HardshotError(done.error.code, done.error.detail, done.error)
        for warning in done.warnings:
            warn(warning)
        if as_json:
            sys.stdout.buffer.write(f"{visible(done.model_dump_json(indent=2))}\n".encode())
        elif as_csv:
            sys.stdout.buffer.write(client.predictions_csv(done.id).encode())
        else:
            print_episode(
                done, parent, same_queries=not parent or _same_queries(client, parent, done)
            )
            # Its name may mean another episode, if this one is old or another user's.
            print_next_steps(done.model_copy(update={"name": None}) if done.id == support else done)


def consent(
    answer: Literal["give", "withdraw"],
    episode: Annotated[
        str | None,
        typer.Argument(
            help="An id, or a name for all of that name.",
            show_default="your default for later uploads",
        ),
    ] = None,
) -> None:
    """Say whether admins may train models on your labelled images."""
    allowed, may = (True, "may") if answer == "give" else (False, "may not")
    with Client() as client:
        if episode is None:
            client.update_account(allow_training=allowed)
            out.print(f"Admins {may} train on your later uploads.")
            return
        named = _stored(client, episode)
        same_name = client.list_episodes(name=episode) if named.name == episode else [named]
        own = [each for each in same_name if each.user == named.user]
        for each in own:
            client.update_episode(each.id, allow_training=allowed)
    out.print(f"Admins {may} train on {episode} ({len(own)} episode{'s' * (len(own) > 1)}).")


def _same_queries(client: Client, one: Episode, other: Episode) -> bool:
    before, after = (
        [image.file for image in client.list_images(episode.id) if image.role == "query"]
        for episode in (one, other)
    )
    return before == after


def _stored(client: Client, name_or_id: str) -> Episode:
    try:
        return client.newest_episode(name_or_id)
    except HardshotError as error:
        if error.code != "episode_not_found" or not re.fullmatch("[0-9a-f]{32}", name_or_id):
            raise
    return client.get_episode(name_or_id, predictions=False)
