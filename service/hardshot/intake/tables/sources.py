"""Which files may be tables, and which reader each needs by its content."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from hardshot.errors import ServiceError, detached
from hardshot.intake.encodings import detect_encoding
from hardshot.intake.entries import Entry, bare_name, is_archive, stem, suffix
from hardshot.intake.tables import grids, records
from hardshot.intake.tables.sheet import Budget, Reader, Sheet, refusal, text_of, too_large
from hardshot.intake.tables.workbook import read_workbook
from hardshot.schemas import Notice
from hardshot_models.spec.image_files import other_format

NESTED = (".json", ".jsonl", ".ndjson", ".xml")
_WORKBOOKS = (".xlsx", ".xlsm")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".arrow", ".feather", ".mat")
_SURE = (".csv", ".tsv", ".jsonl", ".ndjson", *_WORKBOOKS, *_UNREAD)
_NESTED_START = re.compile(rb"""[\xef\xbb\xbf\xff\xfe\s]*(\{\s*["}]|\[\s*[\[{"]|<[?\w])""")
_PHOTO_EDITS = (".xmp", ".aae")
_HEAD_BYTES = 512
_BYTES_A_STEP = 4
_CROWD = 20
_MOST_NESTED_BYTES = 12 * 10**6  # JSON and XML are wordier than CSV.


def is_surely_table(file: str) -> bool:
    return suffix(file) in _SURE


@dataclass(eq=False)
class Source:
    """A file that may hold tables, or else sidecars: all the files that each describe one image."""

    name: str
    entries: list[Entry]
    images: Mapping[Entry, str] = field(default_factory=dict)
    """Each sidecar's."""
    sheets: Sequence[Sheet] = ()
    fault: ServiceError | None = None
    """Why it could not be parsed. It then has one empty sheet."""
    warnings: Sequence[Notice] = ()
    names_images: bool = False

    def parse(self, reader: Reader) -> None:
        reader.budget.held = 0
        try:
            self.sheets = self._sidecars(reader) if self.images else self._sheets(reader)
            reader.budget.spend(self.name, sum(sheet.work for sheet in self.sheets))
        except ServiceError as error:
            self.sheets, self.fault = [Sheet(self.name, [], [])], detached(error)

    def _sheets(self, reader: Reader) -> list[Sheet]:
        file, content = self.name, read_content(self.entries[0], reader.budget)
        if suffix(file) in _WORKBOOKS or (content[:2] == b"PK" and b"xl/workbook" in content):
            book = read_workbook(file, content, reader.budget)
            return [grids.with_header(path, lines, reader) for path, lines in book.items()]
        if suffix(file) in _UNREAD or not (_is_text(content) or is_surely_table(file)):
            raise refusal(file, "is in a format that is not read. Save it as CSV or xlsx")
        encoding = detect_encoding(content, "cp1252", reader.options.encoding)
        self.warnings = encoding.warnings([file])
        if _is_nested(file, content):
            document = records.parse(file, content, encoding.name, reader.budget)
            return records.sheets(file, document, reader)
        is_vague = not is_surely_table(file)
        return grids.read_delimited(file, content, encoding.name, reader, may_be_prose=is_vague)

    def _sidecars(self, reader: Reader) -> list[Sheet]:
        """They make one table. A sidecar's text is a column that is named after its suffix, and
        JSON and XML give their fields."""
        rows = dict[str, dict[str, object]]()
        for entry, image in self.images.items():
            content = read_content(entry, reader.budget)
            text: object = text_of(content.decode("utf-8-sig", "replace"))
            if _is_nested("", content):
                text = records.parse(entry.file, content, "utf-8", reader.budget)
            rows.setdefault(image, {"file": image})[suffix(entry.file)[1:] or "text"] = text
        return records.sheets(self.name, list(rows.values()), reader)


def find_sources(images: Sequence[Entry], others: Sequence[Entry]) -> list[Source]:
    """Whatever may label the images, surest first."""
    by_name = {key(i.file): i.file for key in (_unsuffixed, bare_name, stem, str) for i in images}
    found, sidecars = [], {}
    for entry in sorted(others, key=lambda e: (e.file.count("/"), e.file)):
        file = entry.file
        keys = (stem(file), bare_name(file), stem(bare_name(file)), _unsuffixed(file))
        image = next((by_name[key] for key in keys if key in by_name), None)
        if is_surely_table(file) or not (image or other_format(b"", file) or is_archive(file)):
            found.append(Source(file, [entry]))
        elif image and suffix(file) not in _PHOTO_EDITS and _is_text(entry.head()):
            sidecars[entry] = image
    name = "+".join(sorted({f"*{suffix(entry.file)[:20]}" for entry in sidecars})[:5])
    return [Source(name, list(sidecars), sidecars)] * bool(sidecars) + _surest_first(found)


def _surest_first(sources: list[Source]) -> list[Source]:
    """A crowd of files of one suffix or depth is last, with its largest first."""
    kinds = {source: (suffix(source.name), source.name.count("/")) for source in sources}
    alike = Counter(kind for each in kinds.values() for kind in each)
    crowds = {source: sum(alike[kind] > _CROWD for kind in kinds[source]) for source in sources}
    sizes = {source: source.entries[0].size if crowds[source] > 1 else 0 for source in sources}
    return sorted(sources, key=lambda s: (crowds[s], -sizes[s], not is_surely_table(s.name)))


def _unsuffixed(path: str) -> str:
    """A path without any of its suffixes."""
    return path.removesuffix(name := basename(path)) + name.partition(".")[0]


def read_content(entry: Entry, budget: Budget) -> bytes:
    is_wordy = entry.size > budget.size and _is_nested(entry.file, entry.head())
    if entry.size > (most := max(budget.size, _MOST_NESTED_BYTES * is_wordy)):
        raise too_large(entry.file, f"may be {most // 10**6} MB at most. Remove other columns")
    budget.spend(entry.file, entry.size // _BYTES_A_STEP)
    return b"".join(entry.chunks())


def _is_text(head: bytes) -> bool:
    return head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" not in head[:_HEAD_BYTES]


def _is_nested(file: str, content: bytes) -> bool:
    head = content[:_HEAD_BYTES].replace(b"\0", b"")
    return suffix(file) in NESTED or bool(_NESTED_START.match(head))
