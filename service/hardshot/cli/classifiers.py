"""`hardshot classifier`."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from hardshot.cli import classifier_report as report
from hardshot.cli.terminal import Yes, complain, err, out, progress_bar, table, warn_and_ask
from hardshot.cli.testing_report import print_score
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
from hardshot.client import ClassifierClient, Client, Reading, Sample
from hardshot.schemas.classifiers import MemberRole

app = typer.Typer(help="Keep a classifier that learns from its users.", no_args_is_help=True)

Named = Annotated[str, typer.Argument(metavar="CLASSIFIER", help="Its name or id.")]
Limit = Annotated[int, typer.Option(min=1, max=1000)]
Model = Annotated[str | None, typer.Option(help="NAME or NAME@VERSION.")]
Consent = Annotated[bool | None, typer.Option(help="Let admins train on its labelled images.")]
_EPISODE_ID = re.compile("[0-9a-f]{32}")


@contextlib.contextmanager
def _opened(name: str) -> Iterator[ClassifierClient]:
    with Client() as client:
        yield client.classifiers[name]


@app.command()
@with_upload_flags
def create(
    name: str,
    folder: Annotated[
        Path | None, typer.Argument(exists=True, help="A folder, zip or tar of labelled images.")
    ] = None,
    episode: Annotated[str | None, typer.Option(help="Instead, an episode's name or id.")] = None,
    model: Model = None,
    effort: EffortOption = None,
    normal: NormalOption = None,
    false_alarms: FalseAlarmsOption = None,
    region: RegionOption = None,
    allow_training: Consent = None,
    *,
    flags: UploadFlags,
) -> None:
    """Make a classifier from labelled images, or from an episode."""
    if (folder is None) == (episode is None):
        raise typer.BadParameter("Give either a folder or --episode.")
    if flags.dry_run:
        if folder is None:
            raise typer.BadParameter("--dry-run needs a folder.")
        with Client() as client, progress_bar() as bar:
            reading = client.classifiers.preview(
                folder, name=name, model=model, normal=normal, options=flags.options, progress=bar
            )
        print_reading(reading)
        return
    with Client() as client, progress_bar() as bar:
        if episode and not _EPISODE_ID.fullmatch(episode):
            episode = client.newest_episode(episode).id
        made = client.classifiers.create(
            folder,
            episode=episode,
            name=name,
            model=model,
            effort=effort,
            normal=normal,
            false_alarms=false_alarms,
            region=edges_of(region),
            allow_training=allow_training,
            options=flags.options,
            progress=bar,
        ).get()
    for warning in made.warnings:
        warn(warning)
    report.print_classifier(made)


@app.command("list")
def list_classifiers() -> None:
    """List yours, and those that are shared with you."""
    rows = table("Name", "Owner", "Version", "Classes", "Labels", "Status")
    with Client() as client:
        for each in client.classifiers.list():
            numbers = (each.version or "", len(each.classes), sum(each.labels.values()))
            rows.add_row(each.name, each.user, *map(str, numbers), each.status)
    out.print(rows)


@app.command()
def show(name: Named) -> None:
    """Show its classes, forecast and findings."""
    with _opened(name) as classifier:
        report.print_classifier(classifier.get())


@app.command()
def predict(
    name: Named,
    images: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)],
    store: Annotated[bool, typer.Option(help="Keep them, to label and to monitor.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON each.")] = False,
    maps: Annotated[
        Path | None,
        typer.Option(
            file_okay=False, help="A folder for a picture of each flagged image's defect."
        ),
    ] = None,
) -> None:
    """Classify images one at a time."""
    if maps and not store:
        raise typer.BadParameter("--maps draws stored images, so it cannot go with --no-store.")
    with _opened(name) as classifier:
        for image in images:
            answer = classifier.predict(image, store=store)
            for warning in answer.warnings:
                warn(warning)
            line = answer.model_dump_json() if as_json else report.answer_line(str(image), answer)
            out.print(line, soft_wrap=True)
            if maps and answer.id and answer.anomaly_map:
                maps.mkdir(parents=True, exist_ok=True)
                (maps / f"{image.stem}-{answer.id[:8]}.jpg").write_bytes(
                    classifier.defect(answer.id)
                )


@app.command()
@with_upload_flags
def upload(
    name: Named,
    folder: Annotated[Path, typer.Argument(exists=True)],
    test: Annotated[
        bool | None, typer.Option(help="Put its labelled images in the test set, as for test/.")
    ] = None,
    *,
    flags: UploadFlags,
) -> None:
    """Send many images. Those in support/<class>/ are learned, and loose ones classified."""
    with _opened(name) as classifier, progress_bar() as bar:
        made: Reading | list[Sample]
        if flags.dry_run:
            made = classifier.preview(folder, test=test, options=flags.options, progress=bar)
        else:
            made = classifier.upload(
                folder, test=test, options=flags.options, warn=warn, progress=bar
            )
    if isinstance(made, Reading):
        print_reading(made)
    else:
        report.print_samples(made)


@app.command()
def samples(
    name: Named,
    label: Annotated[str | None, typer.Option(help="Only those predicted as this class.")] = None,
    labelled: bool | None = None,
    accepted: bool | None = None,
    test: bool | None = None,
    limit: Limit = 20,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print all of them as CSV.")] = False,
) -> None:
    """List its newest samples."""
    filters = {"label": label, "labelled": labelled, "accepted": accepted, "test": test}
    with _opened(name) as classifier:
        if as_csv:
            sys.stdout.buffer.write(classifier.samples_csv(**filters).encode())
        else:
            report.print_samples(itertools.islice(classifier.samples(**filters), limit))


@app.command()
def review(name: Named, limit: Limit = 10) -> None:
    """List the images to label next."""
    with _opened(name) as classifier:
        report.print_review(classifier.review(limit))


@app.command()
def label(
    name: Named,
    labels: Annotated[
        list[str], typer.Argument(metavar="ID=CLASS...", help="No class withdraws a label.")
    ],
) -> None:
    """Confirm or correct predictions, by their ids."""
    given = {sample: new or None for sample, new in _pairs(labels, "ID=CLASS")}
    with _opened(name) as classifier:
        before = classifier.get().classes
        after = classifier.label(given)
    for new in sorted(set(after.classes) - set(before)):
        complain(f"'{new}' is a new class. The others are {', '.join(before)}.", "Warning")
    out.print(f"Version {after.version} has learned it.")


@app.command()
def classes(
    name: Named,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="A name in use merges the two.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="CLASS")] = None,
) -> None:
    """Rename, merge or remove classes."""
    renamed = dict(_pairs(rename or [], "OLD=NEW"))
    _check_unambiguous(renamed)
    with _opened(name) as classifier:
        report.print_classes(classifier.change_classes(rename=renamed, remove=remove or []))


@app.command()
def plan(
    name: Named, target: Annotated[float, typer.Option(help="An accuracy, from 0 to 1.")] = 0.95
) -> None:
    """Say how many more labels an accuracy needs."""
    with _opened(name) as classifier:
        report.print_plan(classifier.plan(target))


@app.command()
def monitor(name: Named, limit: Limit = 10) -> None:
    """Show its alerts, and the windows of its recent predictions."""
    with _opened(name) as classifier:
        report.print_monitor(classifier.monitor(), limit)


@app.command("test")
def show_test(
    name: Named,
    version: Annotated[int | None, typer.Option(min=1, help="An earlier version.")] = None,
    limit: Limit = 20,
) -> None:
    """Show its score and its mistakes on the test set."""
    with _opened(name) as classifier:
        print_score(classifier.test(version), limit)


@app.command()
def versions(name: Named, limit: Limit = 20) -> None:
    """List its versions, with what changed and who changed it."""
    with _opened(name) as classifier:
        report.print_versions(itertools.islice(classifier.versions(), limit))


@app.command()
def restore(name: Named, version: int) -> None:
    """Roll back to an earlier version's labels and model."""
    with _opened(name) as classifier:
        out.print(f"Version {classifier.restore(version).version} is as version {version} was.")


