"""A classifier, for a person at a terminal."""

from collections.abc import Iterable

from rich.text import Text

from hardshot.cli.terminal import complain, out, print_files, table
from hardshot.cli.testing_report import score_cell
from hardshot.schemas.classifiers import (
    Answer,
    Classifier,
    Monitor,
    Plan,
    ReviewItem,
    Sample,
    Trial,
    Version,
)
from hardshot.schemas.effort import describe_effort
from hardshot_models.spec.percentages import percent, rank, span

_LOOKS = {"quick": ", by a quick look", "thorough": ", after a second look"}


def print_classifier(classifier: Classifier) -> None:
    about = f"  {classifier.id}  version {classifier.version or '-'}  {classifier.model}"
    about += "" if classifier.effort == "auto" else f"  {classifier.effort} effort"
    out.print(Text.assemble((classifier.name, "bold"), (about, "dim")), soft_wrap=True)
    if classifier.error:
        complain(classifier.error.detail)
    print_classes(classifier)
    if (result := classifier.result) and classifier.acceptance:
        if classifier.assessed_version != classifier.version:
            out.print(
                f"It is being assessed. Of version {classifier.assessed_version}:", style="dim"
            )
        accuracy = f"Accuracy on fresh images: {classifier.accuracy}"
        out.print(f"{result.verdict if result.inspection else accuracy}.")
        out.print(classifier.acceptance.summary(classifier.precision))
        if looks := describe_effort(result):
            out.print(looks)
        for finding in result.findings:
            out.print(f"- {finding.message}")
            if result.doubts_a_good_part(finding):
                _print_ways_to_settle(classifier, finding.files)


def _print_ways_to_settle(classifier: Classifier, ids: list[str]) -> None:
    """The commands that the caller may run on a doubted good part and its copies."""
    steps = {"If it is defective:": f"label {classifier.id} {' '.join(f'{x}=' for x in ids)}"}
    if classifier.role == "manage":
        steps["If it is good:"] = f"update {classifier.id} --confirm {ids[0]}"
    for step, arguments in steps.items():
        out.print(f"  {step:20}hardshot classifier {arguments}", style="dim", soft_wrap=True)


def print_classes(classifier: Classifier) -> None:
    columns = ("Class", "Labels", "Precision", "Recall", "Accepted from")
    shown = columns[:2] if classifier.normal else columns
    rows, acceptance = table(*shown, numeric=shown[1:]), classifier.acceptance
    for name, count in classifier.labels.items():
        figures = []
        if acceptance and classifier.result and (each := classifier.result.by_class.get(name)):
            pairs = ((each.precision, each.precision_interval), (each.recall, each.recall_interval))
            figures = [f"{percent(v or 0)} ({span(ends)})" if ends else "" for v, ends in pairs]
            threshold = acceptance.threshold_for(name)
            figures.append(percent(threshold, 1) if threshold else "never")
        rows.add_row(name, f"{count:,}", *figures)
    out.print(rows)


def answer_line(file: str, answer: Answer) -> str:
    is_new = answer.unknown and answer.anomaly_score is None
    state = "accepted" if answer.accepted else "unknown" if is_new else "to review"
    if answer.anomaly_score is None:
        sure = percent(answer.confidence)
        state += _LOOKS.get(answer.stage, "")
    else:  # All of an inspector's answers have one stage.
        sure = f"score {answer.anomaly_score:.2f}"
    return f"{file}: {answer.label} ({sure}, {state})  {answer.id or ''}".rstrip()


def print_samples(samples: Iterable[Sample]) -> None:
    rows = []
    for each in samples:
        predicted = (
            f"{each.label} ({percent(each.confidence)})" if each.label and each.confidence else ""
        )
        label = f"{each.true_label or ''} {'(test)' if each.test else ''}".strip()
        rows.append((each.id, each.file, predicted, label))
    print_files(("Id", "File", "Prediction", "Label"), rows, whole=("Id", "File"))


def print_review(items: Iterable[ReviewItem]) -> None:
    if rows := [(item.id, item.file, item.label, item.reason) for item in items]:
        print_files(("Id", "File", "Prediction", "Why"), rows, whole=("Id", "File"))
    else:
        out.print("Nothing is waiting for a label.")


def print_plan(plan: Plan) -> None:
    rows = table("Labels", "Accuracy", "90% band", "", numeric=("Labels", "Accuracy"))
    for point in plan.curve:
        note = "today" if point.current else point.source
        rows.add_row(
            f"{point.labels:,}", percent(point.accuracy), span((point.low, point.high)), note
        )
    out.print(rows)
    out.print(plan.message)
    out.print(plan.acceptance.summary(plan.precision))


def print_monitor(monitor: Monitor, most_windows: int) -> None:
    inspects = any(each.flagged is not None for each in monitor.windows[:1])
    figures = ("Flagged",) if inspects else ("Forecast", "Harder than")
    rows = table("Window", "Ended (UTC)", *figures, "Accepted", "Alerts")
    for each in monitor.windows[:most_windows]:
        cells = {
            "Flagged": "" if each.flagged is None else percent(each.flagged),
            "Forecast": "" if each.forecast is None else percent(each.forecast),
            "Harder than": "" if each.percentile is None else rank(each.percentile),
        }
        shares = (*(cells[name] for name in figures), percent(each.accepted))
        kinds = ", ".join(alert.kind for alert in each.alerts)
        rows.add_row(str(each.number), f"{each.ended_at:%F %T}", *shares, kinds)
    if rows.row_count:
        out.print(rows)
    out.print(f"The next window has {monitor.waiting} of its {monitor.window_size} predictions.")
    if monitor.accuracy:
        out.print(f"Accuracy on fresh images: {monitor.accuracy}.")
    for alert in monitor.alerts:
        complain(alert.message, "Alert")


def print_versions(versions: Iterable[Version]) -> None:
    versions = list(versions)
    figure = "Mistakes" if versions and versions[0].normal else "Accuracy"
    columns = ("Version", "Made (UTC)", "Labels", figure, "Test set", "Changes")
    rows = table(*columns, numeric=("Version", "Labels"))
    for each in versions:
        changes = "\n".join(f"{change.user}: {change.description}" for change in each.changes)
        about = (str(each.version), f"{each.created_at:%F %T}", f"{sum(each.labels.values()):,}")
        accuracy = percent(each.accuracy.value) if each.accuracy else ""
        accuracy += each.result.inspection.brief if each.result and each.result.inspection else ""
        accuracy += f" ({each.gain.points})" if each.gain else ""
        rows.add_row(*about, accuracy, score_cell(each.test), changes)
    out.print(rows)


def print_trial(trial: Trial) -> None:
    rows = table("", "Model", "Cross-validated", "Accuracy", "Test set")
    for role, score in (("Now", trial.current), ("Tried", trial.candidate)):
        assert score is not None
        held_out = "" if score.cross_validated is None else percent(score.cross_validated)
        forecast = score.inspection.brief if score.inspection else ""
        if expected := score.forecast:
            forecast = f"{percent(expected.accuracy)} ({span(expected.accuracy_interval)})"
        rows.add_row(role, str(score.model), held_out, forecast, score_cell(score.test))
    out.print(rows)
    if trial.candidate and trial.candidate.test and trial.candidate.test.against_current:
        out.print(trial.candidate.test.against_current.message)
