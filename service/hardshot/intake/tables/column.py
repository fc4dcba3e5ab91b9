"""A table's column, and what its header and its cells suggest that it holds."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from hardshot.intake.entries import clean_name, is_image_name
from hardshot.intake.layouts import names

# How R, pandas, SQL and Excel write that a value is missing.
_EXCEL_ERRORS = "#N/A #NAME? #REF! #VALUE! #DIV/0! #NUM! #NULL! #SPILL! #CALC!"
MISSING = frozenset(f"NA N/A n/a <NA> NaN nan NULL null \\N ? {_EXCEL_ERRORS}".split())
BITS = {"1": True, "1.0": True, "true": True, "x": True}
BITS |= {"0": False, "0.0": False, "false": False, "": False}
SHAPE = re.compile(r"""\[*\{["'].*\}\]*|\d+( \d*\.\d+){2}.*""", re.DOTALL)
"""A cell with a record or coordinates, as annotations for object detection have."""
_NUMBER = re.compile(r"[-+]?[\d.]+")
# Headers without case, spaces or punctuation. An earlier one wins.
_PATHS = "file filename filepath path image imagename imagefile imagepath img photo picture imageid"
_FILES = (*_PATHS.split(), "name", "id")
LABELS = ("label", "class", "categor(?:y|ies)", "choice", "tag", "target")
# None of these wins over another.
_OTHER_LABELS = (
    "breed|species|scientific|common|taxon|diagnosis|dx|disease|classification|answer|groundtruth|"
    "cls|accept|annotations|(?:class|label|category)id"
)
_FILLERS = "(?:object|annotation|image|true|gt|radio|display|name|value|map|e?s)*"
_LABEL = re.compile(f"{_FILLERS}(?:({')|('.join((*LABELS, _OTHER_LABELS))})){_FILLERS}")
_GUESSES = re.compile("predict|draft", re.IGNORECASE)
_LONGEST = 200


class Column:
    """`of` gives its cell in a row, which it may work out from several. `rows` are a sample."""

    def __init__(self, header: str, of: Callable[[list[str]], str], rows: list[list[str]]) -> None:
        self.header, self.name, self.of = header, clean_name(header[:_LONGEST]), of
        self.sample = list(map(of, rows))
        self.values = set(self.sample) - {""}
        self.is_unique = len(set(self.sample)) == len(self.sample)
        self.plain, self.rank = plain(header), label_rank(header)
        self.is_key = names.words(header[-_LONGEST:])[-1:] == ["id"]
        self.has_numbers = are_numbers(self.values)
        self.has_bits = all(value.lower() in BITS for value in self.values)
        self.has_files = any(map(is_image_name, self.values))
        self.has_shapes = any(map(SHAPE.fullmatch, self.values))


def cell_of(texts: Iterable[str]) -> str:
    """The cell for these values. Several make a list."""
    found = list(filter(None, texts))
    return json.dumps(found, ensure_ascii=False) if found[1:] else "".join(found)


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def label_rank(header: str) -> int:
    """From 1, how usual a header is for labels, or else 0. Of a nested field, the end counts."""
    fields = header[-_LONGEST:].split(".")
    found = _LABEL.fullmatch(plain(fields[-1])) or _LABEL.fullmatch(plain("".join(fields[-2:])))
    return (found.lastindex or 0) if found and not _GUESSES.search(header) else 0


def file_rank(header: str) -> int:
    """From 1, how usual a header is for file names, or else 0."""
    return rank_among(_FILES, header)


def rank_among(spellings: Sequence[str], header: str) -> int:
    """From 1, which of these spellings a header is, or else 0."""
    said = plain(header.rpartition("/")[2])
    found = said if said in spellings else said.removesuffix("s")
    return spellings.index(found) + 1 if found in spellings else 0


def says(header: str, beginnings: str) -> bool:
    """Whether any of its words begins in one of these ways."""
    return any(w.startswith(tuple(beginnings.split())) for w in names.words(header[-_LONGEST:]))


def lists_classes(title: str) -> bool:
    return says(title, "class label categor synset names")


def are_numbers(texts: Collection[str]) -> bool:
    return all(map(_NUMBER.fullmatch, texts))


def group_alike(one: Sequence[object], other: Sequence[object]) -> bool:
    """Whether two columns differ only in what they call their groups."""
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))
