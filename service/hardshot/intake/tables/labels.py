"""Which of a table's columns holds the labels. It may be worked out from several."""

import re
from collections.abc import Set

from hardshot.errors import InvalidError, listing
from hardshot.intake.entries import bare_name, is_image_name, offer
from hardshot.intake.layouts import names
from hardshot.intake.tables.column import BITS, LABELS, Column, cell_of, group_alike, says
from hardshot.intake.tables.roles import CIRCUMSTANCES, find_role, has_splits
from hardshot.intake.tables.sheet import Reader, Sheet, refusal
from hardshot.schemas.choices import Choice

_CLASS = LABELS.index("class") + 1
_TRUTH = re.compile("true|truth|annotation")
_NO_LABELS = "predict note comment remark caption descri date time annotator"
_BARE_LIST = re.compile(r"""\[[^]['"]*\]""")
_LONGEST_WORD = 24
_MOST_CHOICES = 6
_NEARLY_ALL = 0.9


def find_labels(sheet: Sheet, file: Column, reader: Reader) -> list[Column]:
    """The column of labels, followed by any others that could be. A table of splits has none.

    It goes by the sender's word, by a usual header, by one-hot cells, or by the only column left.
    """
    if name := reader.options.label_column:
        if named := sheet.column(name):
            return [named]
        fault = f"has no column '{name}'. Its columns are {listing(sheet.header)}"
        raise refusal(sheet.file, fault)
    others = [column for column in sheet.columns if column is not file and column.header]
    usual = [column for column in others if column.rank and not column.has_shapes]
    usual.sort(key=lambda column: _order(column, reader.classes))
    one_hot = _one_hot(sheet, others)
    is_sure = bool(usual) and _is_sure(usual[0], usual, beside_bits=bool(one_hot))
    if not (best := _with_twins(sheet, usual) if usual and (is_sure or not one_hot) else one_hot):
        return _only_column(sheet, file, others, reader)
    varied = [c for c in usual if len(c.values) > 1 and not (best is one_hot and c.has_bits)]
    alike = [column for column in varied if group_alike(best.sample, column.sample)]
    rivals = [column for column in varied if column not in alike and not has_splits(column)]
    if rivals and not (is_sure or one_hot):
        raise _no_labels(sheet, [best, *rivals])
    if best.has_numbers and not best.values <= reader.classes:
        best = next((column for column in alike if not column.has_numbers), best)
    # Beside a true label, `label` is a prediction.
    return [best] if _TRUTH.search(best.plain) else [best, *rivals]


def _order(column: Column, classes: Set[str]) -> tuple[int, ...]:
    """Sorts the likeliest column of labels first."""
    is_split = column.rank > _CLASS and has_splits(column)
    is_true = column.rank <= len(LABELS) and _TRUTH.search(column.plain)
    says_little = len(column.values) < 2 and classes.isdisjoint(column.values)
    return is_split, not is_true, says_little, not column.values, column.rank


def _is_sure(best: Column, usual: list[Column], *, beside_bits: bool) -> bool:
    """In a one-hot table `target` is a class, and beside `species`, `class` is a wider taxon."""
    is_taxon = best.plain == "class" and any(says(c.header, "species") for c in usual)
    return best.rank <= (_CLASS if beside_bits and best.has_bits else len(LABELS)) and not is_taxon


def _with_twins(sheet: Sheet, usual: list[Column]) -> Column:
    """The first column, joined with those that end as it does if the labels are spread over them,
    as over `cat-metadata.class-name` and `dog-metadata.class-name`."""
    _, dot, end = usual[0].header.rpartition(".")
    twins = [column for column in usual if dot and column.header.endswith(f".{end}")]
    joined = Column(f"*.{end}", lambda cells: cell_of([c.of(cells) for c in twins]), sheet.sample)
    is_spread = all(column.sample.count("") > joined.sample.count("") for column in twins)
    return joined if twins and is_spread else usual[0]


