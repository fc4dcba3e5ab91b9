"""Small uploads that would grow huge if they were read naively.

As a program, it reads the named ones under a cap on memory, and prints what became of each.
"""

import io
import json
import resource
import sys
import zipfile
from pathlib import Path

import openpyxl

from hardshot.errors import ServiceError
from harness.images import pattern, zipped
from tests.service.intake import read, tarred

SPARE_BYTES = 150 * 2**20
IMAGES = {f"{n}.png": pattern(0, n, size=4) for n in range(4)}
LONG = " 😀" + "x" * 30_000
ROWS = 15_000
# Unicode's normalisation sorts a run of these in quadratic time.
MARKS = "\u0301" * 15_000 + "\u0316" * 15_000
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
SHEET = "xl/worksheets/sheet1.xml"


def workbook(rows="", after="", text=LONG, **edits):
    """`text` is its shared string. Each edit is the end of a part's name, and (old, new)."""
    openpyxl.Workbook().save(blank := io.BytesIO())
    with zipfile.ZipFile(blank) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", listed)
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{MAIN}"><si><t>{text}</t></si></sst>'
    parts[SHEET] = f'<worksheet xmlns="{MAIN}"><sheetData>{rows}</sheetData>{after}</worksheet>'
    for name, (old, new) in edits.items():
        assert old in parts[f"xl/{name}.xml"]
        parts[f"xl/{name}.xml"] = parts[f"xl/{name}.xml"].replace(old, new)
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return beside_images("labels.xlsx", output.getvalue())


def beside_images(name, table):
    if not isinstance(table, bytes):
        table = (table if isinstance(table, str) else json.dumps(table)).encode()
    return zipped(IMAGES | {name: table}), "application/zip"


def in_a_long_namespace(tag):
    return f'<{tag} xmlns="{"x" * 100_000}">{"".join(f"<a{n}/>" for n in range(ROWS))}</{tag}>'


def fifty_one(name):
    labels = {f"{n}.png": 0 for n in range(ROWS)}
    return beside_images("labels.json", {"classes": [name], "labels": labels})


def short_cells():
    """A cell that has a text of its own takes far more memory than its bytes."""
    cells = "".join(f",{n:03x}" for n in range(1500))
    rows = (f"0.png,a{cells.replace('0', chr(ord('g') + n % 20))}" for n in range(650))
    return "\n".join(["file,label" + ",more" * 1500, *rows]).encode()


SHARED = '<c t="s"><v>0</v></c>'
BOMBS = {
    "xlsx shared text": lambda: workbook(f"<row>{SHARED}</row>" * ROWS),
    "xlsx merged text": lambda: workbook(
        f"<row>{SHARED}</row>" + "<row><c/><c><v>1</v></c></row>" * ROWS,
        f'<mergeCells><mergeCell ref="A1:A{ROWS}"/></mergeCells>',
    ),
    "xlsx shared blank": lambda: workbook(f"<row>{SHARED}</row>" * ROWS, text=" " * 10**6),
    "xlsx namespace": lambda: workbook(after=in_a_long_namespace("extra")),
    "xlsx number format": lambda: workbook(
        styles=(
            '<numFmts count="0" />',
            f'<numFmts><numFmt numFmtId="164" formatCode="{"0" * 10**6}"/></numFmts>',
        )
    ),
    "xlsx one sheet often": lambda: workbook(
        workbook=("</sheets>", '<sheet name="a" sheetId="2" r:id="rId1"/>' * 5000 + "</sheets>")
    ),
    "json class of files": lambda: beside_images("labels.json", {LONG: ["0.png"] * ROWS}),
    "json class by number": lambda: fifty_one(LONG),
    "json list by number": lambda: fifty_one([LONG, LONG]),
    "json header": lambda: beside_images(
        "labels.json", {"columns": [[LONG], "file"], "data": [[1, "0.png"]] * ROWS}
    ),
    "json split": lambda: beside_images(
        "labels.json", {"ab " * 3 * 10**6: ["0.png"], "test": ["1.png"]}
    ),
    "json marks": lambda: beside_images("labels.json", [{"file": MARKS * 50, "label": "a"}]),
    "json within its limits": lambda: beside_images(
        "labels.json", {LONG[:1000]: [f"{n}.png" for n in range(10_000)]}
    ),
    "xml namespace": lambda: beside_images("labels.xml", in_a_long_namespace("annotations")),
    "csv marks": lambda: beside_images("labels.csv", "file,label\n" + f"{MARKS},a\n" * 60),
    "csv short cells": lambda: (
        zipped(IMAGES | dict.fromkeys(("a.csv", "b.csv", "c.csv"), short_cells())),
        "application/zip",
    ),
    "zip names": lambda: (zipped({f"{n}{MARKS}.png": b"" for n in range(150)}), "application/zip"),
    "tar names": lambda: (
        tarred({f"{n}{MARKS}.png": b"" for n in range(150)}, "gz"),
        "application/x-tar",
    ),
}


def main(names):
    for name in names:
        body, content_type = BOMBS[name]()
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        unlimited = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, unlimited[1]))
        try:
            read(body, content_type)
        except ServiceError as error:
            print(json.dumps([name, error.detail]), flush=True)
        resource.setrlimit(resource.RLIMIT_AS, unlimited)


if __name__ == "__main__":
    main(sys.argv[1:])
