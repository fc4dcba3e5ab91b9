"""From a fitted classifier and its queries to an episode's outcome."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from hardshot_models.analysis.findings import find_all
from hardshot_models.analysis.findings.appearance import describe
from hardshot_models.analysis.findings.evidence import UNLABELLED, Evidence
from hardshot_models.analysis.hardness.reference import ReferenceDistribution, percentile
from hardshot_models.analysis.names import names_effect
from hardshot_models.analysis.performance import Performance
from hardshot_models.data.episodes import USUAL_QUERIES, Shape
from hardshot_models.data.measures import Measures
from hardshot_models.devices import release_memory
from hardshot_models.encoders.names import release_tokenizer
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.estimates import wilson_interval
from hardshot_models.spec.results import (
    ClassMetrics,
    Forecast,
    Hardness,
    Measured,
    Prediction,
    Reference,
    Result,
)
from hardshot_models.task import Example, Task

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

_MANY_IMAGES = 3000


class Outcome(Result):
    """The result that the API gives too, with its predictions also as one list for each field.

    Attributes:
        classes: In the order of the support that was given.
        predictions: One for each query.
        measured: How the labelled queries went, or None without any.
        forecast: The accuracy and loss to expect. It never uses the queries' labels.
        hardness: The episode's loss and percentile.
        findings: Why the episode is hard and what to do, most important first.
        by_class: Each class's precision and recall, measured or forecast as the hardness is.
        balanced_accuracy: The mean of the classes' recalls, which no class's size sways.
    """

    hardness: Hardness
    forecast: Forecast
    predictions: list[Prediction]
    classes: list[str] = Field(exclude=True)
    reference_key: str = Field(exclude=True, repr=False)

    @property
    def labels(self) -> list[str]:
        return [each.label for each in self.predictions]

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """Calibrated, of shape (queries, classes)."""
        rows = [list(each.probabilities.values()) for each in self.predictions]
        return np.reshape(rows, (len(rows), len(self.classes)))

    @property
    def label_sets(self) -> list[list[str]]:
        return [each.label_set for each in self.predictions]

    @property
    def unknown(self) -> list[bool]:
        return [each.unknown for each in self.predictions]

    @property
    def novelty(self) -> list[float | None]:
        return [each.novelty for each in self.predictions]

    @property
    def nearest_support(self) -> list[list[str]]:
        return [each.nearest_support for each in self.predictions]


def solve(
    classifier: "FittedClassifier",
    queries: Sequence[Example],
    benchmark: str | None = None,
    performance: Performance | None = None,
) -> Outcome:
    """Classify embedded queries, and say how hard the episode is and why. Without queries, a
    `performance` that rests on more than the support takes the place of the support's forecast."""
    model, task = classifier.model, classifier.task
    benchmark = model.check_benchmark(benchmark)
    if unknown := sorted({each.label for each in queries if each.label} - {*task.classes}):
        raise DataError(f"These query classes have no support images: {', '.join(unknown)}.")
    queries = classifier.embedded(queries)
    order = sorted(range(len(queries)), key=lambda row: queries[row].content)
    ordered = [queries[row] for row in order]
    make_room(task, queries)
    evidence = _examine(classifier, ordered, performance)
    make_room(task, queries)
    predictions = classifier.predictions(ordered, evidence.assessment)
    findings, measured, is_measured = find_all(evidence), _measure(evidence), evidence.measured
    forecast = evidence.performance.forecast
    by_class = _measured_by_class(evidence) if is_measured else evidence.performance.by_class
    recalls = [each.recall for each in by_class.values() if each.recall is not None]
    shape = Shape(task.shots, _queries_by_class(evidence))
    names = evidence.names
    del evidence  # At the size limits it holds 400 MB, and a new reference takes 150 more.
    reference = model.reference(shape, benchmark, task.effort)
    loss = measured.loss if measured and is_measured else forecast.loss
    return Outcome(
        classes=task.classes,
        predictions=[predictions[place] for place in np.argsort(order)],
        measured=measured,
        forecast=forecast,
        hardness=Hardness(
            source="measured" if is_measured else "forecast",
            loss=loss,
            percentile=percentile(loss, shape.ways, reference),
            reference=_describe(reference),
        ),
        reference_key=reference.key,
        findings=findings,
        names=names,
        first_stage=classifier.encoder.stage,
        stages={name: sum(p.stage == name for p in predictions) for name in model.card.stages},
        by_class={name: by_class[name] for name in task.classes},
        balanced_accuracy=fmean(recalls),
    )


