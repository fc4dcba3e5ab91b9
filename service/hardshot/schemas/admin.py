"""The wire types of data sets, training jobs, promotion and workers."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hardshot.schemas import ModelRef, Name, Problem, Status

JobStatus = Literal[Status, "cancelled"]
Verdict = Literal["better", "worse", "inconclusive"]

# Fit for a URL's path, and without the @ that introduces a version.
PLAIN_NAME = r"^\w[\w.-]{0,63}$"
_Shots = Annotated[int, Field(ge=1, le=50)]


class Dataset(BaseModel):
    name: str
    created_at: datetime
    images: int
    classes: dict[str, int] = Field(description="How many images each has.")
    split: dict[str, list[str]] = Field(description="The train, val and test classes.")
    skipped: list[str] = Field(description="The files that were not images.")


class TrainingRequest(BaseModel):
    """Give `base_model`, or else `backbone` and `learner`. What is left out is the recipe's."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=PLAIN_NAME, description="The result is this name's next version.")
    dataset: Name
    strategy: Name = "at"
    base_model: Name | None = Field(default=None, description="NAME or NAME@VERSION.")
    backbone: Name | None = None
    learner: Name | None = None
    recipe: Name | None = None
    epochs: int | None = Field(default=None, ge=1, le=1000)
    steps_per_epoch: int | None = Field(default=None, ge=1, le=100_000)
    shots: _Shots | Annotated[list[_Shots], Field(min_length=1, max_length=5)] | None = None
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    image_size: int | None = Field(default=None, ge=16, le=512)
    seed: int = Field(default=0, ge=0, lt=2**32)
    pooled: bool = Field(default=False, description="For at and act.")
    offline: bool = Field(default=False, description="For the other strategies; needs a base.")


class TrainingProgress(BaseModel):
    task: str = "Waiting for a worker"
    done: int = 0
    total: int = 0
    seconds_left: float | None = Field(default=None, description="Of this task.")
    step: int = 0
    steps: int


class CurvePoint(BaseModel):
    """Epoch 0 is the model before training."""

    epoch: int
    train_loss: float | None
    validation_loss: float
    validation_accuracy: float


class TrackedEpisode(BaseModel):
    """One fixed training episode, at each epoch."""

    hardness: float = Field(description="Its latest loss on other queries: rank by this.")
    loss: list[float]
    accuracy: list[float]
    local_events: list[int] = Field(description="The epochs at which accuracy fell by alpha.")
    global_event: bool = Field(description="Whether its latest accuracy is alpha below its best.")


class Difference(BaseModel):
    """Accuracy, as shares from 0 to 1."""

    candidate: float
    reference: float
    difference: float
    interval: tuple[float, float] = Field(description="Of the difference, at 95%.")


class PairedComparison(BaseModel):
    """Both models on the same held-out episodes."""

    ways: int
    shots: list[int]
    episodes: int
    mean: Difference
    hard_tail: Difference = Field(
        description="The hardest 3%, on queries that did not choose them."
    )
    verdict: Verdict


class Comparison(BaseModel):
    reference: ModelRef
    verdict: Verdict = Field(description="That on the job's own data set.")
    dataset: PairedComparison | None = Field(description="Null if the reference could not be run.")
    mixed: PairedComparison | None = Field(
        description="Null unless both models have that benchmark."
    )


class TrainingJob(BaseModel):
    id: str
    name: str
    dataset: str
    strategy: str
    base_model: ModelRef | None
    backbone: str
    learner: str
    seed: int
    recipe: dict[str, Any]
    notes: list[str] = Field(description="What a small data set changed, such as fewer ways.")
    created_at: datetime
    status: JobStatus
    progress: TrainingProgress
    curves: list[CurvePoint]
    tracked: list[TrackedEpisode] | None = Field(description="Null in lists.")
    error: Problem | None
    model: ModelRef | None
    comparison: Comparison | None

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


class Promotion(BaseModel):
    model_config = ConfigDict(extra="forbid")

    default: bool = Field(default=False, description="Also use it for uploads that name no model.")
    force: bool = Field(default=False, description="Even if it compared worse.")


class Worker(BaseModel):
    name: str
    queue: str
    device: str
    runtime: str | None = Field(default=None, description="What ran the encoder in its last job.")
    last_seen: datetime
    alive: bool = Field(description="Whether it was seen within a lease's time.")
