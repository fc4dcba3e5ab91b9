"""A classifier, for a person at a terminal."""

from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from hardshot.cli.terminal import complain, out, table
from hardshot.schemas.classifiers import (
    Acceptance,
    Answer,
    Classifier,
    Monitor,
    Plan,
    ReviewItem,
    Sample,
    Trial,
    Version,
)


def print_classifier(classifier: Classifier) -> None:
    about = f"  {classifier.id}  version {classifier.version or '-'}  {classifier.model}"
    out.print(Text.assemble((classifier.name, "bold"), (about, "dim")), soft_wrap=True)
    if classifier.error:
        complain(classifier.error.detail)
    print_classes(classifier)
    if (result := classifier.result) and classifier.acceptance:
        if classifier.assessed_version != classifier.version:
            out.print(
                f"It is being assessed. Of version {classifier.assessed_version}:", style="dim"
            )
        expected = _span(*result.forecast.accuracy_interval)
        out.print(f"Expect {result.forecast.accuracy:.0%} correct ({expected}) on fresh images.")
        out.print(_acceptance(classifier.precision, classifier.acceptance))
        for finding in result.findings:
            out.print(f"- {finding.message}")


def print_classes(classifier: Classifier) -> None:
    rows = table("Class", "Labels", numeric=("Labels",))
    for name, count in classifier.labels.items():
        rows.add_row(name, f"{count:,}")
    out.print(rows)


def answer_line(file: str, answer: Answer) -> str:
    state = "accepted" if answer.accepted else "unknown" if answer.unknown else "to review"
    return f"{file}: {answer.label} ({answer.confidence:.0%}, {state})  {answer.id or ''}".rstrip()


def print_samples(samples: Iterable[Sample]) -> None:
    rows = _with_ids("File", "Prediction", "Label")
    for each in samples:
        predicted = f"{each.label} ({each.confidence:.0%})" if each.confidence else ""
        rows.add_row(each.id, each.file, predicted, each.true_label or "")
    out.print(rows)


def print_review(items: Iterable[ReviewItem]) -> None:
    rows = _with_ids("File", "Prediction", "Why")
    for item in items:
        rows.add_row(item.id, item.file, item.label, item.reason)
    out.print(rows if rows.row_count else "Nothing is waiting for a label.")


def print_plan(plan: Plan) -> None:
    rows = table("Labels", "Accuracy", "90% band", "", numeric=("Labels", "Accuracy"))
    for point in plan.curve:
        note = "today" if point.current else point.source
        rows.add_row(
            f"{point.labels:,}", f"{point.accuracy:.0%}", _span(point.low, point.high), note
        )
    out.print(rows)
    out.print(plan.message)
    out.print(_acceptance(plan.precision, plan.acceptance))


def print_monitor(monitor: Monitor, most_windows: int) -> None:
    rows = table("Window", "Ended (UTC)", "Forecast", "Percentile", "Accepted", "Alerts")
    for each in monitor.windows[:most_windows]:
        shares = (f"{each.forecast:.0%}", f"{each.percentile:.0f}", f"{each.accepted:.0%}")
        kinds = ", ".join(alert.kind for alert in each.alerts)
        rows.add_row(str(each.number), f"{each.ended_at:%F %T}", *shares, kinds)
    if rows.row_count:
        out.print(rows)
    out.print(f"The next window has {monitor.waiting} of its {monitor.window_size} predictions.")
    if measured := monitor.measured:
        out.print(
            f"Measured on {measured.images} images of the random sample: "
            f"{measured.accuracy:.0%} correct ({_span(*measured.interval)})."
        )
    for alert in monitor.alerts:
        complain(alert.message, "Alert")


def print_versions(versions: Iterable[Version]) -> None:
    rows = table("Version", "Made (UTC)", "Labels", "Changes", numeric=("Version", "Labels"))
    for each in versions:
        changes = "\n".join(f"{change.user}: {change.description}" for change in each.changes)
        labels = f"{sum(each.labels.values()):,}"
        rows.add_row(str(each.version), f"{each.created_at:%F %T}", labels, changes)
    out.print(rows)


def print_trial(trial: Trial) -> None:
    rows = table("", "Model", "Cross-validated", "Forecast")
    for role, score in (("Now", trial.current), ("Tried", trial.candidate)):
        assert score is not None
        held_out = "" if score.cross_validated is None else f"{score.cross_validated:.0%}"
        forecast = f"{score.forecast.accuracy:.0%} ({_span(*score.forecast.accuracy_interval)})"
        rows.add_row(role, str(score.model), held_out, forecast)
    out.print(rows)


def _acceptance(precision: float, acceptance: Acceptance) -> str:
    return (
        f"For a precision of {100 * precision:g}%, {acceptance.share:.0%} of images need no review "
        f"({acceptance.source})."
    )


def _with_ids(*headers: str) -> Table:
    rows = table("Id", *headers)
    rows.columns[0].no_wrap = True
    return rows


def _span(low: float, high: float) -> str:
    return f"{100 * low:.0f} to {high:.0%}"
