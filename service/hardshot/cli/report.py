"""An episode's result, for a person at a terminal."""

import shlex

from rich.table import Table
from rich.text import Text

from hardshot.cli.terminal import out, print_files, table
from hardshot.schemas import Episode, Finding, Fix, Prediction, Reference, Result
from hardshot.schemas.effort import describe_effort
from hardshot_models.spec.inspection import is_right
from hardshot_models.spec.percentages import percent, span

_MOST_CLASSES = 12


def print_episode(
    episode: Episode,
    parent: Episode | None = None,
    same_queries: bool = True,
    most_rows: int | None = None,
) -> None:
    """The predictions first, so that the verdict is still on screen after a long table."""
    assert episode.result is not None
    number = f"  revision {episode.revision}" if episode.revision > 1 else ""
    runtime = f" on {episode.result.runtime}" if episode.result.runtime else ""
    effort = "" if episode.effort == "auto" else f"  {episode.effort} effort"
    about = f"{number}  {episode.id}  {episode.model}{runtime}{effort}"
    out.print(Text.assemble((episode.name or "Episode", "bold"), (about, "dim")), soft_wrap=True)
    if episode.changes:
        out.print(episode.changes, style="dim")
    if (predictions := episode.result.predictions) and episode.normal:
        _print_inspected(predictions, most_rows, episode.normal)
    elif predictions:
        _print_predictions(predictions, most_rows)
    if episode.result.by_class:
        _print_classes(episode.result)
    if looks := describe_effort(episode.result):
        out.print(looks)
    for line in _verdict(episode.result, bool(predictions)):
        out.print(line)
    if parent or episode.effect:
        out.print(episode.describe_effect(parent, same_queries=same_queries))
    if episode.result.findings:
        _print_findings(episode.result.findings)


def print_next_steps(episode: Episode) -> None:
    assert episode.result is not None
    support = f"--support {shlex.quote(episode.name or episode.id)}"
    steps = {"Classify more images": f"FOLDER {support}"}
    if any(prediction.true_label is None for prediction in episode.result.predictions or []):
        steps["Label a query"] = f"{support} --label FILE=CLASS"
    if any(finding.fix for finding in episode.result.findings):
        steps["Apply the fixes"] = f"{support} --fix all"
    if any(map(episode.result.doubts_a_good_part, episode.result.findings)):
        steps["Drop a defective one"] = f"{support} --drop FILE"
        steps["Confirm a good part"] = f"{support} --confirm FILE"
    out.print()
    for step, arguments in steps.items():
        out.print(f"{step + ':':22}hardshot predict {arguments}", style="dim", soft_wrap=True)


