"""Tables in JSON, JSON Lines and XML. Records are found at any depth, and their nested fields are
columns, such as `label.name`."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree as ET

from hardshot.intake.entries import clean_name, is_image_name
from hardshot.intake.layouts import names
from hardshot.intake.tables.column import cell_of, label_rank, lists_classes
from hardshot.intake.tables.sheet import Budget, Reader, Sheet, check_xml, refusal, text_of

_MOST_SHEETS = 20
_LONGEST_KEY = 200
_SHAPES = re.compile(
    r"(?i)objects?|(bounding_?)?box(es)?|shapes|regions|detections|(rectangle|polygon)(labels)?"
)
_COORDINATES = frozenset({"bbox", "bounding_box", "x", "xmin", "points", "coordinates"})
_A_SHAPE = '{"shapes": true}'

_Record = dict[str, Any]


def parse(file: str, content: bytes, encoding: str, budget: Budget) -> object:
    text = content.decode(encoding, "replace").lstrip("\ufeff")
    is_xml = text[:_LONGEST_KEY].lstrip().startswith("<")
    # Each value has one of these marks. An element counts as two, for its list.
    budget.hold(file, sum(map(content.count, b"=<<" if is_xml else b",[{\n")))
    try:
        if not is_xml:
            return _json(text)
        check_xml(content)
        return _xml(ET.fromstring(content))
    except (ValueError, RecursionError, ET.ParseError, LookupError) as error:
        raise refusal(file, f"is not valid {'XML' if is_xml else 'JSON'} ({error})") from None


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records.append(json.loads(line) if line.strip() else {})
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg} in line {number}") from None
    return records


def _xml(element: ET.Element) -> object:
    fields, text = defaultdict[str, list[object]](list), (element.text or "").strip()
    for child in element:
        fields[child.tag.rpartition("}")[2]].append(_xml(child))
    return {**element.attrib, **fields, "value": text} if element.attrib or fields else text


def sheets(file: str, document: object, reader: Reader) -> list[Sheet]:
    """A sheet for each list of records."""
    match document:
        case {"annotations": list(found), "categories": _} if all("bbox" in str(a) for a in found):
            raise refusal(file, "has COCO annotations of objects, which are not read")
    budget, lists = reader.budget, defaultdict[str, list[dict[str, str]]](list)
    try:
        for title, record in _records(document, {}, "", reader.finder.namesakes):
            if len(lists[title]) <= budget.rows + 1:  # Enough to be refused.
                lists[title].append(_cells(record))
    except RecursionError:
        raise refusal(file, "is nested too deeply") from None
    found = []
    for title, records in list(lists.items())[:_MOST_SHEETS]:
        path = f"{file}#{clean_name(title)}" if title and len(lists) > 1 else file
        header = list(dict.fromkeys(key for record in records for key in record))
        rows = enumerate((list(map(record.get, header)) for record in records), 1)
        found.append(Sheet(path, header, list(budget.lines(path, rows)), title=title))
    return found


def _records(
    node: object, split: _Record, key: str, knows: Callable[[str], object]
) -> Iterator[tuple[str, _Record]]:
    """Each record, with the title of its list. The keys above a list give its split, and the key
    above a list of file names gives their label."""
    title, key = key[:_LONGEST_KEY], text_of(key)
    match node:
        case {"columns": list(header), "data": list(rows)}:
            texts = list(map(str, header))
            lists = (row for row in rows if isinstance(row, list))
            yield from (("", dict(zip(texts, row, strict=False))) for row in lists)
        case dict() if columns := _columns(node):
            for row in zip(*columns, strict=True):
                yield "", split | dict(zip(node, row, strict=True))
        case dict() if any(map(is_image_name, node.values())):
            yield "", split | node
        case dict() if any(is_image_name(k) or (knows(k) and not _is_list(node[k])) for k in node):
            for file, value in node.items():
                fields = value if isinstance(value, dict) else {"label": value}
                yield "", split | {"file": file} | fields
        case dict() if all(k.isdigit() and isinstance(name, str) for k, name in node.items()):
            yield from ((title, {"id": number, "name": name}) for number, name in node.items())
        case dict():
            # `train` is also a class of vehicles.
            splits = {name for name in node if names.plain_part(name[:_LONGEST_KEY])}
            may_be_splits = all(name in splits for name in node if _is_list(node[name]))
            for name, value in node.items():
                if may_be_splits and name in splits:
                    yield from _records(value, {"split": name}, key, knows)
                else:
                    yield from _records(value, split, name, knows)
        case list():
            for item in node:
                match item:
                    case dict():
                        yield title, split | item
                    case [str(file), label] if is_image_name(file) or knows(file):
                        yield title, split | {"file": file, "label": label}
                    case str() if is_image_name(item) or (knows(item) and not label_rank(title)):
                        is_class = key and not names.is_container(title)
                        yield "", split | {"file": item} | ({"label": key} if is_class else {})
                    case str() if lists_classes(title):
                        yield title, {"name": item}


def _is_list(value: object) -> bool:
    """Whether it is a list of images."""
    return isinstance(value, list) and any(map(is_image_name, value[:1]))


def _columns(node: _Record) -> list[list[object]]:
    """The columns of a data frame: they are equally long, and only some hold file names."""
    columns = [list(each.values()) if isinstance(each, dict) else each for each in node.values()]
    if not all(isinstance(each, list) and len(each) == len(columns[0]) > 0 for each in columns):
        return []
    are_cells = not any(isinstance(each[0], dict) for each in columns)
    are_alike = len({tuple(each) for each in node.values() if isinstance(each, dict)}) < 2
    return columns if are_cells and are_alike and len(set(map(_is_list, columns))) > 1 else []


def _cells(record: _Record) -> dict[str, str]:
    """A field that has several values gives a cell that lists them."""
    found = defaultdict[str, list[str]](list)
    for name, value in record.items():
        for path, leaf in _leaves(value, name[-_LONGEST_KEY:]):
            found[sys.intern(path)].append(text_of(leaf))
    return {path: cell_of(dict.fromkeys(texts)) for path, texts in found.items()}


def _leaves(node: object, path: str) -> Iterator[tuple[str, object]]:
    match node:
        case {"was_cancelled": True}:
            return
        case dict() | list() if node and _SHAPES.fullmatch(path.rpartition(".")[2]):
            yield path, _A_SHAPE
        case dict() if node.keys() & _COORDINATES:
            yield path, _A_SHAPE
        case {"taxonomy": list(paths)}:
            yield from ((f"{path}.choices", p[-1]) for p in paths if isinstance(p, list) and p)
        case dict() if all(map(str.isdigit, node)):  # A list, with its numbers written out.
            yield from _leaves(list(node.values()), path)
        case dict():
            for name, value in node.items():
                yield from _leaves(value, f"{path}.{name[-_LONGEST_KEY:]}"[-_LONGEST_KEY:])
        case list():
            for item in node:
                yield from _leaves(item, path)
        case _:
            yield path, node
