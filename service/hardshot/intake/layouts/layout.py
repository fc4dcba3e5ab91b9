"""A reading of an upload, and what the upload is for."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from hardshot.intake.entries import Entry, notices
from hardshot.intake.layouts.folders import Folder, Splits
from hardshot.schemas import Notice, Role
from hardshot.schemas.choices import Choice, Table


@dataclass
class Layout:
    """How an upload is read. Its folders start this, and its tables amend it."""

    entries: list[Entry] = field(default_factory=list)
    description: str = ""
    support: list[Folder] = field(default_factory=list)
    """The folders whose own folders are the classes."""
    presumed: bool = False
    """Whether folders are classes only for want of anything better, such as a table."""
    named: Splits = field(default_factory=dict)
    """The folders whose roles the sender has set."""
    normal: str | None = None
    """The class of good parts, whether it was named or implied."""
    class_folders: frozenset[str] = frozenset()
    """The support classes that the upload names, even those that it gives no file."""
    skipped: Sequence[str] = ()
    """The files that are neither images nor tables."""
    advice: str = ""
    """How to lay it out, should it be refused."""
    warnings: list[Notice] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    """The other readings that the warnings suggest."""
    folders: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def labels(self, role: Role | None = None) -> set[str]:
        return {e.label for e in self.entries if e.label and role in (None, e.role)}

    def warn(self, code: str, text: str, files: Sequence[str]) -> None:
        self.warnings += notices(code, text, files)


@dataclass(frozen=True)
class Purpose:
    check: Callable[[Layout], None]
    """Refuses a reading that would not do, before any image is unpacked."""
    advice: str
    classes: Collection[str] | None = None
    """The classes of the episode or classifier that the upload is added to, if any."""
    is_dataset: bool = False
    normal: str | None = None
    """The class of good parts, if the sender named it."""