@app.command("try")
def try_model(name: Named, model: str) -> None:
    """See how another model would do with the same labels."""
    with _opened(name) as classifier, progress_bar() as bar:
        trial = classifier.try_model(model, progress=bar)
    report.print_trial(trial)


@app.command()
def update(
    name: Named,
    new_name: Annotated[str | None, typer.Option("--name")] = None,
    model: Model = None,
    effort: EffortOption = None,
    normal: NormalOption = None,
    false_alarms: FalseAlarmsOption = None,
    region: RegionOption = None,
    confirm: Annotated[
        list[str] | None, typer.Option(metavar="SAMPLE", help="Confirm a good part, by its id.")
    ] = None,
    precision: Annotated[
        float | None, typer.Option(help="The share of accepted predictions that must be right.")
    ] = None,
    class_precision: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=SHARE", help="More for one class. No share takes it away."),
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(help="A floor under every threshold.")
    ] = None,
    allow_training: Consent = None,
) -> None:
    """Rename it, move it to another model, or change its settings."""
    stricter = dict(map(_class_and_share, class_precision or ()))
    with _opened(name) as classifier:
        changed = classifier.update(
            name=new_name,
            model=model,
            effort=effort,
            normal=normal,
            false_alarms=false_alarms,
            region=edges_of(region),
            confirm=confirm or (),
            precision=precision,
            class_precision=stricter or None,
            min_confidence=min_confidence,
            allow_training=allow_training,
        )
    report.print_classifier(changed)


