"""Predictions as JSON, or as a table for spreadsheets. They are written one by one."""

import csv
import io
import re
from collections.abc import Iterable, Mapping

from hardshot.errors import ConflictError
from hardshot.schemas import Episode, Prediction

_COLUMNS = ("file", "label", "probability", "true_label", "label_set", "unknown", "nearest_support")
# Also after a semicolon, where a spreadsheet in much of Europe starts a new cell.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+@-])')


def episode_json(episode: Episode, predictions: Iterable[Prediction]) -> bytes:
    """The episode as JSON, with these predictions in its result."""
    content = episode.model_dump_json().encode()
    if episode.result is None:
        return content
    head, field, tail = content.rpartition(b'"predictions":')  # It is the last of all fields.
    output = io.BytesIO()
    output.write(head + field + b"[")
    for row, prediction in enumerate(predictions):
        output.write(b"," * bool(row) + prediction.model_dump_json().encode())
    output.write(b"]" + tail.removeprefix(b"null"))
    return output.getvalue()


def predictions_csv(
    episode: Episode, predictions: Iterable[Prediction], learned: Mapping[str, str]
) -> str:
    """`learned` has the labels of former queries that are now support, and have no prediction."""
    if episode.result is None:
        detail = f"The episode has no predictions: its status is '{episode.status}'."
        raise ConflictError("no_result", detail)
    output = io.StringIO()
    table = csv.writer(output)
    classes = episode.answers(episode.classes)
    header = [
        *_COLUMNS,
        *(as_text(f"p({name})") for name in classes),
        "best_label",
        "stage",
        *(["anomaly_score"] if episode.normal else []),
    ]
    table.writerow(header)
    for prediction in predictions:
        table.writerow(
            [
                as_text(prediction.file),
                as_text(prediction.label),
                prediction.probabilities[prediction.label],
                as_text(prediction.true_label or ""),
                as_text(" | ".join(prediction.label_set)),
                str(prediction.unknown).lower(),
                as_text(" | ".join(prediction.nearest_support)),
                *(prediction.probabilities[name] for name in classes),
                as_text(prediction.true_label or prediction.label),
                prediction.stage or "",
                *([prediction.anomaly_score] if episode.normal else []),
            ]
        )
    for file, label in learned.items():
        known = {"file": file, "true_label": label, "best_label": label}
        table.writerow(as_text(known.get(column, "")) for column in header)
    return output.getvalue()


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return _FORMULA_START.sub(r"\1'", cell)
