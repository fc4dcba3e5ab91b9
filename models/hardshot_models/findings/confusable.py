"""Pairs of classes that are taken for each other."""

from collections.abc import Iterator

from hardshot_models.findings.evidence import Evidence
from hardshot_models.findings.finding import Finding

_MOST_PAIRS = 3
_EXAMPLES = 4
_LEAST_SHARE = 0.15
_FEWEST_IMAGES = 1.5


def confusable_classes(evidence: Evidence) -> Iterator[Finding]:
    confusion, ways = evidence.confusion(evidence.soft_labels), len(evidence.classes)
    sizes, swapped = confusion.sum(dim=1), (confusion + confusion.T).triu(1)
    shares = swapped.where(swapped >= _FEWEST_IMAGES, 0) / (sizes[:, None] + sizes).clamp_min(1)
    runner_up = evidence.assessment.logits.topk(2).indices[:, 1]
    alternative = evidence.truth.where(evidence.labelled, runner_up)
    advice = " Add images that show the difference clearly, or merge the two if it does not matter."
    for index in shares.flatten().argsort(descending=True, stable=True)[:_MOST_PAIRS].tolist():
        one, other = divmod(index, ways)
        if shares[one, other] < _LEAST_SHARE:
            return
        torn = (evidence.predicted == one) & (alternative == other)
        torn |= (evidence.predicted == other) & (alternative == one)
        first, second = sorted([evidence.classes[one], evidence.classes[other]])
        message = (
            f"'{first}' and '{second}' are hard to tell apart: about {shares[one, other]:.0%} of "
            f"their images are taken for the other.{advice}"
        )
        advice = ""
        examples = evidence.mistakes_first(torn)[:_EXAMPLES]
        yield Finding("confusable_classes", message, [first, second], examples)