def _one_hot(sheet: Sheet, others: list[Column]) -> Column | None:
    """The classes that are marked, each in a column. `flags.cat` beside `flags.dog` is cat."""
    columns = [column for column in others if column.has_bits and sheet.has_header]
    bits = {column: [BITS[text.lower()] for text in column.sample] for column in columns}
    ones = list(map(sum, zip(*bits.values(), strict=True)))
    if columns == others:
        is_likely = ones.count(1) > (len(ones) - ones.count(0)) / 2
    else:
        is_likely = sum(map(any, bits.values())) > 1 and ones.count(1) > len(ones) * _NEARLY_ALL
    parents = [column.header.rpartition(".")[0] for column in columns if column.values]
    prefix = f"{parents[0]}." if sheet.title is not None and len(set(parents)) == 1 else ""
    heads = {at: c.header.removeprefix(prefix) for at, c in enumerate(sheet.columns) if c in bits}

    def marked(cells: list[str]) -> str:
        said = {heads[at]: BITS.get(x.lower()) for at, x in enumerate(cells) if x and at in heads}
        if None in said.values():
            raise ValueError("has something other than 0 or 1 under a class")
        return cell_of(name for name, is_set in said.items() if is_set)

    is_one_hot = is_likely and len(parents) > 1
    return Column("its one-hot columns", marked, sheet.sample) if is_one_hot else None


def unbracketed(sheet: Sheet, labels: Column, classes: Set[str]) -> Column:
    """If every label is in brackets, as in `[cat]` and `[cat,dog]`, the cells are lists."""
    are_lists = labels.values and all(map(_BARE_LIST.fullmatch, labels.values))
    if not (are_lists and classes.isdisjoint(labels.values)):
        return labels
    return Column(labels.name, lambda c: cell_of(labels.of(c).strip("[]").split(",")), sheet.sample)


def _only_column(sheet: Sheet, file: Column, others: list[Column], reader: Reader) -> list[Column]:
    """The one column that could be the labels, where no header says which is."""
    role = find_role(sheet, [file], reader.options)
    if not (others := [column for column in others if not (role and column.header == role.header)]):
        if reader.may_guess or not (reader.options.table or role):
            raise refusal(sheet.file, "lists images, but has no column of labels")
        return []
    if any(column.has_shapes for column in sheet.columns):
        fault = "has boxes or outlines, as for object detection. Give each image one class instead"
        raise refusal(sheet.file, fault)
    grouping = list(filter(_groups, others))
    if len(likely := grouping or [column for column in others if column.values]) == 1:
        only = likely[0]
        if sheet.has_header:
            repeats = grouping and 1 < len(only.values) <= sum(map(bool, only.sample)) / 2
            is_it = repeats and reader.may_guess and not only.is_key
        else:
            follows = sheet.columns.index(only) > sheet.columns.index(file)  # Not `checksum file`.
            is_plain = reader.may_guess and (grouping or follows)
            words = [column for column in others if not column.has_numbers]
            is_name = grouping and words == [only] and not _is_circumstance(sheet, only)
            is_it = is_plain or is_name or only.values <= reader.classes
        if is_it:
            return likely
    raise _no_labels(sheet, likely)


def may_label(sheet: Sheet, column: Column, folders: list[str | None]) -> bool:
    """Whether a column could say more than the `folders` of its sampled rows do. One of ids or of
    circumstances that repeats them shows that they are no classes."""
    are_words = all(len(v) <= _LONGEST_WORD and not is_image_name(v) for v in column.values)
    could_be = _groups(column, once=are_words and not column.has_numbers)
    known = [pair for pair in zip(column.sample, folders, strict=True) if pair[1]]
    repeats = len(known) * 2 > len(folders) and group_alike(*zip(*known, strict=True))
    says_more = repeats if _is_circumstance(sheet, column) else column.is_key or not repeats
    return column.rank > 0 or column.has_shapes or (could_be and says_more)


def _is_circumstance(sheet: Sheet, column: Column) -> bool:
    """`camera_id` is one, and `sensor_fault` is not."""
    said = names.words(column.name if sheet.has_header else bare_name(sheet.file))
    return says("".join([w for w in said if w not in ("id", "name", "no")][-1:]), CIRCUMSTANCES)


def _groups(column: Column, *, once: bool = False) -> bool:
    """Whether a column puts the images into groups, if need be of one image with `once`, and is not
    known to be something else."""
    is_other = says(column.header, _NO_LABELS + " width height size" * column.has_numbers)
    return 1 < len(set(column.sample)) < len(column.sample) + once and not is_other


def _no_labels(sheet: Sheet, likely: list[Column]) -> InvalidError:
    fault = (
        f"has no column that is surely the label. Its columns are {listing(sheet.header)}. Name "
        "one as label_column, or use the headers 'file', 'label' and perhaps 'split'"
    )
    likely.sort(key=lambda column: (column.is_key, column.has_numbers, len(set(column.sample))))
    return refusal(sheet.file, fault).offering(*map(labels_in, likely[:_MOST_CHOICES]))


def labels_in(column: Column) -> Choice:
    return offer(f"The labels are in '{column.name}'.", label_column=column.name)
