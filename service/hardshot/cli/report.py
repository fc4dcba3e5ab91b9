"""An episode's result, for a person at a terminal."""

from rich.text import Text

from hardshot.cli.terminal import out, table
from hardshot.schemas import Episode, Hardness, Prediction, Reference, Result


def print_episode(episode: Episode, most_rows: int | None = None) -> None:
    """The predictions first, so that the verdict is still on screen after a long table."""
    assert episode.result is not None
    model = f"{episode.model.name}@{episode.model.version}"
    out.print(
        Text.assemble((episode.name or "Episode", "bold"), (f"  {episode.id}  {model}", "dim"))
    )
    if predictions := episode.result.predictions:
        _print_predictions(predictions, most_rows)
    for line in _verdict(episode.result):
        out.print(line)


def _print_predictions(predictions: list[Prediction], most_rows: int | None) -> None:
    labelled = any(prediction.true_label for prediction in predictions)
    rows = table(
        "File", "Prediction", "Probability", *["Right?"] * labelled, numeric=("Probability",)
    )
    step = -(-len(predictions) // most_rows) if most_rows else 1
    for prediction in predictions[::step]:
        probability = f"{prediction.probabilities[prediction.label]:.0%}"
        rows.add_row(
            prediction.file, prediction.label, probability, *[_mark(prediction)] * labelled
        )
    if step > 1:
        rows.caption = f"{rows.row_count} of {len(predictions)} queries"
    out.print()
    out.print(rows)
    out.print()


def _mark(prediction: Prediction) -> Text:
    if prediction.true_label is None:
        return Text()
    if prediction.true_label == prediction.label:
        return Text("yes", "green")
    return Text(f"no, {prediction.true_label}", "red")


def _verdict(result: Result) -> list[Text]:
    lines = []
    if measured := result.measured:
        right = round(measured.accuracy * measured.queries)
        score = f"{right} of {measured.queries} labelled queries right ({measured.accuracy:.0%})"
        lines.append(Text(f"{score}; loss {measured.loss:.3f}."))
    if result.hardness:
        return [*lines, *_rank(result.hardness)]
    advice = "To measure hardness, put at least half of the queries in query/<class>/ folders."
    return [*lines, Text(advice, "dim")]


def _rank(hardness: Hardness) -> list[Text]:
    reference = hardness.reference
    shape = "this shape" if reference.exact else "the nearest shape"
    among = f"{reference.episodes:,} {_shape(reference)} episodes"
    return [
        Text(f"Harder than {hardness.percentile:.1f}% of benchmark episodes of {shape}.", "bold"),
        Text(f"Ranked among {among} of the '{reference.benchmark}' benchmark.", "dim"),
    ]


def _shape(reference: Reference) -> str:
    fewest, most = min(reference.shots), max(reference.shots)
    shots = f"{most}-shot" if fewest == most else f"{fewest}- to {most}-shot"
    return f"{reference.ways}-way {shots}"
