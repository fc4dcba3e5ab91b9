"""The API's wire types, shared by the server, the workers and the client."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hardshot.schemas.bounds import LONGEST_TEXT, first_files, shortened
from hardshot.schemas.choices import Choice, Table
from hardshot.schemas.effects import Effect as Effect
from hardshot.schemas.effort import ABOUT_EFFORT
from hardshot.schemas.links import Link
from hardshot_models.spec import setup
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.spec.percentages import percent
from hardshot_models.spec.results import ClassMetrics as ClassMetrics
from hardshot_models.spec.results import Finding as Finding
from hardshot_models.spec.results import Fix as Fix
from hardshot_models.spec.results import Forecast as Forecast
from hardshot_models.spec.results import Hardness as Hardness
from hardshot_models.spec.results import Measured as Measured
from hardshot_models.spec.results import Prediction as Prediction
from hardshot_models.spec.results import Reference as Reference
from hardshot_models.spec.results import Result as Result
from hardshot_models.spec.setup import Setup as Setup

Status = Literal["queued", "running", "succeeded", "failed"]
Role = Literal["support", "query"]

Item = TypeVar("Item")

_CHARACTERS_OF_FAULTY_FILES = 32_000
_CHARACTERS_OF_NOTED_FILES = 8_000  # Fewer, since every list of episodes carries their warnings.
_LONGEST_REASON = 300

# Text that every database and terminal can hold.
PRINTABLE = r"^[^\x00-\x1f\x7f]+$"
Name = Annotated[str, Field(max_length=200, pattern=PRINTABLE)]
ClassName = Annotated[str, Field(max_length=1024, pattern=PRINTABLE)]


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: branch on this, not on the wording.")
    detail: str
    files: list[str] = Field(default=[], description="The files at fault, if any.")
    reasons: dict[str, str] = Field(default={}, description="By file, where each has its own.")
    more_files: int = Field(default=0, description="How many did not fit in `files`.")
    choices: list[Choice] = Field(default=[], description="Ways in which the upload can be read.")
    folders: list[str] = Field(default=[], description="What `support` and `query` could name.")
    tables: list[Table] = Field(default=[], description="What `table` could name.")

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        kept = first_files(self.files, _CHARACTERS_OF_FAULTY_FILES)
        self.detail = shortened(self.detail, LONGEST_TEXT)
        self.reasons = {
            short: shortened(self.reasons[file], _LONGEST_REASON)
            for file, short in zip(self.files, kept, strict=False)
            if file in self.reasons
        }
        self.files, self.more_files = kept, self.more_files + len(self.files) - len(kept)
        return self


class Notice(BaseModel):
    """Something the service did to an upload that its sender should know."""

    code: str
    message: str
    files: list[str]
    more_files: int = Field(default=0, description="How many did not fit in `files`.")

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        kept = first_files(self.files, _CHARACTERS_OF_NOTED_FILES)
        self.message = shortened(self.message, LONGEST_TEXT)
        self.files, self.more_files = kept, self.more_files + len(self.files) - len(kept)
        return self


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass as `cursor` for the next page; null on the last.")


class ModelRef(BaseModel):
    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


_MOST_CONFIRMED = 500


class SetupChanges(BaseModel):
    """What is left out stays as it is. Null takes a normal class or a region away."""

    normal: ClassName | None = Field(default=None, description=setup.ABOUT_NORMAL)
    false_alarms: setup.FalseAlarms = Field(
        default=setup.USUAL_FALSE_ALARMS, description=setup.ABOUT_FALSE_ALARMS
    )
    region: setup.Region | None = Field(default=None, description=setup.ABOUT_REGION)
    confirm: list[str] = Field(
        default=[],
        max_length=_MOST_CONFIRMED,
        description=f"{setup.ABOUT_CONFIRM} They are added to `confirmed`.",
    )

    @property
    def setup_given(self) -> dict[str, Any]:
        return self.model_dump(include={*SetupChanges.model_fields}, exclude_unset=True)

    def applied_to(self, old: Setup) -> Setup:
        confirmed = sorted({*old.confirmed, *self.confirm})
        return Setup.model_validate(old.model_dump() | self.setup_given | {"confirmed": confirmed})


class Revision(SetupChanges):
    """Changes to an episode, by the names of its files."""

    model_config = ConfigDict(extra="forbid")

    model: Name | None = Field(default=None, description="NAME or NAME@VERSION.")
    effort: Effort | None = Field(default=None, description=ABOUT_EFFORT)
    drop: list[str] = []
    labels: dict[str, ClassName | None] = Field(default={}, description="Null unlabels a query.")
    move_to_support: list[str] = []
    add_earlier: list[str] = Field(
        default=[], description="Images that its finding `earlier_labels` offers, for the support."
    )


class Progress(BaseModel):
    """Distinct images embedded so far."""

    done: int
    total: int
    stage: StageName = Field(
        default="standard",
        description="`thorough` while doubtful images take a second look. The count then starts "
        "again, and need not reach the total.",
    )
    download: float | None = Field(
        default=None,
        description="While a worker downloads the model's encoder, the share that has arrived.",
    )

    def as_bar(self, task: str) -> tuple[str, int, int]:
        """What is going on, how much is done and the total. `task` is the usual one."""
        again = self.stage == "thorough"
        if self.download is not None:
            which = "the second encoder" if again else "the encoder"
            return f"Downloading {which}", int(100 * self.download), 100
        return "Taking a second look" if again else task, self.done, self.total


def episode_title(name: str | None, episode_id: str) -> str:
    return name or f"Episode {episode_id[:8]}"


class Episode(Setup):
    id: str
    name: str | None
    user: str = Field(description="Whose it is.")
    parent_id: str | None
    revision: int = Field(default=1, description="Its number among an episode's revisions.")
    changes: str | None = Field(default=None, description="How it differs from its parent.")
    effect: Effect | None = Field(
        default=None,
        description="Whether it helped. Null unless it and its parent have both succeeded, and "
        "share labelled queries.",
    )
    created_at: datetime
    status: Status
    progress: Progress
    model: ModelRef
    effort: Effort = Field(default="auto", description=ABOUT_EFFORT)
    benchmark: str
    classes: list[str]
    warnings: list[Notice]
    error: Problem | None
    result: Result | None
    allow_training: bool = Field(
        default=False, description="Whether its owner lets admins train on its labelled images."
    )
    keep: bool = Field(default=False, description="Whether it stays when old episodes are removed.")

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")

    def describe_effect(self, parent: "Episode | None", *, same_queries: bool) -> str:
        """Whether this revision helped. Without an `effect`, only forecasts for the very same
        queries are compared."""
        if self.effect:
            return self.effect.message
        old, new = (each and each.result and each.result.forecast for each in (parent, self))
        if not (same_queries and old and new):
            return "No comparison with before: that needs labelled queries that both classified."
        before, after = percent(old.accuracy), percent(new.accuracy)
        return f"Forecast: {after} correct, against {before} before. Only labels can confirm that."


class EpisodeUpdate(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    allow_training: bool = Field(default=False, description="Only its owner can give consent.")
    name: Name | None = Field(default=None, description="Null takes the name away.")
    keep: bool = False


class AccountUpdate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    allow_training: bool = Field(description="For later uploads that do not say.")


class EpisodeImage(BaseModel):
    file: str
    role: Role
    label: str | None
    added_in: int | None = Field(default=None, description="The revision that brought it.")
    thumbnail_url: Link = Field(description="Answers once a worker has read the image.")


class Metrics(BaseModel):
    """Accuracy over seeded test episodes, as shares from 0 to 1."""

    split: str
    ways: int
    shots: int
    queries: int
    episodes: int
    accuracy: float
    interval: float = Field(description="Half the width of the 95% interval over episodes.")
    hardest_30: float
    hardest: float
    easiest: float
    loss: float


class DataCredit(BaseModel):
    name: str
    credit: str | None
    terms: str | None


class ModelVersion(BaseModel):
    name: str
    version: int
    promoted: bool = Field(description="Whether `model=NAME` means this version.")
    default: bool = Field(description="Whether uploads that name no model get this version.")
    backbone: str
    learner: str
    image_size: int
    stages: list[StageName] = Field(default=["standard"], description="From the cheapest.")
    benchmarks: list[str]
    default_benchmark: str
    report: dict[str, list[Metrics]] = Field(description="By benchmark or domain.")
    tests: dict[str, str] = Field(
        default={},
        description="By benchmark, an id of its test. Only figures with the same id can be "
        "compared. A shipped benchmark's id is its name.",
    )
    forecast_domains: list[str] = Field(description="Those that its forecast was fitted in.")
    data: list[DataCredit]
    notes: str | None
    private: bool = Field(default=False, description="For admins alone, until it is promoted.")
    rolled_back: bool = Field(default=False, description="An earlier version took its place.")
    consent_withdrawn: bool = Field(
        default=False, description="It was trained on images whose owner has since withdrawn them."
    )


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    user: str = Field(min_length=1, max_length=200, pattern=PRINTABLE)
    admin: bool = False
    label: Name | None = Field(default=None, description="What it is for.")
    rate_limit: int | None = Field(
        default=None, ge=1, le=10**9, description="Requests a minute. Null for the service's limit."
    )


class Key(BaseModel):
    id: str
    user: str
    admin: bool
    label: str | None = None
    prefix: str | None = Field(default=None, description="The secret's first characters.")
    last_used_at: datetime | None = Field(default=None, description="To within a minute.")
    rate_limit: int | None = Field(
        default=None, description="Requests a minute. Null for the service's limit."
    )
    classifier: str | None = Field(
        default=None, description="The id of a classifier, if it can only predict with that."
    )
    created_at: datetime


class Account(BaseModel):
    user: str
    allow_training: bool = Field(description="For later uploads that do not say.")
    keys: list[Key] = Field(description="All that act as this user, newest first.")
    last_key_at: datetime | None = Field(
        description="When an admin last made this user a key, even one that is now revoked."
    )


class NewKey(Key):
    key: str = Field(description="Shown this once: only its hash is stored.")
