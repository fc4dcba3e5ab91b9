"""Model versions side by side on one benchmark, for the Models page and `hardshot models`."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from hardshot.schemas import Metrics, ModelVersion
from hardshot_models.spec.comparison import HARD_DOMAINS, suits

SHOTS = (1, 5)

EXPLANATIONS = {
    "1-shot, 5-shot": "The share of queries that are right with one, or five, labelled examples "
    "of each of five classes. Guessing gets 20%, and a difference under one point is a tie.",
    "Hard domains": "The same, whatever the benchmark, over eight hard domains such as defects, "
    "seedlings and coffee beans. Two of them have under five classes.",
    "A dash": "The model was not measured on this benchmark. Figures from different benchmarks "
    "cannot be compared.",
}
BENCHMARKS = {
    "field": "28 domains, most of them like those that users bring: defects, crops, plankton, "
    "products and more. A shipped model's figures come from training without the classes tested.",
    "mixed": "Nine domains, most of them everyday pictures.",
    "cifar-fs": "Everyday objects at 32 pixels.",
    "mini-imagenet": "Everyday objects at 84 pixels.",
}


@dataclass(frozen=True)
class Row:
    model: ModelVersion
    metrics: list[Metrics | None]
    """For each of SHOTS, if it was measured on the benchmark."""

    @property
    def hard_domains(self) -> list[float | None]:
        """The mean accuracy for each of SHOTS. Models are compared on the same domains, because
        each one's own hardest episodes would flatter one that is often confidently wrong."""
        report = self.model.report
        by_shots = (
            [m.accuracy for name in HARD_DOMAINS for m in report.get(name, ()) if m.shots == shots]
            for shots in SHOTS
        )
        return [fmean(each) if len(each) == len(HARD_DOMAINS) else None for each in by_shots]

    @property
    def suits(self) -> str:
        return suits(self.model.name) or self.model.notes or ""


def benchmarks_of(models: Sequence[ModelVersion]) -> list[str]:
    """The shipped ones first."""
    named = {name for model in models for name in model.benchmarks}
    return [name for name in BENCHMARKS if name in named] + sorted(named - BENCHMARKS.keys())


def compare_on(benchmark: str, models: Sequence[ModelVersion]) -> list[Row]:
    """The most accurate first, and last those that were not measured on it."""
    rows = []
    for model in models:
        by_shots = {each.shots: each for each in model.report.get(benchmark, ())}
        rows.append(Row(model, [by_shots.get(shots) for shots in SHOTS]))
    return sorted(rows, key=lambda row: -sum(each.accuracy for each in row.metrics if each))