def make_room(task: Task, queries: Sequence[Example] = ()) -> None:
    """Between the steps of a large task, give back the memory that can be spared. A support image
    takes about twice as much as a query."""
    if 2 * len(task.support) + len(queries) > _MANY_IMAGES:
        release_tokenizer()
        release_memory(task.labels.device)


def _examine(
    classifier: "FittedClassifier",
    queries: list[Example],
    performance: Performance | None,
) -> Evidence:
    model, task = classifier.model, classifier.task
    images = task.support + queries
    groups, duplicates = task.duplicates(queries)
    ways: dict[str | None, int] = {name: way for way, name in enumerate(task.ways)}
    classifier.held_out.calibrate()  # Now, so that its folds are gone before the queries come.
    seen = classifier.calibrated(queries)
    assessment = classifier.assessor.assess(seen, groups[len(task.support) :])
    fresh = performance.forecast if performance else classifier.assessment([]).forecast
    return Evidence(
        classes=task.ways,
        support_files=[image.file for image in task.support],
        support_copies=task.copies,
        query_files=[image.file for image in queries],
        embeddings=classifier.embeddings[:, : model.encoder.dimension],
        groups=torch.tensor(groups),
        copies=duplicates,
        appearance=describe([image.features for image in images]),
        truth=torch.tensor([ways.get(image.label, UNLABELLED) for image in queries]).long(),
        assessment=assessment,
        performance=performance or Performance.of_episode(classifier, assessment),
        names=names_effect(classifier.head, seen),
        held_out=classifier.held_out,
        support_forecast=fresh.accuracy,
        card=model.card,
        domains=model.domains(classifier.encoder),
    )


def _queries_by_class(evidence: Evidence) -> tuple[int, ...]:
    """How many queries each class has in the benchmark episodes that this one is ranked among."""
    ways = len(evidence.classes)
    if not evidence.measured:
        return (USUAL_QUERIES,) * ways
    return tuple(evidence.truth[evidence.labelled].bincount(minlength=ways).tolist())


def _describe(reference: ReferenceDistribution) -> Reference:
    return Reference(
        benchmark=reference.benchmark,
        split="test",
        domains=reference.domains,
        ways=reference.shape.ways,
        shots=list(reference.shape.shots),
        queries=list(reference.shape.queries),
        episodes=len(reference.losses),
        exact=reference.exact,
    )


def _measured_by_class(evidence: Evidence) -> dict[str, ClassMetrics]:
    known = evidence.labelled
    truth, predicted = evidence.truth[known], evidence.predicted[known]
    groups = evidence.groups[len(evidence.given) :][known]

    def share(among: Tensor) -> tuple[float | None, tuple[float, float] | None]:
        """Of right answers, with an interval in which near copies count once."""
        if not among.any():
            return None, None
        right, count = (
            (truth == predicted)[among].double().mean().item(),
            len(groups[among].unique()),
        )
        return right, wilson_interval(right * count, count)

    metrics = {}
    for way, name in enumerate(evidence.classes):
        precision, recall = share(predicted == way), share(truth == way)
        metrics[name] = ClassMetrics(
            precision=precision[0],
            precision_interval=precision[1],
            recall=recall[0],
            recall_interval=recall[1],
            queries=int((truth == way).sum()),
        )
    return metrics


def _measure(evidence: Evidence) -> Measured | None:
    rows, assessment = evidence.labelled, evidence.assessment
    if not rows.any():
        return None
    measures = Measures.of(assessment.logits[None, rows], evidence.truth[rows])
    return Measured(
        queries=int(rows.sum()),
        accuracy=measures.accuracy.item(),
        loss=measures.loss.item(),
        raw_loss=Measures.of(assessment.output.logits[:, rows], evidence.truth[rows]).loss.item(),
        log_odds=measures.log_odds.item(),
    )
