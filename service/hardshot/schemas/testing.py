"""The wire types of a classifier's test set."""

from pydantic import BaseModel, Field, computed_field

from hardshot.schemas.effects import COMPARED, Verdict
from hardshot.schemas.links import Link
from hardshot_models.spec.inspection import ErrorRates
from hardshot_models.spec.percentages import percent

Interval = tuple[float, float]


class ClassScore(BaseModel):
    images: int
    precision: float | None = Field(description="Null if the class is never predicted.")
    precision_interval: Interval | None
    recall: float | None = Field(description="Null without test images of the class.")
    recall_interval: Interval | None


class AgainstCurrent(BaseModel):
    """A paired comparison with the current version, on the test images that count for both."""

    images: int
    accuracy: float
    current: float = Field(description="The current version's accuracy on them.")
    verdict: Verdict = Field(description="`inconclusive` if luck could explain the difference.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        """The comparison in the words that pages and commands show."""
        shares = f"{percent(self.accuracy)} against {percent(self.current)}"
        return f"{COMPARED[self.verdict].capitalize()} the current version: {shares}."


class ScoreOnTest(BaseModel):
    """How a version or a model does on the test set, under today's labels and class names."""

    version: int
    images: int = Field(description="How many count. Near copies of learned images do not.")
    accuracy: float
    interval: Interval = Field(description="A 90% interval, as are those by class.")
    by_class: dict[str, ClassScore]
    confusion: dict[str, dict[str, int]] = Field(description="By true class, then by predicted.")
    against_current: AgainstCurrent | None = Field(description="Null for the current version.")
    inspection: ErrorRates | None = Field(default=None, description="Null without a normal class.")


class Mistake(BaseModel):
    id: str
    file: str
    true_label: str
    label: str
    confidence: float
    thumbnail_url: Link
    picture_url: Link


class ScoreWithMistakes(ScoreOnTest):
    mistakes: list[Mistake] = Field(description="The most confident first.")
