"""Episodes unlike any that the model's benchmarks hold."""

from collections.abc import Iterator

from hardshot_models.assessment.simulation import MAX_SIMULATED_WAYS
from hardshot_models.findings.evidence import Evidence
from hardshot_models.findings.finding import Finding


def unlike_benchmark(evidence: Evidence) -> Iterator[Finding]:
    g = evidence.geometry
    means = (g.labels / g.shots).T @ evidence.embeddings[: len(g.labels)]
    if not any(domain.could_give(means, len(g.labels)) for domain in evidence.domains):
        cause = "The images look unlike those of the model's benchmarks"
    elif len(means) > MAX_SIMULATED_WAYS:
        cause = f"The forecast was learned on episodes of up to {MAX_SIMULATED_WAYS} classes"
    else:
        return
    message = f"{cause}, so the forecast and the probabilities are less sure here."
    if not evidence.mostly_labelled:
        message += " Label half of the queries, chosen at random, to measure instead."
    yield Finding("unlike_benchmark", message, sorted(evidence.classes), [])
