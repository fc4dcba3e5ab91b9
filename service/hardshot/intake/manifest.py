"""An episode's list of images, and the rules that every such list must meet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hardshot.errors import InvalidError, TooLargeError, listing
from hardshot.intake.entries import Entry
from hardshot.intake.layouts.layout import Layout
from hardshot.intake.spool import check_episode_size
from hardshot.schemas import Notice, Role
from hardshot.schemas.uploads import ReadImage, Reading
from hardshot.settings import Settings
from hardshot.storage.digests import images_digest
from hardshot.storage.labels import check_normal

_MOST_LISTED = 10_000


@dataclass(frozen=True, slots=True)
class Image:
    file: str
    role: Role
    label: str | None
    key: str
    size: int
    added_in: int | None = field(default=None, compare=False)
    """The number of the revision that brought it, if it is stored already."""
    test: bool = field(default=False, compare=False)
    """Whether a classifier is tested on it, instead of learning it. An episode ignores this."""


@dataclass(frozen=True)
class Manifest:
    images: list[Image]
    warnings: list[Notice] = field(default_factory=list)
    uploaded: Mapping[str, Path] = field(default_factory=dict)
    """By key, the images that came with the request. Any others are in the store already."""
    layout: Layout = field(default_factory=Layout)
    added: Sequence[Image] | None = None
    """The images that came with this upload, as opposed to its parent's."""
    sample_range: tuple[float, float] | None = None
    normal: str | None = None
    """The class of good parts, whether it was named, inherited or implied."""

    def reading(self) -> Reading:
        """The answer to a dry run."""
        images = self.images if self.added is None else self.added

        def count(role: Role) -> dict[str, int]:
            return Counter(sorted(i.label for i in images if i.role == role and i.label))

        listed = images[:_MOST_LISTED]
        inspects = f" Whatever is unlike {self.normal} counts as a defect." if self.normal else ""
        return Reading(
            layout=(self.layout.description or "The images are those of the episode.") + inspects,
            classes=sorted({image.label for image in self.images if image.label}),
            support=count("support"),
            queries=count("query"),
            unlabelled=sum(image.label is None for image in images),
            images=[ReadImage(file=i.file, role=i.role, label=i.label) for i in listed],
            warnings=self.warnings,
            folders=self.layout.folders,
            tables=self.layout.tables,
            choices=self.layout.choices,
        )

    @property
    def classes(self) -> list[str]:
        return _classes(self.images)

    @property
    def digest(self) -> str:
        return images_digest(self.images)

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each distinct image, by key. A stand-in for a class has no key."""
        return {image.key: image.size for image in self.images if image.key}


def check_episode(
    images: Sequence[Entry | Image],
    settings: Settings,
    named: frozenset[str] = frozenset(),
    advice: str = "",
    normal: str | None = None,
) -> None:
    """Refuse an invalid episode. `named` are classes that must have support images. With a `normal`
    class one is enough, and a query may be of a kind of defect that the support lacks."""
    classes = _classes(images)
    if empty := sorted(named.difference(classes)):
        detail = f"These classes have no support images: {listing(empty)}. Add some or remove them."
        raise InvalidError("empty_class", detail)
    if normal:
        check_normal(normal, classes)
    elif len(classes) < 2:
        found = f"only one, {classes[0]}" if classes else "none"
        if classes:
            advice += f" To flag whatever is unlike {classes[0]}, name it as the normal class."
        detail = f"An episode needs support images of two or more classes, and has {found}."
        raise InvalidError("too_few_classes", f"{detail} {advice.strip()}".strip())
    if len(classes) > settings.max_classes:
        most = settings.limit("max_classes")
        detail = f"The episode has {len(classes)} classes; the limit is {most}."
        raise InvalidError("too_many_classes", detail)
    unsupported = [e for e in images if e.label is not None and e.label not in classes]
    if unsupported and not normal:
        names = listing(sorted({str(each.label) for each in unsupported}))
        detail = (
            f"These query classes have no support images: {names}. The support classes are "
            f"{listing(classes)}. Correct the label, give the class a support image, or leave "
            f"these unlabelled: {listing([each.file for each in unsupported])}."
        )
        reasons = {each.file: "is of a class that has no support images" for each in unsupported}
        raise InvalidError("unknown_query_class", detail, reasons)

    counts = Counter(each.role for each in images)
    for count, what, limit in (
        (counts["support"], "support images", "max_support_images"),
        (counts["query"], "queries", "max_queries"),
    ):
        if count > getattr(settings, limit):
            detail = f"The episode has {count:,} {what}; the limit is {settings.limit(limit)}."
            raise TooLargeError("too_many_images", detail)
    check_episode_size(sum(each.size for each in images), settings)


def new_classes(parent: Sequence[Image], images: Sequence[Image]) -> list[Notice]:
    """A warning if a revision starts a class, because a misspelt label does so too."""
    before = _classes(parent)
    if not (added := [name for name in _classes(images) if name not in before]):
        return []
    message = f"These classes are new: {listing(added)}. The earlier ones are {listing(before)}."
    files = [image.file for image in images if image.label in added]
    return [Notice(code="new_class", message=message, files=files)]


def _classes(images: Iterable[Entry | Image]) -> list[str]:
    return sorted({each.label for each in images if each.role == "support" and each.label})
