"""A table's header, and which of its columns give the file, the label and the role."""

import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice

from hardshot.errors import InvalidError, listing
from hardshot.intake.entries import Entry, clean_name, is_image_name, offer
from hardshot.intake.layouts import names
from hardshot.intake.tables.matching import Finder
from hardshot.intake.tables.sheet import LINES_TO_SEARCH, Line, Sheet, TableLimits, refusal
from hardshot.schemas.choices import Choice
from hardshot.schemas.uploads import NONE, UploadOptions
from hardshot_models.spec.card import Part
from hardshot_models.spec.splits import PARTS

# How R, pandas, SQL and Excel write that a value is missing.
_MISSING = "NA N/A n/a <NA> NaN nan NULL null \\N ? #N/A #NAME? #REF! #VALUE!"
MISSING = frozenset(_MISSING.split())
NO_SPLIT = frozenset({"", "-", "unassigned", "default", *_MISSING.lower().split()})
# Headers without case, spaces or punctuation. An earlier one wins.
_FILE = (
    "file filename filepath path image imagename imagefile imagepath img photo picture "
    "imageid name id"
)
_ROLE = "split role set subset partition mluse"
_LABELS = ("label", "class", "categor(?:y|ies)", "choice", "tag", "target")
_CLASS = 2
"""The rank of `class`."""
# None of these wins over another.
_OTHER_LABELS = (
    "breed|species|scientific|taxon|diagnosis|dx|disease|classification|answer|groundtruth|cls|"
    "accept|(?:class|label|category)id"
)
_FILLERS = "(?:object|annotation|image|true|gt|radio|display|name|value|map|e?s)*"
_LABEL = re.compile(f"{_FILLERS}(?:({')|('.join((*_LABELS, _OTHER_LABELS))})){_FILLERS}")
_TRUTH = re.compile("true|truth|annotation")
_GUESSES = re.compile("predict|draft", re.IGNORECASE)
_NO_LABELS = (
    "predict",
    "note",
    "comment",
    "remark",
    "caption",
    "descri",
    "date",
    "time",
    "annotator",
)
_MEASURES = ("width", "height", "size")
_LONGEST_WORD = 24
_ROW_NUMBERS = ("", "unnamed0", "x", "1", "index")  # As pandas and R head them.
_NUMBER = re.compile(r"[-+]?[\d.]+")
_SHAPE = re.compile(r"""\[*\{["'].*\}\]*|\d+( \d*\.\d+){2}.*""", re.DOTALL)
_BITS = {"1": True, "1.0": True, "true": True, "x": True}
_BITS |= {"0": False, "0.0": False, "false": False, "": False}
_MOST_CELLS = 8 * 10**6
_CELLS_TO_SAMPLE = 20_000
_MOST_CHOICES = 6
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Reader:
    """What is known of an upload when its tables are read."""

    finder: Finder
    options: UploadOptions
    limits: TableLimits = field(default_factory=TableLimits)
    placed: Mapping[str, Entry] = field(default_factory=dict)
    """By name, each image as its folders place it."""
    may_guess: bool = True
    classes: frozenset[str] = frozenset()
    """The classes that are known without any table."""

    def fit(self, cells: list[str]) -> int:
        """2 for a header, and 1 for a row about an image."""
        file, label = self.options.file_column, self.options.label_column
        has_file = _find(cells, file) is not None if file else _known(cells, _FILE)
        has_label = _find(cells, label) is not None if label else any(map(label_rank, cells))
        return 2 if has_file and has_label else int(any(map(self.finder.knows, cells)))