def _print_predictions(predictions: list[Prediction], most_rows: int | None) -> None:
    labelled = any(prediction.true_label for prediction in predictions)
    staged = any(prediction.stage in ("quick", "thorough") for prediction in predictions)
    rows: list[list[str | Text]] = []
    step = -(-len(predictions) // most_rows) if most_rows else 1
    for prediction in predictions[::step]:
        others = [*prediction.label_set[1:], *["none of the classes"] * prediction.unknown]
        rows.append(
            [
                prediction.file,
                f"{percent(prediction.probabilities[prediction.label])} {prediction.label}",
                Text(", ".join(others), "yellow"),
                Text(prediction.nearest_support[0].removeprefix("support/"), "dim"),
                *[Text(prediction.stage or "", "dim")] * staged,
                *[_mark(prediction, None)] * labelled,
            ]
        )
    out.print()
    headers = ["File", "Prediction", "Or", "Most like", *["Stage"] * staged, *["Right?"] * labelled]
    print_files(headers, rows, whole=("File", "Prediction", "Most like"))
    if step > 1:
        out.print(f"{len(rows)} of {len(predictions)} queries", style="dim")
    out.print()


def _print_inspected(predictions: list[Prediction], most_rows: int | None, normal: str) -> None:
    labelled = any(prediction.true_label for prediction in predictions)
    highest = sorted(predictions, key=lambda each: -(each.anomaly_score or 0))[:most_rows]
    rows: list[list[str | Text]] = [
        [
            each.file,
            Text(each.label, "" if each.label == normal else "yellow"),
            f"{each.anomaly_score:.2f}",
            Text(each.nearest_support[0].removeprefix("support/"), "dim"),
            *[_mark(each, normal)] * labelled,
        ]
        for each in highest
    ]
    out.print()
    headers = ["File", "Prediction", "Score", "Nearest good part", *["Right?"] * labelled]
    print_files(headers, rows, whole=("File", "Prediction", "Nearest good part"))
    flagged = sum(each.label != normal for each in predictions)
    out.print(f"{flagged:,} of {len(predictions):,} are flagged, by a score above 1.", "")


def _print_classes(result: Result) -> None:
    shown = result.weakest_classes(_MOST_CLASSES)
    rows = table("Class", "Precision", "Recall", numeric=("Precision", "Recall"))
    for name, metrics in shown.items():
        rows.add_row(name, *metrics.cells)
    if len(shown) < len(result.by_class):
        rows.caption = f"The weakest {len(shown)} of {len(result.by_class):,}"
    if not result.predictions:
        out.print()
    out.print(rows)
    assert result.balanced_accuracy is not None
    hardness, _ = result.ranked
    out.print(f"Balanced accuracy: {percent(result.balanced_accuracy)} ({hardness.source}).")
    out.print()


def _mark(prediction: Prediction, normal: str | None) -> Text:
    if prediction.true_label is None:
        return Text()
    if is_right(prediction.label, prediction.true_label, normal):
        return Text("yes", "green")
    return Text(f"no, {prediction.true_label}", "red")


def _verdict(result: Result, has_queries: bool) -> list[Text]:
    if result.inspection:
        return [Text(f"{result.verdict}.", "bold")]
    hardness, forecast = result.ranked
    reference = hardness.reference
    expected = percent(forecast.accuracy) + ("" if has_queries else " of new images")
    interval = span(forecast.accuracy_interval)
    lines = [Text(f"Forecast: {expected} correct (90% interval {interval}).")]
    if measured := result.measured:
        score = f"{percent(measured.accuracy)} of {measured.queries:,} labelled queries correct"
        if hardness.source == "measured":
            lines.append(Text(f"Measured: {score}; loss {measured.loss:.3f}."))
        elif not measured.accuracy:
            lines.append(Text("The labels are all corrections, which alone measure nothing."))
        else:
            lines.append(Text(f"{score}, which is too few labels to go by."))
    lines.append(Text(f"{result.verdict} ({hardness.source}).", "bold"))
    if result.conclusive:
        among = f"{reference.episodes:,} {_shape(reference)} episodes"
        lines.append(Text(f"Ranked among {among} of the '{reference.benchmark}' benchmark.", "dim"))
    if has_queries and hardness.source == "forecast":
        lines.append(Text("Label half of the queries, chosen at random, to measure it.", "dim"))
    return lines


def _shape(reference: Reference) -> str:
    fewest, most = min(reference.shots), max(reference.shots)
    shots = f"{most}-shot" if fewest == most else f"{fewest}- to {most}-shot"
    return f"{reference.ways}-way {shots}"


def _print_findings(findings: list[Finding]) -> None:
    rows = Table.grid(padding=(0, 1))
    rows.add_column(justify="right")
    rows.add_column(overflow="fold")
    for number, finding in enumerate(findings, 1):
        fix = f" Fix {number}: {_describe(finding.fix)}." if finding.fix else ""
        rows.add_row(f"{number}.", Text.assemble(finding.message, (fix, "cyan")))
    out.print()
    out.print(rows)


def _describe(fix: Fix) -> str:
    def images(files: list[str]) -> str:
        return files[0] if len(files) == 1 else f"{len(files)} images"

    steps = [f"label it '{label}'" for label in fix.labels.values()]
    if fix.drop:
        steps.append(f"drop {images(fix.drop)}")
    if fix.move_to_support:
        steps.append(f"move {images(fix.move_to_support)} to the support")
    if fix.add_earlier:
        steps.append(f"add {len(fix.add_earlier)} earlier images to the support")
    if fix.model:
        steps.append(f"switch to {fix.model}")
    return ", ".join(steps)
