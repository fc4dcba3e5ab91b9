"""The wire types of classifiers."""

import unicodedata
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from hardshot.schemas import (
    PRINTABLE,
    ClassMetrics,
    Forecast,
    Hardness,
    ModelRef,
    Name,
    Notice,
    Problem,
    Progress,
    Result,
    Setup,
    SetupChanges,
    Status,
)
from hardshot.schemas.effects import Verdict
from hardshot.schemas.effort import ABOUT_EFFORT
from hardshot.schemas.links import Link
from hardshot.schemas.testing import ScoreOnTest
from hardshot_models.spec import inspection
from hardshot_models.spec.acceptance import Acceptance
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.spec.estimates import Estimate
from hardshot_models.spec.inspection import Inspection
from hardshot_models.spec.learning_curve import Point

MemberRole = Literal["predict", "label", "manage"]
"""Each can do what those before it can."""
EditKind = Literal["upload", "label", "rename", "remove", "delete", "restore", "model"]

USUAL_PRECISION = 0.95
_MOST_CHANGES = 5000
_ABOUT_DEFECT_URL = (
    "If it was flagged: its picture, its map and the nearest good part, side by side."
)

# A name is part of an address, so it has no slash and is not a dot or two.
CLASSIFIER_NAME = r"^\.*[^\x00-\x1f\x7f/. ][^\x00-\x1f\x7f/]*$"
ClassifierName = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=200, pattern=CLASSIFIER_NAME)
]
Label = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=1024, pattern=PRINTABLE),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]
ExistingClass = Annotated[str, Field(max_length=1024, pattern=PRINTABLE)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class FromEpisode(_Request):
    episode: Name = Field(description="The id of the episode whose images and labels to take.")


class ClassifierUpdate(_Request, SetupChanges):
    """What is left out stays as it is."""

    name: ClassifierName = "unchanged"
    model: Name = Field(default="unchanged", description="NAME or NAME@VERSION.")
    effort: Effort = Field(default="auto", description=ABOUT_EFFORT)
    precision: float = Field(
        default=USUAL_PRECISION,
        ge=0.5,
        lt=1,
        description="The share of `accepted` predictions that must be right.",
    )
    class_precision: dict[ExistingClass, Annotated[float, Field(ge=0.5, lt=1)] | None] = Field(
        default={},
        max_length=_MOST_CHANGES,
        description="A higher precision for the predictions of a class. Null takes it away, and "
        "classes that are left out keep theirs.",
    )
    min_confidence: float | None = Field(
        default=None, ge=0, le=1, description="A floor under every threshold. Null or 0 is none."
    )
    allow_training: bool = Field(default=False, description="Only its owner can give consent.")


class Classifier(Setup):
    id: str
    name: str
    user: str = Field(description="Whose it is.")
    role: MemberRole = Field(description="The caller's.")
    created_at: datetime
    status: Status = Field(description="After a failure, `version` goes on answering.")
    progress: Progress
    error: Problem | None
    version: int | None = Field(description="The one that answers. Null until it has one.")
    learning: bool = Field(description="Whether changes are waiting for the next version.")
    model: ModelRef = Field(description="That of its next version, while it is learning.")
    effort: Effort = Field(default="auto", description=ABOUT_EFFORT)
    benchmark: str
    classes: list[str]
    labels: dict[str, int] = Field(description="How many each class has.")
    class_edits: int = Field(
        default=0, description="How often classes were renamed, merged, removed or restored."
    )
    predictions: int = Field(description="How many it has made and stored.")
    precision: float = Field(description="The share of `accepted` predictions that must be right.")
    class_precision: dict[str, float] = Field(default={}, description="Where more is asked.")
    min_confidence: float = Field(default=0, description="A floor under every threshold.")
    acceptance: Acceptance | None
    accuracy: Estimate | None = Field(
        default=None, description="Of `assessed_version`. Null with a normal class."
    )
    result: Result | None = Field(description="Of the newest version that has been assessed.")
    assessed_version: int | None
    test: ScoreOnTest | None = Field(
        default=None, description="Of the newest version that has been scored on the test set."
    )
    test_images: int = Field(default=0, description="How many its test set has.")
    testing: bool = Field(default=False, description="Whether versions wait to be scored on it.")
    warnings: list[Notice]
    allow_training: bool = Field(description="Whether admins may train on its labelled images.")

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


class ImageRequest(_Request):
    image: str = Field(description="Base64, or a data URL.")
    file: Name | None = Field(default=None, description="A name for it.")


class Inspected(BaseModel):
    """What a prediction gains if its classifier has a normal class."""

    anomaly_score: float | None = Field(default=None, description=inspection.ABOUT_ANOMALY_SCORE)
    anomaly_map: list[list[float]] | None = Field(
        default=None, description=inspection.ABOUT_ANOMALY_MAP
    )
    nearest_good: str | None = Field(default=None, description=inspection.ABOUT_NEAREST_GOOD)


class Answer(Inspected):
    """What a classifier says of one image."""

    id: str | None = Field(description="Its sample, to confirm or correct. Null if not stored.")
    label: str
    confidence: float
    probabilities: dict[str, float]
    label_set: list[str] = Field(description="Holds the true class 90% of the time.")
    unknown: bool = Field(description="Whether the image seems to be of none of the classes.")
    novelty: float = Field(description="From 0 to 1, and `unknown` above a half.")
    accepted: bool = Field(description="Whether it is sure enough to need no review.")
    stage: StageName = Field(default="standard", description="The model's stage that answered.")
    version: int
    warnings: list[Notice] = Field(default=[], description="About how the image was read.")


class Sample(Inspected):
    """A classifier's image. The prediction's fields are null for one that came with a label."""

    id: str
    file: str
    created_at: datetime
    label: str | None = Field(
        description="The prediction that was made when it came, under its class's current name. "
        "Null once that class is removed."
    )
    confidence: float | None
    unknown: bool | None
    novelty: float | None
    accepted: bool | None
    stage: StageName | None = Field(
        default=None, description="The model's stage that answered. Null in older samples."
    )
    version: int | None = Field(description="Which made the prediction.")
    true_label: str | None
    correct: bool | None = Field(description="Whether that agrees with the prediction.")
    random: bool = Field(description="Whether it is of the random sample, which measures accuracy.")
    test: bool = Field(
        default=False, description="Whether it is in the test set, never to be learned."
    )
    thumbnail_url: Link
    picture_url: Link
    defect_url: Link | None = Field(default=None, description=_ABOUT_DEFECT_URL)


class Expected(_Request):
    """What the sender of a change saw. If that no longer holds, the change is refused with 409."""

    labels: dict[Name, ExistingClass | None] = Field(
        default={}, max_length=_MOST_CHANGES, description="By sample id, the label to be replaced."
    )
    new_classes: list[Label] | None = Field(
        default=None, max_length=_MOST_CHANGES, description="All that the change is to start."
    )
    class_edits: int | None = Field(default=None, ge=0, description="As the classifier gave it.")


class _Change(_Request):
    expected: Expected = Expected()


class LabelRequest(_Change):
    label: Label | None = Field(description="A new one starts a class, and null withdraws it.")
    new_class: bool | None = Field(
        default=None,
        description="If false, a new label is refused. If true, even a class's old name is new.",
    )


class LabelsRequest(_Change):
    labels: dict[Name, Label | None] = Field(
        min_length=1, max_length=_MOST_CHANGES, description="By sample id."
    )


class Labelled(Sample):
    new_class: bool = Field(description="Whether this label started a class.")
    learned_in: int | None = Field(description="The version that knows it. Null until one does.")


class ClassChanges(_Change):
    rename: dict[ExistingClass, Label] = Field(
        default={},
        max_length=_MOST_CHANGES,
        description="From the old name to the new, all at once. Those with one new name merge.",
    )
    remove: list[ExistingClass] = Field(
        default=[], max_length=_MOST_CHANGES, description="Their images stay, without labels."
    )


class Batch(BaseModel):
    """Images that were uploaded together. They become samples once it has succeeded."""

    id: str
    status: Status
    progress: Progress
    error: Problem | None
    warnings: list[Notice]
    samples_url: Link


class ReviewItem(BaseModel):
    id: str
    file: str
    label: str = Field(description="The latest prediction.")
    alternatives: list[str] = Field(description="The next likeliest classes, if they are known.")
    reason: str
    random: bool
    thumbnail_url: Link
    picture_url: Link
    defect_url: Link | None = Field(default=None, description=_ABOUT_DEFECT_URL)


class Review(BaseModel):
    items: list[ReviewItem] = Field(description="Best first.")
    unlabelled: int = Field(description="How many samples have no label.")
    reserved: int = Field(description="How many of those are kept for other reviewers.")


class Edit(BaseModel):
    kind: EditKind
    user: str
    description: str
    created_at: datetime


class Gain(BaseModel):
    """A version's accuracy against an earlier one's, when both were estimated on the same images.
    Their own figures can part further, as the images that come get easier or harder."""

    against: int = Field(description="The earlier version.")
    before: float
    after: float
    verdict: Verdict = Field(description="Inconclusive within the earlier version's interval.")

    @property
    def points(self) -> str:
        """Such as +3, for the two figures as they are shown."""
        points = round(100 * self.after) - round(100 * self.before)
        return f"{points:+d}".replace("-", "−") if points else "Same"

    @classmethod
    def between(cls, against: int, before: Estimate, after: Estimate) -> "Gain":
        (low, high), value = before.interval, after.value
        return cls(
            against=against,
            before=before.value,
            after=value,
            verdict="better" if value > high else "worse" if value < low else "inconclusive",
        )


class Version(Setup):
    version: int
    created_at: datetime
    model: ModelRef
    effort: Effort = "auto"
    labels: dict[str, int] = Field(description="How many each class has.")
    changes: list[Edit]
    result: Result | None = Field(description="Null if the next version came before its turn.")
    accuracy: Estimate | None = Field(
        default=None,
        description="Null with the result. It was last estimated beside its successor's.",
    )
    gain: Gain | None = Field(
        default=None, description="Over the last version with a result, if it had these classes."
    )
    test: ScoreOnTest | None = Field(
        default=None, description="Only the first version and the newest 50 have one."
    )


class MemberRequest(_Request):
    role: MemberRole


class Member(BaseModel):
    user: str
    role: MemberRole


class Proportion(BaseModel):
    """An accuracy that labelled images bear on."""

    images: int
    accuracy: float
    interval: tuple[float, float] = Field(description="A 90% interval.")


class LabelsNeeded(BaseModel):
    labels: int = Field(description="To add to those that it has.")
    interval: tuple[int, int | None] = Field(description="Open if the target may be out of reach.")


class ClassPlan(ClassMetrics):
    labels: int


class TradeoffPoint(BaseModel):
    """What asking for one precision would give."""

    precision: float
    share: float
    threshold: float | None


class Plan(BaseModel):
    version: int = Field(description="Which it was made for.")
    accuracy: Estimate
    target: float
    curve: list[Point] = Field(description="So far, and ahead.")
    labels_needed: LabelsNeeded | None = Field(description="Null if it is out of reach.")
    levelled_off: bool = Field(description="Whether more labels no longer pay.")
    message: str
    by_class: dict[str, ClassPlan]
    precision: float
    acceptance: Acceptance
    tradeoff: list[TradeoffPoint] = Field(description="From the lowest precision.")
    measured: Proportion | None = Field(description="`accuracy`, once its source is `measured`.")


class Alert(BaseModel):
    kind: str = Field(description="Later releases may add kinds.")
    message: str
    samples: list[str] = Field(description="Ids of examples. For `new_class`, the whole cluster.")
    window: int


class Window(BaseModel):
    """A run of consecutive predictions."""

    number: int
    started_at: datetime
    ended_at: datetime
    predictions: int
    version: int
    forecast: float | None = Field(description="Of accuracy. Null with a normal class.")
    forecast_interval: tuple[float, float] | None = Field(description="A 90% interval.")
    percentile: float | None = Field(description="Of hardness, from 0 to 100. Null likewise.")
    flagged: float | None = Field(default=None, description="With a normal class, their share.")
    accepted: float = Field(description="The share that needed no review.")
    class_mix: dict[str, int]
    alerts: list[Alert]
    measured: Proportion | None = Field(
        default=None, description="How the answers that were given went, in its random sample."
    )


class Monitor(BaseModel):
    windows: list[Window] = Field(description="Newest first.")
    alerts: list[Alert] = Field(description="The newest of each kind in the last three windows.")
    accuracy: Estimate | None
    measured: Proportion | None = Field(description="`accuracy`, once its source is `measured`.")
    window_size: int
    waiting: int = Field(description="Predictions that are in no window yet.")


class TrialRequest(_Request):
    model: Name = Field(description="NAME or NAME@VERSION.")


class TrialScore(BaseModel):
    model: ModelRef
    cross_validated: float | None = Field(
        description="The mean recall of held-out labelled images. Null with one image a class."
    )
    forecast: Forecast | None = Field(description="Null with a normal class.")
    hardness: Hardness | None = Field(description="Null with a normal class.")
    inspection: Inspection | None = Field(default=None, description="Null without one.")
    test: ScoreOnTest | None = Field(default=None, description="On the same images for both.")


class Trial(BaseModel):
    """How another model would do with the same labels."""

    id: str
    status: Status
    progress: Progress
    error: Problem | None
    version: int = Field(description="Whose labels it uses.")
    model: ModelRef
    current: TrialScore | None = None
    candidate: TrialScore | None = None
