"""What a model says of an episode. The library, the API and the client share these types."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.inspection import ABOUT_ANOMALY_MAP, ABOUT_ANOMALY_SCORE, Inspection
from hardshot_models.spec.percentages import rank, span, with_interval

_WIDEST_FOR_A_VERDICT = 0.8


class Reference(BaseModel):
    """The benchmark episodes that a loss was ranked among. Classes run from smallest to largest."""

    benchmark: str
    split: str
    domains: list[str]
    ways: int
    shots: list[int]
    queries: list[int]
    episodes: int
    exact: bool = Field(description="False if they have a nearby shape, not the episode's own.")


class Hardness(BaseModel):
    """An episode's calibrated loss, ranked among benchmark episodes of its shape."""

    source: Literal["measured", "forecast"] = Field(
        description="Measured when at least half of the queries have labels, unless those are all "
        "corrections."
    )
    loss: float
    percentile: float = Field(description="0 to 100; higher is harder.")
    reference: Reference


class Measured(BaseModel):
    """How the labelled queries went."""

    queries: int
    accuracy: float
    loss: float = Field(description="The mean of −ln probabilities[true_label].")
    raw_loss: float = Field(description="The same before calibration.")
    log_odds: float = Field(description="The mean log-odds of the true class.")


class ClassMetrics(BaseModel):
    """How one class fares: measured or forecast, as the hardness is."""

    precision: float | None = Field(description="Null if the class is never predicted.")
    recall: float | None = Field(description="Null with no images of the class to go by.")
    queries: int | None = Field(description="Its labelled queries. Null in a forecast.")
    precision_interval: tuple[float, float] | None = Field(
        default=None, description="A 90% interval. Null with the precision, and in older results."
    )
    recall_interval: tuple[float, float] | None = Field(
        default=None, description="A 90% interval. Null with the recall, and in older results."
    )

    @property
    def cells(self) -> tuple[str, str]:
        """The precision and the recall, as tables show them."""
        return (
            with_interval(self.precision, self.precision_interval),
            with_interval(self.recall, self.recall_interval),
        )


class Prediction(BaseModel):
    """What a classifier says of one image."""

    file: str
    label: str
    true_label: str | None
    probabilities: dict[str, float]
    label_set: list[str] = Field(
        description="Likeliest first; holds the true class 90% of the time."
    )
    unknown: bool = Field(description="Whether the image seems to be of none of the classes.")
    novelty: float | None = Field(
        default=None,
        description="From 0 to 1, and `unknown` above a half. Null in results of version 0.1.",
    )
    nearest_support: list[str] = Field(description="The support files most like it, nearest first.")
    stage: StageName | None = Field(
        default=None, description="The model's stage that answered. Null in older results."
    )
    anomaly_score: float | None = Field(default=None, description=ABOUT_ANOMALY_SCORE)
    anomaly_map: list[list[float]] | None = Field(default=None, description=ABOUT_ANOMALY_MAP)

    @property
    def confidence(self) -> float:
        """The label's probability."""
        return self.probabilities[self.label]

    @property
    def acceptance_score(self) -> float:
        """The highest threshold that accepts it without review. That is its confidence, or 0 if it
        is `unknown` or its label set has several classes."""
        return 0 if self.unknown or len(self.label_set) > 1 else self.confidence


class Forecast(BaseModel):
    """How the queries will go, or without any, 15 fresh ones a class. Never uses query labels."""

    accuracy: float
    accuracy_interval: tuple[float, float] = Field(description="A 90% interval.")
    loss: float
    loss_interval: tuple[float, float] = Field(description="A 90% interval.")


NamesVerdict = Literal["helped", "no_effect", "contradicted"]


class NamesEffect(BaseModel):
    """What the classes' names did. The support decides how far they are believed."""

    verdict: NamesVerdict = Field(
        description="`helped` if the support bears the names out and they count, and "
        "`contradicted` if its images fit each other's names better than their own."
    )
    changed: int = Field(description="How many predictions they changed.")