def _class_and_share(argument: str) -> tuple[str, float | None]:
    name, sign, share = argument.rpartition("=")
    with contextlib.suppress(ValueError):
        if sign:
            return name, float(share) if share else None
    raise typer.BadParameter(f"'{argument}' must have the form CLASS=SHARE, such as ok=0.999.")


@app.command()
def share(
    name: Named,
    user: Annotated[str | None, typer.Argument(help="Without one, it lists the members.")] = None,
    role: MemberRole = "label",
    remove: Annotated[bool, typer.Option("--remove", help="Take their role away.")] = False,
) -> None:
    """Give a user a role in it."""
    rows = table("Member", "Role")
    with _opened(name) as classifier:
        if user:
            classifier.share(user, None if remove else role)
        for member in classifier.members():
            rows.add_row(member.user, member.role)
    out.print(rows)


@app.command()
def keys(
    name: Named,
    new: Annotated[bool, typer.Option("--new", help="Make one, and print it.")] = False,
    revoke: Annotated[str | None, typer.Option(metavar="ID")] = None,
) -> None:
    """List, make or revoke keys that can only predict with it."""
    with _opened(name) as classifier:
        if revoke:
            classifier.revoke_key(revoke)
        if new:
            made = classifier.create_key()
            err.print(f"A key with the id {made.id}. It is shown only this once:")
            out.print(made.key, soft_wrap=True)
            return
        rows = table("Id", "User", "Made (UTC)")
        for key in classifier.list_keys():
            rows.add_row(key.id, key.user, f"{key.created_at:%F %T}")
    out.print(rows)


@app.command()
def export(
    name: Named,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")],
    originals: Annotated[
        bool, typer.Option("--originals", help="Its labelled images, in place of the ONNX model.")
    ] = False,
) -> None:
    """Save it as an ONNX model that runs offline."""
    with _opened(name) as classifier:
        (classifier.download_originals if originals else classifier.export)(file)
    err.print(f"Saved {file}.")


@app.command()
def delete(name: Named, yes: Yes = False) -> None:
    """Delete it, with its labels and images."""
    with Client() as client:
        found = client.classifiers[name].get()
        warn_and_ask(f"This deletes {found.name} and all its labels for good.", yes=yes)
        client.classifiers[found.id].delete()
    err.print("Deleted.")


def _check_unambiguous(renamed: dict[str, str]) -> None:
    """Renames apply at once. Refuse what would end otherwise one by one, unless it is a swap."""
    if set(renamed) == set(renamed.values()):
        return
    for (first, middle), (later, last) in itertools.combinations(renamed.items(), 2):
        if middle == later != last:
            raise typer.BadParameter(
                f"To merge {first} and {middle} as {last}, give {first}={last} and "
                f"{middle}={last}. To keep them apart, give {middle}={last} first."
            )


def _pairs(arguments: Iterable[str], form: str) -> Iterator[tuple[str, str]]:
    for argument in arguments:
        first, sign, second = argument.partition("=")
        if not sign:
            raise typer.BadParameter(f"'{argument}' must have the form {form}.")
        yield first, second
