"""What a predictor says of an episode."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hardshot_models.assessment.forecast import Forecast
from hardshot_models.findings.finding import Finding
from hardshot_models.hardness.reference import ReferenceDistribution

Source = Literal["measured", "forecast"]


@dataclass(frozen=True)
class Measured:
    """How the labelled queries went."""

    queries: int
    accuracy: float
    loss: float
    raw_loss: float
    """The loss before calibration: the papers' hardness."""
    log_odds: float


@dataclass(frozen=True)
class Hardness:
    source: Source
    """Measured if at least half of the queries are labelled."""
    loss: float
    percentile: float
    reference: ReferenceDistribution


@dataclass(frozen=True)
class Outcome:
    """`probabilities` to `nearest_support` have one entry a query."""

    classes: list[str]
    probabilities: NDArray[np.float64]
    """Calibrated: (queries, classes)."""
    labels: list[str]
    label_sets: list[list[str]]
    """Likeliest first. At least 90% of them are meant to hold the true class."""
    unknown: list[bool]
    """Whether the query seems to belong to none of the classes."""
    nearest_support: list[list[str]]
    measured: Measured | None
    """None without labelled queries."""
    forecast: Forecast
    hardness: Hardness
    findings: list[Finding]
    """Most important first."""