class Fix(BaseModel):
    """Changes to an episode, by the names of its files. Post it, as it is, to `revisions`."""

    drop: list[str] = []
    labels: dict[str, str] = {}
    move_to_support: list[str] = []
    add_earlier: list[str] = Field(
        default=[], description="The ids of labelled images of its task, to add to the support."
    )
    model: str | None = Field(default=None, description="The model to use instead.")


class Finding(BaseModel):
    """One reason why an episode is hard, with a fix if one needs no new images."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    kind: str = Field(description="Later releases may add kinds.")
    classes: list[str]
    files: list[str]
    message: str
    fix: Fix | None = None
    gain: float | None = Field(default=None, description="In accuracy, if its fix was tried out.")


class Result(BaseModel):
    """An episode's predictions, how hard it is, and why."""

    hardness: Hardness | None = Field(description="Null with a normal class.")
    measured: Measured | None
    forecast: Forecast | None = Field(description="Null with a normal class.")
    inspection: Inspection | None = Field(default=None, description="Null without a normal class.")
    findings: list[Finding] = Field(description="Most important first.")
    balanced_accuracy: float | None = Field(
        default=None,
        description="The mean of the classes' recalls. Null in results of version 0.1.",
    )
    by_class: dict[str, ClassMetrics] = Field(
        default={}, description="Empty in results of version 0.1."
    )
    stages: dict[StageName, int] = Field(
        default={},
        description="For each of the model's stages, how many queries it answered. Empty in older "
        "results, and with a normal class.",
    )
    first_stage: StageName = Field(
        default="standard",
        description="The stage that every image gets. It is `thorough` only with a normal class.",
    )
    names: NamesEffect | None = Field(
        default=None, description="Null unless a stage that reads the classes' names was used."
    )
    runtime: str | None = Field(
        default=None, description="What ran the encoder, such as `openvino-float32`."
    )
    predictions: list[Prediction] | None = Field(
        default=None, description="Null in lists and under `?predictions=false`."
    )

    def doubts_a_good_part(self, finding: Finding) -> bool:
        """Whether one of its findings leaves it to a person to drop or confirm its files."""
        return self.inspection is not None and finding.kind == "mislabelled_support"

    @property
    def ranked(self) -> tuple[Hardness, Forecast]:
        """Its hardness and its forecast, for a result that is known not to be of inspection."""
        if not (self.hardness and self.forecast):
            raise ValueError("A result of inspection has no hardness and no accuracy.")
        return self.hardness, self.forecast

    @property
    def accuracy(self) -> float:
        """Measured or forecast, as the hardness is."""
        hardness, forecast = self.ranked
        measured = self.measured if hardness.source == "measured" else None
        return (measured or forecast).accuracy

    @property
    def conclusive(self) -> bool:
        """False for a forecast whose interval allows nearly any accuracy."""
        hardness, forecast = self.ranked
        low, high = forecast.accuracy_interval
        return hardness.source == "measured" or high - low <= _WIDEST_FOR_A_VERDICT

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        """How hard it is and how it scores, in the sentence that pages and commands show."""
        if self.inspection:
            return self.inspection.summary
        hardness, forecast = self.ranked
        if not self.conclusive:
            expected = span(forecast.accuracy_interval)
            return f"Too few images to say how hard this is; expect {expected} correct"
        shape = "this shape" if hardness.reference.exact else "the nearest shape"
        if self.measured and hardness.source == "measured":
            right = round(self.measured.accuracy * self.measured.queries)
            score = f"{right:,} of {self.measured.queries:,} correct"
        else:
            score = f"expect {span(forecast.accuracy_interval)} correct"
        harder = rank(hardness.percentile)
        return f"Harder than {harder} of benchmark tasks of {shape}; {score}"

    def weakest_classes(self, most: int) -> dict[str, ClassMetrics]:
        """Up to so many of `by_class`, from the lowest recall."""
        recalls = {name: each.recall for name, each in self.by_class.items()}
        order = sorted(recalls, key=lambda name: (recalls[name] is None, recalls[name] or 0, name))
        return {name: self.by_class[name] for name in order[:most]}
