"""How an episode or a classifier looks at its images: its normal class, and its region."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from hardshot_models.spec.errors import DataError
from hardshot_models.spec.inspection import ANOMALY

USUAL_FALSE_ALARMS = 0.05
_WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)
_LEAST_SIDE = 0.01

ABOUT_NORMAL = (
    "The class of good parts. Anything unlike it is a defect. An upload with one class implies it."
)
ABOUT_FALSE_ALARMS = "With a normal class: the share of good parts that may be flagged."
ABOUT_REGION = "Left, top, right and bottom, as fractions of the frame. The rest is ignored."
ABOUT_CONFIRM = (
    "Images of the normal class that really are good parts, however odd they look: an episode's "
    "files, or a classifier's sample ids. They count in full, and no finding doubts them."
)

Box = tuple[float, float, float, float]


def _check_region(region: Box) -> Box:
    left, top, right, bottom = region
    if not all(0 <= each <= 1 for each in region) or min(right - left, bottom - top) < _LEAST_SIDE:
        raise ValueError(
            "a region is left, top, right and bottom, as fractions from 0 to 1, and at least "
            f"{_LEAST_SIDE} wide and high"
        )
    return region


Region = Annotated[Box, AfterValidator(_check_region)]
FalseAlarms = Annotated[float, Field(gt=0, le=0.5)]


class Setup(BaseModel):
    """How an episode or a classifier looks at its images."""

    model_config = ConfigDict(from_attributes=True)

    normal: str | None = Field(default=None, description=ABOUT_NORMAL)
    false_alarms: FalseAlarms = Field(default=USUAL_FALSE_ALARMS, description=ABOUT_FALSE_ALARMS)
    region: Region | None = Field(default=None, description=ABOUT_REGION)
    confirmed: list[str] = Field(default=[], description=ABOUT_CONFIRM)

    @field_validator("region")
    @classmethod
    def _whole_is_none(cls, region: Box | None) -> Box | None:
        return None if region == _WHOLE_FRAME else region

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """The setup that a caller gave. Raises `DataError` if it is not valid."""
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            name, reason = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            raise DataError(f"The {name} cannot be {given[name]}: {reason}.") from None

    @property
    def is_plain(self) -> bool:
        """Whether it classifies whole frames, as the benchmarks and a task's other members do."""
        return self.normal is None and self.region is None

    def answers(self, classes: Iterable[str]) -> list[str]:
        """The labels that a prediction may have, if these classes have labelled images."""
        return list(dict.fromkeys([*classes, ANOMALY] if self.normal else classes))

    def changes_from(self, old: "Setup") -> list[str]:
        """What differs, in phrases such as "set the false alarms to 1%"."""
        region = self.region and ", ".join(f"{each:g}" for each in self.region)
        phrases = {
            "normal": f"set the normal class to {self.normal or 'none'}",
            "false_alarms": f"set the false alarms to {100 * self.false_alarms:g}%",
            "region": f"set the region to {region or 'the whole frame'}",
        }
        changes = [text for at, text in phrases.items() if getattr(self, at) != getattr(old, at)]
        if added := len({*self.confirmed} - {*old.confirmed}):
            changes.append(f"confirmed {added:,} good part{'s' * (added > 1)}")
        return changes
