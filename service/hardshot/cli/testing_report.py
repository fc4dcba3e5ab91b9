"""A classifier's score on its test set, for a person at a terminal."""

from hardshot.cli.terminal import out, print_files, table
from hardshot.errors import counted
from hardshot.schemas.testing import Interval, ScoreOnTest, ScoreWithMistakes
from hardshot_models.spec.percentages import percent, span


def print_score(score: ScoreWithMistakes, most_mistakes: int) -> None:
    right = f"{score.images - len(score.mistakes):,} of {counted(score.images, 'test image')}"
    out.print(f"Version {score.version} gets {right} correct: {score_cell(score)}.")
    if score.inspection:
        out.print(f"{score.inspection.summary}.")
    if score.against_current:
        out.print(score.against_current.message)
    rows = table("Class", "Images", "Precision", "Recall", "Taken for", numeric=("Images",))
    for name, each in score.by_class.items():
        counts = sorted(score.confusion[name].items(), key=lambda cell: -cell[1])
        rows.add_row(
            name,
            f"{each.images:,}",
            _share(each.precision, each.precision_interval),
            _share(each.recall, each.recall_interval),
            ", ".join(f"{other} ({n:,})" for other, n in counts if n and other != name),
        )
    out.print(rows)
    if mistakes := [
        (each.id, each.file, f"{each.label} ({percent(each.confidence)})", each.true_label)
        for each in score.mistakes[:most_mistakes]
    ]:
        print_files(("Id", "File", "Prediction", "Label"), mistakes, whole=("Id", "File"))


def score_cell(score: ScoreOnTest | None) -> str:
    return _share(score.accuracy, score.interval) if score else ""


def _share(value: float | None, interval: Interval | None) -> str:
    return f"{percent(value)} ({span(interval)})" if value is not None and interval else ""
