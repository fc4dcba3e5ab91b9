"""What a dry run answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from hardshot.intake.entries import Layout
from hardshot.schemas import Notice, Role
from hardshot.schemas.uploads import ReadImage, Reading

_MOST_IMAGES = 10_000


class _Placed(Protocol):
    @property
    def file(self) -> str: ...
    @property
    def role(self) -> Role: ...
    @property
    def label(self) -> str | None: ...


def reading(
    images: Sequence[_Placed], classes: list[str], layout: Layout, warnings: list[Notice]
) -> Reading:
    def count(role: Role) -> dict[str, int]:
        return Counter(sorted(i.label for i in images if i.role == role and i.label))

    return Reading(
        layout=layout.description,
        classes=classes,
        support=count("support"),
        queries=count("query"),
        unlabelled=sum(image.label is None for image in images),
        images=[ReadImage(file=i.file, role=i.role, label=i.label) for i in images[:_MOST_IMAGES]],
        warnings=warnings,
        folders=list(layout.folders),
        tables=list(layout.tables),
        choices=list(layout.choices),
    )
