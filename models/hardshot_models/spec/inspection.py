"""An inspector's figures: the defects that it misses, and the good parts that it rejects."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, Field

from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.estimates import wilson_interval
from hardshot_models.spec.percentages import percent, span

ANOMALY = "anomaly"
"""The label of a defect of no known kind."""

PATCHES: dict[StageName, int] = {"quick": 16**2, "standard": 25**2, "thorough": 40**2}
"""About how many an inspector looks at. Its stages differ in nothing else."""

ABOUT_ANOMALY_SCORE = (
    "With a normal class: it rises with the evidence of a defect, and flags the image above 1."
)
ABOUT_ANOMALY_MAP = (
    "For a flagged image: rows of cells over its region, from 0 to 1 where the defect is likeliest."
)
ABOUT_NEAREST_GOOD = "With a normal class: the id of the labelled good sample that is most like it."

RateSource = Literal["measured", "held_out", "reviewed"]
_SOURCES: dict[RateSource, str] = {"measured": "", "held_out": "held-out ", "reviewed": "reviewed "}


def is_right(label: str, true_label: str, normal: str | None) -> bool:
    """Whether a prediction agrees with the truth. With a normal class, `anomaly` names no kind of
    defect, and so agrees with every kind."""
    both = (label, true_label)
    return label == true_label or (normal is not None and ANOMALY in both and normal not in both)


class Rate(BaseModel):
    """A share of labelled images."""

    value: float
    interval: tuple[float, float] = Field(description="A 90% interval.")
    images: int
    source: RateSource = Field(
        description="`measured` on labelled queries, the test set or the random sample. Otherwise "
        "each learned image was `held_out` in turn. Those that were labelled because of its "
        "answers are `reviewed`, and may not be typical."
    )

    @classmethod
    def of(cls, outcomes: Iterable[bool], source: RateSource) -> Self | None:
        """The share that is true. None without any."""
        if not (listed := list(outcomes)):
            return None
        count, total = sum(listed), len(listed)
        interval = wilson_interval(count, total)
        return cls(value=count / total, interval=interval, images=total, source=source)

    @property
    def basis(self) -> str:
        """Such as "1–17%, of 20 held-out images"."""
        images = f"{self.images:,} {_SOURCES[self.source]}image{'s' * (self.images > 1)}"
        return f"{span(self.interval)}, of {images}"

    def __str__(self) -> str:
        return f"{percent(self.value)} ({self.basis})"


class ErrorRates(BaseModel):
    """An inspector's two mistakes."""

    missed: Rate | None = Field(description="Of defective parts. Null without a labelled one.")
    rejected: Rate | None = Field(description="Of good parts. Null without one to test.")

    @staticmethod
    def counted(
        answers: Iterable[tuple[str, str]], normal: str, source: RateSource = "measured"
    ) -> "ErrorRates":
        """From pairs of a true and a predicted label."""
        pairs = list(answers)
        return ErrorRates(
            missed=Rate.of((label == normal for truth, label in pairs if truth != normal), source),
            rejected=Rate.of(
                (label != normal for truth, label in pairs if truth == normal), source
            ),
        )

    @property
    def brief(self) -> str:
        """For a table's cell, such as "8% missed (2–30%), 5% rejected (1–20%)"."""
        rates = {"missed": self.missed, "rejected": self.rejected}
        known = [
            f"{percent(r.value)} {verb} ({span(r.interval)})" for verb, r in rates.items() if r
        ]
        return ", ".join(known if self.missed else ["Misses unknown", *known])

    @property
    def summary(self) -> str:
        missed = self.missed or "unknown without a labelled defect"
        rejected = self.rejected or "unknown without more good images"
        return f"Defects missed: {missed}. Good parts rejected: {rejected}"


class Inspection(ErrorRates):
    """How an inspector does, and how it looks at its images."""

    normal: str
    false_alarms: float = Field(description="The share of good parts that may be flagged.")
    good_images: int = Field(description="The distinct ones that its threshold was set from.")
    discounted: int = Field(
        default=0,
        description="How many good images its threshold takes for defects. Findings name them. If "
        "they are good, it flags more than `false_alarms` until they are confirmed.",
    )
    promised: bool = Field(
        description="Whether it has enough good images for `false_alarms`, and has discounted none."
    )
    resolution: tuple[int, int] = Field(description="The width and height that it looks at.")