@dataclass(frozen=True)
class Headed:
    sheet: Sheet
    header: list[str]
    first_row: int
    """How many lines come before it."""
    limits: TableLimits

    def rows(self) -> Iterator[Line]:
        below = islice(self.sheet.lines(), self.first_row, None)
        return (line for line in below if line[1] != self.header)

    @cached_property
    def count(self) -> int:
        most = min(self.limits.rows, _MOST_CELLS // max(len(self.header), 1))
        if (count := sum(1 for _ in islice(self.rows(), most + 1))) > most:
            fault = f"has over {most:,} rows. Keep those of this upload's images"
            raise refusal(self.sheet.file, fault)
        return count

    @cached_property
    def sample(self) -> list[list[str]]:
        """Each column's cells, in some rows from all over the table."""
        size = min(self.count, _CELLS_TO_SAMPLE // max(len(self.header), 1))
        drawn = set(random.Random(0).sample(range(self.count), size))
        rows = [cells for n, (_, cells) in enumerate(self.rows()) if n in drawn]
        return [[cell(cells, at) for cells in rows] for at in range(len(self.header))]

    def name(self, at: int) -> str:
        return clean_name(self.header[at][:200])

    def classes(self, columns: list[int]) -> dict[int, str]:
        """The class that each one-hot column stands for. `flags.cat` beside `flags.dog` is cat."""
        parents = {self.header[at].rpartition(".")[0] for at in columns if any(self.sample[at])}
        prefix = f"{parents.pop()}." if self.sheet.is_nested and len(parents) == 1 else ""
        return {at: self.header[at].removeprefix(prefix) for at in columns}


def cell(cells: list[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def is_set(text: str) -> bool | None:
    return _BITS.get(text.lower())


def is_shape(text: str) -> bool:
    """Whether a cell has a record or coordinates, as annotations for object detection do."""
    return bool(_SHAPE.fullmatch(text))


def are_numbers(texts: Collection[str | None]) -> bool:
    return all(_NUMBER.fullmatch(text) for text in texts if text)


def group_alike(one: Sequence[object], other: Sequence[object]) -> bool:
    """Whether two columns differ only in what they call their groups."""
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))


def find_header(sheet: Sheet, reader: Reader) -> Headed:
    """Find the header by its words, or else take the line above the first that names an image."""
    lines = list(islice(sheet.lines(), LINES_TO_SEARCH)) or [(0, [])]
    first = [cells for _, cells in lines]
    fits = [2] if lines[0][0] == 0 else list(map(reader.fit, first))
    if 2 in fits:
        at = fits.index(2)
    elif (fits[0] or any(map(is_image_name, first[0]))) and not _known(first[0], _FILE):
        return _without_header(sheet, reader.limits)
    else:
        width = len(first[fits.index(1)]) if 1 in fits else 0
        at = next((n for n, cells in enumerate(first) if sum(map(bool, cells)) + 1 >= width), 0)
        at = next((n for n, cells in enumerate(first[:5]) if _known(cells, _FILE)), at)
    # R's write.table numbers the rows, and gives that column no header.
    is_numbered = first[at + 1 :] and all(
        len(row) == len(first[at]) + 1
        and row[0].isdigit()
        and row[-1]
        and any(map(reader.finder.knows, row[1:-1]))
        for row in first[at + 1 :]
    )
    return Headed(sheet, [""] * bool(is_numbered) + first[at], at + 1, reader.limits)


def _without_header(sheet: Sheet, limits: TableLimits) -> Headed:
    """Rows may lack their first cells, so they are aligned on their file names."""

    def place(cells: list[str]) -> int:
        return next((at for at, text in enumerate(cells) if is_image_name(text)), 0)

    def lines() -> Iterator[Line]:
        return ((n, [""] * (last - place(cells)) + cells) for n, cells in sheet.lines())

    last = max(place(cells) for _, cells in islice(sheet.lines(), limits.rows))
    width = max(len(cells) for _, cells in islice(lines(), limits.rows))
    return Headed(replace(sheet, lines=lines), [f"column {n + 1}" for n in range(width)], 0, limits)


def file_columns(table: Headed, reader: Reader) -> list[int]:
    """The column that names the images, or several if it could be any of them. Row numbers may
    happen to be the images' names too, so a name with a suffix wins."""
    if name := reader.options.file_column:
        return [at] if (at := _find(table.header, name)) is not None else []
    known, merits = _known(table.header, _FILE), {}
    for at, cells in enumerate(table.sample):
        found = [text for text in cells if reader.finder.knows(text)]
        is_likely = bool(found) and (at in known or len(set(found)) > len(cells) / 2)
        has_suffixes = bool(found) and sum(map(is_image_name, cells)) > len(cells) / 2
        is_index = plain(table.header[at]) in _ROW_NUMBERS
        rank = known.index(at) if at in known else len(known)
        if (has_suffixes or is_likely or at in known) and not label_rank(table.header[at]):
            merits[at] = has_suffixes, is_likely, not is_index, -rank, len(found)
    if (best := max(merits, key=merits.__getitem__, default=None)) is None:
        return []
    (has_suffixes, is_likely, *_, count), cells = merits[best], table.sample[best]
    if table.sheet.may_be_prose and not has_suffixes:
        return [best] if count == len(cells) and not any(map(str.isdigit, cells)) else []
    is_sure = has_suffixes or not is_likely or (best in known and plain(table.header[best]) != "id")
    # Where images are numbered, `id` may be a row's own number. Of two columns, one is labels.
    return [best] + [
        at
        for at, merit in merits.items()
        if not is_sure and len(table.header) > 2 and merit[:3] == merits[best][:3]
        if merit[-1] >= count and table.sample[at] != cells
        if len(set(table.sample[at])) == len(cells)
    ]


def role_column(table: Headed, taken: Collection[int], options: UploadOptions) -> int | None:
    if options.role_column:
        return None if options.role_column == NONE else _find(table.header, options.role_column)
    by_content = [at for at, c in enumerate(table.sample) if _are_splits(c, not table.first_row)]
    return next((at for at in _known(table.header, _ROLE) + by_content if at not in taken), None)


def _are_splits(cells: list[str], any_will_do: bool = False) -> bool:
    """Whether a column holds only splits. A note that says `test`, or a status `valid`, is none."""
    said = {text.lower() for text in cells}
    parts = {names.plain_part(text) for text in said - NO_SPLIT}
    is_told = "train" in parts or "unassigned" in said or (any_will_do and bool(parts))
    return is_told and None not in parts


def like_roles(table: Headed, taken: Collection[int]) -> list[int]:
    """The columns that name a split for only some of the images, or mark one as true or false.
    Also a table's one other column, if it has two or three words in any language."""
    others = {at: set(cells) for at, cells in enumerate(table.sample) if at not in taken}
    return [
        at
        for at, texts in others.items()
        if len(texts) > 1
        if any(names.plain_part(t) or (is_set(t) and flagged_part(table.header[at])) for t in texts)
        or (len(others) == 1 and _could_be_splits(table, at))
    ]


def _could_be_splits(table: Headed, at: int) -> bool:
    cells = table.sample[at]
    are_words = len(set(cells)) <= len(PARTS) and not are_numbers(cells)
    return are_words and _groups(table, at) and not label_rank(table.header[at])


@lru_cache(maxsize=1024)
def flagged_part(header: str) -> Part | None:
    """The split that a column of true and false marks, such as fastai's `is_valid`."""
    return names.part_in(header) if names.affix(header) in ([], ["is"]) else None


def label_rank(header: str) -> int:
    """From 1, how usual a header is for labels, or else 0. Of a nested field, the end counts."""
    fields = header[-100:].split(".")
    found = _LABEL.fullmatch(plain(fields[-1])) or _LABEL.fullmatch(plain("".join(fields[-2:])))
    return (found.lastindex or 0) if found and not _GUESSES.search(header) else 0


def label_columns(table: Headed, file: int, reader: Reader) -> tuple[list[int], list[int], bool]:
    """The label columns, any others that could be, and whether no header says so. One-hot labels
    have several columns, and a table of splits has none."""
    header, sample = table.header, table.sample
    if name := reader.options.label_column:
        if (at := _find(header, name)) is None:
            fault = f"has no column '{name}'. Its columns are {listing(header)}"
            raise refusal(table.sheet.file, fault)
        return [at], [], False
    ranks = {at: label_rank(h) for at, h in enumerate(header) if at != file and label_rank(h)}
    usual = [at for at in ranks if not any(map(is_shape, sample[at]))]
    usual.sort(key=lambda at: _order(header[at], ranks[at], sample[at], reader.classes))
    chosen, one_hot = usual[:1], _one_hot(table, file)
    # In a one-hot table, `target` is one of the classes.
    is_sure = any(ranks[at] <= (_CLASS if at in one_hot else len(_LABELS)) for at in chosen)
    if not (chosen := chosen if is_sure else one_hot or chosen):
        only = _only_column(table, file, reader)
        return only, [], bool(only and table.first_row)
    labels = list(zip(*(sample[at] for at in chosen), strict=True))
    others = [at for at in usual if at not in chosen and len(set(sample[at]) - {""}) > 1]
    alike = [at for at in others if group_alike(labels, sample[at])]
    rivals = [at for at in others if at not in alike and not _are_splits(sample[at])]
    if rivals and not (is_sure or one_hot):
        raise _no_labels(table, chosen + rivals)
    cells = set(sample[chosen[0]]) - {""}
    if len(chosen) == 1 and are_numbers(cells) and not cells <= reader.classes:
        chosen = [at for at in alike if not are_numbers(sample[at])][:1] or chosen
    # Beside a true label, `label` is a prediction.
    return chosen, [] if _TRUTH.search(plain(header[chosen[0]])) else rivals, False


def _order(header: str, rank: int, cells: list[str], classes: frozenset[str]) -> tuple[int, ...]:
    """Sorts the likeliest column of labels first."""
    is_true = rank <= len(_LABELS) and bool(_TRUTH.search(plain(header)))
    says_little = len(set(cells) - {""}) < 2 and classes.isdisjoint(cells)
    return rank > _CLASS and _are_splits(cells), not is_true, says_little, not any(cells), rank


def _only_column(table: Headed, file: int, reader: Reader) -> list[int]:
    """The one column that could be the labels, where no header says which is."""
    taken = {file, role_column(table, {file}, reader.options)}
    others = [at for at, name in enumerate(table.header) if name and at not in taken]
    if not (others or reader.may_guess) and (reader.options.table or None not in taken):
        return []
    if not others:
        raise refusal(table.sheet.file, "lists images, but has no column of labels")
    if _has_shapes(table):
        fault = "has boxes or outlines, as for object detection. Give each image one class instead"
        raise refusal(table.sheet.file, fault)
    grouping = [at for at in others if _groups(table, at)]
    likely = grouping or [at for at in others if any(table.sample[at])]
    if len(likely) == 1:
        cells = list(filter(None, table.sample[likely[0]]))
        if table.first_row:
            repeats = grouping and 1 < len(set(cells)) <= len(cells) / 2
            is_it = repeats and reader.may_guess and not is_key(table.header[likely[0]])
        else:
            are_names = grouping and not are_numbers(cells)
            is_plain = reader.may_guess and (grouping or likely[0] > file)  # Not `checksum file`.
            is_it = are_names or is_plain or reader.classes.issuperset(cells)
        if is_it:
            return likely
    raise _no_labels(table, likely)


def may_label(table: Headed, file: int, folders: list[str | None]) -> bool:
    """Whether a table could say more than the `folders` of its sampled rows do. A column of ids
    that repeats them shows that they are no classes."""
    for at, (name, cells) in enumerate(zip(table.header, table.sample, strict=True)):
        are_words = all(len(t) <= _LONGEST_WORD and not is_image_name(t) for t in cells)
        could_be = _groups(table, at, once=are_words and not are_numbers(cells))
        if at != file and could_be and (is_key(name) or not group_alike(cells, folders)):
            return True
    return any(map(label_rank, table.header)) or _has_shapes(table)


def _has_shapes(table: Headed) -> bool:
    return any(is_shape(text) for cells in table.sample for text in cells)


def _groups(table: Headed, at: int, *, once: bool = False) -> bool:
    """Whether a column puts the images into groups, if need be of one image with `once`, and is not
    known to be something else."""
    cells = table.sample[at]
    others = _NO_LABELS + _MEASURES * are_numbers(cells)
    is_other = any(word.startswith(others) for word in names.words(table.header[at][-100:]))
    return 1 < len(set(cells)) < len(cells) + once and not is_other


def is_key(header: str) -> bool:
    return names.words(header[-100:])[-1:] == ["id"]


def _one_hot(table: Headed, file: int) -> list[int]:
    bits = {at: list(map(is_set, cells)) for at, cells in enumerate(table.sample) if at != file}
    columns = [at for at, each in bits.items() if table.header[at] and None not in each]
    ones = [row.count(True) for row in zip(*(bits[at] for at in columns), strict=True)]
    if len(columns) == sum(map(bool, table.header)) - 1:
        is_likely = ones.count(1) > (len(ones) - ones.count(0)) / 2
    else:
        has_classes = sum(any(bits[at]) for at in columns) > 1
        is_likely = has_classes and ones.count(1) > len(ones) * _NEARLY_ALL
    filled = [at for at in columns if any(table.sample[at])]
    return columns if len(filled) > 1 and is_likely and table.first_row else []


def _no_labels(table: Headed, candidates: list[int]) -> InvalidError:
    def order(at: int) -> tuple[bool, bool, int]:
        return is_key(table.header[at]), are_numbers(table.sample[at]), len(set(table.sample[at]))

    fault = (
        f"has no column that is surely the label. Its columns are {listing(table.header)}. Name "
        "one as label_column, or use the headers 'file', 'label' and perhaps 'split'"
    )
    choices = (labels_in(table.name(at)) for at in sorted(candidates, key=order)[:_MOST_CHOICES])
    return refusal(table.sheet.file, fault).offering(*choices)


def labels_in(name: str) -> Choice:
    return offer(f"The labels are in '{name}'.", label_column=name)


def _find(header: list[str], name: str) -> int | None:
    for spelling in (clean_name, plain):
        if (wanted := spelling(name)) and wanted in (spelt := list(map(spelling, header))):
            return spelt.index(wanted)
    return None


def _known(header: list[str], spellings: str) -> list[int]:
    found = [plain(name.rpartition("/")[2]) for name in header]
    wanted = (each for spelling in spellings.split() for each in (spelling, f"{spelling}s"))
    return [found.index(each) for each in wanted if each in found]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
