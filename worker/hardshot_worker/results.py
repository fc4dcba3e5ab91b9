"""A predictor's outcome, as the API's result."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hardshot.schemas import Result
from hardshot_models.examples import Example
from hardshot_models.outcome import Hardness, Outcome


def render_result(outcome: Outcome, queries: Sequence[Example]) -> Result:
    predictions = [
        {
            "file": query.file,
            "label": outcome.labels[row],
            "true_label": query.label,
            "probabilities": dict(
                sorted(zip(outcome.classes, outcome.probabilities[row], strict=True))
            ),
            "label_set": outcome.label_sets[row],
            "unknown": outcome.unknown[row],
            "nearest_support": outcome.nearest_support[row],
        }
        for row, query in enumerate(queries)
    ]
    result = {
        "hardness": _hardness(outcome.hardness),
        "measured": outcome.measured and asdict(outcome.measured),
        "forecast": asdict(outcome.forecast),
        "findings": [asdict(finding) for finding in outcome.findings],
        "predictions": predictions,
    }
    return Result.model_validate(_rounded(result))


def _hardness(hardness: Hardness) -> dict[str, Any]:
    reference = hardness.reference
    return {
        "source": hardness.source,
        "loss": hardness.loss,
        "percentile": hardness.percentile,
        "reference": {
            "benchmark": reference.benchmark,
            "split": "test",
            "domains": reference.domains,
            "ways": reference.shape.ways,
            "shots": reference.shape.shots,
            "queries": reference.shape.queries,
            "episodes": len(reference.losses),
            "exact": reference.exact,
        },
    }


def _rounded(value: Any) -> Any:
    """Nine significant digits: all that is real, and none of the order of summation."""
    match value:
        case float():
            return float(f"{value:.9g}")
        case dict():
            return {key: _rounded(each) for key, each in value.items()}
        case list() | tuple():
            return [_rounded(each) for each in value]
    return value
